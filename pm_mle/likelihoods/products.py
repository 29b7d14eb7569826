"""Weighted products of Jacobians, which may be dense, sparse, or one row that stands for all."""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.core.linalg import triangle
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods.factored import Factored


class Sums(NamedTuple):
    """A loss and its derivatives in the point, over some rows."""

    loss: float
    gradient: Array
    # The curvature, the rows of a root of it, or its Blocks.
    curvature: Any


def sums(
    terms: Terms,
    jacobians: dict[int, Array],
    columns: list[Array],
    size: int,
    order: Order,
    rooted: bool,
) -> Sums:
    """Σ ℓ_i, Σ_j J_jᵀ s_j and Σ_jm J_jᵀ W_jm J_m, with J_j over ``columns[j]``."""
    rows, gradient = len(terms.losses), np.zeros(size)
    for j, jacobian in jacobians.items():
        gradient[columns[j]] += summed(terms.slopes[j], jacobian, rows)
    curvature = np.zeros((size if order > Order.SLOPES and not rooted else 0, size))
    if rooted:
        roots = [
            widened(root(v, terms.weights[j], rows), columns[j], size) for j, v in jacobians.items()
        ]
        curvature = roots[0] if len(roots) == 1 else np.vstack([curvature, *roots])
    elif order > Order.SLOPES:
        for j, m in combinations_with_replacement(jacobians, 2):
            if j == m or (j, m) in terms.cross:
                weights = terms.weights[j] if j == m else terms.cross[j, m]
                block = cross_product(jacobians[j], weights, jacobians[m], rows)
                curvature[columns[j][:, None], columns[m]] += block
                if j != m:
                    curvature[columns[m][:, None], columns[j]] += block.T
    return Sums(terms.losses.sum(), gradient, curvature)


def summed(values: Array, jacobian: Array, rows: int) -> Array:
    """Σ_i v_i J_i. Either may have one entry for all rows."""
    if len(jacobian) != rows:
        return np.asarray(values.sum() * (rows if values.size == 1 else 1) * jacobian[0])
    return np.asarray((np.full(rows, values) if values.size == 1 else values) @ jacobian)


def summed_by_member(values: Array, slopes: Array) -> Array:
    """The same for each member of a batch, whose slopes are by member, column and row."""
    if slopes.shape[2] < values.shape[1]:
        return np.asarray(values.sum(axis=1)[:, None] * slopes[:, :, 0])
    if len(slopes) == 1:
        return np.asarray(values @ slopes[0].T)
    return np.asarray(np.matvec(slopes, values))


def cross_product(left: Array, weights: Array | None, right: Array, rows: int) -> Array:
    """Σ_i w_i L_iᵀ R_i, where None stands for weights of one."""
    if (isinstance(left, Factored) or isinstance(right, Factored)) and len(left) == len(right):
        return Factored.of(left).cross(by_row(weights, rows), Factored.of(right))
    weights = np.ones(1) if weights is None else weights
    if left is right and len(left) == rows and (weights.size == 1 or weights.strides == (0,)):
        return np.asarray(weights.flat[0] * (left.T @ left))
    if len(right) != rows:
        return np.outer(summed(weights, left, rows), right[0])
    if len(left) != rows:
        return np.outer(left[0], summed(weights, right, rows))
    if left is right and not (weights < 0).any():
        # BLAS takes half the time over a matrix times its own transpose.
        weighted = left * np.sqrt(weights)[:, None]
        return np.asarray(weighted.T @ weighted)
    return np.asarray((left.T * weights) @ right)


def by_row(weights: Array | None, rows: int) -> Array | None:
    return weights if weights is None or weights.size == rows else np.full(rows, weights)


def root(jacobian: Array, weights: Array | None, rows: int) -> Array:
    """R with RᵀR = Σ_i w_i J_iᵀ J_i, for weights that are not negative."""
    if len(jacobian) != rows:
        return np.asarray(
            np.sqrt(np.broadcast_to(1.0 if weights is None else weights, rows).sum()) * jacobian
        )
    return triangle(jacobian if weights is None else jacobian * np.sqrt(weights.clip(0))[:, None])
