"""A matrix that is sparse but for a few dense directions, as a many-level factor's covariance is.

It takes the place of an array in products, scalings and selections, whose cost then grows with its
sides and not with its area. NumPy's other functions see the dense matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import sparse

from pm_mle.core.arrays import Array
from pm_mle.core.limits import require_dense

# An array, or a Structured.
type Matrix = Any

# A selection with no more rows or columns than this is an array.
_FEW = 16


@dataclass(frozen=True, eq=False)
class Structured(NDArrayOperatorsMixin):
    """``entries + left @ right.T``, where ``left`` and ``right`` have few columns."""

    # In CSR format.
    entries: Any
    left: Array
    right: Array

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def size(self) -> int:
        return len(self.left) * len(self.right)

    def __len__(self) -> int:
        return len(self.left)

    @property
    def T(self) -> "Structured":
        return Structured(self.entries.T.tocsr(), self.right, self.left)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        require_dense(*self.shape)
        whole, entries = self.left @ self.right.T, self.entries.tocoo()
        np.add.at(whole, entries.coords, entries.data)
        return np.asarray(whole, dtype)

    def __iter__(self) -> Any:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Matrix:
        keys = key if isinstance(key, tuple) else (key, slice(None))
        by_arrays = [np.ndim(each) for each in keys]
        if len(keys) != 2 or sum(by_arrays) > 1 or any(k is None or k is ... for k in keys):
            return np.asarray(self)[key]
        rows, columns = (np.arange(n)[each] for n, each in zip(self.shape, keys, strict=True))
        entries, left, right = self.entries, self.left, self.right
        if not np.array_equal(rows, np.arange(len(left))):
            entries, left = entries[rows.ravel()], left[rows.ravel()]
        if not np.array_equal(columns, np.arange(len(right))):
            entries, right = entries[:, columns.ravel()], right[columns.ravel()]
        found = Structured(entries, left, right)
        if min(found.shape) <= _FEW:
            return np.asarray(found).reshape(rows.shape + columns.shape)
        return found._pruned() if found.size < self.size else found

    @cached_property
    def is_identity(self) -> bool:
        square = len(self.left) == len(self.right) == self.entries.nnz and not self.left.size
        return square and bool((self.entries.diagonal() == 1).all())

    @property
    def dense_columns(self) -> Array:
        """The columns that have none of the sparse entries."""
        return np.flatnonzero(np.bincount(self.entries.indices, minlength=len(self.right)) == 0)

    def any(self, axis: int) -> Array:
        return np.asarray(row_squares(self if axis else self.T) != 0)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            if ufunc is np.matmul:
                return _product(*inputs)
            if ufunc is np.negative:
                return self * -1.0
            other = inputs[-1] if inputs[0] is self else inputs[0]
            scales = np.ndim(other) < 2 or 1 in np.shape(other)
            if ufunc is np.multiply and scales:
                return self._scaled(np.asarray(other, dtype=float))
            if ufunc is np.divide and scales and inputs[0] is self:
                return self._scaled(1 / np.asarray(other, dtype=float))
        dense = (np.asarray(each) if isinstance(each, Structured) else each for each in inputs)
        return getattr(ufunc, method)(*dense, **options)

    def _scaled(self, factors: Array) -> "Structured":
        """Times a number, a number for each column, or a column of numbers for the rows."""
        entries, left, right = self.entries, self.left, self.right
        if factors.ndim < 2 or len(factors) == 1:
            own = np.broadcast_to(factors.ravel(), len(right))
            each, right = own[entries.indices], right * own[:, None]
        else:
            each, left = np.repeat(factors[:, 0], np.diff(entries.indptr)), left * factors
        scaled = entries.data * each, entries.indices, entries.indptr
        return Structured(sparse.csr_array(scaled, self.shape), left, right)

    def _pruned(self) -> "Structured":
        used = self.left.any(axis=0) & self.right.any(axis=0)
        # A NaN marks its whole row or column, even if the other side is zero.
        used |= np.isnan(self.left.sum(axis=0) + self.right.sum(axis=0))
        if used.all():
            return self
        return Structured(self.entries, self.left[:, used], self.right[:, used])


def structured(matrix: Any) -> Structured:
    """A sparse matrix, or an array with a short side, in this form."""
    if isinstance(matrix, Structured):
        return matrix
    rows, columns = matrix.shape
    if sparse.issparse(matrix):
        return Structured(sparse.csr_array(matrix), np.zeros((rows, 0)), np.zeros((columns, 0)))
    sides = (matrix, np.eye(columns)) if columns <= rows else (np.eye(rows), matrix.T)
    return Structured(sparse.csr_array((rows, columns)), *sides)


def as_sparse(matrix: Matrix) -> Any:
    """A matrix in CSR format."""
    if isinstance(matrix, Structured) and not matrix.left.size:
        return matrix.entries
    return sparse.csr_array(np.asarray(matrix))


def axes(chosen: Array, size: int) -> Matrix:
    """Some columns of the identity matrix."""
    places = chosen, np.arange(len(chosen))
    return structured(sparse.csr_array((np.ones(len(chosen)), places), (size, len(chosen))))


def _product(first: Any, second: Any) -> Matrix:
    if not isinstance(second, Structured):
        second = np.asarray(second)
        return first.entries @ second + first.left @ (first.right.T @ second)
    if not isinstance(first, Structured):
        first = np.asarray(first)
        return first @ second.entries + (first @ second.left) @ second.right.T
    if first.is_identity:
        return second
    entries = sparse.csr_array(first.entries @ second.entries)
    if not first.left.size:
        return Structured(entries, first.entries @ second.left, second.right)
    # With M for the second, (S + LRᵀ) M = S S₂ + (S L₂) R₂ᵀ + L (MᵀR)ᵀ.
    own = second.entries.T @ first.right + second.right @ (second.left.T @ first.right)
    left = np.hstack([first.entries @ second.left, first.left])
    return Structured(entries, left, np.hstack([second.right, own]))._pruned()


def row_dots(first: Matrix, second: Matrix) -> Array:
    """The inner product of each row of one matrix with that of another."""
    if not (isinstance(first, Structured) and isinstance(second, Structured)):
        return np.asarray((np.asarray(first) * np.asarray(second)).sum(axis=-1))
    mixed = first.entries @ second.right
    total = first.entries.multiply(second.entries).sum(axis=1) + np.vecdot(mixed, second.left)
    mixed = mixed if first is second else second.entries @ first.right
    mixed += second.left @ (second.right.T @ first.right)
    return np.asarray(total + np.vecdot(mixed, first.left))


def row_squares(matrix: Matrix) -> Array:
    """Each row's sum of squares."""
    # Rounding error may take a sum that cancels below zero.
    return np.asarray(np.maximum(row_dots(matrix, matrix), 0))


