"""Separation in every family that can have it. A limit is the fit of the other rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import pm_mle as mle
from tests.support import finding, kinds, quiet_fit


@pytest.fixture
def table(rng):
    data = pd.DataFrame({"x": rng.normal(size=150), "g": list("abc") * 50})
    eta = 1 + data.x / 2
    data["count"] = rng.negative_binomial(2, 2 / (2 + np.exp(eta))) * (data.g != "c")
    data["time"] = np.exp(eta) * rng.weibull(2, 150)
    data["grade"] = np.digitize(eta + rng.logistic(size=150), [0.3, 1.7])
    return data


def assert_is_the_rest(fit, rest, runaway):
    assert finding(fit, "separation").parameters == tuple(runaway)
    assert dict(fit.params[list(runaway)]) == runaway
    np.testing.assert_allclose(fit.params[rest.params.index], rest.params, 1e-7)
    np.testing.assert_allclose(fit.std_errors[rest.params.index], rest.std_errors, 1e-6)
    assert fit.loglik == pytest.approx(rest.loglik)


@pytest.mark.parametrize("family", ["poisson", "negativebinomial", "zero_inflated_poisson"])
def test_a_level_of_all_zeros(family, table):
    fit, rest = (
        quiet_fit(mle.regression("count ~ x + g", rows, family=family))
        for rows in (table, table[table.g != "c"])
    )
    assert_is_the_rest(fit, rest, {"g[T.c]": -np.inf})
    assert (fit.predict().estimate[table.g == "c"] == 0).all()
    assert not fit.simulate(3)[table.g == "c"].to_numpy().any()
    low, high = fit.confint("g[T.c]").iloc[0]
    assert (low, np.isfinite(high)) == (-np.inf, True)
    np.testing.assert_allclose(fit.confint("x"), rest.confint("x"), 1e-5)


def test_a_level_of_zeros_beside_counts_that_need_no_dispersion(table):
    table["count"] = (2 + (table.x > 0)) * (table.g != "c")
    fit = quiet_fit(mle.regression("count ~ x + g", table, family="negativebinomial"))
    peer = smf.poisson("count ~ x + g", table[table.g != "c"]).fit(disp=0)
    assert list(fit.params[["g[T.c]", "alpha"]]) == [-np.inf, np.inf]
    np.testing.assert_allclose(fit.params[peer.params.index], peer.params, atol=1e-6)
    np.testing.assert_allclose(fit.std_errors[peer.params.index], peer.bse, 1e-5)
    np.testing.assert_allclose(
        fit.predict().estimate[peer.model.data.row_labels], peer.predict(), 1e-6
    )


@pytest.mark.parametrize("family", ["weibull", "lognormal", "gaussian", "gamma"])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_group_that_is_all_censored(family, side, table):
    table["c"] = side * ((table.g == "b") | (np.arange(150) % 7 == 0))
    fit, rest = (
        quiet_fit(mle.regression("time ~ x + g", rows, family=family, censored="c"))
        for rows in (table, table[table.g != "b"])
    )
    assert_is_the_rest(fit, rest, {"g[T.b]": side * np.inf})


@pytest.mark.parametrize("empty", [0, 3])
def test_an_empty_level_at_the_end_of_a_scale(empty, table):
    codes = table.grade + (empty == 0)
    table["y"] = pd.Categorical.from_codes(codes, list("pqrs"), ordered=True)
    fit = quiet_fit(mle.regression("y ~ x", table, family="cumulative"))
    rest = mle.fit(
        mle.regression(
            "y ~ x", table.assign(y=table.y.cat.remove_unused_categories()), family="cumulative"
        )
    )
    assert_is_the_rest(
        fit, rest, {"threshold[r|s]": np.inf} if empty else {"threshold[p|q]": -np.inf}
    )
    expected = rest.predict().reindex(columns=list("pqrs"), fill_value=0.0)
    pd.testing.assert_frame_equal(fit.predict(table), expected)


def test_an_empty_level_in_the_middle_of_a_scale(table):
    codes = table.grade + (table.grade > 0)
    table["y"] = pd.Categorical.from_codes(codes, list("pqrs"), ordered=True)
    fit = quiet_fit(mle.regression("y ~ x", table, family="cumulative"))
    rest = mle.fit(mle.regression("grade ~ x", table, family="cumulative"))
    assert kinds(fit) == ["boundary"]
    np.testing.assert_allclose(fit.params, rest.params.iloc[[0, 1, 1, 2]], 1e-7)
    assert not fit.predict()["q"].any()


def test_a_level_that_one_group_never_has(table):
    table.loc[(table.g == "c") & (table.grade == 2), "grade"] = 1
    fit = quiet_fit(mle.regression("grade ~ g", table, family="categorical"))
    assert finding(fit, "separation").parameters == ("g[T.c][2]",)
    # With one factor, the fitted probabilities are the shares.
    shares = pd.crosstab(table.g, table.grade, normalize="index")
    for rows in (fit.predict()[:3], fit.predict({"g": list("abc")})):
        np.testing.assert_allclose(rows, shares, atol=1e-10)
    assert fit.loglik == pytest.approx(
        np.log(shares.stack()[zip(table.g, table.grade, strict=True)]).sum()
    )


def has_a_direction(x, y, family):
    """By a linear program on the rows' own constraints, written out here."""
    design, rows = np.column_stack([np.ones(len(x)), x]), []
    for own, level in zip(design, y, strict=True):
        if family == "categorical":
            rows += [np.outer(np.eye(3)[level] - np.eye(3)[k], own)[1:].ravel() for k in range(3)]
        else:
            edges = [(1, level)] * (level < 2) + [(-1, level - 1)] * (level > 0)
            rows += [side * np.r_[-own[1:], np.eye(2)[k]] for side, k in edges]
    matrix = np.array(rows)
    return -linprog(-matrix.sum(axis=0), -matrix, np.zeros(len(rows)), bounds=(-1, 1)).fun > 1e-9


