"""Modes and plateaus get their share of the draws. Expected values: quadrature, and symmetry."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pm_mle as mle
from pm_mle.bayes.mode import searched_modes
from pm_mle.bayes.regions import Regions
from pm_mle.model.reading import read_problem
from tests.support import quiet_fit

PUROMYCIN = Path(__file__).parents[2] / "models" / "data" / "puromycin.csv"
X = np.linspace(1, 10, 20)
NOISE = np.random.default_rng(0).normal(size=20)
SATURATED = 1 - np.exp(-0.7 * X) + 0.12 * NOISE
CLUSTERS = np.r_[np.linspace(-0.5, 0.5, 5), np.linspace(39.5, 40.5, 5)]


def chance_above(cut, log_likelihood, *axes):
    """That of the first parameter, on a grid. Each axis is a prior and its points."""
    grids = np.meshgrid(*(points for _, points in axes), indexing="ij", sparse=True)
    logs = log_likelihood(*grids)
    for grid, (prior, points) in zip(grids, axes, strict=True):
        logs = logs + (prior.logpdf(points) + np.log(np.gradient(points))).reshape(grid.shape)
    return (special.softmax(logs) * (grids[0] > cut)).sum()


def gaussian(mean, sigma, xs, ys):
    squares = sum((y - mean(x)) ** 2 for x, y in zip(xs, ys, strict=True))
    return -squares / (2 * sigma**2) - len(ys) * np.log(sigma)


def quiet_sample(model, **options):
    with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
        return mle.sample(model, random_seed=1, progressbar=False, **options)


def assert_share(event, expected):
    """Within four Monte Carlo errors, if half of the draws count."""
    error = np.sqrt(expected * (1 - expected) / (np.size(event) / 2))
    assert float(np.mean(event)) == pytest.approx(expected, abs=4 * error)


def saturating(prior=lambda: pm.Uniform("t", 0, 1e5)):
    with pm.Model() as model:
        pm.Normal("y", 1 - pt.exp(-prior() * X), 0.12, observed=SATURATED)
    return model


def clustered(y=CLUSTERS):
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("t", 0, 100), 1, observed=y)
    return model


@pytest.mark.parametrize(
    ("prior", "law", "end"),
    [
        (lambda: pm.Uniform("t", 0, 1e5), stats.uniform(0, 1e5), 1e5),
        (lambda: pm.HalfCauchy("t", 1e6), stats.halfcauchy(0, 1e6), 1e12),
        (lambda: pm.Normal("t", 0, 1e5), stats.norm(0, 1e5), 1e6),
    ],
    ids=["uniform", "half-Cauchy", "normal"],
)
def test_a_plateau_gets_its_share(prior, law, end):
    expected = chance_above(
        5,
        lambda t: gaussian(lambda x: 1 - np.exp(-t * x), 0.12, X, SATURATED),
        (law, np.geomspace(0.01, end, 5000)),
    )
    posterior = mle.sample(saturating(prior), random_seed=1)["posterior"]
    assert_share(posterior["t"] > 5, expected)
    assert (posterior.attrs["missed_mass"], posterior.attrs["several_modes"]) == ("", 0)


def test_a_plateau_on_which_the_other_parameters_move():
    """With an EC50 far beyond the doses, only the ratio of the top to it is determined."""
    doses = np.repeat([0.5, 1, 2, 4, 8], 3)
    y = 10 * doses / (10 + doses) + 0.2 * NOISE[:15]
    with pm.Model() as model:
        mean = pm.Uniform("top", 0, 1e4) * doses / (pm.Uniform("ec50", 0, 1e4) + doses)
        pm.Normal("y", mean, pm.HalfNormal("s"), observed=y)
    # The grid is of top / (ec50 + 4), whose Jacobian is the last term.
    expected = chance_above(
        100,
        lambda k, r, s: gaussian(lambda x: r * (k + 4) * x / (k + x), s, doses, y) + np.log(k + 4),
        (stats.uniform(0, 1e4), np.geomspace(1, 1e4, 300)),
        (stats.uniform(0, 1), np.linspace(0.4, 0.99, 80)),
        (stats.halfnorm(), np.geomspace(0.05, 1.5, 30)),
    )
    assert_share(mle.sample(model, random_seed=1)["posterior"]["ec50"] > 100, expected)


def test_a_plateau_far_from_a_sharp_peak():
    """With σ unknown, the few rows leave the plateau not far below the peak."""
    x = X[::3]
    y = 1 - np.exp(-0.4 * x) + 0.01 * NOISE[:7]
    with pm.Model() as model:
        mean = 1 - pt.exp(-pm.Uniform("t", 0, 1e8) * x)
        pm.Normal("y", mean, pm.HalfFlat("s"), observed=y)
    expected = chance_above(
        5,
        lambda t, s: gaussian(lambda x: 1 - np.exp(-t * x), s, x, y),
        (stats.uniform(0, 1e8), np.geomspace(0.1, 1e8, 10_000)),
        (stats.uniform(0, 100), np.geomspace(0.001, 10, 60)),
    )
    assert_share(mle.sample(model, random_seed=1)["posterior"]["t"] > 5, expected)


def test_a_dispersion_whose_plateau_holds_nearly_all():
    y = np.random.default_rng(1).negative_binomial(3, 0.4, 40)
    with pm.Model() as model:
        pm.NegativeBinomial("y", pm.Uniform("m", 0, 20), pm.Uniform("a", 0, 1e6), observed=y)
    expected = chance_above(
        100,
        lambda a, m: sum(stats.nbinom.logpmf(count, a, a / (a + m)) for count in y),
        (stats.uniform(0, 1e6), np.geomspace(0.1, 1e6, 300)),
        (stats.uniform(0, 20), np.linspace(2, 10, 40)),
    )
    assert_share(mle.sample(model, random_seed=1)["posterior"]["a"] > 100, expected)


def test_rounding_error_at_huge_degrees_of_freedom_is_not_a_mode():
    y = np.random.default_rng(9).standard_t(10, 30)
    with pm.Model() as model:
        pm.StudentT("y", nu=pm.LogNormal("nu", 2, 5), mu=0, sigma=pm.HalfNormal("s"), observed=y)
    expected = chance_above(
        1000,
        lambda nu, s: sum(stats.t.logpdf(value, nu, 0, s) for value in y),
        (stats.lognorm(5, 0, np.exp(2)), np.geomspace(0.1, 1e12, 400)),
        (stats.halfnorm(), np.geomspace(0.3, 3, 40)),
    )
    assert_share(mle.sample(model, random_seed=1)["posterior"]["nu"] > 1000, expected)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.1, 2), min_size=2, max_size=4), st.floats(30, 80))
def test_modes_of_unequal_heights_and_widths_get_their_shares(widths, gap):
    y = np.concatenate([gap * i + width * np.linspace(-1, 1, 3) for i, width in enumerate(widths)])
    draws = quiet_sample(clustered(y))["posterior"]["t"]
    for cut in gap * (np.arange(len(widths) - 1) + 0.5):
        expected = chance_above(
            cut,
            lambda t: stats.cauchy.logpdf(y[:, None], t).sum(axis=0),
            (stats.norm(0, 100), np.linspace(-100, 350, 9000)),
        )
        assert_share(draws > cut, expected)


def test_every_choice_of_signs_gets_its_share():
    """The likelihood is even, so a mode's odds against its image are the prior's at ±2."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0.5, 2, shape=3) ** 2, 0.1, observed=[4, 4, 4])
    positive = quiet_sample(model)["posterior"]["a"].to_numpy() > 0
    assert_share(positive.all(axis=-1), special.expit(0.5) ** 3)
    assert_share((~positive).all(axis=-1), special.expit(-0.5) ** 3)


