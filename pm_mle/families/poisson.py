"""Poisson counts, with the log of their mean as the predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import PoissonRV
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.families.base import (
    COUNTS,
    Family,
    Match,
    Predictors,
    Scatter,
    Written,
    pearson_scatter,
)
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.links import LINKS
from pm_mle.families.patterns import Context
from pm_mle.families.terms import Order, Terms

# Below this mean count, the χ² approximation to the deviance fails.
_ENOUGH = 5


@dataclass(frozen=True, eq=False)
class Counts(Family):
    """What families of counts with a log link have in common."""

    support = COUNTS
    discrete = True
    link = LINKS["log"]
    ratios = {"log": "rate ratios"}

    @cached_property
    def tabulated(self) -> tuple[Array, Array] | None:
        """0, 1, … up to the largest count, and each row's place; None if they are too many."""
        # A response is NaN where one is tried in a row that the fit does not determine.
        largest = self.response.max(initial=0)
        if not (largest < self.response.size and self.response.min(initial=0) >= 0):
            return None
        return np.arange(largest + 1), self.response.astype(np.min_scalar_type(int(largest)))

    @cached_property
    def log_factorials(self) -> Array:
        if self.tabulated is None:
            return np.asarray(special.gammaln(self.response + 1))
        counts, places = self.tabulated
        return np.asarray(special.gammaln(counts + 1).take(places))

    def saturated_predictor(self) -> Array:
        return np.asarray(np.log(self.response))

    def starting_predictor(self) -> Array:
        return np.asarray(np.log(self.response + 0.5))


@dataclass(frozen=True, eq=False)
class Poisson(Counts):
    """ℓ = μ - y f + log y!, where μ = exp(f)."""

    name = "poisson"

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, PoissonRV):
            return None
        eta, direct = context.log(parameters[0])
        return Match(cls, [eta], "Poisson" + ", log link" * direct, direct)

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Poisson, {"mu": INVERSE_LINKS[link](eta)}

    def density(self, predictors: Predictors, order: Order) -> Terms:
        mean = np.exp(predictors[0])
        losses = self.log_factorials - self.response * predictors[0]
        losses += mean
        return (
            Terms(losses) if order is Order.VALUE else Terms(losses, [mean - self.response], [mean])
        )

    def weight_slopes(self, predictors: Predictors, terms: Terms) -> list[Array]:
        if self.is_censored:
            return super().weight_slopes(predictors, terms)
        return [terms.curvature(0, 0)]

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.poisson, np.exp(predictors[0]))

    def deviances(self, predictors: Predictors) -> Array:
        if self.is_censored:
            return super().deviances(predictors)
        return np.asarray(2 * special.kl_div(self.response, np.exp(predictors[0])))

    @property
    def overdispersion(self) -> tuple[str, str] | None:
        if self.is_censored:
            return None
        return (
            "Poisson counts",
            'model the extra variation, with family="negativebinomial" or pm.NegativeBinomial',
        )

    def scatter(self, predictors: Predictors) -> Scatter:
        mean = np.exp(predictors[0])
        return pearson_scatter(self, self.response - mean, mean, mean * (1 + 3 * mean))

    def tests_of_fit(self, predictors: Predictors) -> tuple[str, ...]:
        if self.is_censored:
            return super().tests_of_fit(predictors)
        large = np.median(predictors[0]) >= np.log(_ENOUGH)
        return ("deviance", "pearson") if large else ("pearson",)
