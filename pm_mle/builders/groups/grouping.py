"""The group of each row, for a random effect or for a parameter with a value in each."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from pm_mle.builders.formula.factors import refuse_twin_levels, whole_if_possible
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, listing
from pm_mle.core.recipe import Groups, Origin
from pm_mle.tables.spelling import fold, without_unused
from pm_mle.tables.table import Table


class Grouping:
    """The combinations of some columns, as a dimension of the model."""

    def __init__(self, columns: list[str], dim: str, origin: Origin) -> None:
        self.columns, self.dim, self._origin = columns, dim, origin

    def groups(self, table: Table) -> tuple[Groups, Array]:
        """The groups that a table has, in order, and each row's place among them."""
        columns = [without_unused(_as_levels(table, name, None)) for name in self.columns]
        for name, column in zip(self.columns, columns, strict=True):
            if self._origin.as_r:
                refuse_twin_levels(table, name, column)
        # Each row's group so far, and each group's level in each column.
        places, codes = columns[0].codes.astype(np.int64), [np.arange(len(columns[0].categories))]
        for column in columns[1:]:
            count = len(column.categories)
            places, found = _factorised(places * count + column.codes)
            codes = [*(each[found // count] for each in codes), found % count]
        if len(codes[0]) < 2:
            raise DataError(
                f"{':'.join(self.columns)!r} has one group, and a random effect needs several."
            )
        levels = [np.asarray(c.categories)[own] for c, own in zip(columns, codes, strict=True)]
        return Groups(pd.MultiIndex.from_arrays(levels)), places

    def places(self, table: Table, known: Groups) -> Array:
        """Each row's place among the fitted groups; one past the last for a new group."""
        columns, groups = [], known.members
        for name, fitted in zip(self.columns, groups.levels, strict=True):
            column = _as_levels(table, name, list(fitted))
            new = column.categories[fitted.get_indexer(column.categories) < 0]
            _refuse_respelt(table, name, column, new, fitted)
            columns.append(np.asarray(column))
        places = groups.get_indexer(pd.MultiIndex.from_arrays(columns))
        return np.where(places < 0, len(groups), places).astype(np.int64)


class Factor:
    """Each row's place among the levels of one column. It keeps its first levels."""

    def __init__(self, columns: list[str], dim: str, origin: Origin) -> None:
        self.columns, self.dim, self._origin = columns, dim, origin
        self.levels: list[Hashable] = []

    def uses_levels(self, name: str) -> bool:
        return True

    def __call__(self, table: Table) -> Array:
        (name,) = self.columns
        column = without_unused(_as_levels(table, name, self.levels or None))
        if not self.levels:
            if not self._origin.from_file:
                refuse_twin_levels(table, name, column)
            self.levels = column.categories.tolist()
        # Unlike an Index, a dict finds the level True by the number 1.
        known = {level: place for place, level in enumerate(self.levels)}
        places = np.array([known.get(level, -1) for level in column.categories])[column.codes]
        if (places < 0).any():
            demand = f"Column {name!r} may hold only the fitted levels ({listing(self.levels)})"
            table.require(places >= 0, np.asarray(column), demand)
        return np.asarray(places, dtype=np.int64)


def _as_levels(table: Table, name: str, fitted: list[Hashable] | None) -> pd.Categorical:
    column = table.levels(name, fitted)
    if isinstance(column, pd.Categorical):
        return column
    places, levels = _factorised(whole_if_possible(table.numbers(name)))
    return pd.Categorical.from_codes(places, levels, validate=False)


def _factorised(values: Array) -> tuple[Array, Array]:
    """Each value's place among the distinct ones, and those in order."""
    whole = values.dtype == np.int64 and len(values) and values.min() >= 0
    if not (whole and (largest := values.max()) <= len(values)):
        places, distinct = pd.factorize(values, sort=True)
        return places, distinct
    # Small whole numbers are their own places in a table, which is faster than hashing them.
    used = np.zeros(largest + 1, dtype=bool)
    used[values] = True
    return (np.cumsum(used) - 1).take(values), np.flatnonzero(used)


def _refuse_respelt(
    table: Table, name: str, column: pd.Categorical, new: pd.Index, fitted: pd.Index
) -> None:
    """A fitted group in another type or spelling would silently count as a new one."""
    known = {fold(str(level)): level for level in fitted} if len(new) else {}
    for level in new:
        if (same := known.get(fold(str(level)))) is not None and (column == level).any():
            row = table.row(int(np.argmax(column == level)))
            raise DataError(
                f"Column {name!r} has {level!r} in {row}, where the fit had {same!r}. Write it as "
                "it was, or give a new group another name."
            )
