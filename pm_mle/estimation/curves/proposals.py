"""From the minima of a curve's sum of squares to optima of the likelihood itself."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.attempt import attempt
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import WEAK_GAIN, are_spikes
from pm_mle.estimation.curves.exploration import Minima, explore
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.points import with_auxiliary
from pm_mle.estimation.target import Target

# Another maximum is of interest within this much log-likelihood of the best, which is about the
# cut-off of a 99% interval.
RIVAL = 3.5
# Minima that differ by less than this are taken for one.
_SAME = 0.01
_MAX_PROPOSALS = 4
# A polished point is near its maximum, unless it is on the way to infinity.
_ITERATIONS = 60


def distinct(curve: Curve, found: Minima, within: float) -> Array:
    """By data set, which minima differ from the better ones, and are near the best."""
    gaps = curve.gains(found.values, found.values[:, :1])
    new = np.diff(gaps, axis=1, prepend=-np.inf) > _SAME
    return np.asarray(new & (gaps < within))


def proposed_optima(
    target: Target, curve: Curve, known: list[Optimum], rng: np.random.Generator
) -> list[Optimum]:
    """The best optima that the search leads to, other than those that are known."""
    seeds = np.array([curve.start, *(optimum.solution.point for optimum in known[:1])])
    found = explore(curve, seeds[None], rng)
    # A sum of squares that only stands in for the likelihood may rank its maxima wrongly.
    exact = curve.is_objective and curve.length == target.problem.observations.count
    points, values = found.points[0], found.values[0]
    spikes = are_spikes(curve, points)
    # A spike between two rows has to be far better than a sensible fit to take its place.
    sensible = np.flatnonzero(~spikes & distinct(curve, found, WEAK_GAIN)[0])[:1]
    near = distinct(curve, found, RIVAL if exact else 2 * WEAK_GAIN)[0]
    near &= ~spikes | (not len(sensible) and np.arange(len(points)) == 0)
    places = np.union1d(sensible, np.flatnonzero(near))[:_MAX_PROPOSALS]
    regular, optima = [o.solution for o in known if o.regular], list[Optimum]()
    for point, value in zip(points[places], values[places], strict=True):
        if exact and any(abs(target.gap(value, each.value)) < _SAME / 10 for each in regular):
            continue
        start = with_auxiliary(
            target, np.where(curve.linear | curve.nonlinear, point, target.start)
        )
        optima.append(attempt(target, start, rng, _ITERATIONS))
    return optima