def test_modes_on_corners_get_their_shares():
    """The likelihood is even, and the prior's odds at 2 against -2 are exp(0.12)."""
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("t", 3, 10) ** 2, 0.5, observed=4 + NOISE[:9] / 2)
    posterior = quiet_sample(model)["posterior"]
    assert_share(posterior["t"] > 0, special.expit(0.12))
    assert posterior.attrs["several_modes"]


def test_relabellings_share_equally(rng):
    with pm.Model() as model:
        means = pm.Normal("m", 0, 10, shape=3)
        pm.NormalMixture("y", np.ones(3) / 3, means, 1, observed=rng.normal([-6, 0, 7] * 8))
    order = quiet_sample(model)["posterior"]["m"].to_numpy().argsort(axis=-1) @ [9, 3, 1]
    assert len(np.unique(order)) == 6
    for each in np.unique(order):
        assert_share(order == each, 1 / 6)


def test_a_scan_finds_a_narrow_mode(rng):
    x = rng.uniform(0, 300, 100)
    with pm.Model() as model:
        wave = pt.sin(pm.Uniform("t", 0, 10) * x)
        pm.Normal("y", wave, 0.5, observed=rng.normal(np.sin(6.7 * x), 0.5))
    assert np.abs(quiet_sample(model)["posterior"]["t"] - 6.7).max() < 0.01


def test_a_seed_repeats_a_mixtures_draws():
    first, again = (quiet_sample(clustered(), draws=20)["posterior"]["t"] for _ in range(2))
    np.testing.assert_array_equal(first, again)


