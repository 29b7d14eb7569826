"""A simulated table, and posteriors whose draws are known."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.testing import assert_allclose

_RNG, _ROWS = np.random.default_rng(16), 96
TABLE = pd.DataFrame(
    {
        "x": _RNG.normal(size=_ROWS),
        "t": _RNG.integers(2, size=_ROWS),
        "g": _RNG.choice(list("abc"), _ROWS),
        "h": _RNG.choice(list("uv"), _ROWS),
        "s": np.arange(_ROWS) % 8,
        "w": _RNG.integers(4, size=_ROWS),
    }
)
TABLE["y"] = 3 + TABLE.x + TABLE.t + _RNG.normal(size=_ROWS) + _RNG.normal(size=8)[TABLE.s]
TABLE["count"] = _RNG.poisson(np.exp(TABLE.y / 2)) * (_RNG.random(_ROWS) < 0.8)
TABLE["time"] = np.exp(TABLE.y / 2)
TABLE["hit"] = TABLE.y + _RNG.normal(size=_ROWS) > 3.5
TABLE["grade"] = np.digitize(TABLE.y + _RNG.normal(size=_ROWS), [2.5, 4.5])


def scattered(fit, count=60, **latent):
    """Draws within 10% of the estimates, and of latent variables of some shapes."""
    rng = np.random.default_rng(0)
    draws = {
        name: value * rng.uniform(0.9, 1.1, (count, *value.shape))
        for name, value in fit.point.items()
    }
    draws |= {name: rng.normal(size=(count, *shape)) for name, shape in latent.items()}
    variables = {
        name: (
            ("chain", "draw", *(f"{name}_{axis}" for axis in range(values.ndim - 1))),
            values.reshape(2, -1, *values.shape[1:]),
        )
        for name, values in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)}), draws


def assert_summarises(table, draws, ci_prob=0.95, rtol=1e-8):
    """``draws`` has a column for each row of the table."""
    ends = np.quantile(draws, [0.5 - ci_prob / 2, 0.5 + ci_prob / 2], axis=0)
    expected = np.column_stack([draws.mean(axis=0), draws.std(axis=0, ddof=1), *ends])
    assert_allclose(table[["mean", "sd", "cred_low", "cred_high"]], expected, rtol)
