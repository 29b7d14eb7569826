"""The gamma distribution, with the log of its mean and its shape α as predictors."""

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
from pytensor.tensor.random.basic import GammaRV

from pm_mle.autodiff.expressions import literal
from pm_mle.core.arrays import Array
from pm_mle.families.base import POSITIVE, Auxiliary, Family, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.links import LINKS
from pm_mle.families.patterns import Context, factors_of, operands, product_of
from pm_mle.families.special import LOG_ROOT_2PI, stirling
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class Gamma(Family):
    """ℓ = α (r - log r - 1) + log y + ½ log(2π/α) + s(α), where r = y / exp(f).

    s is the remainder of Stirling's formula. The variance is μ²/α.
    """

    name = "gamma"
    auxiliary = {"alpha": Auxiliary()}
    support = POSITIVE
    link = LINKS["log"]
    legend = "The mean is μ, and the variance is μ²/α."

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, GammaRV):
            return None
        alpha, scale = parameters
        eta, direct = context.log(_without_sign(alpha * scale))
        return Match(cls, [eta, _cancelled(alpha)], "Gamma" + ", log link" * direct)

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Gamma, {"beta": auxiliary["alpha"] / INVERSE_LINKS[link](eta), **auxiliary}

    @cached_property
    def _logs(self) -> Array:
        return np.asarray(np.log(self.response))

    def density(self, predictors: Predictors, order: Order) -> Terms:
        log_ratio, alpha = self._logs - predictors[0], predictors[1]
        excess = np.expm1(log_ratio)
        half_deviance = excess - log_ratio
        losses = alpha * half_deviance
        losses += self._logs + (LOG_ROOT_2PI - np.log(alpha) / 2 + stirling(alpha, 0))
        if order is Order.VALUE:
            return Terms(losses)
        slopes = [-alpha * excess, half_deviance + (stirling(alpha, 1) - 0.5 / alpha)]
        if order is Order.SLOPES:
            return Terms(losses, slopes)
        weights = [alpha * np.exp(log_ratio), stirling(alpha, 2) + 0.5 / alpha**2]
        return Terms(losses, slopes, weights, {(0, 1): -excess})

    def scales(self, predictors: Predictors) -> list[Array]:
        return [1 / np.sqrt(1 + predictors[1]), predictors[1]]

    def law(self, predictors: Predictors) -> Law:
        return Frozen(scipy.stats.gamma, predictors[1], scale=np.exp(predictors[0]) / predictors[1])

    def draw(self, predictors: Predictors, count: int, rng: np.random.Generator) -> Array:
        # A draw from a small shape may round to 0, which no fit could take.
        return np.maximum(super().draw(predictors, count, rng), 1e-300)

    def saturated_predictor(self) -> Array:
        return self._logs

    def starting_auxiliary(self, eta: Array) -> list[float]:
        # The variance of log y is ψ′(α), which is about 1/α + 1/2α².
        variance = np.var(self._logs - eta)
        return [float((1 + np.sqrt(1 + 2 * variance)) / (2 * variance))]


def _without_sign(graph: TensorVariable) -> TensorVariable:
    """A product without the sign by which PyMC makes a shape negative if a σ is."""
    return product_of(
        {f: power for f, power in factors_of(graph).items() if not operands(f, ps.Sign)}
    )


def _cancelled(graph: TensorVariable) -> TensorVariable:
    """A product without the factors that cancel, as μ does in μ² / (μ / √α)²."""
    powers = {}
    for factor, power in factors_of(graph).items():
        for inner in operands(factor, ps.Sign):
            own = factors_of(inner).items()
            signed = {f: p for f, p in own if not (operands(f, ps.Exp) or operands(f, ps.Sqrt))}
            factor = pt.sign(product_of(signed))
        if power == 2 and (root := operands(factor, ps.Sqrt)):
            factor, power = root[0], 1
        if literal(factor) != 1:
            powers[factor] = power
    return product_of(powers)
