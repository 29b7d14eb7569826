"""Score tests at the edge of a model, and predictions that have no standard error."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import pm_mle as mle
from tests.support import quiet_fit


@pytest.fixture
def table():
    rng = np.random.default_rng(1)
    x = rng.normal(size=120)
    counts = rng.negative_binomial(4, 4 / (4 + np.exp(1 + x / 4)))
    return pd.DataFrame({"x": x, "y": counts, "time": np.exp(x / 4) * rng.weibull(1.1, 120)})


def fitted(formula, table, family, **options):
    return quiet_fit(mle.regression(formula, table, family=family, **options))


@pytest.mark.parametrize(
    ("small", "large", "options", "name"),
    [
        ("poisson", "zero_inflated_poisson", {}, "psi"),
        ("poisson", "zero_inflated_poisson", {"psi": "~ x"}, "psi"),
        ("negativebinomial", "zero_inflated_negativebinomial", {}, "psi"),
        ("poisson", "negativebinomial", {}, "alpha"),
        ("gaussian", "t", {}, "nu"),
    ],
)
def test_a_score_test_at_the_edge_is_refused(table, small, large, options, name):
    pair = fitted("y ~ x", table, small), fitted("y ~ x", table, large, **options)
    with pytest.raises(mle.ArgumentError, match=f"{name}.*on a bound or at infinity.*lr_test"):
        mle.score_test(*pair)


def test_a_score_test_at_a_limit_of_zero_is_refused(table):
    with pm.Model() as model:
        mean, excess = pm.math.exp(pm.Flat("a")), pm.HalfFlat("excess")
        pm.NegativeBinomial("y", mu=mean, alpha=1 / excess, observed=table.y)
    with pytest.raises(mle.ArgumentError, match=r"'excess' on a bound.*lr_test"):
        mle.score_test(fitted("y ~ 1", table, "poisson"), mle.fit(model))


def test_a_score_test_of_a_separated_fit_is_refused(table):
    table = table.assign(none=table.y == 0)
    pair = (fitted(f, table, "poisson") for f in ("y ~ none", "y ~ none + x"))
    with pytest.raises(mle.ArgumentError, match=r"finite maximum.*lr_test"):
        mle.score_test(*pair)


def test_a_score_test_inside_the_model_is_that_of_statsmodels(table):
    small = smf.negativebinomial("y ~ 1", table).fit(gtol=1e-10, maxiter=500, disp=0)
    point = np.insert(small.params.to_numpy(), 1, 0)
    large = smf.negativebinomial("y ~ x", table).fit(disp=0).model
    score = large.score(point)
    pair = (fitted(f, table, "negativebinomial") for f in ("y ~ 1", "y ~ x"))
    expected = score @ np.linalg.solve(-large.hessian(point), score)
    assert mle.score_test(*pair).statistic.item() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.5}, {"interval": "prediction"}])
def test_a_runaway_shape_leaves_no_error_of_zero(table, options):
    # By the delta method, what moves with an intercept that has no error has none either.
    died = np.arange(120) % 2 == 0
    table = table.assign(time=table.time.where(died, table.time.clip(upper=2)), died=1 * died)
    fit = fitted("time ~ 1", table, "weibull", censored="1 - died", alpha="~ died")
    assert np.isnan(fit.std_errors["Intercept"])
    found = fit.predict(**{"interval": "confidence", **options})
    assert found.drop(columns="estimate").isna().all(axis=None)


@pytest.mark.parametrize("intercept", [-2, 0])
def test_a_mean_that_does_not_exist_has_no_error_and_no_effect(table, intercept):
    y = stats.pareto(np.exp(intercept + table.x / 2)).rvs(random_state=0)
    with pm.Model() as model:
        shape = pm.math.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("x", table.x))
        pm.Pareto("y", shape, m=0.9, observed=y)
    fit = mle.fit(model)
    means = stats.pareto(np.exp(fit.params["a"] + fit.params["b"] * table.x), scale=0.9).mean()
    found, exists = fit.predict(), np.isfinite(means)
    assert not exists.all()
    np.testing.assert_allclose(found.estimate[exists], means[exists])
    np.testing.assert_array_equal(found.std_error.notna(), exists)
    assert fit.marginal_effects().isna().all(axis=None)


def test_the_quantile_of_any_count_has_no_error(table):
    with pm.Model() as model:
        pm.Geometric("y", pm.math.sigmoid(pm.Flat("a")), observed=table.y + 1)
    found = mle.fit(model).predict(quantile=0.9, interval="confidence")
    assert (found.estimate == stats.geom(1 / (table.y + 1).mean()).ppf(0.9)).all()
    assert found.drop(columns="estimate").isna().all(axis=None)
