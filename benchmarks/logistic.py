"""Logistic regression over kinds of table: mild or strong effects, stored by row or by column."""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.large import by_formula, by_hand, glum, scikit_learn, statsmodels
from benchmarks.versus import table, versus

SHAPES = ((100_000, 20), (1_000_000, 20), (80_000, 240))
# The standard deviation of the predictor. With mild effects, Newton's method needs few steps.
EFFECTS = {"mild": 0.5, "strong": 3.0}


def simulate(rows, columns, spread, order):
    """A table in which every third column is binary."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(rows, columns))
    x[:, ::3] = x[:, ::3] > 0.5
    eta = (x - x.mean(axis=0)) @ rng.normal(size=columns)
    y = 1 * (spread * eta / eta.std() - 0.3 + rng.logistic(size=rows) > 0)
    x = np.asarray(x, order=order)
    return x, y, pd.DataFrame(x, copy=False).add_prefix("x").assign(y=y)


def main():
    warnings.simplefilter("ignore")
    table("Logistic regression: by formula, and hand-written")
    for (rows, columns), (effects, spread), order in product(SHAPES, EFFECTS.items(), "CF"):
        x, y, data = simulate(rows, columns, spread, order)
        ours = {"formula": partial(by_formula, True, data), "hand": partial(by_hand, True, data)}
        peers = {
            "scikit-learn": partial(scikit_learn, x, y),
            "glum": partial(glum, x, y),
            "statsmodels": partial(statsmodels, sm.Logit, sm.add_constant(x), y, disp=0),
        }
        work = f"{rows:,} × {columns}, {effects}, {order}-ordered"
        versus(work, ours, peers, rounds=3 if x.size > 5e6 else 9)
