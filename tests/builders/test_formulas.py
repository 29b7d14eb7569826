"""A formula means what it does in R. Expected values: R 4.2, by tests/data/formulas.R."""

import json

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import pm_mle as mle
from pm_mle.result import estimate_of
from tests.references import ROOT
from tests.support import least_squares, quiet_fit

DATA = pd.read_csv(ROOT / "tests/data/formulas.csv")
WHOLE = DATA.dropna().astype({"b": bool})
R = json.loads((ROOT / "tests/data/formulas.json").read_text())
# What R reads in a way that nobody would mean.
REFUSED = "has no variable|changes nothing|nothing before it|leave a level out|at least one term"


def span(design):
    y = WHOLE.y.to_numpy()
    estimate, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-9)
    return [rank, pytest.approx(np.sum((y - design @ estimate) ** 2), rel=1e-8)]


def test_operators_give_the_columns_that_they_do_in_r():
    data, refusals = WHOLE[["y", "x", "z", "g", "h", "b"]], {}
    for right, expected in R["spans"].items():
        try:
            design = mle.gaussian(f"y ~ {right}", data)["design"].get_value()
        except mle.FormulaError as error:
            refusals[right] = str(error)
        else:
            assert span(design) == expected, right
    assert pd.Series(refusals).str.contains(REFUSED).all()
    # None of the chosen ones, which come first, and few of the random ones.
    assert not refusals.keys() & list(R["spans"])[:29]
    assert len(refusals) == 22


@pytest.mark.parametrize("right", ["(x + z - 1)", "x - (z + 1)", "x %in% g", "0 + b"])
def test_operators_mean_the_same_in_sigma_and_in_a_random_effect(right):
    model = mle.gaussian(f"y ~ ({right} | factor(k))", WHOLE, sigma=f"~ {right}")
    for name in ("sigma_design", "k_design"):
        assert span(model[name].get_value()) == R["spans"][right]


@pytest.mark.parametrize(
    ("builder", "formula"), [(name, f) for name in ("gaussian", "bernoulli") for f in R[name]]
)
def test_functions_give_the_estimates_and_predictions_of_r(builder, formula):
    fit, expected = quiet_fit(getattr(mle, builder)(formula, DATA)), R[builder][formula]
    estimates = fit.params.drop("sigma", errors="ignore")
    np.testing.assert_allclose(estimates, expected["coefficients"], 1e-7, 1e-9)
    # A row alone has one level and no spread, so this needs all that was learnt.
    alone = fit.predict(DATA[:1]).estimate
    np.testing.assert_allclose(alone, expected["first"], 1e-7, 1e-9)


def test_a_natural_spline_goes_on_in_a_straight_line():
    fit = quiet_fit(mle.gaussian("y ~ ns(x, 4)", DATA))
    np.testing.assert_allclose(fit.predict({"x": [-1, 9]}).estimate, R["beyond"], 1e-9)


def test_labels():
    fit = quiet_fit(mle.gaussian("y ~ 0 + cut(x, 3) + factor(k) + b + ns(z, 2) + I(x^2)", DATA))
    assert list(fit.params.index[:-1]) == [
        *(f"cut(x, 3)[{level}]" for level in R["intervals"]),
        *("factor(k)[T.5]", "factor(k)[T.10]", "b", "ns(z, 2)[1]", "ns(z, 2)[2]", "I(x ** 2)"),
    ]


def test_marginal_effects_of_a_factor_and_a_spline():
    fit = mle.fit(mle.gaussian("y ~ factor(k) + ns(x, 3)", WHOLE))
    effects = fit.marginal_effects().estimate
    np.testing.assert_allclose(effects[["k[T.5]", "k[T.10]"]], fit.params.iloc[1:3])
    up, down = (fit.predict(WHOLE.assign(x=WHOLE.x + step)).estimate for step in (1e-4, -1e-4))
    assert effects["x"] == pytest.approx((up - down).mean() / 2e-4, rel=1e-6)


@pytest.mark.parametrize(
    "build",
    [
        lambda: mle.gaussian(
            "y ~ ns(x, 3) + poly(z, 2) + relevel(factor(k), 2) + x:b + cut(Sepal.Length, 2) - f",
            DATA,
            sigma="~ (scale(x) - 1)",
        ),
        lambda: mle.bernoulli("cbind(s, f) ~ I(y > median(y) & !b) + bs(x, 4) + offset(z)", DATA),
    ],
)
def test_what_was_learnt_from_rows_left_out_is_saved_and_pickled(build, tmp_path):
    fit = quiet_fit(model := build())
    mle.save(fit, tmp_path / "fit.nc")
    for other in (
        mle.load(tmp_path / "fit.nc"),
        quiet_fit(cloudpickle.loads(cloudpickle.dumps(model))),
    ):
        pd.testing.assert_frame_equal(other.predict(WHOLE[:3]), fit.predict(WHOLE[:3]))


def test_a_column_may_have_the_name_of_a_function_or_a_keyword():
    data = WHOLE.rename(columns={"x": "log", "g": "factor", "z": "yield", "k": "T"})
    model = mle.gaussian("y ~ log(log) + factor(factor) + I(yield * T)", data)
    columns = [
        np.ones(len(data)),
        np.log(WHOLE.x),
        WHOLE.g == "b",
        WHOLE.g == "c",
        WHOLE.z * WHOLE.k,
    ]
    np.testing.assert_allclose(mle.fit(model).params[:-1], least_squares(columns, data.y))


