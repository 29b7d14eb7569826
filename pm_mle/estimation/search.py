"""Finds the maximum of a likelihood that may have several, or none."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.core.progress import progress
from pm_mle.estimation.information import examine, slack_bounds
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.runaway import Path, exploding, follow_tether
from pm_mle.estimation.starts import Restarts, first_start
from pm_mle.estimation.target import Target
from pm_mle.estimation.wide import WIDE, propose, untie
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.solver import Curvature, Quadratic, Solution, Status, round_corners

# In the units of Target.iteration_cost.
_RECOVERY_BUDGET = 4.0
_MIN_RESTARTS, _MAX_RESTARTS = 6, 24
# Most restarts that will succeed do so quickly, so only the best of the others go on.
_TRIAL_ITERATIONS, _CONTINUED, _CONTINUED_ITERATIONS = 30, 3, 200
_SCREENED = 240
# Maxima closer than this in log-likelihood are one maximum, perhaps relabelled.
_SAME = 1e-5
# Far out on a runaway, rounding error in a log density can reach this size.
_NOISY = 1e-2
# A rival that recovery comes across is worth a finding only if it is this close.
_CLOSE_RIVAL = 10.0


def search(
    target: Target, starts: int | None, rng: np.random.Generator, *, progressbar: bool
) -> Optimum:
    """The best optimum from the model's start, and from others if it is needed or asked for."""
    start = (
        first_start(target)
        if target.width <= WIDE
        else target.box.clip(target.problem.coordinates.start)
    )
    found = [_attempt(target, start, rng)]
    cut_short = target.max_iter is not None and found[0].solution.status is Status.ITERATION_LIMIT
    if starts is not None and starts > 1:
        points = (point for _, point in Restarts(target, rng).points(20 * starts))
        for _, point in zip(
            progress(range(starts - 1), starts - 1, "Starts", show=progressbar),
            points,
            strict=False,
        ):
            found.append(_attempt(target, point, rng))
    elif not found[0].regular and not cut_short and not _is_exact(target, found[0]):
        found += _recover(target, found[0], rng)
    elif found[0].regular and _explains_little(target, found[0].solution):
        # A sensible start keeps its maximum unless another is better beyond doubt.
        others, value = _recover(target, found[0], rng), found[0].solution.value
        if any(o.regular and target.gap(value, o.solution.value) > _CLOSE_RIVAL for o in others):
            found += others
    best = _best(target, found)
    if best.trouble in (None, Kind.NOT_CONVERGED) and not best.regular and not cut_short:
        best = _diagnose(target, best, rng)
    return replace(best, rivals=_rivals(target, best, found, np.inf if starts else _CLOSE_RIVAL))


def _is_exact(target: Target, optimum: Optimum) -> bool:
    """Whether a sum of squares is zero to rounding error, so that nothing can improve on it."""
    local = optimum.solution.local
    return bool(
        local.rounding
        and optimum.trouble is None
        and local.value <= local.noise(optimum.solution.point)
    )


def _explains_little(target: Target, solution: Solution) -> bool:
    """Whether a curve fits little better than a constant, as a wave of the wrong period does."""
    family = target.regression.family if target.regression else None
    if not isinstance(family, Squares) or target.width > WIDE:
        return False
    excess = family.response - np.average(family.response, weights=family.precision)
    constant = np.square(excess).sum() if family.precision is None else excess**2 @ family.precision
    gain = len(excess) / 2 * np.log(constant / max(2 * solution.value, 1e-300))
    return bool(gain < min(_CLOSE_RIVAL + target.width, len(excess) / 2 * np.log(2)))


