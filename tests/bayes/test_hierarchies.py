"""Draws of hierarchies against posteriors that are worked out by dense algebra and on grids."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pm_mle as mle
from pm_mle.bayes.density import Density, draw_effects
from pm_mle.bayes.metropolis import _walk
from pm_mle.bayes.mode import posterior_mode
from pm_mle.bayes.unbounded import Unbounded
from pm_mle.inference.posterior.trust import distrust, statistics
from pm_mle.model.reading import read_problem
from pm_mle.result import estimate_of
from tests.bayes.test_sampler import METROPOLIS, assert_follows, by_quadrature

# Potthoff and Roy (1964), through R's nlme.
ORTHODONT = pd.read_csv(Path(__file__).with_name("orthodont.csv"))


def growth_posterior(edges):
    """The mass of each cell of the two SDs, their correlation and σ, under flat priors.

    The design is balanced, so each child's own least-squares line is normal about that of its sex,
    with the covariance S = Ψ + σ²(ZᵀZ)⁻¹, and is independent of the child's residuals.
    """
    rows = ORTHODONT.pivot(index=["Sex", "Subject"], columns="age", values="distance")
    design = np.column_stack([np.ones(4), rows.columns])
    lines, squares = np.linalg.lstsq(design, rows.T)[:2]
    lines = pd.DataFrame(lines.T, rows.index)
    centred = (lines - lines.groupby("Sex").transform("mean")).to_numpy()
    scatter, own = centred.T @ centred, np.linalg.inv(design.T @ design)
    first, second, rho, sigma = np.ix_(*((each[1:] + each[:-1]) / 2 for each in edges))
    a, d = first**2 + sigma**2 * own[0, 0], second**2 + sigma**2 * own[1, 1]
    b = rho * first * second + sigma**2 * own[0, 1]
    determinant = a * d - b * b
    logs = (d * scatter[0, 0] - 2 * b * scatter[0, 1] + a * scatter[1, 1]) / determinant
    logs += (27 - 2) * np.log(determinant) + squares.sum() / sigma**2 + 4 * 27 * np.log(sigma)
    return special.softmax(-logs / 2)


def test_a_curved_posterior_of_intercepts_and_slopes_is_exact_and_trusted():
    model = mle.gaussian("distance ~ age * Sex + (age | Subject)", ORTHODONT)
    idata = mle.sample(model, random_seed=1, progressbar=False)
    posterior = idata["posterior"]
    assert posterior.attrs["sampling_method"] == METROPOLIS
    draws = np.dstack([posterior[name] for name in ("Subject_sd", "Subject_corr", "sigma", "beta")])
    assert not any(distrust(statistics(draws, 0.95), idata))
    ranges = (0, 9, 46), (0, 0.8, 49), (-1, 1, 61), (0.9, 2, 34)
    edges = [np.linspace(*each) for each in ranges]
    masses = growth_posterior(edges)
    for axis, own in enumerate(edges):
        levels = np.r_[0, np.moveaxis(masses, axis, 0).sum(axis=(1, 2, 3)).cumsum()]
        assert_follows(draws[..., axis], lambda v, x=own, y=levels: np.interp(v, x, y))


@pytest.mark.parametrize("sigma", [None, "s"])
def test_the_density_and_effects_of_many_points_are_those_of_dense_algebra(sigma):
    """Expected: SciPy's multivariate normal law, and its conditional. One group has one row."""
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(5), [1, 3, 4, 6, 8])
    x, y, s = rng.normal(size=22), rng.normal(size=22) + g, rng.uniform(0.5, 2, 22)
    model = mle.gaussian("y ~ x + (x | g)", {"x": x, "y": y, "g": g, "s": s}, sigma=sigma)
    mode = posterior_mode(problem := read_problem(model))
    marginal, labels = problem.observations.likelihood, problem.parameters.labels
    assert marginal.sums
    points = rng.uniform(0.2, 0.9, (3, len(labels)))
    for point, density in zip(points, Density(mode)(points), strict=True):
        at = dict(zip(labels, problem.coordinates.natural(point), strict=True))
        rho, second = at["g_corr[Intercept, x]"], at["g_sd[x]"]
        root = [[at["g_sd[Intercept]"], 0], [rho * second, np.sqrt(1 - rho**2) * second]]
        loadings = (np.eye(5)[g][..., None] * (np.c_[x**0, x] @ root)[:, None]).reshape(22, 10)
        covariance = loadings @ loadings.T + np.diag((s if sigma else at["sigma"] * s**0) ** 2)
        residuals = y - at["Intercept"] - at["x"] * x
        expected = stats.multivariate_normal(cov=covariance).logpdf(residuals)
        # The correlation's uniform prior.
        assert density == pytest.approx(expected + np.log(0.5))
    gain = np.linalg.solve(covariance, loadings).T
    effects = draw_effects(marginal, np.tile(point, (20_000, 1)), rng)
    np.testing.assert_allclose(effects.mean(axis=0), gain @ residuals, atol=0.03)
    np.testing.assert_allclose(np.cov(effects.T), np.eye(10) - gain @ loadings, atol=0.04)


def test_the_posterior_of_a_reml_fit_is_that_of_its_model():
    model = mle.gaussian("distance ~ age + (1 | Subject)", ORTHODONT)
    mode = posterior_mode(estimate_of(mle.fit(model, reml=True)).problem)
    # Under flat priors the mode is the MLE.
    np.testing.assert_allclose(mode.values, mle.fit(model).params, rtol=1e-6)


def test_a_chain_that_carries_its_effects_is_exact_where_laplace_is_not():
    """Expected: binary pairs, integrated over the effect and then over its SD on grids."""
    counts = [6, 3, 6]
    y = np.repeat([[0, 0], [0, 1], [1, 1]], counts, axis=0).ravel()
    with pm.Model() as model:
        effects = pm.HalfNormal("sd", 3) * pm.Normal("z", shape=15)
        pm.Bernoulli("y", logit_p=effects[np.arange(30) // 2], observed=y)
    target = Unbounded(posterior_mode(read_problem(model, quadrature_points=1)))
    sd, z = np.linspace(1e-3, 14, 500), np.linspace(-6, 6, 601)
    chance = special.expit(np.outer(sd, z))
    pairs = np.array([(1 - chance) ** 2, chance * (1 - chance), chance**2]) * stats.norm.pdf(z)
    integrals = pairs.sum(axis=2)
    logs = counts @ np.log(integrals) - sd**2 / 18
    of_last = special.softmax(logs) @ (pairs[2] / integrals[2, :, None])

    # Proposals from a grid need the approximate density only once at each of its points.
    rng, grid = np.random.default_rng(0), np.log(sd)[:, None]
    picks = rng.choice(len(sd), 2000, p=special.softmax(logs))
    weights = (target(grid)[1] - logs)[picks]
    chain = target.effects_chain(grid[picks[0]], grid[picks], 1, rng)
    draws = sd[picks[_walk(-np.inf, weights, rng, chain)]][None, 20:]
    assert_follows(draws, cdf := by_quadrature(lambda _: logs, sd))
    assert_follows(np.array(chain.kept)[None, 20:, -1], by_quadrature(lambda _: np.log(of_last), z))
    with pytest.raises(AssertionError):
        assert_follows(sd[picks[_walk(-np.inf, weights, rng, None)]][None], cdf)
