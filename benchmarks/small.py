"""Small fits, where set-up is most of the time: formulas, refits, and the whole command."""

import subprocess
import sys
import tempfile
import warnings
from itertools import cycle
from pathlib import Path

import lmfit
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import pm_mle as mle
from benchmarks.large import frame
from benchmarks.nist import lmfit_leastsq
from benchmarks.textbook_curves import TUNED, UNTUNED, evaluator
from benchmarks.textbook_curves import problem as textbook_problem
from benchmarks.timing import heading, milliseconds, race, row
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


def textbook_refit(kind, rng, same_length):
    """Both times for a refit to new rows, from starts that are about 5% off."""
    data, truth = textbook_problem(kind, rng)
    start = {name: value * rng.normal(1, 0.05) for name, value in truth.items()}
    model, f = mle.gaussian(f"y ~ {kind[0]}", data, params=start), evaluator(kind[0])
    whole = pd.DataFrame(data)
    tables = [whole.drop(index=[1]), whole.drop(index=[2] if same_length else [2, 3])]
    for_ours, for_peer = cycle(tables), cycle([(t.x.to_numpy(), t.y.to_numpy()) for t in tables])

    def peer():
        x, y = next(for_peer)
        return lmfit.minimize(lambda b: f(x, b.valuesdict()) - y, lmfit.create_params(**start))

    runs = {"ours": lambda: outcome(mle.fit(model, data=next(for_ours))), "peer": peer}
    return list(race(runs, 15, rest=False)[0].values())


def textbook():
    kinds = [*TUNED.values(), *UNTUNED.values()]
    columns = "pm_mle", "lmfit", "median ratio", "quartiles", "range"
    heading(f"Refits of {len(kinds)} textbook curves", "new rows", *columns)
    for name, same_length in (("as many as the last", True), ("another number", False)):
        rng = np.random.default_rng(0)
        ours, peer = np.transpose([textbook_refit(kind, rng, same_length) for kind in kinds])
        least, low, middle, high, most = np.percentile(peer / ours, [0, 25, 50, 75, 100])
        times = milliseconds(np.median(ours)), milliseconds(np.median(peer))
        row(name, *times, f"{middle:.2f}×", f"{low:.2f}–{high:.2f}×", f"{least:.2f}–{most:.2f}×")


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
    for name, case in nist_problems("nonlinear").items():
        if name in ("Misra1a", "Rat43", "Thurber", "Gauss1"):
            refit(name, case)
    command()
    textbook()
