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
        values, slopes = self.values, self.slopes
        lowest = values.min(initial=np.inf)
        # Start just above -min λ, so that every λ + μ is positive.
        damping = 0.0 if lowest > 0 else -lowest * (1 + 1e-8)
        weights = slopes / (values + damping)
        length = np.linalg.norm(weights)
        if lowest < 0 and length < radius:
            # The "hard case": there is almost no slope along the most negative curvature, so no
            # damping makes the step long enough. Move along that eigenvector to make up the length.
            index = np.argmin(values)
            weights[index] += np.copysign(np.sqrt(radius**2 - length**2), weights[index])
        # Newton's method on 1/length(μ) = 1/radius rises to the root from below (Moré and Sorensen,
        # 1983). With u the step's unit vector, it adds (length/radius - 1) / Σ uᵢ²/(λᵢ + μ) to μ.
        # The radius is only a rough limit, so 5% over is accepted; 50 rounds is a safeguard.
        for _ in range(50):
            if not length > 1.05 * radius:
                break
            unit_weights = weights / length
            damping += (length / radius - 1) / np.sum(unit_weights**2 / (values + damping))
            weights = slopes / (values + damping)
            length = np.linalg.norm(weights)
        return -self.directions @ weights, float(damping)

    def respond(self, gradient: Array, damping: float) -> Array:
        """The step -(H + μI)⁻¹g for another gradient g, with the same curvature and damping μ."""
        return np.asarray(-self.directions @ (gradient @ self.directions / (self.values + damping)))
