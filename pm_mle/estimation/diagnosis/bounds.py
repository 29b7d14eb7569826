"""Tells a maximum on a bound from a point that lies on one only by chance."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import Target
from pm_mle.solver import Solution, Status

_MAX_BOUNDS_TRIED = 6


def settled_at_bounds(target: Target, start: Array, solution: Solution) -> Solution:
    """Settle coordinates at bounds where the slope vanishes, as that of τ in √(s² + τ²) does.

    The solver may only creep towards such a bound, or stop on it when it is no maximum. The slope
    in a mixture's weight of zero, taken through its log, misleads in the same way.
    """
    if solution.status in (Status.INVALID_START, Status.ITERATION_LIMIT):
        return solution
    box, point = target.box, solution.point
    nearest = np.where(point - box.lower < box.upper - point, box.lower, box.upper)
    with np.errstate(all="ignore"):
        margin = solution.local.noise(point) + 1e-10 * solution.local.unit
        # An integral's determinants lose digits where a σ is nearly zero.
        margin += 1e-6 * (target.problem.hierarchy is not None)
        creeping = box.inside(point) & (np.abs(point - nearest) < 1e-4 * np.abs(start - nearest))
        for index in np.flatnonzero(creeping):
            alone = np.arange(len(point)) == index
            moved = np.where(alone, nearest, solution.point)
            if target.objective.value(moved) <= solution.value + margin:
                landed = target.solve(moved)
                solution = (
                    landed
                    if landed.converged and landed.value <= solution.value + margin
                    else solution
                )
        for index in np.flatnonzero(box.movable & ~box.inside(solution.point)):
            better = min(
                _inward(target, start, solution.point, index, 13), key=target.objective.value
            )
            if target.objective.value(better) < solution.value - margin:
                solution = target.solve(better)
    return solution


def _inward(target: Target, start: Array, point: Array, index: np.intp, steps: int) -> list[Array]:
    """Points ever further from the bound that a coordinate is on."""
    box = target.box
    distance = (start[index] - point[index]) or (1 if point[index] == box.lower[index] else -1)
    alone = np.arange(len(point)) == index
    return [box.clip(point + alone * distance * share) for share in np.logspace(-8, 4, steps)]


def _costly_steps(target: Target, solution: Solution) -> Iterator[tuple[Array, Array]]:
    """For coordinates on bounds, a mask of each, and the shortest step off that costs anything."""
    box, point, unit = target.box, solution.point, solution.local.unit
    start = box.clip(target.problem.coordinates.start)

    def cost(trial: Array) -> float:
        return target.objective.value(trial) - solution.value

    for index in np.flatnonzero(box.movable & ~box.inside(point))[:_MAX_BOUNDS_TRIED]:
        # The steps are fine, so that the first to cost anything is not past a ridge's other end.
        trials = _inward(target, start, point, index, 25)
        first = bisect_left(trials, True, key=lambda trial: not cost(trial) <= 1e-3 * unit)
        if first < len(trials) and np.isfinite(cost(trials[first])):
            yield np.arange(len(point)) == index, trials[first]


def off_idle_bounds(target: Target, solution: Solution) -> Solution:
    """Step off a bound that is only the end of a ridge, so that the ridge is seen."""
    origin, unit = solution.point, solution.local.unit
    for alone, step in _costly_steps(target, solution):
        trial = target.box.clip(solution.point + (step - origin))
        moved = target.solve(trial, target.box.pin(alone, trial), 30)
        margin = 1e-10 * unit + solution.local.noise(trial)
        if moved.converged and moved.value <= solution.value + margin:
            released = target.solve(moved.point)
            solution = released if released.converged else solution
    return solution


def off_singular_ridge(target: Target, optimum: Optimum) -> Solution | None:
    """A point on the ridge, if a scale is zero only because another variable has taken its share.

    With one row in each group, for example, the data determine only τ² + σ². A move within one
    variable is no such thing: a singular covariance has many Cholesky factors.
    """
    singular, information = optimum.solution, optimum.information
    assert information is not None
    # On a ridge, a Newton step in the other coordinates wins back what a step off the bound costs.
    slopes = (target.objective.gradient(trial) for _, trial in _costly_steps(target, singular))
    if not any(
        np.square(slope @ information.whitening).sum() > value - singular.value
        for value, slope in slopes
    ):
        return None
    moved = off_idle_bounds(target, singular)
    sizes = np.abs(moved.point - singular.point) * moved.local.curvature.norms
    return moved if len(set(target.problem.coordinates.owners[sizes > 1e-2])) > 1 else None
