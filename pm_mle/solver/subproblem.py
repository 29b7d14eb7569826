"""The trust-region subproblem: minimise gᵀs + sᵀHs / 2 over steps s no longer than a radius.

In the eigenbasis of H, with eigenvalues λᵢ and slopes gᵢ, the solution is sᵢ = -gᵢ / (λᵢ + μ). The
damping μ is zero if the Newton step leads to a minimum within the radius. Otherwise it is the value
above max(0, -min λ) at which the step's length equals the radius. Lengths are measured in the
spectrum's scaled coordinates.
"""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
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
# A remembered scale may be at most this many times the present one. Scaled curvature falls with the
# square of that ratio, so a much larger one would make the coordinate look flat.
_MEMORY = 1e4


@dataclass(frozen=True)
class Subproblem:
    """A quadratic in its eigenbasis, without directions that have neither curvature nor slope."""

    values: Array
    slopes: Array
    directions: Array

    @classmethod
    def of(cls, local: Quadratic, spectrum: Spectrum) -> "Subproblem":
        values, slopes = spectrum.values, spectrum.components(local.gradient)
        negative = values < -NEGATIVE * max(1.0, values.max(initial=0))
        sloped = np.abs(slopes) > _FLAT_SLOPE * np.sqrt(local.terms * local.unit) + local.rounding
        kept = spectrum.positive | negative | sloped
        # Eigenvalues that are zero within rounding become slightly positive, so that the slopes can
        # be divided by them. 1e-30 serves when all of them are zero, and so is the floor.
        values = np.where(negative, values, np.maximum(np.abs(values), max(spectrum.floor, 1e-30)))
        return cls(values[kept], slopes[kept], spectrum.directions[:, kept])

    @property
    def decrement(self) -> float:
        """The squared Newton decrement gᵀH⁻¹g; inf if some curvature is negative.

        It is the squared distance to the quadratic's minimum in the metric of H, and twice the
        decrease that the Newton step predicts.
        """
        if (self.values < 0).any():
            return np.inf
        return float(np.sum(self.slopes**2 / self.values))

    def solve(self, radius: float) -> tuple[Array, float]:
        """The step and its damping, which is zero for the full Newton step."""
        weights, damping = within_radius(self.values, self.slopes, np.asarray(radius))
        return -self.directions @ weights, float(damping[0])

    def respond(self, gradient: Array, damping: float) -> Array:
        """The step -(H + μI)⁻¹g for another gradient g, with the same curvature and damping μ."""
        return np.asarray(-self.directions @ (gradient @ self.directions / (self.values + damping)))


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
    # The radius is only a rough limit, so 5% over is accepted; 50 rounds is a safeguard.
    for _ in range(50):
        if not (long := length > 1.05 * radius).any():
            break
        rate = ((weights / length) ** 2 / (values + damping)).sum(axis=-1, keepdims=True)
        damping = np.where(long, damping + (length / radius - 1) / rate, damping)
        weights = np.where(long, slopes / (values + damping), weights)
        length = np.where(long, _lengths(weights), 0)
    return weights, damping


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.vecdot(vectors, vectors))[..., None])


def next_radius[T: (float, Array)](radius: T, length: T, ratio: T, damping: T) -> Array:
    """The radius after a step that gained ``ratio`` times its prediction, or -inf if undefined.

    It becomes half the step if the model was poor, and allows twice the step if the model was good
    or the step was undamped. After a step that is refused, it shrinks by more.
    """
    longer = np.where(damping > 0, np.maximum(radius, 2 * length * (ratio > 0.7)), 2 * length)
    shorter = np.minimum(radius, length) / np.where(ratio > -np.inf, 3, 8)
    return np.where(ratio >= 0.25, longer, np.where(ratio > ACCEPTED, length / 2, shorter))


def remembered_scale(last: Array, own: Array) -> Array:
    """The largest scale so far, which keeps a coordinate from fleeing as its influence fades."""
    return np.asarray(np.maximum(np.where(own > 0, np.minimum(last, _MEMORY * own), last), own))
