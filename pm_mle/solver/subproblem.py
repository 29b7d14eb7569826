"""The best step within a radius, for a quadratic given by its spectrum."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.solver.curvature import NEGATIVE, Spectrum
from pm_mle.solver.objective import Quadratic

# Along a flat direction, a smaller slope than this per term is rounding error.
_FLAT_SLOPE = 1e-11


@dataclass(frozen=True)
class Subproblem:
    """A quadratic in its eigenbasis, without the directions that are flat and level."""

    values: Array
    slopes: Array
    directions: Array

    @classmethod
    def of(cls, local: Quadratic, spectrum: Spectrum) -> "Subproblem":
        values, slopes = spectrum.values, spectrum.components(local.gradient)
        negative = values < -NEGATIVE * max(1.0, values.max(initial=0))
        sloped = np.abs(slopes) > _FLAT_SLOPE * np.sqrt(local.terms * local.unit) + local.rounding
        kept = spectrum.firm | negative | sloped
        values = np.where(negative, values, np.maximum(np.abs(values), max(spectrum.floor, 1e-30)))
        return cls(values[kept], slopes[kept], spectrum.directions[:, kept])

    @property
    def decrement(self) -> float:
        """The squared distance to the minimum in the curvature's metric; inf at a saddle."""
        if (self.values < 0).any():
            return np.inf
        return float(np.sum(self.slopes**2 / self.values))

    def solve(self, radius: float) -> tuple[Array, float]:
        """The step and its damping, which is zero for the full Newton step."""
        values, slopes = self.values, self.slopes
        lowest = values.min(initial=np.inf)
        damping = 0.0 if lowest > 0 else -lowest * (1 + 1e-8)
        weights = slopes / (values + damping)
        length = np.linalg.norm(weights)
        if lowest < 0 and length < radius:
            # The hard case: no slope along the most negative curvature, so just go that way.
            index = np.argmin(values)
            weights[index] += np.copysign(np.sqrt(radius**2 - length**2), weights[index])
        # Newton's method on 1/length rises to the root from below (Moré and Sorensen, 1983).
        for _ in range(50):
            if not length > 1.05 * radius:
                break
            unit_weights = weights / length
            damping += (length / radius - 1) / np.sum(unit_weights**2 / (values + damping))
            weights = slopes / (values + damping)
            length = np.linalg.norm(weights)
        return -self.directions @ weights, float(damping)

    def respond(self, gradient: Array, damping: float) -> Array:
        """The damped step that answers another gradient."""
        return np.asarray(-self.directions @ (gradient @ self.directions / (self.values + damping)))
