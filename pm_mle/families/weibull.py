"""The Weibull distribution, with the log of its scale and its shape α as predictors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy.stats
from pymc.distributions.continuous import WeibullBetaRV
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.families.base import POSITIVE, Auxiliary, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.links import LINKS
from pm_mle.families.location_scale import LocationScale, Standardised, with_log
from pm_mle.families.patterns import Context
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class Weibull(LocationScale):
    """ℓ = exp(z) - z - log α + log y, where z = α (log y - f)."""

    name = "weibull"
    links = ("log",)
    auxiliary = {"alpha": Auxiliary()}
    support = POSITIVE
    standard = LINKS["cloglog"]
    link = LINKS["log"]
    mean_predictors = 2
    ratios = {"log": "time ratios, not hazard ratios: above 1, the time to the event is longer"}
    legend = "The scale is λ and the shape is α: the cumulative hazard at t is t/λ to the power α."
    symbol = "lambda"

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, WeibullBetaRV):
            return None
        return Match(cls, [context.log(parameters[1])[0], parameters[0]], "Weibull")

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Weibull, {"beta": pt.exp(eta), **auxiliary}

    @cached_property
    def _logs(self) -> Array:
        return np.asarray(np.log(self.response))

    def standardised(self, predictors: Predictors) -> Standardised:
        excess, alpha = self._logs - predictors[0], predictors[1]
        return Standardised(alpha * excess, -alpha, excess, -np.ones(1), 0.0)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        found = self.standardised(predictors)
        hazard = np.exp(found.z)
        loss = hazard - found.z + self._logs, hazard - 1, hazard
        return with_log(found.chained(loss, order), predictors[1], -1)

    def scales(self, predictors: Predictors) -> list[Array]:
        return [1 / predictors[1], predictors[1]]

    def linked_means(self, predictors: Predictors) -> list[Array]:
        return [predictors[0] + special.gammaln(1 + 1 / predictors[1])]

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.weibull_min, predictors[1], scale=np.exp(predictors[0]))

    def draw(self, predictors: Predictors, count: int, rng: np.random.Generator) -> Array:
        # A draw from a small shape may round to 0, which no fit could take.
        return np.maximum(super().draw(predictors, count, rng), 1e-300)

    def saturated_predictor(self) -> Array:
        return self._logs

    def starting_auxiliary(self, eta: Array) -> list[float]:
        # z has the standard deviation π/√6.
        return [float(np.pi / np.sqrt(6) / np.std(self._logs - eta))]
