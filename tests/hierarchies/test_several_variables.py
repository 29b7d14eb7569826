"""Latent variables that more than one observed variable depends on."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pm_mle as mle
from pm_mle.likelihoods.marginal import Affine
from tests.support import assert_matches

HOME, AWAY = np.nonzero(1 - np.eye(5))
RESPONSES = {
    "poisson": lambda name, eta, y, n: pm.Poisson(name, pm.math.exp(eta), observed=y),
    "binomial": lambda name, eta, y, n: pm.Binomial(name, n, logit_p=eta - 3, observed=y),
}


@pytest.mark.parametrize("family", RESPONSES)
def test_two_variables_of_one_family_equal_one_with_all_their_rows(family, rng):
    strength = np.linspace(-0.5, 0.5, 5)
    y = rng.poisson(np.exp(2 + np.r_[strength[HOME], strength[AWAY]]))
    n, fits = 40 + np.arange(40), []
    for parts in ({"all": slice(40)}, {"home": slice(20), "away": slice(20, 40)}):
        with pm.Model():
            effects = pm.Normal("effects", 0, pm.HalfNormal("sd"), shape=5)
            a, b = pm.Normal("a"), pm.Normal("b")
            for name, rows in parts.items():
                eta = a + b * (np.arange(40) < 20)[rows] + effects[np.r_[HOME, AWAY][rows]]
                RESPONSES[family](name, eta, y[rows], n[rows])
            fits.append(mle.fit())
    one, two = fits
    assert isinstance(two._estimate.target.objective.conditional, Affine)
    np.testing.assert_allclose(two.loglik, one.loglik, rtol=1e-9)
    np.testing.assert_allclose(two.summary(), one.summary(), rtol=1e-4)
    for options in ({"interval": "confidence"}, {"scale": "link"}):
        np.testing.assert_allclose(two.predict(**options), one.predict(**options), rtol=1e-4)
    assert two.predict().index[20] == ("away", 0)
    assert (two.bootstrap(3, random_seed=0).draws.std() > 0).all()


def test_the_missing_values_of_a_covariate_are_integrated_out(rng):
    x = rng.normal(1, 2, 40)
    y = 3 + 0.5 * x + rng.normal(size=40)
    x[::4] = np.nan
    with pm.Model():
        with pytest.warns(pm.exceptions.ImputationWarning):
            filled = pm.Normal("x", pm.Flat("centre"), pm.HalfFlat("spread"), observed=x)
        pm.Normal("y", pm.Flat("a") + pm.Flat("b") * filled, pm.HalfFlat("sigma"), observed=y)
        fit = mle.fit()

    def loglik(centre, spread, a, b, sigma):
        both = stats.norm.logpdf(x, centre, spread) + stats.norm.logpdf(y, a + b * x, sigma)
        alone = stats.norm.logpdf(y, a + b * centre, np.hypot(sigma, b * spread))
        return np.where(np.isnan(x), alone, both).sum()

    assert_matches(fit, loglik, [1, 2, 3, 0.5, 1])
    assert len(fit.latent.filter(like="x_unobserved", axis=0)) == 10