def _attempt(target: Target, start: Array, rng: np.random.Generator, limit: int = 10**9) -> Optimum:
    first = start
    if target.width > WIDE and np.isfinite(target.objective.value(start)):
        start, iterations, settled = propose(target, untie(target, start, rng))
        if not settled and target.iteration_cost * target.iterations > _RECOVERY_BUDGET:
            value, gradient = target.objective.gradient(start)
            local = Quadratic(value, gradient, Curvature(root=np.zeros((0, len(start)))), 1)
            return Optimum(
                Solution(start, local, Status.ITERATION_LIMIT, iterations), None, Kind.NOT_CONVERGED
            )
    solution = _settled(target, first, target.solve(start, limit=limit))
    if (limits := exploding(target, first, solution)) is not None:
        return Optimum(solution, None, Kind.UNBOUNDED, limits)
    if solution.status is Status.STALLED:
        solution = _past_stall(target, solution, min(limit, target.iterations))
    if not solution.converged:
        return Optimum(solution, None, Kind.NOT_CONVERGED)
    return _examined(target, solution)


def _past_stall(target: Target, solution: Solution, limit: int) -> Solution:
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


def _examined(target: Target, solution: Solution) -> Optimum:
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


def _rank(optimum: Optimum) -> int:
    return 0 if optimum.regular else 1 if optimum.trouble is None else 2


def _best(target: Target, found: list[Optimum]) -> Optimum:
    """The highest; among equals, the most regular and then the earliest. A spike does not count."""
    bounded = [o for o in found if o.trouble is not Kind.UNBOUNDED]
    if len(bounded) < len(found):
        bounded = [o for o in bounded if o.regular] or [
            o for o in found if o.trouble is Kind.UNBOUNDED
        ][:1]
    lowest = min(optimum.solution.value for optimum in bounded)
    if not np.isfinite(lowest):
        return found[0]
    return min((o for o in bounded if _same(target, o.solution, lowest)), key=_rank)


def _same(target: Target, solution: Solution, value: float) -> bool:
    if not np.isfinite(solution.value):
        return False
    unit = solution.local.unit
    rounding = solution.local.noise(solution.point) - solution.local.roughness
    return abs(solution.value - value) <= _SAME * unit + rounding


def _recover(target: Target, first: Optimum, rng: np.random.Generator) -> list[Optimum]:
    """Restart from the most promising of many points, until they agree or time is up."""
    invalid = first.solution.status is Status.INVALID_START
    if target.width > WIDE and not invalid:
        return []
    screened = int(np.clip(_RECOVERY_BUDGET / 4 / target.iteration_cost, 12, _SCREENED))
    points = sorted(Restarts(target, rng).points(screened), key=lambda pair: pair[0])
    # The best few may all lie in one basin, so every other try comes from further down the list.
    half = min(_MAX_RESTARTS, len(points)) // 2
    further = np.linspace(half, 0.7 * len(points), half).astype(int)
    places = dict.fromkeys([0, *(place for pair in enumerate(further) for place in pair)])
    found, spent = [first], 0.0

    def attempt(start: Array, limit: int) -> None:
        nonlocal spent
        found.append(_attempt(target, start, rng, limit))
        spent += (found[-1].solution.iterations + 3) * target.iteration_cost

    for place in places if points else ():
        attempt(points[place][1], _TRIAL_ITERATIONS)
        best = _best(target, found).solution
        agreeing = sum(
            other.solution.value <= best.value + _NOISY * best.local.unit for other in found
        )
        unanimous = len(found) > _MIN_RESTARTS and agreeing > 0.8 * len(found)
        if unanimous or (spent > _RECOVERY_BUDGET / 2 and len(found) > 2) or target.width > WIDE:
            break
    unfinished = [o.solution for o in found[1:] if o.solution.status is Status.ITERATION_LIMIT]
    for count, solution in enumerate(sorted(unfinished, key=lambda s: s.value)[:_CONTINUED]):
        if target.width <= WIDE and (spent < _RECOVERY_BUDGET or not count):
            attempt(solution.point, _CONTINUED_ITERATIONS)
    return found[1:]


