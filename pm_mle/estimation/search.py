"""Finds the maximum of a likelihood that may have several, or none."""

from concurrent.futures import Executor
from dataclasses import replace
from itertools import islice

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.executors import run_tasks
from pm_mle.core.findings import Kind
from pm_mle.core.progress import staged
from pm_mle.estimation.attempt import (
    NOISY,
    RECOVERY_BUDGET,
    attempt,
    best_of,
    is_exact,
    ties,
)
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import doubtful
from pm_mle.estimation.curves.intercepts import at_intercepts
from pm_mle.estimation.curves.proposals import proposed_optima
from pm_mle.estimation.diagnosis.irregular import diagnose
from pm_mle.estimation.diagnosis.redundancy import with_redundancy
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.directions import find_separation
from pm_mle.estimation.starts.kernels import best_lengths
from pm_mle.estimation.starts.mixtures import best_allocation
from pm_mle.estimation.starts.points import Restarts, first_start, from_pooled, without_groups
from pm_mle.estimation.target import WIDE, Target
from pm_mle.likelihoods.penalties import Penalised
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.kernels import find_kernels
from pm_mle.model.mixtures import is_mixture
from pm_mle.solver import Status, minimize

_MIN_RESTARTS, _MAX_RESTARTS = 6, 24
# Most restarts that will succeed do so quickly, so only the best of the others go on.
_TRIAL_ITERATIONS, _CONTINUED, _CONTINUED_ITERATIONS = 30, 3, 200
# The points that are screened, at most; and for each coordinate that can make other maxima.
_SCREENED, _SCREENED_EACH = 240, 12
# A curve's own start that needs more iterations than this is slower than the search.
_FIRST_ITERATIONS = 60
_MAX_RESTARTED = 12
# The tolerance of a restart's first part, which shows where it is going.
_ROUGH = 1e-3
# A step along a flat direction, in the standard errors that each coordinate would have alone.
_ASIDE = 8.0
# A rival that recovery comes across is worth a finding only if it is this close.
_CLOSE_RIVAL = 10.0


def search(
    target: Target,
    starts: int | None,
    rng: np.random.Generator,
    *,
    executor: Executor | None = None,
) -> Optimum:
    """The best optimum from the model's start, and from others if it is needed or asked for."""
    curve = Curve.of(target) if target.warm is None else None
    found, searched = _first_optima(target, curve, rng, thorough=starts is not None and starts > 1)
    found = [with_redundancy(target, optimum) for optimum in found[:1]] + found[1:]
    cut_short = target.max_iter is not None and found[0].solution.status is Status.ITERATION_LIMIT
    if starts is not None and starts > 1:
        points = [
            point
            for _, point in islice(
                Restarts(target.on_subsample, rng).points(20 * starts), starts - 1
            )
        ]
        tasks = list(zip(points, rng.spawn(len(points)), strict=True))
        executor = None if target.problem.partitioning else executor
        found += run_tasks(_from_start, target, tasks, executor, "other starts")
    # With random effects, that the rows can be fitted exactly is proved and not merely met.
    cut_short |= bool(target.problem.hierarchy and found[0].trouble is Kind.UNBOUNDED)
    # Propagation only refines Laplace's maximum. Trouble is left to that faster method to name.
    cut_short |= getattr(target.problem.observations.likelihood, "propagates", False)
    if not best_of(target, found).regular and not cut_short and not is_exact(found[0]):
        invalid = found[0].solution.status is Status.INVALID_START
        # The search of a sum of squares has done all that restarts could.
        needless = target.warm is not None or (
            searched and curve is not None and curve.is_objective
        )
        if invalid or not (needless or is_separated_without_groups(target)):
            found += _recover(target, found[0], rng)
    elif (
        curve
        and not searched
        and len(found) == 1
        and found[0].regular
        and _may_be_local(curve, found[0])
    ):
        # A sensible start keeps its maximum unless another is better beyond doubt.
        others, value = _recover(target, found[0], rng), found[0].solution.value
        if any(o.regular and target.gap(value, o.solution.value) > _CLOSE_RIVAL for o in others):
            found += others
    best = best_of(target, found)
    best = best if best is found[0] else with_redundancy(target, best)
    if best.trouble is None and not best.is_ordinary and not cut_short and not is_exact(best):
        best = best_of(target, [best, *_past_inflections(target, best, rng)])
    if best.trouble in (None, Kind.NOT_CONVERGED) and not best.is_ordinary and not cut_short:
        best = diagnose(target, curve or Curve.of(target), best, rng)
    rivals = _rivals(target, best, found, np.inf if starts else _CLOSE_RIVAL)
    own = best.solution
    equals = (
        o.solution
        for o in found
        if o is not best and best.regular and o.regular and ties(target, o.solution, own.value)
    )
    mirrored = any(
        own.local.curvature.along(other.point - own.point) > own.local.unit for other in equals
    )
    return replace(best, rivals=rivals, mirrored=mirrored)


