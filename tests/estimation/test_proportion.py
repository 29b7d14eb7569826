"""Trouble that can be proved costs little more than a healthy fit, and keeps its healthy answers.

Each troubled model has a twin that states its limit or drops its redundancy by hand. By algebra the
two share their likelihood and their other intervals.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pm_mle as mle
from pm_mle.likelihoods.marginal import Marginal

pytestmark = pytest.mark.filterwarnings("ignore::pm_mle.FitWarning")
COUNTS = [3, 1, 4, 2, 2, 5, 3, 2, 9, 7, 8, 12, 6, 4, 5, 7, 1, 0, 2, 1, 3, 4, 2, 3]
PLOTS = pd.DataFrame({"y": COUNTS, "t": list("abcd") * 6, "g": np.repeat(list("uvwxyz"), 4)})
EMPTY = PLOTS.assign(y=PLOTS.y * (PLOTS.t != "c"))


def mixed(table, formula="y ~ t + (1 | g)", family="poisson", **options):
    return mle.fit(mle.regression(formula, table, family=family), **options)


@pytest.fixture
def integrals(monkeypatch):
    """A list that grows by one for each integral over the effects."""
    points, integrate = [], Marginal._integrate_at
    monkeypatch.setattr(
        Marginal, "_integrate_at", lambda own, at: (points.append(at), integrate(own, at))[1]
    )
    return points


def profile_drop(fit, table, place, value):
    """By SciPy, with the trapezoid rule over each group's effect."""
    design, nodes = pd.get_dummies(table.t).assign(a=1).to_numpy(float), np.linspace(-8, 8, 161)

    def loss(free):
        *beta, scale = np.insert(free, place, value)
        logs = stats.poisson.logpmf(table.y, np.exp(design @ beta + scale * nodes[:, None]))
        groups = logs.reshape(len(nodes), -1, 4).sum(axis=2) + stats.norm.logpdf(nodes)[:, None]
        return -special.logsumexp(groups, axis=0, b=0.1).sum()

    start = np.delete(fit.params.clip(lower=-30).to_numpy(), place)
    return optimize.minimize(loss, start).fun + fit.loglik


def test_the_ends_of_a_mixed_model_take_a_few_integrals_each(integrals):
    fit = mixed(PLOTS, quadrature_points=25)
    integrals.clear()
    ends = fit.confint()
    assert len(integrals) < 10 * ends.size
    for place, side in ((0, 0), (2, 1), (4, 0), (4, 1)):
        drop = profile_drop(fit, PLOTS, place, ends.iloc[place, side])
        assert drop == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=1e-5)


def test_an_empty_level_leaves_the_mixed_model_of_the_other_rows(integrals):
    rest = mixed(EMPTY[EMPTY.t != "c"], quadrature_points=25)
    healthy = len(integrals)
    fit = mixed(EMPTY, quadrature_points=25)
    assert len(integrals) - healthy < 3 * healthy
    assert [(f.kind, f.parameters) for f in fit.findings] == [("separation", ("t[T.c]",))]
    assert fit.loglik == pytest.approx(rest.loglik, abs=1e-8)
    table = fit.summary(method="profile")
    np.testing.assert_allclose(table.drop("t[T.c]"), rest.summary(method="profile"), atol=1e-5)
    np.testing.assert_allclose(fit.latent, rest.latent, atol=1e-6)
    assert table.loc["t[T.c]", ["estimate", "conf_low"]].tolist() == [-np.inf, -np.inf]
    drop = profile_drop(fit, EMPTY, 2, table.loc["t[T.c]", "conf_high"])
    assert drop == pytest.approx(stats.chi2.ppf(0.95, 1) / 2, abs=1e-5)


def test_an_empty_cell_moves_two_coefficients_and_is_as_good_as_a_missing_one():
    table = PLOTS.assign(u=np.where(PLOTS.g < "x", "p", "q"))
    cell, formula = (table.t == "c") & (table.u == "p"), "y ~ t * u + (1 | g)"
    empty = mixed(table.assign(y=table.y * ~cell), formula, quadrature_points=9)
    missing = mixed(table[~cell], formula, quadrature_points=9)
    assert empty.params[["t[T.c]", "t[T.c]:u[T.q]"]].tolist() == [-np.inf, np.inf]
    assert [finding.kind for finding in missing.findings] == ["not_identified"]
    names = ["u[T.q]", "g_sd[Intercept]"]
    np.testing.assert_allclose(empty.confint(names), missing.confint(names), atol=1e-5)


def test_a_shape_that_runs_away_beside_an_empty_level_is_infinite():
    fit = mixed(EMPTY, family="negativebinomial", quadrature_points=1)
    assert fit.params["alpha"] == np.inf
    assert fit.loglik == pytest.approx(mixed(EMPTY, quadrature_points=1).loglik, abs=1e-6)


def test_a_ridge_that_would_overflow_has_no_ends():
    x, y = np.linspace(-1, 1, 10), [2, 9, 1, 4, 15, 6, 21, 5, 30, 12]

    def model(*, redundant):
        with pm.Model() as made:
            mean = pt.exp(pm.Normal("a") + pm.Normal("b") * x)
            mean = mean / pm.Exponential("g", 1) if redundant else mean
            pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 1), observed=y)
        return made

    ends, twin = (mle.fit(model(redundant=each)).confint() for each in (True, False))
    assert ends.loc[["a", "g"]].to_numpy().tolist() == [[-np.inf, np.inf], [0, np.inf]]
    np.testing.assert_allclose(ends.loc[["b", "alpha"]], twin.loc[["b", "alpha"]], rtol=1e-5)


def test_a_series_without_extra_zeros_has_psi_on_its_bound():
    y = [3, 1, 4, 6, 9, 7, 12, 8, 5, 6, 2, 1, 0, 1, 2, 2, 5, 4, 8, 11, 9, 4, 3, 1]

    def fit(*, inflated):
        with pm.Model():
            walk = pm.GaussianRandomWalk(
                "z", sigma=pm.HalfNormal("s"), init_dist=pm.Normal.dist(), shape=len(y)
            )
            if inflated:
                pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 2, 2), mu=pt.exp(walk), observed=y)
            else:
                pm.Poisson("y", pt.exp(walk), observed=y)
            return mle.fit(quadrature_points=1)

    inflated, plain = fit(inflated=True), fit(inflated=False)
    assert [finding.kind for finding in inflated.findings] == ["boundary"]
    assert inflated.params.to_dict() == pytest.approx({**plain.params, "psi": 1}, rel=1e-5)
