"""Laplace's approximation of the integral over the effects at one point, and its gradient.

The gradient follows the effects' mode and its curvature as they move.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property

import numpy as np

from pm_mle.core.arrays import EPS, Array
from pm_mle.likelihoods.marginal.conditional import Conditional, Local, Weighed
from pm_mle.likelihoods.marginal.factors import Factor

_MAX_STEPS = 100
# Squared distances to the mode, for each effect. The log determinant is not level there, so the
# mode is needed to nearly every digit.
_AT_MODE, _NEAR_MODE = 1e-26, 1e-9
# Within this distance a Newton step is safe, and rounding error may hide what it gains.
_SAFE = 1e-5


class NoMode(Exception):
    """The effects have no regular mode at this point."""


class Factoriser:
    """Factorises curvatures. A Gaussian model's stays the same while only its mean moves."""

    def __init__(self, conditional: Conditional) -> None:
        self._slots = conditional.slots
        self._last: tuple[Array, Factor] | None = None

    def __call__(self, curvatures: Array, ridge: float = 1.0) -> Factor:
        values, last = self._slots.curvature(curvatures, ridge), self._last
        if not np.isfinite(values).all():
            raise NoMode
        if last is None or not np.array_equal(values, last[0]):
            factor = self._slots.plan.factor(values)
            last = self._last = values, factor._replace(inverse=cache(factor.inverse))
        return last[1]

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": None}


def _height(local: Local, effects: Array) -> float:
    return float(local.losses.sum() + effects @ effects / 2)


def _damped(factorise: Factoriser, curvatures: Array) -> tuple[Factor, bool]:
    """The curvature's factor, with as much added as makes it positive, and whether any was."""
    for ridge in 4.0 ** np.arange(40):
        try:
            return factorise(curvatures, ridge), bool(ridge > 1)
        except np.linalg.LinAlgError:
            continue
    raise NoMode


def _mode(
    conditional: Conditional, rows: Callable[[Array], Local], factorise: Factoriser, effects: Array
) -> tuple[Array, Local, Factor]:
    """Newton's method, with steps halved until they help."""
    slots, local, previous = conditional.slots, rows(effects), np.inf
    if not np.isfinite(height := _height(local, effects)):
        raise NoMode
    for _ in range(_MAX_STEPS):
        gradient = slots.scatter(local.slopes) + effects
        factor, damped = _damped(factorise, local.curvatures)
        step = -factor.solve(gradient[:, None])[:, 0]
        if conditional.exact and not damped:
            return effects + step, rows(effects + step), factor
        distance = -gradient @ step / slots.size
        near = distance < _SAFE and not damped
        if near and (distance < _AT_MODE or previous / 100 < distance < _NEAR_MODE):
            return effects, local, factor
        for _ in range(40):
            trial = rows(effects + step)
            reached = _height(trial, effects + step)
            if reached < height + 8 * EPS * abs(height) or (near and np.isfinite(reached)):
                break
            step /= 2
        else:
            raise NoMode
        effects, local, height, previous = effects + step, trial, reached, distance
    raise NoMode


class Laplace:
    """``value`` is the negative log of the integral, without the rows' constant.

    That is Σℓ + ẑᵀẑ/2 + ½ log det H at the mode ẑ of the standardised effects, where H is the
    identity plus the rows' curvatures. ``shares`` are the slopes of ½ log det H in those.
    """

    def __init__(
        self, conditional: Conditional, factorise: Factoriser, point: Array, start: Array
    ) -> None:
        self._conditional, self.point, self.rows = conditional, point, conditional.at(point)
        self.effects, self.local, self.factor = _mode(conditional, self.rows, factorise, start)

    @cached_property
    def value(self) -> float:
        return _height(self.local, self.effects) + self.factor.log_determinant / 2

    @cached_property
    def gradient(self) -> Array:
        return self._conditional.gradient(self.point, self.parts())

    def parts(self) -> Iterator[Weighed]:
        """Sums over the rows, at effects that are held, whose gradient is that of the value."""
        shares = self._conditional.slots.shares(self.factor.inverse())
        exact = self._conditional.exact
        yield Weighed(self.local, 1.0, None, shares) if exact else self.following(1.0, 0.0, shares)

    def following(self, counts: float, slope: Array | float, shares: Array) -> Weighed:
        """For the gradient in θ of F = counts·Σℓ + shares·C + G(ẑ), where ∂G/∂ẑ is ``slope``.

        C is the rows' curvatures, and ẑ the mode. The rows' slopes g and ẑ sum to zero there, so
        dẑ/dθ = -H⁻¹ ∂g/∂θ. With a = H⁻¹ ∂F/∂ẑ, the mode's move then adds -a·∂g/∂θ.
        """
        slots = self._conditional.slots
        slope = slope + slots.scatter(self.local.curvature_slopes(shares))
        return Weighed(
            self.local, counts, -slots.gather(self.factor.solve(slope[:, None])[:, 0]), shares
        )
