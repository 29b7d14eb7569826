"""Counts with extra zeros. PyMC's ψ, the chance of the count part, is the last predictor."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable

from pm_mle.core.arrays import Array
from pm_mle.families.base import Auxiliary, Match, Predictors, Written
from pm_mle.families.laws import Law
from pm_mle.families.negative_binomial import NegativeBinomial
from pm_mle.families.patterns import Context, zero_inflation
from pm_mle.families.poisson import Counts, Poisson
from pm_mle.families.terms import Order, Terms

_PSI = {"psi": Auxiliary("logit")}


@dataclass(frozen=True)
class _Inflated:
    """Implements `Law`."""

    count: Law
    psi: Array

    def mean(self) -> Array:
        return np.asarray(self.psi * self.count.mean())

    def var(self) -> Array:
        return np.asarray(self.psi * (self.count.var() + (1 - self.psi) * self.count.mean() ** 2))

    def cdf(self, values: Array) -> Array:
        return np.asarray((values >= 0) * (1 - self.psi) + self.psi * self.count.cdf(values))

    def logcdf(self, values: Array) -> Array:
        extra = np.where(values >= 0, np.log1p(-self.psi), -np.inf)
        return np.asarray(np.logaddexp(extra, np.log(self.psi) + self.count.logcdf(values)))

    def logsf(self, values: Array) -> Array:
        return np.where(values >= 0, np.log(self.psi) + self.count.logsf(values), 0)

    def ppf(self, levels: Array | float) -> Array:
        within = np.maximum(1 - (1 - levels) / self.psi, 0)
        return np.asarray(np.maximum(self.count.ppf(within), 0))

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        return self.count.rvs(size, random_state) * (random_state.random(size) < self.psi)


@dataclass(frozen=True, eq=False)
class ZeroInflated(Counts):
    """P(y) = (1 - ψ) [y = 0] + ψ P_c(y), where P_c is the count part's distribution."""

    part: ClassVar[type[Counts]]
    in_pymc: ClassVar[type]
    log_concave = False
    ratios = {"log": "rate ratios of the count part"}
    legend = (
        "With probability ψ a row comes from the count part, whose mean is μ. Otherwise it is 0."
    )

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if (found := zero_inflation(op, parameters, context)) is None:
            return None
        psi, (inner, own) = found
        if (count := cls.part.match(inner, own, context)) is None:
            return None
        name = count.description.replace("Negative", "negative")
        return Match(cls, [*count.predictors, psi], f"Zero-inflated {name}", count.direct)

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return cls.in_pymc, cls.part.distribution(eta, link)[1] | auxiliary

    @cached_property
    def _count(self) -> Counts:
        return self.part(self.response)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        count = self._count.density(predictors[:-1], order)
        return self._mixed(count, self.response == 0, predictors[-1], order)

    def tail(self, predictors: Predictors, order: Order, *, upper: bool) -> Terms:
        count = self._count.tail(predictors[:-1], order, upper=upper)
        return self._mixed(count, (self.response == 0) | (not upper), predictors[-1], order)

    @staticmethod
    def _mixed(count: Terms, zero: Array, psi: Array, order: Order) -> Terms:
        """The terms of an event, given the count part's and the rows in which it includes 0."""
        psi = np.where(np.abs(psi - 0.5) <= 0.5, psi, np.nan)
        of_count = count.losses - np.log(psi)
        losses = np.where(zero, -np.logaddexp(np.log1p(-psi), -of_count), of_count)
        if order is Order.VALUE:
            return Terms(losses)
        # r is the chance that the row is of the count part, given its response.
        r, inverse = np.exp(losses - of_count), np.exp(losses)
        on_psi = np.where(zero, -np.expm1(-count.losses) * inverse, -1 / psi)
        slopes = [*(r * slope for slope in count.slopes), on_psi]
        if order is Order.SLOPES:
            return Terms(losses, slopes)

        def curvature(j: int, m: int) -> Array:
            spread = (1 - r) * count.slopes[j] * count.slopes[m]
            return np.asarray(r * (count.curvature(j, m) - spread))

        last = len(count.slopes)
        r_by_psi = np.where(zero, np.exp(2 * losses - count.losses), 0)
        cross = {pair: curvature(*pair) for pair in count.cross}
        cross |= {(j, last): r_by_psi * slope for j, slope in enumerate(count.slopes)}
        return Terms(losses, slopes, [*(curvature(j, j) for j in range(last)), on_psi**2], cross)

    def scales(self, predictors: Predictors) -> list[Array]:
        # The loss is defined only up to ψ = 1, where a step of zero would give no derivative.
        room = np.minimum(predictors[-1], 1 - predictors[-1])
        return [*self._count.scales(predictors[:-1]), np.maximum(room, 1e-6)]

    @property
    def mean_predictors(self) -> int:
        return 1 + len(self.auxiliary)

    def linked_means(self, predictors: Predictors) -> list[Array]:
        return [predictors[0] + np.log(predictors[-1])]

    def law(self, predictors: Predictors) -> Law:
        return _Inflated(self._count.law(predictors[:-1]), predictors[-1])

    def outcomes(self, predictors: Predictors) -> Iterator[tuple[Array, Array]]:
        psi = np.broadcast_to(predictors[-1], self.response.shape)
        yield np.zeros(psi.shape), 1 - psi
        for values, weights in self._count.outcomes(predictors[:-1]):
            yield values, psi * weights

    def starting_auxiliary(self, eta: Array) -> list[float]:
        # Half of the zeros are taken to be extra ones, and the count part to scatter well.
        return [1.0] * len(self.part.auxiliary) + [
            1 - max(float(np.mean(self.response == 0)), 0.02) / 2
        ]


@dataclass(frozen=True, eq=False)
class ZeroInflatedPoisson(ZeroInflated):
    """With a Poisson count part."""

    name = "zero_inflated_poisson"
    auxiliary = _PSI
    part, in_pymc = Poisson, pm.ZeroInflatedPoisson


@dataclass(frozen=True, eq=False)
class ZeroInflatedNegativeBinomial(ZeroInflated):
    """With a negative binomial count part."""

    name = "zero_inflated_negativebinomial"
    auxiliary = {**NegativeBinomial.auxiliary, **_PSI}
    part, in_pymc = NegativeBinomial, pm.ZeroInflatedNegativeBinomial
