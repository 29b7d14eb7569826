"""The samplers against exact posteriors: SciPy's conjugate laws, and quadrature."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import integrate, special, stats

import pm_mle as mle
from pm_mle.bayes import nuts, sampling
from pm_mle.bayes.density import Density
from pm_mle.bayes.mode import posterior_mode
from pm_mle.model.reading import read_problem
from tests.support import quiet_fit

METROPOLIS = "independence Metropolis"
Y = np.array([0.3, -1.2, 0.8, 2.1, 0.4, -0.5, 1.1])
X = np.linspace(-1, 2, 7)
FLAGS = np.array([0, 0, 1, 0, 1, 1, 1])


def built(declare):
    with pm.Model() as model:
        declare()
    return model


def assert_follows(draws, cdf):
    """Each of some quantiles, tails included, is within four Monte Carlo errors."""
    levels = cdf(np.asarray(draws))
    for level in (0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995):
        below = (levels < level) * 1.0
        error = np.sqrt(level * (1 - level) / float(az.ess(below, method="mean")))
        assert below.mean() == pytest.approx(level, abs=4 * error)


def by_quadrature(log_density, grid):
    logs = log_density(grid)
    mass = integrate.cumulative_trapezoid(np.exp(logs - logs.max()), grid, initial=0)
    return lambda values: np.interp(values, grid, mass / mass[-1])


def logistic_slope(b):
    return special.log_expit(np.outer(b, X * (2 * FLAGS - 1))).sum(axis=1) - b**2 / 50


def larger_of_two(m):
    first, second = stats.norm(0.25, 0.5**0.5), stats.norm(0.5, 0.5**0.5)
    return second.logpdf(m) + first.logcdf(m)


EXACT = {
    "bounded, with its mode on the edge": (
        lambda: pm.Binomial("y", 10, pm.Uniform("v"), observed=0),
        stats.beta(1, 11).cdf,
    ),
    "skewed": (
        lambda: pm.Poisson("y", pm.Exponential("v", 1), observed=[0, 1]),
        stats.gamma(2, scale=1 / 3).cdf,
    ),
    "cut off by a flat prior's bound": (
        lambda: pm.Normal("y", pm.HalfFlat("v"), 1, observed=[-0.5]),
        stats.truncnorm(0.5, np.inf, -0.5).cdf,
    ),
    "bounded above": (
        lambda: pm.Normal("y", pm.TruncatedNormal("v", 0, 1, upper=0.5), 1, observed=[0.0]),
        stats.truncnorm(-np.inf, 0.5**0.5, 0, 0.5**0.5).cdf,
    ),
    "heavy-tailed": (
        lambda: pm.StudentT("y", 3, mu=pm.Flat("v"), sigma=1, observed=[1.0]),
        stats.t(3, 1).cdf,
    ),
    "a mean whose σ is unknown": (
        lambda: pm.Normal("y", pm.Flat("v"), pm.HalfFlat("s"), observed=Y),
        stats.t(5, Y.mean(), Y.std() / 5**0.5).cdf,
    ),
    "a weighted σ": (
        lambda: pm.Normal("y", pm.Flat("m") * X, pm.HalfFlat("v") * (2 + X), observed=Y),
        lambda s: stats.chi2(5).sf(
            np.linalg.lstsq((X / (2 + X))[:, None], Y / (2 + X))[1][0] / s**2
        ),
    ),
    "a simplex": (
        lambda: pm.Multinomial("y", 30, pm.Dirichlet("v", np.ones(4)), observed=[9, 4, 12, 5]),
        stats.beta(6, 28).cdf,
    ),
    "a logistic slope": (
        lambda: pm.Bernoulli("y", logit_p=pm.Normal("v", 0, 5) * X, observed=FLAGS),
        by_quadrature(logistic_slope, np.linspace(-10, 30, 8001)),
    ),
    "an ordered vector": (
        lambda: pm.Normal(
            "y",
            pm.Normal("v", shape=2, transform=pm.distributions.transforms.ordered, initval=[0, 1]),
            observed=[0.5, 1],
        ),
        by_quadrature(larger_of_two, np.linspace(-5, 6, 4001)),
    ),
    "a zero-sum vector": (
        lambda: pm.Normal("y", pm.ZeroSumNormal("v", shape=3), observed=[1.0, 2, 6]),
        stats.norm(1.5, 3**-0.5).cdf,
    ),
    "a bound that moves": (
        lambda: pm.Normal(
            "y",
            pt.stack([top := pm.Gamma("v", 9, 3), pm.Uniform("inner", 0, top)]),
            [1, 1],
            observed=[3.0, 1.5],
        ),
        by_quadrature(
            lambda t: (
                stats.gamma.logpdf(t, 9, scale=1 / 3)
                + stats.norm.logpdf(3, t)
                + np.log((stats.norm.cdf(t - 1.5) - stats.norm.cdf(-1.5)) / t)
            ),
            np.linspace(0.01, 12, 4001),
        ),
    ),
}


@pytest.mark.parametrize("case", EXACT)
def test_metropolis_draws_follow_the_exact_posterior(case):
    declare, cdf = EXACT[case]
    fit = quiet_fit(built(declare), latent=[])
    posterior = mle.sample(fit, draws=4000, random_seed=0)["posterior"]
    assert posterior.attrs["sampling_method"] == METROPOLIS, posterior.attrs["sampling_reason"]
    assert_follows(posterior["v"].to_numpy().reshape(4, 4000, -1)[..., -1], cdf)


@pytest.mark.parametrize(
    ("columns", "shift", "adaptation"), [(3, 0, "low_rank"), (70, 0, None), (70, 50, "low_rank")]
)
def test_a_wide_model_learns_correlations_only_if_it_has_strong_ones(
    rng, columns, shift, adaptation
):
    design = rng.normal(size=(300, columns)) + shift
    model = built(
        lambda: pm.Normal("y", design @ pm.Normal("b", shape=columns), observed=np.ones(300))
    )
    mode = posterior_mode(read_problem(model))
    assert nuts._adaptation(mode, nuts._size(model)).get("adaptation") == adaptation


@pytest.mark.parametrize(
    ("ess", "diverged", "thinning"),
    [(20, False, None), (50, False, 6), (250, False, 3), (250, True, None)],
)
def test_nuts_runs_longer_only_if_it_merely_mixed_slowly(ess, diverged, thinning):
    stats_of_run = {"diverging": np.full((4, 1000), diverged)}
    idata = az.from_dict({"posterior": {"a": np.zeros((4, 1000))}, "sample_stats": stats_of_run})
    idata["posterior"].attrs["missed_mass"] = ""
    summary = pd.DataFrame({"ess_bulk": [900, 800], "ess_tail": [ess, 700]})
    assert sampling._ample_thinning(summary, idata) == thinning


def test_thinning_hides_no_divergence():
    diverging = np.arange(8)[None] == 1
    groups = {"posterior": {"a": np.arange(8.0)[None]}, "sample_stats": {"diverging": diverging}}
    thinned = nuts._thinned(az.from_dict(groups), 4)
    assert thinned["posterior"]["a"].to_numpy().tolist() == [[3, 7]]
    assert thinned["sample_stats"]["diverging"].to_numpy().tolist() == [[True, False]]


def test_a_posterior_with_a_loop_needs_no_nuts():
    """The level after t steps is m (1 - 2⁻ᵗ), so the posterior of m is normal."""
    with pm.Model() as model:
        target, first = pm.Normal("m"), pt.zeros(())
        level = pytensor.scan(
            lambda last, m: (last + m) / 2, None, first, target, len(Y), return_updates=False
        )
        pm.Normal("y", level, observed=Y)
    posterior = mle.sample(model, random_seed=0, progressbar=False)["posterior"]
    assert posterior.attrs["sampling_method"] == METROPOLIS
    shares = 1 - 0.5 ** np.arange(1, len(Y) + 1)
    precision = 1 + shares @ shares
    assert_follows(
        posterior["m"].to_numpy(), stats.norm(shares @ Y / precision, precision**-0.5).cdf
    )


def test_a_curved_posterior_goes_to_nuts():
    with pm.Model() as model:
        along = pm.Normal("a", 0, 1, shape=3)
        pm.Normal("y", pm.Flat("b", shape=3) - 1.5 * along**2, 1, observed=np.zeros(3))
    posterior = mle.sample(model, random_seed=0, progressbar=False)["posterior"]
    assert posterior.attrs["sampling_method"] == "NUTS"
    assert "far from normal" in posterior.attrs["sampling_reason"]
    excess = (posterior["b"].to_numpy() - 1.5 * posterior["a"].to_numpy() ** 2)[..., 0]
    assert_follows(excess, stats.norm.cdf)


def test_whitened_nuts_on_a_large_regression(rng):
    """With flat priors, each coefficient has Student's t law and RSS/σ² a χ² law."""
    design = rng.normal(size=(10_000, 20)) + 3 * rng.normal(size=(10_000, 1))
    y = design[:, 0] + rng.normal(size=10_000)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("b", shape=20), pm.HalfFlat("s"), observed=y)
    idata = mle.sample(model, draws=400, chains=2, method="nuts", random_seed=0, progressbar=False)
    assert idata["posterior"].attrs["inference_library"] == "pm_mle"
    assert not idata["sample_stats"]["diverging"].any()
    centre, (rss,), *_ = np.linalg.lstsq(design, y)
    error = np.sqrt(rss / 9979 * np.linalg.inv(design.T @ design)[0, 0])
    assert_follows(idata["posterior"]["b"][..., 0], stats.t(9979, centre[0], error).cdf)
    assert_follows(idata["posterior"]["s"], lambda s: stats.chi2(9979).sf(rss / s**2))


