"""Collects the pieces that a builder reads from a table, and puts them in the model as data."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

import pytensor

from pm_mle.core.arrays import Array
from pm_mle.core.recipe import RECIPE_TAG, Rows
from pm_mle.core.table import Table


class Piece(Protocol):
    """Something computed from a few columns, with a value for each row."""

    @property
    def columns(self) -> list[str]: ...

    def __call__(self, table: Table) -> Array: ...


class TableRecipe:
    """Implements `pm_mle.core.recipe.Recipe`."""

    rows: Rows

    def __init__(self, description: str, reserved: Iterable[str]) -> None:
        self.description = description
        self.coefficients: str | None = None
        self.parameters: tuple[str, ...] = ()
        self._taken = set(reserved)
        self._pieces: dict[str, Piece] = {}
        self._for_mean: set[str] = set()

    def name(self, wanted: str) -> str:
        """A variable name that PyMC accepts and the model does not have yet."""
        name = wanted.replace("/", "_").strip(":")
        while name in self._taken or name in ("chain", "draw", ""):
            name += "_"
        self._taken.add(name)
        return name

    def add(self, wanted: str, piece: Piece, *, for_mean: bool = False) -> str:
        """Add a piece, and return the name of its data container."""
        name = self.name(wanted)
        self._pieces[name] = piece
        if for_mean:
            self._for_mean.add(name)
        return name

    def read(self, data: Any, *, to_fit: bool) -> Rows:
        table = data if isinstance(data, Table) else Table(data)
        pieces = {
            name: piece for name, piece in self._pieces.items() if to_fit or name in self._for_mean
        }
        columns = [column for piece in pieces.values() for column in piece.columns]
        table, rows = table.complete(columns, allow_none=not to_fit)
        if not rows.kept.any():
            return rows
        arrays = {name: piece(table) for name, piece in pieces.items()}
        notes = tuple(note for piece in pieces.values() for note in getattr(piece, "notes", ()))
        return replace(rows, arrays=arrays, notes=tuple(dict.fromkeys(notes)))

    def declare(self, model: Any, table: Table, dim: str) -> None:
        """Read the table into data containers, whose first dimension is ``dim``."""
        self.rows = self.read(table, to_fit=True)
        model.add_coord(dim, length=int(self.rows.kept.sum()))
        for name, values in self.rows.arrays.items():
            # pm.Data would scan these fresh, checked arrays once more and copy them twice.
            container = pytensor.shared(values, name, borrow=True)
            model.register_data_var(container, dims=(dim,) if values.ndim == 1 else None)

    def attach(self, model: Any, observed: Any) -> None:
        self.parameters = tuple(rv.name for rv in model.free_RVs)
        setattr(observed.tag, RECIPE_TAG, self)
