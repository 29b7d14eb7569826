"""A fit to a Dask frame equals the fit to the same rows in memory, on the local schedulers."""

import re

import dask
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.formula.api as smf

import pm_mle as mle
from tests.partitions.frames import ROWS, assert_same, cut, simulated
from tests.support import finding, kinds, quiet_fit

TABLE = simulated()
FRAME = cut(TABLE)
CURVE = "rate ~ top * t / (half + t)"
BUILT = {
    "linear": lambda data: mle.gaussian("y ~ x + z + g", data),
    "weighted": lambda data: mle.gaussian("y ~ x * g", data, weights="w", offset="0.1 * z"),
    "known σ": lambda data: mle.gaussian("y ~ x + I(z**2) + z", data, sigma="w"),
    "modelled σ": lambda data: mle.gaussian("y ~ x + g", data, sigma="~ log(w)"),
    "logit": lambda data: mle.bernoulli("event ~ x + z + g", data),
    "probit": lambda data: mle.bernoulli(
        "hits ~ x + C(site)", data, link="probit", trials="trials"
    ),
    "curve": lambda data: mle.gaussian(CURVE, data, params={"top": 1, "half": 1}),
}


def counts(rows=50):
    with pm.Model() as model:
        x = pm.Data("x", np.linspace(-1, 1, rows))
        mean = pm.math.exp(pm.Normal("a") + pm.Normal("b") * x)
        observed = pm.Data("count", np.ones(rows, dtype=int))
        pm.NegativeBinomial("y", mean, pm.HalfNormal("alpha"), observed=observed, shape=x.shape)
        pm.Deterministic("average", mean.mean())
    return model


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def both(build, table=TABLE, **options):
    return quiet_fit(build(cut(table)), **options), quiet_fit(build(table), **options)


def without_r_squared(summary):
    """A Dask fit leaves it out, since it would take another pass."""
    return re.sub(r",\s(weighted )?R² \S+", "", summary)


@pytest.mark.parametrize("name", BUILT)
def test_fit_and_covariances(name):
    found, expected = both(BUILT[name])
    assert_same(found, expected)
    assert found.findings == expected.findings
    assert repr(found) == without_r_squared(repr(expected))
    for kind in ("hc0", "hc1", "hc2", "hc3"):
        np.testing.assert_allclose(np.diag(found.cov(kind)), np.diag(expected.cov(kind)), 1e-8)
    np.testing.assert_allclose(
        np.diag(found.cov(clusters="trials")), np.diag(expected.cov(clusters="trials")), 1e-8
    )
    pd.testing.assert_frame_equal(found.marginal_effects(), expected.marginal_effects(), rtol=1e-6)
    pd.testing.assert_series_equal(
        found.residuals("pearson"), expected.residuals("pearson"), rtol=1e-6, atol=1e-8
    )
    new = TABLE.iloc[-20:]
    pd.testing.assert_frame_equal(
        found.predict(new, interval="prediction"),
        expected.predict(new, interval="prediction"),
        rtol=1e-8,
    )


def test_against_statsmodels_on_threads():
    with dask.config.set(scheduler="threads"):
        found = mle.fit(BUILT["logit"](TABLE.iloc[::-7]), data=FRAME, cov_type="hc0")
    expected = smf.logit("event ~ x + z + g", TABLE).fit(disp=0, tol=1e-12, cov_type="HC0")
    np.testing.assert_allclose(found.params[expected.params.index], expected.params, 1e-8)
    np.testing.assert_allclose(found.std_errors[expected.params.index], expected.bse, 1e-8)
    assert (found.nobs, found.loglik) == (expected.nobs, pytest.approx(expected.llf, 1e-12))


def test_general_path():
    found, expected = (mle.fit(counts(), data=data) for data in (FRAME, TABLE))
    assert_same(found, expected)
    np.testing.assert_allclose(found.cov("hc1"), expected.cov("hc1"), 1e-8)
    np.testing.assert_allclose(found.cov(clusters="site"), expected.cov(clusters="site"), 1e-8)
    with pytest.raises(mle.Error, match="all the rows in memory"):
        found.derived("average")


@pytest.mark.parametrize("name", ["ordered", "inflated", "censored"])
def test_densities_that_pymc_writes_with_shapes(name):
    table = TABLE.assign(grade=np.digitize(TABLE.y, [0, 1]), capped=TABLE.y.clip(upper=1.5))
    with pm.Model(coords={"row": range(3)}) as model:
        eta, size = pm.Normal("b") * pm.Data("x", [0.0, 1, 2], dims="row"), pm.HalfNormal("size")
        column = {"ordered": "grade", "inflated": "count", "censored": "capped"}[name]
        rows = {"observed": pm.Data(column, np.ones(3, table[column].dtype)), "dims": "row"}
        if name == "ordered":
            pm.OrderedLogistic("obs", eta, pt.stack([0, size]), compute_p=False, **rows)
        elif name == "inflated":
            pm.ZeroInflatedPoisson("obs", pm.Beta("psi", 2, 2), size * pt.exp(eta), **rows)
        else:
            pm.Censored("obs", pm.Normal.dist(eta, size), None, 1.5, **rows)
    assert_same(mle.fit(model, data=cut(table)), mle.fit(model, data=table))


def test_levels_of_every_kind():
    table = TABLE.assign(
        g=pd.Categorical(TABLE.g, ["c", "unused", "rare", "b", "a"]),
        answer=np.where(TABLE.event, "yes", "no"),
        many=np.arange(ROWS) // 60,
    )
    assert_same(*both(lambda data: mle.bernoulli("answer ~ g + C(many % 7)", data), table))
    highest = TABLE.z.nlargest(3).min()
    assert_same(*both(lambda data: mle.gaussian(f"y ~ C(many) + C(z > {highest})", data), table))


