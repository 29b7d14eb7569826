"""The posterior's modes, with no Jacobian."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from pm_mle.bayes.shapes import is_linear, may_have_several_modes, priors_have_one_peak
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.progress import staged
from pm_mle.estimation.attempt import attempt, best_of
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.starts.points import Restarts
from pm_mle.estimation.target import WIDE, make_target, with_likelihood
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.restricted import Restricted
from pm_mle.model.parameters.initial import prior_draw
from pm_mle.model.problem import Problem
from pm_mle.solver import Solution, minimize

_STARTS, _FEW_STARTS = 16, 3
# In the units of Target.iteration_cost.
_MAX_SEARCHED_COST = 0.01
# A start has only to show which mode it leads to.
_ITERATIONS, _TOLERANCE = 100, 1e-3
# So far below the highest log density, a place has no mass unless it is e^50 times as large.
DEPTH = 50.0


class Modes(NamedTuple):
    """The highest mode, and the points at which other starts ended."""

    best: Estimate
    others: list[Array]


def posterior_mode(problem: Problem, near: Estimate | None = None) -> Estimate | None:
    """The MAP under the model's priors; None if their joint mode would be degenerate.

    Latent variables are integrated out. Of equal modes, such as mirror images, it is the one
    next to the estimate ``near``.
    """
    try:
        target = make_target(problem, "prior")
        if isinstance(own := problem.observations.likelihood, Restricted):
            # REML's criterion is no part of a posterior.
            target = with_likelihood(target, Marginal(own.conditional, own.pooled, own.box))
        if near is not None and target.regression is not None:
            # Every prior is flat.
            return near
        found = estimate(target)
        if near is None or not near.optimum.regular:
            return found
        beside = estimate(replace(target, warm=near.point))
    except ModelError:
        return None
    solution = found.optimum.solution
    return (
        beside
        if beside.optimum.solution.value <= solution.value + 1e-6 * solution.local.unit
        else found
    )


@staged("finding its modes")
def searched_modes(problem: Problem, fitted: Estimate | None = None) -> Modes | None:
    """The modes, from a search where there may be several. ``fitted`` is the MLE, if at hand."""
    if (mode := posterior_mode(problem)) is None:
        return None
    if is_beyond_search(mode) or not may_have_several_modes(mode):
        return Modes(mode, [])
    rng, cheap = np.random.default_rng(0), mode.target.iteration_cost <= _MAX_SEARCHED_COST
    starts = [rival.solution.point for rival in mode.optimum.rivals]
    # A narrow peak of the likelihood, or of the prior, is easily missed by starts at random.
    # What made the mode irregular would make the search for the MLE long, too.
    if fitted or mode.optimum.regular:
        starts.append((fitted or estimate(make_target(problem))).point)
    # A linear predictor is searched only for a reason, which is worth a few costly starts.
    if cheap or is_linear(problem):
        starts += other_starts(mode, _STARTS if cheap else _FEW_STARTS, rng)
    ends = climbed(mode, starts)
    if ends and mode.target.gap(mode.optimum.solution.value, ends[0].value) > _TOLERANCE:
        higher = estimate(replace(mode.target, warm=ends[0].point))
        if best_of(mode.target, [mode.optimum, higher.optimum]) is higher.optimum:
            return Modes(higher, [mode.point, *(with_sigma(higher, end) for end in ends[1:])])
    return Modes(mode, [with_sigma(mode, end) for end in ends])


def is_beyond_search(mode: Estimate) -> bool:
    """Whether it is as a large network is: too wide for curvatures, and with no regular mode."""
    return mode.target.width > WIDE and not mode.optimum.regular


def other_starts(mode: Estimate, count: int, rng: np.random.Generator) -> list[Array]:
    """Starts as `fit` makes them, and as many from the priors if those may have several peaks."""
    problem = mode.problem
    starts = [point for _, point in islice(Restarts(mode.target, rng).points(20 * count), count)]
    for _ in range(0 if priors_have_one_peak(problem) else count):
        drawn = prior_draw(problem.roles, problem.data, rng)
        starts.append(problem.coordinates.point_at(np.where(np.isnan(drawn), mode.values, drawn)))
    return starts


def climbed(mode: Estimate, starts: Iterable[Array]) -> list[Solution]:
    """Where some starts lead, highest first, other than to this mode or twice to one place."""
    target, own = mode.target, mode.optimum.solution
    limit, found = min(target.iterations, _ITERATIONS), [own]
    ends = [minimize(target.objective, s, target.box, limit, tolerance=_TOLERANCE) for s in starts]
    for end in sorted(ends, key=lambda each: each.value):
        high = np.isfinite(end.value) and target.gap(end.value, own.value) < DEPTH
        if high and all(_apart(end, other) for other in found):
            found.append(end)
    return found[1:]


def with_sigma(mode: Estimate, end: Solution) -> Array:
    """A whole point, from a search that may have left σ out."""
    return np.where(mode.target.box.movable, end.point, mode.point)


def _apart(one: Solution, other: Solution) -> bool:
    """Whether they are over a standard deviation apart, by the curvature at either."""
    step = one.point - other.point
    with np.errstate(all="ignore"):
        return any(end.local.curvature.along(step) > end.local.unit for end in (one, other))


def lead_to_several_modes(mode: Estimate, starts: Iterable[Array]) -> bool:
    """Whether some starts lead to more than one true peak. A plateau is none."""
    rng, found = np.random.default_rng(0), list[Solution]()
    for start in starts:
        with np.errstate(all="ignore"):
            optimum = attempt(mode.target, mode.target.box.clip(start), rng, _ITERATIONS)
        if optimum.regular and any(_apart(optimum.solution, other) for other in found):
            return True
        found += [optimum.solution] * optimum.regular
    return False
