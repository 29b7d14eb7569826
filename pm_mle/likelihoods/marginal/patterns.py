"""Where a sparse matrix may have entries. Its values are one array, in row-major order."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array


class Pattern:
    """The distinct places among some rows and columns."""

    def __init__(self, rows: Array, columns: Array, shape: tuple[int, int]) -> None:
        self.shape = shape
        keys = np.sort(self._keys(rows, columns))
        self.keys = keys[np.diff(keys, prepend=-1) > 0]
        self.rows, self.columns = np.divmod(self.keys, max(shape[1], 1))

    def _keys(self, rows: Array, columns: Array) -> Array:
        return np.asarray(rows.astype(np.int64) * self.shape[1] + columns)

    def __len__(self) -> int:
        return len(self.keys)

    def places(self, rows: Array, columns: Array) -> Array:
        """Where some entries are among the values; one past the last for those that are absent."""
        keys = self._keys(rows, columns)
        if self.shape[0] * self.shape[1] <= 4 * keys.size:
            table = np.full(self.shape[0] * self.shape[1], len(self))
            table[self.keys] = np.arange(len(self))
            return np.asarray(table[keys])
        found = np.searchsorted(self.keys, keys)
        return np.where(np.append(self.keys, -1)[found] == keys, found, len(self))

    @cached_property
    def starts(self) -> Array:
        return np.asarray(np.searchsorted(self.rows, np.arange(self.shape[0] + 1)))

    def matrix(self, values: Array | None = None) -> Any:
        """A matrix with these values, or with ones."""
        values = np.ones(len(self)) if values is None else values
        return sparse.csr_array((values, self.columns, self.starts), self.shape)

    def sample(self, matrix: Any) -> Array:
        """A sparse matrix's values at these places."""
        matrix = matrix.tocsr()
        matrix.sum_duplicates()
        return np.asarray(matrix[self.rows, self.columns])


class Full:
    """Every place of a square matrix, for one that elimination has filled in."""

    def __init__(self, size: int) -> None:
        self.shape = size, size

    def __len__(self) -> int:
        return self.shape[0] ** 2

    @property
    def rows(self) -> Array:
        return np.repeat(np.arange(self.shape[0]), self.shape[0])

    @property
    def columns(self) -> Array:
        return np.tile(np.arange(self.shape[0]), self.shape[0])

    def places(self, rows: Array, columns: Array) -> Array:
        return np.asarray(rows * self.shape[0] + columns)

    def matrix(self, values: Array) -> Array:
        return values.reshape(self.shape)

    def sample(self, matrix: Any) -> Array:
        return np.asarray(matrix.toarray().ravel())
