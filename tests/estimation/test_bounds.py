"""Estimates on the edge of their support."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import scipy.optimize
from pymc.distributions.transforms import ordered
from scipy import stats

import pm_mle as mle
from tests.support import finding, kinds, quiet_fit


@pytest.mark.parametrize(("successes", "edge"), [(0, 0), (10, 1)])
def test_a_probability_on_its_bound_is_reported_without_a_standard_error(successes, edge):
    with pm.Model():
        pm.Binomial("y", 10, pm.Uniform("p", 0, 1), observed=successes)
        fit = quiet_fit()
    assert (kinds(fit), fit.converged, fit.params["p"], fit.loglik) == (["boundary"], True, edge, 0)
    assert np.isnan(fit.std_errors["p"])
    assert "Uniform" in fit.findings[0].message


def test_other_errors_are_conditional_on_a_bound(rng):
    x = rng.uniform(1, 3, 30)
    y = 1 - x + rng.normal(0, 0.2, 30)
    fit = quiet_fit(
        mle.gaussian("y ~ x", {"x": x, "y": y}, sigma=2, priors={"x": pm.HalfNormal.dist()})
    )
    assert finding(fit, "boundary").parameters == ("x",)
    assert list(fit.params) == [pytest.approx(y.mean()), 0]
    assert fit.std_errors["Intercept"] == pytest.approx(2 / np.sqrt(30))


def test_sigma_on_its_bound():
    fit = quiet_fit(
        mle.gaussian("y ~ 1", {"y": [0, 10, 20]}, priors={"sigma": pm.Uniform.dist(0, 2)})
    )
    assert finding(fit, "boundary").parameters == ("sigma",)
    assert list(fit.params) == pytest.approx([10, 2])
    assert fit.std_errors["Intercept"] == pytest.approx(2 / np.sqrt(3))
    assert fit.loglik == pytest.approx(stats.norm.logpdf([0, 10, 20], 10, 2).sum())


@pytest.mark.parametrize("spread", [0.3, 1.3, 3])
@pytest.mark.parametrize("start", [0, 1, 50])
def test_a_bound_at_which_the_slope_vanishes(spread, start, rng):
    """A random-effects meta-analysis. Expected values: its profile, maximised by SciPy."""
    errors = rng.uniform(0.5, 1.5, 15)
    y = spread * errors * stats.zscore(rng.normal(size=15))

    def loss(variance):
        total = errors**2 + variance
        return -stats.norm.logpdf(y, np.average(y, weights=1 / total), np.sqrt(total)).sum()

    best = scipy.optimize.minimize_scalar(loss, bounds=(0, 100), options={"xatol": 1e-12})
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pt.sqrt(errors**2 + pm.HalfNormal("tau") ** 2), observed=y)
        fit = quiet_fit(initvals={"tau": start})
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-8)
    assert (kinds(fit), fit.params["tau"] == 0) == (
        (["boundary"], True) if spread < 1 else ([], False)
    )


def test_a_bound_with_an_infinite_slope():
    x = np.arange(1.0, 6)
    fit = quiet_fit(
        mle.gaussian("y ~ sqrt(b) * x", {"x": x, "y": -x}, params={"b": pm.HalfFlat.dist()})
    )
    assert (kinds(fit), fit.params["b"]) == (["boundary"], 0)


def test_an_empty_category_of_a_simplex():
    with pm.Model():
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[4, 0, 6])
        fit = quiet_fit()
    assert finding(fit, "boundary").parameters == ("p[1]",)
    assert list(fit.params) == [pytest.approx(0.4), 0, pytest.approx(0.6)]
    assert fit.std_errors["p[0]"] == pytest.approx(np.sqrt(0.024))


def test_an_ordering_that_the_data_break():
    with pm.Model():
        pm.Normal("y", pm.Normal("m", shape=3, transform=ordered), 1, observed=[1.0, 5, 3])
        fit = quiet_fit()
    assert finding(fit, "boundary").parameters == ("m[1]", "m[2]")
    np.testing.assert_allclose(fit.params, [1, 4, 4])


@pytest.mark.parametrize(
    ("link", "other", "estimates"),
    [("identity", 0, [0.3, -0.3]), ("log", 10, np.log([0.3, 1 / 0.3]))],
)
def test_a_fitted_probability_at_the_edge_of_its_link(link, other, estimates):
    fit = quiet_fit(mle.bernoulli("y ~ x", {"x": [0, 1], "y": [3, other]}, trials=10, link=link))
    assert kinds(fit) == ["boundary"]
    np.testing.assert_allclose(fit.params, estimates, rtol=1e-8)
    np.testing.assert_allclose(
        fit.std_errors, np.sqrt(0.021) / (0.3 if link == "log" else 1), rtol=1e-6
    )


def test_a_ridge_that_ends_on_a_bound_is_still_a_ridge():
    with pm.Model():
        pm.ZeroInflatedBinomial(
            "y", pm.Beta("psi", 1, 1), 1, pm.Beta("p", 1, 1), observed=np.arange(100) < 33
        )
        assert finding(quiet_fit(), "not_identified").parameters == ("psi", "p")


def test_a_mixture_weight_of_zero_with_a_way_up():
    """Expected value: EM, from the parameters that the data were simulated with."""
    rng = np.random.default_rng(4)
    y = rng.poisson(np.where(rng.random(40) < 0.4, 2, 6))
    weights, rates = np.array([0.4, 0.6]), np.array([2.0, 6])
    with pm.Model():
        pm.Mixture(
            "y",
            pm.Dirichlet("w", np.ones(2)),
            pm.Poisson.dist(pm.HalfNormal("l", shape=2)),
            observed=y,
        )
        fit = mle.fit(initvals={"w": weights, "l": rates})
    for _ in range(1000):
        joint = weights * stats.poisson.pmf(y[:, None], rates)
        shares = joint / joint.sum(axis=1, keepdims=True)
        weights, rates = shares.mean(axis=0), y @ shares / shares.sum(axis=0)
    assert fit.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())


@pytest.mark.parametrize(
    ("prior", "y", "expected"),
    [
        (lambda **kw: pm.Uniform("a", 0, 1, **kw), [-1, 0.5, 0.8], [0, 0.5, 0.8]),
        # PyMC orders the logarithms of the distances to an upper bound, so the values fall.
        (lambda **kw: pm.TruncatedNormal("a", upper=0, **kw), [1, -1, -2], [0, -1, -2]),
    ],
)
def test_an_ordered_vector_within_bounds(prior, y, expected):
    with pm.Model():
        pm.Normal("y", prior(shape=3, transform=ordered), 1, observed=y)
        fit = quiet_fit()
    np.testing.assert_allclose(fit.params, expected)
    np.testing.assert_allclose(fit.std_errors, np.where(np.equal(y, expected), 1, np.nan))


def test_the_interval_of_an_extra_variance_does_not_stick_on_its_bound():
    """Expected: RSS/σ² has a χ² law, and σ² = 0.36 + τ²."""
    y = np.array([-1.9, 1.4, 0.3, -0.6, 1.1, -0.8, 0.9, -0.2])
    with pm.Model():
        sigma = pm.math.sqrt(0.36 + pm.HalfFlat("half") ** 2)
        pm.Normal("y", pm.Flat("m"), sigma, observed=y)
        fit = mle.fit()
    for level in (0.9, 0.95, 0.99):
        variances = 8 * y.var() / stats.chi2.isf([(1 - level) / 2, (1 + level) / 2], 7)
        found = fit.confint("half", ci_prob=level).iloc[0]
        np.testing.assert_allclose(found, np.sqrt(variances - 0.36), rtol=1e-7)


def test_pymc_can_evaluate_a_formula_with_one_bounded_prior():
    """Expected: SciPy's densities, and the log-Jacobian of exp, which is its argument."""
    data = {"x": np.arange(4.0), "y": np.array([0.5, 1.0, 2.5, 2.0])}
    model = mle.gaussian("y ~ x", data, sigma=1, priors={"x": pm.HalfNormal.dist(2)})
    (value,) = model.value_vars
    found = model.compile_logp(mode="FAST_COMPILE")({value.name: np.array([0.3, -0.5])})
    slope = np.exp(-0.5)
    rows = stats.norm.logpdf(data["y"], 0.3 + slope * data["x"]).sum()
    assert found == pytest.approx(rows + stats.halfnorm.logpdf(slope, scale=2) - 0.5)
