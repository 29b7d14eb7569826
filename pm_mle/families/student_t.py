"""Student's t distribution, with its location, its scale σ and its ν as predictors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import StudentTRV

from pm_mle.core.arrays import Array
from pm_mle.families.base import Auxiliary, Family, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.location_scale import by_scale, with_log
from pm_mle.families.patterns import Context
from pm_mle.families.special import LOG_ROOT_2PI, log_rising
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class StudentT(Family):
    """ℓ = (ν + 1)/2 · log(1 + z²/ν) + log σ + ½ log 2π - R(½, ν/2), where z = (y - f) / σ.

    R is `log_rising`, so this tends to the Gaussian's loss as ν grows.
    """

    name = "t"
    links = ("identity",)
    auxiliary = {"sigma": Auxiliary(is_scale=True), "nu": Auxiliary()}
    log_concave = False

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, StudentTRV):
            return None
        nu, location, sigma = parameters
        return Match(cls, [location, sigma, nu], "Student t")

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.StudentT, {"mu": eta, **auxiliary}

    def density(self, predictors: Predictors, order: Order) -> Terms:
        location, sigma, nu = predictors
        found = by_scale(self.response, location, sigma)
        z, squared = found.z, found.z**2
        logs, inverse = np.log1p(squared / nu), 1 / (nu + squared)
        losses = (nu + 1) / 2 * logs + (LOG_ROOT_2PI - log_rising(0.5, nu / 2, 0))
        if order is Order.VALUE:
            return Terms(losses + np.log(sigma))
        factor = (nu + 1) * inverse
        loss = losses, factor * z, factor * (nu - squared) * inverse
        terms = with_log(found.chained(loss, order), sigma, 1)
        share = squared * inverse / nu
        slopes = [*terms.slopes, (logs - (nu + 1) * share - log_rising(0.5, nu / 2, 1)) / 2]
        if order is Order.SLOPES:
            return Terms(terms.losses, slopes)
        own = share * (factor * (1 + squared / (2 * nu)) - 1) - log_rising(0.5, nu / 2, 2) / 4
        mixed = z * (squared - 1) * inverse**2
        cross = {(0, 2): mixed * found.by_location, (1, 2): mixed * found.by_auxiliary}
        return Terms(terms.losses, slopes, [*terms.weights, own], {**terms.cross, **cross})

    def scales(self, predictors: Predictors) -> list[Array]:
        return [predictors[1], *predictors[1:]]

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.t, predictors[2], predictors[0], predictors[1])

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        # The location is the centre even where there is no mean.
        return self.response - predictors[0], self.law(predictors).var()

    def saturated_predictor(self) -> Array:
        return self.response

    def starting_auxiliary(self, eta: Array) -> list[float]:
        # With ν = 4, half of all residuals lie within 0.74 σ.
        return [float(np.median(np.abs(self.response - eta)) / 0.74), 4.0]
