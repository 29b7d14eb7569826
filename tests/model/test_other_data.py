"""Fits and predictions on other rows. Expected values: NumPy's least squares."""

import gc
import weakref

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply

import pm_mle as mle
from tests.support import finding, least_squares


@pytest.fixture
def tables(rng):
    return [
        pd.DataFrame(
            {
                "x": rng.normal(size=rows),
                "y": rng.normal(size=rows),
                "g": rng.choice(list("abc"), rows),
            }
        )
        for rows in (30, 45)
    ]


def line(table, *, data=pm.Data, centred=False):
    with pm.Model(coords={"row": table.index}) as model:
        x = data("x", table.x, dims="row")
        mean = pm.Flat("a") + pm.Flat("b") * ((x - x.mean()) / x.std() if centred else x)
        pm.Normal(
            "obs", mean, pm.HalfNormal("s"), observed=pm.Data("y", table.y, dims="row"), dims="row"
        )
    return model


def coefficients(table):
    return least_squares([np.ones(len(table)), table.x], table.y)


@pytest.mark.parametrize("build", [line, lambda table: mle.gaussian("y ~ x", table)])
def test_other_rows_leave_the_model_alone(build, tables):
    old, new = tables
    new.loc[4, "x"] = np.nan
    model = build(old)
    fit = mle.fit(model, data=new)
    np.testing.assert_allclose(fit.params[:2], coefficients(new.dropna()))
    assert (fit.nobs, len(fit.predict())) == (44, 44)
    assert "1 in 'x'" in finding(fit, "rows_dropped").message
    np.testing.assert_allclose(mle.fit(model).params[:2], coefficients(old))


def test_set_data_changes_later_fits_only(tables):
    old, new = tables
    model = line(old)
    fit = mle.fit(model)
    pm.set_data({"x": new.x, "y": new.y}, model, coords={"row": new.index})
    a, b = coefficients(old)
    np.testing.assert_allclose(fit.predict()["estimate"], a + b * old.x)
    assert fit.loglik_at(fit.params) == pytest.approx(fit.loglik)
    assert fit.to_datatree()["observed_data"]["obs"].size == 30
    np.testing.assert_allclose(mle.fit(model).params[:2], coefficients(new))


def test_a_formula_keeps_its_levels_and_centres(tables):
    old, new = tables
    model = mle.gaussian("y ~ center(x) + g", old)
    design = np.column_stack([np.ones(45), new.x - old.x.mean(), new.g == "b", new.g == "c"])
    np.testing.assert_allclose(mle.fit(model, data=new).params[:4], least_squares([design], new.y))
    fit, only_c = mle.fit(model), new.g == "c"
    predicted = fit.predict(new.loc[only_c, ["x", "g"]])["estimate"]
    assert predicted.index.equals(new.index[only_c])
    np.testing.assert_allclose(predicted, design[only_c] @ fit.params[:4])


def test_a_summary_in_the_graph_keeps_its_fitted_value(tables):
    a, b = coefficients(tables[0])
    predicted = mle.fit(line(tables[0], centred=True)).predict({"x": [5.0, np.nan, 6.0]})
    np.testing.assert_allclose(predicted["estimate"], [a + 5 * b, np.nan, a + 6 * b])


def test_a_mean_without_covariates_is_predicted_for_every_row():
    fit = mle.fit(mle.gaussian("y ~ 1", {"y": [1, 2, 6]}))
    assert list(fit.predict({"other": [0, 0]})["estimate"]) == pytest.approx([3, 3])


def test_rows_that_are_all_incomplete_are_predicted_as_nan(tables):
    fit = mle.fit(mle.gaussian("y ~ x + g", tables[0]))
    assert fit.predict({"x": [np.nan], "g": ["a"]}).isna().all(axis=None)


