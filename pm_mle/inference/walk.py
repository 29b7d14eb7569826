"""Walks along a profile to where it crosses a threshold, or to the reason why it never does."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from pm_mle.inference.ridge import FEW_ITERATIONS, INNER_ITERATIONS, Ridge, Station

# On the scale of the root of the deviance. A last Newton step squares what is left.
_CLOSE = 3e-4
_MAX_STATIONS = 120
# A root of the deviance this far above its forecast is tried again with a shorter step.
_SURPRISE, _MAX_SETBACKS = 0.5, 25
# After this many tenfold steps on the level, the profile is taken never to fall again.
_LEVEL_STEPS = 3


class Side(StrEnum):
    """How one end of an interval came about."""

    SOLVED = "solved"
    BOUND = "bound"
    INFINITE = "infinite"
    FAILED = "failed"
    BETTER = "better_optimum"
    NONE = "no_estimate"


@dataclass(frozen=True)
class End:
    """One end of an interval, and the last station on the way to it."""

    value: float
    side: Side
    station: Station | None = None


class Walk:
    """Newton's method on the root of the deviance, which is nearly linear in the quantity."""

    def __init__(self, ridge: Ridge, direction: int, threshold: float) -> None:
        self.ridge, self.direction, self.threshold = ridge, direction, threshold
        self.goal, self.limit = np.sqrt(2 * threshold), ridge.limits[direction > 0]
        # The furthest station inside the interval, the nearest beyond it, and the next start.
        self.inner = self.near = ridge.base
        self.outer: Station | None = None
        self.guess = ridge.base.value + direction * self.goal * ridge.scale
        self.stride, self.tolerance = np.inf, 1e-3
        self.level = self.setbacks = 0

    def run(self) -> End:
        for _ in range(_MAX_STATIONS):
            if self.direction * (self.inner.value - self.limit) >= 0:
                return End(self.limit, Side.BOUND, self.inner)
            self.guess = (min if self.direction > 0 else max)(self.guess, self.limit)
            # A long step that needs many iterations has probably left the ridge.
            hasty = (
                self.setbacks < 3
                and self.tolerance > 1e-6
                and not self.ridge.target.objective.convex
            )
            found = self.ridge.at(
                self.guess, self.near, self.tolerance, FEW_ITERATIONS if hasty else INNER_ITERATIONS
            )
            if found is None or not self._credible(*found):
                self.stride, self.setbacks = (
                    abs(self.guess - self.near.value) / 2,
                    self.setbacks + 1,
                )
                if self.level or self.stride < 1e-10 * (
                    self.ridge.scale + self._distance(self.near)
                ):
                    break
                self.guess = (self.guess + self.near.value) / 2
            elif (end := self._advance(*found)) is not None:
                return end
        return self._stuck()

    def _distance(self, station: Station) -> float:
        return abs(station.value - self.ridge.base.value)

    def _credible(self, station: Station, converged: bool) -> bool:
        """Whether a station can be used. One beyond the threshold may be on a worse branch."""
        if station.drop < self.threshold:
            return True
        near, step = self.near, station.value - self.near.value
        if not converged or self.ridge.target.objective.convex or self.setbacks > _MAX_SETBACKS:
            return converged
        rate = near.slope / near.root if near.root > 0 else self.direction / self.ridge.scale
        return bool(station.root < near.root + rate * step + _SURPRISE)

    def _advance(self, station: Station, converged: bool) -> End | None:
        """Take in a station and choose the next guess, unless it settles the end."""
        if converged and (better := self.ridge.better(station, self.direction)) is not None:
            return End(np.nan, Side.BETTER, better)
        miss, step = self.goal - station.root, self.direction * np.inf
        if self.direction * station.slope > 0 and station.root > 0:
            step = miss * station.root / station.slope
        if abs(miss) < _CLOSE + self.ridge.noise and converged and self.tolerance < 1e-5:
            return End(
                station.value + (step if abs(step) < 0.01 * self._distance(station) else 0),
                Side.SOLVED,
                station,
            )
        if miss > 0 and station.blocked and self.outer is None:
            return End(station.value, Side.BOUND, station)
        self.tolerance, self.stride = float(np.clip(1e-3 * miss**2, 1e-12, 1e-3)), 2 * self.stride
        if miss > 0:
            self.inner = station
        else:
            self.outer = station
        return (
            self._march(station, step)
            if self.outer is None
            else self._narrow(self.outer, station.value + step)
        )

    def _narrow(self, outer: Station, newton: float) -> End | None:
        low, high = sorted((self.inner.value, outer.value))
        if high - low <= 1e-9 * self._distance(outer) + 4 * np.spacing(abs(high)):
            # A jump is an end only if nothing else could have been optimised better.
            sure = self.ridge.target.width == 1
            return End(
                self.inner.value if sure else np.nan,
                Side.SOLVED if sure else Side.FAILED,
                self.inner,
            )
        self.guess = newton if low < newton < high else (low + high) / 2
        self.near = min(self.inner, outer, key=lambda station: abs(station.value - self.guess))
        return None

    def _march(self, station: Station, step: float) -> End | None:
        distance, remaining = self._distance(station), self.threshold - station.drop
        flat = (
            abs(station.slope) * distance < 1e-3 * remaining
            and abs(station.drop - self.near.drop) < 1e-2 * remaining
        )
        self.level = self.level + 1 if flat else 0
        levelled = self.level > _LEVEL_STEPS
        if np.isinf(self.limit) and (levelled or distance > 1e15 * self.ridge.scale):
            return End(self.limit, Side.INFINITE, station)
        length = min(abs(step), (9 if flat else 1.5) * distance, self.stride)
        self.guess, self.near = (
            self.limit if levelled else station.value + self.direction * length,
            station,
        )
        return None

    def _stuck(self) -> End:
        """No step is short enough to take: the walk is at a cliff, or on a level that overflows."""
        inner = self.inner
        if self.outer is None and self.level:
            return End(self.limit, Side.INFINITE if np.isinf(self.limit) else Side.BOUND, inner)
        if self.outer is None and abs(inner.value - self.limit) < 1e-8 * self.ridge.scale:
            return End(self.limit, Side.BOUND, inner)
        if self.outer is None and self.ridge.target.width == 1:
            return End(inner.value, Side.BOUND, inner)
        return End(np.nan, Side.FAILED, inner)
