"""Successes in single trials or in several, with any binary link."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import BernoulliRV, BinomialRV
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Match, Predictors, Scatter, Written, pearson_scatter
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.link_patterns import INVERSE_LINKS, split_link
from pm_mle.families.links import LINKS, Link
from pm_mle.families.patterns import Context
from pm_mle.families.terms import Order, Terms

# Below this number of trials, the χ² approximation to a sum over rows fails.
_ENOUGH = 5


@dataclass(frozen=True, eq=False)
class Binomial(Family):
    """ℓ = -y log p - (n - y) log(1 - p), where p follows from f by the link."""

    # None for single trials.
    trials: Array | None = None
    link: Link = LINKS["logit"]

    name = "bernoulli"
    links = ("logit", "probit", "cloglog", "log", "identity")
    options = ("trials", "success")
    discrete = by_scoring = True
    loss_name = "mean cross-entropy"
    ratios = {"logit": "odds ratios", "log": "risk ratios", "cloglog": "hazard ratios"}

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if type(op) not in (BernoulliRV, BinomialRV):
            return None
        link, eta = split_link(parameters[-1])
        known = {"trials": parameters[0]} if type(op) is BinomialRV else {}
        description = f"{'Binomial' if known else 'Bernoulli'}, {link} link"
        return Match(partial(cls, link=LINKS[link]), [eta], description, known=known)

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        probability = {"p": INVERSE_LINKS[link](eta)}
        return (pm.Binomial, auxiliary | probability) if auxiliary else (pm.Bernoulli, probability)

    def demands(self) -> list[tuple[str, Array]]:
        words = "be 0 or 1" if self.trials is None else "lie between 0 and its number of trials"
        return [(words, (self.response >= 0) & (self.response <= self.counts))]

    @cached_property
    def counts(self) -> Array:
        shape = self.response.shape[-1:]
        return np.broadcast_to(1.0, shape) if self.trials is None else self.trials

    @property
    def sizes(self) -> Array:
        return self.counts

    @property
    def constants(self) -> Array | float:
        if self.trials is None:
            return 0.0
        failures = self.trials - self.response
        ways = np.log1p(self.trials) + special.betaln(self.response + 1, failures + 1)
        return np.where((self.response > 0) & (failures > 0), ways, 0)

    @cached_property
    def _signs(self) -> Array:
        return np.asarray(2 * self.response - 1)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        eta, successes = predictors[0], self.response
        if self.trials is None and self.link.symmetric:
            sign = self._signs
            loss, slope, weight = self.link.success(sign * eta)
            slope *= sign
        else:
            failures = self.counts - successes
            loss, slope, weight = (
                np.where(successes > 0, successes * up, 0)
                + np.where(failures > 0, failures * down, 0)
                for up, down in zip(self.link.success(eta), self.link.failure(eta), strict=True)
            )
        if order is Order.EXPECTED and not self.canonical:
            weight = self.counts * self.link.information(eta)
        return Terms(loss, [slope], [weight])

    def weight_slopes(self, predictors: Predictors, terms: Terms) -> list[Array]:
        if not self.canonical:
            return super().weight_slopes(predictors, terms)
        # The weight is n p (1 - p), and its slope that times 1 - 2p.
        return [-terms.curvature(0, 0) * np.tanh(predictors[0] / 2)]

    @property
    def canonical(self) -> bool:
        return self.link.name == "logit"

    @property
    def domain(self) -> tuple[float, float]:
        return self.link.domain

    @property
    def logistic_signs(self) -> Array | None:
        plain = self.canonical and self.trials is None and self.weights is None
        return self._signs if plain else None

    def padded(self, share: float) -> "Binomial":
        return replace(self, response=self.response + share, trials=self.counts + 2 * share)

    def _sides(self) -> Array:
        low, high = np.isinf(self.domain)
        sides = high * (self.response == self.counts) * 1.0 - low * (self.response == 0)
        return np.asarray(sides if self.trials is None else np.where(self.trials, sides, np.nan))[
            None
        ]

    def _chances(self, predictors: Predictors) -> Array:
        return np.asarray(self.link.probability(predictors[0]).clip(0, 1))

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.binom, self.counts.astype(np.int64), self._chances(predictors))

    def draw(self, predictors: Predictors, count: int, rng: np.random.Generator) -> Array:
        chances, shape = self._chances(predictors), (count, len(self.response))
        if self.trials is None:
            return np.asarray(rng.random(shape) < chances, dtype=float)
        return np.asarray(rng.binomial(self.trials.astype(np.int64), chances, shape), dtype=float)

    def starting_predictor(self) -> Array | None:
        # One probability for every row lies inside any link's range. Other links start at zero.
        share = (self.response.sum() + 0.5) / (self.counts.sum() + 1)
        return self.link.inverse(np.full(len(self.response), share)) if self.link.has_edge else None

    def working_response(self) -> Array:
        return self.link.inverse((self.response + 0.5) / (self.counts + 1))

    def deviance_signs(self, predictors: Predictors) -> Array:
        return np.asarray(np.sign(self.excess(predictors)[0]))

    def deviances(self, predictors: Predictors) -> Array:
        p, trials, successes = self._chances(predictors), self.counts, self.response
        failing = special.rel_entr(trials - successes, trials * (1 - p))
        return np.asarray(2 * (special.rel_entr(successes, trials * p) + failing))

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        p = self._chances(predictors)
        return self.response / self.counts - p, p * (1 - p) / self.counts

    def prediction_interval(
        self, predictors: Predictors, errors: Array, levels: Array, df: float
    ) -> list[Array]:
        return [
            e / self.counts for e in super().prediction_interval(predictors, errors, levels, df)
        ]

    @property
    def overdispersion(self) -> tuple[str, str] | None:
        if self.trials is None:
            return None
        return (
            "binomial counts",
            "model the extra variation, with pm.BetaBinomial for example",
        )

    def scatter(self, predictors: Predictors) -> Scatter:
        trials, p = self.counts, self._chances(predictors)
        variance = trials * p * (1 - p)
        fourth = variance * (1 + 3 * (trials - 2) * p * (1 - p))
        grouped = self.weighted(1.0 * (trials > 1))
        return pearson_scatter(grouped, (self.response - trials * p) ** 2, variance, fourth)

    def tests_of_fit(self, predictors: Predictors) -> tuple[str, ...]:
        grouped = np.median(self.counts) >= _ENOUGH
        return ("deviance", "pearson") if grouped else ("hosmer_lemeshow",)
