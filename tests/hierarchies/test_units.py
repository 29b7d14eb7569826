"""Groups as independent units, and predictions for them. Each test names its source."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pm_mle as mle
from pm_mle.inference.bootstrap.groups import with_copies
from pm_mle.inference.intraclass import intraclass_correlation
from pm_mle.result import estimate_of
from tests.support import finding, quiet_fit

GROUPS = 16


@cache
def table():
    """Classes in schools in regions, with groups of unequal size."""
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(GROUPS), rng.integers(6, 14, GROUPS))
    x, part, (u, v) = rng.normal(size=len(g)), np.arange(len(g)) % 2, rng.normal(size=(2, GROUPS))
    eta = 0.5 * x + 0.8 * u[g]
    noise = 0.5 * rng.normal(size=(GROUPS, 2))[g, part] + 0.5 * rng.normal(size=len(g))
    responses = {
        "y": eta + noise,
        "count": rng.poisson(np.exp(1 + eta + 0.4 * v[g] * x)),
        "hit": 1 * (rng.logistic(size=len(g)) < 2 * eta),
        "time": rng.gamma(50, np.exp(eta) / 50),
    }
    return pd.DataFrame({"g": g, "region": g // 2, "part": part, "x": x, **responses})


@cache
def fitted(formula, family="gaussian", **options):
    return mle.fit(mle.regression(formula, table(), family=family, **options))


def by_hand(rows, distribution=pm.Gumbel):
    """Centred effects in the location and in the scale."""
    with pm.Model() as model:
        g, x, size = pm.Data("g", rows.g), pm.Data("x", rows.x), int(rows.g.max()) + 1
        u = pm.Normal("u", pm.Flat("a"), pm.HalfNormal("tau"), shape=size)
        v = pm.Normal("v", pm.Flat("c"), pm.HalfNormal("omega"), shape=size)
        distribution("y", u[g] + pm.Flat("b") * x, np.exp(v[g]), observed=rows.y, shape=x.shape)
    return model


def test_a_sandwich_sums_the_scores_of_top_groups():
    """Against each school's multivariate normal density."""
    fit, rows = fitted("y ~ x + (1 | g/part)"), table()

    def logliks(values):
        a, b, school, part, sigma = values

        def one(own):
            same = np.equal.outer(*[own.part.to_numpy()] * 2)
            matrix = school**2 + part**2 * same + sigma**2 * np.eye(len(own))
            return stats.multivariate_normal.logpdf(own.y, a + b * own.x, matrix)

        return np.array([one(own) for _, own in rows.groupby("g")])

    moves = optimize.approx_fprime(fit.params.to_numpy(), logliks) @ fit.cov("observed").to_numpy()
    plain, regions = moves.T @ moves, moves[::2] + moves[1::2]
    assert_allclose(fit.cov("hc0"), plain, atol=1e-7)
    assert_allclose(fit.cov("hc1"), plain * 16 / 14, atol=1e-7)
    assert_allclose(fit.cov("cluster"), plain * 16 / 15, atol=1e-7)
    assert_allclose(fit.cov(clusters="region"), regions.T @ regions * 8 / 7, atol=1e-7)
    with pytest.raises(mle.ArgumentError, match="splits 16 of the 16 groups"):
        fit.cov(clusters="part")


def test_balanced_groups_have_the_sandwiches_and_influence_of_their_means():
    """Against statsmodels' least squares on the groups' means, to which the model reduces."""
    rows = table().groupby("g").head(6)
    fit = mle.fit(mle.gaussian("y ~ region + (1 | g)", rows))
    means = smf.ols("y ~ region", rows.groupby("g").mean()).fit()
    for kind in ("HC0", "HC1", "HC2", "HC3"):
        assert_allclose(fit.cov(kind).iloc[:2, :2], getattr(means, f"cov_{kind}"), rtol=1e-5)
    found, expected = fit.influence(), means.get_influence()
    assert_allclose(found.leverage, expected.hat_matrix_diag, rtol=1e-5)
    # The ML variance divides by 16, and that of least squares by 14.
    assert_allclose(found.cooks_distance, expected.cooks_distance[0] * 16 / 14, rtol=1e-4)


