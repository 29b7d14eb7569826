"""What predictions know of a distribution that has no family: its mean, from PyMC's graph."""

from dataclasses import dataclass

import numpy as np
from pymc.distributions.censored import CensoredRV
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.expressions import distribution
from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.links import Link


@dataclass(frozen=True, eq=False)
class Expectation(Family):
    """Its one predictor is the mean itself. The link only keeps intervals within the support."""

    link: Link | None = None

    def linked_means(self, predictors: Predictors) -> list[Array]:
        return [predictors[0] if self.link is None else self.link.inverse(predictors[0])]

    def linked_locations(self, predictors: Predictors) -> list[Array]:
        return self.linked_means(predictors)

    def scales(self, predictors: Predictors) -> list[Array]:
        (mean,) = predictors
        return [np.ones(1) if self.link is None else self.link.slope(self.link.inverse(mean))]


def uncensored(variable: TensorVariable) -> TensorVariable:
    op, parameters = distribution(variable)
    return parameters[0] if isinstance(op, CensoredRV) else variable


def censoring_limits(variable: TensorVariable) -> list[TensorVariable]:
    """The lower and the upper limit of a censored variable; none for any other."""
    op, parameters = distribution(variable)
    return parameters[1:] if isinstance(op, CensoredRV) else []
