"""Factors whose levels are eliminated, against statsmodels' dummy columns and plain algebra."""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse

import pm_mle as mle
from pm_mle.core.structured import Structured, beside, masked, row_dots
from pm_mle.model import lookups
from pm_mle.solver import Blocks, Bordered
from tests.support import finding, kinds, quiet_fit

ROWS, FIRMS = 1_400, 70
TERMS = "x + firm + year"


@pytest.fixture
def panel(monkeypatch):
    """A table that is small enough for dummy columns, and is eliminated all the same."""
    monkeypatch.setattr(lookups, "_LEAST_CELLS", 0)
    rng = np.random.default_rng(1)
    firm, year, x = np.arange(ROWS) % FIRMS, rng.integers(6, size=ROWS), rng.normal(size=ROWS)
    eta = 0.5 * x + rng.normal(0, 0.3, FIRMS)[firm] + 0.1 * year - 0.3
    labels = {"firm": [f"f{k:02}" for k in firm], "year": [f"y{k}" for k in year]}
    return pd.DataFrame(labels).assign(
        x=x,
        y=eta + rng.normal(size=ROWS),
        z=1 * (eta + rng.logistic(size=ROWS) > 0),
        n=rng.poisson(np.exp(eta + 1) * rng.gamma(4, 0.25, ROWS)),
        site=rng.integers(30, size=ROWS),
        w=rng.integers(3, size=ROWS),
    )


def eliminated(model, **options):
    fit = quiet_fit(model, **options)
    assert isinstance(fit._estimate.information.whitening, Structured)
    return fit


def assert_same(fit, peer, names=None, factor=1):
    names = list(names or peer.params.index)
    np.testing.assert_allclose(fit.params[names], peer.params[names], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(fit.std_errors[names], peer.bse[names] * factor, rtol=1e-6)


def clustered(labels, **options):
    return {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(labels)[0], **options}}


def test_least_squares_with_each_covariance(panel, tmp_path):
    model, peer = mle.gaussian(f"y ~ {TERMS}", panel), smf.ols(f"y ~ {TERMS}", panel)
    fit, plain = eliminated(model), peer.fit()
    assert_same(fit, plain)
    assert_same(eliminated(model, cov_type="hc3"), peer.fit(cov_type="HC3"))
    by_site, robust = eliminated(model, clusters="site"), peer.fit(**clustered(panel.site))
    assert_same(by_site, robust)
    np.testing.assert_allclose(by_site.predict().std_error, robust.get_prediction().se_mean)
    influence = plain.get_influence()
    np.testing.assert_allclose(
        fit.influence(), np.column_stack([influence.hat_matrix_diag, influence.cooks_distance[0]])
    )
    expected = sm.stats.anova_lm(plain, typ=2).F[["x", "firm", "year"]]
    np.testing.assert_allclose(fit.term_tests(method="wald").statistic, expected)
    mle.save(by_site, tmp_path / "fit.nc")
    assert_same(mle.load(tmp_path / "fit.nc"), robust)


@pytest.mark.parametrize("unit", ["firm", "year"])
def test_what_one_cluster_determines_has_no_error(unit, panel):
    panel["treated"] = 1.0 * ((panel.firm == "f05") & (panel.year == "y3"))
    formula = f"y ~ treated + {TERMS}"
    fit = eliminated(mle.gaussian(formula, panel), clusters=unit)
    named = set(finding(fit, "single_cluster").parameters)
    assert {name for name in fit.params.index if name.startswith(("treated", unit))} <= named
    others = ["x", "year[T.y1]" if unit == "firm" else "firm[T.f09]"]
    assert_same(fit, smf.ols(formula, panel).fit(**clustered(panel[unit])), others)


@pytest.mark.parametrize("options", [{"cov_type": "hc1"}, {"clusters": "site"}])
def test_a_level_whose_responses_are_all_equal_has_no_error(options, panel):
    panel.loc[panel.firm == "f05", "y"] = 1.0
    fit = eliminated(mle.gaussian("y ~ 0 + firm", panel), **options)
    assert finding(fit, "single_cluster").parameters == ("firm[f05]",)
    errors = fit.predict(interval="confidence").iloc[:, 1]
    np.testing.assert_array_equal(errors.isna(), panel.firm == "f05")
    own = clustered(panel.site) if "clusters" in options else {"cov_type": "HC1"}
    assert_same(fit, smf.ols("y ~ 0 + firm", panel).fit(**own), ["firm[f04]", "firm[f06]"])


