"""The beta distribution, with the logit of its mean and its concentration κ as predictors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import BetaRV
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.families.base import FRACTION, Auxiliary, Family, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.link_patterns import INVERSE_LINKS, split_link
from pm_mle.families.links import LINKS
from pm_mle.families.patterns import Context, alike, operands
from pm_mle.families.special import LOG_ROOT_2PI, stirling
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class Beta(Family):
    """The shapes are a = pκ and b = qκ, where p = 1 - q is the mean.

    By Stirling's formula, with its remainder s, no large terms cancel:
    ℓ = κ KL(p, y) + log y(1 - y) + ½ log(2π / pqκ) + s(a) + s(b) - s(κ).
    """

    name = "beta"
    links = ("logit", "identity")
    auxiliary = {"kappa": Auxiliary()}
    support = FRACTION
    link = LINKS["logit"]
    log_concave = False
    ratios = {"logit": "ratios of the mean's odds, μ/(1 − μ)"}
    legend = "The mean is μ, and the variance is μ(1 − μ)/(1 + κ)."

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, BetaRV):
            return None
        a, b = parameters
        first, second = operands(a, ps.Mul), operands(b, ps.Mul)
        for p, kappa in (first, first[::-1]) if len(first) == len(second) == 2 else ():
            if any(alike(q, 1 - p) and alike(k, kappa) for q, k in (second, second[::-1])):
                link, eta = split_link(p)
                if link == "logit":
                    return Match(cls, [eta, kappa], "Beta, logit link")
                return Match(cls, [pt.log(p) - pt.log1p(-p), kappa], "Beta")
        return Match(cls, [pt.log(a) - pt.log(b), a + b], "Beta")

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Beta, {"mu": INVERSE_LINKS[link](eta), "nu": auxiliary["kappa"]}

    @cached_property
    def _logs(self) -> tuple[Array, Array]:
        return np.log(self.response), np.log1p(-self.response)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        (eta, kappa), (log_y, log_rest) = predictors, self._logs
        log_p = special.log_expit(eta)
        log_q = log_p - eta
        p, q, up, down = np.exp(log_p), np.exp(log_q), log_p - log_y, log_q - log_rest
        a, b, divergence = p * kappa, q * kappa, p * up + q * down
        losses = kappa * divergence + log_y + log_rest - (log_p + log_q + np.log(kappa)) / 2
        losses += stirling(a, 0) + stirling(b, 0) + (LOG_ROOT_2PI - stirling(kappa, 0))
        if order is Order.VALUE:
            return Terms(losses)
        s_a, s_b, pq = stirling(a, 1), stirling(b, 1), p * q
        gap = up - down + s_a - s_b
        on_kappa = divergence + p * s_a + q * s_b - (0.5 / kappa + stirling(kappa, 1))
        slopes = [kappa * pq * gap - (q - p) / 2, on_kappa]
        if order is Order.SLOPES:
            return Terms(losses, slopes)
        s_a, s_b = stirling(a, 2), stirling(b, 2)
        weights = [
            pq * (kappa * (1 + (q - p) * gap + kappa * pq * (s_a + s_b)) + 1),
            p * p * s_a + q * q * s_b + (0.5 / kappa**2 - stirling(kappa, 2)),
        ]
        return Terms(losses, slopes, weights, {(0, 1): pq * (gap + a * s_a - b * s_b)})

    def scales(self, predictors: Predictors) -> list[Array]:
        return [1 / np.sqrt(1 + predictors[1] / 4), predictors[1]]

    def law(self, predictors: Predictors) -> Law:
        eta, kappa = predictors
        return Frozen(scipy.stats.beta, special.expit(eta) * kappa, special.expit(-eta) * kappa)

    def draw(self, predictors: Predictors, count: int, rng: np.random.Generator) -> Array:
        # A draw from small shapes may round to 0 or 1, which no fit could take.
        return super().draw(predictors, count, rng).clip(1e-300, np.nextafter(1, 0))

    def saturated_predictor(self) -> Array:
        return np.asarray(np.subtract(*self._logs))

    def deviances(self, predictors: Predictors) -> Array:
        # The loss is least near logit y but not at it, so Newton's method finds the place.
        once, kappa = type(self)(self.response), predictors[1]
        best = self.saturated_predictor()
        for _ in range(50):
            terms = once.density([best, kappa], Order.OBSERVED)
            step = (terms.slopes[0] / np.maximum(terms.curvature(0, 0), 1e-3)).clip(-1, 1)
            best = best - step
            if not np.abs(step).max() > 1e-8:
                break
        ours = super().deviances(predictors)
        start = once.density([self.saturated_predictor(), kappa], Order.VALUE).losses
        return np.where(self.censoring, ours, ours + 2 * (start - terms.losses))

    def starting_auxiliary(self, eta: Array) -> list[float]:
        # The variance is pq / (1 + κ).
        p = special.expit(eta)
        return [max(float(np.sum(p * (1 - p)) / np.sum((self.response - p) ** 2)) - 1, 0.5)]
