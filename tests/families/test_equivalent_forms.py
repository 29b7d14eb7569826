"""Answers that must not change with the way in which a model or its rows are given."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import pm_mle as mle
from tests.support import kinds, quiet_fit

DATA = Path(__file__).parents[1] / "data"


def partitioned(table):
    return dd.from_pandas(table, npartitions=2)


@pytest.mark.parametrize("frame", [pd.DataFrame, partitioned])
def test_the_effect_of_a_boolean_in_other_rows_is_the_difference_of_means(frame):
    table = pd.DataFrame({"c": [True, False] * 4, "y": [1, 9, 3, 12, 2, 10, 2, 13]})
    with pm.Model() as model:
        eta = pm.Flat("a") + pm.Flat("b") * pm.Data("c", table.c.to_numpy())
        pm.Poisson("o", pm.math.exp(eta), observed=pm.Data("y", table.y.to_numpy()))
    effects = mle.fit(model, data=frame(table)).marginal_effects()
    assert effects.estimate["c"] == pytest.approx(2 - 11)


def test_counts_censored_by_hand_equal_scipy_on_dask(rng):
    y = rng.poisson(3, 40).clip(max=4)
    with pm.Model() as model:
        counts = pm.Poisson.dist(pm.math.exp(pm.Flat("a")))
        pm.Censored("o", counts, upper=4, observed=pm.Data("y", y))
    fit = mle.fit(model, data=partitioned(pd.DataFrame({"y": y})))
    law = stats.poisson(np.exp(fit.params["a"]))
    assert fit.loglik == pytest.approx(np.where(y == 4, law.logsf(3), law.logpmf(y)).sum())


def test_a_tail_that_pymc_has_only_for_scalars_is_refused():
    with pm.Model() as model:
        pm.Censored("y", pm.BetaBinomial.dist(pm.HalfFlat("a"), 2, 9), upper=4, observed=[1, 4, 2])
    with pytest.raises(mle.ModelError, match="one value at a time"):
        mle.fit(model)


@pytest.mark.parametrize(("shape", "limit"), [(1e9, 44), (1e9, 52), (5, 60), (5, 200)])
@pytest.mark.parametrize("side", [1, -1])
def test_censored_counts_lack_fit_only_if_they_were_drawn_overdispersed(shape, limit, side, rng):
    y = rng.negative_binomial(shape, shape / (shape + 50), 500)
    limit = limit if side > 0 else 100 - limit
    table = {"y": side * np.minimum(side * y, side * limit), "c": side * (side * (y - limit) >= 0)}
    fit = quiet_fit(mle.regression("y ~ 1", table, family="poisson", censored="c"))
    assert ("lack_of_fit" in kinds(fit)) == (shape == 5)


def test_the_scatter_beside_separated_rows_is_that_of_statsmodels_without_them(rng):
    y = rng.negative_binomial(2, 0.1, 30)
    table = {"y": np.r_[y, np.zeros(30)], "g": np.repeat([0, 1], 30)}
    fit = quiet_fit(mle.regression("y ~ g", table, family="poisson"))
    ratio = np.sqrt(sm.GLM(y, np.ones(30), sm.families.Poisson()).fit().pearson_chi2 / 29)
    assert kinds(fit) == ["separation", "lack_of_fit"]
    assert f"scatter {ratio:.3g} times" in fit.findings[1].message


def test_censored_counts_without_extra_zeros_equal_scipys_poisson(rng):
    y = (1 + rng.poisson(2, 40)).clip(2, 4)
    table = {"y": y, "c": y - 3}
    fit = quiet_fit(mle.regression("y ~ 1", table, family="zero_inflated_poisson", censored="c"))

    def loglik(point):
        law = stats.poisson(np.exp(point[0]))
        return np.choose(y - 2, [law.logcdf(2), law.logpmf(3), law.logsf(3)]).sum()

    assert kinds(fit) == ["boundary"]
    assert fit.loglik == pytest.approx(loglik(fit.params.to_numpy()))


def test_leverage_beside_a_separated_censored_group_is_that_of_least_squares(rng):
    """Each row's SD is proportional to its mean, so a log link weighs all rows alike."""
    x, group = rng.normal(size=30), np.arange(30) < 4
    table = {"y": rng.weibull(2, 30), "x": x, "g": 1 * group, "c": group | (np.arange(30) > 24)}
    fit = quiet_fit(mle.regression("y ~ x + g", table, family="weibull", censored="c"))
    expected = sm.OLS(x[4:], sm.add_constant(x[4:])).fit().get_influence().hat_matrix_diag
    np.testing.assert_allclose(fit.influence().leverage, np.r_[np.zeros(4), expected], 1e-6, 1e-12)


def test_proportional_odds_are_nested_in_thresholds_that_vary():
    """The statistic is the one that R gives."""
    wine = pd.read_csv(DATA / "wine.csv")
    small = mle.fit(mle.regression("rating ~ temp + contact", wine, family="cumulative"))
    full = mle.fit(mle.regression("rating ~ temp", wine, family="cumulative", threshold="~contact"))
    found = mle.lr_test(small, full).iloc[0]
    assert (found.statistic, found.df) == pytest.approx((0.5667, 3), abs=5e-5)
    assert mle.score_test(small, full).df.iloc[0] == 3


def test_a_softmax_without_a_reference_has_the_effects_of_statsmodels():
    wine = pd.read_csv(DATA / "wine.csv")
    x, y = 2.0 * (wine.contact == "yes").to_numpy(), wine.rating.to_numpy() - 1
    with pm.Model():
        logits = pm.Flat("a", shape=5) + pm.Data("x", x)[:, None] * pm.Flat("b", shape=5)
        pm.Categorical("y", logit_p=logits, observed=y)
        found = quiet_fit().marginal_effects()
    expected = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0).get_margeff()
    np.testing.assert_allclose(found.estimate, expected.margeff[0], atol=1e-5)
    np.testing.assert_allclose(found.std_error, expected.margeff_se[0], 1e-4)
