"""From the minima of a curve's sum of squares to optima of the likelihood itself."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.attempt import attempt, ties
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import WEAK_GAIN, are_spikes
from pm_mle.estimation.curves.exploration import Minima, explore
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.points import with_auxiliary
from pm_mle.estimation.target import Searched, Target

# Another maximum is of interest within this much log-likelihood of the best, which is about the
# cut-off of a 99% interval.
RIVAL = 3.5
# Minima that differ by less than this are taken for one.
_SAME = 0.01
_MAX_PROPOSALS = 4
# After `Curve.follow`, a point is so few steps from its maximum, unless that is at infinity.
LAST_STEPS = 5


def distinct(curve: Curve, found: Minima, within: float) -> Array:
    """By data set, which minima differ from the better ones, and are near the best."""
    gaps = curve.gains(found.values, found.values[:, :1])
    new = np.diff(gaps, axis=1, prepend=-np.inf) > _SAME
    return np.asarray(new & (gaps < within))


def proposals(curve: Curve, found: Minima) -> Searched:
    """Of one data set's minima, those that are worth a fit of the likelihood itself."""
    spikes = are_spikes(curve, found.points[0])
    # A spike between two rows has to be far better than a sensible fit to take its place.
    sensible = np.flatnonzero(~spikes & found.settled[0] & distinct(curve, found, WEAK_GAIN)[0])[:1]
    # A sum of squares that only stands in for the likelihood may rank its maxima wrongly.
    near = distinct(curve, found, RIVAL if curve.is_objective else 2 * WEAK_GAIN)[0]
    first = np.arange(len(near)) == 0
    near &= ~spikes | (first & (not len(sensible)))
    # Only one that may be the best is worth following on its way to infinity.
    adrift = near & ~found.settled[0]
    near &= ~adrift | (first if curve.is_objective else adrift.cumsum() == 1)
    chosen = np.union1d(sensible, np.flatnonzero(near))[:_MAX_PROPOSALS]
    return Searched(found.points[0, chosen], found.settled[0, chosen])


@staged("searching for the best curve")
def proposed_optima(
    target: Target, curve: Curve, known: list[Optimum], rng: np.random.Generator
) -> list[Optimum]:
    """The optima that are known and those that the search leads to, each once."""
    if (found := target.searched) is None:
        seeds = np.array([curve.start, *(optimum.solution.point for optimum in known[:1])])
        found = proposals(curve, explore(curve, seeds[None], rng))
    optima = list(known)
    points = np.where(curve.linear | curve.nonlinear, found.points, target.start)
    for point, settled in zip(points, found.settled, strict=True):
        solutions = (
            optimum.solution for optimum in optima if optimum.regular and curve.is_objective
        )
        if any(
            own.local.curvature.along(point - own.point) < _SAME * own.local.unit
            for own in solutions
        ):
            continue
        limit = LAST_STEPS if curve.is_exact and not settled else target.iterations
        start = _valid_start(target, curve, point)
        if not (settled or curve.is_objective or _may_lead(target, start, optima)):
            continue
        optima.append(new := attempt(target, start, rng, limit))
        if (
            known
            and optima[0] is known[0]
            and new.regular
            and ties(target, known[0].solution, new.solution.value)
        ):
            # Of equal maxima, the search has chosen the nearest to the start.
            optima.insert(0, optima.pop())
    return optima


def _may_lead(target: Target, start: Array, optima: list[Optimum]) -> bool:
    """Whether a few steps from a start come near the best regular maximum so far."""
    best = min((each.solution.value for each in optima if each.regular), default=np.inf)
    return best == np.inf or target.gap(target.solve(start, limit=3 * LAST_STEPS).value, best) < 1


def _valid_start(target: Target, curve: Curve, point: Array) -> Array:
    """Flatten f where least squares has taken it out of its range, as a mean count below zero."""
    start, middle = with_auxiliary(target, point), curve.wanted.mean()
    for share in () if curve.is_objective else (0.8, 0.5, 0.2):
        with np.errstate(all="ignore"):
            if np.isfinite(target.objective.value(start)):
                break
            flatter = replace(curve, wanted=middle + share * (curve.wanted - middle))
            (solved,) = flatter.projected(np.zeros(1, dtype=int)).solved(point[None]).points
        start = with_auxiliary(target, np.where(curve.linear, solved, point))
    return start
