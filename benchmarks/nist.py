"""NIST's 54 nonlinear runs: time and correct digits, against flat-prior find_MAP and lmfit."""

import logging
import time
import warnings
from statistics import median

import lmfit
import numpy as np
import pymc as pm

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, row
from tests.references import digits, nist_data, nist_model, nist_problems


def expression(text, values):
    return eval(text, vars(np) | values)


def by_hand(problem, data, start):
    with pm.Model() as model:
        b = {f"b{i}": pm.Flat(f"b{i}", initval=value) for i, value in enumerate(start, 1)}
        mean, y = expression(problem["mean"], data | b), expression(problem["response"], data)
        pm.Normal("observed", mean, pm.HalfFlat("sigma"), observed=y)
    return model


def ours(build):
    def run(problem, data, start):
        fit = mle.fit(build(problem, data, start))
        return fit.params[:-1], fit.std_errors[:-1]

    return run


def find_map(problem, data, start):
    # It gives no standard errors on the natural scale, and is not charged for them.
    options = {"return_inferencedata": True, "jitter": False, "progressbar": False}
    found = pm.find_MAP(model=by_hand(problem, data, start), **options)["posterior"]
    return [found[f"b{i}"].item() for i in range(1, len(start) + 1)], None


def lmfit_minimizer(problem, data, start):
    mean, y = compile(problem["mean"], "mean", "eval"), expression(problem["response"], data)
    names = {name: getattr(np, name) for name in ("exp", "sin", "cos", "arctan", "pi")} | data
    params = lmfit.create_params(**{f"b{i}": value for i, value in enumerate(start, 1)})
    return lmfit.Minimizer(lambda b: eval(mean, names, b.valuesdict()) - y, params)


def lmfit_leastsq(problem, data, start):
    fit = lmfit_minimizer(problem, data, start).minimize()
    return [b.value for b in fit.params.values()], [b.stderr or np.nan for b in fit.params.values()]


CONTENDERS = {
    "pm_mle, formula": ours(nist_model),
    "pm_mle, hand-written": ours(by_hand),
    "find_MAP, cache warm": find_map,
    "lmfit": lmfit_leastsq,
}


def timed(run, problem, data, start):
    """The time of a second call, so that caches are warm, and the digits that it gets."""
    for _ in range(2):
        started = time.perf_counter()
        try:
            estimates, errors = run(problem, data, start)
        except (ValueError, pm.exceptions.SamplingError):
            estimates, errors = np.nan, None
        seconds = time.perf_counter() - started
    error_digits = 0 if errors is None else digits(errors, problem["std_error"])
    return seconds, digits(estimates, problem["estimate"]), error_digits


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    results = {name: [] for name in CONTENDERS}
    with warnings.catch_warnings(action="ignore"):
        for name, problem in nist_problems("nonlinear").items():
            data = nist_data(name, problem)
            for start in (problem["start1"], problem["start2"]):
                for contender, run in CONTENDERS.items():
                    results[contender].append(timed(run, problem, data, start))
    if not results["lmfit"]:
        print("NIST's files are not in ../shared/reference; see docs/development.md.")
        return
    columns = ("median time", "speed against find_MAP", "runs to 4 digits", "to 8", "errors to 6")
    heading("NIST nonlinear regression, 54 runs", "", *columns)
    baseline = median(run[0] for run in results["find_MAP, cache warm"])
    for name, runs in results.items():
        seconds, estimates, errors = np.array(runs).T
        counts = ((estimates >= 4).sum(), (estimates >= 8).sum(), (errors >= 6).sum())
        row(name, milliseconds(median(seconds)), f"{baseline / median(seconds):.1f}×", *counts)
