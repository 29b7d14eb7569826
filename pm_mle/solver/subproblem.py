"""The trust-region subproblem: minimise gᵀs + sᵀHs / 2 over steps s no longer than a radius.

In the eigenbasis of H, with eigenvalues λᵢ and slopes gᵢ, the solution is sᵢ = -gᵢ / (λᵢ + μ). The
damping μ is zero if the Newton step leads to a minimum within the radius. Otherwise it is the value
above max(0, -min λ) at which the step's length equals the radius. Lengths are measured in the
spectrum's scaled coordinates.
"""

from typing import Any

import numpy as np

from pm_mle.core.arrays import Array, is_all
from pm_mle.solver.curvature import NEGATIVE, Spectrum
from pm_mle.solver.objective import Quadratic

# Along a direction with no curvature, a slope below this fraction of √(terms × unit) counts as
# rounding error. For a sum of squares, that root is the norm of the residuals.
_FLAT_SLOPE = 1e-11
# A step is taken if it gains more than this share of its prediction: nearly any decrease.
ACCEPTED = 1e-4
# The next two are decrements, as fractions of the unit. A search has converged below this times the
# number of terms n, which is 1e-9 √n standard errors from the minimum.
TOLERANCE_PER_TERM = 1e-18
# Within 0.001 standard errors, a step's change in value may be lost in rounding error.
ENDGAME = 1e-6
# The radius is only a rough limit, so a step may be this many times as long.
LEEWAY = 1.05
# A remembered scale may be at most this many times the present one. Scaled curvature falls with the
# square of that ratio, so a much larger one would make the coordinate look flat.
_MEMORY = 1e4


class Subproblem:
    """A quadratic in its eigenbasis, without directions that have neither curvature nor slope."""

    def __init__(self, values: Array, slopes: Array, directions: Array, *, regular: bool) -> None:
        self.values, self.slopes, self.directions = values, slopes, directions
        # Whether every direction has a positive curvature. Its minimum is then the same whatever
        # the scale of the spectrum.
        self.regular = regular
        weights = slopes / values
        self.newton_step: Array = -(directions @ weights)
        # The squared Newton decrement gᵀH⁻¹g; inf if some curvature is negative. It is the squared
        # distance to the quadratic's minimum in the metric of H, and twice the decrease that the
        # Newton step predicts.
        self.decrement = float(slopes.dot(weights)) if regular or (values >= 0).all() else np.inf

    @classmethod
    def of(cls, local: Quadratic, spectrum: Spectrum) -> "Subproblem":
        values, directions = spectrum.values, spectrum.directions
        slopes = local.gradient @ directions
        # Eigenvalues that are zero within rounding become slightly positive, so that the slopes can
        # be divided by them. 1e-30 serves when all of them are zero, and so is the floor.
        least = max(spectrum.floor, 1e-30)
        if is_all(values > least):
            return cls(values, slopes, directions, regular=True)
        negative = values < -NEGATIVE * max(1.0, values.max(initial=0))
        sloped = np.abs(slopes) > _FLAT_SLOPE * np.sqrt(local.terms * local.unit) + local.rounding
        kept = spectrum.positive | negative | sloped
        values = np.where(negative, values, np.maximum(np.abs(values), least))
        return cls(values[kept], slopes[kept], directions[:, kept], regular=False)

    def solve(self, radius: float) -> tuple[Array, float]:
        """The step and its damping, which is zero for the full Newton step."""
        if self.regular and radius == np.inf:
            return self.newton_step, 0.0
        weights, damping = within_radius(self.values, self.slopes, np.asarray(radius))
        return -(self.directions @ weights), float(damping[0])

    def respond(self, gradient: Array, damping: float) -> Array:
        """The step -(H + μI)⁻¹g for another gradient g, with the same curvature and damping μ."""
        return np.asarray(self.directions @ (gradient @ self.directions / (-damping - self.values)))


def within_radius(values: Array, slopes: Array, radius: Array) -> tuple[Array, Array]:
    """Minus the step in the eigenbasis, and its damping, for one problem or for a row of each."""
    lowest = values.min(axis=-1, initial=np.inf, keepdims=True)
    # Start just above -min λ, so that every λ + μ is positive.
    damping = np.maximum(-lowest * (1 + 1e-8), 0)
    weights = slopes / (values + damping)
    length = _lengths(weights)
    if (hard := (lowest < 0) & (length < radius)).any():
        # The "hard case": there is almost no slope along the most negative curvature, so no
        # damping makes the step long enough. Move along that eigenvector to make up the length.
        along = hard & (np.arange(values.shape[-1]) == values.argmin(axis=-1, keepdims=True))
        weights += np.where(along, np.copysign(np.sqrt(radius**2 - length**2), weights), 0)
    # Newton's method on 1/length(μ) = 1/radius rises to the root from below (Moré and Sorensen,
    # 1983). With u the step's unit vector, it adds (length/radius - 1) / Σ uᵢ²/(λᵢ + μ) to μ.
    # 50 rounds is a safeguard.
    for _ in range(50):
        if not (long := length > LEEWAY * radius).any():
            break
        rate = ((weights / length) ** 2 / (values + damping)).sum(axis=-1, keepdims=True)
        damping = np.where(long, damping + (length / radius - 1) / rate, damping)
        weights = np.where(long, slopes / (values + damping), weights)
        length = np.where(long, _lengths(weights), 0)
    return weights, damping


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors))[..., None])


def next_radius[T: (float, Array)](radius: T, length: T, ratio: T, damping: T) -> T:
    """The radius after a step that gained ``ratio`` times its prediction, or -inf if undefined.

    It becomes half the step if the model was poor, and allows twice the step if the model was good
    or the step was undamped. After a step that is refused, it shrinks by more.
    """
    where: Any = np.where if isinstance(ratio, np.ndarray) else _either
    keeps = (damping > 0) & ((ratio <= 0.7) | (radius > 2 * length))
    shorter = where(radius < length, radius, length) / where(ratio > -np.inf, 3, 8)
    poor = where(ratio > ACCEPTED, length / 2, shorter)
    found: T = where(ratio >= 0.25, where(keeps, radius, 2 * length), poor)
    return found


def _either(test: bool, yes: float, no: float) -> float:
    return yes if test else no


def remembered_scale(last: Array, own: Array) -> Array:
    """The largest scale so far, which keeps a coordinate from fleeing as its influence fades."""
    capped = np.minimum(last, _MEMORY * own)
    return np.asarray(np.maximum(capped if is_all(own) else np.where(own > 0, capped, last), own))