def test_singletons_and_frequency_weights(panel):
    table = pd.concat([panel, panel[:2].assign(firm=["s1", "s2"], w=1)], ignore_index=True)
    fit = eliminated(mle.gaussian(f"y ~ {TERMS}", table), freq_weights="w", cov_type="hc1")
    assert finding(fit, "single_cluster").parameters == ("firm[T.s1]", "firm[T.s2]")
    peer = smf.ols(f"y ~ {TERMS}", table.loc[table.index.repeat(table.w)]).fit(cov_type="HC1")
    assert_same(fit, peer, ["Intercept", "x", "firm[T.f09]"])


def test_counts_with_a_shape(panel):
    fit = eliminated(mle.regression(f"n ~ {TERMS}", panel, family="negativebinomial"))
    family = sm.families.NegativeBinomial(alpha=1 / fit.params["alpha"])
    peer = smf.glm(f"n ~ {TERMS}", panel, family=family).fit(tol=1e-12)
    np.testing.assert_allclose(fit.params[peer.params.index], peer.params, atol=1e-6)
    assert fit.loglik == pytest.approx(peer.llf, rel=1e-10)
    expected = peer.get_hat_matrix_diag(observed=False)
    np.testing.assert_allclose(fit.influence().leverage, expected, rtol=1e-5)


def test_nested_factors_and_disconnected_sets(panel):
    late = panel.firm >= "f60"
    fit = eliminated(mle.gaussian(f"y ~ {TERMS} + late", panel.assign(late=late)))
    firms = [f"firm[T.f{k}]" for k in range(60, FIRMS)]
    assert finding(fit, "not_identified").parameters == (*firms, "late")
    assert_same(fit, smf.ols(f"y ~ {TERMS}", panel).fit(), ["x", "firm[T.f09]"])
    apart = panel.assign(year=panel.year.mask(late, "z" + panel.year))
    fit = eliminated(mle.gaussian(f"y ~ {TERMS}", apart))
    assert finding(fit, "not_identified").parameters == (
        *firms,
        *(f"year[T.zy{k}]" for k in range(6)),
    )


def test_levels_of_either_factor_with_no_event(panel):
    gone = panel.firm.isin(["f03", "f09"]) | (panel.year == "y2")
    table = panel.assign(z=panel.z.mask(gone, 0))
    fit = eliminated(mle.bernoulli(f"z ~ {TERMS}", table), clusters="site")
    runaways = dict.fromkeys(["firm[T.f03]", "firm[T.f09]", "year[T.y2]"], -np.inf)
    assert (kinds(fit), dict(fit.params[~np.isfinite(fit.params)])) == (["separation"], runaways)
    options = clustered(table.site[~gone], use_correction=False)
    peer = smf.logit(f"z ~ {TERMS}", table[~gone]).fit(disp=0, tol=1e-12, **options)
    assert_same(fit, peer, factor=np.sqrt(30 / 29))
    predicted = fit.predict(table).estimate
    np.testing.assert_allclose(predicted[~gone], peer.predict(), rtol=1e-6)
    assert not predicted[gone].any()


def test_a_separation_that_no_level_shows(panel):
    panel["rare"] = 1.0 * (panel.index % 97 == 5)
    gone = (panel.firm == "f03") | (panel.rare == 1)
    fit = eliminated(mle.bernoulli(f"z ~ rare + {TERMS}", panel.assign(z=panel.z.mask(gone, 1))))
    assert dict(fit.params[~np.isfinite(fit.params)]) == {"rare": np.inf, "firm[T.f03]": np.inf}
    assert_same(fit, smf.logit(f"z ~ {TERMS}", panel[~gone]).fit(disp=0, tol=1e-12))


