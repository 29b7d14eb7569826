"""Profiles and derived quantities. Expected values: R, closed forms, and SciPy's root finder."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions.transforms import ordered
from scipy import optimize, special, stats

import pm_mle as mle
from tests.references import R_ANSWERS, table
from tests.support import quiet_fit

HALF_CHI2 = stats.chi2.ppf(0.95, 1) / 2
C2 = {"x": [0, 1], "y": [5, 10]}


def crossing(loglik, top, bracket, nuisance=None, drop=HALF_CHI2):
    """Where the log-likelihood, maximised over any nuisance, is ``drop`` below ``top``."""

    def height(value):
        if nuisance is None:
            return loglik(value)
        options = {"xatol": 1e-9, "fatol": 1e-12}
        return -optimize.minimize(
            lambda rest: -loglik(value, *rest), nuisance, method="Nelder-Mead", options=options
        ).fun

    return optimize.brentq(lambda value: height(value) - top + drop, *bracket, xtol=1e-12)


def ends(table):
    return table[["conf_low", "conf_high"]].to_numpy(float).squeeze()


def probability_fit(successes, trials):
    with pm.Model():
        pm.Binomial("y", trials, pm.Uniform("p", 0, 1), observed=successes)
        return quiet_fit()


def test_the_interval_of_a_probability_has_the_known_ends():
    assert ends(probability_fit(6, 9).confint()) == pytest.approx([0.345, 0.905], abs=5e-4)


def test_an_estimate_on_its_bound_has_the_bound_as_one_end():
    intervals = probability_fit(0, 10).profile().intervals
    assert list(intervals.loc["p"]) == [
        0,
        pytest.approx(1 - np.exp(-HALF_CHI2 / 10)),
        "bound",
        "solved",
    ]


def test_separation_leaves_one_end():
    fit = quiet_fit(mle.bernoulli("y ~ x", C2, trials=10))
    profile = fit.profile()
    assert list(profile.intervals.loc["x"]) == [
        pytest.approx(1.237, abs=5e-4),
        np.inf,
        "solved",
        "infinite",
    ]
    end = crossing(lambda a: stats.binom.logpmf(5, 10, special.expit(a)), fit.loglik, (0, 5))
    assert ends(profile.intervals.loc["Intercept"]) == pytest.approx([-end, end])
    odds = fit.confint("x", exponentiate=True)
    np.testing.assert_allclose(ends(fit.derived("exp(x)")), ends(odds), rtol=1e-6)
    assert fit.derived("Intercept + 2 * x").estimate.item() == np.inf
    assert (np.diff(profile.curves.query("parameter == 'x'").deviance) < 0).all()


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_complete_separation(link):
    x, y = np.array([0, 0, 2, 1]), np.array([1, 1, 0, 0])
    law = stats.logistic if link == "logit" else stats.norm
    found = quiet_fit(mle.bernoulli("y ~ x", {"x": x, "y": y}, link=link)).confint()
    end = crossing(lambda b, a: law.logcdf((2 * y - 1) * (a + b * x)).sum(), 0, (-9, 0), [0])
    # With the slope at -inf, only the two rows at x = 0 are left.
    np.testing.assert_allclose(
        ends(found), [[law.ppf(np.exp(-HALF_CHI2 / 2)), np.inf], [-np.inf, end]], rtol=1e-6
    )


def test_firth_profiles_the_penalised_likelihood():
    fit = mle.fit(mle.bernoulli("y ~ x", C2, trials=10), penalty="firth")

    def penalised(b, a):
        return (
            5.5 * (stats.logistic.logcdf(a) + stats.logistic.logsf(a))
            + 10.5 * stats.logistic.logcdf(a + b)
            + 0.5 * stats.logistic.logsf(a + b)
        )

    top = penalised(np.log(21), 0)
    expected = [crossing(penalised, top, bracket, [0]) for bracket in ((0, 3), (3, 12))]
    assert ends(fit.confint("x")) == pytest.approx(expected)


def test_a_linear_model_has_lms_intervals():
    fit = mle.fit(mle.gaussian("bwt ~ age + lwt + race * smoke", table("birthwt")))
    np.testing.assert_allclose(
        fit.confint(ci_prob=0.9), fit.confint(ci_prob=0.9, method="wald"), rtol=1e-7
    )
    combined = "2 * age - race[T.white]:smoke + `race[T.other]`"
    np.testing.assert_allclose(
        fit.derived(combined), fit.derived(combined, method="delta"), rtol=1e-6
    )
    np.testing.assert_allclose(ends(fit.derived("sigma**2")), ends(fit.confint("sigma")) ** 2)


def test_a_ratio_has_fiellers_interval(rng):
    x = np.linspace(0, 1, 15)
    y = 3 * x - 1 + rng.normal(0, 0.6, 15)
    peer = sm.OLS(y, sm.add_constant(x)).fit()
    form = np.outer(peer.params, peer.params) - stats.t.ppf(0.975, 13) ** 2 * peer.cov_params()
    expected = np.sort(np.roots([form[1, 1], 2 * form[0, 1], form[0, 0]]))
    fit = mle.fit(mle.gaussian("y ~ x", {"x": x, "y": y}))
    assert ends(fit.derived("-Intercept / x")) == pytest.approx(expected)


def test_a_function_of_the_mean_and_sigma(rng):
    y = rng.normal(10, 2, 25)
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": y}))
    drop = 12.5 * np.log1p(stats.f.ppf(0.95, 1, 24) / 24)
    expected = [
        crossing(
            lambda cv, m: stats.norm.logpdf(y, m, cv * m).sum(), fit.loglik, bracket, [10], drop
        )
        for bracket in ((0.05, y.std() / y.mean()), (y.std() / y.mean(), 1))
    ]
    assert ends(fit.derived("sigma / Intercept")) == pytest.approx(expected)


@pytest.mark.parametrize(
    "quantity",
    [
        "half",
        "-a / b",
        lambda a, b: -a / b,
        lambda p: -p["a"] / p.b,
        lambda a, b: math.fsum([-a / b]),
        lambda a, b: np.where(b < 0, -a / b, 0),
    ],
)
def test_every_way_to_write_a_quantity(quantity):
    data, answer = table("challenger"), R_ANSWERS["challenger"]["temperature_at_half"]
    with pm.Model():
        a, b = pm.Normal("a", 1), pm.Normal("b", -0.01)
        pm.Deterministic("half", -a / b)
        pm.Bernoulli("y", logit_p=a + b * data.temperature.to_numpy(), observed=data.failure)
        fit = mle.fit()
    row = fit.derived(quantity).iloc[0]
    assert (row.estimate, row.std_error) == pytest.approx((answer["estimate"], answer["std_error"]))

    def loglik(half, slope):
        return stats.logistic.logcdf(
            (2 * data.failure - 1) * slope * (data.temperature - half)
        ).sum()

    expected = [crossing(loglik, fit.loglik, bracket, [-0.1]) for bracket in ((40, 64), (65, 80))]
    assert (row.conf_low, row.conf_high) == pytest.approx(expected)


def test_a_vector_deterministic_is_labelled():
    with pm.Model(coords={"g": ["u", "v"]}):
        rate = pm.Deterministic("rate", pt.exp(pm.Flat("log_rate", dims="g")), dims="g")
        pm.Poisson("y", rate, observed=[3, 20])
        fit = mle.fit()
    found = fit.derived("rate")
    assert list(found.index) == ["rate[u]", "rate[v]"]
    np.testing.assert_allclose(ends(found), np.exp(ends(fit.confint())), rtol=1e-6)


@pytest.mark.parametrize("combination", ["a + b", "a * b"])
def test_an_estimable_function_of_an_unidentified_model_has_an_interval(combination, rng):
    y = rng.normal(3, 1, 20)
    fit = quiet_fit(mle.gaussian(f"y ~ {combination}", {"y": y}, params={"a": 0, "b": 0}))
    row = fit.derived(combination).iloc[0]
    assert (row.estimate, row.std_error) == pytest.approx((y.mean(), stats.sem(y)))
    assert (row.conf_low, row.conf_high) == pytest.approx(
        stats.t.interval(0.95, 19, y.mean(), stats.sem(y))
    )
    assert fit.derived("a - 2 * b").isna().all(axis=None)
    assert list(ends(fit.confint("a"))) == [-np.inf, np.inf]


def test_a_profile_that_levels_off(rng):
    x = np.linspace(0.5, 4, 10)
    y = 20 * x / (15 + x) + rng.normal(0, 0.25, 10)
    params = {"v": pm.HalfNormal.dist(10), "k": pm.HalfNormal.dist(5)}
    for data in (y, x + 0.02 * x**2 + y - 20 * x / (15 + x)):
        fit = quiet_fit(
            mle.gaussian("y ~ v * x / (k + x)", {"x": x, "y": data}, params=params, sigma=0.25)
        )

        def loglik(k, slope, data=data):
            return stats.norm.logpdf(data, slope * x / (1 + x / k), 0.25).sum()

        low = crossing(loglik, fit.loglik, (1, min(fit.params["k"], 1e6)), [1])
        assert list(fit.profile("k").intervals.loc["k"]) == [
            pytest.approx(low, rel=1e-5),
            np.inf,
            "solved",
            "infinite",
        ]


def test_constrained_vectors():
    with pm.Model():
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[4, 0, 6])
        found = quiet_fit().confint()
    expected = [ends(probability_fit(count, 10).confint()) for count in (4, 0, 6)]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-12)
    with pm.Model():
        pm.Normal("y", pm.Normal("m", shape=2, transform=ordered), 1, observed=[0.0, 9.0])
        np.testing.assert_allclose(
            mle.fit().confint(), np.add.outer([0, 9], stats.norm.interval(0.95)), rtol=1e-7
        )


def test_a_square_stops_at_zero():
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": [0.5]}, sigma=1))
    assert ends(fit.derived("Intercept**2")) == pytest.approx(
        [0, (0.5 + stats.norm.ppf(0.975)) ** 2], abs=1e-6
    )


def test_a_risk_ratio_with_a_probability_of_one():
    fit = quiet_fit(mle.bernoulli("y ~ x", {"x": [0, 1], "y": [3, 10]}, trials=10, link="log"))

    def height(b):
        def loss(a):
            return -stats.binom.logpmf([3, 10], 10, np.exp([a, a + b])).sum()

        return -optimize.minimize_scalar(loss, bounds=(-9, -b), options={"xatol": 1e-13}).fun

    expected = [crossing(height, fit.loglik, bracket) for bracket in ((0.1, 1.2), (1.21, 5))]
    assert ends(fit.confint("x")) == pytest.approx(expected, rel=1e-5)


def test_a_better_optimum_is_announced():
    with pm.Model() as model:
        b = pm.Flat("b")
        pm.Normal("y", pt.stack([b**2, 0.5 * b]), 1, observed=[1.0, 0.4])
        pm.Poisson("other", pm.HalfFlat("rate"), observed=3)
    fit = mle.fit(model, initvals={"b": -1})
    with pytest.warns(mle.FitWarning, match="better optimum"):
        profile = fit.profile("b")
    assert profile.intervals[["conf_low", "conf_high"]].isna().all(axis=None)
    assert mle.fit(model, initvals=profile.better).loglik > fit.loglik + 0.1


def test_curves_pass_through_the_ends():
    fit = mle.fit(
        mle.gaussian(
            "rate ~ vmax * conc / (k + conc)", table("puromycin"), params={"vmax": 200, "k": 0.05}
        )
    )
    profile = fit.profile()
    assert profile.cutoff == pytest.approx(12 * np.log1p(stats.f.ppf(0.95, 1, 10) / 10))
    for label in ("vmax", "k"):
        curve = profile.curves.query("parameter == @label")
        heights = np.interp(ends(profile.intervals.loc[label]), curve.value, curve.deviance)
        np.testing.assert_allclose(heights, profile.cutoff, rtol=0.01)
    for row in profile.curves.query("parameter == 'sigma'").itertuples():
        assert row.loglik == pytest.approx(fit.loglik_at({"sigma": row.value}))
    np.testing.assert_allclose(profile.confint(ci_prob=0.8), fit.confint(ci_prob=0.8))
    assert "solved" in repr(profile)


def test_fits_without_a_maximum_have_no_interval(rng):
    model = mle.bernoulli("failure ~ temperature", table("challenger"))
    assert quiet_fit(model, max_iter=1).confint().isna().all(axis=None)
    assert mle.fit(model, fixed={"Intercept": 15}).confint().loc["Intercept"].isna().all()


@pytest.mark.parametrize(
    ("quantity", "message"),
    [
        ("temprature", "Did you mean 'temperature'"),
        ("__import__('os').getcwd()", "not arithmetic"),
        (lambda a, b: a, "'a' is not"),
        (3, "callable"),
    ],
)
def test_bad_quantities(quantity, message):
    with pytest.raises(mle.Error, match=message):
        mle.fit(mle.bernoulli("failure ~ temperature", table("challenger"))).derived(quantity)


LINE = {"x": [1.0, 2, 3, 5, 6, 8], "g": list("uuvvuv"), "y": [1.0, 3, 2, 4, 7, 6]}


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*"x10()+-*/^=,[]`<. ", "g[T.v]", "beta", "sigma", "log("]), max_size=7
    )
)
def test_any_string_gives_a_table_or_an_error(tokens):
    fit = mle.fit(mle.gaussian("y ~ x + g", LINE))
    for use in (fit.wald_test, lambda text: fit.derived(text, method="delta")):
        try:
            assert "p_value" in use("".join(tokens))
        except mle.Error as error:
            message = str(error)
            assert message


def test_a_count_of_zero_has_an_upper_end():
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Normal("a")), observed=[0] * 5)
        assert ends(quiet_fit().confint()) == pytest.approx([-np.inf, np.log(HALF_CHI2 / 5)])


def test_a_reciprocal_whose_denominator_may_be_zero():
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": [-1, 0.5, 1, -0.3, 0.8, 0.2]}))
    assert ends(fit.derived("1 / Intercept")) == pytest.approx(
        [1 / fit.confint().conf_high["Intercept"], np.inf]
    )


def test_the_reciprocal_of_an_infinite_estimate():
    fit = quiet_fit(mle.bernoulli("y ~ x", C2, trials=10))
    row = fit.derived("1 / x").iloc[0]
    assert (row.estimate, row.conf_high) == (0, pytest.approx(1 / fit.confint("x").conf_low.item()))
    assert row.conf_low == pytest.approx(0, abs=1e-3)


def test_the_log_of_an_estimate_on_its_bound():
    found = probability_fit(0, 10).derived("log(p)")
    assert ends(found) == pytest.approx([-np.inf, np.log(1 - np.exp(-HALF_CHI2 / 10))])


def test_a_square_is_not_estimable_just_because_it_is_zero():
    fit = quiet_fit(mle.gaussian("y ~ x + z", LINE | {"z": LINE["x"]}))
    assert fit.derived("(x - z)**2").isna().all(axis=None)
    with pytest.raises(mle.ArgumentError, match="not estimable"):
        fit.wald_test("(x - z)**2 = 1")


def test_an_end_is_on_the_best_branch():
    """Expected value: the two linear parameters solved exactly, over a fine grid of the third."""
    rng = np.random.default_rng(13)
    x = np.linspace(0.1, 4, rng.choice([10, 16, 30]))
    y = 2 * np.exp(-x) + 1 + rng.normal(size=len(x)) * rng.choice([0.1, 0.3])
    fit = mle.fit(
        mle.gaussian("y ~ a * exp(-b * x) + c", {"x": x, "y": y}, params={"a": 2, "b": 1, "c": 1})
    )
    profile = fit.profile("a")
    curves = profile.intervals.conf_high["a"] * np.exp(-np.outer(np.geomspace(1e-3, 30, 20_000), x))
    assert len(x) * np.log((y - curves).var(axis=1).min() / fit.loss) == pytest.approx(
        profile.cutoff, rel=1e-4
    )


def test_a_first_step_across_a_pole_does_not_narrow_the_interval():
    """Expected value: the linear parameter solved exactly, over a fine grid of the other."""
    rng = np.random.default_rng(16)
    x = np.linspace(0.1, 4, rng.choice([10, 16, 30]))
    y = 2 * x / (1 + x) + 1 + rng.normal(size=len(x)) * rng.choice([0.1, 0.3])
    fit = mle.fit(
        mle.gaussian("y ~ a * x / (b + x) + c", {"x": x, "y": y}, params={"a": 2, "b": 1, "c": 1})
    )
    profile = fit.profile("c")
    excess, curves = (
        y - profile.intervals.conf_low["c"],
        x / np.add.outer(np.geomspace(1e-5, 1e3, 20_000), x),
    )
    least = excess @ excess - ((curves @ excess) ** 2 / (curves**2).sum(axis=1)).max()
    assert len(x) * np.log(least / len(x) / fit.loss) == pytest.approx(profile.cutoff, rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_an_exactly_quadratic_profile_on_the_general_path(seed):
    rows = np.random.default_rng(seed).normal(3, size=(60, 2))
    with pm.Model():
        pm.MvNormal("y", pm.Flat("m", shape=2), np.eye(2), observed=rows)
        fit = mle.fit()
    for level in (0.95, 0.995):
        expected = stats.norm.interval(level, rows.mean(axis=0), 60**-0.5)
        np.testing.assert_allclose(fit.confint(ci_prob=level).T, expected, rtol=1e-8)