@pytest.mark.parametrize(
    "constant", [lambda name, x, dims: x.to_numpy(), lambda name, x, dims: pt.arange(30)]
)
def test_a_constant_is_never_paired_with_new_rows(constant, tables):
    model = line(tables[0], data=constant)
    with pytest.raises(mle.DataError, match="constant of 30 rows"):
        mle.fit(model, data=tables[1][:30])
    with pytest.raises(mle.DataError, match="constant of 30 rows"):
        mle.fit(model).predict(tables[1][:30])


@pytest.mark.parametrize(
    ("formula", "new", "message"),
    [
        ("y ~ g", {"g": ["a", "z"]}, "'g' may hold only.*row 1 has 'z'"),
        ("y ~ C(g, Sum)", {"g": ["z"]}, "'g' may hold only"),
        ("y ~ x", {"x": ["one"]}, "'x' must hold numbers"),
        ("y ~ x + g", {"x": ["one"], "g": ["a"]}, "'x' must hold numbers"),
        ("y ~ x", {"z": [1]}, "no column 'x'"),
        (None, {"z": [1]}, "lack 'x'"),
    ],
)
def test_bad_new_rows(formula, new, message, tables):
    fit = mle.fit(mle.gaussian(formula, tables[0]) if formula else line(tables[0]))
    with pytest.raises(mle.DataError, match=message):
        fit.predict(new)


def test_a_group_index_out_of_range():
    with pm.Model():
        pm.Normal("y", pm.Flat("a", shape=2)[pm.Data("g", [0, 0, 1])], 1, observed=[1, 2, 3])
        fit = mle.fit()
    assert list(fit.predict({"g": [1, 0]})["estimate"]) == pytest.approx([3, 1.5])
    for index in (2, 0.5, -1):
        with pytest.raises(mle.DataError):
            fit.predict({"g": [index]})


def test_a_term_that_looks_at_other_rows_is_never_recomputed_on_new_ones(tables):
    old = tables[0]
    fit = mle.fit(
        mle.gaussian(
            lambda x, a, b: a + b * (x - x.mean()), old, response="y", params={"a": 0, "b": 0}
        )
    )
    np.testing.assert_allclose(fit.predict(old[:3]), fit.predict()[:3])
    for term in ("I(x - x.mean())", "I(x / x.max())", "I(x > np.median(x))"):
        with pytest.raises(mle.FormulaError, match="other rows"):
            mle.fit(mle.gaussian(f"y ~ {term}", old)).predict(old[:3])


@pytest.mark.parametrize("family", ["Normal", "StudentT"])
def test_a_refit_reads_no_graph_and_equals_a_fresh_fit(family, rng, monkeypatch):
    def build(x, y):
        with pm.Model() as model:
            mean = pm.Flat("a") * pm.math.exp(pm.Data("rate", 1.0) * pm.Data("x", x))
            options = {"nu": 4} if family == "StudentT" else {}
            getattr(pm, family)(
                "obs", mu=mean, sigma=pm.HalfFlat("s"), observed=pm.Data("y", y), **options
            )
        return model

    first, second = (dict(zip("xy", rng.normal(size=(2, n)), strict=True)) for n in (20, 35))
    model, expected = build(**first), mle.fit(build(**second))
    earlier = mle.fit(model, data=first)
    with monkeypatch.context() as patch:
        patch.setattr(Apply, "__init__", None)
        np.testing.assert_array_equal(mle.fit(model, data=second).params, expected.params)
    np.testing.assert_array_equal(earlier.params, mle.fit(model).params)
    assert mle.fit(model, data=second, fixed={"a": 3}).params["a"] == 3
    pm.set_data({"rate": 0.0}, model)
    level = mle.fit(build(0 * second["x"], second["y"]))
    np.testing.assert_allclose(mle.fit(model, data=second).params, level.params)
    with model:
        pm.Normal("more", model["a"], 1e-3, observed=7.0)
    assert mle.fit(model, data=second).params["a"] == pytest.approx(7, abs=1e-3)


def test_a_refit_keeps_no_model_alive():
    model = mle.gaussian("y ~ 1", {"y": [1.0, 2, 4]})
    mle.fit(model, data={"y": [3.0, 5, 6]})
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