def test_a_mode_where_the_prior_conflicts_with_the_data_is_not_missed():
    """The posterior has a peak at the prior's centre and one at the data."""
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("m", 0, 0.001), 1, observed=[4.2])
    with pytest.warns(mle.FitWarning, match="more than one mode"):
        idata = mle.sample(model, draws=50, chains=1, random_seed=0, progressbar=False)
    assert "more than one mode" in idata["posterior"].attrs["sampling_reason"]


def test_a_level_stretch_is_not_an_improper_posterior():
    model = built(lambda: pm.Laplace("y", pm.Flat("v"), 1, observed=[1.0, 2.0]))
    draws = mle.sample(model, random_seed=0, progressbar=False)["posterior"]["v"]
    grid = np.linspace(-10, 13, 4601)
    assert_follows(draws, by_quadrature(lambda v: -abs(v - 1) - abs(v - 2), grid))


def labelled():
    pm.modelcontext(None).add_coord("row", range(7))
    mean = pmd.Normal("a") + pmd.Normal("b") * pmd.as_xtensor(X, dims=("row",))
    pmd.Normal("y", mean, pmd.HalfNormal("s"), observed=pmd.as_xtensor(Y, dims=("row",)))


def line():
    return pm.Normal("a") + pm.Normal("b") * X


