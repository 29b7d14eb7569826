"""Covariance, standard errors, and the Wald tests and intervals that follow from them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.core.structured import row_norms
from pm_mle.inference.approximation import Approximation, Fitted, approximate, replicated
from pm_mle.inference.approximation import covariance_root as covariance_root
from pm_mle.inference.sigma import sigma_points as sigma_points

# Fewer degrees of freedom than this mean that the data say nothing of a variance.
_NO_DEGREES = 1e-2


def require_probability(ci_prob: float) -> None:
    if not isinstance(ci_prob, float) or not 0 < ci_prob < 1:
        raise ArgumentError(f"ci_prob must lie between 0 and 1, as 0.95 does, not {ci_prob!r}.")


def standard_errors(estimate: Fitted) -> Array:
    return row_norms(covariance_root(estimate))


def degrees(fitted: Fitted, roots: Array) -> Array:
    """The degrees of freedom of some functions, given as their gradients times the spread.

    By Satterthwaite's rule, an estimated variance v has 2v² / Var(v) of them.
    """
    if (changes := fitted.changes) is None:
        return np.full(len(roots), float(fitted.df))
    own = roots[:, : changes.shape[1]]
    with np.errstate(all="ignore"):
        wobbles = np.square([np.vecdot(own @ change, own) for change in changes]).sum(axis=0)
        found = 2 * np.vecdot(roots, roots) ** 2 / wobbles
    return np.where(found > _NO_DEGREES, found, np.nan)


def delta_degrees(fitted: Fitted, gradients: Array) -> Array | None:
    """The same from the gradients; None unless each function has its own."""
    if fitted.changes is None or fitted.spread is None:
        return None
    return degrees(fitted, gradients @ fitted.spread)


def quantile(estimate: Fitted, ci_prob: float) -> float:
    """The two-sided critical value of t or z. An exact fit has none, though its errors are zero."""
    return float(quantiles(estimate, ci_prob))


def quantiles(estimate: Fitted, ci_prob: float, df: Array | None = None) -> Array:
    """The same, for some degrees of freedom in the place of the fit's."""
    tail, own = (1 - ci_prob) / 2, estimate.df if df is None else df
    own = own if estimate.dispersion else np.nan
    return np.asarray(-np.where(np.isinf(own), special.ndtri(tail), special.stdtrit(own, tail)))


def wald_interval(estimate: Approximation, errors: Array, ci_prob: float) -> Array:
    """Lower and upper ends (rows), cut at the support."""
    values, scales = estimate.values, estimate.own_scales
    reach = np.outer(
        [-1, 1], quantiles(estimate, ci_prob, degrees(estimate, estimate.root)) * errors
    )
    centres = values if estimate.centres is None else estimate.centres
    with np.errstate(all="ignore"):
        ends = np.select(
            [(scales == "log") & (values > 0), scales == "logit"],
            [
                centres * np.exp(reach / values),
                special.expit(special.logit(values) + reach / (values * (1 - values))),
            ],
            centres + reach,
        )
    if estimate.sigma is not None:
        ends[:, estimate.sigma.places] = np.sort(estimate.sigma.ends(ci_prob), axis=0)
    return estimate.support.clip(ends)


def delta_errors(estimate: Fitted, gradients: Array, tolerance: float = 0.0) -> Array:
    """Standard errors of functions, given as rows of gradients; NaN for those not determined."""
    if estimate.spread is None:
        return np.full(len(gradients), np.nan)
    with np.errstate(all="ignore"):
        errors = row_norms(gradients @ estimate.spread)
        determined = estimate.determines(gradients, tolerance) & replicated(estimate, gradients)
    # A function of nothing but values on their bounds has no error, rather than one of zero.
    held = (errors == 0) & gradients.any(axis=1) & (estimate.dispersion > 0)
    return np.where(determined & ~held, errors, np.nan)


def p_values(estimate: Fitted, statistics: Array, df: Array | None = None) -> Array:
    """Two-sided, by t or z."""
    far, own = -np.abs(statistics), estimate.df if df is None else df
    return np.asarray(2 * np.where(np.isinf(own), special.ndtr(far), special.stdtr(own, far)))


def delta_table(
    estimate: Fitted,
    values: Array,
    errors: Array,
    labels: Sequence[str],
    ci_prob: float,
    null: Array | float = 0.0,
    df: Array | None = None,
) -> pd.DataFrame:
    """Values with their errors, tests of a null value and symmetric intervals.

    If each has its own ``df``, those are the last column.
    """
    require_probability(ci_prob)
    with np.errstate(all="ignore"):
        statistic = np.where(errors > 0, (values - null) / errors, np.nan)
        margin = quantiles(estimate, ci_prob, df) * errors
    columns = {
        "estimate": values,
        "std_error": errors,
        "statistic": statistic,
        "p_value": p_values(estimate, statistic, df),
        "conf_low": values - margin,
        "conf_high": values + margin,
    }
    if df is not None:
        columns["df"] = np.where(np.isfinite(df) & (errors > 0), df, np.nan)
    return pd.DataFrame(columns, list(labels))


def wald_table(fitted: Fitted, ci_prob: float) -> pd.DataFrame:
    """Each parameter's estimate, error, test of zero and interval."""
    estimate = approximate(fitted)
    values, errors = estimate.values, standard_errors(estimate)
    df = None if estimate.changes is None else degrees(estimate, estimate.root)
    table = delta_table(estimate, values, errors, estimate.parameters.labels, ci_prob, df=df)
    zero_possible = estimate.support.inside(np.zeros_like(values)) & (estimate.own_scales == "")
    table.loc[~zero_possible, ["statistic", "p_value"]] = np.nan
    table["conf_low"], table["conf_high"] = wald_interval(estimate, errors, ci_prob)
    return table


def exponentiated(table: pd.DataFrame, chosen: Array | bool = True) -> pd.DataFrame:
    """A table with exp(θ) in some rows: odds ratios, for the logit link. Tests are unchanged."""
    table = table.copy()
    with np.errstate(over="ignore"):
        for column in ("estimate", "conf_low", "conf_high"):
            table[column] = np.where(chosen, np.exp(table[column]), table[column])
    table["std_error"] *= np.where(chosen, table["estimate"], 1)
    return table
