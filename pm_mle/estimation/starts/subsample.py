"""A large table's first fit is to a subsample of its rows, which only proposes."""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.information import examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.quasi_newton import by_gradients
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Curvature, Quadratic, Solution, minimize

# Rows are taken in runs of this length, since memory is read in blocks anyway.
RUN = 32
# A subsample is a sixteenth of the rows, unless so many columns need more. Past a quarter, or
# below the least number of rows, it would save less than it costs.
_SHARE, _LARGEST_SHARE = 16, 4
_LEAST_ROWS, _LEAST_ROWS_PER_COLUMN = 4_000, 80
# How far the whole table's curvature may be from the subsample's, as a factor in any direction.
_AGREEMENT = 1.5
_FEW_ITERATIONS = 8


def subsample_target(target: Target) -> Target | None:
    """The target on short, evenly spaced runs of rows in memory, if that is a gain."""
    objective = target.objective
    if not isinstance(objective, Regression | General) or getattr(objective, "is_sparse", False):
        return None
    rows = objective.rows
    count = max(rows // _SHARE, _LEAST_ROWS_PER_COLUMN * target.width)
    if rows // _SHARE < _LEAST_ROWS or count > rows // _LARGEST_SHARE:
        return None
    firsts = np.linspace(0, rows - RUN, count // RUN).astype(int)
    part = objective.on_rows(np.ravel(np.add.outer(firsts, np.arange(RUN))))
    return None if part is None else replace(target, objective=part)


def near_whole(target: Target, first: Solution) -> Array:
    """From a subsample's optimum, a point from which the whole table's is found in few passes."""
    whole = target.regression
    if whole is None or not whole.affine:
        return first.point
    curvature = Curvature(first.local.curvature.matrix * whole.rows / first.local.terms)
    return by_gradients(target, curvature, first.point)[0]


@dataclass(frozen=True)
class _Straight:
    """An objective whose own curvature is taken for the Hessian, with no further probes."""

    inner: Likelihood
    convex = True

    def value(self, point: Array) -> float:
        return self.inner.value(point)

    def gradient(self, point: Array) -> tuple[float, Array]:
        return self.inner.gradient(point)

    def quadratic(self, point: Array) -> Quadratic:
        return replace(self.inner.quadratic(point), exact=True)


def confirmed_by_subsample(target: Target, first: Optimum) -> Optimum | None:
    """The whole table's maximum next to a subsample's regular one; None unless the two agree.

    That one has passed the checks for saddles and plateaus over its own, wider, standard errors.
    If the whole table has the same curvature in every direction, it would pass them too.
    """
    found, local = first.information, first.solution.local
    if found is None or not first.regular or found.bound.any() or local.cornered or local.roughness:
        return None
    straight = _Straight(target.objective)
    limit = min(target.iterations, _FEW_ITERATIONS)
    solution = minimize(straight, near_whole(target, first.solution), target.box, limit)
    if not (solution.converged and (target.box.inside(solution.point) == target.box.movable).all()):
        return None
    curvature: Curvature = target.objective.information(solution.point, solution.local)
    ratios = np.linalg.eigvalsh(curvature.between(found.whitening, found.whitening))
    ratios *= local.terms / solution.local.terms
    if not 1 / _AGREEMENT < ratios.min() <= ratios.max() < _AGREEMENT:
        return None
    return Optimum(solution, examine(straight, target.box, solution, curvature))
