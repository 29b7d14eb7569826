"""A refit keeps what was proved of the last one's graph only where the new rows allow it."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import pm_mle as mle

# Each has something that a program works out from the data before it meets a parameter.
MEANS = {
    "columns": lambda m, a, k, x, g: a[0] * m.exp(-k * m.log(x)) + a[1] * x**2,
    "a mean": lambda m, a, k, x, g: a[0] * m.exp(-k * (x - x.mean())) + a[1],
    "an exponent": lambda m, a, k, x, g: a[0] * (k + x) ** m.floor(x.max()) + a[1],
    "a base": lambda m, a, k, x, g: a[0] * x.max() ** (-k * x) + a[1],
    "a sum": lambda m, a, k, x, g: a[0] * m.exp(-k * x) / m.exp(-k * x).mean() + a[1] * x,
    "a length": lambda m, a, k, x, g: a[0] * m.exp(-k * x) + a[1] * (k * x).shape[0] / 30,
    "an index": lambda m, a, k, x, g: a[g] * m.exp(-k * x),
}


def rows(mean, seed, count, highest):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(0.3, highest, count), rng.integers(2, size=count)
    return {"x": x, "g": g, "y": mean(np, np.array([2, 1]), 0.7, x, g) + rng.normal(0, 0.01, count)}


@pytest.mark.parametrize("mean", MEANS.values(), ids=MEANS)
def test_each_refit_agrees_with_scipy(mean):
    tables = [
        rows(mean, *each) for each in [(0, 30, 2.9), (1, 30, 3.9), (2, 30, 2.9), (3, 25, 2.9)]
    ]
    with pm.Model() as model:
        x, g, y = (pm.Data(name, tables[0][name]) for name in "xgy")
        a, k = pm.Flat("a", shape=2, initval=[2.1, 0.9]), pm.Flat("k", initval=0.6)
        pm.Normal("seen", mean(pm.math, a, k, x, g), pm.HalfFlat("sigma"), observed=y)
    tables = [{n: v for n, v in t.items() if n != "g" or mean is MEANS["an index"]} for t in tables]
    # All are fitted first, since a later fit must not reach into an earlier one either.
    for fit, table in zip([mle.fit(model, data=table) for table in tables], tables, strict=True):

        def fitted(p, table=table):
            return mean(np, p[:2], p[2], table["x"], table.get("g"))

        found = least_squares(lambda p, y=table["y"]: fitted(p) - y, [2, 1, 0.7], gtol=1e-14)
        assert_allclose(fit.params.to_numpy()[:3], found.x, rtol=1e-5)
        assert_allclose(fit.residuals("response"), -found.fun, atol=1e-5)
