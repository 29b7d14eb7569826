"""A long nonlinear curve against SciPy, and the general path against find_MAP."""

import logging
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import scipy.optimize

import pm_mle as mle
from benchmarks.versus import outcome, table, versus

FORMULA = "a * exp(-b * x) + c * exp(-((x - d) / e)**2) + g * exp(-((x - h) / k)**2)"
TRUTH = [40, 0.02, 25, 60, 12, 15, 130, 25]
START = dict(zip("abcdeghk", [35, 0.015, 20, 57, 15, 18, 125, 20], strict=True))


def peaks(x, a, b, c, d, e, g, h, k):
    return (
        a * np.exp(-b * x) + c * np.exp(-(((x - d) / e) ** 2)) + g * np.exp(-(((x - h) / k) ** 2))
    )


def curve(rows):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 200, rows)
    data = pd.DataFrame({"x": x, "y": peaks(x, *TRUTH) + rng.normal(0, 2, rows)})

    def by_hand():
        with pm.Model():
            parameters = {name: pm.Flat(name, initval=start) for name, start in START.items()}
            pm.Normal("y", peaks(x, **parameters), pm.HalfFlat("sigma"), observed=data.y)
            return outcome(mle.fit())

    def peer():
        found, covariance = scipy.optimize.curve_fit(peaks, x, data.y, list(START.values()))
        return found, np.sqrt(np.diag(covariance))

    ours = {
        "formula": lambda: outcome(mle.fit(mle.gaussian(f"y ~ {FORMULA}", data, params=START))),
        "callable": lambda: outcome(mle.fit(mle.gaussian(peaks, data, response="y", params=START))),
        "hand": by_hand,
    }
    versus(f"{rows:,} points, 8 parameters", ours, {"curve_fit": peer})


def general(family, rows):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(rows), rng.normal(size=(rows, 4))])
    eta = design @ [1, 0.3, -0.2, 0.1, 0.4]
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(eta)))
    capped = np.minimum(eta + rng.normal(size=rows), 1.8)

    def build():
        with pm.Model() as model:
            mean, scale = design @ pm.Flat("beta", shape=5), pm.HalfFlat("scale")
            if family == "censored":
                pm.Censored("y", pm.Normal.dist(mean, scale), None, 1.8, observed=capped)
            else:
                pm.NegativeBinomial("y", pm.math.exp(mean), scale, observed=counts)
        return model

    def peer():
        options = {"return_inferencedata": True, "jitter": False, "progressbar": False}
        found = pm.find_MAP(model=build(), compute_hessian=True, **options)["posterior"]
        return np.r_[found["beta"].to_numpy().ravel(), found["scale"].item()], None

    ours = {"hand": lambda: outcome(mle.fit(build()))}
    versus(f"{family}, {rows:,} rows", ours, {"find_MAP": peer}, rounds=3)


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    table("A curve: by formula, by callable, and hand-written")
    for rows in (1_000, 100_000, 1_000_000):
        curve(rows)
    table("The general path, against find_MAP with its Hessian and a warm cache")
    for family in ("negative binomial", "censored"):
        for rows in (1_000, 100_000):
            general(family, rows)
