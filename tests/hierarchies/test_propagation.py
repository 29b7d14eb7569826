"""Series under rows that are not Gaussian. Expected values: a filter on a fine grid of states."""

import warnings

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


@pytest.mark.parametrize("form", ["indexed", "matrix", "missing"])
def test_the_method_does_not_depend_on_where_the_rows_are_picked(form):
    """Expected: the same rows, with the series looked up before its exponential is taken."""
    y, time = simulated("volatility", 40)[1], np.repeat(np.arange(20), 2)
    y[-2:] = np.nan if form == "missing" else y[-2:]
    kept = ~np.isnan(y)

    def value(declare):
        with pm.Model() as model:
            x = pm.AR("x", [0.6], pm.HalfFlat("sigma"), init_dist=pm.Normal.dist(), shape=20)
            sigma, observed = declare(pm.Flat("a") + x)
            pm.Normal("y", 0, sigma, observed=observed)
        marginal = read_problem(model, quadrature_points=15).observations.likelihood
        return marginal.value(np.array([0.9, -0.3])) + marginal.constant

    forms = {"matrix": lambda x: (pm.math.exp(x / 2)[:, None], y.reshape(20, 2))}
    with warnings.catch_warnings(action="ignore", category=pm.exceptions.ImputationWarning):
        found = value(forms.get(form, lambda x: (pm.math.exp(x / 2)[time], y)))
    assert found == pytest.approx(value(lambda x: (pm.math.exp(x[time[kept]] / 2), y[kept])))


def test_a_stationary_series_has_no_likelihood_at_a_unit_root():
    with pm.Model() as model:
        rho, sigma = pm.Uniform("rho", -1, 1), pm.HalfFlat("sigma")
        first = pm.Normal.dist(0, sigma / pm.math.sqrt(1 - rho**2))
        x = pm.AR("x", rho, sigma, init_dist=first, shape=30)
        pm.Poisson("y", pm.math.exp(x), observed=np.arange(30) % 4)
    assert read_problem(model).observations.likelihood.value(np.array([1.0, 0.5])) == np.inf