@pytest.mark.parametrize("name", ["linear", "logit"])
def test_tests_and_profiles(name):
    found, expected = both(BUILT[name])
    for ask in (
        lambda fit: fit.term_tests(),
        lambda fit: fit.wald_test("x = 0.7, z = -0.2"),
        lambda fit: fit.confint("g[T.rare]"),
        lambda fit: fit.derived("x / z"),
    ):
        pd.testing.assert_frame_equal(ask(found), ask(expected), rtol=1e-8)
    at = {"x": 0.5} | ({"sigma": 2} if name == "linear" else {})
    assert found.loglik_at(at) == pytest.approx(expected.loglik_at(at), 1e-10)


@pytest.mark.parametrize(
    ("build", "small", "large"),
    [
        (mle.gaussian, "y ~ x + trials", "y ~ x + C(trials)"),
        (mle.bernoulli, "event ~ x", "event ~ x + g"),
    ],
)
def test_comparisons(build, small, large):
    restricted, full = (both(lambda data, f=f: build(f, data)) for f in (small, large))
    for test in (mle.lr_test, mle.score_test):
        expected = test(restricted[1], full[1])
        for other in restricted:
            pd.testing.assert_frame_equal(test(other, full[0]), expected, rtol=1e-8)
    recut = mle.fit(build(large, cut(TABLE, [0, 77, ROWS])))
    assert mle.compare_fits({"a": full[0], "b": recut})["delta_aic"].max() < 1e-8


def test_nesting_through_other_columns():
    table = TABLE.assign(total=TABLE.x + TABLE.w)
    small, large = (
        both(lambda data, f=f: mle.gaussian(f, data), table) for f in ("y ~ total", "y ~ x + w")
    )
    pd.testing.assert_frame_equal(*map(mle.lr_test, small, large), rtol=1e-8)


def test_comparisons_check_the_rows():
    def fitted(formula, table=TABLE):
        return mle.fit(mle.gaussian(formula, cut(table)))

    small, changed = fitted("y ~ x"), TABLE.copy()
    changed.loc[[7_000, 7_001], "y"] = TABLE.loc[[7_001, 7_000], "y"].to_numpy()
    with pytest.raises(mle.ArgumentError, match="different responses"):
        mle.lr_test(small, fitted("y ~ x + w", changed))
    with pytest.raises(mle.ArgumentError, match="only one uses 'z'"):
        mle.compare_fits({"a": small, "b": fitted("y ~ x + z")})
    with pytest.raises(mle.ArgumentError, match="not a special case"):
        mle.lr_test(small, fitted("y ~ t + w"))


def test_priors_as_a_penalty_and_fixed_values():
    def build(data):
        return mle.gaussian("y ~ x + g", data, weights="w", priors={"x": pm.Normal.dist(0, 0.02)})

    assert_same(*both(build, penalty="prior"))
    assert_same(*both(build, fixed={"g[T.b]": 0.5}))


def test_one_weight_that_the_sample_misses():
    table = TABLE.assign(w=np.where(np.arange(ROWS) == 1_234, 9.0, 4.0))
    found, expected = both(lambda data: mle.gaussian("y ~ x", data, weights="w"), table)
    assert_same(found, expected)
    assert repr(found) == without_r_squared(repr(expected))


def test_a_scale_that_only_a_few_rows_use():
    table = TABLE[["y"]].assign(group=np.isin(np.arange(ROWS), [11, 1_234]) * 1)
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma", shape=2)[pm.Data("group", [0, 1, 0])]
        pm.Normal("obs", pm.Normal("mu"), sigma, observed=pm.Data("y", [1.0, 2, 3]))
    assert_same(mle.fit(model, data=cut(table)), mle.fit(model, data=table))


SEPARATED = {
    "a rare level": ("event ~ x + g", TABLE.assign(event=TABLE.event.mask(TABLE.g == "rare", 0))),
    "complete": ("event ~ x + z", TABLE.assign(event=(TABLE.x > 0.3) * 1)),
    "one row": ("event ~ x + flag", TABLE.assign(flag=(np.arange(ROWS) == 1_234) * 2.5)),
    "with an alias": (
        "event ~ x + I(2 * x) + g",
        TABLE.assign(event=TABLE.event.mask(TABLE.g == "a", 1)),
    ),
}


@pytest.mark.parametrize("name", SEPARATED)
def test_separation(name):
    formula, table = SEPARATED[name]
    found, expected = both(lambda data: mle.bernoulli(formula, data), table)
    assert "separation" in kinds(found)
    assert_same(found, expected)
    ours, theirs = (finding(fit, "separation").message for fit in (found, expected))
    assert ours.partition("For finite")[0] == theirs.partition("For finite")[0]
    np.testing.assert_allclose(found.cov("hc1"), expected.cov("hc1"), 1e-8)
    new = table.iloc[[0, 1_234, -1]]
    pd.testing.assert_frame_equal(found.predict(new), expected.predict(new), rtol=1e-8)


def test_one_row_that_prevents_separation():
    table = TABLE.assign(event=(TABLE.x > 0) * 1)
    table.loc[1_234, ["x", "event"]] = 0.5, 0
    found, expected = both(lambda data: mle.bernoulli("event ~ x", data), table)
    assert found.converged
    assert_same(found, expected)


@pytest.mark.parametrize(("build", "response"), [(mle.gaussian, "y"), (mle.bernoulli, "event")])
def test_not_identified(build, response):
    found, expected = both(lambda data: build(f"{response} ~ x + z + I(x - z) + g", data))
    assert "not_identified" in kinds(found)
    assert_same(found, expected)
