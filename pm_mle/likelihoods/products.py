"""Weighted products of Jacobians, which may be dense, sparse, or one row that stands for all."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.factored import Factored


def summed(values: Array, jacobian: Array, rows: int) -> Array:
    """Σ_i v_i J_i. Either may have one entry for all rows."""
    if len(jacobian) != rows:
        return np.asarray(values.sum() * (rows if values.size == 1 else 1) * jacobian[0])
    return np.asarray((np.full(rows, values) if values.size == 1 else values) @ jacobian)


def cross_product(left: Array, weights: Array | None, right: Array, rows: int) -> Array:
    """Σ_i w_i L_iᵀ R_i, where None stands for weights of one."""
    if isinstance(left, Factored) and left is right:
        return left.gram(None if weights is None else np.broadcast_to(weights, rows))
    if weights is None and left is right and len(left) == rows:
        return np.asarray(left.T @ left)
    weights = np.ones(1) if weights is None else weights
    if len(right) != rows:
        return np.outer(summed(weights, left, rows), right[0])
    if len(left) != rows:
        return np.outer(left[0], summed(weights, right, rows))
    if isinstance(left, Factored):
        return np.asarray((np.asarray(right).T * weights) @ left).T
    if left is right and not (weights < 0).any():
        # BLAS takes half the time over a matrix times its own transpose.
        weighted = left * np.sqrt(weights)[:, None]
        return np.asarray(weighted.T @ weighted)
    return np.asarray((left.T * weights) @ right)


def root(jacobian: Array, weights: Array | None, rows: int) -> Array:
    """R with RᵀR = Σ_i w_i J_iᵀ J_i, for weights that are not negative."""
    if len(jacobian) != rows:
        return np.asarray(
            np.sqrt(np.broadcast_to(1.0 if weights is None else weights, rows).sum()) * jacobian
        )
    return triangle(jacobian if weights is None else jacobian * np.sqrt(weights.clip(0))[:, None])


def triangle(matrix: Array) -> Array:
    return matrix if len(matrix) <= matrix.shape[1] else np.asarray(np.linalg.qr(matrix, mode="r"))
