"""Large fits take other routes, which must give what the plain ones give.

Expected values: statsmodels on dense designs, and SciPy's optimisers.
"""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.optimize
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pm_mle as mle
from pm_mle.autodiff.functions import Function, Inputs
from tests.support import finding, kinds, quiet_fit


def is_sparse(fit):
    return fit._estimate.target.regression.linear.is_sparse


@pytest.fixture
def levels(rng):
    rows, group = 12_000, rng.integers(100, size=12_000)
    data = pd.DataFrame({"x": rng.normal(5, 1, rows), "g": [f"g{k:02}" for k in group]})
    data["h"], data["w"] = rng.integers(3, size=rows), rng.uniform(1, 3, rows)
    eta = 0.5 * (data.x - 5) + 0.5 * rng.normal(size=100)[group]
    return data.assign(y=eta + rng.normal(size=rows), z=1 * (eta + rng.logistic(size=rows) > 0))


def assert_same(fit, peer):
    names = list(peer.params.index)
    np.testing.assert_allclose(fit.params[names], peer.params, rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(fit.std_errors[names], peer.bse, rtol=1e-7)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-12)


@pytest.mark.parametrize("terms", ["x + g + C(h)", "0 + g", "g * x"])
def test_a_factor_of_many_levels(terms, levels):
    linear = mle.fit(mle.gaussian(f"y ~ {terms}", levels, weights="w"))
    logistic = mle.fit(mle.bernoulli(f"z ~ {terms}", levels, priors="weak"))
    peer = smf.logit(f"z ~ {terms}", levels).fit(disp=0, tol=1e-12)
    weighted = smf.wls(f"y ~ {terms}", levels, weights=levels.w).fit()
    assert is_sparse(linear)
    assert is_sparse(logistic)
    assert_same(linear, weighted)
    assert_same(logistic, peer)
    np.testing.assert_allclose(logistic.predict(levels[:5]).estimate, peer.predict(levels[:5]))


def test_the_rest_of_inference_takes_a_sparse_design(levels):
    model = mle.bernoulli("z ~ x + g", levels, priors="weak")
    fit, peer = mle.fit(model), smf.logit("z ~ x + g", levels)
    names, robust = peer.exog_names, peer.fit(disp=0, cov_type="HC0")
    np.testing.assert_allclose(np.diag(fit.cov("hc0").loc[names, names]), robust.bse**2, rtol=1e-6)
    smaller = mle.fit(mle.bernoulli("z ~ x", levels))
    statistic = 2 * (robust.llf - smaller.loglik)
    assert fit.term_tests().statistic["g"] == pytest.approx(statistic)
    assert mle.lr_test(smaller, fit).statistic.iloc[0] == pytest.approx(statistic)
    np.testing.assert_allclose(fit.confint("x"), fit.confint("x", method="wald"), rtol=1e-3)
    assert fit.influence().leverage.sum() == pytest.approx(101)
    # The weak prior's widths are 2.5 over each column's standard deviation.
    widths = model["beta"].owner.inputs[-1].eval()[[fit.params.index.get_loc(n) for n in names[1:]]]
    np.testing.assert_allclose(widths, 2.5 / peer.exog[:, 1:].std(axis=0))


def test_a_hand_written_lookup_is_sparse_too(levels):
    group, x = pd.factorize(levels.g, sort=True)[0], levels.x.to_numpy()
    with pm.Model():
        level = pm.Flat("m") + pm.ZeroSumNormal("a", shape=100)
        pm.Bernoulli("z", logit_p=(2 * level + 1)[group] / 2 + pm.Flat("b") * x, observed=levels.z)
        fit = mle.fit()
    peer = smf.logit("z ~ 0 + g + x", levels).fit(disp=0, tol=1e-12)
    assert is_sparse(fit)
    np.testing.assert_allclose(
        fit.params.iloc[1:-1] + fit.params["m"] + 0.5, peer.params[:-1], atol=1e-9
    )
    assert fit.std_errors["b"] == pytest.approx(peer.bse["x"])


@pytest.mark.parametrize("pure", [["g07"], ["g07", "g50", "g99"], ["g00", "g31"]])
def test_levels_with_no_success_are_separated(pure, levels):
    levels.loc[levels.g.isin(pure), "z"] = 0
    fit = quiet_fit(mle.bernoulli("z ~ x + g", levels))
    peer = smf.logit("z ~ x + g", levels[~levels.g.isin(pure)]).fit(disp=0, tol=1e-12)
    assert (kinds(fit), is_sparse(fit)) == (["separation"], True)
    assert f"in {levels.g.isin(pure).sum():,} of" in fit.findings[0].message
    assert (fit.params["x"], fit.std_errors["x"], fit.loglik) == pytest.approx(
        (peer.params["x"], peer.bse["x"], peer.llf)
    )
    if "g00" in pure:
        assert (fit.params["Intercept"], fit.params["g[T.g01]"]) == (-np.inf, np.inf)
        assert np.isnan(fit.params["g[T.g31]"])
    else:
        assert dict(fit.params[np.isinf(fit.params)]) == {f"g[T.{k}]": -np.inf for k in pure}


@pytest.mark.parametrize("builder", [mle.gaussian, mle.bernoulli])
def test_a_column_that_the_levels_span_is_not_identified(builder, levels):
    data = levels.assign(pair=levels.g.isin(["g03", "g04"]))
    fit, plain = quiet_fit(builder("z ~ x + g + pair", data)), mle.fit(builder("z ~ x + g", data))
    assert finding(fit, "not_identified").parameters == ("g[T.g03]", "g[T.g04]", "pair")
    assert fit.std_errors["x"] == pytest.approx(plain.std_errors["x"])


