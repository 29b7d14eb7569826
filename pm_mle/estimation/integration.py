"""Chooses the number of quadrature points: more, until more would not move the estimates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.diagnosis.thresholds import threshold_limit
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.search import is_separated_without_groups
from pm_mle.estimation.target import Target, with_likelihood
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.ladder import is_by_row
from pm_mle.solver import Solution, minimize

# How far the next rule may move the estimates, in standard errors. Beside other groupings, whose
# integral is Laplace's, or by expectation propagation, less than the second is false precision.
_SETTLED, _SETTLED_BESIDE = 0.003, 0.05
# Between two rules for the rows. A larger gap parts propagation's gradient from its value.
_SETTLED_BY_ROW = 5e-4
# Rules are compared near the maximum, within about a third of a standard error.
_ROUGH_STEPS, _ROUGH = 12, 0.1
_FEW_ROWS = 5_000


def with_enough_points(
    target: Target, first: Callable[[Target], Array], find: Callable[[Target], Optimum]
) -> tuple[Target, Optimum]:
    """For a hierarchy whose integral is not exact, the target that was solved and its optimum."""
    solution = _roughly(target, start := first(target))
    if not is_separated_without_groups(target) and (limit := threshold_limit(target, solution)):
        return target, limit
    marginal = _marginal(target)
    rungs = marginal.rungs if marginal.automatic else []
    if rungs and is_by_row(marginal.nesting, rungs[0]):
        return _propagated(target, find(replace(target, proposed=solution.point)), find)
    for points in rungs:
        finer = _with_points(target, points)
        if _agrees(finer, solution, _settled(finer)):
            optimum = find(replace(target, proposed=solution.point))
            moved = solution.local.curvature.along(optimum.solution.point - solution.point)
            near = optimum.trouble is not None or moved < 4 * _ROUGH
            # At a scale of zero all rules agree, but Laplace's may hide a maximum further out.
            few = target.problem.observations.count <= _FEW_ROWS
            if not (few and optimum.singular and _marginal(target).points == 1) and (
                near or _agrees(finer, solution := optimum.solution, _settled(finer))
            ):
                _note_the_rest(target, finer, solution)
                return target, optimum
        # A rough rule may run off after a maximum that is its own error, as Laplace's does with
        # an item's discrimination. A finer one need not follow it there.
        lost = not solution.converged and finer.objective.value(start) < finer.objective.value(
            solution.point
        )
        target, solution = finer, _roughly(finer, start if lost else solution.point)
    if _marginal(target).points > marginal.points:
        # A rough rule may have led to a huge scale, where even the finest has a maximum of its own.
        again = minimize(target.objective, start, target.box, target.iterations, tolerance=_ROUGH)
        solution = min(solution, again, key=lambda each: each.value)
    return target, find(replace(target, proposed=solution.point))


@staged("refining the integral")
def _propagated(
    laplace: Target, first: Optimum, find: Callable[[Target], Optimum]
) -> tuple[Target, Optimum]:
    """Refine Laplace's maximum by expectation propagation, unless that would hardly move it.

    Propagation need not settle where a row leaves two modes, or a scale runs away. Laplace's then
    stands, and the fit's checks say how far it is out.
    """
    if not first.regular:
        return laplace, first
    target, solution = laplace, first.solution
    for points in _marginal(laplace).rungs:
        finer = _with_points(target, points)
        if not np.isfinite(finer.objective.value(solution.point)):
            return laplace, first
        if _agrees(finer, solution, _SETTLED_BESIDE if target is laplace else _SETTLED_BY_ROW):
            _note_the_rest(target, finer, solution)
            break
        target, solution = finer, _roughly(finer, solution.point)
        if not solution.converged:
            return laplace, first
    if target is laplace:
        return laplace, first
    limit = min(target.iterations, 2 * _ROUGH_STEPS)
    optimum = find(replace(target, warm=solution.point, max_iter=limit))
    # The value is not rough. That was only said for the solver's sake.
    exact = replace(optimum.solution, local=replace(optimum.solution.local, roughness=0.0))
    return (target, replace(optimum, solution=exact)) if optimum.regular else (laplace, first)


def _with_points(target: Target, points: int) -> Target:
    return with_likelihood(target, _marginal(target).with_points(points))


def _settled(finer: Target) -> float:
    return _SETTLED_BESIDE if _marginal(finer).nesting.outer else _SETTLED


def _note_the_rest(target: Target, finer: Target, solution: Solution) -> None:
    """What a finer rule adds moves no estimate, but it would bias a comparison of likelihoods."""
    left = finer.objective.value(solution.point) - solution.local.value
    _marginal(target).correction = float(left) if np.isfinite(left) else 0.0


def _marginal(target: Target) -> Marginal:
    marginal = target.problem.observations.likelihood
    assert isinstance(marginal, Marginal)
    return marginal


def _roughly(target: Target, start: Array) -> Solution:
    limit = min(_ROUGH_STEPS, target.iterations)
    return minimize(target.objective, start, target.box, limit, tolerance=_ROUGH)


def _agrees(finer: Target, solution: Solution, most: float) -> bool:
    """Whether a finer rule would move a solution by no more than so many standard errors."""
    if not solution.local.finite:
        return True
    local, box = solution.local, finer.box
    whitening = local.curvature.spectrum(box.inside(solution.point)).whitening
    # Near a minimum, a change in the gradient moves it by that much on this scale.
    change = finer.objective.gradient(solution.point)[1] - local.gradient
    return not np.linalg.norm(change @ whitening) > most
