"""Small fits, where set-up is most of the time: formulas, refits, and the whole command."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import pm_mle as mle
from benchmarks.large import frame
from benchmarks.nist import lmfit_leastsq
from benchmarks.timing import milliseconds, race, row
from benchmarks.versus import outcome, table, versus
from tests.references import nist_data, nist_model, nist_problems

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"
SCRIPT = f"""
import sys, pandas as pd, statsmodels.formula.api as smf
print(smf.logit({FORMULA!r}, pd.read_csv(sys.argv[1])).fit(disp=0).summary())
"""


def formula(work, builder, peer, **options):
    data = frame(builder is mle.bernoulli, rows=1000, columns=5)

    def other():
        fit = peer(FORMULA, data).fit(**options)
        return fit.params, fit.bse

    ours = {"formula": lambda: outcome(mle.fit(builder(FORMULA, data)))}
    versus(work, ours, {"statsmodels": other}, rounds=15)


def refit(name, problem):
    data, start = nist_data(name, problem), problem["start2"]
    model = nist_model(problem, data, start)
    data["y"] = data["y"] + np.random.default_rng(0).normal(
        0, 1e-3 * data["y"].std(), len(data["y"])
    )
    rows = pd.DataFrame(data)
    ours = {"refit": lambda: outcome(mle.fit(model, data=rows))}
    versus(f"refit of {name}", ours, {"lmfit": lambda: lmfit_leastsq(problem, data, start)}, 15)


def command():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "small.csv")
        frame(True, rows=1000, columns=5).to_csv(path, index=False)
        commands = {
            "ours": [
                Path(sys.executable).with_name("pm-mle"),
                "fit",
                path,
                FORMULA,
                "--family",
                "bernoulli",
            ],
            "peer": [sys.executable, "-c", SCRIPT, path],
        }
        runs = {
            n: lambda c=c: subprocess.run(c, check=True, capture_output=True)
            for n, c in commands.items()
        }
        ours, peer = race(runs, 5)[0].values()
    cells = milliseconds(ours), f"statsmodels {milliseconds(peer)}", f"{peer / ours:.1f}×"
    row("the command, whole process", *cells, "", "")


def main():
    warnings.simplefilter("ignore")
    table("Small fits")
    formula("linear, 1,000 × 5", mle.gaussian, smf.ols)
    formula("logistic, 1,000 × 5", mle.bernoulli, smf.logit, disp=0)
    for name, problem in nist_problems("nonlinear").items():
        if name in ("Misra1a", "Rat43", "Thurber", "Gauss1"):
            refit(name, problem)
    command()
