"""Curves with no starting values, against lmfit when it is given the true values."""

import time
import warnings
import zlib

import lmfit
import numpy as np

import pm_mle as mle
from benchmarks.textbook_curves import TUNED, UNTUNED, evaluator, problem
from benchmarks.timing import heading, row
from tests.references import nist_data, nist_model, nist_problems

# The tuning used seeds below 100.
SEEDS = range(1000, 1010)
# A fit that is this near to the reference's log-likelihood has reached it.
REACHED = 1e-3


def trial(name, kind, seed):
    """How far the fit is below lmfit's maximum, whether it has a finding, and both times."""
    data, truth = problem(kind, np.random.default_rng([seed, zlib.crc32(name.encode())]))
    f, rows = evaluator(kind[0]), len(data["x"])
    began = time.perf_counter()
    peer = lmfit.minimize(
        lambda values: f(data["x"], values.valuesdict()) - data["y"], lmfit.create_params(**truth)
    )
    between = time.perf_counter()
    fit = mle.fit(mle.gaussian(f"y ~ {kind[0]}", data, params=list(truth)))
    ended = time.perf_counter()
    loglik = -rows / 2 * (np.log(2 * np.pi * peer.chisqr / rows) + 1)
    return loglik - fit.loglik, bool(fit.findings), ended - between, between - began


def textbook():
    columns = "reached", "silent misses by over 2", "with a finding", "median", "times lmfit's"
    heading("Textbook curves with no starts, from arrays to a fit", "kinds", *columns)
    for title, kinds in (("tuned", TUNED), ("written after tuning", UNTUNED)):
        found = {
            name: np.array([trial(name, kind, seed) for seed in SEEDS])
            for name, kind in kinds.items()
        }
        parts = {f"all {len(kinds)} {title}": np.vstack(list(found.values()))}
        parts |= {name: own for name, own in found.items() if not (own[:, 0] < REACHED).all()}
        for name, own in parts.items():
            misses, flagged, ours, peer = own.T
            row(
                name,
                f"{(misses < REACHED).sum()} of {len(own)}",
                (~(misses <= 2) & (flagged == 0)).sum(),
                int(flagged.sum()),
                f"{1e3 * np.median(ours):.0f} ms",
                f"{np.median(ours / peer):.1f}",
            )


def nist():
    heading(
        "NIST's problems with no starts", "the certified values' log-likelihood reached", "missed"
    )
    problems, missed = nist_problems("nonlinear"), []
    for name, case in problems.items():
        data = nist_data(name, case)
        best, found = (
            mle.fit(nist_model(case, data, start)).loglik
            for start in (case["estimate"], np.ones(len(case["estimate"])))
        )
        missed += [name] * (not found > best - REACHED)
    row(f"{len(problems) - len(missed)} of {len(problems)}", ", ".join(missed) or "none")


def main():
    with warnings.catch_warnings(action="ignore"):
        textbook()
        nist()
