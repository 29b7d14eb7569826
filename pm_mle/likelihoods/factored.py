"""A design matrix that is mostly zeros, as that of a factor with many levels is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError

MAX_DENSE_CELLS = 250_000_000


def require_dense(rows: int, columns: int) -> None:
    if rows * columns > MAX_DENSE_CELLS:
        raise DataError(
            f"This needs a number for each of {rows:,} rows and {columns:,} coefficients, and the "
            f"limit for a factor with many levels is {MAX_DENSE_CELLS:,} numbers. Estimates, their "
            "usual standard errors, tests and profiles do not need that."
        )


@dataclass(frozen=True, eq=False)
class Factored:
    """Some dense columns plus a sparse matrix. NumPy's functions see it as the dense sum."""

    dense: Array
    # Where the dense columns go.
    places: Array
    # In CSR format.
    sparse: Any
    # So that ``weights @ self`` comes here.
    __array_priority__ = 100

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.sparse.shape[1]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Array | slice) -> "Factored":
        dense = self.dense[rows]
        dense = dense if isinstance(rows, slice) else np.asfortranarray(dense)
        return Factored(dense, self.places, self.sparse[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        require_dense(*self.shape)
        whole = self.sparse.toarray(order="F")
        whole[:, self.places] += self.dense
        return np.asarray(whole, dtype)

    def __matmul__(self, right: Array) -> Array:
        require_dense(len(self), right[0].size)
        return np.asarray(self.dense @ right[self.places] + self.sparse @ right)

    def __rmatmul__(self, left: Array) -> Array:
        product = left @ self.sparse
        product[..., self.places] += left @ self.dense
        return np.asarray(product)

    def gram(self, weights: Array | None) -> Array:
        """The columns' weighted cross-products."""
        weights = np.ones(len(self)) if weights is None else weights
        weighted, entries = self.sparse.copy(), np.diff(self.sparse.indptr)
        weighted.data *= np.repeat(weights, entries)
        if entries.max(initial=0) > 1:
            matrix = (weighted.T @ self.sparse).toarray()
        else:
            squares = np.bincount(weighted.indices, weighted.data * self.sparse.data, self.shape[1])
            matrix = np.diag(squares.astype(float))
        # Column by column, since SciPy would copy a matrix into row-major order.
        across = np.reshape([column @ weighted for column in self.dense.T], (-1, len(matrix))).T
        matrix[:, self.places] += across
        matrix[self.places] += across.T
        matrix[np.ix_(self.places, self.places)] += (self.dense.T * weights) @ self.dense
        return np.asarray(matrix)
