"""Where a posterior has its mass: its peaks, and the ridges and plateaus that lead from them.

All is in unbounded coordinates, where a plateau under a wide prior is often a peak too.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy import special

from pm_mle.bayes.guesses import along_axes, images
from pm_mle.bayes.mode import (
    DEPTH,
    Modes,
    climbed,
    is_beyond_search,
    lead_to_several_modes,
    other_starts,
    with_sigma,
)
from pm_mle.bayes.profiles import FIRST_STEP, GROWTH, Profile
from pm_mle.bayes.shapes import has_one_region
from pm_mle.bayes.unbounded import Peak, Unbounded
from pm_mle.core.arrays import Array

# Shares of the mass: too little to show in a sample, and enough to call a mode.
NEGLIGIBLE, _MODE = 1e-5, 0.01
MAX_PEAKS = 64
# In the units of Target.iteration_cost, for each stage of the search.
_BUDGET = 1.0
# A climb to a peak takes about this many steps.
_CLIMB = 8
# Rows times points, for each batch of guesses.
_GUESSING = 5e5
_ROUNDS, _STARTS = 4, 16
# A side whose fall is within this factor of a normal law's, out to the depth, needs no profile.
# With few rows that shows nothing, because a larger σ makes light of any such fall.
_NORMAL, _MANY_ROWS = 1.1, 100
# A peak this many times as wide as the first may have no end.
_ADRIFT = 100.0
_MAX_SPLITS = 120


class Regions:
    """A search of a posterior. It takes no seed, and so finds the same every time."""

    def __init__(self, modes: Modes) -> None:
        self.target = target = Unbounded(modes.best)
        self.peaks: list[Peak] = []
        self.profiles: list[Profile] = []
        self._spent = 0.0
        self.proved = has_one_region(modes.best)
        if is_beyond_search(modes.best):
            return
        with np.errstate(all="ignore"):
            self._add(target.opened(modes.best.point))
            if not self.proved:
                self._climb(map(target.opened, modes.others))
                self._search()

    def _search(self) -> None:
        """Guess at more peaks from each one, and walk from each, until no more turn up."""
        guessed, walked, rng = list[int](), list[int](), np.random.default_rng(1)
        rounds, restarted = 0, 1
        while self.peaks and len(self.peaks) <= MAX_PEAKS:
            chosen = [int(i) for i in np.argsort(-self.shares) if self.shares[i] > NEGLIGIBLE]
            if left := [i for i in chosen if i not in guessed]:
                guessed.append(left[0])
                self._guess(self.peaks[left[0]], [self.peaks[i] for i in chosen])
            elif left := [i for i in chosen if i not in walked]:
                walked.append(left[0])
                self._walk(self.peaks[left[0]])
            elif len(chosen) > restarted and rounds < _ROUNDS and self._affords(_CLIMB * _STARTS):
                # Where some starts found several peaks, more starts may well find more.
                rounds, restarted, mode = rounds + 1, len(chosen), self.target.mode
                ends = climbed(mode, other_starts(mode, _STARTS, rng))
                self._climb(self.target.opened(with_sigma(mode, end)) for end in ends)
            else:
                break

    def _affords(self, iterations: float) -> bool:
        return iterations * self.target.iteration_cost < _BUDGET

    def _add(self, start: Array, *, confined: bool = False) -> None:
        """Add the peak that a start leads to. If ``confined``, a proper prior ends it."""
        peak = self.target.peak(start)
        if peak is None or self._knows(peak) or (self._adrift(peak) and not confined):
            return
        if self.proved or np.isfinite(self.target(peak.point[None])[0][0]):
            self.peaks.append(peak)

    def _adrift(self, peak: Peak) -> bool:
        """Whether it is only a place where the climb stopped, on a ridge under flat priors."""
        if not self.peaks:
            return False
        wide = peak.spreads > _ADRIFT * self.peaks[0].spreads
        return bool(wide[self.target.endless].any()) and self.target.out_of_reach(
            peak.point, self.peaks[0].point
        )

    def _knows(self, peak: Peak) -> bool:
        def same(known: Peak) -> bool:
            # A climb can stall on a corner anywhere on the way up.
            if not (known.smooth and peak.smooth):
                return not self.target.has_valley(known, peak)
            return max(known.distance(peak.point), peak.distance(known.point)) < 1

        return any(map(same, self.peaks))

    def _climb(self, starts: Iterable[Array], *, confined: bool = False) -> None:
        climbs = 0
        for start in starts:
            if len(self.peaks) > MAX_PEAKS or (climbs > 1 and not self._affords(_CLIMB * climbs)):
                return
            if all(peak.distance(start) > 1 for peak in self.peaks):
                climbs += 1
                self._add(start, confined=confined)

    def _guess(self, peak: Peak, known: list[Peak]) -> None:
        """Climb from the points, of many that are cheap to try, at which the density is high."""
        target = self.target
        count = int(_GUESSING / target.point_cost)
        for points, heights in (
            images(target, peak, known, count),
            along_axes(target, peak, count),
        ):
            drops = target(peak.point[None])[0] - heights
            # A point on this peak's own slope is about as low as its normal law says.
            distances = np.array([peak.distance(point) for point in points])
            chosen = np.flatnonzero(drops < np.minimum(DEPTH / 2, distances**2 / 8))
            self._climb(points[chosen[np.argsort(drops[chosen])[:_STARTS]]])

    def _walk(self, peak: Peak) -> None:
        """Profile each side of a peak that is not plainly normal, the least normal first."""
        target, size = self.target, len(peak.point)
        if self._spent > _BUDGET:
            return
        # Along these lines, each coordinate moves by one standard deviation and the rest follow.
        lines = peak.root @ peak.root.T / peak.spreads[:, None]
        distances = np.outer([-1, 1], np.linspace(FIRST_STEP, FIRST_STEP * GROWTH, 3))
        points = peak.point + distances[..., None, None] * lines
        heights = target(np.vstack([peak.point, points.reshape(-1, size)]))[0]
        ratios = (heights[0] - heights[1:]).reshape(2, 3, size) / (distances[..., None] ** 2 / 2)
        departures = np.abs(np.log(np.maximum(ratios, 1e-9))).max(axis=1)
        least = np.log(_NORMAL) * (target.problem.observations.weighted_count >= _MANY_ROWS)
        for flat in np.argsort(-departures, axis=None, kind="stable"):
            side, index = divmod(int(flat), size)
            if departures[side, index] < least or self._spent > _BUDGET:
                return
            self.profiles.append(profile := Profile.walked(target, peak, index, 2 * side - 1))
            self._spent += profile.iterations * target.iteration_cost
            self._climb(profile.rises(), confined=not target.endless[index])

    @property
    def log_mass(self) -> float:
        """That of all the peaks, by Laplace's method."""
        return float(special.logsumexp([peak.log_mass for peak in self.peaks]))

    @property
    def shares(self) -> Array:
        """Each peak's rough share of the mass."""
        return np.asarray(special.softmax([peak.log_mass for peak in self.peaks]))

    @property
    def main(self) -> Peak:
        return self.peaks[int(np.argmax(self.shares))]

    @property
    def scattered(self) -> bool:
        """Whether more than one peak has mass."""
        return len(self.peaks) > 1 and int((self.shares > 10 * NEGLIGIBLE).sum()) > 1

    @cached_property
    def several_modes(self) -> bool:
        """Whether the density on the natural scale has more than one mode that matters."""
        if not self.scattered:
            return False
        target, shares = self.target, self.shares
        peaks = [self.peaks[index] for index in np.flatnonzero(shares > _MODE * shares.max())]
        if not all(peak.smooth for peak in peaks):
            return any(target.has_valley(self.main, peak, natural=True) for peak in peaks)
        points = target.points(np.array([peak.point for peak in peaks]))
        return len(peaks) > 1 and lead_to_several_modes(target.mode, points)

    def landmarks(self) -> tuple[Array, Array]:
        """The points that the walks reached, and the rough share of the mass around each."""
        points, logs = [self.main.point], [-np.inf]
        for profile in self.profiles:
            heights, masses = [each.height for each in profile.points], profile.log_masses()
            # Most of the mass between two points is beside the higher.
            higher = np.arange(len(masses)) + (np.diff(heights) > 0)
            points += [profile.points[index].point for index in higher]
            logs += list(masses)
        return np.array(points), np.exp(np.array(logs) - self.log_mass)

    def parts(self) -> list[Peak]:
        """Normal laws that between them cover all the mass that was found."""
        least, spent = self.log_mass + np.log(10 * NEGLIGIBLE), 0.0
        gaps = [profile.roughest() for profile in self.profiles]
        for _ in range(_MAX_SPLITS):
            if not gaps or max(gaps)[0] < least or spent > _BUDGET:
                break
            which = gaps.index(max(gaps))
            profile, before = self.profiles[which], self.profiles[which].iterations
            with np.errstate(all="ignore"):
                profile.split(gaps[which][1])
            gaps[which] = profile.roughest()
            spent += (profile.iterations - before) * self.target.iteration_cost
        parts = [*self.peaks, *(part for profile in self.profiles for part in profile.slices())]
        return [part for part in parts if part.log_mass > self.log_mass + np.log(NEGLIGIBLE)]
