"""Reads tables through the terms that Bambi has parsed, with their levels and knots."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from formulae.environment import Environment
from formulae.terms.call_utils import CallVarsExtractor
from formulae.utils import flatten_list, get_interaction_matrix

from pm_mle.builders.columns import Numbers
from pm_mle.builders.groups.grouping import Grouping
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, FormulaError, listing
from pm_mle.core.recipe import REFERENCE, Groups, Origin
from pm_mle.families.base import FINITE, Demand
from pm_mle.tables.table import Table


def columns_among(names: Iterable[str], table: Table) -> list[str]:
    """A formula may also name variables of the scope in which it was written."""
    return sorted(set(names).intersection(table.names), key=table.names.index)


class _Expression:
    """A function of some columns, which has to mean on other rows what it did on the fitted ones.

    New rows are evaluated on top of the fitted ones. A term such as ``I(x - x.mean())`` then shows
    itself by changing those, and one such as ``binary(x)`` still sees all its levels.
    """

    def __init__(self, lazy: Any, scope: Environment, columns: list[str]) -> None:
        self._name, self._columns, self._lazy = str(lazy), columns, lazy
        # The whole scope has the caller's frames, which can change and cannot be sent to a worker.
        words, known = set(re.findall(r"\w+", self._name)) - set(columns), scope.namespace
        self._scope = Environment([{word: known[word] for word in words if word in known}])
        self._fitted: tuple[pd.DataFrame, Array] | None = None

    def __call__(self, table: Table) -> Array:
        columns = {name: np.asarray(table.column(name)) for name in self._columns}
        rows = pd.DataFrame(columns, index=range(len(table)))
        if self._fitted is None:
            self._fitted = rows, self._values(rows)
            return self._fitted[1]
        fitted, expected = self._fitted
        values = self._values(pd.concat([rows, fitted], ignore_index=True))
        again = values[len(rows) :]
        numeric = again.dtype.kind == "f"
        if not (np.allclose(again, expected, 1e-9, 0) if numeric else (again == expected).all()):
            raise FormulaError(
                f"The term {self._name!r} depends on the other rows of the table, so on new rows "
                "it would mean something else. Use center() or scale(), or compute it as a column."
            )
        return values[: len(rows)]

    def _values(self, rows: pd.DataFrame) -> Array:
        try:
            with np.errstate(all="ignore"):
                found = self._lazy.eval(rows, self._scope)
            # C(), S() and T() put their column in a box.
            values = np.asarray(found.data if hasattr(found, "contrast") else found)
            return np.broadcast_to(values, (len(rows), *values.shape[1:]))
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise DataError(
                f"The term {self._name!r} cannot be evaluated on these rows: {error}"
            ) from error


class Evaluated(Numbers):
    """A response, an offset or trials, written as an argument or a call in Bambi's formula."""

    def __init__(
        self, role: str, lazy: Any, scope: Environment, table: Table, demand: Demand = FINITE
    ) -> None:
        self.role, self.source, self.demand, self._tree = role, str(lazy), demand, None
        self.columns = columns_among(flatten_list([lazy.accept(CallVarsExtractor(lazy))]), table)
        self._expression = _Expression(lazy, scope, self.columns)

    @property
    def is_column(self) -> bool:
        return self.columns == [self.source]

    def _values(self, table: Table) -> Any:
        return table.numbers(self.source) if self.is_column else self._expression(table)


class _Component:
    """One variable or call of a term, as columns of a design."""

    def __init__(self, component: Any, table: Table) -> None:
        self.name, self.columns = component.name, columns_among(component.var_names, table)
        self.levels: list[Any] | None = component.levels
        self.contrasts = component.contrast_matrix
        self._call = None
        if hasattr(component, "call"):
            self._call = _Expression(component.call, component.env, self.columns)

    def __call__(self, table: Table) -> Array:
        if self.levels is None:
            values = table.numbers(self.name) if self._call is None else self._call(table)
            return np.asarray(values, dtype=float).reshape(len(table), -1)
        if self._call is None:
            values = np.asarray(table.levels(self.name, self.levels))
        else:
            values = self._call(table)
        codes, seen = pd.factorize(values, use_na_sentinel=False)
        known = {level: place for place, level in enumerate(self.levels)}
        places = np.array([known.get(level, -1) for level in seen])[codes]
        demand = f"{self.name!r} may hold only the fitted levels ({listing(self.levels)})"
        table.require(places >= 0, values, demand)
        return np.asarray(self.contrasts.matrix[places], dtype=float)


class Matrix:
    """The columns of some terms, side by side. An intercept has none."""

    def __init__(self, terms: Sequence[Any], table: Table) -> None:
        self._terms = [[_Component(each, table) for each in term.components] for term in terms]
        self._components = [component for term in self._terms for component in term]
        self.columns = list(dict.fromkeys(n for each in self._components for n in each.columns))

    def uses_levels(self, name: str) -> bool:
        return any(name in each.columns and each.levels for each in self._components)

    @property
    def notes(self) -> list[str]:
        return [
            f"{REFERENCE}{each.name}: {level}"
            for each in self._components
            if each.levels
            for level, row in zip(each.levels, each.contrasts.matrix, strict=True)
            if not row.any()
        ]

    def __call__(self, table: Table) -> Array:
        blocks = []
        for term in self._terms:
            blocks.append(block := reduce(get_interaction_matrix, [each(table) for each in term]))
            name = ":".join(each.name for each in term)
            table.require(np.isfinite(block), block, f"The term {name!r} must be finite")
        return np.hstack(blocks)


class BambiGrouping(Grouping):
    """The model's own table has Bambi's groups, in the order of its draws.

    Those of ``a:b`` are all the combinations, including any that have no rows.
    """

    def __init__(self, factor: Any, dim: str, table: Table) -> None:
        columns = [columns_among(component.var_names, table) for component in factor.components]
        super().__init__([name for names in columns for name in names], dim, Origin())
        self._own: list[list[Any]] | None = [each.levels for each in factor.components]

    def groups(self, table: Table) -> tuple[Groups, Array]:
        found = super().groups(table)
        if self._own is None:
            return found
        own, self._own = Groups(pd.MultiIndex.from_tuples(product(*self._own))), None
        return own, self.places(table, own)
