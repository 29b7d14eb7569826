"""A design matrix that is mostly zeros, as that of a factor with many levels is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array, slices, sum_by
from pm_mle.core.limits import require_dense
from pm_mle.core.structured import Matrix, Structured, structured

_LEAST_BLOCK, _CACHED_CELLS = 10_000, 30_000


@dataclass(frozen=True, eq=False)
class Lookup:
    """The part of a design in which each row is a multiple of one row of a table."""

    levels: Array
    # None for ones.
    values: Array | None
    # In CSR format, with a row for each level and a column for each of the design's.
    table: Any

    @property
    def count(self) -> int:
        return int(self.table.shape[0])

    def __getitem__(self, rows: Array | slice) -> "Lookup":
        values = None if self.values is None else self.values[rows]
        return Lookup(self.levels[rows], values, self.table)

    def times(self, weights: Array | None) -> Array | None:
        """The values times some weights, where None stands for ones."""
        if self.values is None or weights is None:
            return weights if self.values is None else self.values
        return np.asarray(self.values * weights)

    def indicators(self, weights: Array | None = None) -> Any:
        """A sparse matrix by row and level, which holds the values times some weights."""
        rows, values = len(self.levels), self.times(weights)
        starts = np.arange(rows + 1, dtype=self.levels.dtype)
        entries = np.ones(rows) if values is None else values, self.levels, starts
        return sparse.csr_array(entries, (rows, self.count))

    def with_dense(self, weights: Array | None, dense: Array) -> Array:
        """By level, the weighted sums of some columns."""
        summing = self.indicators(weights).T
        # Column by column, since SciPy would copy a matrix into row-major order.
        return np.reshape([summing @ column for column in dense.T], (dense.shape[1], self.count)).T

    def with_lookup(self, weights: Array | None, other: "Lookup") -> Any:
        """By pair of levels, the weighted sums of the products of two lookups' values.

        It is an array if that is no larger than the rows, and is otherwise sparse.
        """
        weights, shape = self.times(other.times(weights)), (self.count, other.count)
        weights = np.ones(len(self.levels)) if weights is None else weights
        if self.levels is not other.levels and self.count * other.count <= 4 * len(self.levels):
            pairs = np.multiply(self.levels, other.count, dtype=np.intp)
            pairs += other.levels
            return sum_by(pairs, weights, self.count * other.count).reshape(shape)
        if (outer := self.within(other.levels)) is None:
            return sparse.csr_array((weights, (self.levels, other.levels)), shape)
        sums = sum_by(self.levels, weights, self.count)
        return sparse.csr_array((sums, outer, np.arange(self.count + 1)), shape)

    def within(self, groups: Array) -> Array | None:
        """Each level's group; None if the rows of some level are in several."""
        outer = np.zeros(self.count, dtype=groups.dtype)
        outer[self.levels] = groups
        return outer if np.array_equal(outer.take(self.levels), groups) else None


