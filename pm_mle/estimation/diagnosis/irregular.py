"""Names the reason why the best attempt is not a regular maximum."""

from dataclasses import replace
from functools import partial

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.core.progress import staged
from pm_mle.estimation.attempt import (
    NOISY,
    attempt,
    best_of,
    examined,
    is_exact,
    ties,
)
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.proposals import LAST_STEPS
from pm_mle.estimation.diagnosis.runaway import Path, penalty_path
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.points import Restarts
from pm_mle.estimation.target import Target
from pm_mle.families.terms import Order
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Solution, Status

# A coordinate that has grown by this factor may be a shape on its way to infinity.
_FAR = 1e5
_ALWAYS_DIAGNOSED = 30
_MAX_ITERATION_COST = 0.5


@staged("looking for a ridge or a runaway")
def diagnose(
    target: Target, curve: Curve | None, optimum: Optimum, rng: np.random.Generator
) -> Optimum:
    """Find out whether an irregular end is a ridge, a runaway, or a plateau with a way off."""
    solution = optimum.solution
    if solution.status is Status.INVALID_START or is_exact(optimum):
        return optimum
    unfinished = solution.status is Status.ITERATION_LIMIT
    if target.width > _ALWAYS_DIAGNOSED and (
        unfinished or target.iteration_cost > _MAX_ITERATION_COST
    ):
        # A ridge cannot be told from a runaway at this size, so neither is claimed.
        status = Status.LEVEL if solution.converged else solution.status
        return Optimum(replace(solution, status=status), None, Kind.NOT_CONVERGED)
    solution = _within_reach(target, solution)
    curve = curve if curve and curve.is_exact else None
    path, freed = penalty_path(target, curve, solution)
    released = attempt(target, freed, rng, target.iterations if curve is None else LAST_STEPS)
    if released.trouble is Kind.UNBOUNDED:
        return optimum if solution.converged else released
    best = min(released.solution.value, solution.value) + NOISY * solution.local.unit
    if released.regular and released.solution.value <= best:
        return released
    found = _along(target, path, (released.solution, solution), best)
    start = target.box.clip(target.problem.coordinates.start)
    if (
        found is None
        and (far := np.abs(solution.point) > _FAR * np.maximum(np.abs(start), 1)).any()
    ):
        # From so far out, a pull to the start may end at another maximum. This one is gentler.
        anchor = np.where(far, np.sign(solution.point) * np.sqrt(_FAR), solution.point)
        found = _along(target, penalty_path(target, curve, solution, anchor)[0], (solution,), best)
    return found or _without_steps(target, best_of(target, [released, optimum]), rng)


def _within_reach(target: Target, solution: Solution) -> Solution:
    """Draw in any coordinate that leapt too far for a penalty to pull back, if that costs nothing.

    Where the curvature all but vanishes, one Newton step can be as long as 1e300.
    """
    reach = _FAR * np.maximum(np.abs(target.box.clip(target.problem.coordinates.start)), 1)
    leapt = np.abs(solution.point) > reach * _FAR**2
    near = np.where(leapt, np.sign(solution.point) * reach, solution.point)
    if leapt.any() and ties(target, solution, target.objective.value(near)):
        return replace(solution, point=near)
    return solution


def _along(target: Target, path: Path, ends: tuple[Solution, ...], best: float) -> Optimum | None:
    """The runaway that a path shows towards one of some ends, if it is as good as ``best``."""
    coordinates = target.problem.coordinates
    *_, before, last = path.points
    height = target.objective.value(last)
    for end in ends:
        fleeing = Path.drift(path.points, end.point)
        if height <= end.value + 1e-10 * end.local.unit:
            # The path is already at the top, so tiny steps are the solver creeping along a ridge.
            fleeing[np.abs(last - before) < 1e-3 * np.abs(last)] = 0
        fleeing[np.isfinite(np.where(fleeing > 0, target.box.upper, target.box.lower))] = 0
        if end.status is Status.ITERATION_LIMIT:
            # So is a slight drift by a solver that has not finished, as in a tightly curved valley.
            fleeing[np.abs(end.point - path.points[0]) < 1e-2 * np.abs(end.point)] = 0
        if fleeing.any() and max(end.value, height) <= best:
            values = [coordinates.natural(point) for point in path.points]
            signs = Path.drift(values, coordinates.natural(end.point))
            return _runaway(target, path, end, fleeing, signs, values)
    return None


def _without_steps(target: Target, optimum: Optimum, rng: np.random.Generator) -> Optimum:
    """Demote a flat optimum if a coordinate matters but has no slope, like a change point."""
    solution = optimum.solution
    level = target.box.movable & (solution.local.curvature.norms == 0)
    if optimum.trouble is None and level.any():
        for _, other in Restarts(target.on_subsample, rng).points(20):
            step = np.where(level, other - solution.point, 0)
            value, *near = (
                target.objective.value(solution.point + s * step) for s in (1, 1e-5, -1e-5)
            )
            if (
                np.isfinite(value)
                and not ties(target, solution, value)
                and solution.local.value in near
            ):
                return Optimum(replace(solution, status=Status.LEVEL), None, Kind.NOT_CONVERGED)
    return optimum


def _runaway(
    target: Target, path: Path, end: Solution, fleeing: Array, signs: Array, values: list[Array]
) -> Optimum:
    coordinates = target.problem.coordinates
    support = coordinates.support
    unlimited = np.isinf(np.where(signs > 0, support.upper, support.lower)) & (signs != 0)
    limits = np.where(unlimited, np.copysign(np.inf, signs), np.nan)
    settling, vanishing = Path.settling(values)
    if (unlimited & ~settling).any():
        limits[settling] = np.nan
    elif (unlimited & vanishing).any():
        limits = np.where(unlimited & vanishing, 0, np.nan)
    if unlimited.any():
        return Optimum(
            end,
            examined(target, end).information,
            _runaway_kind(target, path, end),
            limits,
            tuple(path.points),
        )
    # Only a transform's coordinate runs away: the value itself tends to the edge of its support.
    edge = examined(replace(target, box=target.box.pin(fleeing != 0, end.point)), end).information
    assert edge is not None
    return Optimum(
        replace(end, status=Status.CONVERGED), replace(edge, bound=edge.bound | (fleeing != 0))
    )


def _runaway_kind(target: Target, path: Path, end: Solution) -> Kind:
    """Separation, if the runaway makes some rows certain, as only those with a side can become."""
    problem, partitioning = target.on_subsample.problem, target.problem.partitioning
    regression = problem.row_model.regression
    if regression is None or not regression.family.locations:
        return Kind.NO_FINITE_MLE
    count = partial(_made_certain, path.points[0], end.point)
    certain = partitioning.shards.fold(count) if partitioning else count(regression)
    return Kind.SEPARATION if certain else Kind.NO_FINITE_MLE


def _made_certain(first: Array, last: Array, regression: Regression) -> int:
    with np.errstate(all="ignore"):
        early, late = (regression.terms(point, Order.VALUE).losses for point in (first, last))
    sided = (regression.family.sides() != 0).all(axis=0)
    return int((sided & (late < 1e-6) & (early > 1e-4)).sum())
