"""A regression at several points at once, against SciPy's densities and their differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pm_mle as mle

X = np.linspace(0.1, 3, 40)
COUNTS = np.random.default_rng(0).negative_binomial(4, 4 / (4 + np.exp(2 * X / (0.5 + X))))
WEIGHTS, CENSORED = 1 + np.arange(40) % 3, np.arange(40) % 7 == 0
DENSITIES = {
    "negativebinomial": lambda f, alpha: stats.nbinom(alpha, alpha / (alpha + np.exp(f))),
    "lognormal": lambda f, sigma: stats.lognorm(sigma, scale=np.exp(f)),
}


@pytest.mark.parametrize("family", DENSITIES)
def test_values_and_gradients(family):
    y, counts = COUNTS + 1, family == "negativebinomial"
    data = {"x": X, "y": y, "c": 1 * (CENSORED & (not counts)), "w": WEIGHTS}
    model = mle.regression(
        "y ~ a * x / (k + x)",
        data,
        family=family,
        link="log" if counts else None,
        params={"a": 2, "k": 0.5},
        censored=None if counts else "c",
    )
    found = mle.fit(model, freq_weights="w")._estimate
    regression = found.target.regression

    def loss(point):
        a, k, other = found.problem.coordinates.natural(point)
        law = DENSITIES[family](a * X / (k + X), other)
        terms = law.logpmf(y) if counts else np.where(CENSORED, law.logsf(y), law.logpdf(y))
        return -WEIGHTS @ terms

    points = found.point * np.array([[1.1, 0.9, 1.2], [0.95, 1.3, 0.8]])
    for slopes in (False, True):
        values, gradients = regression.at_points(points, slopes)
        assert_allclose(values + regression.constant, [*map(loss, points)], rtol=1e-11)
    differences = [[loss(p + h) - loss(p - h) for h in 1e-6 * np.eye(3)] for p in points]
    assert_allclose(gradients, np.divide(differences, 2e-6), rtol=1e-5, atol=1e-6)
