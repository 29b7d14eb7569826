"""The general path. Expected values: scipy.stats densities, maximised by SciPy, and statsmodels."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pymc.distributions.transforms import ordered
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import pm_mle as mle
from tests.support import assert_matches


@pytest.mark.parametrize("unit", [1, 1e6, 1e-6])
def test_student_t_in_any_unit(unit, rng):
    y = 3 + 2 * rng.standard_t(4, 300)

    def fitted(values):
        with pm.Model():
            pm.StudentT(
                "y",
                pm.Gamma("nu", 2, 0.1),
                mu=pm.Normal("mu"),
                sigma=pm.HalfNormal("s"),
                observed=values,
            )
            return mle.fit()

    plain = fitted(y)
    assert_matches(plain, lambda *t: stats.t.logpdf(y, *t).sum(), [4, 3, 2])
    np.testing.assert_allclose(
        fitted(y * unit).std_errors, plain.std_errors * [1, unit, unit], rtol=1e-7
    )
    row = plain.summary().loc["s"]
    assert row.conf_low * row.conf_high == pytest.approx(row.estimate**2)


def test_censored_normal(rng):
    x = rng.normal(size=200)
    y = np.clip(50 + 10 * x + rng.normal(0, 5, 200), 40, 58)

    def loglik(a, b, s):
        normal = stats.norm(a + b * x, s)
        return np.select(
            [y == 40, y == 58], [normal.logcdf(y), normal.logsf(y)], normal.logpdf(y)
        ).sum()

    with pm.Model():
        pm.Censored(
            "y",
            pm.Normal.dist(pm.Flat("a") + pm.Flat("b") * x, pm.HalfFlat("s")),
            40,
            58,
            observed=y,
        )
        assert_matches(mle.fit(), loglik, [50, 10, 5])


@pytest.mark.parametrize(
    ("family", "peer"),
    [
        (lambda a, s: pm.Weibull.dist(a, s), stats.weibull_min),
        (lambda a, s: pm.Gamma.dist(a, 1 / s), stats.gamma),
    ],
)
def test_censored_survival_times(family, peer, rng):
    y = np.minimum(peer.rvs(1.7, scale=8, size=150, random_state=rng), 12)

    def loglik(a, s):
        return np.where(y == 12, peer.logsf(y, a, scale=s), peer.logpdf(y, a, scale=s)).sum()

    with pm.Model():
        pm.Censored("y", family(pm.HalfFlat("a"), pm.HalfFlat("s")), None, 12, observed=y)
        assert_matches(mle.fit(), loglik, [2, 8])


def test_mixture_from_a_symmetric_start(rng):
    y = np.r_[rng.normal(-2, 1, 120), rng.normal(3, 0.7, 80)]
    with pm.Model():
        weights, means = pm.Dirichlet("w", np.ones(2)), pm.Normal("m", 0, 5, shape=2)
        pm.NormalMixture("y", weights, means, pm.HalfNormal("s", 2, shape=2), observed=y)
        fit = mle.fit()

    def loglik(w, m0, m1, s0, s1):
        return np.log(w * stats.norm.pdf(y, m0, s0) + (1 - w) * stats.norm.pdf(y, m1, s1)).sum()

    class WithoutLastWeight:
        params, std_errors = fit.params.drop("w[1]"), fit.std_errors.drop("w[1]")
        findings, loglik = fit.findings, fit.loglik

    step = 1 if fit.params["m[0]"] < 0 else -1
    assert_matches(WithoutLastWeight, loglik, [0.5, *[-2, 3][::step], *[1, 0.7][::step]])


def test_negative_binomial(rng):
    x = rng.normal(size=300)
    y = rng.negative_binomial(3, 3 / (3 + np.exp(1 + 0.5 * x)))
    with pm.Model():
        mean = pt.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("x", x))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.HalfFlat("alpha"), observed=y)
        fit = mle.fit()
    assert_matches(
        fit,
        lambda a, b, n: stats.nbinom.logpmf(y, n, n / (n + np.exp(a + b * x))).sum(),
        [1, 0.5, 3],
    )
    a, b, _ = fit.params
    np.testing.assert_allclose(fit.predict({"x": [0.0, 1.0]})["estimate"], np.exp([a, a + b]))


def test_ordered_logistic(rng):
    x = rng.normal(size=300)
    y = np.digitize(x + rng.logistic(size=300), [-1, 0.3, 1.5])
    with pm.Model():
        pm.OrderedLogistic(
            "y", pm.Flat("b") * x, pm.Normal("cut", shape=3, transform=ordered), observed=y
        )
        fit = mle.fit()
    peer = OrderedModel(y, x, distr="logit").fit(method="newton", disp=0)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-10)
    assert (fit.params["b"], fit.std_errors["b"]) == pytest.approx(
        (peer.params[0], peer.bse[0]), rel=1e-4
    )


def test_multivariate_normal_has_the_sample_covariance(rng):
    y = rng.multivariate_normal([1, -1], [[2, 0.8], [0.8, 1]], 60)
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=y)
        fit = mle.fit()
    covariance = np.cov(y.T, ddof=0)
    np.testing.assert_allclose(
        fit.params, [*np.linalg.cholesky(covariance)[np.tril_indices(2)], *y.mean(0)], rtol=1e-8
    )
    np.testing.assert_allclose(fit.cov().iloc[3:, 3:], covariance / 60, rtol=1e-7)
    assert (fit.nobs, fit.n_params) == (120, 5)


def test_multinomial_logit(rng):
    x = sm.add_constant(rng.normal(size=200))
    y = (x @ [[0, 0.3, -0.5], [0, 1, -1]] + rng.gumbel(size=(200, 3))).argmax(axis=1)
    with pm.Model():
        pm.Categorical(
            "y",
            logit_p=x @ pt.concatenate([pt.zeros((2, 1)), pm.Flat("b", shape=(2, 2))], axis=1),
            observed=y,
        )
        fit = mle.fit()
    peer = sm.MNLogit(y, x).fit(disp=0)
    np.testing.assert_allclose(
        fit.summary()[["estimate", "std_error"]].T,
        [peer.params.ravel(), peer.bse.ravel()],
        rtol=1e-7,
    )


def test_ill_conditioned_poisson_keeps_its_digits(rng):
    year = rng.uniform(1990, 2030, 400)
    t = year - 2010
    y = rng.poisson(np.exp(2 + 0.02 * t - 0.001 * t**2))
    with pm.Model():
        pm.Poisson("y", pt.exp(np.vander(year, 3) @ pm.Flat("b", shape=3)), observed=y)
        fit = mle.fit()
    centred = sm.GLM(y, np.vander(t, 3), sm.families.Poisson()).fit(tol=1e-13)
    assert fit.findings == ()
    assert (fit.params.iloc[0], fit.std_errors.iloc[0]) == pytest.approx(
        (centred.params[0], centred.bse[0]), rel=1e-7
    )


def test_a_recursion(rng):
    y = rng.poisson(20 * (1 - 0.8 ** np.arange(1, 21)))
    with pm.Model():
        top, keep = pm.HalfNormal("top", 10), pm.Beta("keep", 2, 2)
        level = pytensor.scan(
            lambda last, a, b: b * last + (1 - b) * a,
            outputs_info=pt.zeros(()),
            non_sequences=[top, keep],
            n_steps=20,
            return_updates=False,
        )
        pm.Poisson("y", level, observed=y)
        assert_matches(
            mle.fit(),
            lambda a, b: stats.poisson.logpmf(y, a * (1 - b ** np.arange(1, 21))).sum(),
            [20, 0.8],
        )


def test_a_likelihood_that_is_only_a_potential():
    with pm.Model():
        mu = pm.Normal("mu")
        pm.Potential("data", pm.logp(pm.Normal.dist(mu, 2), np.array([1.0, 2, 3, 6])))
        fit = mle.fit(potentials="likelihood")
    assert (fit.params["mu"], fit.std_errors["mu"]) == pytest.approx((3, 1))


def test_a_long_table(rng):
    x, y = rng.normal(size=(150_000, 2)), rng.poisson(1, 150_000)
    with pm.Model():
        pm.Poisson("y", pt.exp(x @ pm.Normal("b", shape=2)), observed=y)
        np.testing.assert_allclose(mle.fit().std_errors, sm.Poisson(y, x).fit(disp=0).bse)
