"""Recognises a linear mixed model whose effects fit the rows exactly, so that σ collapses."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from pm_mle.core.findings import Kind
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.scale import collapsed_limit, with_factor
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.solver import Solution

# As shares of the responses' SD: residuals that are nothing, and two small values of σ.
_EXACT, _SMALL = 1e-9, (1e-3, 1e-4)
_STEPS = 50


def collapsed(target: Target, solution: Solution) -> Optimum | None:
    """The unbounded optimum, if y is in the span of X and Z, and Z's rank is less than n.

    The likelihood then gains (n - rank) log 10 each time that σ is divided by ten.
    """
    marginal, hierarchy = target.objective, target.problem.hierarchy
    if not isinstance(marginal, Marginal) or not isinstance(rows := marginal.conditional, Affine):
        return None
    assert hierarchy is not None
    linear, slots, scale = rows.linear, rows.slots, hierarchy.pooled.one_scale
    if scale is None or linear is None or not np.isfinite(solution.point).all():
        return None
    point, count, free = (
        solution.point.copy(),
        slots.index.shape[1],
        target.box.movable[linear.columns],
    )
    loadings = rows.loadings(hierarchy.standardised.generic_point)
    places = np.tile(np.arange(count), len(slots.index)), slots.index.ravel()
    effects = sparse.csr_array((loadings, places), (count, slots.size + 1))[:, :-1]
    both = sparse.hstack([linear.design[:, free], effects], "csc")
    roots = np.sqrt(scale.squares.terms(point).curvature(0, 0)) * np.ones(count)
    response = rows.pooled.family.response
    wanted, both = roots * (response - rows.pooled.predictors[0](point)), both * roots[:, None]
    norms = np.sqrt((both * both).sum(axis=0)).clip(1e-300)
    found, _, _, left, *_ = lsmr(both / norms, wanted, atol=1e-14, btol=1e-14, maxiter=2000)
    size = np.std(roots * response) or 1.0
    if not left < _EXACT * size * np.sqrt(count):
        return None
    point[linear.columns[free]] += (found / norms)[: free.sum()]
    near, nearer = (with_factor(scale, target.box, point, share * size) for share in _SMALL)
    if not marginal.value(near) - marginal.value(nearer) > 0.9 * np.log(10):
        return None
    own, coordinates = np.arange(len(point)) == scale.coordinate, target.problem.coordinates
    # The others tend to their best values for an ever smaller σ.
    solution = target.solve(near, target.box.pin(own, near), _STEPS)
    limit = coordinates.natural(np.where(own, collapsed_limit(scale, target.box, point), point))
    moved = coordinates.carry(point, 1.0 * own[:, None])[:, 0] != 0
    return Optimum(solution, None, Kind.UNBOUNDED, np.where(moved, limit, np.nan))
