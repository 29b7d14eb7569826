"""A large table's first fit is to a spread-out part of its rows, which only proposes."""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.information import examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.penalties import Likelihood
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Curvature, Quadratic, minimize

RUN = 32
_SHARE, _LARGEST_SHARE = 16, 4
_LEAST_ROWS, _LEAST_ROWS_PER_COLUMN = 4_000, 80
# How far the whole table's curvature may be from the pilot's, as a factor in any direction.
_AGREEMENT = 1.5
_FEW_ITERATIONS = 8


def pilot_rows(rows: int, width: int) -> Array | None:
    """Short, evenly spaced runs of rows; None for a table that is too small to gain by them."""
    count = max(rows // _SHARE, _LEAST_ROWS_PER_COLUMN * width)
    if rows // _SHARE < _LEAST_ROWS or count > rows // _LARGEST_SHARE:
        return None
    firsts = np.linspace(0, rows - RUN, count // RUN).astype(int)
    return np.ravel(np.add.outer(firsts, np.arange(RUN)))


def pilot_target(target: Target) -> Target | None:
    """The target on a part of its rows, if they are many and can be taken apart."""
    objective = target.objective
    if not isinstance(objective, Regression | General):
        return None
    rows = pilot_rows(objective.rows, target.width)
    part = None if rows is None else objective.on_rows(rows)
    return None if part is None else replace(target, objective=part)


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


def confirmed_by_pilot(target: Target, pilot: Optimum) -> Optimum | None:
    """The whole table's maximum next to a pilot's regular one; None unless the two agree.

    The pilot has passed the checks for saddles and plateaus over its own, wider, standard errors.
    If the whole table has the same curvature in every direction, it would pass them too.
    """
    found, local = pilot.information, pilot.solution.local
    if found is None or not pilot.regular or found.bound.any() or local.cornered or local.roughness:
        return None
    straight = _Straight(target.objective)
    limit = min(target.iterations, _FEW_ITERATIONS)
    solution = minimize(straight, pilot.solution.point, target.box, limit)
    if not (solution.converged and (target.box.inside(solution.point) == target.box.movable).all()):
        return None
    curvature: Curvature = target.objective.information(solution.point, solution.local)
    ratios = np.linalg.eigvalsh(curvature.between(found.whitening, found.whitening))
    ratios *= local.terms / solution.local.terms
    if not 1 / _AGREEMENT < ratios.min() <= ratios.max() < _AGREEMENT:
        return None
    return Optimum(solution, examine(straight, target.box, solution, curvature))