def _first_optima(
    target: Target, curve: Curve | None, rng: np.random.Generator, *, thorough: bool
) -> tuple[list[Optimum], bool]:
    """The optimum from the start and any from a curve's search; and whether there was a search."""
    if curve is None or not curve.is_searchable:
        simpler = curve and at_intercepts(curve)
        found = [attempt(target, first_point(target, rng), rng)]
        if (
            curve
            and simpler
            and target.max_iter is None
            and (simpler.is_unstarted or not found[0].regular or _may_be_local(curve, found[0]))
        ):
            found = proposed_optima(target, simpler, found, rng)
        return found, False
    found = []
    if not (
        curve.is_objective
        and target.max_iter is None
        and (curve.is_unstarted or target.searched is not None)
    ):
        found.append(
            first := attempt(
                target, first_point(target, rng), rng, target.max_iter or _FIRST_ITERATIONS
            )
        )
        if target.max_iter is not None and first.solution.status is Status.ITERATION_LIMIT:
            return found, False
        trusted = first.regular and not (thorough or curve.is_unstarted)
        if trusted and (is_exact(first) or not doubtful(curve, first.solution.point[None])[0]):
            return found, True
    found = proposed_optima(target, curve, found, rng)
    return found or [attempt(target, target.start, rng)], True


def is_separated_without_groups(target: Target) -> bool:
    """Whether a hierarchy's fixed part is separated. No other start would then end any better."""
    hierarchy = target.problem.hierarchy
    pooled = hierarchy.pooled.regression if hierarchy and target.penalty is None else None
    return bool(pooled and pooled.has_linear_f and find_separation(pooled, target.box))


def _past_inflections(target: Target, flat: Optimum, rng: np.random.Generator) -> list[Optimum]:
    """Any higher maxima on either side of a point that is flat in one direction.

    It may only be flat to second order, as a skew normal's likelihood is where it has no skew.
    """
    information, solution = flat.information, flat.solution
    if information is None or information.flat.shape[1] > 1 or target.width > WIDE:
        return []
    step = _ASIDE * np.sqrt(solution.local.unit) * information.flat[:, 0] / information.scale
    starts = (target.box.clip(solution.point + side * step) for side in (-1, 1))
    found = (attempt(target, start, rng, _TRIAL_ITERATIONS) for start in starts)
    return [optimum for optimum in found if optimum.regular]


def first_point(target: Target, rng: np.random.Generator) -> Array:
    """The first start. Where each pass is costly, a search of a sample may propose a better one."""
    if target.proposed is not None:
        return target.proposed
    if target.warm is not None:
        return target.start
    if target.problem.partitioning is None:
        plain = without_groups(target)
        if plain and (curve := Curve.of(plain)) and (curve.is_searchable or at_intercepts(curve)):
            pooled = search(plain, None, rng)
            if pooled.regular:
                return from_pooled(target, plain, pooled.solution)
        if target.is_wide:
            return target.start
        if target.max_iter is None and (kernels := find_kernels(target.problem)):
            return best_lengths(target, kernels, first_start(target))
        if plain is None and target.max_iter is None and is_mixture(target.problem.roles):
            return best_allocation(target, first_start(target), rng)
        return first_start(target)
    few = (
        target.on_subsample
        if target.structure is None
        else replace(target.on_subsample, objective=target.structure)
    )
    proposal = search(few, None, rng)
    if proposal.trouble is not None:
        return first_point(few, rng)
    return min(proposal.solution.point, target.start, key=target.objective.value)


def _from_start(target: Target, task: tuple[Array, np.random.Generator]) -> Optimum:
    """One attempt, whose result does not depend on where it runs, and holds no rows."""
    found = attempt(replace(target, objective=_afresh(target.objective)), *task)
    local = replace(found.solution.local, geodesic_gradient=None)
    return replace(found, solution=replace(found.solution, local=local))


def _afresh(objective: Likelihood) -> Likelihood:
    """A regression remembers whether an earlier point was ill-conditioned, and a copy does not."""
    if isinstance(objective, Penalised):
        return replace(objective, base=_afresh(objective.base))
    return replace(objective) if isinstance(objective, Regression) else objective


