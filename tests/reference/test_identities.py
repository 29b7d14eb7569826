"""The MLE minimises the usual losses. Expected values: SciPy's minimisers and pm.find_MAP."""

import numpy as np
import pymc as pm
import pytest
import scipy.optimize
from scipy.special import expit, xlogy

import pm_mle as mle
from models import puromycin


def minimised(loss, start):
    options = {"xatol": 1e-10, "fatol": 1e-15, "maxfev": 10_000}
    return scipy.optimize.minimize(loss, start, method="Nelder-Mead", options=options)


@pytest.mark.parametrize("sigma", [1.0, 30.0, None])
def test_gaussian_mle_minimises_the_mean_squared_error(sigma, rng):
    x = rng.uniform(0, 3, 60)
    y = 2 * np.exp(-0.7 * x) + rng.normal(0, 0.1, 60)
    best = minimised(lambda t: np.mean((y - t[0] * np.exp(-t[1] * x)) ** 2), [1, 1])
    fit = mle.fit(
        mle.gaussian("y ~ a * exp(-b * x)", {"x": x, "y": y}, params={"a": 1, "b": 1}, sigma=sigma)
    )
    np.testing.assert_allclose(fit.params[["a", "b"]], best.x, rtol=1e-6)
    assert fit.loss == pytest.approx(best.fun, rel=1e-10)


def test_bernoulli_mle_minimises_the_cross_entropy(rng):
    x = rng.uniform(0, 4, 400)
    y = rng.random(400) < expit(-2 + 1.5 * x**0.8)

    def cross_entropy(t):
        p = expit(t[0] + t[1] * x ** t[2])
        return -np.mean(xlogy(y, p) + xlogy(~y, 1 - p))

    best = minimised(cross_entropy, [-1, 1, 1])
    params = {"a": 0, "b": 1, "c": 1}
    fit = mle.fit(mle.bernoulli("y ~ a + b * x**c", {"x": x, "y": y}, params=params, link="logit"))
    np.testing.assert_allclose(fit.params, best.x, rtol=1e-5)
    assert fit.loss == pytest.approx(best.fun, rel=1e-10)


def test_find_map_with_flat_priors_agrees():
    model = puromycin.build()
    flat = mle.with_flat_priors(model)
    found = pm.find_MAP(model=flat, return_inferencedata=True, jitter=False, progressbar=False)
    for name, value in mle.fit(model).params.items():
        assert found["posterior"][name].item() == pytest.approx(value, rel=1e-3)
