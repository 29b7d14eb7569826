"""The normal distribution, with its mean and its σ as predictors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.families.base import Auxiliary, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.links import LINKS
from pm_mle.families.location_scale import LocationScale, Standardised, by_scale
from pm_mle.families.patterns import Context
from pm_mle.families.special import LOG_ROOT_2PI
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class Gaussian(LocationScale):
    """ℓ = z²/2 + log σ, where z = (y - μ) / σ."""

    name = "gaussian"
    links = ("identity",)
    auxiliary = {"sigma": Auxiliary(is_scale=True)}
    options = ("weights",)
    standard = LINKS["probit"]
    by_scoring = True

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        return Match(cls, parameters, "Gaussian") if type(op) is NormalRV else None

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Normal, {"mu": eta, **auxiliary}

    def standardised(self, predictors: Predictors) -> Standardised:
        return by_scale(self.response, *predictors)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        mean, sigma = predictors
        inverse = 1 / sigma
        z = (mean - self.response) * inverse
        squared = z * z
        losses = 0.5 * squared + np.log(sigma)
        if self.is_censored:
            # Only the exact rows have the constant, and which they are depends on the response.
            losses += LOG_ROOT_2PI
        if order is Order.VALUE:
            return Terms(losses)
        slopes, weight = [z * inverse, (1 - squared) * inverse], inverse * inverse
        if order is not Order.OBSERVED:
            return Terms(losses, slopes, [weight, 2 * weight])
        # Each product with a value for every row is one pass over them.
        own = squared * (3 * weight) - weight
        return Terms(losses, slopes, [weight, own], {(0, 1): z * (-2 * weight)})

    def weight_slopes(self, predictors: Predictors, terms: Terms) -> list[Array]:
        if self.is_censored:
            return super().weight_slopes(predictors, terms)
        return [np.zeros(1), -2 * terms.curvature(0, 0) / predictors[1]]

    @property
    def constants(self) -> Array | float:
        return 0.0 if self.is_censored else LOG_ROOT_2PI

    @property
    def least_squares(self) -> bool:  # type: ignore[override]
        return not self.is_censored

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.norm, *predictors)

    def draw(self, predictors: Predictors, count: int, rng: np.random.Generator) -> Array:
        # This is the inner loop of the commonest bootstrap, where SciPy's checks would show.
        draws = predictors[0] + predictors[1] * rng.standard_normal((count, len(self.response)))
        return np.asarray(np.clip(draws, self.lower, self.upper) if self.is_censored else draws)

    def saturated_predictor(self) -> Array:
        return self.response

    def deviances(self, predictors: Predictors) -> Array:
        if self.is_censored:
            return super().deviances(predictors)
        return np.asarray(((self.response - predictors[0]) / predictors[1]) ** 2)

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        return self.response - predictors[0], predictors[1] ** 2

    def prediction_interval(
        self, predictors: Predictors, errors: Array, levels: Array, df: float
    ) -> list[Array]:
        quantiles = special.ndtri(levels) if np.isinf(df) else special.stdtrit(df, levels)
        return list(predictors[0] + np.outer(quantiles, np.hypot(errors, predictors[1])))