def test_an_arithmetic_formula_has_the_same_spellings():
    formula = "y ~ a * log(Sepal.Length, 2) + c * ifelse(x > 2 & !z > 0, 2 * k %% 3, pmax(z, 0))"
    x, z, k = WHOLE.x, WHOLE.z, WHOLE.k
    columns = [np.log2(WHOLE["Sepal.Length"]), np.where((x > 2) & (z <= 0), 2 * (k % 3), z.clip(0))]
    fit = mle.fit(mle.gaussian(formula, WHOLE, params={"a": 0, "c": 0}))
    np.testing.assert_allclose(fit.params[:2], least_squares(columns, WHOLE.y))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(x)", r"write ns\(x, df=4\)"),
        ("y ~ x + Error(g)", r"\(1 \| subject\)"),
        ("y ~ is.na(x)", "left out first"),
        ("y ~ facter(k)", "Did you mean 'factor'"),
        ("y ~ 1 / x", r"I\(1 / x\)"),
        ("y ~ 2 * x", r"I\(2 \* x\)"),
        ("y ~ z + -x", r"I\(-x\)"),
        ("y ~ x > 2", r"I\(x > 0\)"),
        ("y ~ . - gg", "removes 'gg'.*Did you mean 'g'"),
        ("y ~ x:z + x:g", "add x to the formula"),
        ("y ~ x - offset(z)", r"offset\(-z\)"),
        ("y ~ x:offset(z)", "a term of its own"),
        ("y ~ I(k %in% 2:5)", r"seq\(2, 5\)"),
        ("y ~ log(d$x)", "write x"),
        ("y ~ I(b && x > 2)", "Write & and |"),
        ("y ~ I(2 < x < 3)", "a < x & x < b"),
        ("y ~ I(k == '2')", "text with a number"),
        ("y ~ max(x, 3)", r"pmax\(\)"),
        ("y ~ as.numeric(g)", "not a factor"),
        ("y ~ poly(k, 3)", "less than its 3 distinct values"),
        ("y ~ poly(x, z)", "one variable"),
        ("y ~ ns(k, 5)", "Lower df"),
        ("y ~ relevel(g, 'd')", "one of 'a', 'b' and 'c'"),
        ("y ~ C(ns(x, 2))", "one level, for each row"),
        ("y ~ sqrt(x, z)", "sqrt"),
        ("y ~ np.sqrt(x, z)", "sqrt"),
        ("cbind(s, f) ~ x", "mle.bernoulli"),
        ("I(g == 'a') ~ x", "success='a'"),
    ],
)
def test_a_refusal_says_what_to_write(formula, message):
    with pytest.raises(mle.FormulaError, match=message):
        mle.gaussian(formula, WHOLE)


UNDEFINED = [
    "C(g.map({'a': 'u', 'b': 'v'}))",
    "g.map({'a': 'u', 'b': 'v'})",
    "I(g.map({'a': 'u', 'b': 'v'}) == 'u')",
    "factor(g, levels=c('a', 'b'))",
    "interaction(factor(g, c('a', 'b')), h)",
    "cut(z, c(0, 1, 9))",
    "C(sign(log(z)))",
    "C(log(z) > 0)",
    "x:I(log(z) > 0)",
    "I(x > 0 & !sqrt(z) > 1)",
    "I(x * (log(z) > 0))",
    "ifelse(log(z) > 0, 'high', 'low')",
    "where(log(z) > 0, 1, 0)",
    "ifelse(z > 0, x, NA)",
    "pmax(log(z), 0)",
    "bs(log(z), degree=0, knots=0)",
    "ns(log(z), 2)",
]


@pytest.mark.parametrize("term", UNDEFINED)
def test_a_value_that_a_term_leaves_undefined_is_refused(term):
    valid = WHOLE[(WHOLE.g != "c") & (WHOLE.z > 0)]
    data = pd.concat([valid, valid[:1].assign(g="c", z=-1.0).set_axis([99])])
    with pytest.raises(mle.DataError, match="row 99"):
        mle.gaussian(f"y ~ {term}", data)
    with pytest.raises(mle.DataError, match="row 99"):
        quiet_fit(mle.gaussian(f"y ~ {term}", valid)).predict(data)


def test_arithmetic_does_not_take_an_undefined_value_for_false():
    with pytest.raises(mle.DataError, match="must be finite"):
        mle.bernoulli("I(log(z) > 0) ~ x", WHOLE)
    model = mle.gaussian("y ~ a * ifelse(log(z) > 0, 1, 2)", WHOLE[WHOLE.z > 0], params={"a": 1})
    assert list(mle.fit(model).predict({"z": [2, -1]}).estimate.isna()) == [False, True]


def test_a_file_from_the_first_release_keeps_the_meaning_that_its_formula_had(tmp_path):
    """Release 0.1 wrote it, as tests/data/README.md says. Its columns are spelt out here."""
    old, (x, z, b) = (
        mle.load(ROOT / "tests/storage/version_1/syntax.nc"),
        WHOLE[["x", "z", "b"]].T.to_numpy(float),
    )
    wide = np.where(WHOLE.g == "c", "ａ", WHOLE.g)
    columns = [np.ones(len(x)), (x - x.mean()) / x.std(ddof=1), z <= 0, wide == "b", wide == "ａ"]
    columns += [WHOLE.h == "v", z * (WHOLE.h == "u"), z * (WHOLE.h == "v"), x * b]
    expected = least_squares(columns, WHOLE.y)
    mle.save(quiet_fit(estimate_of(old).problem.roles.model), tmp_path / "again.nc")
    for fit in (old, mle.load(tmp_path / "again.nc")):
        np.testing.assert_allclose(fit.params[:-1], expected)
        predicted = fit.predict(WHOLE.assign(g=wide)[:9]).estimate
        np.testing.assert_allclose(predicted, (np.column_stack(columns) @ expected)[:9])
