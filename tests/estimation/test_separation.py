"""Separation. Expected values: closed forms, statsmodels, and HiGHS on the textbook program."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit, logit

import pm_mle as mle
from tests.support import finding, kinds, quiet_fit

C1 = {"x": [0, 0, 2, 1], "y": [1, 1, 0, 0]}
C2 = {"x": np.repeat([0, 1], 10), "y": np.r_[np.arange(10) % 2, np.ones(10)]}


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_complete_separation_gives_infinite_estimates(link):
    fit = quiet_fit(mle.bernoulli("y ~ x", C1, link=link))
    assert (kinds(fit), fit.converged, fit.loglik, fit.loss) == (["separation"], False, 0, 0)
    assert finding(fit, "separation").parameters == ("Intercept", "x")
    assert list(fit.params) == [np.inf, -np.inf]
    assert fit.std_errors.isna().all()
    assert list(fit.predict()["estimate"]) == C1["y"]
    np.testing.assert_array_equal(fit.predict({"x": [-1, 0.5, 3]})["estimate"], [1, np.nan, 0])


@pytest.mark.parametrize("grouped", [False, True])
def test_quasi_complete_separation_leaves_the_intercept_finite(grouped):
    model = (
        mle.bernoulli("y ~ x", {"x": [0, 1], "y": [5, 10]}, trials=10)
        if grouped
        else mle.bernoulli("y ~ x", C2)
    )
    fit = quiet_fit(model)
    assert finding(fit, "separation").parameters == ("x",)
    assert list(fit.params) == pytest.approx([0, np.inf])
    assert fit.std_errors["Intercept"] == pytest.approx(np.sqrt(0.4))
    assert list(fit.predict({"x": [0, 1]})["estimate"]) == pytest.approx([0.5, 1])
    # Firth's penalty adds a half to each cell of a 2 × 2 table.
    assert mle.fit(model, penalty="firth").params["x"] == pytest.approx(np.log(21))


def test_separation_by_a_sum_alone_is_found(rng):
    x1, x2 = rng.normal(size=(2, 200))
    fit = quiet_fit(mle.bernoulli("y ~ x1 + x2", {"x1": x1, "x2": x2, "y": x1 + x2 > 0}))
    assert kinds(fit) == ["separation"]
    assert list(fit.params[1:]) == [np.inf, np.inf]


def test_separation_by_three_rows_in_a_million_is_found(rng):
    x1 = rng.normal(size=1_000_000)
    x2, y = -x1, rng.random(1_000_000) < expit(0.5 + x1)
    odd = [17, 400_003, 999_001]
    x2[odd] += [0.5, 1, 0.01]
    y[odd] = True
    fit = quiet_fit(mle.bernoulli("y ~ x1 + x2", {"x1": x1, "x2": x2, "y": y}))
    assert finding(fit, "separation").parameters == ("x1", "x2")
    assert "3 of 1,000,000 rows" in finding(fit, "separation").message
    peer = sm.Logit(np.delete(y, odd), sm.add_constant(np.delete(x1, odd))).fit(disp=0)
    assert list(fit.params) == pytest.approx([peer.params[0], np.inf, np.inf])
    assert fit.std_errors["Intercept"] == pytest.approx(peer.bse[0])


def test_an_overlap_of_one_pair_gives_a_finite_estimate():
    x = np.arange(40)
    y = (x >= 20) ^ np.isin(x, [19, 20])
    row = mle.fit(mle.bernoulli("y ~ x", {"x": x, "y": y})).summary().loc["x"]
    assert (row.estimate, row.std_error) == pytest.approx((1.3101, 0.827), abs=5e-4)


def test_a_bound_can_block_the_way_out():
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Uniform("b", -5, 5) * C2["x"], observed=C2["y"])
        fit = quiet_fit()
    assert (kinds(fit), fit.params["b"]) == (["boundary"], 5)


def test_separation_and_redundancy_together():
    fit = quiet_fit(mle.bernoulli("y ~ x + z + I(2 * z)", C2 | {"z": np.arange(20) % 3}))
    assert kinds(fit) == ["separation", "not_identified"]
    assert finding(fit, "separation").parameters == ("x",)
    assert finding(fit, "not_identified").parameters == ("z", "I(2 * z)")
    assert (fit.params["x"], fit.n_params) == (np.inf, 3)


def test_a_nonlinear_probability():
    x = np.linspace(0, 4, 20)
    model = mle.bernoulli(
        "y ~ b * (x - c)", {"x": x, "y": x > 2}, params={"b": 1, "c": 1}, link="logit"
    )
    fit = quiet_fit(model)
    assert (kinds(fit), fit.params["b"]) == (["separation"], np.inf)
    assert fit.std_errors.isna().all()
    assert fit.loglik == pytest.approx(0, abs=1e-8)


def test_a_nonlinear_probability_keeps_its_finite_estimates():
    with pm.Model():
        pm.Bernoulli("y", logit_p=pm.Flat("a") + pt.sinh(pm.Flat("b")) * C2["x"], observed=C2["y"])
        fit = quiet_fit()
    assert finding(fit, "separation").parameters == ("b",)
    assert list(fit.params) == pytest.approx([0, np.inf], abs=1e-8)
    assert fit.std_errors["a"] == pytest.approx(np.sqrt(0.4))


def test_the_log_link_separates_only_downwards():
    data = {"g": list("aaaabbbb"), "y": [0, 1, 0, 0, 0, 0, 0, 0]}
    fit = quiet_fit(mle.bernoulli("y ~ g", data, link="log"))
    assert list(fit.params) == pytest.approx([np.log(0.25), -np.inf])


@st.composite
def small_designs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows, columns = draw(st.integers(3, 25)), draw(st.integers(1, 4))
    x = (
        rng.integers(-1, 3, (rows, columns)) * 1.0
        if draw(st.booleans())
        else rng.normal(size=(rows, columns))
    )
    return rng, x, rng.random(rows) < expit(x @ rng.normal(0, 2, columns))


def fit_design(x, y, link="logit"):
    columns = {f"x{index}": column for index, column in enumerate(x.T)}
    return quiet_fit(mle.bernoulli(f"y ~ {' + '.join(columns)}", columns | {"y": y}, link=link))


@settings(max_examples=300)
@given(small_designs(), st.sampled_from(["logit", "probit", "cloglog"]))
def test_agrees_with_an_independent_linear_program(design, link):
    _, x, y = design
    signed = np.column_stack([np.ones(len(y)), x]) * (2 * y - 1)[:, None]
    rows, columns = signed.shape
    # Maximise the number of rows with a positive margin, subject to none having a negative one.
    program = linprog(
        np.r_[np.zeros(columns), -np.ones(rows)],
        np.hstack([-signed, np.eye(rows)]),
        np.zeros(rows),
        bounds=[(None, None)] * columns + [(0, 1)] * rows,
    )
    separated = program.x[columns:] > 0.5
    fit = fit_design(x, y, link)
    assert set(kinds(fit)) - {"not_identified"} == ({"separation"} if separated.any() else set())
    np.testing.assert_array_equal(np.isinf(fit.predict(scale="link")["estimate"]), separated)
    assert fit.n_params == np.linalg.matrix_rank(signed)
    # A coefficient is +inf just if it is positive in every direction that separates those rows.
    for index, value in enumerate(fit.params if separated.any() else []):
        for sign in (1, -1):
            bounds = [
                ((None, 0), (0, None))[sign < 0] if i == index else (None, None)
                for i in range(columns)
            ]
            avoidable = linprog(np.zeros(columns), -signed, -1.0 * separated, bounds=bounds).success
            assert (value == sign * np.inf) == (not avoidable)


@settings(max_examples=100)
@given(small_designs())
def test_units_and_row_order_change_no_finding(design):
    rng, x, y = design
    order, units = rng.permutation(len(y)), 10.0 ** rng.integers(-6, 7, x.shape[1])
    plain, changed = fit_design(x, y), fit_design(x[order] * units, y[order])
    assert [(f.kind, f.parameters) for f in changed.findings] == [
        (f.kind, f.parameters) for f in plain.findings
    ]
    np.testing.assert_allclose(changed.params * np.r_[1, units], plain.params, rtol=1e-6, atol=1e-8)


def test_a_response_of_one_value():
    assert quiet_fit(mle.bernoulli("y ~ 1", {"y": [0, 0, 0]})).params["Intercept"] == -np.inf
    firth = mle.fit(mle.bernoulli("y ~ 1", {"y": [0, 0, 0]}), penalty="firth")
    assert firth.params["Intercept"] == pytest.approx(logit(0.5 / 4))


def test_the_empty_levels_of_a_large_factor(rng):
    group, x = rng.integers(0, 120, 3000), rng.normal(size=3000)
    y = rng.random(3000) < expit(x - 2.5)
    empty = np.bincount(group, y) == 0
    fit = quiet_fit(mle.bernoulli("y ~ 0 + C(g) + x", {"g": group, "x": x, "y": y}))
    assert empty.any()
    np.testing.assert_array_equal(fit.params[:-1] == -np.inf, empty)


@settings(max_examples=60)
@given(small_designs(), st.sampled_from(["logit", "cloglog"]))
def test_an_interval_is_open_just_where_the_estimate_may_run(design, link):
    fit = fit_design(*design[1:], link)
    ends, values = fit.confint(), fit.params
    assert ends.notna().all(axis=None)
    np.testing.assert_array_equal(ends.conf_low == -np.inf, values.isna() | (values == -np.inf))
    np.testing.assert_array_equal(ends.conf_high == np.inf, values.isna() | (values == np.inf))
