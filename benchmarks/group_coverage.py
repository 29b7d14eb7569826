"""How often a mixed model's default 95% intervals cover its true coefficients."""

import warnings

import numpy as np

import pm_mle as mle
from benchmarks.timing import heading, row


def pairs(rng):
    pair, x = np.divmod(np.arange(20), 2)
    y = 0.5 * x + rng.normal(size=10)[pair] + rng.normal(size=20)
    return mle.gaussian("y ~ x + (1 | pair)", {"y": y, "x": x, "pair": pair}), {"x": 0.5}


def clusters(rng):
    group = np.repeat(np.arange(8), [3, 5, 8, 12, 15, 20, 30, 50])
    treated, x = group % 2, rng.normal(size=len(group))
    y = 0.5 * treated + 0.3 * x + rng.normal(0, 0.7, 8)[group] + rng.normal(size=len(group))
    data = {"y": y, "treated": treated, "x": x, "g": group}
    return mle.gaussian("y ~ treated + x + (1 | g)", data), {"treated": 0.5, "x": 0.3}


def split_plot(rng):
    block, whole, part = np.indices((6, 2, 4)).reshape(3, -1)
    effects = rng.normal(size=6)[block] + rng.normal(0, 0.8, 12)[2 * block + whole]
    y = 0.5 * whole + 0.2 * part + effects + rng.normal(size=48)
    data = {"y": y, "whole": whole, "part": part, "block": block}
    model = mle.gaussian("y ~ whole + part + (1 | block/whole)", data)
    return model, {"whole": 0.5, "part": 0.2}


def binary_pairs(rng, sites=0):
    pair, x = np.divmod(np.arange(400), 2)
    eta, terms = -1 + x + rng.normal(0, 2.5, 200)[pair], "y ~ x + (1 | pair)"
    data = {"x": x, "pair": pair}
    if sites:
        data["site"] = rng.integers(sites, size=400)
        eta, terms = eta + rng.normal(0, 0.5, sites)[data["site"]], terms + " + (1 | site)"
    data["y"] = eta + rng.logistic(size=400) > 0
    return mle.bernoulli(terms, data), {"Intercept": -1, "x": 1}


STUDIES = {
    "10 pairs": (pairs, 2000),
    "8 clusters of 3 to 50 rows": (clusters, 2000),
    "a split plot in 6 blocks": (split_plot, 1000),
    "200 binary pairs, SD 2.5": (binary_pairs, 500),
    "the same, crossed with 8 sites": (lambda rng: binary_pairs(rng, 8), 150),
}


def main():
    heading("Coverage of a mixed model's 95% intervals", "design", "simulations", "coefficients")
    for title, (study, count) in STUDIES.items():
        rng, hits = np.random.default_rng(0), []
        for _ in range(count):
            model, truths = study(rng)
            with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
                ends = mle.fit(model).confint(list(truths))
            # An interval that is NaN counts as a miss.
            hits.append([ends.conf_low[k] <= v <= ends.conf_high[k] for k, v in truths.items()])
        shares = zip(truths, np.mean(hits, axis=0), strict=True)
        row(title, f"{count:,}", ", ".join(f"{name} {share:.1%}" for name, share in shares))
