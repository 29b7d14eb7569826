"""Decompositions. A small matrix goes straight to LAPACK, since NumPy's checks cost more than it.

A larger one stays with NumPy: SciPy has a BLAS of its own, and their threads would compete.
"""

from functools import cache

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from pm_mle.core.arrays import Array

# BLAS starts no threads for a matrix with so few columns and cells.
_SMALL_WIDTH, _SMALL_CELLS = 24, 8_000


def _is_small(matrix: Array) -> bool:
    return 0 < matrix.size <= _SMALL_CELLS and matrix.shape[1] <= _SMALL_WIDTH


@cache
def _upper(size: int) -> Array:
    return np.asfortranarray(np.triu(np.ones((size, size))))


def triangle(matrix: Array) -> Array:
    """R with RᵀR = MᵀM, and no more rows than columns."""
    rows, columns = matrix.shape
    if rows <= columns:
        return matrix
    if _is_small(matrix):
        return np.asarray(lapack.dgeqrf(matrix)[0][:columns] * _upper(columns))
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def eigh(matrix: Array) -> tuple[Array, Array]:
    """A symmetric matrix's rising eigenvalues, and its eigenvectors as columns."""
    if _is_small(matrix):
        values, vectors, failed = lapack.dsyevd(matrix, lower=True)
        if not failed:
            return values, vectors
    return np.linalg.eigh(matrix)


def svd(matrix: Array) -> tuple[Array, Array]:
    """The falling singular values, and a square matrix of right singular vectors as rows."""
    full = matrix.shape[0] < matrix.shape[1]
    if _is_small(matrix):
        _, singular, right, failed = lapack.dgesdd(matrix, full_matrices=full)
        if not failed:
            return singular, right
    try:
        return np.linalg.svd(matrix, full_matrices=full)[1:]
    except np.linalg.LinAlgError:
        # Divide and conquer fails on rare matrices that the QR iteration handles.
        _, singular, right = scipy.linalg.svd(matrix, full_matrices=full, lapack_driver="gesvd")
        return singular, right
