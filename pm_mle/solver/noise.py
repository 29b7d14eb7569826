"""How far to pursue the minimum of a function whose slopes are differences of a black box.

An adaptive solver's result is smooth over tiny steps, but jumps and ripples over longer ones. A
search would creep along those for hundreds of calls, and gain only a fraction of the noise.
"""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.solver.objective import Box, Objective, Quadratic

# The decrement after the last step, as a fraction of the unit: 3e-6 standard errors.
_TOLERANCE = 1e-11
# Ripples are looked for once a step has gained less than this share of the decrement.
_SLOW = 0.05


@dataclass
class NoiseWatch:
    """Follows one search. With exact slopes it changes nothing."""

    objective: Objective
    box: Box
    # The decrement that noise has been seen to hide.
    hidden: float = 0.0
    # The factor by which the last step changed the decrement.
    _rate: float = 1.0
    # The share of its prediction that the last step missed, if it failed.
    _missed: float = np.inf
    # The decrement at which the function was last found to be smooth.
    _smooth_at: float = np.inf

    def note(self, decrement: float, previous: float) -> None:
        """Start an iteration."""
        self._rate = min(max(decrement / previous, 1e-4), 1) if 0 < previous < np.inf else 1.0
        self._missed = np.inf

    def tolerance(self, local: Quadratic) -> float:
        """The decrement to stop at, as a fraction of the unit.

        The last step costs no call, and should gain as the one before did. A relative error ε in
        the slopes moves the minimum by about ε standard errors.
        """
        return local.slope_error and max(_TOLERANCE / self._rate, local.slope_error**2)

    def allowance(self, local: Quadratic, point: Array) -> float:
        """The decrement that noise accounts for when no step lowers the value."""
        return local.slope_error and 4 * local.noise(point) + self.hidden

    def stops(
        self,
        local: Quadratic,
        point: Array,
        step: Array,
        decrement: float,
        ratio: float,
        gain: float,
    ) -> bool:
        """Whether noise explains a poor step, which gained ``ratio`` times its prediction."""
        # The truth is typically this far from the minimum.
        near = self.box.movable.sum() * local.unit
        slow = gain < _SLOW * decrement or 0.25 < self._rate < 1
        if not (local.slope_error and slow and max(decrement, -gain) <= near):
            return False
        # A shorter step misses a smooth function's prediction by a smaller share.
        jumps = ratio <= 0 and 1 - ratio > 0.7 * self._missed and is_slight(point, 5 * step)
        self._missed = 1 - ratio
        if jumps or (gain > 0 and self._ripples(local, point, step, decrement)):
            self.hidden = near
        return bool(self.hidden)

    def _ripples(self, local: Quadratic, point: Array, step: Array, decrement: float) -> bool:
        """Whether the values within two standard errors are too rough to show the decrement."""
        if decrement > self._smooth_at / 10:
            return False
        self._smooth_at = decrement
        half = step * np.sqrt(local.unit / abs(local.curvature.along(step))) / 2
        ends = (point + 4 * half, point - 4 * half)
        if not is_slight(point, 2 * half) or any((self.box.clip(x) != x).any() for x in ends):
            return False
        # Fourth differences of noise are √70 times its size, and keep changing sign.
        fourth = np.diff([self.objective.value(point + k * half) for k in range(-4, 5)], 4)
        changes = np.sum(fourth[1:] * fourth[:-1] < 0)
        return bool(changes >= 2 and decrement / 20 < np.sqrt(np.mean(fourth**2) / 70) < np.inf)


def is_slight(point: Array, step: Array) -> bool:
    """Whether a step is too short to meet a function's own shape, so that it can only meet noise.

    It is enough for half of the coordinates to move by 5% or less, since some may be near zero.
    """
    return bool(2 * np.sum(np.abs(step) > 0.05 * np.abs(point)) <= np.count_nonzero(step))


def is_far(point: Array, step: Array, *, same_signs: bool = False) -> bool:
    """Whether a black box may take ages at the end of a step, as a stiff equation does."""
    far = (np.abs(step) > 10 * np.abs(point)) | (same_signs & (point * (point + step) < 0))
    return bool(far[point != 0].any())
