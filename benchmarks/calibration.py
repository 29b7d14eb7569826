"""Simulation-based calibration of `sample` (Talts et al., 2018).

Parameters are drawn from their priors, and data from them. If the posterior is right, each true
value's rank among the draws is uniform. The log-likelihood's rank tests the joint law too.
"""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pm_mle as mle
from benchmarks.timing import heading, row

RUNS, KEPT, BINS = 500, 99, 10
X = np.linspace(0.2, 3, 40)


def logistic(a, b, lib):
    return "Bernoulli", {"logit_p": a + b * (X - 1.5)}


def line(a, b, lib):
    return "Normal", {"mu": a * X[:8], "sigma": lib.exp(b / 2)}


def curve(a, b, lib):
    return "Normal", {"mu": (3 + a / 2) * X / (lib.exp(b / 2) + X), "sigma": 0.3}


def counts(a, b, lib):
    return "Poisson", {"mu": lib.exp(a + b * X[:10] / 2)}


def frozen(family, parameters):
    if family == "Normal":
        return stats.norm(parameters["mu"], parameters["sigma"])
    if family == "Poisson":
        return stats.poisson(parameters["mu"])
    return stats.bernoulli(special.expit(parameters["logit_p"]))


def ranks(law, rng):
    truth = rng.normal(size=2)
    y = frozen(*law(*truth, np)).rvs(random_state=rng)
    with pm.Model() as model:
        family, parameters = law(pm.Normal("a"), pm.Normal("b"), pt)
        getattr(pm, family)("y", **parameters, observed=y)
    posterior = mle.sample(model, random_seed=rng.integers(2**31), progressbar=False)["posterior"]
    a, b = (
        np.append(posterior[name].to_numpy().ravel()[::40][:KEPT], true)[:, None]
        for name, true in zip("ab", truth, strict=True)
    )
    fitted = frozen(*law(a, b, np))
    loglik = (fitted.logpdf(y) if family == "Normal" else fitted.logpmf(y)).sum(axis=1)
    found = [(values[:-1] < values[-1]).sum() for values in (a, b, loglik)]
    return *found, posterior.attrs["sampling_method"] != "NUTS"


def main():
    warnings.simplefilter("ignore")
    title = f"p-values of uniform ranks, in {RUNS} simulations each"
    heading(title, "model", "by Metropolis", "a", "b", "log-likelihood")
    for law in (logistic, line, curve, counts):
        rng = np.random.default_rng(0)
        *columns, fast = np.array([ranks(law, rng) for _ in range(RUNS)]).T
        bins = (np.bincount(column * BINS // (KEPT + 1), minlength=BINS) for column in columns)
        row(law.__name__, f"{fast.mean():.0%}", *(f"{stats.chisquare(b).pvalue:.2f}" for b in bins))
