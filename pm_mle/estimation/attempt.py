"""One attempt from one start, and which of several attempts is the best."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.estimation.information import examine, slack_bounds
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.runaway import exploding
from pm_mle.estimation.target import Target
from pm_mle.estimation.wide import WIDE, propose, untie
from pm_mle.solver import Curvature, Quadratic, Solution, Status, round_corners

# For all that follows a failed first attempt, in the units of Target.iteration_cost.
RECOVERY_BUDGET = 4.0
# Far out on a runaway, rounding error in a log density can reach this size.
NOISY = 1e-2
# Maxima closer than this in log-likelihood are one maximum, perhaps relabelled.
_SAME = 1e-5


def attempt(target: Target, start: Array, rng: np.random.Generator, limit: int = 10**9) -> Optimum:
    """Solve from a start, and see what kind of place that leads to."""
    first = start
    if target.width > WIDE and np.isfinite(target.objective.value(start)):
        start, iterations, settled = propose(target, untie(target, start, rng))
        if not settled and target.iteration_cost * target.iterations > RECOVERY_BUDGET:
            value, gradient = target.objective.gradient(start)
            local = Quadratic(value, gradient, Curvature(root=np.zeros((0, len(start)))), 1)
            return Optimum(
                Solution(start, local, Status.ITERATION_LIMIT, iterations), None, Kind.NOT_CONVERGED
            )
    solution = _settled(target, first, target.solve(start, limit=limit))
    if (limits := exploding(target, first, solution)) is not None:
        return Optimum(solution, None, Kind.UNBOUNDED, limits)
    if solution.status is Status.STALLED:
        solution = past_stall(target, solution, min(limit, target.iterations))
    if not solution.converged:
        return Optimum(solution, None, Kind.NOT_CONVERGED)
    return examined(target, solution)


def past_stall(target: Target, solution: Solution, limit: int) -> Solution:
    """A stall comes from rounding error, which may flatter the value, or from a corner."""
    point, local = solution.point, solution.local
    nudges = 1e-12 * np.random.default_rng(0).normal(size=(4, len(point)))
    values = [target.objective.value(target.box.clip(point * (1 + nudge))) for nudge in nudges]
    roughness = max((abs(value - local.value) for value in values if np.isfinite(value)), default=0)
    if roughness > 1e-9 * local.unit + 1e4 * local.noise(point):
        return replace(solution, local=replace(local, roughness=roughness))
    if target.has_corners and target.width <= WIDE:
        return round_corners(target.objective, target.box, solution, limit)
    return solution


def examined(target: Target, solution: Solution) -> Optimum:
    with np.errstate(all="ignore"):
        curvature = target.objective.information(solution.point, solution.local)
    curvature = curvature if curvature.finite else solution.local.curvature
    return Optimum(solution, examine(target.objective, target.box, solution, curvature))


def _settled(target: Target, start: Array, solution: Solution) -> Solution:
    """Settle coordinates at bounds where the slope vanishes, as that of τ in √(s² + τ²) does.

    The solver may only creep towards such a bound, or stop on it when it is no maximum.
    """
    if solution.status in (Status.INVALID_START, Status.ITERATION_LIMIT):
        return solution
    box, point = target.box, solution.point
    nearest = np.where(point - box.lower < box.upper - point, box.lower, box.upper)
    with np.errstate(all="ignore"):
        margin = solution.local.noise(point) + 1e-10 * solution.local.unit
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
        for index in np.flatnonzero(slack_bounds(box, solution)):
            point = solution.point
            inward = (start[index] - point[index]) or (
                1 if point[index] == box.lower[index] else -1
            )
            alone = np.arange(len(point)) == index
            trials = [box.clip(point + alone * inward * share) for share in np.logspace(-8, 4, 13)]
            better = min(trials, key=target.objective.value)
            if target.objective.value(better) < solution.value - margin:
                solution = target.solve(better)
    return solution


def is_exact(target: Target, optimum: Optimum) -> bool:
    """Whether a sum of squares is zero to rounding error, so that nothing can improve on it."""
    local = optimum.solution.local
    return bool(
        local.rounding
        and optimum.trouble is None
        and local.value <= local.noise(optimum.solution.point)
    )


def _rank(optimum: Optimum) -> int:
    return 0 if optimum.regular else 1 if optimum.trouble is None else 2


def best_of(target: Target, found: list[Optimum]) -> Optimum:
    """The highest; among equals, the most regular and then the earliest. A spike does not count."""
    bounded = [o for o in found if o.trouble is not Kind.UNBOUNDED]
    if len(bounded) < len(found):
        bounded = [o for o in bounded if o.regular] or [
            o for o in found if o.trouble is Kind.UNBOUNDED
        ][:1]
    lowest = min(optimum.solution.value for optimum in bounded)
    if not np.isfinite(lowest):
        return found[0]
    return min((o for o in bounded if ties(target, o.solution, lowest)), key=_rank)


def ties(target: Target, solution: Solution, value: float) -> bool:
    if not np.isfinite(solution.value):
        return False
    unit = solution.local.unit
    rounding = solution.local.noise(solution.point) - solution.local.roughness
    return abs(solution.value - value) <= _SAME * unit + rounding
