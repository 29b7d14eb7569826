"""Plates of dose-response curves, and the bootstrap of one, against loops over SciPy and lmfit."""

import warnings

import lmfit
import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row

FORMULA = "y ~ bottom + (top - bottom) / (1 + 10^((centre - dose) * hill))"
START = {"bottom": 0.0, "top": 100.0, "centre": -7.0, "hill": 1.0}
DOSES = np.linspace(-9, -4.5, 10)


def logistic(dose, bottom, top, centre, hill):
    return bottom + (top - bottom) / (1 + 10 ** ((centre - dose) * hill))


def plate(wells, inactive=0.0, seed=0):
    rng = np.random.default_rng(seed)
    top = np.where(np.arange(wells) < inactive * wells, 0, rng.normal(100, 5, wells))
    truth = top, rng.uniform(-7.6, -5.9, wells), rng.uniform(0.8, 1.4, wells)
    y = logistic(DOSES, 0, *(each[:, None] for each in truth)) + rng.normal(0, 3, (wells, 10))
    labels = np.repeat([f"w{well:05}" for well in range(wells)], len(DOSES))
    return pd.DataFrame({"well": labels, "dose": np.tile(DOSES, wells), "y": y.ravel()})


def ours(table, params=START):
    fits = mle.fit_each(mle.gaussian(FORMULA, table, params=params), by="well", progressbar=False)
    return fits.params, fits.std_errors


def by_groupby(table):
    """The loop as it is usually written."""
    found = []
    for _, rows in table.groupby("well"):
        best, covariance = curve_fit(
            logistic, rows.dose.to_numpy(), rows.y.to_numpy(), list(START.values()), maxfev=5000
        )
        found.append((best, np.sqrt(np.diag(covariance))))
    return np.array(found)


def by_curve_fit(table):
    """The fastest loop, which takes the columns out of pandas first."""
    x, y, found = table.dose.to_numpy(), table.y.to_numpy(), []
    for rows in table.groupby("well").indices.values():
        best, covariance = curve_fit(logistic, x[rows], y[rows], list(START.values()), maxfev=5000)
        found.append((best, np.sqrt(np.diag(covariance))))
    return np.array(found)


def by_lmfit(table):
    x, y, model = table.dose.to_numpy(), table.y.to_numpy(), lmfit.Model(logistic)
    groups = table.groupby("well").indices.values()
    return [model.fit(y[rows], dose=x[rows], nan_policy="omit", **START).params for rows in groups]


def worst_gap(table, params, errors, most=200):
    """The largest relative difference from single fits, in some wells that have estimates."""
    model, gaps = mle.gaussian(FORMULA, table, params=START), [0]
    for well in params.index[:: -(-len(params) // most)]:
        single = mle.fit(model, data=table[table.well == well])
        if "not_converged" in [finding.kind for finding in single.findings]:
            continue
        gaps += [*np.abs(params.loc[well] / single.params - 1)]
        gaps += [*np.abs(errors.loc[well] / single.std_errors - 1)]
    return np.nanmax(gaps)


def plates():
    columns = "pm_mle", "peer", "its loop", "speed", "largest gap from single fits"
    heading("`fit_each`, from a data frame to standard errors", "four-parameter curves", *columns)
    for work, table, params, peer in (
        ("384", plate(384), START, by_curve_fit),
        ("384", plate(384), START, by_groupby),
        ("10,000", plate(10_000), START, by_curve_fit),
        ("384, with no starts", plate(384), list(START), by_curve_fit),
        ("384, a tenth inactive", plate(384, 0.1), START, by_lmfit),
    ):
        runs = {"ours": lambda t=table, p=params: ours(t, p), "peer": lambda t=table, f=peer: f(t)}
        times, results = race(runs, 7 if len(table) < 10_000 and peer is not by_lmfit else 3)
        name, speed = peer.__name__.removeprefix("by_"), times["peer"] / times["ours"]
        cells = milliseconds(times["ours"]), name, milliseconds(times["peer"]), f"{speed:.1f}×"
        row(work, *cells, f"{worst_gap(table, *results['ours']):.0e}")


def bootstraps(draws=1000):
    heading(f"{draws:,} bootstrap refits of a curve", "", "pm_mle", "curve_fit loop", "speed")
    rng = np.random.default_rng(0)
    for replicates in (3, 20):
        x = np.repeat(DOSES, replicates)
        y = logistic(x, 0, 100, -6.8, 1.1) + rng.normal(0, 5, len(x))
        fit = mle.fit(mle.gaussian(FORMULA, {"dose": x, "y": y}, params=START))
        best, sigma = fit.params.to_numpy()[:-1], fit.params["sigma"]

        def loop(x=x, best=best, sigma=sigma):
            # It starts each refit at the estimate, as pm_mle does.
            mean = logistic(x, *best)
            return [curve_fit(logistic, x, rng.normal(mean, sigma), best)[0] for _ in range(draws)]

        times, _ = race({"ours": lambda f=fit: f.bootstrap(draws, progressbar=False), "peer": loop})
        speed = f"{times['peer'] / times['ours']:.1f}×"
        row(f"{len(x)} points", *map(milliseconds, times.values()), speed)


def main():
    with warnings.catch_warnings(action="ignore"):
        plates()
        bootstraps()
