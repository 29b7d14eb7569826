"""Penalised fits. Expected values: closed forms, scikit-learn, and SciPy's minimiser."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

import pm_mle as mle
from tests.support import finding, quiet_fit, scipy_mle


def test_the_map_has_no_jacobian_and_is_not_called_an_mle():
    with pm.Model():
        pm.Binomial("y", 9, pm.Beta("p", 5, 5), observed=6)
        fit = mle.fit(penalty="prior")
    assert fit.params["p"] == pytest.approx(10 / 17)
    assert fit.loglik == pytest.approx(stats.binom.logpmf(6, 9, 10 / 17))
    assert np.isnan([fit.aic, fit.bic]).all()
    assert "Maximum likelihood" not in str(fit)


def test_named_priors_are_kept_and_the_rest_dropped(rng):
    x = rng.normal(size=(30, 2))
    y = x.sum(axis=1) > 0
    with pm.Model():
        pm.Bernoulli(
            "y", logit_p=pm.Normal("a", 9, 0.1) + x @ pm.Normal("b", 0, 2, shape=2), observed=y
        )
        fit = mle.fit(penalty=["b"])
    ridge = LogisticRegression(solver="newton-cholesky", tol=1e-12, alpha=1 / 4).fit(x, y)
    np.testing.assert_allclose(fit.params, [*ridge.intercept_, *ridge.coef_[0]], rtol=1e-7)


def test_a_prior_on_the_mean_and_on_sigma(rng):
    y = rng.normal(1000, 30, 12)
    with pm.Model():
        pm.Normal("y", pm.Normal("mu", 950, 20), pm.HalfNormal("s", 25), observed=y)
        fit = mle.fit(penalty="prior")

    def posterior(mu, s):
        return (
            stats.norm.logpdf(y, mu, s).sum()
            + stats.norm.logpdf(mu, 950, 20)
            + stats.norm.logpdf(s, 0, 25)
        )

    np.testing.assert_allclose(fit.params, scipy_mle(posterior, [1000, 30])[0], rtol=1e-7)


@pytest.mark.parametrize(("link", "law"), [("probit", stats.norm), ("cloglog", stats.gumbel_l)])
def test_firth_with_other_links(link, law):
    x, y = np.array([0.0, 1, 2, 3, 4, 5]), np.array([0, 0, 0, 1, 1, 1])
    design = np.column_stack([np.ones(6), x])

    def penalised(*b):
        eta = design @ b
        weights = law.pdf(eta) ** 2 / (law.cdf(eta) * law.sf(eta))
        loglik = np.where(y, law.logcdf(eta), law.logsf(eta)).sum()
        return loglik + np.linalg.slogdet(design.T * weights @ design)[1] / 2

    fit = mle.fit(mle.bernoulli("y ~ x", {"x": x, "y": y}, link=link), penalty="firth")
    np.testing.assert_allclose(fit.params, scipy_mle(penalised, [-1, 0.5])[0], rtol=1e-6)


def test_firth_with_a_redundant_column():
    data = {"x": [0, 1], "z": [0, 2], "y": [2, 10]}
    fit = quiet_fit(mle.bernoulli("y ~ x + z", data, trials=10), penalty="firth")
    assert finding(fit, "not_identified").parameters == ("x", "z")
    assert fit.params["Intercept"] == pytest.approx(np.log(2.5 / 8.5))


def test_a_kept_prior_leaves_a_maximum_on_a_corner():
    y = np.random.default_rng(0).laplace(2, 1, 41)
    with pm.Model():
        pm.Laplace("y", pm.Normal("m", 0, 100), pm.HalfNormal("b", 100), observed=y)
        assert mle.fit(penalty="prior").params["m"] == pytest.approx(np.median(y))
