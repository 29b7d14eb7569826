"""Curves with no starts, or poor ones. The reference is SciPy's search from the true values."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pm_mle as mle
from tests.references import ROOT
from tests.support import kinds, quiet_fit

X = np.linspace(0, 100, 200)
NOISE = np.random.default_rng(0).normal(size=len(X))
PEAK = "c + b * x + a * exp(-(x - m)^2 / (2 * w^2))"
PEAK_TRUTH = {"c": 2, "b": 0.5, "a": 15, "m": 40, "w": 3}


def curve(formula, x, values):
    return eval(formula.replace("^", "**"), vars(np), {"x": x, **values})


def by_scipy(formula, x, y, truth):
    def residuals(point):
        return curve(formula, x, dict(zip(truth, point, strict=True))) - y

    found = optimize.least_squares(residuals, list(truth.values()), x_scale="jac", ftol=1e-14)
    return found.x, -len(y) / 2 * (np.log(4 * np.pi * found.cost / len(y)) + 1)


@pytest.mark.parametrize(
    ("formula", "truth"),
    [
        (PEAK, PEAK_TRUTH),
        ("c + b * x + a * sin(w * x + p)", {"c": 3, "b": 0.1, "a": 4, "w": 2.3, "p": 1}),
        ("5 * sin(w * x)", {"w": 1.759}),
        ("a * exp(-x / s) + b * exp(-x / t)", {"a": 60, "s": 4, "b": 40, "t": 50}),
        ("a + b * x + c * maximum(x - m, 0)", {"a": 1, "b": 0.2, "c": -0.7, "m": 63}),
        ("b + a / (1 + exp((m - x) / k))", {"b": 500, "a": -30, "m": 70, "k": 3}),
    ],
)
def test_names_alone_reach_the_global_maximum(formula, truth):
    y = curve(formula, X, truth) + NOISE
    fit = mle.fit(mle.gaussian(f"y ~ {formula}", {"x": X, "y": y}, params=list(truth)))
    assert fit.loglik > by_scipy(formula, X, y, truth)[1] - 1e-6


@settings(max_examples=12)
@given(st.integers(-6, 6), st.integers(-6, 6), st.sampled_from([0, -70, 3000]))
def test_units_and_offsets_change_nothing(x_power, y_power, offset):
    y = curve(PEAK, X, PEAK_TRUTH) + NOISE
    data = {"x": (X + offset) * 10.0**x_power, "y": y * 10.0**y_power}
    fit = mle.fit(mle.gaussian(f"y ~ {PEAK}", data, params=list(PEAK_TRUTH)))
    best, _ = by_scipy(PEAK, X, y, PEAK_TRUTH)
    assert_allclose(fit.params[["m", "w"]] / 10.0**x_power - [offset, 0], best[3:], rtol=1e-5)


def test_a_start_beside_a_false_peak_is_left():
    y = curve(PEAK, X, PEAK_TRUTH) + NOISE
    start = PEAK_TRUTH | {"m": 85, "a": 2}
    fit = mle.fit(mle.gaussian(f"y ~ {PEAK}", {"x": X, "y": y}, params=start))
    assert_allclose(fit.params[:5], by_scipy(PEAK, X, y, PEAK_TRUTH)[0], rtol=1e-5)


@pytest.mark.parametrize("start", [{"a": -3, "w": 0.52, "p": 4}, {"a": 3, "w": 0.52, "p": 7}])
def test_of_equal_maxima_the_nearest_to_the_start_is_kept(start):
    y = 4 * np.sin(0.5 * X + 1) + NOISE
    fit = mle.fit(mle.gaussian("y ~ a * sin(w * x + p)", {"x": X, "y": y}, params=start))
    assert_allclose(fit.params[:3], by_scipy("a * sin(w * x + p)", X, y, start)[0], rtol=1e-5)


def test_a_wave_is_not_traded_for_its_alias():
    y = 4 * np.sin(0.3 * X) + NOISE
    fit = mle.fit(mle.gaussian("y ~ a * sin(w * x)", {"x": X, "y": y}, params=["a", "w"]))
    assert_allclose(fit.params["w"], 0.3, atol=0.002)


def test_a_pattern_that_no_maximum_removes_is_a_lack_of_fit():
    y = 50 * np.exp(-X / 30) + 6 * np.sin(X / 5) + NOISE
    with pytest.warns(mle.FitWarning):
        fit = mle.fit(mle.gaussian("y ~ a * exp(-k * x)", {"x": X, "y": y}, params=["a", "k"]))
    assert kinds(fit) == ["lack_of_fit"]


def best_of(loss, truth):
    found = optimize.minimize(loss, truth, method="Nelder-Mead", options={"maxiter": 5000})
    return -found.fun


def test_a_wave_of_counts():
    def mean(c, a, w):
        return c + a * np.sin(w * X)

    y = np.random.default_rng(1).poisson(mean(20, 12, 2.7))
    options = {"family": "poisson", "link": "identity", "params": list("caw")}
    fit = mle.fit(mle.regression("y ~ c + a * sin(w * x)", {"x": X, "y": y}, **options))
    best = best_of(lambda p: -stats.poisson.logpmf(y, mean(*p)).sum(), [20, 12, 2.7])
    assert fit.loglik > best - 1e-6


def test_a_wave_with_errors_that_have_no_family():
    y = 4 * np.sin(2.7 * X) + np.random.default_rng(1).logistic(size=len(X))
    with pm.Model() as model:
        mu = pm.Flat("a") * pm.math.sin(pm.Flat("w") * X)
        pm.Logistic("y", mu, pm.HalfFlat("s"), observed=y)

    def loss(p):
        return -stats.logistic.logpdf(y, p[0] * np.sin(p[1] * X), p[2]).sum()

    assert mle.fit(model).loglik > best_of(loss, [4, 2.7, 1]) - 1e-6


def test_the_place_of_a_step_that_steepens_does_not_run_away():
    """Only the top dose falls, so the best curve is a step there."""
    x = np.repeat([0.01, 0.03, 0.1, 0.3, 1, 3, 10], 2)
    y = [105.9, 96.7, 93.8, 101.4, 98.5, 104.2, 95.4, 101, 103.3, 105.2, 94.5, 107.1, 95.5, 92.4]
    with pytest.warns(mle.FitWarning, match="no_finite_mle"):
        fit = mle.fit(mle.gaussian("y ~ t / (1 + (x / e)^h)", {"x": x, "y": y}, params=list("teh")))
    assert fit.params["h"] == np.inf
    assert not np.isinf(fit.params["e"])
    assert np.isnan(fit.std_errors["e"])
    assert_allclose(fit.params["t"], np.mean(y[:-2]))


def test_a_wave_of_probabilities():
    y = np.random.default_rng(1).binomial(1, special.expit(3 * np.sin(0.4 * X + 2)))
    fit = mle.fit(
        mle.bernoulli("y ~ a * sin(w * x + p)", {"x": X, "y": y}, params=list("awp"), link="logit")
    )

    def loss(p):
        return -stats.bernoulli.logpmf(y, special.expit(p[0] * np.sin(p[1] * X + p[2]))).sum()

    assert fit.loglik > best_of(loss, [3, 0.4, 2]) - 1e-6


@pytest.mark.parametrize("link", ["identity", "logit"])
def test_a_peak_of_probabilities(link):
    def chances(c, a, m, w):
        f = c + a * np.exp(-(((X - m) / w) ** 2))
        return f if link == "identity" else special.expit(f)

    truth = [0.1, 0.7, 77, 5] if link == "identity" else [-2, 4, 77, 5]
    y = np.random.default_rng(1).binomial(1, chances(*truth))
    formula = "y ~ c + a * exp(-((x - m) / w)^2)"
    fit = mle.fit(mle.bernoulli(formula, {"x": X, "y": y}, params=list("camw"), link=link))
    assert (
        fit.loglik > best_of(lambda p: -stats.bernoulli.logpmf(y, chances(*p)).sum(), truth) - 1e-6
    )


@pytest.mark.parametrize("cuts", [(-1, 1), (1.5, 3), (-3, -2)])
def test_a_wave_of_ordered_levels(cuts):
    y = np.digitize(3 * np.sin(0.4 * X + 2) + np.random.default_rng(1).logistic(size=200), cuts)
    options = {"family": "cumulative", "link": "logit", "params": list("awp")}
    fit = mle.fit(mle.regression("y ~ a * sin(w * x + p)", {"x": X, "y": y}, **options))

    def loss(p):
        eta, cuts = p[0] * np.sin(p[1] * X + p[2]), np.r_[-np.inf, p[3:], np.inf]
        return -np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta)).sum()

    assert fit.loglik > best_of(loss, [3, 0.4, 2, *cuts]) - 1e-6


def test_a_peak_whose_noise_grows_with_it():
    mean = curve(PEAK, X, PEAK_TRUTH)
    y = mean * (1 + 0.04 * NOISE)
    params = [*PEAK_TRUTH, "s", "p"]
    fit = mle.fit(mle.gaussian(f"y ~ {PEAK}", {"x": X, "y": y}, params=params, sigma="s * mu^p"))

    def loss(point):
        mu = curve(PEAK, X, dict(zip(params, point, strict=True)))
        return -stats.norm.logpdf(y, mu, point[5] * mu ** point[6]).sum()

    assert fit.loglik > best_of(loss, [*PEAK_TRUTH.values(), 0.04, 1]) - 1e-6


def test_a_hand_written_model_with_a_vector_of_peaks():
    formula = "a * exp(-((x - m) / w)^2) + b * exp(-((x - n) / v)^2)"
    truth = {"a": 20, "m": 25, "w": 4, "b": 12, "n": 70, "v": 6}
    y = curve(formula, X, truth) + NOISE
    with pm.Model() as model:
        a, m, w = pm.Flat("a", shape=2), pm.Flat("m", shape=2), pm.HalfFlat("w", shape=2)
        mu = (a * pm.math.exp(-(((X[:, None] - m) / w) ** 2))).sum(axis=1)
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=y)
    assert_allclose(mle.fit(model).loglik, by_scipy(formula, X, y, truth)[1], atol=1e-6)


def test_peaks_that_vary_by_group():
    formula, centres = "a * exp(-((x - m) / w)^2)", [20, 55, 80]
    g, x = np.repeat([0, 1, 2], len(X)), np.tile(X, 3)
    y = 20 * np.exp(-(((x - np.take(centres, g)) / 3) ** 2))
    y += np.random.default_rng(2).normal(size=len(x))
    data = {"x": x, "y": y, "g": np.take(list("abc"), g)}
    fit = mle.fit(mle.gaussian(f"y ~ {formula}", data, params=list("amw"), vary={"m": "g"}))
    found = optimize.least_squares(
        lambda p: curve(formula, x, {"a": p[0], "w": p[1], "m": p[2:][g]}) - y, [20, 3, *centres]
    )
    assert_allclose(fit.params.filter(like="m["), found.x[2:], rtol=1e-6)


def test_a_centre_that_has_a_formula():
    z = np.tile([0, 1.0], 100)
    y = 9 * np.exp(-(((X - 70 - 3 * z) / 2) ** 2)) + NOISE
    options = {"params": list("amw"), "vary": {"m": "~ z"}}
    fit = mle.fit(
        mle.gaussian("y ~ a * exp(-((x - m) / w)^2)", {"x": X, "y": y, "z": z}, **options)
    )
    found = optimize.least_squares(
        lambda p: p[0] * np.exp(-(((X - p[1] - p[2] * z) / p[3]) ** 2)) - y,
        [9, 70, 3, 2],
        ftol=1e-14,
    )
    assert_allclose(fit.params[:4], found.x, rtol=1e-5)


def test_a_black_box_leaves_the_plateau_that_ones_lie_on():
    x, y = 100 + 15 * X, 190 * special.expit((X - 40) / 20) + 5 * NOISE
    model = mle.gaussian(
        lambda x, a, m, w: a * stats.logistic.cdf(x, m, w),
        {"x": x, "y": y},
        response="y",
        params=list("amw"),
    )
    best, _ = by_scipy("a / (1 + exp((m - x) / w))", x, y, {"a": 190, "m": 700, "w": 300})
    assert_allclose(mle.fit(model).params[:3], best, rtol=1e-5)


def test_a_start_of_one_is_not_kept_for_being_an_alias_of_the_period():
    year = np.arange(114.0)
    y = (10 + 8 * np.sin(2 * np.pi * year / 9.64)) * (1 + 0.2 * NOISE[:114])
    options = {"params": list("caPs"), "sigma": "s * mu"}
    fit = mle.fit(mle.gaussian("y ~ c + a * sin(2 * pi * x / P)", {"x": year, "y": y}, **options))
    assert_allclose(fit.params["P"], 9.64, atol=0.02)


def test_a_sigmoid_that_becomes_a_step_has_a_width_of_zero():
    x = 1871 + np.arange(100.0)
    y = np.where(x < 1898.5, 1100, 850) + 20 * NOISE[:100]
    y[[27, 28]] = 1150, 800
    with pytest.warns(mle.FitWarning, match="no_finite_mle"):
        fit = mle.fit(
            mle.gaussian(
                "y ~ a + b / (1 + exp((x - m) / s))", {"x": x, "y": y}, params=list("abms")
            )
        )
    assert_allclose(fit.params[:4], [y[28:].mean(), y[:28].mean() - y[28:].mean(), np.nan, 0])


@pytest.mark.parametrize("varied", "am")
def test_a_mixed_model_needs_no_starts(varied):
    rng, x, g = np.random.default_rng(3), np.tile(np.linspace(100, 1600, 8), 6), np.arange(48) // 8
    y = rng.normal(190, 30, 6)[g] * special.expit((x - 720) / 350) + rng.normal(0, 7, 48)
    fits = [
        mle.fit(
            mle.gaussian(
                "y ~ a / (1 + exp((m - x) / s))",
                {"x": x, "y": y, "g": g},
                params=params,
                vary={varied: "~ 1 + (1 | g)"},
            )
        )
        for params in ({"a": 190, "m": 720, "s": 350}, list("ams"))
    ]
    assert_allclose(fits[1].params, fits[0].params, rtol=1e-4)


def test_a_rival_on_its_way_to_infinity_is_not_crowded_out():
    """A narrow peak is a regular maximum, but an endlessly wide one, a parabola, is higher."""
    data = pd.read_csv(ROOT / "tests/data/discoveries.csv")
    formula, names = "count ~ b + a * exp(-((year - m) / w)^2)", list("bamw")
    fit = quiet_fit(mle.regression(formula, data, family="poisson", link="log", params=names))
    parabola = smf.poisson("count ~ t + I(t**2)", data.assign(t=data.year - 1900)).fit(disp=0)
    assert kinds(fit) == ["no_finite_mle"]
    assert_allclose(fit.loglik, parabola.llf, atol=1e-3)


def seasons(months, origin):
    t = np.arange(months) / 12
    y = 49 + 11 * np.sin(2 * np.pi * t + 4) + 2.5 * NOISE[:months]
    formula = "y ~ m + a * sin(2 * pi * t / period) + b * cos(2 * pi * t / period)"
    data, names = {"t": t + origin, "y": y}, ["m", "a", "b", "period"]
    return quiet_fit(mle.regression(formula, data, family="gamma", link="identity", params=names))


def test_a_period_in_calendar_years_is_that_of_the_same_fit_from_zero():
    """The origin only mixes a and b, and makes the likelihood's valley a tight spiral."""
    dated, plain = seasons(200, 1920), seasons(200, 0)
    assert kinds(dated) == []
    assert dated.params["period"] > 0
    assert_allclose(dated.params["period"], plain.params["period"], rtol=1e-7)
    assert_allclose(dated.std_errors["period"], plain.std_errors["period"], rtol=1e-3)
    assert "no_finite_mle" not in kinds(seasons(24, 1920))
