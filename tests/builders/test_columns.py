"""Columns that are not what they seem. Expected values: NumPy's least squares, and counting."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pm_mle as mle
from tests.support import least_squares

ROWS = 24
LIBRARIES = [dict, pd.DataFrame, pl.DataFrame, pa.table]


@pytest.fixture
def y(rng):
    return rng.normal(size=ROWS)


def column(values):
    return [values[row % len(values)] for row in range(ROWS)]


@pytest.mark.parametrize("table", LIBRARIES)
@pytest.mark.parametrize("formula", ["y ~ v", "y ~ I(v)", "y ~ log(v)", "v ~ y"])
def test_a_stray_cell_among_numbers_is_named(table, formula, y):
    data = table({"y": y, "v": column(["1.5", "2", "n.d.", "4"])})
    with pytest.raises(mle.DataError, match=r"'v' is mostly numbers, but row 2 has .*'n\.d\.'"):
        mle.gaussian(formula, data)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3"],
        ["1,5", "2,5", "3,25"],
        ["1", "2", "3+"],
        ["10%", "20%"],
        ["$1,200", "$900"],
        ["<0.5", "<0.5", "<0.5", "0.7"],
        ["n.d.", "n.d.", "n.d.", "0.7", "0.9", "n.d."],
        [1.5, 2, "n.d."],
        ["1", "2", "n.d.", "n.d.", "BLQ", "BLQ"],
        [f"{kilos} kg" for kilos in range(60, 74)],
    ],
)
def test_numbers_as_text_are_levels_only_in_c(values, y):
    data = pd.DataFrame({"y": y, "v": column(values)})
    with pytest.raises(mle.DataError, match=r"'v' .* write C\(v\)"):
        mle.gaussian("y ~ v", data)
    means = data.groupby("v", sort=False).y.transform("mean")
    np.testing.assert_allclose(mle.fit(mle.gaussian("y ~ C(v)", data)).predict().estimate, means)


def test_the_row_is_the_users_own_after_others_are_dropped(y):
    data = pd.DataFrame({"y": y, "v": column(["1", "2", "3", "?"])}, index=range(100, 124))
    data.loc[100, "y"] = np.nan
    with pytest.raises(mle.DataError, match="row 103"):
        mle.gaussian("y ~ v", data)


def test_a_stray_cell_is_not_a_failure():
    with pytest.raises(mle.DataError, match="row 2 has the text 'lost'"):
        mle.bernoulli("y ~ 1", {"y": ["0", "1", "lost", "1"]}, success="1")


@pytest.mark.parametrize(
    "values",
    [
        ["18-25", "26-40", "41-65", "65+"],
        ["10 mg", "20 mg", "placebo"],
        ["1st", "2nd", "3rd"],
        ["T1", "T2", "T10"],
        ["2019/20", "2020/21"],
        ["AA", "Aa", "aa"],
        ["+", "-"],
        ["inf", "nan", "sup"],
        ["0", "low", "high"],
    ],
)
def test_ordinary_levels_raise_no_alarm(values, y):
    assert mle.fit(mle.gaussian("y ~ v", {"y": y, "v": column(values)})).n_params == len(values) + 1


@pytest.mark.parametrize(
    "declare",
    [
        pd.Categorical,
        lambda values: pl.Series(values, dtype=pl.Categorical),
        lambda values: pa.chunked_array([pa.array(values).dictionary_encode()]),
    ],
)
def test_a_categorical_type_says_that_numbers_are_levels(declare, y):
    fit = mle.fit(mle.gaussian("y ~ v", {"y": y, "v": declare(column(["1", "2", "3"]))}))
    assert list(fit.params.index) == ["Intercept", "v[T.2]", "v[T.3]", "sigma"]


@pytest.mark.parametrize(
    "formula", ["y ~ v", "y ~ C(v)", "y ~ C(v, Treatment('b'))", "y ~ I(v == 'New York')"]
)
@pytest.mark.parametrize(
    "twin", ["New york", "New York ", "New\xa0York", "NewYork", "Ｎｅｗ Ｙｏｒｋ"]
)
def test_levels_that_differ_in_case_or_spacing(formula, twin, y):
    with pytest.raises(mle.DataError, match=r"'New York' \(row 0\)") as error:
        mle.gaussian(formula, {"y": y, "v": column(["New York", "b", twin])})
    assert f"{twin!r} (row 2)" in str(error.value)


@pytest.mark.parametrize("formula", ["y ~ v", "y ~ factor(v)", "y ~ (1 | v)"])
@pytest.mark.parametrize(
    "twins", [("é", "e\u0301"), ("AA", "ＡＡ"), ("ﾃｽﾄ", "テスト"), ("µg", "μg")]
)
def test_levels_that_differ_in_unicode_form(formula, twins, y):
    with pytest.raises(mle.DataError, match="Unicode form"):
        mle.gaussian(formula, {"y": y, "v": column([*twins, "aa"])})


def test_answers_in_any_unicode_form_are_one_answer():
    fit = mle.fit(mle.bernoulli("y ~ 1", {"y": ["yes", "ｙｅｓ", "ＮＯ"]}))
    assert fit.params["Intercept"] == pytest.approx(np.log(2))


def test_listed_levels_may_differ_in_case(y):
    model = mle.gaussian("y ~ C(v, levels=['a', 'A'])", {"y": y, "v": column("aA")})
    assert mle.fit(model).params.iloc[1] == pytest.approx(y[1::2].mean() - y[::2].mean())


@pytest.mark.parametrize("formula", ["y ~ name", "y ~ C(name)", "y ~ C(x)"])
def test_a_level_for_nearly_every_row(formula, y):
    data = {"y": y, "x": y**2, "name": column([f"p{row}" for row in range(ROWS - 1)])}
    with pytest.raises(mle.DataError, match=r"has 2[34] levels in 24 rows"):
        mle.gaussian(formula, data)


def test_pairs_and_saturated_tables_are_ordinary(y):
    pairs = {"y": y, "pair": column([f"p{row}" for row in range(ROWS // 2)])}
    assert mle.fit(mle.gaussian("y ~ pair", pairs)).n_params == 13
    states = {"y": y, "hits": np.arange(1, 25), "state": [f"s{row:02}" for row in range(ROWS)]}
    counts = mle.fit(mle.bernoulli("hits ~ state", states, trials=50))
    np.testing.assert_allclose(counts.predict().estimate, states["hits"] / 50)
    np.testing.assert_allclose(mle.fit(mle.gaussian("y ~ 0 + state", states, sigma=1)).params, y)


WHOLE = [1, 0, 3, None, 100, 2]
FLAGS = [True, False, None, True, False]
TYPED = [
    *(pd.array(column(WHOLE), dtype=kind) for kind in ("Int8", "UInt8", "UInt64", "Float32")),
    *(pd.array(column(WHOLE), dtype=f"{kind}[pyarrow]") for kind in ("int8", "float32")),
    *(pl.Series(column(WHOLE), dtype=kind) for kind in (pl.Int8, pl.UInt64, pl.Float32)),
    *(pa.chunked_array([column(WHOLE)], kind) for kind in (pa.int8(), pa.uint16(), pa.float32())),
    *(np.array(column([1, 0, 100]), dtype=kind) for kind in ("int8", "uint8", "float32")),
    pd.array(column(FLAGS), dtype="boolean"),
    pd.array(column(FLAGS), dtype="bool[pyarrow]"),
    pd.Series(column(FLAGS), dtype=object),
    pl.Series(column(FLAGS)),
    pa.chunked_array([column(FLAGS)]),
    np.array(column([True, False])),
    pa.chunked_array([column([decimal.Decimal(1), None, decimal.Decimal("2.5")])]),
    pd.Series(column([decimal.Decimal(1), None, decimal.Decimal("2.5")])),
]


@pytest.mark.parametrize("values", TYPED, ids=lambda v: str(getattr(v, "dtype", "") or v.type))
def test_every_numeric_type_is_fitted_in_double_precision(values, y):
    listed = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
    x = np.array([np.nan if pd.isna(value) else float(value) for value in listed])
    kept = ~np.isnan(x)
    expected = least_squares([np.ones(kept.sum()), np.exp(-x[kept] * x[kept] / 7)], y[kept])
    for formula, params in (
        ("y ~ exp(-v * v / 7)", None),
        ("y ~ a + b * exp(-v * v / 7)", {"a": 0, "b": 0}),
    ):
        fit = mle.fit(mle.gaussian(formula, {"y": y, "v": values}, params=params))
        np.testing.assert_allclose(fit.params[:2], expected, rtol=1e-10)
    assert mle.fit(mle.gaussian("y ~ C(v)", {"y": y, "v": values})).n_params == len({*x[kept]}) + 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)], "dates"),
        ([{"a": 1}, {"a": 2}], "one number or label"),
    ],
)
def test_objects_that_are_not_labels(values, message, y):
    with pytest.raises(mle.DataError, match=message):
        mle.gaussian("y ~ v", pd.DataFrame({"y": y, "v": column(values)}))


@pytest.mark.parametrize("name", ["pre-post", "dose (mg)", "body mass"])
def test_a_name_with_signs_needs_backticks(name, y):
    with pytest.raises(mle.FormulaError, match="in backticks"):
        mle.gaussian(f"y ~ {name}", {"y": y, name: y**2})


@pytest.mark.parametrize("fitted", [[False, True], [0, 1], [0.0, 1.0], [0.5, 1.0]])
@pytest.mark.parametrize("new", [True, 1, 1.0])
def test_a_level_is_the_same_in_any_numeric_type(fitted, new, y):
    fit = mle.fit(mle.gaussian("y ~ C(v)", {"y": y, "v": column(fitted)}))
    assert fit.predict({"v": [new]}).estimate[0] == pytest.approx(y[1::2].mean())


def test_a_categorical_of_numbers_is_predicted_from_plain_numbers(y):
    fit = mle.fit(mle.gaussian("y ~ v", {"y": y, "v": pd.Categorical(column([3, 5]))}))
    assert fit.predict({"v": [5.0]}).estimate[0] == pytest.approx(y[1::2].mean())