def test_influence_is_that_of_refits_with_the_scales_held():
    """Against fits without a group. For a linear model, one Newton step is exact."""
    rows = table().assign(g=lambda t: "s" + t.g.astype(str))
    model = mle.gaussian("y ~ x + (1 | g)", rows)
    held = {"g_sd": 0.8, "sigma": 0.7}
    fit = mle.fit(model, fixed=held)
    errors = np.sqrt(np.diag(fit.cov("observed")))[:2]
    for label, own in fit.influence().nlargest(3, "cooks_distance").iterrows():
        change = (fit.params - mle.fit(model, data=rows[rows.g != label], fixed=held).params)[:2]
        assert_allclose(own[["dfbetas[Intercept]", "dfbetas[x]"]], change / errors, atol=1e-5)


@pytest.mark.parametrize(
    "build",
    [lambda rows: mle.regression("count ~ x + (x | g)", rows, family="poisson"), by_hand],
    ids=["affine", "curved"],
)
def test_copies_of_a_group_have_effects_of_their_own(build):
    """Against the same model of a table in which the copies are written out and renamed."""
    rows, counts = table(), np.resize([0, 3, 1, 2, 0], GROUPS)
    copies = [own for g, own in rows.groupby("g") for _ in range(counts[g])]
    written = pd.concat([own.assign(g=place) for place, own in enumerate(copies)])
    ours, theirs = (pose(build(each)) for each in (rows, written))
    point = ours.hierarchy.standardised.generic_point
    found = with_copies(ours, counts[rows.g]).gradient(point)
    for one, other in zip(found, theirs.observations.likelihood.gradient(point), strict=True):
        assert_allclose(one, other, rtol=1e-7)


def pose(model):
    return estimate_of(quiet_fit(model, max_iter=1, quadrature_points=1)).problem


def test_frequency_weights_equal_repeated_rows():
    rows = table().assign(n=lambda t: np.arange(len(t)) % 3 * (t.g > 0))
    model = mle.gaussian("y ~ x + (1 | g)", rows)
    weighted = mle.fit(model, freq_weights="n")
    written = mle.fit(model, data=rows.loc[rows.index.repeat(rows.n)])
    assert_allclose(weighted.cov("cluster"), written.cov("cluster"), atol=1e-6)
    pd.testing.assert_frame_equal(weighted.influence(), written.influence(), atol=1e-5)
    draws = [
        fit.bootstrap(3, kind="case", random_seed=0, progressbar=False).draws
        for fit in (weighted, written)
    ]
    assert_allclose(*draws, atol=1e-5)


def test_one_treated_group_has_no_sandwich_error():
    model = mle.gaussian("y ~ x + treated + (1 | g)", table().assign(treated=lambda t: t.g == 3))
    fit = quiet_fit(model, cov_type="cluster")
    (label,) = finding(fit, "single_cluster").parameters
    assert label.startswith("treated")
    assert fit.std_errors.isna().sum() == 1
    assert fit.influence().cooks_distance.isna().tolist() == [g == 3 for g in range(GROUPS)]
    with pytest.raises(mle.ModelError, match="leverage of one"):
        fit.cov("hc3")


def test_crossed_groups_are_refused():
    fit = quiet_fit(mle.gaussian("y ~ x + (1 | g) + (1 | part)", table()))
    for call in (fit.influence, lambda: fit.cov("hc0"), lambda: fit.bootstrap(kind="case")):
        with pytest.raises(mle.ModelError, match="joins every row to every other"):
            call()


def test_marginal_effects_average_over_correlated_slopes():
    """Against the derivative of the lognormal mean, exp(a + bx + variance(x) / 2)."""
    fit, x = fitted("count ~ x + (x | g)", "poisson"), table().x.to_numpy()

    def slope(values):
        a, b, first, second, rho = values
        variance = first**2 + 2 * rho * first * second * x + (second * x) ** 2
        rate = b + rho * first * second + second**2 * x
        return np.mean(np.exp(a + b * x + variance / 2) * rate)

    gradient = optimize.approx_fprime(fit.params.to_numpy(), slope)
    expected = slope(fit.params), np.sqrt(gradient @ fit.cov() @ gradient)
    assert_allclose(fit.marginal_effects().loc["x"][:2], expected, rtol=1e-5)


def test_a_prediction_without_effects_needs_no_groups():
    """Against the coefficients and their covariance."""
    fit, design = fitted("hit ~ x + (1 | g)", "bernoulli"), np.array([[1, -1], [1, 2]])
    found = fit.predict({"x": design[:, 1]}, scale="link", random_effects=False)
    assert_allclose(found.estimate, design @ fit.params[:2])
    assert_allclose(found.std_error**2, np.diag(design @ fit.cov().values[:2, :2] @ design.T))
    expected = special.expit(fit.params["Intercept"] + fit.params["x"] * table().x)
    assert_allclose(fit.predict(random_effects=False).estimate, expected)


