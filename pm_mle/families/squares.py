"""Least squares: Gaussian rows whose σ_i are known, or known up to one factor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.stats

from pm_mle.core.arrays import EPS, Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.special import LOG_ROOT_2PI
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class Squares(Family):
    """ℓ = (y - f)² / 2σ_i².

    With ``up_to_factor`` it is a log-likelihood only once it is divided by that factor's square.
    """

    # 1/σ_i², or None if they are all one.
    precision: Array | None = None
    up_to_factor: bool = False

    least_squares = by_scoring = True
    loss_name = "mean squared error"

    def density(self, predictors: Predictors, order: Order) -> Terms:
        excess = predictors[0] - self.response
        slope = excess if self.precision is None else excess * self.precision
        return Terms(0.5 * slope * excess, [slope], [self.precision])

    def weight_slopes(self, predictors: Predictors, terms: Terms) -> list[Array]:
        return [np.zeros(1)]

    @property
    def constants(self) -> Array | float:
        precision = self.precision
        return (
            LOG_ROOT_2PI if precision is None else np.asarray(LOG_ROOT_2PI - np.log(precision) / 2)
        )

    def law(self, predictors: Predictors) -> Law:
        assert not self.up_to_factor
        return Frozen(scipy.stats.norm, predictors[0], self.sizes**-0.5)

    @cached_property
    def rounding(self) -> float:
        weighted = self.response if self.precision is None else self.response * self.precision
        weighted = weighted if self.weights is None else weighted * self.weights
        return EPS * float(np.sqrt(weighted @ self.response))

    @property
    def is_bounded(self) -> bool:
        return True

    def saturated_predictor(self) -> Array:
        return self.response

    @property
    def sizes(self) -> Array:
        shape = self.response.shape
        return np.broadcast_to(1.0, shape) if self.precision is None else self.precision

    @property
    def overdispersion(self) -> tuple[str, str] | None:
        if self.up_to_factor:
            return None
        return (
            "the known σ",
            "pass weights= instead of sigma= to estimate their common factor",
        )