@pytest.mark.parametrize("seed", [0, 7, 9])
def test_a_nested_column_beside_a_separation(seed, panel):
    """The rank is NumPy's, and HiGHS tells each coefficient's ways within the separating cone."""
    table = panel.assign(late=1.0 * (panel.firm >= "f60"), n=0)[: 5 * FIRMS].copy()
    table.loc[np.random.default_rng(seed).choice(len(table), 8, replace=False), "n"] = 1
    formula = f"n ~ late + {TERMS}"
    fit, peer = quiet_fit(mle.regression(formula, table, family="poisson")), smf.ols(formula, table)
    assert fit.n_params == np.linalg.matrix_rank(peer.exog)
    zeros, events = peer.exog[table.n == 0], peer.exog[table.n > 0]
    cone = (zeros, np.zeros(len(zeros)), events, np.zeros(len(events)), (-1, 1))
    for label, axis in list(zip(peer.exog_names, np.eye(zeros.shape[1]), strict=True))[::4]:
        falls, rises = (optimize.linprog(way * axis, *cone).fun < -1e-6 for way in (1, -1))
        estimate = fit.params[label]
        assert (falls, rises) == (not estimate > -np.inf, not estimate < np.inf), label


def test_a_far_residual_among_many_levels(panel):
    # The response is within the range of the others, so that only its residual shows it.
    panel["y"] += 100 * (panel.index % FIRMS)
    panel.loc[140, "y"] += 2_000
    assert finding(eliminated(mle.gaussian(f"y ~ {TERMS}", panel)), "influential_row").rows == (
        140,
    )


def test_twenty_thousand_levels_by_hand_take_no_square_matrix(rng):
    """With two rows in each level, the slope is that of their differences."""
    levels = 20_000
    x, firm = rng.normal(size=2 * levels), np.repeat(np.arange(levels), 2)
    y = 0.5 * x + rng.normal(size=levels)[firm] + rng.normal(size=2 * levels)
    with pm.Model():
        mean = pm.Flat("b") * x + pm.Flat("a", shape=levels)[firm]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        tracemalloc.start()
        fit = eliminated(None, clusters=firm)
        fit.predict(), fit.influence(), fit.derived("b**2")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    peer = sm.OLS(y[1::2] - y[::2], x[1::2] - x[::2]).fit(cov_type="HC0")
    factor = np.sqrt(levels / (levels - 1) * (2 * levels - 1) / (levels - 1))
    assert (fit.params["b"], fit.std_errors["b"]) == pytest.approx(
        (peer.params[0], peer.bse[0] * factor)
    )
    assert peak < 100e6


def test_a_penalty_keeps_the_limit_on_coefficients():
    table = {"y": np.arange(22_000.0), "g": pd.Categorical(np.arange(22_000) // 2)}
    with pytest.raises(mle.DataError, match=r"10,000 coefficients.*with a penalty"):
        mle.fit(mle.gaussian("y ~ g", table), penalty="prior")


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(0, 3))
def test_a_structured_matrix_is_its_dense_one(seed, rank):
    rng = np.random.default_rng(seed)
    entries = sparse.random_array((2 * 20, 20), density=0.1, format="csr", rng=rng)
    first, second = (
        Structured(entries[rows], *rng.normal(size=(2, 20, rank)))
        for rows in (slice(20), slice(20, None))
    )
    a, b, scales, chosen = (
        np.asarray(first),
        np.asarray(second),
        rng.normal(size=20),
        np.arange(20) > 1,
    )
    pairs = [
        (first @ second.T, a @ b.T),
        (a @ second, a @ b),
        (first / scales[:, None] * scales, a / scales[:, None] * scales),
        (row_dots(first, second), (a * b).sum(axis=1)),
        (beside([first, b[:, :2]]), np.hstack([a, b[:, :2]])),
        (masked(first, chosen)[:, chosen], np.where(chosen[:, None], a, np.nan)[:, chosen]),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(np.asarray(found), expected, atol=1e-10)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_elimination_inverts_the_curvature_of_any_free_coordinates(seed):
    rng = np.random.default_rng(seed)
    inner, free = rng.permutation(24) < 20, rng.random(24) < 0.8
    design = rng.normal(size=(100, 24))
    design[:, inner] *= np.arange(100)[:, None] % 20 == np.arange(20)
    whole = design.T @ design
    blocks = Blocks(np.diag(whole)[inner], whole[inner][:, ~inner], whole[~inner][:, ~inner])
    curvature = Bordered.of(inner, blocks)
    root, whitening = np.asarray(curvature.factor()), np.asarray(curvature.spectrum(free).whitening)
    np.testing.assert_allclose(root.T @ root, whole, atol=1e-10)
    inverse = np.linalg.inv(whole[np.ix_(free, free)])
    np.testing.assert_allclose((whitening @ whitening.T)[np.ix_(free, free)], inverse, atol=1e-10)
