"""Fifty million rows of Parquet, fitted by two workers that cannot hold them in memory."""

import logging
import resource
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit

import pm_mle as mle
from benchmarks.timing import heading, row
from pm_mle.result import estimate_of

ROWS, ROWS_PER_FILE = 50_000_000, 500_000
MEMORY_LIMIT = "1.5GB"
LINEAR = {"Intercept": -4.5, "a": 0.7, "b": -0.3, "c": 0.08, "g[T.south]": 0.4, "g[T.west]": -0.2}
CURVE = {"top": 4.0, "half": 30.0}
# Each model of a frame, and the values that its rows were drawn from.
MODELS = {
    "logistic": (lambda frame: mle.bernoulli("event ~ a + b + c + g", frame), LINEAR),
    "linear": (lambda frame: mle.gaussian("y ~ a + b + c + g", frame), LINEAR),
    "curve": (
        lambda frame: mle.gaussian(
            "rate ~ top * c / (half + c)", frame, params={"top": 1, "half": 10}
        ),
        CURVE,
    ),
}


def write_file(place, folder):
    """Correlated and uncentred covariates, and a factor."""
    rng = np.random.default_rng(place)
    a, other, noise = rng.normal(size=(3, ROWS_PER_FILE))
    b, c = 0.6 * a + 0.8 * other, rng.uniform(20, 80, ROWS_PER_FILE)
    g = rng.integers(3, size=ROWS_PER_FILE)
    design = np.column_stack([np.ones(ROWS_PER_FILE), a, b, c, g == 1, g == 2])
    eta = design @ list(LINEAR.values())
    columns = {
        "a": a,
        "b": b,
        "c": c,
        "g": pd.Categorical.from_codes(g, ["north", "south", "west"]),
        "y": eta + noise,
        "event": rng.random(ROWS_PER_FILE) < expit(eta),
        "rate": CURVE["top"] * c / (CURVE["half"] + c) + 0.3 * noise,
    }
    pd.DataFrame(columns).to_parquet(Path(folder, f"part.{place}.parquet"))


def peak_memory():
    """The highest resident memory of the process so far, in bytes."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(name, folder):
    """One fit on new workers, so that the peak is its own."""
    build, truth = MODELS[name]
    cluster = LocalCluster(
        host="127.0.0.1",
        n_workers=2,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        started = time.perf_counter()
        fit = mle.fit(build(dd.read_parquet(folder)))
        errors = fit.std_errors
        seconds = time.perf_counter() - started
        peaks = client.run(peak_memory)
        passes = estimate_of(fit).problem.partitioning.shards.resident.passes
    misses = ((fit.params - pd.Series(truth)) / errors).abs()
    row(
        f"{name}, {fit.nobs:,} × {len(truth)}",
        f"{seconds:.0f} s",
        passes,
        f"{max(peaks.values()) / 1e9:.2f} GB",
        len(workers - peaks.keys()),
        f"{misses.max():.1f}" if fit.converged else "not converged",
    )


def main():
    heading(
        f"Parquet on two Dask workers of {MEMORY_LIMIT} each, from files to standard errors",
        *("model", "time", "passes", "a worker's peak memory", "workers lost"),
        "largest error, in standard errors",
    )
    with tempfile.TemporaryDirectory() as folder:
        for place in range(ROWS // ROWS_PER_FILE):
            write_file(place, folder)
        for name in MODELS:
            measure(name, folder)
