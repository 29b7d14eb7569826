"""Neural networks as f. No peer fits these from a PyMC model, so only times are reported."""

import time
import warnings

import numpy as np
import pymc as pm

import pm_mle as mle
from benchmarks.timing import heading, row

NOISE = 0.1


def network(rows, width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 4))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(0, NOISE, rows)
    with pm.Model() as model:
        layer = x
        for depth, shape in enumerate([(4, width), (width, width)]):
            weights, biases = (
                pm.Normal(f"w{depth}", shape=shape),
                pm.Normal(f"b{depth}", shape=width),
            )
            layer = pm.math.tanh(layer @ weights + biases)
        mean = layer @ pm.Normal("w", shape=width) + pm.Normal("b")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model


def main():
    columns = ("parameters", "time", f"mean squared error (noise: {NOISE**2:.2g})", "findings")
    heading("Networks with two hidden layers", "rows", *columns)
    for rows, width in ((1000, 6), (1000, 10), (1000, 16), (1000, 32), (5000, 32), (2000, 64)):
        started = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
            fit = mle.fit(network(rows, width))
        seconds = time.perf_counter() - started
        kinds = ", ".join(finding.kind for finding in fit.findings) or "none"
        row(f"{rows:,}", f"{len(fit.params):,}", f"{seconds:.1f} s", f"{fit.loss:.2g}", kinds)
