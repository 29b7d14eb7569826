"""Reference problems, shared by the tests and the benchmarks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import pm_mle as mle

ROOT = Path(__file__).parent.parent
# NIST's files are not part of this repository; docs/development.md says where they go.
NIST = ROOT.parent / "shared" / "reference"
R_ANSWERS = json.loads((ROOT / "tests" / "data" / "expected.json").read_text())


def table(name):
    (path,) = ROOT.glob(f"[mt]*/data/{name}.csv")
    return pd.read_csv(path)


def nist_problems(kind):
    path = NIST / f"nist_{kind}" / "problems.json"
    return json.loads(path.read_text()) if path.exists() else {}


def nist_data(name, problem):
    values = np.loadtxt(NIST / "nist_nonlinear" / f"{name}.dat", skiprows=60)
    return dict(zip(problem["columns"], values.T, strict=True))


def nist_model(problem, data, start):
    params = {f"b{index}": value for index, value in enumerate(start, 1)}
    return mle.gaussian(f"{problem['response']} ~ {problem['mean']}", data, params=params)


def digits(found, certified):
    """Correct digits of the worst value; absolute ones where the certified value is zero."""
    found, certified = np.asarray(found, dtype=float), np.asarray(certified, dtype=float)
    error = np.max(np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified)))
    return 0.0 if np.isnan(error) else float(-np.log10(max(error, 1e-16)))


def moved_nist_fits(factor, rng):
    """Each NIST run in other units and from a moved start, and whether it reached the answer."""
    for name, problem in nist_problems("nonlinear").items():
        data, mean = nist_data(name, problem), problem["mean"]
        certified = {f"b{i}": value * factor for i, value in enumerate(problem["estimate"], 1)}
        for parameter in certified:
            mean = mean.replace(parameter, f"({parameter} / {factor})")
        for start in (problem["start1"], problem["start2"]):
            moved = factor * np.array(start) * rng.uniform(0.93, 1.07, len(start))
            fit = mle.fit(nist_model(problem | {"mean": mean}, data, moved))
            # Lanczos1's likelihood is itself good to only about 0.1.
            slack = 0.5 if name == "Lanczos1" else 1e-6
            yield (
                fit,
                fit.loglik >= fit.loglik_at(certified | {"sigma": fit.point["sigma"]}) - slack,
            )
