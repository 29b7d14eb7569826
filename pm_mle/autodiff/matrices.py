"""Cholesky factors and triangular solves, with their tangents, for any leading axes.

PyTensor takes the rows of a multivariate normal one at a time, although they share one factor.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from scipy.linalg import blas

from pm_mle.core.arrays import Array, broadcast

type MatrixOp = Cholesky | SolveTriangular


def matrix_op(node: Apply) -> MatrixOp | None:
    """A node's operation, if it is one of these on real numbers."""
    op = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    return op if isinstance(op, Cholesky | SolveTriangular) and "float" in node.out.dtype else None


def apply(op: MatrixOp, matrix: Array, *sides: Array) -> Array:
    """The operation's result, which is NaN for a matrix that it cannot take."""
    matrix = np.asarray(matrix, float)
    if matrix.shape[-1] != matrix.shape[-2]:
        raise ValueError(f"{op} needs a square matrix, and has one of shape {matrix.shape}.")
    if isinstance(op, Cholesky):
        return _cholesky(matrix) if op.lower else _cholesky(matrix.mT).mT
    columns = sides[0] if op.b_ndim == 2 else sides[0][..., None]
    if columns.shape[-2] != matrix.shape[-1]:
        raise ValueError(f"The shapes {matrix.shape} and {sides[0].shape} do not agree in {op}.")
    found = _solve(matrix, columns, op.lower, op.unit_diagonal)
    return found if op.b_ndim == 2 else found[..., 0]


def _cholesky(matrix: Array) -> Array:
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrix)
    if matrix.ndim == 2:
        return np.full(matrix.shape, np.nan)
    return np.array([_cholesky(each) for each in matrix])


def _solve(matrix: Array, columns: Array, lower: bool, unit: bool = False) -> Array:
    axes = max(matrix.ndim, columns.ndim)
    matrix, columns = (v.reshape((1,) * (axes - v.ndim) + v.shape) for v in (matrix, columns))
    size, count = matrix.shape[-1], math.prod(matrix.shape[:-2])
    if count == 1 and columns.size:
        one, rows = matrix.reshape(size, size), columns.mT
        # LAPACK's own solver would start threads, however small the matrix.
        factor = 1.0 if unit or one.diagonal().all() else np.nan
        found = blas.dtrsm(factor, one.T, rows.reshape(-1, size).T, 0, not lower, 1, unit)
        return np.asarray(found.T.reshape(rows.shape).mT)
    shape = (*np.broadcast_shapes(matrix.shape[:-2], columns.shape[:-2]), *columns.shape[-2:])
    if 1 < count <= size**2 and len(matrix) > 1:
        pairs = zip(matrix, broadcast(columns, shape), strict=True)
        return np.array([_solve(one, own, lower, unit) for one, own in pairs])
    # Many small matrices go through the substitution together.
    found = np.array(broadcast(columns, shape), float)
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    pivots = np.where(diagonal.all(axis=-1, keepdims=True), diagonal, np.nan)
    for row in range(size) if lower else reversed(range(size)):
        rest = slice(row + 1, None) if lower else slice(row)
        if not unit:
            found[..., row, :] /= pivots[..., row, None]
        found[..., rest, :] -= matrix[..., rest, row, None] * found[..., row, None, :]
    return found


def tangent(
    op: MatrixOp, operands: Sequence[Any], result: Array, tangents: Sequence[Array | None]
) -> Array:
    """The result's tangents, from those of the operands."""
    moved, *others = (
        None if t is None else broadcast(t, (len(t), *value.shape))
        for t, value in zip(tangents, operands, strict=True)
    )
    if isinstance(op, Cholesky):
        assert moved is not None
        return _of_factor(result, moved) if op.lower else _of_factor(result.mT, moved.mT).mT
    # From A x = b follows A dx = db - dA x, in which only the triangle that was read counts.
    side = 0.0 if others[0] is None else others[0]
    if moved is not None:
        read = np.tri(moved.shape[-1], k=-op.unit_diagonal, dtype=bool)
        moved = np.where(read if op.lower else read.T, moved, 0)
        side = side - (moved @ result if op.b_ndim == 2 else np.einsum("...ij,...j", moved, result))
    return apply(op, operands[0], np.asarray(side))


def _of_factor(factor: Array, moved: Array) -> Array:
    """DL = L Φ(L⁻¹ dA L⁻ᵀ), where Φ keeps the lower triangle and half the diagonal."""
    below = np.tri(factor.shape[-1], dtype=bool)
    whitened = _solve(factor, _solve(factor, np.where(below, moved, moved.mT), True).mT, True)
    return np.asarray(factor @ (whitened * (below - np.eye(len(below)) / 2)))
