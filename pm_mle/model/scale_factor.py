"""The one σ of a Gaussian regression, as a function of the solver's point."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.model.observations import OneScale


@dataclass(frozen=True)
class LogFactor:
    """The log of σ's factor as a function of the point, whether σ is declared as an SD or not."""

    scale: OneScale

    @property
    def columns(self) -> Array:
        return self.scale.sigma.columns

    def __call__(self, point: Array) -> Array:
        return np.log([self.scale.factor(point)])

    def jacobian(self, point: Array) -> Array:
        return np.asarray(self.scale.sigma.jacobian(point)[:1] / self.scale.sigma(point)[0])

    def vjp(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.jacobian(point))