DENSITIES = {
    "known σ": lambda: pm.Normal("y", line(), 2 + X, observed=Y),
    "a precision": lambda: pm.Normal("y", line() + 1, tau=pm.Gamma("t", 2, 1), observed=Y),
    "modelled σ": lambda: pm.Normal("y", line(), pt.exp(pm.Normal("c") * X), observed=Y),
    "a curve": lambda: pm.Normal("y", pt.exp(line()), pm.HalfNormal("s"), observed=Y),
    "logit, overflowing": lambda: pm.Bernoulli("y", logit_p=900 * line() + X, observed=FLAGS),
    "probit counts": lambda: pm.Binomial("y", 3, pm.math.invprobit(line()), observed=FLAGS),
    "counts": lambda: pm.NegativeBinomial("y", pt.exp(line()), pm.Gamma("k", 3, 1), observed=FLAGS),
    "indexed": lambda: pm.StudentT("y", 4, mu=pm.Normal("a", shape=2)[FLAGS], observed=Y),
    "invalid somewhere": lambda: pm.Poisson("y", 5 + line(), observed=FLAGS),
    "a joint law": lambda: pm.MvNormal(
        "y", line(), pt.eye(7) * pm.HalfNormal("s") + 0.3, observed=Y
    ),
    "a Potential": lambda: (
        pm.Normal("y", line(), observed=Y),
        pm.Potential("p", -(X @ line_sum())),
    ),
    "pymc.dims": labelled,
}


def line_sum():
    return pm.modelcontext(None)["a"] ** 2 * X


@pytest.mark.parametrize("case", DENSITIES)
def test_the_batched_density_is_the_solvers(case, rng):
    """The solver's own objective is held to PyMC's logp in tests/graph."""
    problem = read_problem(built(DENSITIES[case]), potentials="prior")
    mode = posterior_mode(problem)
    density = Density(mode)
    points = problem.coordinates.box.clip(mode.point + 2 * rng.normal(size=(30, len(mode.point))))
    with np.errstate(all="ignore"):
        expected = [-density.objective.value(p) - density.objective.constant for p in points]
    assert np.isfinite(expected).sum() > 5
    np.testing.assert_allclose(density(points), expected, rtol=1e-10)


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"row": list("abcdefg"), "term": ["one", "x"]}) as model:
        x = pm.Data("x", X, dims="row")
        beta = pm.Normal("beta", 0, 2, dims="term")
        mean = pm.Deterministic("mean", beta[0] + beta[1] * x, dims="row")
        pm.Deterministic("rising", beta[1] > 0)
        pm.Normal("y", mean, pm.HalfNormal("s", 2), observed=Y, dims="row")
    return model, mle.sample(model, draws=300, chains=2, random_seed=3)


