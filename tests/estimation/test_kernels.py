"""Gaussian processes. The maxima are SciPy's, from the best of a grid, on the dense covariance."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, optimize

import pm_mle as mle
from pm_mle.model.kernels import find_kernels
from pm_mle.model.reading import read_problem

_RNG = np.random.default_rng(3)
_MONTHS, _INCOMES = np.arange(40), np.sort(_RNG.uniform(0, 20_000, 30)).round(-1)
DATA = {
    # A slow trend with much noise is one maximum, and the seasons with little noise a higher one.
    "seasons": (
        1990 + _MONTHS / 12,
        5 * _MONTHS + 40 * np.sin(_MONTHS * np.pi / 6) + _RNG.normal(0, 8, 40),
    ),
    # At the prior's length of about two, no two rows are correlated.
    "incomes": (_INCOMES, 50 * np.sin(_INCOMES / 4_000) + _RNG.normal(0, 10, 30)),
}


def marginal(x, y, kernel=pm.gp.cov.ExpQuad, **options):
    covariance = pm.HalfNormal("e") ** 2 * kernel(1, ls=pm.Gamma("l", 2, 1), **options)
    process = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(pm.Normal("m")), cov_func=covariance)
    process.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("s"))


def latent(x, y):
    covariance = pm.HalfNormal("e") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("l", 2, 1))
    f = pm.gp.Latent(cov_func=covariance).prior("f", X=x[:, None])
    pm.Normal("y", pm.Normal("m") + f, pm.HalfNormal("s"), observed=y)


def by_rate(x, y):
    shared = pm.Exponential("e", 2) * pt.exp(-pm.Exponential("r", 0.5) * (x[:, None] - x) ** 2)
    noise = pm.Exponential("s", 1) * np.eye(len(x))
    pm.MvNormal("y", pm.Normal("m") * np.ones(len(x)), shared + noise, observed=y)


def by_logs(x, y):
    shared = pt.exp(pm.Normal("e")) * pt.exp(-(((x[:, None] - x) / pt.exp(pm.Normal("l"))) ** 2))
    noise = pt.exp(pm.Normal("s")) * np.eye(len(x))
    pm.MvNormal("y", pm.Normal("m") * np.ones(len(x)), shared + noise, observed=y)


def squared(d):
    return np.exp(-(d**2))


FORMS = {
    "marginal": (marginal, squared),
    "rate": (by_rate, squared),
    "logs": (by_logs, squared),
    "rational": (
        lambda x, y: marginal(x, y, pm.gp.cov.RatQuad, alpha=2),
        lambda d: (1 + d**2) ** -2,
    ),
    "latent": (latent, lambda d: (1 + d + d**2 / 3) * np.exp(-d)),
}


def highest(x, y, correlation):
    """With the mean and the amplitude in closed form, over the length and the noise's share."""

    def loss(logs):
        shared = correlation(np.abs(x[:, None] - x) / np.exp(logs[0]))
        factor = np.linalg.cholesky(shared + (np.exp(logs[1]) + 1e-12) * np.eye(len(x)))
        white, ones = linalg.solve_triangular(factor, np.c_[y, x**0], lower=True).T
        squares = white @ white - (white @ ones) ** 2 / (ones @ ones)
        return (
            len(x) / 2 * np.log(2 * np.pi * np.e * squares / len(x))
            + np.log(factor.diagonal()).sum()
        )

    start = min(product(np.log(np.ptp(x)) + np.linspace(-6, 1, 15), range(-6, 1)), key=loss)
    return -optimize.minimize(loss, start, method="Nelder-Mead").fun


@pytest.mark.parametrize(("data", "form"), [*product(DATA, FORMS)])
def test_the_highest_maximum_over_the_length_scale(data, form):
    (x, y), (build, correlation) = DATA[data], FORMS[form]
    with pm.Model():
        build(x, y)
        fit = mle.fit()
    assert fit.loglik == pytest.approx(highest(x, y, correlation), abs=1e-3)
    assert np.isfinite(fit.std_errors).all()
    assert "df" not in fit.summary()


def test_each_kernel_of_a_sum_has_its_own_lengths_and_a_period_is_none():
    x, y = DATA["seasons"]
    with pm.Model() as model:
        trend = pm.HalfNormal("e") * pm.gp.cov.ExpQuad(1, pm.HalfNormal("long"))
        season = pm.gp.cov.Periodic(1, pm.HalfNormal("period"), pm.HalfNormal("short"))
        process = pm.gp.Marginal(cov_func=trend + season)
        process.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("s"))
    problem = read_problem(model)
    labels = np.array(problem.parameters.labels)
    kernels = find_kernels(problem)
    assert sorted(labels[kernel.lengths].tolist() for kernel in kernels) == [["long"], ["short"]]
    assert labels[kernels[0].amplitudes].tolist() == ["e", "s"]