@dataclass(frozen=True, eq=False)
class Factored:
    """Some dense columns plus some lookups. NumPy's functions see it as the dense sum."""

    dense: Array
    # Where the dense columns go.
    places: Array
    lookups: tuple[Lookup, ...]
    width: int
    # So that ``weights @ self`` comes here.
    __array_priority__ = 100

    @classmethod
    def of(cls, design: "Array | Factored") -> "Factored":
        if isinstance(design, Factored):
            return design
        return cls(design, np.arange(design.shape[1]), (), design.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.width

    @property
    def size(self) -> int:
        return len(self.dense) * self.width

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Array | slice) -> "Factored":
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.T[:, rows].T
        return replace(self, dense=dense, lookups=tuple(each[rows] for each in self.lookups))

    def __abs__(self) -> "Factored":
        """The design whose product with a vector adds up the sizes of this one's terms."""
        lookups = (
            Lookup(e.levels, None if e.values is None else np.abs(e.values), abs(e.table))
            for e in self.lookups
        )
        return replace(self, dense=np.abs(self.dense), lookups=tuple(lookups))

    def over(self, chosen: Array) -> "Factored":
        """The design of the columns that a mask marks."""
        own, lookups = chosen[self.places], list[Lookup]()
        for each in self.lookups:
            if (table := each.table[:, chosen]).nnz:
                lookups.append(replace(each, table=table))
        dense = self.dense if own.all() else self.dense[:, own]
        places = (np.cumsum(chosen) - 1)[self.places[own]]
        return Factored(dense, places, tuple(lookups), int(chosen.sum()))

    def widened(self, columns: Array, size: int) -> "Factored":
        """The design over all of ``size`` coordinates, given those that its columns are."""

        def spread(table: Any) -> Any:
            entries = table.data, columns[table.indices], table.indptr
            return sparse.csr_array(entries, (table.shape[0], size))

        lookups = tuple(replace(each, table=spread(each.table)) for each in self.lookups)
        return Factored(self.dense, columns[self.places], lookups, size)

    def diagonal_columns(self, allowed: Array) -> Array:
        """Among some columns, as many of one lookup's as can be of which no row has two."""
        entries = [np.bincount(e.table.indices, minlength=self.width) for e in self.lookups]
        parts = np.count_nonzero([np.bincount(self.places, minlength=self.width), *entries], axis=0)
        best = np.zeros(self.width, dtype=bool)
        for each, levels in zip(self.lookups, entries, strict=True):
            own = allowed & (parts == 1) & (levels > 0)
            # A column that many levels share, as m is in (m + a)[level], stays in the border.
            for chosen in (own, own & (levels == 1)):
                apart = np.diff(each.table[:, chosen].indptr).max() <= 1
                best = chosen if apart and chosen.sum() > best.sum() else best
        return best

    @cached_property
    def _dense_table(self) -> Any:
        count = len(self.places)
        entries = np.ones(count), self.places, np.arange(count + 1)
        return sparse.csr_array(entries, (count, self.width))

    def as_structured(self) -> Matrix:
        rows, count = self.dense.shape
        entries = self.dense.ravel(), np.tile(self.places, rows), np.arange(rows + 1) * count
        whole = sparse.csr_array(entries, self.shape)
        return structured(sum((e.indicators() @ e.table for e in self.lookups), whole))

    def along(self, directions: Matrix) -> Matrix:
        """The product with some directions, which keeps their structure if they have one."""
        return (self.as_structured() if isinstance(directions, Structured) else self) @ directions

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        require_dense(*self.shape)
        return np.asarray(self.as_structured().entries.toarray(order="F"), dtype)

    def __matmul__(self, right: Matrix) -> Array:
        right = np.asarray(right)
        require_dense(len(self), right[0].size)
        total = self.dense @ right[self.places]
        for each in self.lookups:
            if len(self) < each.count:
                own = each.table[each.levels] @ right
            else:
                own = (each.table @ right).take(each.levels, axis=0)
            total += own if each.values is None else (own.T * each.values).T
        return np.asarray(total)

    def __rmatmul__(self, left: Array) -> Array:
        if left.ndim > 1:
            return self.cross(None, Factored.of(left.T)).T
        product = np.zeros(self.width)
        product[self.places] = left @ self.dense
        for each in self.lookups:
            values = left if each.values is None else left * each.values
            product += sum_by(each.levels, values, each.count) @ each.table
        return product

    def squares(self, weights: Array | None) -> Array:
        """The diagonal of `cross` with itself, if no two of its parts share a column."""
        total = np.zeros(self.width)
        for each in self.lookups:
            own = each.times(each.times(weights))
            sums = sum_by(each.levels, np.ones(len(self)) if own is None else own, each.count)
            total += sums @ each.table.power(2)
        return total

    def by_group(self, weights: Array | None, groups: Array, count: int) -> Any:
        """A sparse matrix of each group's weighted sum of rows."""
        grouping = Lookup(groups, None, sparse.csr_array((count, 0)))
        total = sparse.csr_array(grouping.with_dense(weights, self.dense)) @ self._dense_table
        for each in self.lookups:
            total += sparse.csr_array(each.with_lookup(weights, grouping).T) @ each.table
        return total

    def cross(self, weights: Array | None, other: "Factored") -> Array:
        """Σ_i w_i L_iᵀ R_i, for the rows L_i of this design and R_i of another."""
        require_dense(self.width, other.width)
        total, same = np.zeros((self.width, other.width)), self is other
        total[np.ix_(self.places, other.places)] = _dense_cross(self.dense, weights, other.dense)
        for place, each in enumerate(self.lookups):
            block = each.table.T @ each.with_dense(weights, other.dense)
            total[:, other.places] += block
            if same:
                total[self.places] += block.T
            for second in other.lookups[place * same :]:
                block = each.table.T @ (each.with_lookup(weights, second) @ second.table)
                block = block.toarray() if sparse.issparse(block) else block
                total += block + block.T if same and second is not each else block
        for second in () if same or not len(self.places) else other.lookups:
            total[self.places] += second.with_dense(weights, self.dense).T @ second.table
        return total


def _dense_cross(left: Array, weights: Array | None, right: Array) -> Array:
    if weights is None or not (left.size and right.size):
        return np.asarray(left.T @ right)
    # The weighted copy of a block stays in the cache.
    blocks = slices(len(left), max(_CACHED_CELLS // left.shape[1], 1))
    return np.asarray(sum((left[rows].T * weights[rows]) @ right[rows] for rows in blocks))


def by_rows(jacobian: Array | Factored, rows: int) -> Factored:
    """A Jacobian in this form, even if it has one row that stands for all."""
    whole = len(jacobian) == rows
    return Factored.of(jacobian if whole else np.broadcast_to(jacobian, (rows, jacobian.shape[1])))


def combined_rows(parts: Sequence[tuple[Factored, Array]]) -> Matrix:
    """The sum of some designs, each with its rows multiplied by some factors."""
    scaled = [(each.as_structured() * np.reshape(by, (-1, 1))).entries for each, by in parts]
    return structured(sum(scaled[1:], scaled[0]))


def block_length(size: int) -> int:
    """The rows to take at once along directions in so many coordinates, which each block reads."""
    return max(_LEAST_BLOCK, size)
