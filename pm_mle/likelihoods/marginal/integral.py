"""The integral over the effects at one point, and its gradient.

It is Laplace's approximation at the effects' mode, or Gauss-Hermite quadrature centred and scaled
there (Liu and Pierce, 1994). The gradient follows the mode and its curvature as they move.
"""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from scipy import special

from pm_mle.core.arrays import EPS, Array
from pm_mle.likelihoods.marginal.conditional import Conditional, Local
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
        self._conditional, self._rows = conditional, conditional.at(point)
        self.effects, self.local, self.factor = _mode(conditional, self._rows, factorise, start)

    @cached_property
    def value(self) -> float:
        return _height(self.local, self.effects) + self.factor.log_determinant / 2

    @cached_property
    def gradient(self) -> Array:
        shares = self._conditional.slots.shares(self.factor.inverse())
        if self._conditional.exact:
            return self.local.vjp(1.0, None, shares)
        return self._following(1.0, 0.0, shares)

    def _following(self, counts: float, slope: Array | float, shares: Array) -> Array:
        """The gradient in θ of F = counts·Σℓ + shares·C + G(ẑ), where ∂G/∂ẑ is ``slope``.

        C is the rows' curvatures, and ẑ the mode. The rows' slopes g and ẑ sum to zero there, so
        dẑ/dθ = -H⁻¹ ∂g/∂θ. With a = H⁻¹ ∂F/∂ẑ, the mode's move then adds -a·∂g/∂θ.
        """
        answer = self.factor.solve((slope + self.local.curvature_gradient(shares))[:, None])[:, 0]
        return self.local.vjp(counts, -self._conditional.slots.gather(answer), shares)


class Quadrature(Laplace):
    """For rows that have one effect each, so that each group has an integral of its own."""

    def __init__(
        self,
        conditional: Conditional,
        factorise: Factoriser,
        point: Array,
        start: Array,
        count: int,
    ) -> None:
        super().__init__(conditional, factorise, point, start)
        slots = conditional.slots
        self._nodes, weights = special.roots_hermitenorm(count)
        self._widths = np.sqrt(self.factor.solve(np.ones((slots.size, 1)))[:, 0])
        self._places = self.effects + self._nodes[:, None] * self._widths
        logs = np.array([-slots.scatter(self._rows(z).losses) - z * z / 2 for z in self._places])
        logs += (np.log(weights / weights.sum()) + self._nodes**2 / 2)[:, None]
        logs[np.isnan(logs)] = -np.inf
        self._totals = special.logsumexp(logs, axis=0)
        self._masses = np.exp(logs - self._totals)
        self._alone = slots.index[0] == slots.size

    @cached_property
    def value(self) -> float:
        integrals = self._totals.sum() + np.log(self._widths).sum()
        return float(self.local.losses[self._alone].sum() - integrals)

    @cached_property
    def gradient(self) -> Array:
        slots, widths = self._conditional.slots, self._widths
        direct, on_centre, on_width = np.zeros(1), 0 * widths, -1 / widths
        for node, place, mass in zip(self._nodes, self._places, self._masses, strict=True):
            # Far out, a row's loss may overflow where its group has no mass.
            place = np.where(mass > 0, place, self.effects)
            local = self._rows(place)
            direct = direct + local.vjp(
                slots.gather(mass)[0] + self._alone / len(self._nodes), None, None
            )
            slope = mass * (slots.scatter(local.slopes) + place)
            on_centre, on_width = on_centre + slope, on_width + node * slope
        return direct + self._following(0.0, on_centre, slots.gather(-on_width * widths**3 / 2))
