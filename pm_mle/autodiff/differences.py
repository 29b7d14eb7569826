"""Slopes by differences, with steps that suit each input's scale and the function's noise.

Let the values vary by V and carry noise ν. A forward difference over which they change by Δ has
a relative error of about Δ/V from truncation and ν/Δ from noise, which is least at Δ = √(νV).
Steps are chosen by that change, since an input's own size says little: a line's centre may be a
million times its width, and an offset may be zero.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import EPS, Array

# A function's flattened values, given a change in its input. They are NaN where it fails.
type Shifted = Callable[[Array], Array]

# The relative noise of a computation of many operations, in which each loses only a last digit.
LEAST_NOISE = 1e-14
# More than this is the shape of the function, seen from points too far apart.
_MOST_NOISE = 0.05
_TRIES = 7


def _norm(values: Array) -> float:
    return float(np.linalg.norm(values))


def relative_noise(shifted: Shifted, value: Array) -> float:
    """The noise in a function's values near an input, as a fraction of their norm.

    Over evenly spaced points, each further difference of a smooth function is far smaller than the
    last, while the third difference of independent errors is √20 times their size (Moré and Wild,
    2011). The spacing must let the first difference stand out, and the third be only noise.
    """
    # Towards zero and in whole last digits, the points are exact, and within most domains.
    way = np.where(value == 0, 1, -value) * (0.75 + 0.25 * np.sin(1 + np.arange(len(value))))
    spacing, factor, was_wide, found = 1e-6, 1e3, None, 0.0
    for _ in range(4):
        step = (value + spacing * way) - value
        table = np.array([shifted(count * step) for count in range(1, 5)])
        table = table[:, np.isfinite(table).all(axis=0)]
        size = max(map(_norm, table)) or 1.0
        first, second, third = (_norm(np.diff(table, k, axis=0)[0]) / size for k in (1, 2, 3))
        if first > 10 * second and third < 100 * LEAST_NOISE:
            return max(third / np.sqrt(20), LEAST_NOISE)
        wide = not table.size or second > 2 * _MOST_NOISE or third < second / 2
        if not wide:
            found = third / np.sqrt(20)
            if first > 10 * second:
                break
        factor = np.sqrt(factor) if was_wide == (not wide) else factor
        if not wide and spacing >= 1e-2:
            break
        spacing, was_wide = spacing / factor if wide else min(spacing * factor, 1e-2), wide
    return max(found, LEAST_NOISE)


@dataclass(frozen=True)
class Differences:
    """The slopes of a function whose values at the point are ``here``."""

    here: Array
    noise: float
    central: bool

    @cached_property
    def _defined(self) -> Array:
        return np.isfinite(self.here)

    @cached_property
    def _changes(self) -> tuple[float, float, float]:
        """The change to aim for, and the least and the most that will do."""
        values = self.here[self._defined]
        size = _norm(values)
        # A constant background adds to the noise, but bends nothing.
        spread = (_norm(values - values.mean()) if size else 0) or size
        forward = np.sqrt(self.noise * size * max(spread, self.noise * size))
        aim = self.noise ** (1 / 3) * size if self.central else forward
        # The more digits there are, the more can be spared to save a call.
        leeway = max(self.noise ** (-1 / 8), 2)
        return aim, forward / leeway, aim * leeway

    def slope(self, shifted: Shifted, value: Array, direction: Array) -> Array:
        """The derivative along a direction from the input ``value``."""
        aim, least, most = self._changes
        length = np.vdot(direction, direction).real
        own = np.vdot(np.abs(value), np.abs(direction)) / length
        unit = 1 / np.abs(direction).max()
        relative = self.noise ** (1 / 3 if self.central else 1 / 2)
        width, slope = relative * (own or unit), np.full_like(self.here, np.nan)
        # The longest step that was too short, and the shortest that was too long.
        short, long = 0.0, np.inf
        for turn in range(_TRIES):
            # The width is what is left of it once the input has been rounded.
            step = (value + np.copysign(max(abs(width), 4 * EPS * own), width) * direction) - value
            width = np.vdot(direction, step).real / length
            up = shifted(step) - self.here
            if not np.isfinite(change := _norm(up[self._defined])):
                width = -width / (100 if turn % 2 else 1)
                continue
            if least <= change <= most and (change or own) and not self.central:
                return np.asarray(up / width)
            if change < least or not change:
                short, slope = abs(width), up / width
                # Where nothing shows, a step keeps within the input's size, or within one.
                blind = min(1e4 * short, 0.1 * max(own, unit) if own else np.inf)
                seen = change > 3 * self.noise * _norm(self.here[self._defined])
                longer = short * np.sqrt(aim * least) / change if seen and least else blind
                if not 1.2 * short < longer or long < 2 * short:
                    break
                width = np.copysign(longer if longer < long else np.sqrt(short * long), width)
                continue
            down = shifted(-step) - self.here
            bend = _norm((up + down)[self._defined]) / change
            found = (up - down) / (2 * width) if np.isfinite(bend) else up / width
            # A large change does no harm if it is straight. Values of zero give no other measure.
            if change <= most or bend <= self.noise**0.25:
                return np.asarray(found)
            long, slope = abs(width), slope if short else found
            shorter = long * max(aim / change, np.nan_to_num(relative / bend, nan=1e-4))
            # The other side may be clear of a jump, as an adaptive solver's result has.
            width = -np.copysign(shorter if shorter > short else np.sqrt(short * long), width)
        return slope
