"""Units, hard starts and large tables."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.optimize
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import pm_mle as mle
from models import neural_network
from tests.support import is_linear, kinds, least_squares, quiet_fit


@pytest.mark.parametrize("binary", [False, True])
def test_years_and_amounts_need_no_rescaling(binary, rng):
    """Expected values: statsmodels on the standardised columns, transformed back."""
    z = rng.normal(size=(300, 2))
    y = z @ [1, -0.5] + rng.logistic(size=300)
    y = (y > 0) * 1 if binary else y
    centres, spreads = np.array([2020, 1e6]), np.array([2, 3e4])
    year, amount = (centres + spreads * z).T
    fit = mle.fit(
        (mle.bernoulli if binary else mle.gaussian)(
            "y ~ year + amount", {"y": y, "year": year, "amount": amount}
        )
    )
    peer = (
        sm.Logit(y, sm.add_constant(z)).fit(disp=0, tol=1e-12)
        if binary
        else sm.OLS(y, sm.add_constant(z)).fit()
    )
    back = np.diag([1, *1 / spreads])
    back[0, 1:] = -centres / spreads
    np.testing.assert_allclose(fit.params[:3], back @ peer.params, rtol=1e-8)
    np.testing.assert_allclose(fit.cov().iloc[:3, :3], back @ peer.cov_params() @ back.T, rtol=1e-7)


@given(
    st.sampled_from(["linear", "logit", "curve", "modelled σ"]),
    st.sampled_from([1e-6, 1, 1e6]),
    st.sampled_from([1e-6, 1, 1e6]),
    st.integers(0, 50),
)
def test_units_change_no_statistic(form, x_unit, y_unit, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, 50)
    y = 2 * np.exp(-0.8 * x) + rng.normal(0, 0.3, 50)

    def statistics(x_unit, y_unit):
        data = {"x": x * x_unit, "y": y * y_unit, "high": y > 0.7}
        model = {
            "linear": lambda: mle.gaussian("y ~ x", data),
            "logit": lambda: mle.bernoulli("high ~ x", data),
            "curve": lambda: mle.gaussian(
                "y ~ a * exp(-b * x)", data, params={"a": y_unit, "b": 1 / x_unit}
            ),
            "modelled σ": lambda: mle.gaussian("y ~ x", data, sigma="~ x"),
        }[form]()
        return mle.fit(model).summary().statistic.drop("log_sigma[Intercept]", errors="ignore")

    np.testing.assert_allclose(statistics(x_unit, y_unit), statistics(1, 1), rtol=1e-7)


def test_a_coefficient_of_exactly_zero_has_the_right_covariance():
    """Expected values: the closed form of ordinary least squares."""
    x = np.linspace(-1, 1, 20)
    # The power hides from the graph that this is linear.
    model = mle.gaussian(
        "y ~ (a + b * x**2)**1", {"x": x, "y": 1 + 0.01 * x**3}, params={"a": 0.5, "b": 0.5}
    )
    fit = mle.fit(model)
    assert not is_linear(fit)
    assert fit.params["b"] == pytest.approx(0, abs=1e-14)
    np.testing.assert_allclose(
        fit.cov().iloc[:2, :2], [[2.397e-6, -3.627e-6], [-3.627e-6, 9.844e-6]], rtol=3e-4
    )


@pytest.mark.parametrize("prior", [0, pm.HalfFlat.dist()])
def test_an_infinite_slope_at_the_start_does_not_stop_the_fit(prior, rng):
    x = np.linspace(1, 2, 20)
    y = 3 * x + rng.normal(0, 0.1, 20)
    fit = mle.fit(
        mle.gaussian("y ~ sqrt(b) * x", {"x": x, "y": y}, params={"b": prior}), initvals={"b": 0}
    )
    assert fit.params["b"] == pytest.approx(least_squares([x], y)[0] ** 2, rel=1e-10)


@pytest.mark.parametrize("unit", [1, 1e3, 1e-3])
@pytest.mark.parametrize("truth", [(2, 0.8, 1), (-2, -1.5, 3)])
def test_the_optimum_is_found_with_every_parameter_started_at_zero(truth, unit, rng):
    """Expected values: SciPy's curve_fit, started at the truth."""

    def curve(x, a, b, c):
        return a * np.exp(b * x) + c

    x = np.linspace(0, 2, 40)
    y = curve(x, *truth) + rng.normal(0, 0.05, 40)
    fit = mle.fit(
        mle.gaussian(curve, {"x": x * unit, "y": y}, response="y", params=dict.fromkeys("abc", 0))
    )
    expected = scipy.optimize.curve_fit(curve, x, y, truth, ftol=1e-14)[0]
    np.testing.assert_allclose(fit.params[:3] * [1, unit, 1], expected, rtol=1e-6)


