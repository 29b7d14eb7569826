"""Negative binomial counts, with the log of their mean and their shape α as predictors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import scipy.stats
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NegBinomialRV

from pm_mle.core.arrays import Array
from pm_mle.families.base import Auxiliary, Match, Predictors, Written
from pm_mle.families.laws import Frozen, Law
from pm_mle.families.link_patterns import INVERSE_LINKS
from pm_mle.families.patterns import Context, alike, operands
from pm_mle.families.poisson import Counts
from pm_mle.families.special import log_ratio, log_rising, stirling
from pm_mle.families.terms import Order, Terms

# SciPy takes p = α / (α + μ), which keeps too few of μ's digits beyond this α/μ. The variance then
# differs from the Poisson's by one part in as many.
_LARGEST_RATIO = 1e8


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Counts):
    """ℓ = (y + α) log(1 + μ/α) - y f + log y! - R(y, α), where μ = exp(f).

    R is `log_rising`, so this tends to the Poisson's loss as α grows. The variance is μ + μ²/α.
    """

    name = "negativebinomial"
    auxiliary = {"alpha": Auxiliary()}

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, NegBinomialRV):
            return None
        alpha, p = parameters
        written = cls.written_arguments(op, parameters)
        eta, direct = context.log(written["mu"] if written else alpha * (1 - p) / p)
        return Match(cls, [eta, alpha], "Negative binomial" + ", log link" * direct, direct)

    @classmethod
    def written_arguments(
        cls, op: Op, parameters: list[TensorVariable]
    ) -> dict[str, TensorVariable]:
        if not isinstance(op, NegBinomialRV):
            return {}
        alpha, p = parameters
        # PyMC writes p as sigmoid(log α - log μ).
        logs = [side for logit in operands(p, ps.Sigmoid) for side in operands(logit, ps.Sub)]
        inner = [value for side in logs for value in operands(side, ps.Log)]
        found = len(inner) == 2 and alike(inner[0], alpha)
        return {"mu": inner[1], "alpha": alpha} if found else {}

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.NegativeBinomial, {"mu": INVERSE_LINKS[link](eta), **auxiliary}

    def _rising(self, alpha: Array, derivative: int) -> Array:
        if alpha.size > 1 or self.tabulated is None:
            return log_rising(self.response, alpha, derivative)
        counts, places = self.tabulated
        # R is the sum of log(1 + j/α) over j < y.
        a, below = alpha.flat[0], counts[:-1]
        if derivative == 0:
            parts = np.log1p(below / a) if a > 0 else below * np.nan
        else:
            share = below / (a * (a + below))
            parts = -share if derivative == 1 else share * (1 / a + 1 / (a + below))
        return np.asarray(np.concatenate([[0], parts.cumsum()]).take(places))

    def density(self, predictors: Predictors, order: Order) -> Terms:
        if self.is_huge:
            return self._about_least(predictors, order)
        (eta, alpha), y = predictors, self.response
        mean, both = np.exp(eta), y + alpha
        logs = np.log1p(mean / np.where(alpha > 0, alpha, np.nan))
        losses = both * logs - y * eta + (self.log_factorials - self._rising(alpha, 0))
        if order is Order.VALUE:
            return Terms(losses)
        inverse = 1 / (alpha + mean)
        excess, share = (mean - y) * inverse, mean * inverse
        scaled = both * share / alpha
        slopes = [alpha * excess, logs - scaled - self._rising(alpha, 1)]
        if order is Order.SLOPES:
            return Terms(losses, slopes)
        own = (scaled * (2 - share) - 2 * share) / alpha - self._rising(alpha, 2)
        return Terms(losses, slopes, [scaled * inverse * alpha**2, own], {(0, 1): share * excess})

    def _about_least(self, predictors: Predictors, order: Order) -> Terms:
        """The same terms by Stirling's formula, with its remainder s, so that no large ones cancel.

        With n = y + α and m = μ + α, and c for `least_losses`,
        ℓ = α log(m/n) + y log(ym / μn) + ½ log(n/α) + s(α) - s(n) + c.
        """
        mean, y = np.exp(predictors[0]), self.response
        alpha = np.where(predictors[1] > 0, predictors[1], np.nan)
        n, m, gap = y + alpha, mean + alpha, mean - y

        def remainder(derivative: int) -> Array:
            return np.asarray(stirling(alpha, derivative) - stirling(n, derivative))

        logs = log_ratio(m, n, gap)
        losses = np.where(y == 0, 0, y * log_ratio(y * m, mean * n, -alpha * gap))
        losses += alpha * logs + np.log1p(y / alpha) / 2 + remainder(0) + self.least_losses
        if order is Order.VALUE:
            return Terms(losses)
        excess, share, half = gap / m, mean / m, y / (2 * alpha * n)
        slopes = [alpha * excess, logs - excess - half + remainder(1)]
        own = half * (1 / alpha + 1 / n) - excess**2 / n + remainder(2)
        return Terms(losses, slopes, [alpha * share * n / m, own], {(0, 1): share * excess})

    def law(self, predictors: Predictors) -> Law:
        mean = np.exp(predictors[0])
        alpha = np.minimum(predictors[1], np.where(mean > 0, _LARGEST_RATIO * mean, 1))
        return Frozen(scipy.stats.nbinom, alpha, alpha / (alpha + mean))

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        mean = np.exp(predictors[0])
        return self.response - mean, mean + mean**2 / predictors[1]

    def starting_auxiliary(self, eta: Array) -> list[float]:
        # By the variance, after scaling the means to the counts. Too small an α is the safer start.
        mean = np.exp(eta) * (self.response.sum() / np.exp(eta).sum())
        extra = np.sum((self.response - mean) ** 2 / mean - 1) / mean.sum()
        return [1 / max(float(extra), 0.05)]
