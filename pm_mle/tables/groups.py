"""Divides the rows of a table by their labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, suggestion
from pm_mle.tables.table import Column, Table

type By = str | Sequence[str] | ArrayLike

# Groups whose sizes are within this factor are made equally long, and so share a batch.
_SIZE_FACTOR = 1.6


@dataclass(frozen=True)
class Groups:
    """The levels in their order, and each row's place among them."""

    table: Table
    levels: pd.Index
    codes: Array

    @classmethod
    def of(cls, table: Table, by: By) -> "Groups":
        """``by`` is a column's name, several names, or a label for each row."""
        columns = _labels(table, by)
        found = [pd.factorize(column, sort=True) for column in columns.values()]
        for name, (codes, _) in zip(columns, found, strict=True):
            if (codes < 0).any():
                raise DataError(
                    f"{'by' if name is None else repr(name)} is missing in {(codes < 0).sum():,} "
                    f"row(s), such as {table.row(int(codes.argmin()))}. Leave those rows out, or "
                    "give them a label."
                )
        if len(found) == 1:
            (codes, levels), name = found[0], next(iter(columns))
            plain = np.asarray(levels) if isinstance(levels, pd.CategoricalIndex) else levels
            return cls(table, pd.Index(plain, name=name), codes)
        codes, levels = zip(*found, strict=True)
        joint, combined = pd.factorize(np.ravel_multi_index(codes, [*map(len, levels)]), sort=True)
        parts = np.unravel_index(combined, [*map(len, levels)])
        return cls(
            table, pd.MultiIndex([*map(np.asarray, levels)], parts, names=list(columns)), joint
        )

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        return _by_code(self.codes, len(self.levels))

    def rows(self, place: int) -> Array:
        order, edges = self._sorted
        return order[edges[place] : edges[place + 1]]

    def subtable(self, place: int, columns: dict[str, Column]) -> Table:
        """One group's rows of some columns, which have a value for each row of the table."""
        rows = self.rows(place)
        table = Table({name: column[rows] for name, column in columns.items()})
        table.index = self.table.index[rows]
        return table

    def batches(self, kept: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Groups of like size: their places, their rows among those ``kept``, and their sizes.

        A shorter group's rows are repeated to the length of the longest.
        """
        order, edges = _by_code(self.codes[kept], len(self.levels))
        sizes = np.diff(edges)
        left = sizes > 0
        while left.any():
            length = sizes[left].max()
            places = np.flatnonzero(left & (sizes * _SIZE_FACTOR >= length))
            left[places] = False
            own = sizes[places]
            yield places, order[edges[places, None] + np.arange(length) % own[:, None]], own


def _by_code(codes: Array, count: int) -> tuple[Array, Array]:
    """The rows in the order of their codes, and where each code begins."""
    return np.argsort(codes, kind="stable"), np.r_[0, np.bincount(codes, minlength=count).cumsum()]


def _labels(table: Table, by: By) -> dict[str | None, pd.Series]:
    given = [by] if isinstance(by, str) else by if isinstance(by, list | tuple) else []
    if len(names := [name for name in given if isinstance(name, str)]) == len(given) > 0:
        unknown = [name for name in names if name not in table.names]
        if not unknown:
            return {name: pd.Series(table.labels(name)) for name in names}
        if isinstance(by, str) or len(names) != len(table):
            hint = suggestion(unknown[0], table.names)
            raise DataError(f"by names {unknown[0]!r}, which is not a column of the data. {hint}")
    if np.ndim(by) != 1 or len(labels := pd.Series(by)) != len(table):
        raise ArgumentError(
            f"by must be a column's name, a list of them, or a label for each of the "
            f"{len(table):,} rows."
        )
    return {getattr(by, "name", None): labels}