def row_norms(matrix: Matrix) -> Array:
    """Each row's length."""
    return np.asarray(np.sqrt(row_squares(matrix)))


def beside(matrices: Sequence[Matrix]) -> Matrix:
    """``np.hstack``, which keeps the structure of any that have one."""
    if not any(isinstance(each, Structured) for each in matrices):
        return np.hstack(matrices)
    parts = [structured(each) for each in matrices]
    right = np.zeros(tuple(np.sum([each.right.shape for each in parts], axis=0)))
    row = column = 0
    for each in parts:
        rows, columns = each.right.shape
        right[row : row + rows, column : column + columns] = each.right
        row, column = row + rows, column + columns
    entries = sparse.hstack([each.entries for each in parts], format="csr")
    return Structured(entries, np.hstack([each.left for each in parts]), right)


def placed(matrix: Matrix, rows: Array, size: int) -> Matrix:
    """A matrix of ``size`` rows, which has these in some places and zeros in the others."""
    if isinstance(matrix, Structured):
        return axes(rows, size) @ matrix
    whole = np.zeros((size, matrix.shape[1]))
    whole[rows] = matrix
    return whole


def masked(matrix: Matrix, known: Array) -> Matrix:
    """A matrix with NaN in the rows that are not known."""
    if not isinstance(matrix, Structured):
        return np.where(known[:, None], matrix, np.nan)
    if known.all():
        return matrix
    left = np.column_stack([matrix.left, np.where(known, 0, np.nan)])
    return Structured(matrix.entries, left, np.pad(matrix.right, ((0, 0), (0, 1))))
