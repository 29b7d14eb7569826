"""The general path: any log density, given with its derivatives."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.predictors import Differentiable, widened
from pm_mle.solver import Curvature, Quadratic

# Beyond this condition number the Hessian is taken again, along better directions.
_MAX_CONDITION = 1e7


class Density(Protocol):
    """A log density in the solver's coordinates."""

    def __call__(self, point: Array) -> float: ...

    def gradient(self, point: Array) -> tuple[float, Array]: ...

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        """The Hessian, or its product with the columns of ``directions``."""


@dataclass(frozen=True)
class General:
    """The negative of a log density."""

    density: Density
    rows: int
    # Each row's log density, if the whole is a sum over independent rows.
    rowwise: Differentiable | None = None
    convex = False
    constant = 0.0

    def value(self, point: Array) -> float:
        value = -self.density(point)
        return np.inf if np.isnan(value) else value

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self.density.gradient(point)
        return np.inf if np.isnan(value) else -value, -gradient

    def quadratic(self, point: Array) -> Quadratic:
        value, gradient = self.gradient(point)
        hessian = -self.density.hessian(point) if np.isfinite(value) else np.eye(len(point))
        return Quadratic(value, gradient, Curvature((hessian + hessian.T) / 2), self.rows)

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The observed information.

        A Hessian loses as many digits as its condition number has. Its products with directions
        of about unit curvature lose only half as many.

        On a corner the Hessian misses what matters, and the rows' scores stand in for it.
        """
        if local.cornered and self.rowwise is not None:
            scores = widened(self.rowwise.jacobian(point), self.rowwise.columns, len(point))
            return Curvature(root=np.linalg.qr(scores, mode="r"))
        curvature = local.curvature
        if not curvature.finite:
            return curvature
        spectrum = curvature.spectrum(curvature.norms > 0)
        values = spectrum.values
        if not (len(values) and spectrum.firm.all() and values[-1] > _MAX_CONDITION * values[0]):
            return curvature
        basis = spectrum.whitening
        whitened = -basis.T @ self.density.hessian(point, basis)
        unwhitening = spectrum.vectors * np.sqrt(values) * spectrum.scale[:, None]
        corrections, vectors = np.linalg.eigh((whitened + whitened.T) / 2)
        return Curvature(root=(unwhitening @ vectors * np.sqrt(np.maximum(corrections, 0))).T)
