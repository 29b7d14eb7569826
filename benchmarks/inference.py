"""Profile intervals against lmfit, and the bootstrap against a loop over statsmodels."""

import warnings

import numpy as np
import statsmodels.api as sm
from scipy.special import expit

import pm_mle as mle
from benchmarks.timing import heading, milliseconds, race, row


def bootstraps(rows=500, columns=6, draws=1000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = (rng.random(rows) < expit(x @ rng.normal(0, 0.5, columns))) * 1
    named, design = {f"x{i}": column for i, column in enumerate(x.T)}, sm.add_constant(x)
    fit = mle.fit(mle.bernoulli(f"y ~ {' + '.join(named)}", named | {"y": y}))
    peer = sm.Logit(y, design).fit(disp=0)
    fitted = peer.predict()

    def replicate(kind):
        if kind == "parametric":
            return (rng.random(rows) < fitted) * 1, design
        chosen = rng.integers(rows, size=rows)
        return y[chosen], design[chosen]

    def loop(kind):
        # It starts each refit at the estimate, as pm_mle does.
        refits = [sm.Logit(*replicate(kind)).fit(peer.params, disp=0).params for _ in range(draws)]
        return np.std(refits, axis=0)

    title = f"{draws:,} bootstrap refits of a {rows} × {columns} logistic model"
    heading(title, "", "pm_mle", "statsmodels loop", "speed", "largest gap in the errors")
    for kind in ("parametric", "case"):
        times, results = race(
            {
                "ours": lambda k=kind: fit.bootstrap(draws, kind=k).std_errors,
                "peer": lambda k=kind: loop(k),
            },
            rounds=5,
        )
        gap = np.abs(results["ours"] / results["peer"] - 1).max()
        speed = f"{times['peer'] / times['ours']:.1f}×"
        row(kind, milliseconds(times["ours"]), milliseconds(times["peer"]), speed, f"{gap:.0%}")


def main():
    with warnings.catch_warnings(action="ignore"):
        bootstraps()
