"""Which directions the likelihood determines at a point, and how well."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from pm_mle.core.arrays import EPS, Array
from pm_mle.core.structured import axes, beside, row_norms
from pm_mle.solver import Box, Curvature, Objective, Solution, Spectrum, is_far, values_at

# A probe moves this fraction of a standard error. The curvature of even the worst identified
# models holds there, while one that has levelled off has an error many times its own size.
_PROBE = 1e-3
_PROBE_RATIO = 100.0
_VALLEY_STEPS = 12
# A black box's first probe is long enough to span its small jumps.
BLACK_BOX_PROBE = 0.5
# A slope of less than this many standard errors does not hold a coordinate to its bound.
_SLACK = 1e-6


@dataclass(frozen=True)
class Information:
    """The curvature at an optimum, split into determined and flat directions."""

    # Columns of unit curvature. Times its transpose, it is a generalised inverse.
    whitening: Array
    # Orthonormal columns, in coordinates multiplied by ``scale``.
    flat: Array
    scale: Array
    # How far rounding error may have tilted the flat directions.
    tolerance: float
    # Coordinates that a bound holds.
    bound: Array

    @property
    def regular(self) -> bool:
        return not self.flat.shape[1]

    def determines(self, gradients: Array, tolerance: float = 0.0) -> Array:
        """Which functions, given as rows of gradients, are constant along every flat direction."""
        if self.regular:
            return np.ones(len(gradients), dtype=bool)
        scaled = gradients / self.scale
        drift = row_norms(scaled @ self.flat)
        allowed = max(self.tolerance, tolerance) * row_norms(scaled)
        return np.asarray((drift <= allowed) & np.isfinite(drift))

    def holding(self, constraints: Array) -> "Information":
        """The information when some linear functions, given as rows, cannot change."""
        rows = constraints @ self.whitening
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)
        free = scipy.linalg.null_space(np.linalg.qr(rows, mode="r"), rcond=1e-9)
        return replace(self, whitening=self.whitening @ free)


def _slack_bounds(box: Box, solution: Solution) -> Array:
    """Coordinates that lie on a bound although no slope presses them against it."""
    local = solution.local
    level = np.abs(local.gradient) <= _SLACK * np.sqrt(local.unit) * local.curvature.norms
    return np.asarray(box.movable & ~box.inside(solution.point) & level)


def examine(
    objective: Objective,
    box: Box,
    solution: Solution,
    curvature: Curvature,
    sound: Array | None = None,
) -> Information:
    """Split a curvature. Unless the objective is convex, check it against its values.

    ``sound`` lists coordinates that need no such check.
    """
    free = box.inside(solution.point)
    # On a ridge, the solver may have come to rest on a bound only by chance.
    if (slack := _slack_bounds(box, solution) & (curvature.norms > 0)).any():
        spectrum = curvature.spectrum(free | slack)
        free = free | (slack & (row_norms(spectrum.vectors[:, ~spectrum.positive]) > 1e-6))
    bound = box.movable & ~free
    spectrum = curvature.spectrum(free)
    positive, idle = spectrum.positive, np.zeros_like(free)
    probes = spectrum.whitening
    if sound is not None and not objective.convex:
        # For each other coordinate, the direction in which its own profile sets out.
        rows = np.asarray(probes[~np.isin(np.arange(len(probes)), sound)])
        rows = rows[rows.any(axis=1)]
        probes = probes @ (rows / np.linalg.norm(rows, axis=1, keepdims=True)).T
    confirmed = partial(_confirmed, objective, box, solution)
    if not objective.convex and (
        _outreach(box, solution, probes) or not confirmed(probes, spectrum.whitening).all()
    ):
        # A coordinate whose influence has faded spoils every direction that it has a part in.
        active = free & (curvature.norms > 0)
        alone = axes(np.flatnonzero(active), len(free)) / curvature.norms[active]
        idle[active] = ~confirmed(np.asarray(alone))
        spectrum = curvature.spectrum(free & ~idle)
        positive = spectrum.positive
        positive[positive] = confirmed(spectrum.whitening, spectrum.whitening)
    whitening = spectrum.directions[:, positive] / np.sqrt(spectrum.values[positive])
    flat = spectrum.vectors[:, ~positive]
    if idle.any():
        flat = beside([flat, np.asarray(axes(np.flatnonzero(idle), len(free)))])
    # Differenced slopes tilt them by their own error, times a condition number.
    tolerance = max(_tilt(spectrum, positive), min(1e3 * solution.local.slope_error, 0.1))
    return Information(whitening, flat, spectrum.scale, tolerance, bound)


def _outreach(box: Box, solution: Solution, probes: Array) -> bool:
    """Whether even a probe is longer than a coordinate's room, as it is far out on a plateau.

    It may then rise only because it moves other coordinates too.
    """
    room = np.minimum(solution.point - box.lower, box.upper - solution.point)
    # One with no bound, such as the log of a shape, has its own size for its room.
    room = np.where(np.isinf(room), np.maximum(np.abs(solution.point), 1), room)
    lengths = _PROBE * np.sqrt(solution.local.unit) * row_norms(probes)
    return bool(((lengths > room) & (room > 0)).any())


def _tilt(spectrum: Spectrum, positive: Array) -> float:
    """An eigenvector moves by about the perturbation over the gap to the other eigenvalues."""
    sizes = np.abs(spectrum.values) ** (0.5 if spectrum.rooted else 1)
    error = max(sizes[~positive].max(initial=0), 10 * EPS)
    return float(np.clip(100 * error / sizes[positive].min(initial=1), 1e-10, 1e-3))


def _confirmed(
    objective: Objective,
    box: Box,
    solution: Solution,
    directions: Array,
    whitening: Array | None = None,
) -> Array:
    """Along which directions of unit curvature the objective really rises like a parabola.

    Given the whitening of all directions, it may do so along the floor of a curved valley.
    """
    point, local = solution.point, solution.local
    length = np.sqrt(max(_PROBE**2 * local.unit, 1e3 * local.noise(point)))
    lengths = [length]
    whitening = None if local.slope_error or local.cornered or local.roughness else whitening
    if local.slope_error:
        # A jump spoils short probes and a bend long ones, but a plateau fails at every length.
        usual = np.sqrt(local.unit) * BLACK_BOX_PROBE
        lengths = [usual, usual / 20, length, 4 * usual, 16 * usual]
    confirmed = np.zeros(directions.shape[1], dtype=bool)
    for each in lengths:
        tried = ~confirmed
        if each != length:
            tried &= np.array([not is_far(point, each * one) for one in directions.T], dtype=bool)
        confirmed[tried] = _parabolic(
            objective, box, solution, directions[:, tried], each, whitening
        )
    return confirmed


@np.errstate(all="ignore")
def _parabolic(
    objective: Objective,
    box: Box,
    solution: Solution,
    directions: Array,
    length: float,
    whitening: Array | None,
) -> Array:
    point, local, norms = solution.point, solution.local, solution.local.curvature.norms
    # An approximate curvature may be well out, but an exact one must hold amid any rounding error.
    leeway = 2.0 if local.exact and not local.cornered else _PROBE_RATIO
    # From a corner, the objective rises in proportion to the distance.
    most = leeway + local.cornered * 10 * np.sqrt(local.terms * local.unit) / length
    # Beyond a standard error, a black box's slope at the point may be only that of a ripple.
    rippled = local.slope_error and length**2 > local.unit
    slope = 0 * local.gradient if local.cornered or rippled else local.gradient
    # By side and direction.
    sides = point + np.multiply.outer([length, -length], np.asarray(directions).T)
    inside, ratios = (box.clip(sides) == sides).all(axis=2), np.zeros(sides.shape[:2])
    probes = sides[inside]
    rises = values_at(objective, probes) - local.value - (probes - point) @ slope
    # With no other side to cancel it, a slope of rounding error could pass for a rise.
    lone = np.broadcast_to(~inside.all(axis=0), inside.shape)[inside]
    rises += lone * np.minimum((probes - point) @ slope, 0)
    ratios[inside] = rises * (2 / length**2)
    enough, outside = inside.sum(axis=0) > (local.roughness > 0), ~inside
    for index in (enough & ((ratios >= most) | outside).all(axis=0)).nonzero()[0]:
        if whitening is not None:
            direction, some = directions[:, index], inside[:, index]
            own = np.linalg.lstsq(whitening * norms[:, None], direction * norms)[0]
            across = whitening - np.outer(direction, own)
            floors = [_valley_floor(objective, box, s, across, length) for s in sides[some, index]]
            found = 2 * (np.array(floors) - local.value) / length**2
            ratios[some, index] = np.where((found > 0.5) & (found < 2), found, np.inf)
    return np.asarray(enough & (((ratios > 1 / leeway) & (ratios < most)) | outside).all(axis=0))


def _valley_floor(
    objective: Objective, box: Box, point: Array, across: Array, length: float
) -> float:
    """The lowest value across a valley, by Newton's steps with a fixed curvature; NaN if they fail.

    A straight probe climbs the wall of a tight valley, such as the one in which a wave's period
    trades against its sine and cosine when time starts far from zero.
    """
    last = np.inf
    for _ in range(_VALLEY_STEPS):
        value, gradient = objective.gradient(point)
        slopes = gradient @ across
        if (left := slopes @ slopes) < (length / 10) ** 2:
            return value
        if not left < last / 2:
            break
        point, last = box.clip(point - across @ slopes), left
    return np.nan
