"""The one σ of a Gaussian regression, found after the mean by least squares."""

import numpy as np
from scipy.optimize import brentq

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.regression import matching
from pm_mle.model.observations import OneScale
from pm_mle.model.scale_factor import LogFactor
from pm_mle.solver import Box, minimize


def with_factor(scale: OneScale, box: Box, point: Array, factor: float) -> Array:
    """The point with σ's coordinate set to give a factor, or as near as its support allows."""
    own = np.arange(len(point)) == scale.coordinate

    def guess(value: float | Array) -> Array:
        return np.where(own, box.clip(np.where(own, value, point)), point)

    if scale.factor(direct := guess(factor)) == factor:
        return direct
    guesses = [direct, guess(point), *map(guess, (1.0, -1.0, 0.5, 2.0))]
    match = matching(np.log([factor]), LogFactor(scale), len(point))
    with np.errstate(all="ignore"):
        start = min(guesses, key=lambda g: (not box.inside(g)[own].all(), match.value(g)))
    found = minimize(match, start, box.pin(~own, point), 1000).point

    def miss(value: float) -> float:
        return scale.factor(np.where(own, value, point)) / factor - 1

    # A step may overshoot to where σ has no slope, as √(1 + τ²) has none at τ = 0.
    ends = start[scale.coordinate], found[scale.coordinate]
    if abs(miss(ends[1])) > 1e-9 and miss(ends[0]) * miss(ends[1]) < 0:
        return np.where(own, brentq(miss, *ends, xtol=1e-300), point)
    return found


def with_factors(scale: OneScale, box: Box, points: Array, factors: Array) -> Array:
    """As `with_factor`, for each of some points (rows)."""
    guesses = box.clip(
        np.where(np.arange(points.shape[1]) == scale.coordinate, factors[:, None], points)
    )
    # Most often the factor is the coordinate itself.
    reached = scale.factors(guesses) if len(points) else factors
    for index in np.flatnonzero(~(np.abs(reached / factors - 1) < 1e-14)):
        guesses[index] = with_factor(scale, box, points[index], factors[index])
    return guesses


def collapsed_limit(scale: OneScale, box: Box, point: Array) -> float:
    """What σ's coordinate tends to as σ goes to zero."""
    near, nearer = (
        with_factor(scale, box, point, size)[scale.coordinate] for size in (1e-10, 1e-20)
    )
    return float(np.copysign(np.inf, nearer) if abs(nearer - near) > 1 else np.round(nearer, 12))
