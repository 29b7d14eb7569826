"""Random effects against mixedlm-rs, GPBoost and lme4, which is timed inside R."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import gpboost
import mixedlm_rs
import numpy as np
import pandas as pd

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row

COLUMNS = ["x0", "x1", "x2", "x3"]
FIXED = f"y ~ {' + '.join(COLUMNS)}"
SLEEP = "Reaction ~ Days + (Days | Subject)"
# R fits once for each line that it reads, so that it can take turns with us. As in `race`,
# the collection of garbage is not timed.
SCRIPT = """
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
data <- read.csv(given[1])
run <- function() {
  fit <- lmer(as.formula(given[2]), data, REML = FALSE)
  vcov(fit)
  if (given[3] != "0") suppressWarnings(bootMer(fit, fixef, as.integer(given[3])))
  fit
}
requests <- file("stdin", "r")
while (length(readLines(requests, 1))) {
  started <- Sys.time()
  fit <- run()
  seconds <- as.numeric(Sys.time() - started, units = "secs")
  gc()
  writeLines(sprintf("%.12g %.12g", seconds, logLik(fit)))
  flush(stdout())
}
"""


def r(script, *arguments):
    line = script.strip().replace("{\n", "{").replace("\n", ";")
    command = ["Rscript", "-e", line, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def simulate(family, rows):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(rows, 4)), rng.integers(rows // 50, size=rows)
    effects = rng.normal(0, [0.8, 0.3], (rows // 50, 2))[group]
    eta = 0.3 + x @ [0.5, -0.4, 0.2, 0] + effects[:, 0] + effects[:, 1] * x[:, 0]
    y = {
        "gaussian": lambda: eta + rng.normal(size=rows),
        "bernoulli": lambda: 1 * (eta + rng.logistic(size=rows) > 0),
        "poisson": lambda: rng.poisson(np.exp(eta)),
    }[family]()
    return pd.DataFrame(x, columns=COLUMNS).assign(g=group, y=y)


def ours(formula, data, family="gaussian", refits=0, **options):
    fit = mle.fit(mle.regression(formula, data, family=family), **options)
    if refits:
        fit.bootstrap(refits, random_seed=0)
    return fit.std_errors, fit.loglik


def by_mixedlm(data, effects):
    fit = mixedlm_rs.mixedlm(FIXED, data, groups="g", re_formula=f"~{effects}").fit(reml=False)
    return fit.bse_fe, fit.llf


def by_gpboost(data, family):
    model = gpboost.GPModel(
        group_data=data.g, likelihood=family.replace("bernoulli", "bernoulli_logit")
    )
    model.fit(data.y, np.c_[np.ones(len(data)), data[COLUMNS]])
    return model.get_coef(std_err=True), -model.get_current_neg_log_likelihood()


def show(work, own, peer, other, gap):
    cells = milliseconds(own), f"{peer} {milliseconds(other)}", f"{other / own:.1f}×"
    row(work.replace("|", "\\|"), *cells, f"{gap:+.0e}")


def against(peer, run, rounds, works):
    times, results = race({peer: run, **works}, rounds)
    for work in works:
        show(work, times[work], peer, times[peer], results[work][1] - results[peer][1])


def against_lme4(work, formula, data, rounds, refits=0):
    answers = []

    def ask(process):
        print(file=process.stdin, flush=True)
        answers.append([float(word) for word in process.stdout.readline().split()])

    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"), index=False)
        with r(SCRIPT, path, formula, refits) as process:
            own = partial(ours, formula, data, refits=refits)
            times, results = race({"lme4": partial(ask, process), work: own}, rounds)
    seconds, loglik = np.median(answers[1:], axis=0)
    show(work, times[work], "lme4", seconds, results[work][1] - loglik)


def main():
    heading("Random effects", "work", "pm_mle", "peer", "ratio", "log-likelihood above the peer's")
    for rows in (100_000, 1_000_000):
        data = simulate("gaussian", rows)
        for effects in ("1", "x0"):
            own = partial(ours, f"{FIXED} + ({effects} | g)", data)
            work = f"Gaussian, `({effects} | g)`, {rows:,} rows"
            against("mixedlm-rs", partial(by_mixedlm, data, effects), 5, {work: own})
    for family in ("bernoulli", "poisson"):
        data = simulate(family, 100_000)
        own, work = partial(ours, f"{FIXED} + (1 | g)", data, family), f"{family}, 100,000 rows"
        works = {f"{work}, by Laplace": partial(own, quadrature_points=1), work: own}
        against("GPBoost", partial(by_gpboost, data, family), 3, works)
    if not shutil.which("Rscript"):
        print("The rest needs R with lme4; see docs/development.md.")
        return
    trials = pd.read_csv(Path(__file__).parents[1] / "models/data/sleepstudy.csv")
    against_lme4("sleepstudy", SLEEP, trials, 25)
    against_lme4("the same, with 200 bootstrap refits", SLEEP, trials, 1, refits=200)
    with r("write.csv(lme4::InstEval)") as process:
        ratings = pd.read_csv(process.stdout, index_col=0)
    crossed = "y ~ service + (1 | s) + (1 | d) + (1 | dept)"
    against_lme4("InstEval: crossed, 73,421 rows", crossed, ratings, 1)
