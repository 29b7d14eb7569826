"""The posterior's profile along one coordinate, from a peak to the end of the prior.

At each point the other coordinates are at their best, so the walk follows a ridge that curvatures.
Laplace's method over those others then gives the marginal density (Tierney and Kadane, 1986).
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_mle.bayes.mode import DEPTH
from pm_mle.bayes.unbounded import Peak, Unbounded
from pm_mle.core.arrays import Array
from pm_mle.solver import Box, minimize

# Distances from the peak, in standard deviations. A normal law's profile ends at the second.
FIRST_STEP, GROWTH = 4.0, 2.6
_MAX_POINTS, _ITERATIONS, _TOLERANCE = 40, 25, 0.2
# Neighbours are close enough if the log density changes by less than this, and each lies within
# so many standard deviations of where the other's tangent leads.
_MAX_CHANGE, _MAX_BEND = 3.0, 2.0
_PIECES = 8


class ProfilePoint(NamedTuple):
    """The best point with one coordinate held."""

    point: Array
    # The objective, and its derivative in the held coordinate.
    value: float
    slope: float
    # A root of the others' covariance, and how they move for a unit of the held coordinate.
    root: Array
    tangent: Array
    # The log of the marginal density, less the constant that `Peak.log_mass` leaves out.
    height: float


def _profile_point(
    point: Array, value: float, slope: float, root: Array, tangent: Array, index: int
) -> ProfilePoint:
    volume = np.linalg.slogdet(np.delete(root, index, axis=0))[1]
    return ProfilePoint(point, value, slope, root, tangent, volume - value - np.log(2 * np.pi) / 2)


@dataclass
class Profile:
    """One side of a peak. The points start at the peak, and go outwards."""

    target: Unbounded
    index: int
    points: list[ProfilePoint]
    # As the peak is.
    smooth: bool
    # The solver's steps so far.
    iterations: int = 0
    # Whether it ends where a flat prior is taken to.
    cut: bool = False

    @classmethod
    def walked(cls, target: Unbounded, peak: Peak, index: int, side: float) -> "Profile":
        """Take ever longer steps, until the density is negligible or the prior has ended."""
        own = peak.root[index]
        # The directions of the normal law that leave this coordinate alone.
        others = peak.root @ np.linalg.svd(own[None])[2][1:].T
        first = _profile_point(
            peak.point, peak.value, 0, others, peak.root @ own / (own @ own), index
        )
        profile = cls(target, index, [first], peak.smooth)
        distance, lowest = side * FIRST_STEP * np.linalg.norm(own), peak.value
        while len(profile.points) < _MAX_POINTS and profile.points[-1].value < lowest + DEPTH:
            profile.points.append(profile._solved(profile.points[-1], peak.point[index] + distance))
            distance, lowest = GROWTH * distance, min(lowest, profile.points[-1].value)
            if target.endless[index] and target.out_of_reach(profile.points[-1].point, peak.point):
                profile.cut = True
                break
        return profile

    def _solved(self, near: ProfilePoint, place: float) -> ProfilePoint:
        objective, held = self.target.objective, np.arange(len(near.point)) == self.index
        starts = near.point + np.outer([1, 0], near.tangent) * (place - near.point[self.index])
        starts[:, self.index] = place
        start = starts[np.argmax(self.target(starts)[0])]
        box = Box(np.where(held, place, -np.inf), np.where(held, place, np.inf))
        found = minimize(objective, start, box, _ITERATIONS, tolerance=_TOLERANCE)
        self.iterations += found.iterations + 1
        if not np.isfinite(found.value + self.target(found.point[None])[0][0]):
            return near._replace(point=start, value=np.inf, slope=0.0, height=-np.inf)
        curvature, slope = found.local.curvature, found.local.gradient[self.index]
        spectrum = curvature.spectrum(~held)
        root, tangent = near.root, near.tangent
        if not self.smooth and root.size:
            root = root * np.nan_to_num(self.target.widths(found.point, root), posinf=1)
        elif spectrum.positive.all():
            root = spectrum.whitening
            tangent = held - root @ curvature.between(root, 1.0 * held)
        return _profile_point(found.point, found.value, slope, root, tangent, self.index)

    @property
    def places(self) -> Array:
        return np.array([each.point[self.index] for each in self.points])

    def rises(self) -> list[Array]:
        """A point on the way up to each further peak that the walk passed."""
        side = np.sign(self.places[1] - self.places[0])
        rising = [b.value < a.value or side * b.slope < 0 for a, b in pairwise(self.points)]
        rising[-1] &= not self.cut
        ends = zip(self.points[1:], rising, [*rising[1:], False], strict=True)
        return [each.point for each, up, further in ends if up and not further]

    def log_masses(self) -> Array:
        """Between each point and the next, if the log density is a straight line there."""
        return np.asarray(special.logsumexp(self.pieces()[1].reshape(-1, _PIECES), axis=1))

    def pieces(self) -> tuple[Array, Array]:
        """Evenly spaced points between each two, and the log of the mass that each stands for."""
        points = np.array([each.point for each in self.points])
        heights = np.array([each.height for each in self.points])
        heights = np.maximum(heights, heights.max() - 2 * DEPTH)
        shares = (np.arange(_PIECES) + 0.5) / _PIECES
        between = points[:-1, None] + shares[:, None] * np.diff(points, axis=0)[:, None]
        logs = heights[:-1, None] + shares * np.diff(heights)[:, None]
        logs += np.log(np.abs(np.diff(self.places)) / _PIECES)[:, None]
        return between.reshape(-1, points.shape[1]), logs.ravel()

    def roughest(self) -> tuple[float, int]:
        """Of the gaps that need another point, the most log mass that one may hold, and which."""
        most = [
            max(a.height, b.height) + np.log(gap) if self._rough(a, b) else -np.inf
            for (a, b), gap in zip(pairwise(self.points), np.abs(np.diff(self.places)), strict=True)
        ]
        return (max(most) if len(self.points) < _MAX_POINTS else -np.inf), int(np.argmax(most))

    def _rough(self, one: ProfilePoint, other: ProfilePoint) -> bool:
        high, low = (one, other) if one.height > other.height else (other, one)
        step = low.point - high.point
        geodesic_gradient = np.linalg.lstsq(high.root, step - step[self.index] * high.tangent)[0]
        return bool(
            high.height - low.height > _MAX_CHANGE or np.linalg.norm(geodesic_gradient) > _MAX_BEND
        )

    def split(self, gap: int) -> None:
        """Add a point in the middle of a gap."""
        near = min(self.points[gap : gap + 2], key=lambda each: each.value)
        self.points.insert(gap + 1, self._solved(near, self.places[gap : gap + 2].mean()))

    def slices(self) -> list[Peak]:
        """For each point but the first, a normal law over the stretch of ridge around it."""
        gaps = np.abs(np.diff(self.places))
        widths = 0.6 * np.sqrt(gaps * np.append(gaps[1:], gaps[-1]))
        return [
            Peak(each.point, np.column_stack([each.root, width * each.tangent]), each.value)
            for each, width in zip(self.points[1:], widths, strict=True)
        ]
