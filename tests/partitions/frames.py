"""Tables cut into awkward partitions, and the comparison of two fits."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.special import expit

from tests.support import kinds

ROWS = 9_000
# Uneven partitions, of which one is empty, one has a single row, and one has no complete row.
CUTS = [0, 5_000, 5_000, 5_001, 5_031, 8_200, ROWS]


def simulated(seed=0):
    """Rows sorted by a factor whose last level is rare, with an uncentred covariate and gaps."""
    rng = np.random.default_rng(seed)
    g = np.sort(rng.choice(["a", "b", "c"], ROWS)).astype(object)
    g[-12:] = "rare"
    x, z, w = rng.normal(size=ROWS), rng.normal(50, 2, ROWS), rng.uniform(0.5, 3, ROWS)
    w[CUTS[4] : CUTS[5]] = 2
    eta = 0.3 + 0.7 * x - 0.2 * (z - 50) + 0.5 * (g == "b")
    t, trials = np.sort(rng.uniform(0.1, 5, ROWS)), rng.integers(1, 9, ROWS)
    table = pd.DataFrame(
        {
            "x": x,
            "z": z,
            "w": w,
            "t": t,
            "g": g,
            "trials": trials,
            "site": rng.integers(0, 40, ROWS),
            "y": eta + rng.normal(size=ROWS) / np.sqrt(w),
            "event": (rng.random(ROWS) < expit(eta)) * 1,
            "hits": rng.binomial(trials, expit(eta)),
            "rate": 4 * t / (1.5 + t) + rng.normal(0, 0.3, ROWS),
            "count": rng.negative_binomial(3, 3 / (3 + np.exp(0.5 + 0.4 * x))),
        }
    )
    table.loc[CUTS[3] : CUTS[4] - 1, ["x", "t"]] = np.nan
    table.loc[[3, 8_500], "z"] = np.nan
    return table


def cut(table, cuts=CUTS):
    pieces = [table.iloc[first:last] for first, last in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    return dd.from_delayed(list(map(dask.delayed, pieces)), meta=table.iloc[:0])


def assert_same(found, expected, rtol=1e-8):
    """To 8 digits, against the fit in memory, which other tests hold to R and NIST."""
    assert kinds(found) == kinds(expected)
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=rtol, atol=1e-12)
    for name in ("loglik", "aic", "bic", "loss", "nobs", "n_params"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol, 1e-12)
