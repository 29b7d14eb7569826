"""Effective draws per second against pm.sample with nutpie, set-up included."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import pm_mle as mle
from benchmarks.timing import heading, race, row
from pm_mle.core.arrays import cores


def regression(family, rows, columns, correlation):
    rng = np.random.default_rng(rows + columns)
    lags = np.abs(np.subtract.outer(range(columns), range(columns)))
    design = rng.normal(size=(rows, columns)) @ np.linalg.cholesky(correlation**lags).T
    eta = design @ rng.normal(0, columns**-0.5, columns) - 0.5
    data = pd.DataFrame(design).add_prefix("x")
    if family == "linear":
        return mle.gaussian("y ~ .", data.assign(y=eta + rng.normal(size=rows)), priors="weak")
    return mle.bernoulli("y ~ .", data.assign(y=eta + rng.logistic(size=rows) > 0), priors="weak")


def banana():
    with pm.Model() as model:
        along = pm.Normal("a", shape=3)
        pm.Normal("y", pm.Normal("b", 0, 10, shape=3) - along**2, 1, observed=np.zeros(3))
    return model


def two_decays():
    rng, time = np.random.default_rng(0), np.linspace(0, 5, 40)
    data = {"t": time, "y": 2 * np.exp(-time) + np.exp(-3 * time) + rng.normal(0, 0.1, 40)}
    params = {name: pm.LogNormal.dist(np.log(centre), 0.5) for name, centre in STARTS.items()}
    return mle.gaussian("y ~ a * exp(-j * t) + b * exp(-k * t)", data, params=params, priors="weak")


def hierarchy():
    rng, group = np.random.default_rng(0), np.arange(200) % 20
    with pm.Model() as model:
        effects = pm.HalfNormal("tau") * pm.Normal("z", shape=20)
        y = rng.normal(size=20)[group] + rng.normal(size=200)
        pm.Normal("y", pm.Normal("mu") + effects[group], pm.HalfNormal("sigma"), observed=y)
    return model


STARTS = {"a": 2, "j": 1, "b": 1, "k": 3}


def compare(title, model, method="auto", rounds=3):
    names = [rv.name for rv in model.free_RVs]
    options = {"chains": 4, "random_seed": 1, "progressbar": False}
    contenders = {
        "ours": lambda: mle.sample(model, method=method, **options),
        "peer": lambda: pm.sample(model=model, cores=min(cores(), 4), quiet=True, **options),
    }
    if not rounds:
        # A short run fills the compiler's cache, so that the one long run starts warm.
        pm.sample(2, tune=2, chains=1, model=model, quiet=True, compute_convergence_checks=False)
    times, results = race(contenders, max(rounds, 1), warm_up=bool(rounds))
    sizes = {
        name: min(float(ess.min()) for ess in az.ess(idata, var_names=names).data_vars.values())
        for name, idata in results.items()
    }
    ratio = sizes["ours"] / times["ours"] / (sizes["peer"] / times["peer"])
    cells = (f"{sizes[name]:,.0f} in {times[name]:.3g} s" for name in contenders)
    row(title, results["ours"]["posterior"].attrs["sampling_method"], *cells, f"{ratio:.1f}×")


def main():
    warnings.simplefilter("ignore")
    heading(
        "Smallest bulk ESS of 4 × 1,000 draws", "model", "method", "pm_mle", "pm.sample", "ratio"
    )
    for family in ("logistic", "linear"):
        for rows, columns in ((1_000, 4), (1_000, 20), (10_000, 10), (100_000, 10)):
            model = regression(family, rows, columns, 0.3)
            compare(f"{family}, {rows:,} × {columns}", model, rounds=3 if rows < 10_000 else 0)
    correlated = regression("logistic", 20_000, 20, 0.7)
    compare('logistic, 20,000 × 20, correlated, `"nuts"`', correlated, "nuts", rounds=0)
    for title, build in (("curved", banana), ("two decays", two_decays), ("groups", hierarchy)):
        compare(title, build())
