"""Counts that are censored or huge, and what is expected of censored rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.stats
import statsmodels.api as sm

import pm_mle as mle
from tests.support import quiet_fit


@pytest.mark.parametrize("dtype", [np.int64, float])
def test_counts_beyond_32_bits_equal_statsmodels(dtype):
    counts = np.array([4458003514, 4870921740, 5327231061, 5744212979], dtype=dtype)
    table = pd.DataFrame({"t": [0, 5, 10, 15.0], "n": counts})
    expected = sm.GLM(table.n, sm.add_constant(table.t), sm.families.Poisson()).fit()
    fit = quiet_fit(mle.regression("n ~ t", table, family="poisson"))
    np.testing.assert_allclose(fit.params, expected.params, 1e-7)


def test_successes_beyond_32_bits_give_their_share():
    table = pd.DataFrame({"k": [3 * 10**9, 5 * 10**9], "n": [10**10, 10**10]})
    fit = quiet_fit(mle.bernoulli("k ~ 1", table, trials="n"))
    assert fit.params.iloc[0] == pytest.approx(np.log(0.4 / 0.6))


@pytest.mark.parametrize(
    ("written", "law"),
    [
        (lambda p: pm.Binomial.dist(5, p), lambda p: scipy.stats.binom(5, p)),
        (pm.Geometric.dist, scipy.stats.geom),
    ],
    ids=["binomial", "geometric"],
)
def test_censored_counts_without_a_family_equal_scipy(written, law, rng):
    x = rng.normal(size=100)
    y = law(scipy.special.expit(x / 2)).rvs(random_state=rng).clip(max=3)
    with pm.Model():
        p = pm.math.sigmoid(pm.Flat("a") + pm.Flat("b") * x)
        pm.Censored("y", written(p), upper=3, observed=y)
        fit = mle.fit()

    def loss(point):
        rows = law(scipy.special.expit(point[0] + point[1] * x))
        return -np.where(y == 3, rows.logsf(2), rows.logpmf(y)).sum()

    expected = scipy.optimize.minimize(loss, [0, 0])
    np.testing.assert_allclose(fit.params, expected.x, atol=1e-5)
    assert fit.loglik == pytest.approx(-expected.fun)


def test_the_expected_information_of_counts_with_a_limit_equals_a_sum_by_scipy(rng):
    with pm.Model():
        rate = pm.math.exp(pm.Flat("a"))
        pm.Censored("y", pm.Poisson.dist(rate), upper=4, observed=rng.poisson(3, 80).clip(max=4))
        fit = mle.fit()
    law, below = scipy.stats.poisson(mean := np.exp(fit.params["a"])), np.arange(4)
    each = law.pmf(below) @ (below - mean) ** 2 + (mean * law.pmf(3)) ** 2 / law.sf(3)
    assert fit.cov("expected").iloc[0, 0] == pytest.approx(1 / (80 * each), rel=1e-5)
    np.testing.assert_allclose(fit.influence().leverage, 1 / 80)


def test_the_expected_information_needs_the_limit_of_every_row(rng):
    table = pd.DataFrame({"time": rng.weibull(2, 60), "alive": [0, 0, 1] * 20})
    fit = mle.fit(mle.regression("time ~ 1", table, family="weibull", censored="alive"))
    with pytest.raises(mle.ModelError, match="only the censored rows have a limit"):
        fit.cov("expected")
