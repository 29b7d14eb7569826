"""Tells parameters that run away from those that merely lie on a ridge or a plateau."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import SETTLED, Curve
from pm_mle.estimation.curves.images import nearest_images
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.penalties import LogDistancePenalty, Penalised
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

    @staticmethod
    def settling(values: list[Array]) -> tuple[Array, Array]:
        """Which quantities seem to near a finite limit, and for which of them that is zero.

        As a sigmoid steepens into a step, its place and its width move for ever. But their steps
        grow shorter, or are slight, while those of its slope keep their length.
        """
        *_, before, last = np.diff(values, axis=0)
        slowing, shrinking = np.abs(last) < 0.9 * np.abs(before), last * values[-1] < 0
        slight = np.abs(values[-1] - values[0]) < 1e-3 * np.abs(values[-1])
        vanishing = slowing & shrinking & (np.abs(values[-1]) < 0.7 * np.abs(values[0]))
        return slight | slowing, vanishing


def penalty_path(
    target: Target, curve: Curve | None, solution: Solution, anchor: Array | None = None
) -> tuple[Path, Array]:
    """The path for the place where a solution ended, and a point to go on from without a pull.

    The pull is to the start by default.
    """
    point, unit, known = solution.point, solution.local.unit, target.searched
    if anchor is None and known and known.path is not None:
        path = np.where(target.box.movable, known.path, point)
        if abs(target.gap(target.objective.value(known.points[0]), solution.value)) < _STRENGTHS[2]:
            return Path(list(path[:-1])), path[-1]
    anchor = target.box.clip(target.problem.coordinates.start if anchor is None else anchor)
    if curve is not None:
        (path,) = curve_paths(curve, point[None], np.array([unit]), anchor)
        return Path(list(path[:-1])), path[-1]
    scale, points = _scales(point, anchor), []
    limit = int(np.clip(0.7 / target.iteration_cost, 25 if target.width > 30 else 100, 200))
    for strength in _STRENGTHS:
        penalised = Penalised(target.objective, LogDistancePenalty(anchor, scale, strength * unit))
        point = minimize(penalised, point, target.box, limit, tolerance=1e-5 * strength).point
        points.append(point)
    return Path(points), point


def curve_paths(curve: Curve, points: Array, units: Array, anchor: Array) -> Array:
    """For each data set, the points of its path, and then the end with no pull.

    Only the nonlinear coordinates are pulled, and the others follow.
    """
    scales, found = np.where(curve.nonlinear, _scales(points, anchor), np.inf), list[Array]()
    for strength in _STRENGTHS:
        penalty = LogDistancePenalty(anchor, scales, strength * units[:, None])
        points = curve.follow(points, 1e-4 * strength, penalty).points
        if not found:
            # The strongest pull may have taken a rate through zero, to the curve's mirror image.
            images = nearest_images(replace(curve, start=anchor), points[:, None])
            if (np.sign(images) != np.sign(points))[:, curve.nonlinear].any():
                points = curve.follow(images, 1e-4 * strength, penalty).points
        found.append(points)
    return np.stack([*found, curve.follow(points, SETTLED).points], axis=1)


def _scales(points: Array, anchor: Array) -> Array:
    # Nearer than the start's own size, the pull would be too weak to bring a runaway back.
    scales = np.where(anchor == 0, np.minimum(np.abs(points - anchor), 1), np.abs(anchor))
    return np.where(scales == 0, 1, scales)


def exploding(target: Target, solution: Solution) -> Array | None:
    """If the likelihood itself is running to infinity, the limits of the natural values."""
    local, point = solution.local, solution.point
    regression = target.problem.observations.regression
    bounded = target.one_scale or (regression and regression.family.is_bounded)
    if bounded or solution.status is Status.INVALID_START:
        return None
    # A collapse ends where floating point can no longer resolve a location, or not at all.
    unresolved = local.resolution(point) > 0.05
    if solution.converged and not unresolved:
        return None
    coordinates = target.problem.coordinates
    origin, signs = coordinates.start, np.zeros(len(point))
    for index in map(int, np.flatnonzero(target.box.movable)):
        for retreat in _retreats(origin[index], point[index]):
            slope = local.gradient[index] * (retreat[0] - point[index]) / retreat[-1]
            if (unresolved or slope > 0.1) and _falls_steadily(
                target, solution, index, retreat[:-1]
            ):
                signs[index] = np.sign(point[index] - retreat[0])
    if not signs.any():
        return None
    before, after = coordinates.natural(origin), coordinates.natural(point)
    moved = np.abs(coordinates.carry(point, signs[:, None])[:, 0]) > 0
    limits = np.where(moved, np.copysign(np.inf, after - before), np.nan)
    limits[moved & (np.abs(after) < np.abs(before) / _EXPLOSION)] = 0
    if regression is not None and regression.family.locations:
        # The other coefficients of σ go as far as they must to keep the other rows' σ finite.
        far = np.abs(point - origin) > np.log(_EXPLOSION)
        far[regression.location_columns] = False
        places = coordinates.positions[far & (signs == 0) & (coordinates.positions >= 0)]
        limits[places] = np.copysign(np.inf, (after - before)[places])
    return limits


def _retreats(origin: float, value: float) -> Iterator[list[float]]:
    """Three values that undo, in equal steps of its log, a scale that has gone very far.

    The fourth number turns the first step into a change of one in that log, to first order.
    """
    if abs(value) < abs(origin) / _EXPLOSION:
        yield [value * 1e2, value * 1e4, value * 1e6, 99]
    if abs(value) > _EXPLOSION * abs(origin) > 0:
        yield [value / 1e2, value / 1e4, value / 1e6, 0.99]
    if abs(value - origin) > np.log(_EXPLOSION):
        # The coordinate may be the log of a scale itself.
        yield [*(value - np.sign(value - origin) * np.array([4, 8, 12])), 4]


def _falls_steadily(target: Target, solution: Solution, index: int, values: list[float]) -> bool:
    """Whether each step of a retreat costs about the same likelihood, as it does for 1/σ."""
    own = np.arange(len(solution.point)) == index
    heights = [target.objective.value(np.where(own, value, solution.point)) for value in values]
    rises = np.diff([solution.local.value, *heights])
    return bool(rises.min() > 1 and rises.max() < 1.5 * rises.min())
