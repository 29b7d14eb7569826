"""Every form of the builders. Expected values: statsmodels, NumPy's least squares, closed forms."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import curve_fit

import pm_mle as mle
from pm_mle.autodiff.program import evaluate
from pm_mle.builders.formula.arithmetic import to_graph
from pm_mle.builders.formula.syntax import parse, value_names
from tests.support import is_linear, least_squares, quiet_fit, scipy_mle

ORDERED = pd.Categorical(["high", "low", "low", "low"], ["low", "high"], ordered=True)


@pytest.fixture
def data(rng):
    frame = pd.DataFrame(
        {"x": rng.uniform(1, 4, 60), "g": list("abc") * 20, "k": np.arange(60) % 4}
    )
    frame["w"] = rng.uniform(0.5, 2, 60)
    frame["y"] = 5 + frame.x + rng.normal(size=60)
    frame["hit"] = (rng.random(60) < 0.1 + 0.12 * frame.x) * 1
    return frame


def assert_same(fit, peer, rtol=1e-8):
    count = len(peer.params)
    np.testing.assert_allclose(np.sort(fit.params[:count]), np.sort(peer.params), rtol)
    np.testing.assert_allclose(np.sort(fit.std_errors[:count]), np.sort(peer.bse), rtol)
    assert fit.loglik == pytest.approx(peer.llf)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g",
        "y ~ 0 + g + x",
        "y ~ C(k) + I(x**2)",
        "np.log(y) ~ np.sqrt(x)",
        "y ~ (x + w + g)**2",
        "y ~ bs(x, df=4)",
        "y ~ C(g, Treatment('b'))",
    ],
)
def test_linear_formulas(formula, data):
    fit, peer = mle.fit(mle.gaussian(formula, data)), smf.ols(formula, data).fit()
    assert is_linear(fit)
    assert_same(fit, peer)
    np.testing.assert_allclose(np.sort(fit.summary("beta").p_value), np.sort(peer.pvalues), 1e-6)
    np.testing.assert_allclose(fit.predict(data[7:9])["estimate"], peer.fittedvalues[7:9])


def test_a_dot_means_the_other_columns(data):
    assert list(mle.fit(mle.gaussian("y ~ .", data[["y", "x", "w"]])).params.index) == [
        "Intercept",
        "x",
        "w",
        "sigma",
    ]


def test_weights(data):
    fit = mle.fit(mle.gaussian("y ~ x", data, weights="w"))
    peer = smf.wls("y ~ x", data, weights=data.w).fit()
    assert_same(fit, peer)
    assert fit.params["sigma"] == pytest.approx(np.sqrt(peer.ssr / 60))
    assert fit.loss == pytest.approx(np.average(peer.resid**2, weights=data.w))


def test_known_sigma_for_each_row(data):
    fit = mle.fit(mle.gaussian("y ~ x", data, sigma="w"))
    peer = smf.wls("y ~ x", data, weights=data.w**-2).fit(cov_type="fixed scale")
    np.testing.assert_allclose(
        fit.summary()[["estimate", "std_error", "p_value"]].T, [peer.params, peer.bse, peer.pvalues]
    )
    assert fit.loglik == pytest.approx(stats.norm.logpdf(peer.resid, 0, data.w).sum())


def test_modelled_sigma(data):
    fit = mle.fit(mle.gaussian("y ~ x", data, sigma="~ w"))
    x, y, w = data[["x", "y", "w"]].to_numpy().T
    expected = scipy_mle(
        lambda a, b, c, d: stats.norm.logpdf(y, a + b * x, np.exp(c + d * w)).sum(),
        [5, 1, 0.1, 0.1],
    )
    assert list(fit.params.index) == ["Intercept", "x", "log_sigma[Intercept]", "log_sigma[w]"]
    np.testing.assert_allclose(fit.params, expected[0], rtol=1e-5)
    z = sm.add_constant(w)
    np.testing.assert_allclose(fit.cov().iloc[2:, 2:], np.linalg.inv(2 * z.T @ z))


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog", "Log", "Identity"])
def test_links_and_offsets(link, data):
    fit = mle.fit(mle.bernoulli("hit ~ x", data, link=link.lower(), offset="log(w) / 50"))
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    peer = smf.glm("hit ~ x", data, family=family, offset=np.log(data.w) / 50).fit(
        [-1, 0.1] if link == "Log" else None, tol=1e-14, maxiter=500
    )
    assert_same(fit, peer, rtol=1e-6)
    np.testing.assert_allclose(
        fit.predict(data[["x", "w"]])["estimate"], peer.fittedvalues, rtol=1e-6
    )


def test_the_loss_of_counts_is_per_trial():
    fit = mle.fit(mle.bernoulli("y ~ 1", {"y": [1, 4], "n": [4, 16]}, trials="n"))
    assert (fit.nobs, fit.loss) == (2, pytest.approx(stats.entropy([0.25, 0.75])))


@pytest.mark.parametrize(
    ("values", "success"),
    [
        ([True, False, False, False], None),
        (["Yes", "no", " NO", "No "], None),
        (["TRUE", "false", "False", "false"], None),
        (ORDERED, None),
        (pl.Series(["high", "low", "low", "low"], dtype=pl.Enum(["low", "high"])), None),
        (pa.chunked_array([pa.array(ORDERED)]), None),
        (pd.array([1, 0, 0, 0], dtype="Int8"), None),
        (["case", "control", "control", "control"], "case"),
        (["a", "b", "c", "b"], "a"),
        ([2, 1, 1, 1], 2),
        ([0, 1, 1, 1], 0),
        ([2, 1, 1, 1], "02"),
        ([False, True, True, True], "FALSE"),
    ],
)
def test_which_level_is_a_success(values, success):
    fit = mle.fit(mle.bernoulli("y ~ 1", {"y": values}, success=success))
    assert fit.params["Intercept"] == pytest.approx(np.log(1 / 3))
    assert "in 1 of 4 rows" in str(fit)


def test_a_level_that_only_dropped_rows_have_gets_no_column(data):
    data.loc[data.g == "a", "x"] = np.nan
    assert list(mle.fit(mle.gaussian("y ~ x + g", data)).params.index) == [
        "Intercept",
        "x",
        "g[T.c]",
        "sigma",
    ]


@pytest.mark.parametrize(
    "name",
    [
        "dose (mg/l)",
        "größe",
        "µ",
        "sigma",
        "beta",
        "scale",
        "design",
        "term",
        "obs",
        "lambda",
        "chain",
    ],
)
def test_awkward_column_names(name, data):
    expected = least_squares([np.ones(60), data.x], data.y)
    for formula, renamed in ((f"y ~ `{name}`", "x"), (f"`{name}` ~ x", "y")):
        fit = mle.fit(mle.gaussian(formula, data.rename(columns={renamed: name})))
        assert fit.params.index.is_unique
        np.testing.assert_allclose(fit.params[:2], expected)
    model = mle.gaussian(
        f"y ~ a + b * `{name}`", data.rename(columns={"x": name}), params={"a": 0, "b": 0}
    )
    np.testing.assert_allclose(mle.fit(model).params[:2], expected)


def test_powers_of_integers_do_not_overflow(rng):
    data = {"x": np.arange(1, 21) * 10**6, "y": rng.normal(size=20)}
    expected = least_squares([data["x"] ** 3.0], data["y"])
    for f, params in (
        ("y ~ 0 + I(x**3)", None),
        ("y ~ b * x^3", {"b": 0}),
        (lambda x, b: b * x**3, {"b": 0}),
    ):
        fit = mle.fit(mle.gaussian(f, data, params=params, response="y"))
        assert fit.params.iloc[0] == pytest.approx(expected[0], rel=1e-9, abs=0)


def test_exp10_is_ten_to_the_power(data):
    fit = mle.fit(mle.gaussian("y ~ 0 + exp10(x)", data))
    assert fit.params.iloc[0] == pytest.approx(least_squares([10**data.x], data.y)[0])


def test_a_callable_with_a_matrix_an_index_and_a_default(data):
    def f(matrix, k, slopes, levels, shift=2.0):
        return matrix @ slopes + levels[k] + shift

    columns = {"matrix": data[["x", "w"]].to_numpy(), "k": data.k, "y": data.y}
    fit = mle.fit(
        mle.gaussian(
            f,
            columns,
            response="y",
            params={"slopes": np.zeros(2), "levels": pm.Normal.dist(shape=4)},
        )
    )
    assert is_linear(fit)
    np.testing.assert_allclose(
        fit.params[:6], least_squares([data.x, data.w, np.eye(4)[data.k]], data.y - 2)
    )
    with pytest.raises(mle.DataError, match="index"):
        fit.predict({"matrix": np.ones((1, 2)), "k": [1.5]})


@pytest.mark.parametrize(
    "f",
    [
        lambda x, b: np.where(x > 2, b, 0),
        lambda x, b: np.maximum(b * x, 2),
        lambda k, b: b * (k == 0) + b,
        lambda x, b: b * np.cumsum(x),
        lambda x, b: b * x if b > 0 else x,
    ],
)
@pytest.mark.filterwarnings("ignore:lack_of_fit")
def test_numpy_code_that_tensors_do_not_support_keeps_its_meaning(f, data):
    fit = mle.fit(mle.gaussian(f, data, response="y", params={"b": 1}))
    column = data[f.__code__.co_varnames[0]].to_numpy(float)
    expected, _ = curve_fit(f, column, data.y, [1.0], ftol=1e-14)
    assert fit.params["b"] == pytest.approx(expected[0], rel=1e-6)


def test_np_dot_is_never_another_model(rng):
    data = {"m": rng.normal(size=(3, 3)), "y": rng.normal(size=3)}
    options = {"response": "y", "params": {"b": np.ones(3)}, "sigma": 1}
    fit = mle.fit(mle.gaussian(lambda m, b: np.dot(m, b), data, **options))
    np.testing.assert_allclose(fit.params, np.linalg.solve(data["m"], data["y"]), rtol=1e-6)


def test_one_distribution_can_serve_two_parameters(data):
    prior = pm.HalfNormal.dist(3)
    model = mle.gaussian("y ~ a + b * x", data, params={"a": prior, "b": prior})
    assert model["a"] is not model["b"]
    assert prior.name is None
    np.testing.assert_allclose(
        mle.fit(model).params[:2], least_squares([np.ones(60), data.x], data.y)
    )


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ 0 + g + x"])
def test_weak_priors_hardly_move_the_fit_in_any_units(formula, data):
    data = data.assign(x=2000 + data.x, y=1e6 + 1e3 * data.y)
    model = mle.gaussian(formula, data, priors="weak")
    plain, weak = mle.fit(model), mle.fit(model, penalty="prior")
    assert 0 < ((weak.params - plain.params).abs() / plain.std_errors).max() < 0.15


def test_priors_by_label_have_their_own_densities(data):
    priors = {
        "x": pm.Gamma.dist(2, 3),
        "g[T.b]": pm.Uniform.dist(-1, 2),
        "sigma": pm.HalfNormal.dist(2),
    }
    model = mle.gaussian("y ~ x + g", data, priors=priors)
    value = np.array([9, 0.7, 0.5, -4])
    (logp,) = evaluate([pm.logp(model["beta"], value)])
    assert logp == pytest.approx(stats.gamma.logpdf(0.7, 2, scale=1 / 3) - np.log(3))
    assert_same(mle.fit(model), smf.ols("y ~ x + g", data).fit())
    assert_same(mle.fit(mle.with_flat_priors(model)), smf.ols("y ~ x + g", data).fit())


@pytest.mark.parametrize("params", [None, {"a": 3, "x0": 1}])
def test_a_built_model_is_an_ordinary_one(params, data):
    model = mle.gaussian("y ~ a * (x - x0)" if params else "y ~ x", data, params=params)
    expected = mle.fit(model).params
    pd.testing.assert_series_equal(mle.fit(model.copy()).params, expected)
    np.testing.assert_allclose(
        mle.fit(pm.do(model, {"sigma": 1.0})).params, expected[:2], rtol=1e-9
    )
    with pm.Model() as outer:
        mle.gaussian("y ~ x", data)
    assert not outer.named_vars


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ xx", {}, "no column 'xx'. Did you mean 'x'"),
        ("yy ~ x", {}, "no column 'yy'"),
        ("y ~ log(z)", {}, "no column 'z'"),
        ("y ~ x^2", {}, r"I\(x\*\*2\)"),
        ("y ~ w + x ** 2", {}, r"I\(x\*\*2\)"),
        ("y ~ log(x)**2", {}, r"I\(log\(x\)\*\*2\)"),
        ("y ~ (x)^2", {}, r"I\(\(x\)\*\*2\)"),
        ("y ~ x", {"sigma": "~ offset(w)"}, "formula of the mean"),
        ("y ~ y + x", {}, "both sides"),
        ("y ~ x +", {}, "Cannot read"),
        ("y ~ np.where(x)", {}, "one real number"),
        ("y ~ nope(x)", {}, "nope"),
        ("y + x", {}, "form 'y ~ x'"),
        ("~ x", {}, "Name the response"),
        ("g ~ x", {}, "'g' must hold numbers"),
        ("y ~ log(k)", {}, r"'log\(k\)' must be finite, but row 0"),
        ("log(k) ~ x", {}, "finite, but row 0"),
        ("y ~ wild", {}, "'wild' must be finite, but row 2 has inf"),
        ("y ~ gone", {}, "no rows left"),
        ("y ~ when", {}, "dates"),
        ("y ~ same", {}, "one level"),
        ("y ~ x", {"sigma": 0}, "sigma must be positive"),
        ("y ~ x", {"sigma": "k"}, "positive and finite, but row 0"),
        ("y ~ x", {"sigma": np.ones(60)}, "column name"),
        ("y ~ x", {"weights": "k"}, "weights.*positive"),
        ("y ~ x", {"priors": "strong"}, "'flat' and 'weak'"),
        ("y ~ x", {"priors": {"X": pm.Normal.dist()}}, "Did you mean 'x'"),
        ("y ~ x", {"priors": {"x": 3}}, "must be a distribution"),
        ("y ~ a * z", {"params": {"a": 1}}, "'z' is neither"),
        ("y ~ a * x", {"params": {"a": 1, "b": 1}}, "'b', which f does not use"),
        ("y ~ a * x", {"params": {"a": np.nan}}, "finite starting value"),
        ("y ~ a * g", {"params": {"a": 1}}, "'g' must hold numbers"),
        ("y ~ a * ln(x)", {"params": {"a": 1}}, "'ln' is not a known function"),
        ("y ~ a * x.real", {"params": {"a": 1}}, "not arithmetic"),
        (lambda x, a: a * x, {"params": {"a": 1}}, "response="),
    ],
)
def test_bad_gaussian_input(formula, options, message, data):
    data = data.assign(
        wild=np.where(data.index == 2, np.inf, 1), gone=np.nan, when=pd.Timestamp("2020"), same="s"
    )
    with pytest.raises(mle.Error, match=message):
        mle.gaussian(formula, data, **options)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["case", "control"], {}, "success='case'"),
        (["case", "control"], {"success": "cases"}, "not a level"),
        ([1, 2], {}, "0 or 1.*row 1 has 2"),
        ([0, 0.5], {}, "0 or 1"),
        ([1, 4], {"trials": 3}, "row 1 has 4"),
        ([1, 2], {"trials": 2.5}, "whole number"),
        ([0, 1], {"link": "logistic"}, "'logit'"),
        ([0, 1], {"params": {"a": 1}}, "must name its link"),
        ([], {}, "no rows"),
    ],
)
def test_bad_bernoulli_input_is_refused(values, options, message):
    with pytest.raises(mle.Error, match=message):
        mle.bernoulli("y ~ a" if "params" in options else "y ~ 1", {"y": values}, **options)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((3, 2)), "pandas, Polars or Arrow"),
        ({"x": [1, 2], "y": [1, 2, 3]}, "rows"),
        ({"x": np.ones((3, 2)), "y": [1, 2, 3]}, r"shape \(3, 2\)"),
        (pd.DataFrame(np.eye(3), columns=list("xxy")), "several columns"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(mle.DataError, match=message):
        mle.gaussian("y ~ x", table)


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "z", "2", "0.5", "pi"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*/"), inner),
        st.builds("{}({})".format, st.sampled_from(["-", "tanh", "cos", "abs"]), inner),
        st.builds("({})**2".format, inner),
    ),
    max_leaves=8,
)


@given(ARITHMETIC)
def test_arithmetic_means_what_it_does_in_numpy(text):
    values = {"x": np.array([0.3, -1.7]), "z": np.array([2.2, 0.9])}
    tree = parse(text.replace("**", "^"))
    assert set(value_names(tree)) <= {"x", "z", "pi"}
    (found,) = evaluate([to_graph(tree, {name: pt.constant(v) for name, v in values.items()})])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, eval(text, vars(np) | values), atol=1e-12)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"xga12()+-*/^:|~,.`'{}[] ", "**", "log(", "C(", "I("]), max_size=7),
    st.booleans(),
)
def test_any_formula_gives_a_model_or_an_error(tokens, nonlinear):
    data = {"x": [1.0, 2, 3, 5], "g": list("uuvv"), "y": [1.0, 3, 2, 4]}
    try:
        model = mle.gaussian("y ~ " + "".join(tokens), data, params={"a": 1} if nonlinear else None)
        assert quiet_fit(model).nobs == 4
    except mle.Error as error:
        message = str(error)
        assert message


def test_a_sum_of_comparisons_in_a_callable_is_never_their_or(data):
    with pytest.raises(mle.FormulaError, match="logical or"):
        mle.gaussian(lambda x, b: b * ((x > 2) + (x > 3)), data, response="y", params={"b": 1})
