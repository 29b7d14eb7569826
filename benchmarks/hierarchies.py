"""Random effects against lme4, which is timed inside R with its data already read."""

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import pm_mle as mle
from benchmarks.timing import heading, race, row
from benchmarks.versus import peak_megabytes

FIXED = "y ~ x0 + x1 + x2 + x3"
SCRIPT = """
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
data <- read.csv(given[1])
model <- as.formula(given[2])
run <- function() {
  binary <- given[3] == "bernoulli"
  fit <- if (binary) glmer(model, data, binomial) else lmer(model, data, REML = FALSE)
  vcov(fit)
  fit
}
seconds <- numeric(as.integer(given[4]))
for (round in seq_along(seconds)) seconds[round] <- system.time(fit <- run())[["elapsed"]]
cat(sprintf("%.12g", c(min(seconds), logLik(fit))))
"""


def r(script, *arguments):
    command = [
        "Rscript",
        "-e",
        script.strip().replace("{\n", "{").replace("\n", ";"),
        *map(str, arguments),
    ]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def simulate(family, rows, groups):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(rows, 4)), rng.integers(groups, size=rows)
    effects = rng.normal(0, [0.8, 0.3], (groups, 2))[group]
    eta = 0.3 + x @ [0.5, -0.4, 0.2, 0] + effects[:, 0] + effects[:, 1] * x[:, 0]
    binary = family == "bernoulli"
    y = 1 * (eta + rng.logistic(size=rows) > 0) if binary else eta + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(g=group, y=y)


def compare(work, family, formula, data, rounds):
    def ours():
        fit = mle.fit(getattr(mle, family)(formula, data))
        return fit.std_errors, fit.loglik

    times, results = race({"ours": ours}, max(rounds, 2))
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"), index=False)
        seconds, loglik = map(float, r(SCRIPT, path, formula, family, rounds).split())
    cells = f"{times['ours']:.3g} s", f"{seconds:.3g} s", f"{seconds / times['ours']:.1f}×"
    row(work, *cells, f"{results['ours'][1] - loglik:+.1e}", f"{peak_megabytes(ours)} MB")


def main():
    if not shutil.which("Rscript"):
        print("This needs R with lme4; see docs/development.md.")
        return
    columns = ("pm_mle", "lme4", "ratio", "log-likelihood above lme4's", "peak memory")
    heading("Random effects, with 5 coefficients", "work", *columns)
    for family, terms, rows, rounds in (
        ("gaussian", "(1 | g)", 100_000, 5),
        ("gaussian", "(x0 | g)", 100_000, 3),
        ("bernoulli", "(1 | g)", 100_000, 1),
        ("gaussian", "(1 | g)", 1_000_000, 1),
        ("bernoulli", "(1 | g)", 1_000_000, 1),
    ):
        work = f"{family}, `{terms}`, {rows:,} rows in {rows // 50:,} groups".replace("|", "\\|")
        compare(work, family, f"{FIXED} + {terms}", simulate(family, rows, rows // 50), rounds)
    ratings = pd.read_csv(io.StringIO(r("write.csv(lme4::InstEval)")), index_col=0)
    crossed = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
    compare("InstEval: crossed, 73,421 rows", "gaussian", crossed, ratings, 1)