def _diagnose(target: Target, optimum: Optimum, rng: np.random.Generator) -> Optimum:
    """Find out whether an irregular end is a ridge, a runaway, or a plateau with a way off."""
    solution = optimum.solution
    affordable = target.width <= 30 or 200 * target.iteration_cost < _RECOVERY_BUDGET
    if solution.status is Status.INVALID_START or _is_exact(target, optimum) or not affordable:
        return optimum
    path = follow_tether(target, solution)
    released = _attempt(target, path.points[-1], rng)
    if released.trouble is Kind.UNBOUNDED:
        return optimum
    if released.solution.value > solution.value + _NOISY * solution.local.unit:
        return _without_steps(target, optimum, rng)
    if released.regular:
        return released
    coordinates = target.problem.coordinates
    for end in (released.solution, solution):
        fleeing = Path.drift(path.points, end.point)
        fleeing[np.isfinite(np.where(fleeing > 0, target.box.upper, target.box.lower))] = 0
        if fleeing.any() and end.value <= released.solution.value + _NOISY * end.local.unit:
            values = [coordinates.natural(point) for point in path.points]
            signs = Path.drift(values, coordinates.natural(end.point))
            return _runaway(target, path, end, fleeing, signs)
    return _without_steps(target, _best(target, [released, optimum]), rng)


def _without_steps(target: Target, optimum: Optimum, rng: np.random.Generator) -> Optimum:
    """Demote a flat optimum if a coordinate matters but has no slope, as a change point has none."""
    solution = optimum.solution
    level = target.box.movable & (solution.local.curvature.norms == 0)
    if optimum.trouble is None and level.any():
        for _, other in Restarts(target, rng).points(20):
            value = target.objective.value(np.where(level, other, solution.point))
            if np.isfinite(value) and not _same(target, solution, value):
                return Optimum(replace(solution, status=Status.LEVEL), None, Kind.NOT_CONVERGED)
    return optimum


def _runaway(target: Target, path: Path, end: Solution, fleeing: Array, signs: Array) -> Optimum:
    coordinates = target.problem.coordinates
    support = coordinates.support
    unlimited = np.isinf(np.where(signs > 0, support.upper, support.lower)) & (signs != 0)
    limits = np.where(unlimited, np.copysign(np.inf, signs), np.nan)
    if unlimited.any():
        return Optimum(
            end, _examined(target, end).information, _runaway_kind(target, path, end), limits
        )
    # Only a transform's coordinate runs away: the value itself tends to the edge of its support.
    edge = _examined(replace(target, box=target.box.pin(fleeing != 0, end.point)), end).information
    assert edge is not None
    return Optimum(
        replace(end, status=Status.CONVERGED), replace(edge, bound=edge.bound | (fleeing != 0))
    )


def _runaway_kind(target: Target, path: Path, end: Solution) -> Kind:
    """Separation, if the runaway makes some binary rows certain."""
    regression = target.problem.observations.regression
    if regression is None or not isinstance(regression.family, Binomial):
        return Kind.NO_FINITE_MLE
    with np.errstate(all="ignore"):
        early, late = (
            regression.family.terms([regression.predictors[0](point)], slice(None)).losses
            for point in (path.points[0], end.point)
        )
    return Kind.SEPARATION if ((late < 1e-6) & (early > 1e-4)).any() else Kind.NO_FINITE_MLE


def _rivals(
    target: Target, best: Optimum, found: list[Optimum], within: float
) -> tuple[Optimum, ...]:
    """The other maxima, best first, each once."""
    if best.trouble is not None:
        return ()
    distinct = [best]
    for optimum in sorted(found, key=lambda o: o.solution.value):
        if optimum.trouble is Kind.UNBOUNDED:
            new = all(other.trouble is not Kind.UNBOUNDED for other in distinct)
        else:
            new = optimum.regular and not any(
                _same(target, o.solution, optimum.solution.value) for o in distinct
            )
        if new and target.gap(optimum.solution.value, best.solution.value) < within:
            distinct.append(optimum)
    return tuple(distinct[1:])