@pytest.mark.parametrize("linear", [False, True])
def test_an_iteration_limit_is_reported(linear, rng):
    x = np.linspace(0, 5, 30)
    data = {
        "x": x,
        "y": 9 * np.exp(-2 * x) + rng.normal(0, 0.1, 30),
        "hit": rng.random(30) < expit(x - 2),
    }
    model = (
        mle.bernoulli("hit ~ x", data)
        if linear
        else mle.gaussian("y ~ a * exp(-b * x)", data, params={"a": 1, "b": 0.01})
    )
    with pytest.warns(mle.FitWarning, match="not_converged"):
        fit = mle.fit(model, max_iter=1)
    assert (kinds(fit), fit.converged) == (["not_converged"], False)
    assert fit.summary().drop(columns="estimate").isna().all(axis=None)
    assert np.isnan(fit.aic)


@pytest.mark.parametrize("rare", [0, 6])
def test_a_large_sorted_table_gives_the_reference_estimates(rare, rng):
    """Expected values: statsmodels' Newton fit."""
    x = rng.normal(size=200_000)
    y = (rng.random(200_000) < expit(x - 1)) * 1
    group = rng.integers(0, 2, 200_000)
    group[:rare], y[:rare] = 2, np.arange(rare) % 2
    order = np.argsort(y, kind="stable")
    fit = mle.fit(mle.bernoulli("y ~ x + C(g)", {"x": x[order], "y": y[order], "g": group[order]}))
    design = np.column_stack(
        [np.ones_like(x), x, *(group == level for level in np.unique(group)[1:])]
    )
    peer = sm.Logit(y, design).fit(disp=0, tol=1e-12)
    np.testing.assert_allclose(fit.params, peer.params, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(fit.std_errors, peer.bse, rtol=1e-7)


def test_a_small_network_finds_its_own_start():
    """The data were simulated from this network, with noise of SD 0.1."""
    model = neural_network.build()
    fit = quiet_fit(model)
    truth = {"w_in": [3, 2, 3], "b_in": [4.5, 0, -4.5], "w_out": [1, -2, 1.5], "b_out": 0}
    assert fit.converged
    assert fit.loglik >= fit.loglik_at(truth)


@pytest.mark.parametrize("binary", [False, True])
def test_a_network_of_over_a_thousand_weights(binary, rng):
    x = rng.normal(size=(400, 4))
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2]
    with pm.Model():
        hidden = pt.tanh(x @ pm.Normal("w1", shape=(4, 32)) + pm.Normal("b1", shape=32))
        hidden = pt.tanh(hidden @ pm.Normal("w2", shape=(32, 32)) + pm.Normal("b2", shape=32))
        output = hidden @ pm.Normal("w3", shape=32) + pm.Normal("b3")
        if binary:
            pm.Bernoulli("y", logit_p=output, observed=signal > 0)
        else:
            pm.Normal("y", output, 0.1, observed=signal)
        fit = quiet_fit()
    assert len(fit.params) == 1249
    assert fit.loss < 1e-3
    np.testing.assert_allclose(
        fit.predict()["estimate"], signal > 0 if binary else signal, atol=0.2
    )
    # 400 rows cannot determine 1,249 weights.
    assert fit.findings
    assert fit.std_errors.isna().all()


def test_a_wide_regular_model_converges(rng):
    group = np.repeat(np.arange(250), 4)
    y = 1 + rng.poisson(5, 1000)
    with pm.Model():
        pm.Poisson("y", pt.exp(pm.Normal("a", shape=250)[group]), observed=y)
        fit = mle.fit()
    totals = y.reshape(250, 4).sum(axis=1)
    np.testing.assert_allclose(fit.params, np.log(totals / 4), rtol=1e-9)
    np.testing.assert_allclose(fit.std_errors, totals**-0.5, rtol=1e-7)


def test_the_same_call_gives_the_same_fit():
    first, second = (quiet_fit(neural_network.build(2)).params for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_a_wide_ill_conditioned_design_is_still_identified(rng):
    data = {
        "g": np.arange(1500) % 420,
        "year": rng.uniform(2015, 2020, 1500),
        "y": rng.normal(size=1500),
    }
    fit = mle.fit(mle.gaussian("y ~ year + I(year**2) + C(g)", data))
    t = data["year"] - 2017
    centred = sm.OLS(data["y"], np.column_stack([t**2, t, np.eye(420)[data["g"]]])).fit()
    assert list(fit.summary("I(year ** 2)").iloc[0, :2]) == pytest.approx(
        [centred.params[0], centred.bse[0]]
    )
