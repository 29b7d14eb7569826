"""Observation models: each row's loss as a function of its predictors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from pm_mle.core.arrays import EPS, Array
from pm_mle.families.links import Link

_LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


class Terms(NamedTuple):
    """Rows' losses, and for each predictor their slopes and non-negative curvatures."""

    losses: Array
    slopes: list[Array]
    # None stands for a curvature of one in every row.
    weights: list[Array | None]


@dataclass(frozen=True)
class Squares:
    """Gaussian rows whose σ_i are known, or known up to one factor.

    The loss is half the weighted sum of squares. With ``up_to_factor`` it is a log-likelihood
    only once it is divided by the square of that factor.
    """

    response: Array
    # 1/σ_i², or None if they are all one.
    precision: Array | None
    up_to_factor: bool = False

    @cached_property
    def constant(self) -> float:
        """What the loss lacks of the negative log-likelihood, when the factor is one."""
        spread = 0.0 if self.precision is None else -0.5 * np.log(self.precision).sum()
        return float(len(self.response) * _LOG_ROOT_2PI + spread)

    @cached_property
    def rounding(self) -> float:
        weighted = self.response if self.precision is None else self.response * self.precision
        return EPS * float(np.sqrt(weighted @ self.response))

    def terms(self, predictors: Sequence[Array], rows: slice, expected: bool = False) -> Terms:
        excess = predictors[0] - self.response[rows]
        weight = None if self.precision is None else self.precision[rows]
        slope = excess if weight is None else excess * weight
        return Terms(0.5 * slope * excess, [slope], [weight])

    def take(self, rows: Array | slice) -> Self:
        precision = None if self.precision is None else self.precision[rows]
        return replace(self, response=self.response[rows], precision=precision)


@dataclass(frozen=True)
class Gaussian:
    """Gaussian rows with two predictors, the mean and σ. Curvatures are the expected ones."""

    response: Array
    rounding = 0.0

    @property
    def constant(self) -> float:
        return float(len(self.response) * _LOG_ROOT_2PI)

    def terms(self, predictors: Sequence[Array], rows: slice, expected: bool = False) -> Terms:
        mean, sigma = predictors
        inverse = 1 / sigma
        score = (mean - self.response[rows]) * inverse
        squared = score * score
        weight = inverse * inverse
        slopes = [score * inverse, (1 - squared) * inverse]
        return Terms(0.5 * squared + np.log(sigma), slopes, [weight, 2 * weight])

    def take(self, rows: Array | slice) -> Self:
        return replace(self, response=self.response[rows])


@dataclass(frozen=True)
class Binomial:
    """Counts of successes; ``trials`` is None for single trials."""

    response: Array
    trials: Array | None
    link: Link
    rounding = 0.0

    @cached_property
    def counts(self) -> Array:
        """The trials of each row."""
        return np.broadcast_to(1.0, self.response.shape) if self.trials is None else self.trials

    @cached_property
    def constant(self) -> float:
        if self.trials is None:
            return 0.0
        failures = self.trials - self.response
        ways = np.log1p(self.trials) + special.betaln(self.response + 1, failures + 1)
        return float(ways[(self.response > 0) & (failures > 0)].sum())

    def terms(self, predictors: Sequence[Array], rows: slice, expected: bool = False) -> Terms:
        eta, successes = predictors[0], self.response[rows]
        if self.trials is None and self.link.symmetric:
            sign = 2 * successes - 1
            loss, slope, weight = self.link.success(sign * eta)
            slope *= sign
        else:
            failures = self.counts[rows] - successes
            loss, slope, weight = (
                np.where(successes > 0, successes * up, 0)
                + np.where(failures > 0, failures * down, 0)
                for up, down in zip(self.link.success(eta), self.link.failure(eta), strict=True)
            )
        if expected and self.link.name != "logit":
            weight = self.counts[rows] * self.information(eta)
        return Terms(loss, [slope], [weight])

    def information(self, eta: Array) -> Array:
        """The expected information of one trial about its predictor."""
        product = -self.link.success(eta)[1] * self.link.failure(eta)[1]
        # At an edge it is infinite. The cap lets a row that no parameter moves count for nothing.
        return np.minimum(np.nan_to_num(np.abs(product), nan=0.0), 1 / EPS)

    def take(self, rows: Array | slice) -> Self:
        trials = None if self.trials is None else self.trials[rows]
        return replace(self, response=self.response[rows], trials=trials)


type Family = Squares | Gaussian | Binomial
