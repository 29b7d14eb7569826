"""Models in statistical trouble, each after a healthy twin. An answer is that of the limit."""

import numpy as np
import pymc as pm
from scipy import special, stats

from benchmarks.gallery.answers import (
    NODES,
    Answer,
    over_groups,
    positive,
    unit,
)
from benchmarks.gallery.entries import entry


def _trial(cured_by_drug):
    rng = np.random.default_rng(19)
    age, drug = rng.normal(size=80), np.arange(80) < 15
    y = 1 * ((age + rng.logistic(size=80) > 0) | (drug & cured_by_drug))
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 2.5) * pm.Data("age", age)
        pm.Bernoulli(
            "cured", logit_p=eta + pm.Normal("c", 0, 2.5) * pm.Data("drug", 1.0 * drug), observed=y
        )

    def loglik(a, b, c=np.inf):
        return special.log_expit((2 * y - 1) * (a + b * age + np.where(drug, c, 0)))

    return model, Answer(loglik, a=0, b=0, **({} if cured_by_drug else {"c": 0}))


@entry()
def trial():
    """A small logistic regression."""
    return _trial(False)


@entry(finding="separation", twin="trial")
def trial_separated():
    """The same, where the drug cures everyone."""
    return _trial(True)


def _ten_counts(intercept):
    y, arm = np.array([2, 9, 0, 5, 14, 21, 6, 35, 11, 17]), np.arange(10) // 5
    with pm.Model() as model:
        eta = pm.Normal("effect", 0, 2, shape=2)[pm.Data("arm", arm)]
        mu = pm.math.exp(pm.Normal("intercept", 0, 5) + eta if intercept else eta)
        pm.NegativeBinomial("y", mu=mu, alpha=pm.Exponential("alpha", 0.5), observed=y)

    def loglik(means, alpha):
        return stats.nbinom.logpmf(y, alpha, alpha / (alpha + means[arm]))

    return model, Answer(loglik, means=positive([5, 15]), alpha=positive(2))


@entry()
def ten_counts():
    """Ten negative binomial counts in two arms."""
    return _ten_counts(False)


@entry(finding="not_identified", twin="ten_counts")
def ten_counts_ridge():
    """The same, with an intercept beside both arms' effects."""
    return _ten_counts(True)


def _two_groups(noise):
    group = np.arange(90) // 45
    y = 100 + 3 * group + 2 * noise
    with pm.Model() as model:
        mu, sd = pm.Normal("mu", y.mean(), 10, shape=2), pm.Uniform("sd", 0.1, 10, shape=2)
        nu = pm.Deterministic("nu", pm.Exponential("nu_less_one", 1 / 29) + 1)
        pm.StudentT("drug", nu=nu, mu=mu[0], lam=sd[0] ** -2, observed=y[:45])
        pm.StudentT("placebo", nu=nu, mu=mu[1], lam=sd[1] ** -2, observed=y[45:])
        pm.Deterministic("difference", mu[1] - mu[0])

    def loglik(mu, sd, nu_less_one=np.inf):
        return stats.t.logpdf(y, nu_less_one + 1, mu[group], sd[group])

    return model, loglik, {"mu": [100, 103], "sd": positive([2, 2])}


@entry()
def two_groups():
    """Kruschke's comparison of two groups with heavy tails."""
    model, loglik, starts = _two_groups(np.random.default_rng(20).standard_t(2.5, 90))
    return model, Answer(loglik, **starts, nu_less_one=positive(2))


@entry(finding="no_finite_mle", twin="two_groups")
def two_groups_light():
    """The same with light tails, so that ν is infinite."""
    model, loglik, starts = _two_groups(np.random.default_rng(20).uniform(-2, 2, 90))
    return model, Answer(loglik, **starts)


def _schools(stretch):
    # Rubin (1981).
    y = stretch * np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 10), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("gain", theta, errors, observed=y, dims="school")
    return model, lambda mu, tau: stats.norm.logpdf(y, mu, np.hypot(tau, errors))


@entry()
def schools_apart():
    """The eight schools, with their gains trebled."""
    model, loglik = _schools(3)
    return model, Answer(loglik, mu=20, tau=positive(20))


@entry(finding="boundary", twin="schools_apart")
def schools():
    """The eight schools, whose spread is estimated as zero."""
    model, loglik = _schools(1)
    return model, Answer(lambda mean: loglik(mean, 0), mean=8)


def _plots(rates):
    rng = np.random.default_rng(21)
    block, spray = np.divmod(np.arange(24), 4)
    y = rng.poisson(np.array(rates)[spray] * rng.lognormal(0, 0.7, 6)[block])
    with pm.Model(coords={"spray": list("ABCD"), "block": range(6)}) as model:
        b, tau = pm.Normal("b", 0, 3, dims="spray"), pm.HalfNormal("tau")
        eta = (
            b[pm.Data("spray_index", spray)]
            + tau * pm.Normal("z", dims="block")[pm.Data("block_index", block)]
        )
        pm.Poisson("insects", pm.math.exp(eta), observed=y)
    live = np.count_nonzero(rates)

    def loglik(logs, tau):
        mu = np.append(np.exp(logs), np.zeros(4 - live))[spray, None] * np.exp(tau * NODES)
        return over_groups(stats.poisson.logpmf(y[:, None], mu), block)

    return model, Answer(loglik, tolerance=2e-3, logs=np.ones(live), tau=positive(0.5))


@entry()
def sprays():
    """24 Poisson counts in six random blocks."""
    return _plots([8, 4, 2, 3])


@entry(finding="separation", twin="sprays")
def sprays_empty():
    """The same, where two sprays leave no insects."""
    return _plots([8, 4, 0, 0])


def _catches(y):
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("fish", pm.Beta("psi", 1, 1), pm.Gamma("mu", 2, 0.5), observed=y)
    return model, lambda mu, psi=1: np.log((1 - psi) * (y == 0) + psi * stats.poisson.pmf(y, mu))


@entry()
def catches():
    """Counts with extra zeros."""
    model, loglik = _catches(np.repeat(range(6), [40, 14, 18, 14, 9, 5]))
    return model, Answer(loglik, mu=positive(2), psi=unit(0.6))


@entry(finding="boundary", twin="catches")
def catches_plain():
    """The same with too few zeros, so that ψ is one."""
    model, loglik = _catches(np.repeat(range(6), [7, 27, 28, 22, 11, 5]))
    return model, Answer(loglik, mu=positive(2))