def foreign(draws):
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"t": (("chain", "draw"), draws)})})


@pytest.mark.parametrize(
    ("build", "cut", "message"),
    [(saturating, 5, r"3\.\d% .*'t' above"), (clustered, 20, r"4\d\.\d% .*'t' above")],
)
def test_other_draws_are_trusted_only_if_they_cover_the_posterior(build, cut, message, rng):
    fit = quiet_fit(build())
    whole = quiet_sample(fit)["posterior"]["t"].to_numpy()
    assert "trust" not in mle.compare_posterior(fit, foreign(whole)).verdict["t"]
    part = foreign(rng.choice(whole[whole < cut], (4, 1000)))
    verdict = mle.compare_posterior(fit, part).verdict
    assert verdict.str.contains(f"cannot be trusted: the draws miss about {message}.*auto").all()
    assert not part["posterior"].attrs
    with pytest.warns(mle.FitWarning, match="no PSIS-LOO.*draws miss"):
        mle.compare_fits({"a": fit}, {"a": part})


def test_chains_in_different_modes_are_not_told_to_run_longer(rng):
    stuck = foreign(rng.normal([[0], [0], [0], [40]], 0.35, (4, 1000)))
    verdict = mle.compare_posterior(quiet_fit(clustered()), stuck).verdict["t"]
    assert "a chain misses" in verdict
    assert "default method" in verdict


def test_a_doubt_about_nuts_reaches_a_file_and_its_report(tmp_path):
    fit = quiet_fit(clustered())
    with pytest.warns(mle.FitWarning, match="cannot be trusted: the draws miss about [45]"):
        idata = mle.sample(fit, draws=200, method="nuts", random_seed=1, progressbar=False)
    mle.save(fit, tmp_path / "fit.nc", idata=idata)
    loaded = mle.load(tmp_path / "fit.nc")
    assert loaded.idata["posterior"].attrs["missed_mass"] == idata["posterior"].attrs["missed_mass"]
    assert "the draws miss" in mle.compare_posterior(loaded, loaded.idata).verdict["t"]
    mle.report(loaded, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "cannot be trusted (the draws miss" in page
    assert "which covers that region" in page


def test_with_too_many_modes_the_remedy_is_a_constraint(rng):
    def squares(prior):
        with pm.Model() as model:
            pm.Normal("y", prior("t", sigma=2, shape=7) ** 2, 0.2, observed=np.full(7, 4))
        return quiet_fit(model, initvals={"t": np.ones(7)})

    draws = xr.Dataset({"t": (("chain", "draw", "i"), rng.normal(2, 0.05, (4, 1000, 7)))})
    idata = xr.DataTree.from_dict({"posterior": draws})
    for prior, doubted in ((pm.Normal, True), (pm.HalfNormal, False)):
        verdict = mle.compare_posterior(squares(prior), idata, var_names="t[0]").verdict.iloc[0]
        assert ("trust" in verdict, "positive or ordered" in verdict) == (doubted, doubted)


def test_a_flat_prior_ends_where_the_likelihood_is_out_of_reach():
    """This curve levels off far below its peak, and the posterior is that around the peak."""
    model = mle.gaussian(
        "rate ~ v * conc / (k + conc)", pd.read_csv(PUROMYCIN), params={"v": 200, "k": 0.1}
    )
    posterior = mle.sample(model, random_seed=1)["posterior"]
    assert posterior.attrs["sampling_method"] == "independence Metropolis"
    assert posterior["k"].max() < 1


@pytest.mark.parametrize(
    ("slope", "proved"),
    [(pm.Normal.dist(0, 5), True), (pm.Cauchy.dist(0, 5), True), (pm.LogNormal.dist(0, 9), False)],
    ids=["normal", "Cauchy", "log-normal"],
)
def test_a_line_is_searched_only_if_its_prior_can_hide_mass(slope, proved):
    model = mle.gaussian("y ~ x", {"x": X, "y": X / 3 + NOISE}, priors={"x": slope})
    assert Regions(searched_modes(read_problem(model))).proved == proved


def test_a_prior_with_a_point_mass_leaves_a_doubt():
    with pm.Model() as model:
        pm.Normal("y", pm.HurdleGamma("t", 0.5, 2, 2), 1, observed=[0.3, -0.5, 1.0, 0.2, 0.4])
    with pytest.warns(mle.FitWarning, match="point mass"):
        idata = mle.sample(model, draws=200, random_seed=1)
    assert "cannot be trusted" in mle.compare_posterior(mle.fit(model), idata).verdict.item()