def _may_be_local(curve: Curve, optimum: Optimum) -> bool:
    """Whether restarts are worth their cost for a curve that cannot be searched."""
    few = len(curve.anatomy.nonlinear) <= _MAX_RESTARTED
    return few and not is_exact(optimum) and bool(doubtful(curve, optimum.solution.point[None])[0])


@staged("restarting from other points")
def _recover(target: Target, first: Optimum, rng: np.random.Generator) -> list[Optimum]:
    """Restart from the most promising of many points, until they agree or time is up."""
    invalid = first.solution.status is Status.INVALID_START
    if target.width > WIDE and not invalid:
        return []
    screened = int(np.clip(RECOVERY_BUDGET / 4 / target.iteration_cost, 12, _SCREENED))
    # Where the start led as far as the model allows, only the curved coordinates can have misled.
    narrow = target.is_partly_convex and np.isfinite(first.solution.value)
    curved, least = int(target.curved.sum()), _MIN_RESTARTS
    if first.explained and (target.problem.hierarchy or (narrow and curved <= 1)):
        return []
    if first.explained or narrow:
        screened = min(screened, _SCREENED_EACH * (2 if first.explained else curved))
        least = 2 if first.explained else min(least, curved + 1)
    # A start of ones that ends on a plateau says nothing of where to look.
    far = (
        np.isin(target.start, (0, 1)).all() and first.information is not None and not first.regular
    )
    near = first.solution.point if narrow and first.solution.converged else None
    restarts = Restarts(target.on_subsample, rng, far=bool(far), near=near)
    points = sorted(restarts.points(screened), key=lambda pair: pair[0])
    # The best few may all lie in one basin, so every other try comes from further down the list.
    half = min(_MAX_RESTARTS, len(points)) // 2
    further = np.linspace(half, 0.7 * len(points), half).astype(int)
    places = dict.fromkeys([0, *(place for pair in enumerate(further) for place in pair)])
    found, spent = [first], 0.0

    def restart(start: Array, limit: int) -> None:
        nonlocal spent
        known = best_of(target, found)
        if known.solution.converged and not known.regular and not target.is_wide:
            # Most of a runaway's steps gain next to nothing. One that is going the same way as an
            # earlier one need not be followed to its end.
            rough = minimize(target.objective, start, target.box, limit, tolerance=_ROUGH)
            spent += rough.iterations * target.iteration_cost
            gap = (rough.value - known.solution.value) / rough.local.unit
            if rough.converged and 0 <= gap + _ROUGH / 100 < NOISY:
                found.append(known)
                return
            start = rough.point if np.isfinite(rough.value) else start
            limit = max(limit - rough.iterations, 0)
        found.append(attempt(target, start, rng, limit))
        spent += (found[-1].solution.iterations + 3) * target.iteration_cost

    for place in places if points else ():
        restart(points[place][1], _TRIAL_ITERATIONS)
        best = best_of(target, found).solution
        agreeing = sum(
            other.solution.value <= best.value + NOISY * best.local.unit for other in found
        )
        unanimous = len(found) > least and agreeing > 0.8 * len(found)
        if unanimous or (spent > RECOVERY_BUDGET / 2 and len(found) > 2) or target.width > WIDE:
            break
    unfinished = [o.solution for o in found[1:] if o.solution.status is Status.ITERATION_LIMIT]
    for count, solution in enumerate(sorted(unfinished, key=lambda s: s.value)[:_CONTINUED]):
        if target.width <= WIDE and (spent < RECOVERY_BUDGET or not count):
            restart(solution.point, _CONTINUED_ITERATIONS)
    return found[1:]


def _coincide(one: Optimum, other: Optimum) -> bool:
    """Whether two maxima are at one point, although rounding error gives them other values."""
    local, step = one.solution.local, other.solution.point - one.solution.point
    return one.regular and abs(local.curvature.along(step)) < 1e-4 * local.unit


def _rivals(
    target: Target, best: Optimum, found: list[Optimum], within: float
) -> tuple[Optimum, ...]:
    """The other maxima, best first, each once."""
    if best.trouble is not None or (len(found) == 1 and found[0] is best):
        return ()
    distinct = [best]
    for optimum in sorted(found, key=lambda o: o.solution.value):
        if optimum.trouble is Kind.UNBOUNDED:
            new = all(other.trouble is not Kind.UNBOUNDED for other in distinct)
        else:
            new = optimum.regular and not any(
                ties(target, o.solution, optimum.solution.value) or _coincide(o, optimum)
                for o in distinct
            )
        if new and target.gap(optimum.solution.value, best.solution.value) < within:
            distinct.append(optimum)
    return tuple(distinct[1:])
