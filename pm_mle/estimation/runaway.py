"""Tells parameters that run away from those that merely lie on a ridge or a plateau."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.families import Gaussian
from pm_mle.likelihoods.penalties import Penalised, Tether
from pm_mle.solver import Solution, Status, minimize

# In units of log-likelihood. Rounding error in a runaway's log density swamps weaker ones.
_STRENGTHS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# Growth that no merely poor start explains.
_EXPLOSION = 1e9


@dataclass(frozen=True)
class Path:
    """The optimum under an ever weaker pull towards the start.

    If a finite maximum exists, even on a ridge, the path's steps shrink with the pull. If none
    does, they keep their length or grow.
    """

    points: list[Array]
    iterations: int

    @staticmethod
    def drift(values: list[Array], end: Array) -> Array:
        """For each quantity, the sign of the way in which it keeps going past the path; else 0."""
        steps = np.diff(values, axis=0)
        sign = np.sign(steps[-1])
        with np.errstate(all="ignore"):
            steady = (steps[-1] / steps[-2] > 0.6) & (steps[-2] / steps[-3] > 0.6)
        large = np.abs(steps[-1]) > 1e-3 * np.abs(values[-1] - values[0])
        beyond = (end - values[-1]) * sign > 0.3 * np.abs(steps[-1])
        noticeable = np.abs(steps[-1]) > 1e-9 * np.abs(values[-1])
        return np.asarray(sign * (steady & large & beyond & noticeable))


def follow_tether(target: Target, solution: Solution) -> Path:
    """Trace the path for the place where a solution ended."""
    anchor = target.box.clip(target.problem.coordinates.start)
    point, unit = solution.point, solution.local.unit
    # Nearer than the start's own size, the pull would be too weak to bring a runaway back.
    travelled = np.abs(point - anchor)
    scale = np.where(anchor == 0, np.minimum(travelled, 1), np.abs(anchor))
    scale[scale == 0] = 1
    points, iterations = [], 0
    for strength in _STRENGTHS:
        tethered = Penalised(target.objective, Tether(anchor, scale, strength * unit))
        held = minimize(
            tethered, point, target.box, min(target.iterations, 200), tolerance=1e-5 * strength
        )
        point, iterations = held.point, iterations + held.iterations
        points.append(point)
    return Path(points, iterations)


def exploding(target: Target, start: Array, solution: Solution) -> Array | None:
    """If the likelihood itself is running to infinity, the limits of the natural values."""
    local, point = solution.local, solution.point
    regression = target.problem.observations.regression
    bounded = target.one_scale or (regression and not isinstance(regression.family, Gaussian))
    if bounded or solution.status is Status.INVALID_START:
        return None
    if solution.converged and local.blur(point) < 0.05:
        return None
    coordinates = target.problem.coordinates
    with np.errstate(all="ignore"):
        first = target.objective.quadratic(start)
        # As a scale collapses, the information about it or about its location explodes.
        sharper = local.curvature.norms > _EXPLOSION * first.curvature.norms
        sloped = np.abs(local.gradient * point) > 0.1
        grown = sloped & (np.abs(point) > _EXPLOSION * np.abs(start)) & (start != 0)
    if (
        not ((sharper & (first.curvature.norms > 0)).any() or grown.any())
        or first.value - local.value < 10
    ):
        return None
    origin = coordinates.start
    before, after = coordinates.natural(origin), coordinates.natural(point)
    limits = np.full(len(after), np.nan)
    positive = (coordinates.support.lower == 0) | (target.problem.own_scales == "log")
    limits[positive & (np.abs(after) < np.abs(coordinates.natural(start)) / _EXPLOSION)] = 0
    fled = (np.abs(after) > _EXPLOSION * np.abs(before)) & (before != 0)
    # A coordinate that is the log of a scale has gone less far, but the scale has not.
    far = (np.abs(point - origin) > np.log(_EXPLOSION)) & ~sharper & (coordinates.positions >= 0)
    for index in np.flatnonzero(far):
        if regression is not None:
            fled[coordinates.positions[index]] |= index not in regression.predictors[0].columns
        else:
            back = (np.arange(len(point)) == index) * (origin - point) / 4
            rises = [target.objective.value(point + k * back) - local.value for k in (1, 2)]
            fled[coordinates.positions[index]] |= 1.5 < rises[1] / rises[0] < 2.5
    limits[fled] = np.copysign(np.inf, (after - before)[fled])
    return limits
