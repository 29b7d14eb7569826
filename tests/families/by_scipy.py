"""Each family's likelihood, written with scipy.stats and with nothing of pm_mle's."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import stats
from scipy.special import expit, softmax, xlogy


class Law:
    """A SciPy distribution with its arguments. Freezing it would take longer than using it."""

    def __init__(self, distribution, *shapes, **others):
        self.distribution, self.shapes, self.others = distribution, shapes, others

    def __getattr__(self, name):
        if name == "logpdf" and isinstance(self.distribution, stats.rv_discrete):
            name = "logpmf"
        return lambda *at: getattr(self.distribution, name)(*at, *self.shapes, **self.others)


@dataclass
class ZeroInflated:
    """A count with the chance psi, and otherwise zero."""

    count: Law
    psi: np.ndarray

    def logpdf(self, y):
        return np.log((1 - self.psi) * (y == 0) + self.psi * np.exp(self.count.logpdf(y)))

    def cdf(self, y):
        return (1 - self.psi) * (y >= 0) + self.psi * self.count.cdf(y)

    def ppf(self, level):
        return self.count.ppf(np.maximum((level - 1 + self.psi) / self.psi, 1e-300))

    def mean(self):
        return self.psi * self.count.mean()

    def var(self):
        return self.psi * (self.count.var() + self.count.mean() ** 2) - self.mean() ** 2


@dataclass
class Levels:
    """The levels 0, 1, …, with their chances."""

    chances: list

    def logpdf(self, y):
        return sum(xlogy(y == k, p) for k, p in enumerate(self.chances))

    def cdf(self, y):
        return sum((k <= y) * p for k, p in enumerate(self.chances))

    def ppf(self, level):
        return (np.cumsum(self.chances, axis=0) < level).sum(axis=0)

    def mean(self):
        return sum(k * p for k, p in enumerate(self.chances))

    def var(self):
        return sum((k - self.mean()) ** 2 * p for k, p in enumerate(self.chances))


def poisson(eta):
    return Law(stats.poisson, np.exp(eta))


def negative_binomial(eta, alpha):
    return Law(stats.nbinom, alpha, alpha / (alpha + np.exp(eta)))


def weibull(eta, alpha):
    return Law(stats.weibull_min, alpha, scale=np.exp(eta))


def cumulative(eta, low, high):
    return Levels([expit(low - eta), expit(high - eta) - expit(low - eta), expit(eta - high)])


def categorical(first, second):
    return Levels(list(softmax([0 * first, first, second], axis=0)))


@dataclass(frozen=True)
class Case:
    """A family: its law, given the predictors and then the auxiliary parameters."""

    family: str
    law: Callable
    # By label, the values from which data are simulated.
    auxiliary: dict = field(default_factory=dict)
    discrete: bool = False
    # What each predictor adds to the labels of its coefficients.
    suffixes: tuple = ("",)
    # None if the thresholds stand for it.
    intercept: float | None = 0.3
    # The number of values that the response can take, if they are few.
    outcomes: int | None = None
    censored: bool = False


_UNCENSORED = [
    Case("gaussian", lambda eta, sigma: Law(stats.norm, eta, sigma), {"sigma": 0.8}),
    Case("bernoulli", lambda eta: Law(stats.bernoulli, expit(eta)), discrete=True, outcomes=2),
    Case("poisson", poisson, discrete=True),
    Case("negativebinomial", negative_binomial, {"alpha": 2}, discrete=True, intercept=1.2),
    Case(
        "zero_inflated_poisson",
        lambda eta, psi: ZeroInflated(poisson(eta), psi),
        {"psi": 0.7},
        discrete=True,
        intercept=1.5,
    ),
    Case(
        "zero_inflated_negativebinomial",
        lambda eta, alpha, psi: ZeroInflated(negative_binomial(eta, alpha), psi),
        {"alpha": 3, "psi": 0.7},
        discrete=True,
        intercept=2,
    ),
    Case("gamma", lambda eta, a: Law(stats.gamma, a, scale=np.exp(eta) / a), {"alpha": 3}),
    Case("beta", lambda eta, k: Law(stats.beta, k * expit(eta), k * expit(-eta)), {"kappa": 12}),
    Case("t", lambda eta, sigma, nu: Law(stats.t, nu, eta, sigma), {"sigma": 0.8, "nu": 3}),
    Case("lognormal", lambda eta, s: Law(stats.lognorm, s, scale=np.exp(eta)), {"sigma": 0.6}),
    Case("weibull", weibull, {"alpha": 2}),
    Case(
        "cumulative",
        cumulative,
        {"threshold[0|1]": -0.7, "threshold[1|2]": 0.8},
        discrete=True,
        intercept=None,
        outcomes=3,
    ),
    Case("categorical", categorical, discrete=True, suffixes=("[1]", "[2]"), outcomes=3),
]
CASES = {case.family: case for case in _UNCENSORED} | {
    "censored_weibull": Case("weibull", weibull, {"alpha": 2}, censored=True)
}