def test_many_levels_take_no_dense_matrix(rng):
    data = {
        "g": pd.Categorical(rng.integers(500, size=100_000)),
        "y": rng.integers(2, size=100_000),
    }
    tracemalloc.start()
    mle.fit(mle.bernoulli("y ~ g", data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000 * 500 * 8 / 5


def test_a_wide_logistic_fit_from_a_pilot(rng):
    design = rng.normal(size=(70_000, 60)) + rng.normal(size=(70_000, 1))
    y = design[:, :10].sum(axis=1) / 5 + rng.logistic(size=70_000) > 1
    fit = mle.fit(mle.bernoulli("y ~ 0 + .", pd.DataFrame(design).add_prefix("x").assign(y=y)))
    peer = sm.Logit(y, design).fit(disp=0, tol=1e-13)
    np.testing.assert_allclose(fit.params, peer.params, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(fit.std_errors, peer.bse, rtol=1e-8)


def bump(x, a, b, c):
    return a * np.exp(-b * x) + c * (x > 9.9995)


@pytest.mark.parametrize("centred", [False, True])
def test_a_long_curve_with_a_parameter_that_few_rows_set(centred, rng):
    x = np.linspace(0, 10, 150_000)

    def curve(x, a, b, c):
        return bump(x, a, b, c) + centred * 0.01 * a * (x - x.mean())

    y = curve(x, 3, 0.5, 1) + rng.normal(0, 0.3, len(x))
    fit = mle.fit(
        mle.gaussian(curve, {"x": x, "y": y}, response="y", params={"a": 1, "b": 1, "c": 0})
    )
    tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-14)
    found, covariance = scipy.optimize.curve_fit(curve, x, y, [3, 0.5, 1], **tight)
    np.testing.assert_allclose(fit.params[:3], found, rtol=1e-7)
    np.testing.assert_allclose(fit.std_errors[:3], np.sqrt(np.diag(covariance)), rtol=1e-5)


def test_a_long_curve_that_is_not_identified(rng):
    x = rng.uniform(size=100_000)
    data = {"x": x, "y": np.exp(x) + rng.normal(size=len(x))}
    fit = quiet_fit(mle.gaussian("y ~ exp(a * b * x)", data, params={"a": 1, "b": 2}))
    assert finding(fit, "not_identified").parameters == ("a", "b")


@pytest.mark.parametrize("with_total", [False, True])
def test_the_general_path_in_blocks(with_total, rng):
    x = rng.normal(size=80_000)
    y = np.minimum(1 + 0.5 * x + rng.normal(size=len(x)), 2)
    with pm.Model():
        a, b, sigma = pm.Flat("a"), pm.Flat("b"), pm.HalfFlat("s")
        mean = a + b * x - (b * x).mean() if with_total else a + b * x
        normal, mirrored = pm.Normal.dist(mean, sigma), pm.Normal.dist(-mean, sigma)
        pm.Potential("y", pm.math.switch(y < 2, pm.logp(normal, y), pm.logcdf(mirrored, -y)))
        fit = mle.fit(potentials="likelihood")
    assert (fit._estimate.target.objective.on_rows(np.arange(9)) is None) == with_total

    def loglik(point):
        law = stats.norm(point[0] + point[1] * (x - with_total * x.mean()), point[2])
        return np.where(y < 2, law.logpdf(y), law.logsf(2)).sum()

    assert fit.loglik == pytest.approx(loglik(fit.params.to_numpy()), rel=1e-12)
    for shift in np.linalg.cholesky(fit.cov()).T:
        drops = [fit.loglik - loglik(fit.params.to_numpy() + sign * shift) for sign in (1, -1)]
        assert drops == pytest.approx([0.5, 0.5], abs=0.005)


ROWS = 11
COLUMN, MATRIX = np.linspace(1, 2, ROWS), np.arange(3.0 * ROWS).reshape(ROWS, 3) / 30
INDEX = np.arange(ROWS) % 3
BY_ROW = [
    lambda v, b: pt.tanh(v) * COLUMN,
    lambda v, b: v + MATRIX @ b,
    lambda v, b: v * b[INDEX],
    lambda v, b: v + pt.outer(b, b)[INDEX, 1] + pt.outer(b, b)[:, INDEX].sum(axis=0),
    lambda v, b: (v[:, None] * b).max(axis=1),
    lambda v, b: pt.stack([v, v * v], axis=1)[:, 1],
    lambda v, b: b @ (MATRIX.T * v[None]),
    lambda v, b: v * b.sum(),
]
ACROSS_ROWS = [
    lambda v, b: v - v.mean(),
    lambda v, b: pt.cumsum(v),
    lambda v, b: v[::-1],
    lambda v, b: v[INDEX],
    lambda v, b: v * v[0],
    lambda v, b: v / v.shape[0],
    lambda v, b: v + pt.arange(ROWS),
    lambda v, b: MATRIX @ (MATRIX.T @ v),
    lambda v, b: pt.concatenate([v[1:], v[:1]]),
    lambda v, b: pt.switch((v > 0).all(), v, -v),
]


@given(st.lists(st.sampled_from(BY_ROW + ACROSS_ROWS), min_size=1, max_size=4))
def test_rows_are_taken_apart_only_where_that_changes_nothing(steps):
    b, point = pt.vector(shape=(3,)), np.array([0.3, -0.8, 0.5])
    graph = b[0] * (COLUMN - 1.3)
    for step in steps:
        graph = step(graph, b)
    function, some = Function(Inputs((b,), ((3,),), point), [graph], {}), np.array([9, 5, 6, 6])
    part = function.on_rows(some)
    assert part is not None or not set(steps) <= set(BY_ROW)
    if part is not None:
        np.testing.assert_allclose(part(point), function(point)[some])
        np.testing.assert_allclose(part.jacobian(point), function.jacobian(point)[some])
