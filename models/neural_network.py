"""A network with one hidden layer, fitted to a simulated curve.

The Gaussian MLE of its weights is the minimiser of the mean squared error. Every prior is centred
on zero, where all the hidden units are alike, so the fit has to find its own start.
"""

import numpy as np
import pymc as pm


def build(hidden: int = 3) -> pm.Model:
    rng = np.random.default_rng(1)
    inputs = rng.uniform(-3, 3, 300)
    curve = (
        np.tanh(3 * (inputs + 1.5)) - 2 * np.tanh(2 * inputs) + 1.5 * np.tanh(3 * (inputs - 1.5))
    )
    with pm.Model(coords={"unit": range(hidden)}) as model:
        x = pm.Data("x", inputs, dims="row")
        w_in = pm.Normal("w_in", 0, 3, dims="unit")
        b_in = pm.Normal("b_in", 0, 3, dims="unit")
        w_out = pm.Normal("w_out", 0, 2, dims="unit")
        b_out = pm.Normal("b_out", 0, 2)
        sigma = pm.HalfNormal("sigma", 1)
        mean = pm.math.tanh(x[:, None] * w_in + b_in) @ w_out + b_out
        pm.Normal("y", mean, sigma, observed=rng.normal(curve, 0.1), dims="row")
    return model