@pytest.mark.parametrize("distribution", [pm.Normal, pm.Gumbel])
def test_prediction_intervals_allow_effects_in_a_scale(distribution):
    """Against the coverage of SciPy's draws. The parameters that matter are held."""
    held = {"a": 0, "b": 0.5, "c": -0.5, "tau": 0.8, "omega": 0.5}
    fit = mle.fit(by_hand(table(), distribution), fixed={k: held[k] for k in held if k != "b"})
    found = fit.predict({"x": [0.0]}, interval="prediction", ci_prob=0.9, random_effects=False)
    u, v = np.random.default_rng(0).normal([0, -0.5], [0.8, 0.5], (100_000, 2)).T
    law = (stats.norm if distribution is pm.Normal else stats.gumbel_r)(u, np.exp(v))
    levels = [law.cdf(found[end][0]).mean() for end in ("conf_low", "conf_high")]
    # Three standard errors of 4,096 simulations.
    assert_allclose(levels, [0.05, 0.95], atol=3 * np.sqrt(0.05 * 0.95 / 4096))


@pytest.mark.parametrize("many", [GROUPS, GROUPS + 1], ids=["grid", "draws"])
def test_prediction_intervals_of_seen_and_new_groups(many, monkeypatch):
    """Against SciPy's quadrature over a group's effect, given the parameters and its rows."""
    monkeypatch.setattr("pm_mle.inference.prediction.new_observations._MANY_GROUPS", many)
    held = {"Intercept": 0, "g_sd": 0.8, "alpha": 50}
    fit = mle.fit(mle.regression("time ~ x + (1 | g)", table(), family="gamma"), fixed=held)
    found = fit.predict({"x": [0, 0], "g": [2, 99]}, interval="prediction", ci_prob=0.8)
    grid = np.linspace(-5, 5, 2001)
    for g, (*_, low, high) in zip([2, 99], found.to_numpy(), strict=True):
        own = table()[table().g == g]
        means = np.exp(grid[:, None] + fit.params["x"] * own.x.to_numpy())
        logs = stats.gamma.logpdf(own.time, 50, scale=means / 50).sum(axis=1)
        masses = special.softmax(logs + stats.norm.logpdf(grid, scale=0.8))
        levels = stats.gamma.cdf([[low], [high]], 50, scale=np.exp(grid) / 50) @ masses
        assert_allclose(levels, [0.1, 0.9], atol=0.005)


def test_the_intraclass_correlation():
    """Against the formulas of Nakagawa, Johnson and Schielzeth (2017)."""

    def icc(fit):
        return intraclass_correlation(estimate_of(fit))[0]

    fit = fitted("y ~ x + (1 | g/part)")
    school, part, sigma = fit.params[2:] ** 2
    assert f"adjusted ICC {(school + part) / (school + part + sigma):.3g}" in repr(fit)
    for link, residual in {"logit": np.pi**2 / 3, "probit": 1, "cloglog": np.pi**2 / 6}.items():
        fit = quiet_fit(mle.bernoulli("hit ~ x + (1 | g)", table(), link=link))
        assert_allclose(icc(fit), 1 / (1 + residual / fit.params.iloc[2] ** 2))
    fit, x = fitted("count ~ x + (x | g)", "poisson"), table().x
    a, b, first, second, rho = fit.params
    variances = first**2 + 2 * rho * first * second * x + (second * x) ** 2
    residual = np.log1p(1 / np.exp(a + b * x + variances / 2).mean())
    assert_allclose(icc(fit), variances.mean() / (variances.mean() + residual))
    shares = table().assign(y=lambda t: special.expit(t.y))
    assert "ICC" not in repr(mle.fit(mle.regression("y ~ x + (1 | g)", shares, family="beta")))


def test_the_intraclass_correlation_of_rows_that_have_no_family_of_the_usual_kind(rng):
    """With known errors it is τ² / (τ² + their mean square). A Gumbel's f is not its mean."""
    group, errors = np.arange(40) // 5, rng.uniform(0.5, 1.5, 40)
    y = rng.normal(0, 2, 8)[group] + rng.normal(0, errors)

    def by(rows):
        with pm.Model():
            effects = pm.Normal("u", pm.Flat("a"), pm.HalfFlat("tau"), shape=8)
            rows("y", effects[group], errors, observed=y)
            return mle.fit()

    fit = by(pm.Normal)
    assert f"ICC {1 / (1 + np.mean(errors**2) / fit.params['tau'] ** 2):.3g}" in repr(fit)
    assert "ICC" not in repr(by(pm.Gumbel))
