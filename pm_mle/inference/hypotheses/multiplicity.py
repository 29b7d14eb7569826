"""Tests and intervals that hold their level over a whole set of comparisons."""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root

from pm_mle.core.arrays import Array
from pm_mle.inference.approximation import Fitted
from pm_mle.inference.wald import quantiles

# A range this wide has a chance of about 1e-270. Beyond so many degrees of freedom, σ is known.
_WIDEST, _KNOWN = 50.0, 1e9
_NODES, _BATCH = 800, 1000


def adjusted(
    fitted: Fitted, table: pd.DataFrame, sets: Array, pairs: Array, adjust: str, ci_prob: float
) -> pd.DataFrame:
    """Wald's table with p-values and intervals that hold within each of some sets of its rows.

    A set has a row for each of the ``pairs`` of levels. Holm's tests have Bonferroni's intervals.
    """
    df = table["df"].fillna(np.inf).to_numpy() if "df" in table else np.full(len(table), fitted.df)
    p_values, critical = table["p_value"].to_numpy(copy=True), np.full(len(table), np.nan)
    for members in sets:
        tested = ~np.isnan(p_values[members])
        if not len(rows := members[tested]):
            continue
        if adjust == "holm":
            p_values[rows] = holm(p_values[rows])
            critical[rows] = quantiles(fitted, 1 - (1 - ci_prob) / len(rows), df[rows])
        else:
            count = len(np.unique(pairs[tested]))
            p_values[rows] = tukey_tail(table["statistic"].to_numpy()[rows], count, df[rows])
            critical[rows] = tukey_quantiles(ci_prob, count, df[rows])
    centres, margins = table["estimate"], critical * table["std_error"]
    return table.assign(p_value=p_values, conf_low=centres - margins, conf_high=centres + margins)


def holm(p_values: Array) -> Array:
    """Holm's (1979) step-down adjustment."""
    order, found = np.argsort(p_values), np.empty(len(p_values))
    found[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(found, 1)


@lru_cache(maxsize=8)
def _log_range_tail(count: int) -> CubicSpline:
    """Log P(R > w) for the range R of k standard normals, whose largest is z.

    P(R > w) = k ∫ φ(z) Φ(z)^(k-1) [1 - (1 - Φ(z - w) / Φ(z))^(k-1)] dz
    """
    widths, z = np.linspace(0, _WIDEST, 1001), np.arange(-9, _WIDEST / 2 + 9, 0.1)
    below = special.ndtr(z)
    with np.errstate(divide="ignore"):
        outside = -np.expm1((count - 1) * np.log1p(-special.ndtr(z - widths[:, None]) / below))
    density = np.exp(-(z**2) / 2) * below ** (count - 1)
    return CubicSpline(widths, np.log(outside @ density / density.sum()))


def tukey_tail(statistics: Array, count: int, df: Array) -> Array:
    """The chance that the largest |t| among all pairs of ``count`` equal means exceeds each.

    That is P(R > √2 |t| s), averaged over u = log s, whose density is ∝ exp(ν (u - e^(2u) / 2)).
    SciPy's studentized_range takes milliseconds for each value, and has no digits below 1e-11.
    """
    ranges, df = np.broadcast_arrays(np.sqrt(2) * np.abs(statistics), np.minimum(df, _KNOWN))
    log_tail, found = _log_range_tail(count), np.empty(len(ranges))
    for start in range(0, len(ranges), _BATCH):
        q, nu = ranges[start : start + _BATCH], df[start : start + _BATCH]
        # The integrand peaks between this and zero, and falls slowly on the left if ν is small.
        peak, width = -np.log1p(q**2 / (2 * nu)) / 2, 1 / np.sqrt(2 * nu)
        u = np.linspace(peak - 30 * np.maximum(width, 1 / nu), np.minimum(9 * width, 5), _NODES)
        density = np.exp(nu * (u - np.expm1(2 * u) / 2))
        w = q * np.exp(u)
        tails = np.where(w > _WIDEST, 0, np.exp(log_tail(np.minimum(w, _WIDEST))))
        found[start : start + _BATCH] = (density * tails).sum(axis=0) / density.sum(axis=0)
    return np.minimum(found, 1)


def tukey_quantiles(ci_prob: float, count: int, df: Array) -> Array:
    """The |t| that all pairs stay within, with this chance."""
    distinct, places = np.unique(np.minimum(df, _KNOWN), return_inverse=True)
    # It lies between the critical value of one pair and Bonferroni's.
    low, high = (-special.stdtrit(distinct, (1 - ci_prob) / n) for n in (2, count * (count - 1)))
    found = find_root(
        lambda t, nu: np.log(tukey_tail(t, count, nu) / (1 - ci_prob)),
        (0.99 * low, 1.01 * high),
        args=(distinct,),
        tolerances={"xrtol": 1e-10},
    )
    return np.asarray(np.where(found.success, found.x, np.nan)[places])
