"""Likelihoods that sum over hidden alternatives. The maxima are SciPy's, from the true values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from sklearn.mixture import GaussianMixture

import pm_mle as mle
from pm_mle.estimation import search
from pm_mle.model.mixtures import is_mixture
from pm_mle.model.roles import read_roles
from tests.references import table
from tests.support import assert_matches, quiet_fit, scipy_mle

SUMS = {
    "logsumexp": pm.math.logsumexp,
    "written out": lambda terms: pt.log(pt.exp(terms).sum()),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_change_point_passes_the_maximum_that_is_nearest_its_start(name):
    """From rates of one, the way up leads to a change in the 1940s, which is lower by 20."""
    y = table("coal_mines")["disasters"].to_numpy()
    before = np.tri(len(y), dtype=bool)
    with pm.Model():
        rates = pt.switch(before, pm.Exponential("early", 1), pm.Exponential("late", 1))
        pm.Potential("y", SUMS[name](pm.logp(pm.Poisson.dist(rates), y).sum(axis=1)))
        fit = mle.fit(potentials="likelihood")

    def loglik(early, late):
        return special.logsumexp(stats.poisson.logpmf(y, np.where(before, early, late)).sum(axis=1))

    assert_matches(fit, loglik, [3, 1])


def test_components_that_start_alike_are_parted_without_restarts(rng, monkeypatch):
    y = rng.normal(rng.choice([46, 50, 55], 300), 1)
    monkeypatch.delattr(search, "_recover")
    with pm.Model():
        pm.NormalMixture("y", np.ones(3) / 3, pm.Normal("mu", 50, 9, shape=3), 1, observed=y)
        fit = mle.fit()
    means, _, maximum = scipy_mle(
        lambda *mu: np.log(stats.norm.pdf(y[:, None], mu).mean(axis=1)).sum(), [46, 50, 55]
    )
    np.testing.assert_allclose(np.sort(fit.params), means, rtol=1e-6)
    np.testing.assert_allclose(fit.loglik, maximum, rtol=1e-10)


@pytest.mark.parametrize("width", [1, 2])
def test_components_far_from_their_priors_start_at_the_clusters(width, rng, monkeypatch):
    """Each component has variables of its own. The maximum is that of scikit-learn's EM."""
    y = rng.normal(np.array([[2000, 50], [4500, 80]])[rng.choice(2, 100)], [400, 6])[:, :width]
    monkeypatch.delattr(search, "_recover")
    with pm.Model():
        components = [
            pm.MvNormal.dist(
                pm.Normal(f"mu{k}", shape=width),
                chol=pt.diag(pm.HalfNormal(f"sigma{k}", shape=width)),
            )
            for k in range(2)
        ]
        pm.Mixture("y", pm.Dirichlet("w", np.ones(2)), components, observed=y)
        fit = mle.fit()
    peer = GaussianMixture(2, covariance_type="diag", tol=1e-10, random_state=0).fit(y)
    assert fit.loglik == pytest.approx(peer.score(y) * len(y), rel=1e-8)


def test_a_potential_has_clusters_among_its_constants(rng, monkeypatch):
    """The maximum is that of scikit-learn's EM."""
    y = rng.normal(rng.choice([8000, 12000, 16000], (100, 1)), 500)
    monkeypatch.delattr(search, "_recover")
    with pm.Model():
        components = pm.Normal.dist(pm.Normal("mu", shape=3), pm.HalfNormal("sigma"))
        terms = pt.log(pm.Dirichlet("w", np.ones(3))) + pm.logp(components, y)
        pm.Potential("y", pt.logsumexp(terms, axis=1))
        fit = mle.fit(potentials="likelihood")
    peer = GaussianMixture(3, covariance_type="tied", tol=1e-10, random_state=0).fit(y)
    assert fit.loglik == pytest.approx(peer.score(y) * len(y), rel=1e-8)


def test_equal_responses_have_no_clusters():
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", shape=2), 1, observed=np.full(9, 3.0))
    assert quiet_fit(model).loglik == pytest.approx(9 * stats.norm.logpdf(0))


@pytest.mark.parametrize(
    ("logp", "expected"),
    [
        (lambda y, a: pt.logaddexp(-((y - a) ** 2), -(y**2)), True),
        (lambda y, a: pt.log(0.3 * pt.exp(-((y - a) ** 2)) + 0.7 * pt.exp(-(y**2))), True),
        (lambda y, a: y * a - pt.log(1 + pt.exp(a)), False),
    ],
)
def test_a_density_of_ones_own_may_be_a_mixture(logp, expected):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("a"), logp=logp, observed=[0.0, 1.0])
    assert is_mixture(read_roles(model, None)) is expected


def test_zero_inflation_needs_no_other_starts():
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pm.HalfNormal("mu"), observed=[0, 3])
    assert not is_mixture(read_roles(model, None))
