"""The Gaussian likelihood that a sum of squares and σ's one factor make."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.likelihoods.rows import Summed, defined
from pm_mle.solver import Curvature, Quadratic


@dataclass(frozen=True)
class WithScale:
    """ℓ = S/s² + n log s, where S is half the sum of squares and s is the factor."""

    squares: Summed
    log_factor: Differentiable
    convex = False

    @property
    def constant(self) -> float:
        return self.squares.constant

    def _value(self, point: Array, squares: float) -> tuple[float, float]:
        """The value, and the precision that the factor gives."""
        with np.errstate(all="ignore"):
            (log,) = self.log_factor(point)
            precision = np.exp(-2 * log)
            return defined(squares * precision + self.squares.count * log), precision

    def _normal(self, point: Array) -> Array:
        return widened(self.log_factor.jacobian(point), self.log_factor.columns, len(point))

    def _with_gradient(self, point: Array, squares: float, slope: Array) -> tuple[float, Array]:
        value, precision = self._value(point, squares)
        on_log = self.squares.count - 2 * squares * precision
        return value, slope * precision + on_log * self._normal(point)[0]

    def value(self, point: Array) -> float:
        return self._value(point, self.squares.value(point))[0]

    def gradient(self, point: Array) -> tuple[float, Array]:
        return self._with_gradient(point, *self.squares.gradient(point))

    def quadratic(self, point: Array) -> Quadratic:
        local, rows = self.squares.quadratic(point), self.squares.count
        precision, root = self._value(point, local.value)[1], local.curvature.root
        of_mean = (
            Curvature(local.curvature.matrix * precision)
            if root is None
            else Curvature(root=root * np.sqrt(precision))
        )
        value, gradient = self._with_gradient(point, local.value, local.gradient)
        curvature = of_mean + Curvature(root=np.sqrt(2 * rows) * self._normal(point))
        return Quadratic(
            value,
            gradient,
            curvature,
            self.squares.rows,
            exact=False,
            slope_error=local.slope_error,
        )

    def information(self, point: Array, local: Quadratic) -> Curvature:
        return local.curvature
