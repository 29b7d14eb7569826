"""The default integral, against dense grids in NumPy and limits that have a closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pm_mle as mle
from pm_mle.model.reading import read_problem
from tests.support import kinds, quiet_fit

GRID = np.linspace(-6, 6, 49)
LOG_WEIGHTS = -(GRID**2) / 2 - special.logsumexp(-(GRID**2) / 2)


def pairs(sites, per_site, site_sd, slope_sd=0, size=2):
    """Binary rows by site, group and place in the group."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(sites, per_site, size))
    own, slopes = rng.normal(size=(2, sites, per_site, 1))
    eta = -1.5 + x + 2.5 * own + slope_sd * slopes * x + site_sd * rng.normal(size=(sites, 1, 1))
    y, rows = eta + rng.logistic(size=x.shape) > 0, np.arange(x.size)
    return x, y, {"x": x.ravel(), "y": y.ravel(), "g": rows // size, "s": rows // x[0].size}


def log_chances(y, eta):
    """Of each group, on a grid that is the last two axes."""
    return -np.logaddexp(0, np.where(y[..., None, None], -eta, eta)).sum(axis=2)


def distance(fit, loglik):
    """How far a Newton step on an exact log-likelihood moves the estimates, in standard errors."""
    step = fit.cov() @ optimize.approx_fprime(fit.params.to_numpy(), loglik, 1e-7)
    return np.abs(step / fit.std_errors).max()


def nested(x, y):
    def loglik(p):
        eta = (p[0] + p[1] * x)[..., None, None] + p[2] * GRID
        eta = eta + (p[3] * GRID[:, None] if len(p) > 3 else 0)
        sites = special.logsumexp(log_chances(y, eta) + LOG_WEIGHTS, axis=-1).sum(axis=1)
        return special.logsumexp(sites + LOG_WEIGHTS, axis=-1).sum()

    return loglik


def test_binary_pairs_get_the_points_that_they_need(tmp_path):
    x, y, data = pairs(1, 300, 0)
    fit = mle.fit(mle.bernoulli("y ~ x + (1 | g)", data))
    assert distance(fit, nested(x, y)) < 0.005
    assert_allclose(fit.loglik, nested(x, y)(fit.params.to_numpy()), atol=1e-3)
    mle.save(fit, tmp_path / "pairs.nc")
    assert_allclose(mle.load(tmp_path / "pairs.nc").term_tests(), fit.term_tests())


def test_a_huge_scale(rng, tmp_path):
    """A group that is all zeros makes a step, which 100 Gauss-Hermite points are too few for."""
    x, grid = rng.normal(size=(60, 4)), np.linspace(-8, 8, 2001)
    y = -8 + x + rng.normal(0, 15, (60, 1)) + rng.logistic(size=x.shape) > 0
    data = {"x": x.ravel(), "y": y.ravel(), "g": np.arange(x.size) // 4}
    fit = mle.fit(mle.bernoulli("y ~ x + (1 | g)", data))

    def loglik(a, b, scale):
        rows = special.log_expit((2 * y - 1)[..., None] * ((a + b * x)[..., None] + scale * grid))
        return special.logsumexp(rows.sum(axis=1) + stats.norm.logpdf(grid), 1, 0.008).sum()

    assert distance(fit, lambda point: loglik(*point)) < 0.005
    assert_allclose(fit.loglik, loglik(*fit.params), atol=1e-3)
    mle.save(fit, tmp_path / "huge.nc")
    assert "trapezoid" in str(mle.load(tmp_path / "huge.nc"))


def test_pairs_within_sites():
    x, y, data = pairs(30, 6, 1)
    both, one = (mle.fit(mle.bernoulli(f"y ~ x + (1 | g){s}", data)) for s in (" + (1 | s)", ""))
    assert distance(both, nested(x, y)) < 0.15
    gain = nested(x, y)(both.params.to_numpy()) - nested(x, y)(one.params.to_numpy())
    assert_allclose(mle.lr_test(one, both).statistic, 2 * gain, atol=0.3)


def test_a_correlated_slope():
    x, y, data = pairs(1, 120, 0, slope_sd=1.5, size=5)
    fit = mle.fit(mle.bernoulli("y ~ x + (x | g)", data))

    def loglik(p):
        slopes = p[1] + p[3] * (p[4] * GRID + np.sqrt(1 - p[4] ** 2) * GRID[:, None])
        logs = log_chances(y, p[0] + p[2] * GRID + slopes * x[..., None, None])
        return special.logsumexp(logs + LOG_WEIGHTS + LOG_WEIGHTS[:, None], axis=(-2, -1)).sum()

    assert distance(fit, loglik) < 0.01


@settings(max_examples=8)
@given(st.sampled_from(["(x | g)", "(1 | s/g)", "(x | g) + (1 | h)"]), st.integers(0, 999))
def test_the_gradient_follows_the_nodes(effects, seed):
    rng, data = np.random.default_rng(seed), pairs(5, 4, 1)[2]
    model = mle.bernoulli(f"y ~ x + {effects}", data | {"h": rng.integers(3, size=40)})
    marginal = read_problem(model, quadrature_points=3).observations.likelihood
    point, way = rng.uniform(0.1, 0.9, (2, len(marginal.box.lower)))
    change = marginal.value(point + 1e-5 * way) - marginal.value(point - 1e-5 * way)
    assert_allclose(marginal.gradient(point)[1] @ way, change / 2e-5, atol=1e-6)


@pytest.mark.parametrize("points", [None, 1, 25])
@pytest.mark.parametrize("counts", [(12, 0, 24), (12, 9, 15)])
def test_pairs_that_never_fall_have_no_maximum(counts, points):
    """The limit gives 00, 01 and 11 their observed shares, and 10 no chance."""
    outcomes, rows = np.repeat([[0, 0], [0, 1], [1, 1]], counts, axis=0), np.arange(72)
    model = mle.bernoulli("y ~ x + (1 | g)", {"g": rows // 2, "x": rows % 2, "y": outcomes.ravel()})
    fit = quiet_fit(model, quadrature_points=points)
    assert kinds(fit) == ["separation"]
    assert fit.params["g_sd[Intercept]"] == np.inf
    assert_allclose(fit.loglik, special.xlogy(counts, np.divide(counts, 36)).sum(), atol=1e-4)


@pytest.mark.parametrize(
    ("family", "effects", "kind"),
    [
        ("bernoulli", "(1 | a/g)", "separation"),
        ("cumulative", "(1 | g)", "separation"),
        ("gaussian", "(1 | g)", "unbounded"),
        ("gaussian", "(1 | a/g)", "unbounded"),
    ],
)
def test_a_response_that_never_varies_within_a_group(family, effects, kind, rng):
    g = np.arange(90) // 3
    y = rng.integers(2 if family == "bernoulli" else 4, size=30)[g]
    data = {"g": g, "a": g // 6, "x": rng.normal(size=90), "y": y}
    model = mle.regression(f"y ~ x + {effects}", data, family=family)
    assert kinds(quiet_fit(model)) == [kind]
    with pytest.raises(mle.ModelError, match="improper"):
        mle.sample(model)


def test_a_rough_rule_does_not_lead_to_a_false_maximum():
    """40 mothers of Rodríguez and Goldman's guImmun, against lme4's glmer with nAGQ = 100."""
    # Each child is a covariate and a response.
    mothers = {"11": 10, "00": 6, "10": 6, "10 10": 4, "00 10": 3, "01": 3, "00 11": 3, "11 11": 2}
    mothers |= {"01 11": 1, "10 11": 1, "00 10 10": 1}
    every = [own.split() for own, count in mothers.items() for _ in range(count)]
    g, x, y = np.array([[g, *map(int, child)] for g, own in enumerate(every) for child in own]).T
    fit = mle.fit(mle.bernoulli("y ~ x + (1 | g)", {"g": g, "x": x, "y": y}))
    assert_allclose([*fit.params, fit.loglik], [-4.95, 5.66, 6.46, -32.976], atol=0.01)


def test_an_unbounded_fit_has_the_limits_of_the_other_estimates():
    """With no noise the groups' values are a normal sample. Expected: its mean and its SD."""
    values, g = np.array([3.0, 7.0, 4.0, 9.0, 5.0]), np.repeat(np.arange(5), [2, 3, 4, 5, 9])
    fit = quiet_fit(mle.gaussian("y ~ 1 + (1 | g)", {"y": values[g], "g": g}))
    np.testing.assert_allclose(fit.params, [values.mean(), values.std(), 0], rtol=1e-5)


def test_a_maximum_at_a_scale_of_zero_gives_way_to_a_higher_one():
    """Two large groups agree, and three small ones do not. Expected: the integral on a grid."""
    n, k = np.array([50, 50, 4, 5, 2]), np.array([25, 27, 4, 5, 2])
    fit = mle.fit(mle.bernoulli("k ~ 1 + (1 | g)", {"k": k, "n": n, "g": range(5)}, trials="n"))
    z, step = np.linspace(-6, 6, 241, retstep=True)

    def loss(values):
        chances = stats.binom.pmf(k[:, None], n[:, None], special.expit(values[0] + values[1] * z))
        return -np.log(chances @ stats.norm.pdf(z) * step).sum()

    best = optimize.minimize(loss, [0, 2])
    assert_allclose([*fit.params, fit.loglik], [*best.x, -best.fun], atol=5e-3)
