"""A straight line through points that each have their own, known, measurement error.

The points are simulated from y = 1 + 2x. Known errors are never rescaled, so the MLE minimises χ².
"""

import numpy as np
import pymc as pm


def build() -> pm.Model:
    rng = np.random.default_rng(1)
    positions = np.linspace(0, 5, 25)
    errors = rng.uniform(0.2, 1.0, positions.size)
    measured = rng.normal(1 + 2 * positions, errors)
    with pm.Model() as model:
        x = pm.Data("x", positions, dims="point")
        sigma = pm.Data("sigma", errors, dims="point")
        intercept = pm.Normal("intercept", 0, 10)
        slope = pm.Normal("slope", 0, 10)
        pm.Normal("y", intercept + slope * x, sigma, observed=measured, dims="point")
    return model
