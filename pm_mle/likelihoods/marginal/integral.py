"""Laplace's approximation of the integral over the effects at one point, and its gradient.

The gradient follows the effects' mode and its curvature as they move.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import EPS, Array
from pm_mle.likelihoods.marginal.conditional import (
    AffineAt,
    AffineRows,
    Conditional,
    Local,
    Parabolas,
    Weighed,
)
from pm_mle.likelihoods.marginal.factors import Factor
from pm_mle.likelihoods.marginal.priors import Precision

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

    def __call__(
        self, local: Local | Parabolas, precision: Precision, ridge: float = 1.0
    ) -> Factor:
        values, last = self._slots.curvature(local.curvatures, ridge), self._last
        values[self._slots.link_places] += precision.entries
        if not np.isfinite(values).all():
            raise NoMode
        if last is None or not np.array_equal(values, last[0]):
            rest = None
            if isinstance(local, AffineRows | Parabolas) and ridge == 1:
                rest = partial(self._times, local)
            factor = precision.factor(self._slots.plan, values, rest)
            last = self._last = values, factor._replace(inverse=cache(factor.inverse))
        return last[1]

    def _times(self, rows: AffineRows | Parabolas, columns: Array) -> Array:
        """The rows' curvature times some columns, by way of what those add to each row."""
        slots, weighted = self._slots, rows.weights * rows.loadings
        moves = (np.einsum("ki,ki->i", rows.loadings, slots.gather(each)) for each in columns.T)
        return np.array([slots.scatter(weighted * moved) for moved in moves]).T

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_last": None}


def _height(local: Local, effects: Array, precision: Precision) -> float:
    return float(local.losses.sum() + effects @ precision.times(effects) / 2)


def _damped(factorise: Factoriser, local: Local, precision: Precision) -> tuple[Factor, bool]:
    """The curvature's factor, with as much added as makes it positive, and whether any was."""
    for ridge in 4.0 ** np.arange(40):
        try:
            return factorise(local, precision, ridge), bool(ridge > 1)
        except np.linalg.LinAlgError:
            continue
    raise NoMode


def _mode(
    conditional: Conditional,
    rows: Callable[[Array], Local],
    precision: Precision,
    factorise: Factoriser,
    effects: Array,
) -> "Mode":
    """Newton's method, with steps halved until they help."""
    slots, local, previous = conditional.slots, rows(effects), np.inf
    if not np.isfinite(height := _height(local, effects, precision)):
        raise NoMode
    for _ in range(_MAX_STEPS):
        gradient = slots.scatter(local.slopes) + precision.times(effects)
        factor, damped = _damped(factorise, local, precision)
        step = -factor.solve(gradient[:, None])[:, 0]
        if conditional.exact and not damped:
            return Mode(effects + step, rows(effects + step), factor)
        distance = -gradient @ step / slots.size
        near = distance < _SAFE and not damped
        if near and (distance < _AT_MODE or previous / 100 < distance < _NEAR_MODE):
            return Mode(effects, local, factor)
        for _ in range(40):
            trial = rows(effects + step)
            reached = _height(trial, effects + step, precision)
            if reached < height + 8 * EPS * abs(height) or (near and np.isfinite(reached)):
                break
            step /= 2
        else:
            raise NoMode
        effects, local, height, previous = effects + step, trial, reached, distance
    raise NoMode


class Mode(NamedTuple):
    """The effects' mode at some point, with the rows and the curvature there."""

    effects: Array
    local: Local
    factor: Factor
    # For expectation propagation, how far each row's parabola is from its tangent there.
    gaps: Array | None = None


