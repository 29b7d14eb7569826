"""The lognormal distribution, with the mean and the σ of log y as predictors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import LogNormalRV

from pm_mle.core.arrays import Array
from pm_mle.families.base import POSITIVE, Auxiliary, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.links import LINKS
from pm_mle.families.location_scale import LocationScale, Standardised, by_scale, with_log
from pm_mle.families.patterns import Context
from pm_mle.families.special import LOG_ROOT_2PI
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class LogNormal(LocationScale):
    """ℓ = z²/2 + log σ + log y + ½ log 2π, where z = (log y - f) / σ."""

    name = "lognormal"
    links = ("log",)
    auxiliary = {"sigma": Auxiliary(is_scale=True)}
    support = POSITIVE
    standard = LINKS["probit"]
    link = LINKS["log"]
    mean_predictors = 2
    ratios = {"log": "ratios of medians, which for durations are time ratios"}

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        return Match(cls, parameters, "Lognormal") if type(op) is LogNormalRV else None

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.LogNormal, {"mu": eta, **auxiliary}

    @cached_property
    def _logs(self) -> Array:
        return np.asarray(np.log(self.response))

    def standardised(self, predictors: Predictors) -> Standardised:
        return by_scale(self._logs, *predictors)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        found = self.standardised(predictors)
        loss = found.z**2 / 2 + (self._logs + LOG_ROOT_2PI), found.z, np.ones(1)
        return with_log(found.chained(loss, order), predictors[1], 1)

    def linked_means(self, predictors: Predictors) -> list[Array]:
        return [predictors[0] + predictors[1] ** 2 / 2]

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.lognorm, predictors[1], scale=np.exp(predictors[0]))

    def saturated_predictor(self) -> Array:
        return self._logs

    def starting_auxiliary(self, eta: Array) -> list[float]:
        return [float(np.std(self._logs - eta))]
