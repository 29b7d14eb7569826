"""Collects the pieces that a builder reads from a table, and puts them in the model as data."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pytensor

from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.vetting import require_listed
from pm_mle.builders.groups.grouping import Factor, Grouping
from pm_mle.builders.origin import current_origin
from pm_mle.core.arrays import Array
from pm_mle.core.recipe import RECIPE_TAG, Call, Rows, Term
from pm_mle.tables.table import Table


class Piece(Protocol):
    """Something computed from a few columns, with a value for each row."""

    @property
    def columns(self) -> list[str]: ...

    def __call__(self, table: Table) -> Array: ...


@runtime_checkable
class _Covariate(Piece, Protocol):
    def uses_levels(self, name: str) -> bool: ...


def _covariates(pieces: Iterable[_Covariate]) -> dict[str, bool]:
    """The columns of some pieces, each with whether any of them uses it as levels."""
    found: dict[str, bool] = {}
    for piece in pieces:
        for name in piece.columns:
            found[name] = found.get(name, False) or piece.uses_levels(name)
    return found


class TableRecipe:
    """Implements `pm_mle.core.recipe.Recipe`."""

    rows: Rows

    def __init__(self, description: str, reserved: Iterable[str]) -> None:
        self.description = description
        self.origin = current_origin()
        self.frame: Any = None
        self.call: Call | None = None
        self.coefficients: str | None = None
        self.parameters: tuple[str, ...] = ()
        self.latent: tuple[str, ...] = ()
        self.variables: frozenset[str] = frozenset()
        self.levels: tuple[Any, ...] = ()
        self.link: str | None = None
        # For each column of f's design, the places of its coefficients, unless that is its own.
        self.places: list[tuple[int, ...]] | None = None
        self._taken = set(reserved)
        self._pieces: dict[str, Piece | Grouping] = {}
        self._of_mean: list[Any] = []

    def name(self, wanted: str) -> str:
        """A variable name that PyMC accepts and the model does not have yet."""
        name = wanted.replace("/", "_").strip(":")
        while name in self._taken or name in ("chain", "draw", ""):
            name += "_"
        self._taken.add(name)
        return name

    def add(self, wanted: str, piece: Piece | Grouping, *, for_mean: bool = False) -> str:
        """Add a piece, and return the name of its data container, which equal pieces share."""
        name = next((n for n, p in self._pieces.items() if p == piece), None) or self.name(wanted)
        self._pieces.setdefault(name, piece)
        if for_mean:
            self._of_mean.append(piece)
        return name

    def by_columns[P: (Factor, Grouping)](
        self, kind: type[P], columns: list[str], *, for_mean: bool = False
    ) -> tuple[str, P]:
        """The one index of this kind into some columns' levels, and the name of its container."""
        known = (p for p in self.pieces if isinstance(p, kind) and p.columns == columns)
        if (index := next(known, None)) is None:
            wanted = ":".join(columns)
            # ArviZ keeps this name for the stacked chains and draws.
            index = kind(columns, self.name(wanted + "_" * (wanted == "sample")), self.origin)
        return self.add(f"{index.dim}_index", index, for_mean=for_mean), index

    @property
    def terms(self) -> dict[str, Term]:
        if self.coefficients is None:
            return {}
        designs = (piece for piece in self._of_mean if isinstance(piece, Design))
        terms = next((design.structure for design in designs), {})
        if (places := self.places) is None:
            return terms
        return {
            name: replace(term, places=tuple(p for column in term.places for p in places[column]))
            for name, term in terms.items()
        }

    @property
    def covariates(self) -> dict[str, bool]:
        return _covariates(self._of_mean)

    def covariates_of(self, containers: Collection[str]) -> dict[str, bool]:
        others = (piece for name, piece in self._pieces.items() if name in containers)
        return _covariates([*self._of_mean, *(p for p in others if isinstance(p, _Covariate))])

    @property
    def pieces(self) -> list[Piece | Grouping]:
        return list(self._pieces.values())

    @property
    def columns(self) -> list[str]:
        return self.columns_of(self._pieces)

    def columns_of(self, containers: Collection[str]) -> list[str]:
        pieces = (piece for name, piece in self._pieces.items() if name in containers)
        return list(dict.fromkeys(name for piece in pieces for name in piece.columns))

    def require_rowwise(self, rows: Rows) -> None:
        for name, piece in self._pieces.items():
            if isinstance(piece, Design):
                piece.require_rowwise(rows.columns, rows.arrays[name])

    def require_listed_terms(self) -> None:
        for piece in self._pieces.values():
            if isinstance(piece, Design):
                require_listed(piece.variables)

    def has_known_errors(self) -> bool:
        """Whether there are trials or a known σ, with which a coefficient for each row is sound."""
        return any(getattr(p, "role", "") in ("trials", "sigma") for p in self._pieces.values())

    def read(self, data: Any, needed: Collection[str] | None, fitted: Rows | None = None) -> Rows:
        table = data if isinstance(data, Table) else Table(data)
        pieces = {
            name: piece for name, piece in self._pieces.items() if needed is None or name in needed
        }
        columns = [column for piece in pieces.values() for column in piece.columns]
        table, rows = table.complete(columns, allow_none=needed is not None)
        if not rows.kept.any():
            return rows
        designs = {name: piece for name, piece in pieces.items() if isinstance(piece, Design)}
        # A Dask worker has the recipe without its rows, which were checked before it was sent.
        if needed is not None and self.rows:
            for name, design in designs.items():
                design.require_rowwise(self.rows.columns, self.rows.arrays[name])
        arrays, groups = {}, {}
        for name, piece in pieces.items():
            if not isinstance(piece, Grouping):
                arrays[name] = piece(table)
            elif needed is None:
                groups[piece.dim], arrays[name] = piece.groups(table)
            else:
                arrays[name] = piece.places(table, (fitted or self.rows).groups[piece.dim])
        notes = [note for piece in pieces.values() for note in getattr(piece, "notes", ())]
        notes += [
            f"Groups of {':'.join(piece.columns)}: {np.count_nonzero(np.bincount(arrays[name])):,}"
            for name, piece in pieces.items()
            if isinstance(piece, Grouping) and needed is None
        ]
        kept: dict[str, Any] = {}
        if needed is None:
            # Marginal effects need the columns themselves. Most are in a design matrix already.
            for name, design in designs.items():
                kept |= design.unchanged_columns(arrays[name])
            for name in dict.fromkeys(n for n in columns if n not in kept):
                users = [piece for piece in pieces.values() if name in piece.columns]
                levels = all(isinstance(piece, Grouping | Factor) for piece in users) or any(
                    isinstance(piece, Design) and piece.only_levels(name) for piece in users
                )
                kept[name] = (table.levels(name) if levels else table.column(name)).copy()
        return replace(
            rows, arrays=arrays, notes=tuple(dict.fromkeys(notes)), columns=kept, groups=groups
        )

    def declare(self, model: Any, table: Table, dim: str) -> None:
        """Read the table into data containers, whose first dimension is ``dim``."""
        self.rows = self.read(table, None)
        model.add_coord(dim, length=int(self.rows.kept.sum()))
        for name, groups in self.rows.groups.items():
            model.add_coord(name, groups.labels)
        for name, values in self.rows.arrays.items():
            # pm.Data would scan these fresh, checked arrays once more and copy them twice.
            container = pytensor.shared(values, name, borrow=True)
            model.register_data_var(container, dims=(dim,) if values.ndim == 1 else None)

    def attach(self, model: Any, observed: Any) -> None:
        self.parameters = tuple(rv.name for rv in model.free_RVs if rv.name not in self.latent)
        self.variables = frozenset(model.named_vars)
        setattr(observed.tag, RECIPE_TAG, self)