@settings(max_examples=30)
@given(st.sampled_from(["categorical", "cumulative"]), st.integers(0, 2**32))
def test_small_tables_agree_with_a_linear_program(family, seed):
    rng = np.random.default_rng(seed)
    x = np.r_[np.eye(3)[:, :2], rng.integers(0, 3, (rng.integers(3, 9), 2))]
    y = np.r_[0:3, np.digitize(x[3:, 0] + rng.normal(0, 0.5, len(x) - 3), [0.5, 1.5])]
    fit = quiet_fit(
        mle.regression("y ~ a + b", {"a": x[:, 0], "b": x[:, 1], "y": y}, family=family)
    )
    assert ("separation" in kinds(fit)) == has_a_direction(x, y.tolist(), family)
    assert "not_converged" not in kinds(fit)
    own = fit.predict().to_numpy()[np.arange(len(y)), y]
    assert np.log(own).sum() == pytest.approx(fit.loglik, abs=1e-8)


def test_a_term_in_f_and_in_the_thresholds_is_not_identified(table):
    fit = quiet_fit(mle.regression("grade ~ x + g", table, family="cumulative", threshold="~ x"))
    rest = mle.fit(mle.regression("grade ~ g", table, family="cumulative", threshold="~ x"))
    assert kinds(fit) == ["not_identified"]
    assert list(fit.params.index[fit.params.isna()]) == ["x", *rest.params.index[-2:]]
    np.testing.assert_allclose(fit.std_errors.dropna(), rest.std_errors[:-2], 1e-6)


@pytest.mark.parametrize("rows", [60, 150])
def test_odds_with_no_baseline_are_not_identified(rows, table):
    """Against statsmodels, which takes the first level for the baseline."""
    x, y = table.x.to_numpy()[:rows], table.grade[:rows]
    with pm.Model():
        logits = pm.Flat("a", shape=3) + x[:, None] * pm.Flat("b", shape=3)
        pm.Categorical("y", logit_p=logits, observed=y)
        fit = quiet_fit()
    peer = smf.mnlogit("grade ~ x", table[:rows]).fit(disp=0)
    assert (kinds(fit), fit.n_params, fit.params.isna().all()) == (["not_identified"], 4, True)
    np.testing.assert_allclose(fit.predict(), peer.predict(), 1e-7)
    slope = fit.derived(lambda b: b[2] - b[0], method="delta").iloc[0]
    assert list(slope[:2]) == pytest.approx([peer.params.iloc[1, 1], peer.bse.iloc[1, 1]])