def test_the_result_is_a_standard_tree(regression, tmp_path):
    model, idata = regression
    posterior = idata["posterior"]
    assert (posterior.attrs["sampling_method"], posterior.attrs["random_seed"]) == (METROPOLIS, 3)
    assert posterior["mean"].dims == ("chain", "draw", "row")
    assert (posterior["mean"].shape, posterior["rising"].dtype) == ((2, 300, 7), bool)
    np.testing.assert_allclose(posterior["mean"], posterior["beta"].to_numpy() @ [X**0, X])
    assert list(az.summary(idata, var_names="beta").index) == ["beta[one]", "beta[x]"]
    drawn = pm.sample_posterior_predictive(idata, model, progressbar=False)
    assert drawn["posterior_predictive"]["y"].shape == (2, 300, 7)
    idata.to_netcdf(tmp_path / "draws.nc")
    for copy in (az.from_netcdf(tmp_path / "draws.nc"), pickle.loads(pickle.dumps(idata))):
        xr.testing.assert_equal(copy["log_likelihood"]["y"], idata["log_likelihood"]["y"])


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_the_log_likelihood_is_of_the_data_that_were_sampled(regression):
    model = regression[0].copy()
    idata = mle.sample(model, random_seed=0)
    pm.set_data({"x": -X}, model)
    posterior = idata["posterior"]
    expected = stats.norm.logpdf(Y, posterior["mean"], posterior["s"].to_numpy()[..., None])
    np.testing.assert_allclose(idata["log_likelihood"]["y"], expected)
    assert az.loo(idata).elpd < special.logsumexp(expected, (0, 1), b=1 / 4000).sum()


def test_a_seed_repeats_the_draws_and_none_is_recorded(regression):
    model, _ = regression
    first = mle.sample(model, draws=10)["posterior"]
    again = mle.sample(model, draws=10, random_seed=first.attrs["random_seed"])["posterior"]
    np.testing.assert_array_equal(first["beta"], again["beta"])
    assert (first["beta"] != mle.sample(model, draws=10)["posterior"]["beta"]).any()


def test_too_many_draws_are_refused():
    data = pd.DataFrame({"y": np.arange(100_000.0)})
    with mle.gaussian("y ~ 1", data) as model:
        pm.Deterministic("mean", model["design"] @ model["beta"])
    with pytest.raises(mle.ArgumentError, match="limit"):
        mle.sample(model, draws=100_000)


def test_the_mles_narrow_peak_is_not_missed(rng):
    time = np.arange(40.0)
    with pm.Model():
        wave = pt.sin(pm.Uniform("w", 0, 6.28) * time)
        pm.Normal("y", wave, 0.5, observed=np.sin(1.1 * time) + rng.normal(0, 0.5, 40))
        fit = mle.fit(initvals={"w": 1.1})
    assert mle.sample(fit, random_seed=0)["posterior"]["w"].mean() == pytest.approx(1.1, abs=0.02)


def test_a_prior_with_two_peaks_is_announced():
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("m", [0.7, 0.3], [0, 2], 0.02), 1, observed=[1.0])
    with pytest.warns(mle.FitWarning, match="more than one mode"):
        mle.sample(model, draws=20, chains=1, random_seed=0, progressbar=False)


PAIRS = np.array([0, 0, 0, 0, 0, 1, 1])
IMPROPER = {
    r"s\[1\].*too few rows": lambda: pm.Exponential(
        "y", scale=pm.HalfFlat("s", shape=2)[PAIRS[:6]], observed=abs(Y[:6])
    ),
    r"t\[1\].*too few rows": lambda: pm.Normal(
        "y", pm.Flat("m", shape=2)[PAIRS], pm.HalfFlat("t", shape=2)[PAIRS], observed=Y
    ),
    "idle.*nothing depends": lambda: (pm.Flat("idle"), pm.Normal("y", line(), observed=Y)),
}


@pytest.mark.parametrize("message", IMPROPER)
def test_tails_that_never_end(message):
    with pytest.raises(mle.ModelError, match=f"improper.*{message}"):
        mle.sample(built(IMPROPER[message]))


def test_a_few_divergences_are_mended_by_shorter_steps(monkeypatch):
    """Whether a real run diverges once depends on rounding, so the first run is made to."""
    real, targets = pm.sample, []

    def diverging_at_first(*arguments, **options):
        idata = real(*arguments, **options)
        targets.append(options["nuts"]["target_accept"])
        idata["sample_stats"]["diverging"][0, 0] = len(targets) == 1
        return idata

    monkeypatch.setattr(pm, "sample", diverging_at_first)
    model = built(lambda: pm.Normal("y", pm.Normal("m"), observed=Y))
    idata = mle.sample(model, draws=50, chains=1, method="nuts", random_seed=0, progressbar=False)
    assert targets == [0.95, 0.99]
    assert idata["posterior"].attrs["target_accept"] == 0.99
    assert not idata["sample_stats"]["diverging"].any()
