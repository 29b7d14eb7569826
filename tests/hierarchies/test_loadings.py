"""Hierarchies of the form ZΛz, however they are written. Expected values: dense algebra."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph.traversal import ancestors
from scipy import stats

import pm_mle as mle
from pm_mle.inference.bootstrap.refits import _Mixed
from pm_mle.likelihoods.marginal.loadings import Loadings
from pm_mle.model.reading import read_problem
from tests.references import ROOT
from tests.support import quiet_fit

_RNG = np.random.default_rng(0)
G, H = _RNG.integers(6, size=40), _RNG.integers(4, size=40)
X, Y = _RNG.normal(size=(2, 40))
Z = np.c_[X**0, X]

# What the effects z (6 × 2) and w (4) add to each row, given two scales and a matrix.
USUAL = {
    "columns": lambda z, w, s, m: (z * s)[:, 0][G] + (z * s)[:, 1][G] * X,
    "rows": lambda z, w, s, m: ((z * s)[G] * Z).sum(axis=1),
    "pairs": lambda z, w, s, m: s[0] * z[G, 0] - X * z[G, 1] / s[1],
    "right product": lambda z, w, s, m: ((z @ m.T)[G] * Z).sum(axis=-1),
    "left product": lambda z, w, s, m: ((m @ z.T)[:, G] * Z.T).sum(axis=0),
    "scaled twice": lambda z, w, s, m: m[0, 1] * ((z @ m) * s)[G, 1] * X / 3,
    "crossed": lambda z, w, s, m: -(s[0] * z[:, 0])[G] + (s[1] * w)[H] + z[G, 1],
    "flattened": lambda z, w, s, m: (s[0] * z.reshape((12,)))[2 * G + 1],
    "twice": lambda z, w, s, m: s[0] * w[H] + s[1] * w[H],
    "two shapes of one lookup": lambda z, w, s, m: (s[0] * w)[H] + (s[1] * w)[:, None][H][:, 0] * X,
}
OTHER = {
    "members of two groups": lambda z, w, s, m: s[0] * (w[H] - w[(H + 1) % 4]),
    "a scale for each row": lambda z, w, s, m: s[H % 2] * w[H],
    "indicators": lambda z, w, s, m: np.eye(4)[H] @ (s[0] * w),
    "a cumulative sum": lambda z, w, s, m: (s[0] * w).cumsum()[H],
}


@pytest.mark.parametrize("name", [*USUAL, *OTHER])
def test_the_likelihood_is_that_of_the_dense_covariance(name):
    added = (USUAL | OTHER)[name]
    with pm.Model() as model:
        s, m = pm.HalfFlat("s", shape=2), pm.Flat("m", shape=(2, 2))
        z, w = pm.Normal("z", shape=(6, 2)), pm.Normal("w", shape=4)
        mean = pm.Flat("a") + 0 * (s.sum() + m.sum()) + added(z, w, s, m)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=Y)
    used = [rv.name for rv in (z, w) if rv in ancestors([mean])]
    problem = read_problem(model, latent=used)
    marginal, point = problem.observations.likelihood, _RNG.uniform(0.5, 1.5, 8)
    assert isinstance(marginal.conditional.loadings, Loadings) == (name in USUAL)

    def expected(point):
        s, m, a, sigma = np.split(point, [2, 6, 7])
        units = (added(e[:12].reshape(6, 2), e[12:], s, m.reshape(2, 2)) for e in np.eye(16))
        loadings = np.transpose([*units])
        law = stats.multivariate_normal(cov=loadings @ loadings.T + sigma**2 * np.eye(40))
        return -law.logpdf(Y - a)

    value, gradient = marginal.gradient(point)
    assert value + marginal.constant == pytest.approx(expected(point), rel=1e-10)
    slopes = [(expected(point + h) - expected(point - h)) / 2e-6 for h in 1e-6 * np.eye(8)]
    np.testing.assert_allclose(gradient, slopes, atol=1e-5)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(-2, 5), st.sampled_from([0, 2000]))
def test_cross_products_keep_their_digits(seed, digits, origin):
    """Groups far apart, or a slope in calendar years, cancel in sums of squares."""
    rng = np.random.default_rng(seed)
    x, spread = rng.normal(size=40), 10.0**digits
    y = spread * (rng.normal(size=6)[G] + rng.normal(size=6)[G] * x) + rng.normal(size=40)
    model = mle.gaussian("y ~ x + (t || g)", {"y": y, "x": x, "t": x + origin, "g": G})
    marginal = read_problem(model).observations.likelihood
    assert marginal.sums
    # What is left within groups, by a least-squares fit in each.
    left = sum(np.linalg.lstsq(np.c_[x**0, x][g == G], y[g == G])[1].sum() for g in range(6))
    assert marginal.sums.noises[0] * marginal.sums.spare == pytest.approx(left, rel=1e-7)


@pytest.mark.parametrize("reml", [False, True])
def test_a_bootstrap_in_a_batch_equals_one_by_one(reml, monkeypatch):
    data = pd.read_csv(ROOT / "models/data/sleepstudy.csv").iloc[3:]
    fit = quiet_fit(mle.gaussian("Reaction ~ Days + (Days | Subject)", data), reml=reml)
    together = fit.bootstrap(12, random_seed=0).draws
    monkeypatch.setattr(_Mixed, "of", lambda _: None)
    pd.testing.assert_frame_equal(together, fit.bootstrap(12, random_seed=0).draws, atol=1e-6)
