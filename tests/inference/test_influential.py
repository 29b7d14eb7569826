"""Rows that are far outside the rest. Fits without them come from NumPy's least squares."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import pm_mle as mle
from pm_mle.inference.influence.outliers import Hats, count_far, extremes, far_residuals
from tests.support import finding, kinds, quiet_fit


@pytest.fixture
def shops(rng):
    area = rng.uniform(20, 90, 24)
    return pd.DataFrame({"area": area, "sales": 300 + 12 * area + rng.normal(0, 15, 24)})


def changed(table, rows, column, values):
    table = table.copy()
    table.loc[rows, column] = values
    return table


@pytest.mark.parametrize(
    ("spoil", "rows"),
    [
        (lambda d: pd.concat([d, d.sum().to_frame().T], ignore_index=True), (24,)),
        (lambda d: changed(d, 3, "sales", -9999), (3,)),
        (lambda d: changed(d, 3, "area", -999), (3,)),
        (lambda d: changed(d, [2, 9, 20], "area", -999), (2, 9, 20)),
        (lambda d: changed(d, [1, 5, 6, 7, 8, 11], "sales", -99999), (1, 5, 6, 7, 8, 11)),
        (lambda d: changed(d, list(range(9)), "area", 999), tuple(range(9))),
        (lambda d: changed(d, 7, "sales", d.sales[7] * 10), (7,)),
        (lambda d: changed(d, [7, 8], "sales", d.sales[[7, 8]] / 10), (7, 8)),
    ],
)
def test_totals_codes_and_slipped_points_are_named(shops, spoil, rows):
    assert mle.fit(mle.gaussian("sales ~ area", shops)).findings == ()
    assert (
        finding(quiet_fit(mle.gaussian("sales ~ area", spoil(shops))), "influential_row").rows
        == rows
    )


def test_rows_go_by_their_labels_and_the_fit_without_them_is_given(shops):
    table = changed(changed(shops, 9, "area", -999), 2, "sales", np.nan).rename("s{}".format)
    found = finding(quiet_fit(mle.gaussian("sales ~ area", table)), "influential_row")
    rest = table.drop(["s2", "s9"])
    assert found.rows == (9,)
    assert "Row 's9' is far outside the rest: 'area' is -999" in found.message
    assert f"'area' is {np.polyfit(rest.area, rest.sales, 1)[0]:.5g} ±" in found.message


def test_a_total_on_the_line_is_named_for_shrinking_the_error(rng):
    x = rng.uniform(5, 15, 20)
    y = 3 * x + rng.normal(0, 1, 20)
    fit = quiet_fit(mle.gaussian("y ~ 0 + x", {"x": np.r_[x, x.sum()], "y": np.r_[y, y.sum()]}))
    assert finding(fit, "influential_row").parameters == ("x",)


def poisson(x, y):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * x), observed=y)
    return model


MODELS = {
    "logistic": lambda d: mle.bernoulli("hit ~ x", d),
    "curve": lambda d: mle.gaussian("y ~ a + b * tanh(x / 9)", d, params={"a": 1, "b": 1}),
    "modelled σ": lambda d: mle.gaussian("y ~ x", d, sigma="~ z"),
    "groups": lambda d: mle.gaussian("y ~ x + (1 | g)", d),
    "counts": lambda d: poisson(d.x.to_numpy(), d["count"].to_numpy()),
}


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [
        ("logistic", "x", -999),
        ("curve", "y", -999),
        ("modelled σ", "x", -999),
        ("groups", "x", -999),
        ("groups", "y", -999),
        ("counts", "x", -999),
        ("counts", "count", 999),
    ],
)
def test_every_path_is_checked(rng, name, column, value):
    x, g = rng.normal(size=150), np.arange(150) % 15
    table = pd.DataFrame({"x": x, "z": rng.normal(size=150), "g": g})
    table["y"] = x + rng.normal(size=15)[g] + rng.normal(size=150)
    table["hit"], table["count"] = rng.random(150) < expit(2 * x), rng.poisson(np.exp(1 + x / 2))
    row = int(np.argmax(x))
    assert mle.fit(MODELS[name](table)).findings == ()
    fit = quiet_fit(MODELS[name](changed(table, row, column, value)))
    assert finding(fit, "influential_row").rows == (row,)


@pytest.mark.parametrize(("column", "value"), [("x", -999), ("y", 2500)])
def test_a_large_table_is_checked_in_every_row(rng, column, value):
    x = rng.normal(size=60_000)
    table = pd.DataFrame({"x": x, "y": 500 * x + rng.normal(size=60_000)})
    fit = quiet_fit(mle.gaussian("y ~ x", changed(table, 31_337, column, value)))
    assert finding(fit, "influential_row").rows == (31_337,)


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_dask_frame_is_checked_too(rng, column):
    x = rng.normal(size=20_000)
    table = pd.DataFrame({"x": x, "y": x + rng.normal(size=20_000)})
    table = changed(changed(table, [777, 12_345], column, -999), 3, "y", np.nan)
    whole, parts = (
        finding(quiet_fit(mle.gaussian("y ~ x", rows)), "influential_row")
        for rows in (table, dd.from_pandas(table, npartitions=3))
    )
    assert parts.message == whole.message


def test_far_values_that_the_model_expects_are_no_finding(rng):
    dose = np.repeat(10.0 ** np.arange(-3, 4), 2)
    response = {"dose": dose, "y": 90 * dose / (dose + 150) + rng.normal(0, 1, 14)}
    amount = np.r_[rng.uniform(1, 100, 40), 2000]
    logged = {"x": amount, "y": np.log(amount) + rng.normal(0, 0.3, 41)}
    with pm.Model() as tails:
        pm.Cauchy("y", pm.Flat("m"), pm.HalfFlat("s"), observed=np.r_[rng.standard_cauchy(40), 5e3])
    with pm.Model() as mixture:
        y = np.r_[rng.normal(size=160), rng.normal(200, 1, 40)]
        mu = pm.Normal("mu", [0, 150], 50)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), mu, pm.HalfFlat("s"), observed=y)
    models = [
        mle.gaussian("y ~ top * dose / (dose + k)", response, params={"top": 50, "k": 50}),
        mle.gaussian("y ~ log(x)", logged),
        tails,
        mixture,
    ]
    assert [kinds(quiet_fit(model)) for model in models] == [[]] * 4


@given(st.integers(8, 400), st.integers(0, 2**32))
def test_a_sample_with_no_gap_has_nothing_far(rows, seed):
    values = np.random.default_rng(seed).uniform(1, 3.9, rows)
    assert count_far(np.sort(values)[::-1], rows) == 0
    assert count_far(np.r_[99, np.sort(values)[::-1]], rows + 1) == 1


@given(st.integers(1, 3000), st.integers(1, 5), st.sampled_from("CF"))
def test_extremes_are_numpys(rows, columns, order):
    values = np.random.default_rng(rows).normal(size=(rows, columns)).copy(order)
    np.testing.assert_array_equal(extremes([values]), [values.min(axis=0), values.max(axis=0)])


@given(st.integers(20, 80), st.sets(st.integers(0, 19), max_size=3), st.integers(0, 2**32))
def test_far_residuals_are_those_that_were_planted(rows, planted, seed):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(np.c_[np.ones(rows), rng.uniform(size=rows)])[0]
    y = rng.uniform(-1, 1, rows) + 200 * np.isin(np.arange(rows), list(planted))
    assert (
        set(
            np.flatnonzero(
                far_residuals((y - basis @ (y @ basis))[None], Hats.of(basis[None]), 0.0)
            )
        )
        == planted
    )


def test_a_far_weight_is_named(shops):
    table = changed(shops, 4, "sales", shops.sales[4] + 45).assign(
        w=np.where(shops.index == 4, 99_999, np.arange(24) + 10)
    )
    fit = quiet_fit(mle.gaussian("sales ~ area", table, weights="w"))
    assert finding(fit, "influential_row").rows == (4,)


def test_a_row_far_from_its_own_group_is_named(rng):
    g = np.arange(120) // 8
    y = rng.normal(150, 20, 15)[g] + rng.normal(0, 0.5, 120)
    y[50] -= 30
    fit = quiet_fit(mle.gaussian("y ~ 1 + (1 | g)", {"g": g, "y": y}))
    assert finding(fit, "influential_row").rows == (50,)


def test_a_column_is_far_only_as_the_model_uses_it(rng):
    size = np.r_[np.exp(rng.uniform(-3, 6, 25)), 9000, 12_000, 80_000]
    y = np.log(size) - 4 * (size > 1000) + rng.normal(0, 0.7, 28)
    assert mle.fit(mle.gaussian("y ~ log(size)", {"size": size, "y": y})).findings == ()


def test_a_column_that_fades_to_zero_has_no_far_rows():
    """A B-spline's first values above zero are tiny, and set no scale for the others."""
    column = np.r_[np.linspace(1, 0.05, 20), 1e-7, np.zeros(100)]
    assert count_far(column, len(column)) == 0
    coded = np.r_[np.full(8, 999), np.ones(3), np.zeros(100)]
    assert count_far(coded, len(coded)) == 8
