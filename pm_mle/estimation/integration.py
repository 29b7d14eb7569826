"""Chooses the number of quadrature points: more, until more would not move the estimates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.estimation.diagnosis.thresholds import threshold_limit
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.search import is_separated_without_groups
from pm_mle.estimation.target import Target, with_likelihood
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.solver import Solution, minimize

# How far the next rule may move the estimates, in standard errors. Beside other groupings, whose
# integral is Laplace's, or by expectation propagation, less than the second is false precision.
_SETTLED, _SETTLED_BESIDE = 0.003, 0.05
# Between two rules for the rows. A larger gap parts propagation's gradient from its value.
_SETTLED_BY_ROW = 5e-4
# Rules are compared near the maximum, within about a third of a standard error.
_ROUGH_STEPS, _ROUGH = 12, 0.1


def with_enough_points(
    target: Target, first: Callable[[Target], Array], find: Callable[[Target], Optimum]
) -> tuple[Target, Optimum]:
    """For a hierarchy whose integral is not exact, the target that was solved and its optimum."""
    solution = _roughly(target, start := first(target))
    if not is_separated_without_groups(target) and (limit := threshold_limit(target, solution)):
        return target, limit
    solved, optimum = _climbed(target, start, solution, find)
    unsettled = not optimum.regular and optimum.trouble in (None, Kind.NOT_CONVERGED)
    if _marginal(solved).propagates and unsettled:
        # Propagation need not settle where a row leaves two modes. The fit's checks will then
        # say how far from it Laplace's method is.
        return target, find(replace(target, proposed=solution.point))
    return solved, optimum


def _climbed(
    target: Target, start: Array, solution: Solution, find: Callable[[Target], Optimum]
) -> tuple[Target, Optimum]:
    def found() -> Optimum:
        # Restarts are left to Laplace's method, which is many times faster than propagation.
        warm = solution.point if _marginal(target).propagates else None
        return find(replace(target, proposed=solution.point, warm=warm))

    marginal = _marginal(target)
    for points in marginal.rungs if marginal.automatic else ():
        finer = with_likelihood(target, _marginal(target).with_points(points))
        if _marginal(finer).propagates and not np.isfinite(finer.objective.value(solution.point)):
            # It has not settled, and the fit's checks will say so.
            break
        if _agrees(target, finer, solution):
            optimum = found()
            moved = solution.local.curvature.along(optimum.solution.point - solution.point)
            near = optimum.trouble is not None or moved < 4 * _ROUGH
            if near or _agrees(target, finer, solution := optimum.solution):
                # What is left moves no estimate, but it would bias a comparison of likelihoods.
                left = finer.objective.value(solution.point) - solution.local.value
                _marginal(target).correction = float(left) if np.isfinite(left) else 0.0
                return target, optimum
        target, solution = finer, _roughly(finer, solution.point)
    if _marginal(target).points > marginal.points:
        # A rough rule may have led to a huge scale, where even the finest has a maximum of its own.
        again = minimize(target.objective, start, target.box, target.iterations, tolerance=_ROUGH)
        solution = min(solution, again, key=lambda each: each.value)
    return target, found()


def _marginal(target: Target) -> Marginal:
    marginal = target.problem.observations.likelihood
    assert isinstance(marginal, Marginal)
    return marginal


def _roughly(target: Target, start: Array) -> Solution:
    limit = min(_ROUGH_STEPS, target.iterations)
    return minimize(target.objective, start, target.box, limit, tolerance=_ROUGH)


def _agrees(target: Target, finer: Target, solution: Solution) -> bool:
    if not solution.local.finite:
        return True
    local, box, marginal = solution.local, finer.box, _marginal(finer)
    whitening = local.curvature.spectrum(box.inside(solution.point)).whitening
    # Near a minimum, a change in the gradient moves it by that much on this scale.
    shift = np.linalg.norm(
        (finer.objective.gradient(solution.point)[1] - local.gradient) @ whitening
    )
    if _marginal(target).propagates:
        return not shift > _SETTLED_BY_ROW
    inexact = marginal.propagates or marginal.nesting.outer
    return not shift > (_SETTLED_BESIDE if inexact else _SETTLED)
