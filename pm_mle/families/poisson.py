"""Poisson counts, with the log of their mean as the predictor."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from pm_mle.families.laws import LEFT_OUT, Frozen, Law, doubling_strides
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.links import LINKS
from pm_mle.families.patterns import Context
from pm_mle.families.special import LOG_ROOT_2PI, stirling
from pm_mle.families.terms import Order, Terms

# Below this mean count, the χ² approximation to the deviance fails.
_ENOUGH = 5
# Beyond this count, terms of the size of y log y would cancel to an error above 1e-8.
_HUGE = 1e7


@dataclass(frozen=True, eq=False)
class Counts(Family):
    """What families of counts with a log link have in common."""

    support = COUNTS
    discrete = True
    link = LINKS["log"]
    ratios = {"log": "rate ratios"}

    @cached_property
    def _largest(self) -> float:
        return float(self.response.max(initial=0))

    @property
    def is_huge(self) -> bool:
        """Whether the loss needs a slower form, about its least value, to keep its digits."""
        return self._largest > _HUGE

    @cached_property
    def tabulated(self) -> tuple[Array, Array] | None:
        """0, 1, … up to the largest count, and each row's place; None if they are too many."""
        # A response is NaN where one is tried in a row that the fit does not determine.
        largest = self._largest
        if not (largest < self.response.size and self.response.min(initial=0) >= 0):
            return None
        return np.arange(largest + 1), self.response.astype(np.min_scalar_type(int(largest)))

    @cached_property
    def log_factorials(self) -> Array:
        if self.tabulated is None:
            return np.asarray(special.gammaln(self.response + 1))
        counts, places = self.tabulated
        return np.asarray(special.gammaln(counts + 1).take(places))

    @cached_property
    def least_losses(self) -> Array:
        """A Poisson count's loss at μ = y, which is log y! - y log y + y."""
        y = np.maximum(self.response, 1)
        return np.where(self.response == 0, 0, LOG_ROOT_2PI + np.log(y) / 2 + stirling(y, 0))

    def tail_scales(self, predictors: Predictors) -> list[Array]:
        # A tail bends as the mean passes the count, which takes a few standard deviations.
        mean, others = self.response + 1, predictors[1:]
        spread = np.sqrt(self.excess([np.log(mean), *others])[1]) / mean
        return [np.minimum(5 * spread, 1), *self.scales(predictors)[1:]]

    def outcomes(self, predictors: Predictors) -> Iterator[tuple[Array, Array]]:
        law = self.law(predictors)
        low, high = (np.nan_to_num(law.ppf(level)) for level in (LEFT_OUT, 1 - LEFT_OUT))
        for step, weight in doubling_strides(np.max(high - low)):
            losses = replace(self, response=low + step).density(predictors, Order.VALUE).losses
            yield low + step, weight * np.nan_to_num(np.exp(-losses))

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
        if self.is_huge:
            gap = predictors[0] - np.log(np.maximum(self.response, 1))
            losses = self.least_losses + self.response * (np.expm1(gap) - gap)
            losses = np.where(self.response == 0, mean, losses)
        else:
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

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        mean = np.exp(predictors[0])
        return self.response - mean, mean

    def deviances(self, predictors: Predictors) -> Array:
        if self.is_censored:
            return super().deviances(predictors)
        return np.asarray(2 * special.kl_div(self.response, np.exp(predictors[0])))

    @property
    def overdispersion(self) -> tuple[str, str] | None:
        return (
            "Poisson counts",
            'model the extra variation, with family="negativebinomial" or pm.NegativeBinomial',
        )

    def scatter(self, predictors: Predictors) -> Scatter:
        mean = np.exp(predictors[0])
        if self.is_censored:
            # Leaving out the censored rows would select the others. Each counts instead for what
            # is known of it: E[(Y - μ)² | row] = ℓ′² + μ - ℓ″. That keeps the statistic's mean,
            # and can only lower its variance.
            terms = replace(self, weights=None).terms(predictors)
            squares = terms.slopes[0] ** 2 + mean - terms.curvature(0, 0)
        else:
            squares = (self.response - mean) ** 2
        return pearson_scatter(self, squares, mean, mean * (1 + 3 * mean))

    def tests_of_fit(self, predictors: Predictors) -> tuple[str, ...]:
        if self.is_censored:
            return super().tests_of_fit(predictors)
        large = np.median(predictors[0]) >= np.log(_ENOUGH)
        return ("deviance", "pearson") if large else ("pearson",)
