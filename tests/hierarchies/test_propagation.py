"""Series under rows that are not Gaussian. Expected values: a filter on a fine grid of states."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, signal, special, stats

import pm_mle as mle
from pm_mle.model.reading import read_problem
from tests.support import finding, quiet_fit

# How each kind of row is declared, and its law, given the series' value and a known 3.
ROWS = {
    "binary": (
        lambda x, y, _: pm.Bernoulli("y", logit_p=x, observed=y),
        lambda x: stats.bernoulli(special.expit(x)),
    ),
    "counts": (
        lambda x, y, _: pm.Poisson("y", pm.math.exp(x - 1), observed=y),
        lambda x: stats.poisson(np.exp(x - 1)),
    ),
    "volatility": (
        lambda x, y, _: pm.Normal("y", 0, pm.math.exp(x / 2), observed=y),
        lambda x: stats.norm(0, np.exp(x / 2)),
    ),
    "overdispersed": (
        lambda x, y, k: pm.NegativeBinomial("y", mu=pm.math.exp(x), alpha=k(), observed=y),
        None,
    ),
    "heavy volatility": (
        lambda x, y, k: pm.StudentT("y", nu=k(), sigma=pm.math.exp(x / 2), observed=y),
        None,
    ),
}


def simulated(kind, length, like=None):
    rng = np.random.default_rng(0)
    path = signal.lfilter([1], [1, -0.6], rng.normal(0, 1.2, length)) - 0.5
    y = ROWS[like or kind][1](path).rvs(random_state=rng)
    with pm.Model() as model:
        level, rho, sigma = pm.Flat("a"), pm.Uniform("rho", -1, 1), pm.HalfFlat("sigma")
        x = pm.AR("x", rho[None], sigma, init_dist=pm.Normal.dist(), shape=length)
        ROWS[kind][0](level + x, y, lambda: pm.HalfFlat("k"))
    return model, y


def filtered(law, y, level, rho, sigma):
    """The log-likelihood, by the forward algorithm."""
    states, step = np.linspace(-9, 9, 61, retstep=True)
    given = law(level + states)
    chances = getattr(given, "pmf", None) or given.pdf
    moves = stats.norm.pdf(states, rho * states[:, None], sigma) * step
    belief, total = stats.norm.pdf(states) * step, 0.0
    for row in chances(y[:, None]):
        total += np.log(chance := belief @ row)
        belief = belief * row @ moves / chance
    return total


@pytest.mark.parametrize("kind", ["binary", "counts", "volatility"])
def test_the_default_is_near_the_exact_maximum_where_laplace_is_not(kind):
    model, y = simulated(kind, 2500)
    fit, rough = mle.fit(model), quiet_fit(model, quadrature_points=1)
    centre, errors = fit.params.to_numpy(), fit.std_errors.to_numpy()
    exact = optimize.minimize(
        lambda z: -filtered(ROWS[kind][1], y, *centre + z * errors), np.zeros(3), tol=0.01
    )
    assert np.abs(exact.x).max() < 0.25
    assert np.abs((rough.params - centre) / errors - exact.x).max() > 1
    assert "expectation propagation" in str(fit)
    assert "Leave out quadrature_points=" in finding(rough, "poor_approximation").message


@pytest.mark.parametrize(
    ("kind", "like"), [("overdispersed", "counts"), ("heavy volatility", "volatility")]
)
def test_the_gradient_is_that_of_the_value(kind, like):
    problem = read_problem(simulated(kind, 60, like)[0], quadrature_points=45)
    marginal, point = problem.observations.likelihood, np.array([-0.3, 0.5, 0.8, 4.0])
    assert marginal.propagates
    steps = 1e-5 * np.eye(4)
    slopes = [(marginal.value(point + h) - marginal.value(point - h)) / 2e-5 for h in steps]
    np.testing.assert_allclose(marginal.gradient(point)[1], slopes, atol=1e-6)


def test_a_saved_fit_and_its_replicates_keep_the_method(tmp_path):
    model, _ = simulated("volatility", 60)
    fit = quiet_fit(model)
    mle.save(fit, tmp_path / "fit.nc")
    again = mle.load(tmp_path / "fit.nc", model=model)
    assert "expectation propagation" in str(again)
    pd.testing.assert_frame_equal(again.latent, fit.latent)
    assert again.loglik == fit.loglik
    assert fit.bootstrap(2, random_seed=0).draws.notna().all(axis=None)


def test_too_few_points_for_a_series_are_refused():
    with pytest.raises(mle.ArgumentError, match="give at least 15"):
        mle.fit(simulated("binary", 20)[0], quadrature_points=5)