class Laplace:
    """``value`` is the negative log of the integral, without the rows' constant.

    That is Σℓ + ẑᵀQẑ/2 + ½ log det H - ½ log det Q at the mode ẑ of the effects, where H is their
    precision Q plus the rows' curvatures. ``shares`` are the slopes of ½ log det H in those.
    """

    def __init__(
        self, conditional: Conditional, factorise: Factoriser, point: Array, start: Mode | None
    ) -> None:
        """The search for the mode begins from that of ``start``, or else from zero."""
        self._conditional, self.point, self.rows = conditional, point, conditional.at(point)
        self.precision = conditional.slots.prior.at(point, conditional.slots.size)
        self.mode = _mode(conditional, self.rows, self.precision, factorise, self._guess(start))
        self.effects, self.local, self.factor, _ = self.mode

    def _guess(self, other: Mode | None) -> Array:
        """The mode here of the parabolas at another point's mode, which needs no new rows.

        The effects make up for most of the move, so the predictors stay where those are valid.
        """
        slots = self._conditional.slots
        if other is None:
            return np.zeros(slots.size)
        local, rows = other.local, self.rows
        if not (isinstance(local, AffineRows) and isinstance(rows, AffineAt)):
            return other.effects
        # A parabola that opens downwards has no mode to lead to.
        if not slots.prior.is_standard or local.weights.min() < 0:
            return other.effects
        (slopes, curvatures), factor = local.carried_to(rows), other.factor
        if curvatures is not None:
            try:
                factor = slots.plan.factor(slots.curvature(curvatures))
            except np.linalg.LinAlgError:
                return other.effects
        gradient = slots.scatter(slopes) + other.effects
        return np.asarray(other.effects - factor.solve(gradient[:, None])[:, 0])

    @cached_property
    def value(self) -> float:
        volumes = self.factor.log_determinant - self.precision.log_determinant
        return _height(self.local, self.effects, self.precision) + volumes / 2

    @cached_property
    def gradient(self) -> Array:
        slots = self._conditional.slots
        if slots.prior.is_standard:
            return self._conditional.gradient(self.point, self.parts())
        part, adjoint = self._held()
        # Q enters the height and both determinants, and it moves the mode by -H⁻¹ dQ ẑ.
        inverse = self.factor.inverse()[slots.link_places]
        own = self.precision.gradient(self.effects / 2 - adjoint, self.effects, inverse)
        return self._conditional.gradient(self.point, [part]) + own

    def parts(self) -> Iterator[Weighed]:
        """Sums over the rows, at held effects. For a fixed Q, their gradient is the value's."""
        yield self._held()[0]

    def _held(self) -> tuple[Weighed, Array | float]:
        """The one part, and the a of `following`."""
        slots = self._conditional.slots
        shares = slots.shares(self.factor.inverse())
        exact = self._conditional.exact
        if exact and slots.prior.is_standard:
            return Weighed(self.local, 1.0, None, shares), 0.0
        # The height's slope is zero but for rounding, which a small σ magnifies in the rows'
        # slopes. Following the mode to where it is truly zero takes that error out again.
        slope = slots.scatter(self.local.slopes) + self.precision.times(self.effects)
        adjoint = self.factor.solve(slope[:, None])[:, 0] if exact else self._adjoint(slope, shares)
        return Weighed(self.local, 1.0, slots.gather(-adjoint), shares), adjoint

    def following(self, counts: float, slope: Array | float, shares: Array) -> Weighed:
        """For the gradient in θ of F = counts·Σℓ + shares·C + G(ẑ), where ∂G/∂ẑ is ``slope``.

        C is the rows' curvatures, and ẑ the mode. The rows' slopes g and Qẑ sum to zero there, so
        dẑ/dθ = -H⁻¹ ∂g/∂θ. With a = H⁻¹ ∂F/∂ẑ, the mode's move then adds -a·∂g/∂θ.
        """
        along = self._conditional.slots.gather(-self._adjoint(slope, shares))
        return Weighed(self.local, counts, along, shares)

    def _adjoint(self, slope: Array | float, shares: Array) -> Array:
        slope = slope + self._conditional.slots.scatter(self.local.curvature_slopes(shares))
        return self.factor.solve(slope[:, None])[:, 0]
