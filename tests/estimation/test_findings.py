"""Fits with no unique, finite, interior maximum. Expected values: closed forms and statsmodels."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.optimize
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import pm_mle as mle
from tests.support import finding, kinds, least_squares, quiet_fit


@pytest.mark.parametrize("binary", [False, True])
def test_redundant_dummies_are_named_and_the_rest_estimated(binary, rng):
    days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    data = pd.DataFrame({"day": pd.Categorical(days * 40, days), "y": rng.normal(size=280)})
    data["weekend"] = data.day.isin(["Sat", "Sun"])
    data["y"] = data.y > 0 if binary else data.y
    fit = quiet_fit((mle.bernoulli if binary else mle.gaussian)("y ~ day + weekend", data))
    design = sm.add_constant(np.eye(7)[data.day.cat.codes][:, 1:])
    peer = sm.Logit(data.y, design).fit(disp=0) if binary else sm.OLS(data.y, design).fit()
    found = finding(fit, "not_identified")
    assert found.parameters == ("day[T.Sat]", "day[T.Sun]", "weekend")
    assert "(day[T.Sat] +1, day[T.Sun] +1, weekend -1)" in found.message
    assert fit.converged
    assert fit.params[list(found.parameters)].isna().all()
    np.testing.assert_allclose(fit.params[:5], peer.params[:5], atol=1e-9)
    np.testing.assert_allclose(fit.std_errors[:5], peer.bse[:5])
    np.testing.assert_allclose(fit.predict()["estimate"], peer.predict())
    assert fit.aic == pytest.approx(peer.aic + 2 * (not binary))
    new = fit.predict({"day": ["Sat", "Sat"], "weekend": [True, False]})["estimate"]
    np.testing.assert_allclose(new, [peer.predict()[5], np.nan])


@pytest.mark.parametrize("mean", ["a + b + c * x", "a * b + c * x", "exp(a) + exp(b) + c * x"])
def test_only_a_combination_is_identified(mean, rng):
    x = rng.normal(size=30)
    y = 3 + x + rng.normal(size=30)
    fit = quiet_fit(mle.gaussian(f"y ~ {mean}", {"x": x, "y": y}, params=dict.fromkeys("abc", 0)))
    peer = sm.OLS(y, sm.add_constant(x)).fit()
    assert kinds(fit) == ["not_identified"]
    assert fit.findings[0].parameters == ("a", "b")
    assert (fit.params["c"], fit.std_errors["c"], fit.loglik) == pytest.approx(
        (peer.params[1], peer.bse[1], peer.llf)
    )
    assert fit.n_params == 3


@pytest.mark.parametrize("prior", [pm.Normal, pm.HalfNormal])
@pytest.mark.parametrize("combine", [pt.add, pt.mul])
def test_a_ridge_on_the_general_path(prior, combine):
    with pm.Model():
        pm.Poisson("y", pt.exp(combine(prior("a"), prior("b", sigma=5))), observed=[1, 2, 3])
        fit = quiet_fit()
    assert (kinds(fit), fit.n_params) == (["not_identified"], 1)
    assert fit.params.isna().all()
    assert fit.loglik == pytest.approx(stats.poisson.logpmf([1, 2, 3], 2).sum())


@pytest.mark.parametrize("seed", range(6))
def test_two_exponentials_fitted_to_one_are_not_identified(seed):
    x = np.linspace(0, 5, 50)
    y = 3 * np.exp(-0.7 * x) + np.random.default_rng(seed).normal(0, 0.02 * bool(seed), 50)
    params = {"a": 1, "k": 0.3, "b": 1, "m": 2}
    fit = quiet_fit(
        mle.gaussian(
            "y ~ a * exp(-k * x) + b * exp(-m * x)", {"x": x, "y": y}, params=params, sigma=0.02
        )
    )
    assert seed or kinds(fit) == ["not_identified"]
    assert fit.loglik >= stats.norm.logpdf(y, 3 * np.exp(-0.7 * x), 0.02).sum() - 1e-8


def test_a_search_lists_the_other_maxima(rng):
    x = np.linspace(0, 10, 100)
    data = {"x": x, "y": np.sin(3 * x) + rng.normal(0, 0.2, 100)}
    model = mle.gaussian("y ~ sin(w * x)", data, params={"w": pm.Uniform.dist(0, 6)})
    fit = quiet_fit(model, initvals={"w": 1}, starts=50)
    assert (kinds(fit), fit.converged) == (["multiple_optima"], True)
    assert fit.params["w"] == pytest.approx(3, abs=0.02)
    assert "w = " in fit.findings[0].message


def test_a_maximum_that_explains_nothing_is_not_trusted(rng):
    x = np.arange(48.0)
    data = {"x": x, "y": 10 + 3 * np.sin(0.52 * x + 1) + rng.normal(0, 0.4, 48)}
    fit = quiet_fit(
        mle.gaussian("y ~ a * sin(b * x + c) + d", data, params=dict.fromkeys("abcd", 1))
    )
    assert fit.loglik >= fit.loglik_at({"a": 3, "b": 0.52, "c": 1, "d": 10})


def test_relabelled_maxima_count_once(rng):
    x = np.linspace(1, 2, 20)
    model = mle.gaussian(
        "y ~ b**2 * x", {"x": x, "y": 4 * x + rng.normal(0, 0.1, 20)}, params={"b": 1}
    )
    assert mle.fit(model, starts=30).params["b"] == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ a + exp(b) * x"])
def test_an_exact_fit_has_an_unbounded_likelihood(formula):
    x = np.arange(6) / 7
    fit = quiet_fit(
        mle.gaussian(
            formula, {"x": x, "y": 0.1 + x}, params={"a": 1, "b": 1} if "exp" in formula else None
        )
    )
    assert (kinds(fit), fit.converged, fit.loglik) == (["unbounded"], False, np.inf)
    assert list(fit.params) == pytest.approx([0.1, 0 if "exp" in formula else 1, 0])
    assert fit.findings[0].parameters == ("sigma",)
    assert np.isnan(fit.aic)


def test_more_parameters_than_rows_are_unbounded_and_not_identified(rng):
    data = dict(zip("abcdy", rng.normal(size=(5, 3)), strict=True))
    fit = quiet_fit(mle.gaussian("y ~ a + b + c + d", data))
    assert kinds(fit) == ["unbounded", "not_identified"]
    assert fit.params.drop("sigma").isna().all()
    np.testing.assert_allclose(fit.predict()["estimate"], data["y"])


@pytest.mark.parametrize(
    ("scale", "limit"),
    [
        (lambda: {"tau": pm.HalfFlat("s")}, np.inf),
        (lambda: {"sigma": pt.exp(pm.Flat("s"))}, -np.inf),
    ],
)
def test_the_limit_of_a_collapsing_scale(scale, limit):
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), **scale(), observed=[2, 2, 2])
        assert list(quiet_fit().params) == [pytest.approx(2), limit]


@pytest.mark.parametrize("value", [0.0, 2.3])
@pytest.mark.parametrize("family", [pm.Logistic, pm.Cauchy])
def test_an_unbounded_likelihood_on_the_general_path(family, value):
    with pm.Model():
        family("y", pm.Flat("mu"), pm.HalfFlat("s"), observed=[value] * 5)
        fit = quiet_fit()
    assert (kinds(fit), fit.loglik) == (["unbounded"], np.inf)
    assert list(fit.params) == pytest.approx([value, 0])


def test_a_group_of_one_row_with_its_own_sigma(rng):
    data = {"g": list("aaaaaab"), "y": rng.normal(size=7)}
    fit = quiet_fit(mle.gaussian("y ~ g", data, sigma="~ g"))
    assert kinds(fit) == ["unbounded"]
    assert fit.params["log_sigma[g[T.b]]"] == -np.inf


@pytest.mark.parametrize("noise", [0, 0.02])
def test_michaelis_menten_without_saturation_has_no_finite_mle(noise, rng):
    x = np.linspace(0.5, 10, 20)
    y = x + 0.02 * x**2 + rng.normal(0, noise, 20)
    params = {"vmax": pm.HalfNormal.dist(10), "k": pm.HalfNormal.dist(5)}
    fit = quiet_fit(mle.gaussian("y ~ vmax * x / (k + x)", {"x": x, "y": y}, params=params))
    assert (kinds(fit), fit.converged) == (["no_finite_mle"], False)
    assert fit.findings[0].parameters == ("vmax", "k")
    line = sm.OLS(y, x).fit()
    assert list(fit.params) == pytest.approx([np.inf, np.inf, np.sqrt(line.ssr / 20)], rel=1e-5)
    assert fit.loglik == pytest.approx(line.llf, abs=1e-4)


def test_student_t_for_light_tails(rng):
    y = rng.uniform(size=60)
    with pm.Model():
        pm.StudentT(
            "y", pm.Gamma("nu", 2, 0.1), mu=pm.Flat("mu"), sigma=pm.HalfFlat("s"), observed=y
        )
        fit = quiet_fit()
    assert finding(fit, "no_finite_mle").parameters == ("nu",)
    assert list(fit.params) == pytest.approx([np.inf, y.mean(), y.std()], rel=1e-5)
    assert fit.std_errors["mu"] == pytest.approx(y.std() / np.sqrt(60), rel=1e-4)


def test_negative_binomial_without_overdispersion(rng):
    y = rng.binomial(8, 0.5, 80)
    with pm.Model():
        pm.NegativeBinomial("y", mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"), observed=y)
        fit = quiet_fit()
    assert finding(fit, "no_finite_mle").parameters == ("alpha",)
    assert list(fit.params) == pytest.approx([y.mean(), np.inf], rel=1e-5)
    assert fit.std_errors["mu"] == pytest.approx(np.sqrt(y.mean() / 80), rel=1e-4)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-3)


def test_a_poisson_group_without_events():
    with pm.Model():
        pm.Poisson(
            "y",
            pt.exp(pm.Flat("a") + pm.Flat("b") * np.array([0, 0, 0, 1, 1])),
            observed=[2, 3, 4, 0, 0],
        )
        fit = quiet_fit()
    assert finding(fit, "separation").parameters == ("b",)
    assert list(fit.params) == pytest.approx([np.log(3), -np.inf])
    assert fit.std_errors["a"] == pytest.approx(1 / 3)


def test_a_rate_too_fast_to_measure():
    x, y = np.arange(1.0, 7), np.array([5.2, 5, 4.9, 5.1, 4.8, 5])
    fit = quiet_fit(
        mle.gaussian(
            "y ~ a * (1 - exp(-k * x))", {"x": x, "y": y}, params={"a": 1, "k": 1}, sigma=0.2
        )
    )
    assert finding(fit, "no_finite_mle").parameters == ("k",)
    assert list(fit.params) == pytest.approx([5, np.inf])
    assert fit.std_errors["a"] == pytest.approx(0.2 / np.sqrt(6))


def test_a_plateau_is_left_by_a_restart(rng):
    x = np.arange(1.0, 11)
    y = 200 * (1 - np.exp(-0.5 * x)) + rng.normal(0, 3, 10)
    fit = mle.fit(
        mle.gaussian("y ~ a * (1 - exp(-k * x))", {"x": x, "y": y}, params={"a": 1, "k": 60})
    )
    expected = scipy.optimize.curve_fit(lambda x, a, k: a * (1 - np.exp(-k * x)), x, y, [200, 0.5])[
        0
    ]
    np.testing.assert_allclose(fit.params[:2], expected, rtol=1e-5)


def test_a_start_at_a_minimum_is_not_converged_to():
    with pm.Model():
        angle = pm.Flat("angle")
        pm.Normal("y", pt.stack([pt.cos(angle), pt.sin(angle)]), 1, observed=[-2.0, 0])
        assert np.cos(mle.fit().params["angle"]) == pytest.approx(-1)


def test_lack_of_fit_is_reported(rng):
    x = np.linspace(0, 5, 30)
    y = 2 * x + rng.normal(size=30)
    fit = quiet_fit(mle.gaussian("y ~ x", {"x": x, "y": y}, sigma=0.1))
    assert (kinds(fit), fit.converged) == (["lack_of_fit"], True)
    np.testing.assert_allclose(fit.params, least_squares([np.ones(30), x], y))


def test_overdispersed_counts(rng):
    counts = {"y": rng.binomial(50, rng.beta(3, 3, 30))}
    assert kinds(quiet_fit(mle.bernoulli("y ~ 1", counts, trials=50))) == ["lack_of_fit"]


@pytest.mark.parametrize(("trials", "level"), [(2, 0), (3, -6), (40, -8)])
def test_small_counts_do_not_look_like_lack_of_fit(trials, level, rng):
    x = rng.normal(size=20_000)
    data = {"x": x, "y": rng.binomial(trials, expit(level + 2 * x))}
    assert mle.fit(mle.bernoulli("y ~ x", data, trials=trials)).findings == ()


@pytest.mark.parametrize("batch", range(4))
def test_a_thousand_healthy_fits_have_no_finding(batch):
    for seed in range(250 * batch, 250 * (batch + 1)):
        rng = np.random.default_rng(seed)
        rows, unit = rng.integers(100, 300), 10.0 ** rng.integers(-4, 5)
        x, z, noise = rng.uniform(0.1, 4, rows), rng.normal(size=rows), rng.normal(0, 0.1, rows)
        p = expit(rng.uniform(-0.5, 0.5) * (x - 2) + rng.uniform(-1, 1) * z)
        data = {
            "x": x * unit,
            "z": z,
            "line": x + z + noise,
            "decay": 3 * np.exp(-x) + noise,
            "rate": 5 * x / (1 + x) + noise,
        }
        data |= {"hit": rng.random(rows) < p, "hits": rng.binomial(8, p)}
        params = {"a": rng.uniform(1, 9), "k": unit * rng.uniform(0.3, 3)}
        model = [
            lambda d, _: mle.gaussian("line ~ x * z", d),
            lambda d, _: mle.gaussian("line ~ x + z", d, sigma=0.1),
            lambda d, _: mle.gaussian("line ~ x + z", d, sigma="~ z"),
            lambda d, _: mle.bernoulli("hit ~ x + z", d),
            lambda d, _: mle.bernoulli("hit ~ x + z", d, link="cloglog"),
            lambda d, _: mle.bernoulli("hits ~ x + z", d, trials=8),
            lambda d, params: mle.gaussian("decay ~ a * exp(-x / k)", d, params=params),
            lambda d, params: mle.gaussian("rate ~ a * x / (k + x)", d, params=params),
        ][seed % 8](data, params)
        assert quiet_fit(model).findings == (), seed


def test_one_warning_carries_the_findings_and_can_be_an_error():
    model = mle.gaussian("y ~ x + I(2 * x)", {"x": [1, 2, 3, np.nan], "y": [2, 4, 6, 1]})
    with pytest.warns(mle.FitWarning) as caught:
        fit = mle.fit(model)
    (warning,) = caught
    assert kinds(fit) == ["unbounded", "not_identified", "rows_dropped"]
    assert (warning.message.findings, warning.filename) == (fit.findings[:2], __file__)
    with warnings.catch_warnings():
        warnings.simplefilter("error", mle.FitWarning)
        with pytest.raises(mle.FitWarning):
            mle.fit(model)


@pytest.mark.parametrize("unit", [100, 1e4])
@pytest.mark.parametrize("seed", [4, 5, 6, 10, 12])
def test_student_t_has_the_same_findings_in_any_unit(seed, unit):
    def fitted(unit):
        with pm.Model():
            y = unit * (30 + np.random.default_rng(seed).normal(size=40))
            pm.StudentT(
                "y", pm.Gamma("nu", 2, 0.1), mu=pm.Normal("a"), sigma=pm.HalfNormal("s"), observed=y
            )
            return quiet_fit()

    plain, scaled = fitted(1), fitted(unit)
    assert kinds(scaled) == kinds(plain)
    np.testing.assert_allclose(scaled.params / [1, unit, unit], plain.params, rtol=1e-4)


def test_one_empty_group_among_many():
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Normal("a", shape=120)), observed=np.r_[0, np.full(119, 3)])
        fit = quiet_fit()
    assert (kinds(fit), fit.params.iloc[0]) == (["separation"], -np.inf)
    np.testing.assert_allclose(fit.std_errors[1:], 3**-0.5)


def test_predictions_of_a_runaway_are_its_limits():
    """With a + b = log 2.5 and b → ∞, the log of the mean is log 2.5 + b (x - 1)."""
    with pm.Model():
        pm.Poisson(
            "y",
            pt.exp(pm.Flat("a") + pm.Flat("b") * pm.Data("x", [0, 0, 1, 1.0])),
            observed=[0, 0, 2, 3],
        )
        found = quiet_fit().predict({"x": [0, 0.9, 1, 1.1]}).estimate
    np.testing.assert_allclose(found, [0, 0, 2.5, np.inf], atol=1e-6)


@pytest.mark.parametrize("seed", [20270102, *range(5)])
def test_rounding_error_in_a_density_is_not_a_ridge(seed):
    """At so large a shape, a gamma distribution is normal to about four digits."""
    y = np.random.default_rng(seed).normal(1000, 0.05, 50)
    with pm.Model():
        pm.Gamma("y", mu=pm.HalfNormal("m", 1000), sigma=pm.HalfNormal("s"), observed=y)
        fit = mle.fit()
    np.testing.assert_allclose(
        fit.summary().iloc[:, :2],
        [[y.mean(), y.std() / 50**0.5], [y.std(), y.std() / 10]],
        rtol=1e-3,
    )


def test_a_scale_that_vanishes_at_a_finite_likelihood_is_not_unbounded():
    rng = np.random.default_rng(3)
    y = rng.normal(400, 40, 16) + rng.exponential(80, 16)
    with pm.Model():
        pm.ExGaussian("y", pm.Normal("m"), pm.HalfNormal("s"), nu=pm.HalfNormal("nu"), observed=y)
        fit = quiet_fit()
    assert set(kinds(fit)) & {"not_converged", "boundary"}
    assert fit.loglik <= stats.expon.logpdf(y, y.min(), y.mean() - y.min()).sum() + 1e-6


def test_a_skew_normal_does_not_stop_where_it_has_no_skew():
    """There its likelihood is flat to second order. The maximum is SciPy's."""
    y = stats.skewnorm.ppf((np.arange(70) + 0.5) / 70, -2, 48, 19)
    with pm.Model():
        location, scale = pm.Normal("m", 0, 100), pm.HalfNormal("s", 50)
        pm.SkewNormal("y", mu=location, sigma=scale, alpha=pm.Normal("skew", 0, 10), observed=y)
        fit = mle.fit()
    assert fit.loglik == pytest.approx(stats.skewnorm.logpdf(y, *stats.skewnorm.fit(y)).sum())


def test_a_runaway_among_uncorrelated_parameters_is_no_regular_maximum():
    """With light tails ν is infinite, and each group's mean and SD are those of a normal."""
    y = 100 + 3 * np.arange(2)[:, None] + 2 * np.random.default_rng(20).uniform(-2, 2, (2, 45))
    with pm.Model():
        mu, sd = pm.Normal("mu", y.mean(), 10, shape=2), pm.Uniform("sd", 0.1, 10, shape=2)
        nu = pm.math.exp(pm.Normal("log_nu", 3))
        for group in range(2):
            pm.StudentT(f"y{group}", nu=nu, mu=mu[group], lam=sd[group] ** -2, observed=y[group])
        fit = quiet_fit()
    assert kinds(fit) == ["no_finite_mle"]
    np.testing.assert_allclose(fit.params, [*y.mean(axis=1), *y.std(axis=1), np.inf], rtol=1e-6)
    np.testing.assert_allclose(fit.predict()["estimate"], np.repeat(y.mean(axis=1), 45), rtol=1e-6)
