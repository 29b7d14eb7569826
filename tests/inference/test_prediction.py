"""Predictions, effects, residuals and simulation. Expected values: statsmodels and SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import pm_mle as mle
from tests.references import table
from tests.support import quiet_fit

BIRTHS = table("birthwt")


def counts_fit(family=pm.Poisson, **extra):
    with pm.Model():
        mean = pt.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("age", BIRTHS.age))
        family(
            "ftv",
            mu=mean,
            **{name: declare(name) for name, declare in extra.items()},
            observed=BIRTHS.ftv,
        )
        return mle.fit()


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_weighted_least_squares(interval):
    fit = mle.fit(mle.gaussian("bwt ~ age + race", BIRTHS, weights="lwt"))
    peer = (
        smf.wls("bwt ~ age + race", BIRTHS, weights=BIRTHS.lwt)
        .fit()
        .get_prediction(BIRTHS[:5], weights=BIRTHS.lwt[:5])
    )
    expected = np.column_stack(
        [peer.predicted_mean, peer.se_mean, peer.conf_int(interval == "prediction", 0.2)]
    )
    np.testing.assert_allclose(fit.predict(BIRTHS[:5], interval=interval, ci_prob=0.8), expected)


def test_a_new_observation_needs_its_weight():
    fit = mle.fit(mle.gaussian("bwt ~ age", BIRTHS, weights="lwt"))
    assert len(fit.predict({"age": [20]}, interval="confidence")) == 1
    with pytest.raises(mle.DataError, match="'lwt'"):
        fit.predict({"age": [20]}, interval="prediction")


def test_probabilities_stay_in_range():
    new = pd.DataFrame({"temperature": [31, 65, 100]})
    fit = mle.fit(mle.bernoulli("failure ~ temperature", table("challenger")))
    peer = smf.glm("failure ~ temperature", table("challenger"), family=sm.families.Binomial()).fit(
        tol=1e-14
    )
    np.testing.assert_allclose(
        fit.predict(new, interval="confidence"), peer.get_prediction(new).summary_frame(), rtol=1e-6
    )
    linear = mle.fit(mle.bernoulli("y ~ x", {"x": [0, 1], "y": [1, 9]}, trials=10, link="identity"))
    found = linear.predict({"x": [0, 1, 2]}, interval="confidence")
    assert (found.conf_low[0], found.conf_high[1]) == (0, 1)
    assert found.loc[2].isna().all()


def test_a_new_proportion():
    fit = mle.fit(mle.bernoulli("y ~ 1", {"y": [300_000], "n": [10**6]}, trials="n"))
    found = fit.predict({"n": [1, 50]}, interval="prediction")[["conf_low", "conf_high"]]
    np.testing.assert_allclose(found, [[0, 1], np.array(stats.binom.interval(0.95, 50, 0.3)) / 50])


def test_the_general_path():
    fit, new = counts_fit(), pd.DataFrame({"age": [15, 25]})
    peer = smf.glm("ftv ~ age", BIRTHS, family=sm.families.Poisson()).fit(tol=1e-14)
    np.testing.assert_allclose(
        fit.predict(new, interval="confidence"), peer.get_prediction(new).summary_frame(), rtol=1e-6
    )
    np.testing.assert_allclose(fit.predict(new, scale="link").estimate, np.log(peer.predict(new)))
    found = fit.predict(new, interval="prediction", ci_prob=0.9)
    np.testing.assert_array_equal(
        found[["conf_low", "conf_high"]].T, stats.poisson.interval(0.9, peer.predict(new))
    )
    for kind in ("response", "pearson", "deviance"):
        np.testing.assert_allclose(fit.residuals(kind), getattr(peer, f"resid_{kind}"), rtol=1e-7)
    effects = smf.poisson("ftv ~ age", BIRTHS).fit(disp=0).get_margeff()
    np.testing.assert_allclose(
        fit.marginal_effects().iloc[0, :2], [*effects.margeff, *effects.margeff_se], rtol=1e-6
    )


def test_negative_binomial_residuals():
    fit = counts_fit(pm.NegativeBinomial, alpha=pm.HalfFlat)
    peer = smf.glm(
        "ftv ~ age", BIRTHS, family=sm.families.NegativeBinomial(alpha=1 / fit.params["alpha"])
    ).fit(tol=1e-14)
    for kind in ("pearson", "deviance"):
        np.testing.assert_allclose(fit.residuals(kind), getattr(peer, f"resid_{kind}"), rtol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_marginal_effects_equal_statsmodels(link):
    peer = getattr(smf, link)("low ~ age + lwt + smoke", BIRTHS).fit(disp=0)
    # Only 0 and 1, or a boolean, give a difference.
    shifted = BIRTHS.assign(smoke=BIRTHS.smoke + 1)
    for data, dummy in ((shifted, False), (BIRTHS, True), (BIRTHS.astype({"smoke": bool}), True)):
        fit = mle.fit(
            mle.bernoulli("low ~ age + lwt + smoke", data, link=link), cov_type="observed"
        )
        np.testing.assert_allclose(
            fit.marginal_effects(), peer.get_margeff(dummy=dummy).summary_frame(), rtol=1e-5
        )


def test_effects_are_per_original_column():
    fit = mle.fit(mle.gaussian("bwt ~ age + I(age**2) + log(lwt) + race * smoke + C(ht)", BIRTHS))
    white, other = (BIRTHS.race == "white").mean(), (BIRTHS.race == "other").mean()
    expected = {
        "age": f"age + {2 * BIRTHS.age.mean()} * I(age**2)",
        "lwt": f"{(1 / BIRTHS.lwt).mean()} * log(lwt)",
        "race[T.other]": f"race[T.other] + {BIRTHS.smoke.mean()} * race[T.other]:smoke",
        "race[T.white]": f"race[T.white] + {BIRTHS.smoke.mean()} * race[T.white]:smoke",
        "smoke": f"smoke + {white} * race[T.white]:smoke + {other} * race[T.other]:smoke",
        "ht[T.1]": "C(ht)[T.1]",
    }
    found = fit.marginal_effects()
    assert list(found.index) == list(expected)
    np.testing.assert_allclose(
        found,
        pd.concat([fit.derived(text, method="delta") for text in expected.values()]),
        rtol=1e-5,
    )


def test_redundant_columns_have_no_effect_of_their_own():
    found = quiet_fit(
        mle.gaussian("bwt ~ age + lwt + twice", BIRTHS.assign(twice=2 * BIRTHS.lwt))
    ).marginal_effects()
    assert list(found.estimate.isna()) == [False, True, True]


def test_binomial_residuals():
    data = table("budworm")
    fit = mle.fit(mle.bernoulli("dead ~ sex + ldose", data, trials="total"))
    peer = smf.glm("dead + I(total - dead) ~ sex + ldose", data, family=sm.families.Binomial()).fit(
        tol=1e-14
    )
    np.testing.assert_allclose(fit.residuals(), data.dead / 20 - peer.fittedvalues)
    for kind in ("pearson", "deviance"):
        np.testing.assert_allclose(fit.residuals(kind), getattr(peer, f"resid_{kind}"))
    levels, law = stats.norm.cdf(fit.residuals("quantile")), stats.binom(20, peer.fittedvalues)
    assert ((law.cdf(data.dead - 1) < levels) & (levels < law.cdf(data.dead))).all()


def test_gaussian_residuals_keep_the_tables_index():
    data = BIRTHS.set_axis(BIRTHS.index + 100).assign(age=lambda d: d.age.where(d.age > 15))
    fit, peer = mle.fit(mle.gaussian("bwt ~ age", data)), smf.ols("bwt ~ age", data).fit()
    pd.testing.assert_series_equal(fit.residuals(), peer.resid, check_names=False)
    np.testing.assert_allclose(fit.residuals("pearson"), peer.resid_pearson)


def test_quantile_residuals_of_censored_rows_are_normal(rng):
    with pm.Model():
        pm.Censored(
            "y",
            pm.Normal.dist(pm.Flat("mu"), pm.HalfFlat("s")),
            -1,
            0.5,
            observed=rng.normal(size=3000).clip(-1, 0.5),
        )
        assert stats.kstest(mle.fit().residuals("quantile"), "norm").pvalue > 0.05


@pytest.mark.parametrize(
    "build",
    [
        counts_fit,
        lambda: mle.fit(mle.gaussian("bwt ~ age", BIRTHS, weights="lwt")),
        lambda: mle.fit(mle.bernoulli("low ~ lwt", BIRTHS)),
    ],
)
def test_simulations_have_the_fitted_means_and_spreads(build):
    fit = build()
    draws = fit.simulate(1000, random_seed=1)
    spreads = fit.residuals() / fit.residuals("pearson")
    scores = draws.sub(fit.predict().estimate, axis=0).div(spreads, axis=0).to_numpy()
    assert draws.shape == (189, 1000)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.01)
    assert fit.simulate(2, random_seed=1).equals(fit.simulate(2, random_seed=1))
    assert not fit.simulate(2).equals(fit.simulate(2))


@pytest.mark.parametrize(
    "term", ["I(age >= 25)", "I(age > 24.5)", "np.floor(age / 10)", "age + I(age > 24.5)"]
)
def test_a_step_has_no_marginal_effect(term):
    with pytest.raises(mle.ModelError, match="jumps as 'age'"):
        mle.fit(mle.gaussian(f"bwt ~ lwt + {term}", BIRTHS)).marginal_effects()


def test_a_hinge_has_one():
    fit = mle.fit(mle.gaussian("bwt ~ maximum(age - 24.5, 0)", BIRTHS))
    assert fit.marginal_effects().estimate.item() == pytest.approx(
        fit.params.iloc[1] * (BIRTHS.age > 24.5).mean()
    )


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_responses_do_not_stand_in_the_way():
    counts = BIRTHS.ftv.where(BIRTHS.index % 7 > 0)
    with pm.Model():
        pm.Poisson(
            "y", pt.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("age", BIRTHS.age)), observed=counts
        )
        fit = mle.fit()
    peer = smf.poisson("ftv ~ age", BIRTHS.assign(ftv=counts)).fit(disp=0)
    np.testing.assert_allclose(fit.predict(BIRTHS[:3]).estimate, peer.predict(BIRTHS[:3]))
    assert fit.marginal_effects().estimate.item() == pytest.approx(peer.get_margeff().margeff[0])


def test_new_rows_of_a_mixture():
    with pm.Model():
        mean = pt.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("age", BIRTHS.age))
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), mean, observed=BIRTHS.ftv)
        fit = mle.fit()
    a, b, psi = fit.params
    found = fit.predict({"age": [20, 30]}, interval="prediction")
    np.testing.assert_allclose(found.estimate, psi * np.exp(a + b * np.array([20, 30])))
    assert list(found.conf_low) == [0, 0]


def test_quantile_residuals_without_a_distribution_function(rng):
    y = rng.binomial(12, rng.beta(2, 3, 60))
    with pm.Model():
        pm.BetaBinomial("y", n=12, alpha=pm.HalfFlat("a"), beta=pm.HalfFlat("b"), observed=y)
        fit = mle.fit()
    levels, law = stats.norm.cdf(fit.residuals("quantile")), stats.betabinom(12, *fit.params)
    assert ((law.cdf(y - 1) < levels) & (levels < law.cdf(y))).all()


def test_an_exact_fit_has_no_intervals():
    fit = quiet_fit(mle.gaussian("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 6]}))
    for found in (fit.predict(interval="prediction"), fit.summary(), fit.confint()):
        assert found[["conf_low", "conf_high"]].isna().all(axis=None)


def test_under_separation_a_level_has_a_difference_and_a_number_has_no_slope():
    data = pd.DataFrame({"dose": np.repeat([0, 2], 10), "y": np.r_[np.arange(10) < 3, [True] * 10]})
    slope, difference = (
        quiet_fit(mle.bernoulli(f"y ~ {term}", data)).marginal_effects().iloc[0]
        for term in ("dose", "C(dose)")
    )
    assert slope.isna().all()
    assert difference.estimate == pytest.approx(0.7)
    assert difference.drop("estimate").isna().all()
