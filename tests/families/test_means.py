"""Predictions for hurdles and truncations, against SciPy's distributions."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_mle as mle
from tests.support import assert_matches

X = np.linspace(-1, 1, 60)


@pytest.mark.parametrize("ends", [(0, 2), (0, np.inf), (-np.inf, 2)])
def test_the_mean_of_a_truncated_normal(ends, rng):
    def law(mu):
        return stats.truncnorm(ends[0] - mu, ends[1] - mu, mu)

    with pm.Model():
        mu = 1 + pm.Flat("b") * pm.Data("x", X)
        pm.TruncatedNormal(
            "y", mu, 1, lower=ends[0], upper=ends[1], observed=law(1 + X).rvs(60, rng)
        )
        fit = mle.fit()
    found, at = fit.predict({"x": [1.5]}).iloc[0], law(1 + 1.5 * fit.params["b"])
    # In an exponential family, the slope of the mean is the variance.
    np.testing.assert_allclose(found, [at.mean(), 1.5 * at.var() * fit.std_errors["b"]], rtol=1e-6)


def test_a_hurdle_before_a_negative_binomial(rng):
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1.5 + X))) * (rng.random(60) < 0.8)
    with pm.Model():
        mu = pm.math.exp(1.5 + pm.Flat("b") * pm.Data("x", X))
        psi, alpha = pm.Beta("psi", 1, 1), pm.HalfNormal("alpha")
        pm.HurdleNegativeBinomial("y", psi=psi, mu=mu, alpha=alpha, observed=y)
        fit = mle.fit()

    def chances(counts, x, b, psi, alpha):
        law = stats.nbinom(alpha, alpha / (alpha + np.exp(1.5 + b * x)))
        return np.where(counts > 0, psi * law.pmf(counts) / law.sf(0), 1 - psi)

    assert fit._estimate.target.regression is not None
    assert_matches(fit, lambda *point: np.log(chances(y, X, *point)).sum(), [1, 0.7, 2])
    draws = fit.simulate(100, random_seed=0).to_numpy()
    for count in range(3):
        expected = chances(np.array(count), X, *fit.params).mean()
        assert abs((draws == count).mean() - expected) < 4 * np.sqrt(expected / draws.size)
    masses = chances(np.arange(500), 0.5, *fit.params)
    np.testing.assert_allclose(fit.predict({"x": [0.5]})["estimate"], masses @ np.arange(500))


def test_new_rows_of_a_truncated_count_have_prediction_intervals(rng):
    with pm.Model():
        counts = pm.Poisson.dist(pm.math.exp(pm.Flat("a") + pm.Data("x", X)))
        pm.Truncated("y", counts, lower=1, observed=rng.poisson(np.exp(3 + X)))
        fit = mle.fit()
    found = fit.predict({"x": [-3.0]}, interval="prediction").iloc[0]
    law = stats.poisson(np.exp(fit.params["a"] - 3))
    np.testing.assert_allclose(found["estimate"], law.mean() / law.sf(0))
    assert list(found[2:]) == list(law.isf(law.sf(0) * np.array([0.975, 0.025])))


@pytest.mark.parametrize("shared", [False, True])
def test_a_mixture_draws_its_components_without_a_loop_over_rows(shared, rng, monkeypatch):
    """The shares are the model's own, to within four binomial standard errors."""
    monkeypatch.delattr("pytensor.tensor.random.basic.vsearchsorted")
    shares = np.array([[0.2, 0.3, 0.5], [0.2, 0.3, 0.5] if shared else [0.7, 0.0, 0.3]])
    with pm.Model():
        weights = shares[0] if shared else np.tile(shares, (30, 1))
        centres = pm.Flat("a") + np.arange(3)
        y = rng.normal(2 * (np.arange(60) % 3 > 0), 0.01)
        pm.NormalMixture("y", weights, centres, 0.01, observed=y)
        fit = mle.fit()
    draws = np.round(fit.simulate(100, random_seed=0).to_numpy() - fit.params["a"])
    for kind, expected in enumerate(shares):
        found = (draws[kind::2, :, None] == np.arange(3)).mean(axis=(0, 1))
        assert (abs(found - expected) <= 4 * np.sqrt(expected * (1 - expected) / 3000)).all()
