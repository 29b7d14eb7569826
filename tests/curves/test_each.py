"""`fit_each`, against SciPy, statsmodels and `fit` on each group's own rows."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.optimize import curve_fit

import pm_mle as mle

DECAY, START = "y ~ c + a * exp(-k * x)", {"c": 1.5, "a": 9, "k": 0.6}


def decay(x, c, a, k):
    return c + a * np.exp(-k * x)


def table(sizes=(12, 12, 9, 30), seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(sizes)), sizes)
    x = np.concatenate([np.linspace(0, 8, size) for size in sizes])
    mean = decay(x, 2, 10 + g, 0.5 + 0.1 * g)
    columns = {
        "g": np.take(list("abcdef"), g),
        "x": x,
        "y": rng.normal(mean, 0.2),
        "count": rng.poisson(20 * mean),
        "w": rng.integers(1, 4, len(x)),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=0)


def assert_equal_to_single_fits(fits, model, data, **options):
    for level, rows in data.groupby("g"):
        single = mle.fit(model, data=rows, **options)
        assert_allclose(fits.params.loc[level], single.params, rtol=1e-7)
        assert_allclose(fits.std_errors.loc[level], single.std_errors, rtol=1e-7)
        assert_allclose(fits.loglik[level], single.loglik, rtol=1e-9)
        assert_frame_equal(fits.summary().loc[level], single.summary(), rtol=1e-6)
        assert_allclose(fits[level].params, single.params, rtol=1e-7)
        assert fits.findings[level] == single.findings


@settings(max_examples=6)
@given(st.lists(st.integers(8, 40), min_size=1, max_size=5), st.booleans())
def test_groups_of_any_sizes_equal_curve_fit(sizes, started):
    data = table(sizes)
    fits = mle.fit_each(mle.gaussian(DECAY, data, params=START if started else [*START]), by="g")
    for level, rows in data.groupby("g"):
        best, covariance = curve_fit(decay, rows.x, rows.y, [2, 10, 0.5], ftol=1e-14)
        assert_allclose(fits.params.loc[level][:3], best, rtol=1e-5)
        assert_allclose(fits.std_errors.loc[level][:3], np.sqrt(np.diag(covariance)), rtol=1e-4)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda d: mle.gaussian(DECAY, d, params=START), {}),
        (lambda d: mle.gaussian(DECAY, d, params=START), {"fixed": {"c": 2}}),
        (lambda d: mle.gaussian(DECAY, d, params=START), {"freq_weights": "w"}),
        (lambda d: mle.gaussian(DECAY, d, params=START), {"cov_type": "HC1"}),
        (lambda d: mle.gaussian(DECAY, d, params=START, sigma=0.2), {}),
        (lambda d: mle.gaussian("y ~ x + I(x**2)", d), {}),
        (lambda d: mle.regression("y ~ x + I(x**2)", d, family="gamma"), {}),
        (
            lambda d: mle.regression(
                "count ~ c + a * exp(-k * x)", d, family="poisson", link="identity", params=START
            ),
            {},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
def test_each_is_the_single_fit(build, options):
    data = table()
    model = build(data)
    assert_equal_to_single_fits(mle.fit_each(model, by="g", **options), model, data, **options)


def test_logistic_regressions_equal_statsmodels_and_a_separated_one_says_so():
    data = table((60, 60, 60)).assign(hit=lambda d: (d["count"] > 62) * 1)
    data.loc[data.g == "b", "hit"] = (data.x < 3) * 1
    with pytest.warns(mle.FitWarning, match="separation.*1 of 3"):
        fits = mle.fit_each(mle.bernoulli("hit ~ x", data), by="g")
    assert fits.converged.tolist() == [True, False, True]
    for level in "ac":
        peer = smf.logit("hit ~ x", data[data.g == level]).fit(disp=0)
        assert_allclose(fits.params.loc[level], peer.params, rtol=1e-7)
        assert_allclose(fits.std_errors.loc[level], peer.bse, rtol=1e-7)


@pytest.mark.parametrize("container", [lambda name, values: values, pm.Data])
def test_a_hand_written_model(container):
    data = table()
    with pm.Model():
        c, a, k = (pm.Normal(name, value, 10) for name, value in START.items())
        mu = c + a * pm.math.exp(-k * container("x", data.x.to_numpy()))
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=data.y.to_numpy())
        fits = mle.fit_each(by=data.g)
    for level, rows in data.groupby("g"):
        best, _ = curve_fit(decay, rows.x, rows.y, [2, 10, 0.5], ftol=1e-14)
        assert_allclose(fits.params.loc[level][:3], best, rtol=1e-5)
        assert fits[level].nobs == len(rows)


def test_missing_values_are_counted_by_group():
    data = table()
    data.loc[[0, 3, 40], "y"] = np.nan
    model = mle.gaussian(DECAY, data, params=START)
    fits = mle.fit_each(model, by="g")
    assert fits.findings.map(bool).tolist() == [True, False, False, True]
    assert_equal_to_single_fits(fits, model, data)


@pytest.mark.parametrize(
    ("column", "value", "rows"),
    [("y", np.inf, [13]), ("y", np.nan, range(12, 24)), ("y", 3.0, range(12, 24))],
)
def test_a_bad_group_does_not_change_the_others(column, value, rows):
    data = table()
    model = mle.gaussian(DECAY, data, params=START)
    clean = mle.fit_each(model, by="g")
    data.loc[list(rows), column] = value
    with pytest.warns(mle.FitWarning):
        fits = mle.fit_each(model, by="g", data=data)
    assert fits.findings.map(bool).tolist() == [False, True, False, False]
    assert_frame_equal(fits.params.drop("b"), clean.params.drop("b"), rtol=1e-8)
    assert ("b" in fits) == (value == 3)


def test_several_columns_an_executor_and_a_pickle():
    data = table((20, 20)).assign(half=lambda d: d.index % 2)
    model = mle.gaussian(DECAY, data, params=START)
    together = mle.fit_each(model, by=["g", "half"])
    assert list(together) == [("a", 0), ("a", 1), ("b", 0), ("b", 1)]
    with ThreadPoolExecutor(2) as executor:
        alone = mle.fit_each(model, by=["g", "half"], starts=1, executor=executor)
    assert_frame_equal(alone.params, together.params, rtol=1e-7)
    copy = pickle.loads(pickle.dumps(together))
    assert_frame_equal(copy.summary(), together.summary())
    assert_allclose(copy["b", 1].params, together.params.loc["b", 1])


def test_levels_stay_text():
    data = table((12, 12)).replace({"g": {"a": "<b>a</b>", "b": "\x1b[31m"}})
    fits = mle.fit_each(mle.gaussian(DECAY, data, params=START), by="g")
    assert "<b>" not in fits._repr_html_()
    assert "\x1b" not in repr(fits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "gg"}, "not a column"),
        ({"by": [1, 2]}, "a label for each"),
        ({"by": [None] + ["a"] * 62}, "missing in 1 row"),
        ({"by": "g", "strts": 2}, "no argument 'strts'.*starts"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(mle.Error, match=message):
        mle.fit_each(mle.gaussian(DECAY, table(), params=START), **arguments)


def test_a_term_that_looks_at_other_rows_sees_only_its_groups():
    data = table()
    fits = mle.fit_each(mle.gaussian("y ~ I(x - x.mean())", data.assign(x=data.x**2)), by="g")
    assert_allclose(fits.params["Intercept"], data.groupby("g").y.mean())
