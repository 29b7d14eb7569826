"""Covariance, standard errors, and the Wald tests and intervals that follow from them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.inference.approximation import Approximation, Fitted, approximate, replicated
from pm_mle.inference.approximation import covariance_root as covariance_root
from pm_mle.inference.sigma import sigma_points as sigma_points


def require_probability(ci_prob: float) -> None:
    if not isinstance(ci_prob, float) or not 0 < ci_prob < 1:
        raise ArgumentError(f"ci_prob must lie between 0 and 1, as 0.95 does, not {ci_prob!r}.")


def standard_errors(estimate: Fitted) -> Array:
    return np.asarray(np.linalg.norm(covariance_root(estimate), axis=1))


def quantile(estimate: Fitted, ci_prob: float) -> float:
    """The two-sided critical value of t or z. An exact fit has none, though its errors are zero."""
    tail, df = (1 - ci_prob) / 2, estimate.df if estimate.dispersion else np.nan
    return float(-special.ndtri(tail) if np.isinf(df) else -special.stdtrit(df, tail))


def wald_interval(estimate: Approximation, errors: Array, ci_prob: float) -> Array:
    """Lower and upper ends (rows), cut at the support."""
    values, scales = estimate.values, estimate.own_scales
    reach = np.outer([-1, 1], quantile(estimate, ci_prob) * errors)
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
        errors = np.linalg.norm(gradients @ estimate.spread, axis=1)
        determined = estimate.determines(gradients, tolerance) & replicated(estimate, gradients)
    # A function of nothing but values on their bounds has no error, rather than one of zero.
    held = (errors == 0) & gradients.any(axis=1) & (estimate.dispersion > 0)
    return np.where(determined & ~held, errors, np.nan)


def p_values(estimate: Fitted, statistics: Array) -> Array:
    """Two-sided, by t or z."""
    far, df = -np.abs(statistics), estimate.df
    return np.asarray(2 * (special.ndtr(far) if np.isinf(df) else special.stdtr(df, far)))


def delta_table(
    estimate: Fitted,
    values: Array,
    errors: Array,
    labels: Sequence[str],
    ci_prob: float,
    null: Array | float = 0.0,
) -> pd.DataFrame:
    """Values with their errors, tests of a null value and symmetric intervals."""
    require_probability(ci_prob)
    with np.errstate(all="ignore"):
        statistic = np.where(errors > 0, (values - null) / errors, np.nan)
        margin = quantile(estimate, ci_prob) * errors
    columns = {
        "estimate": values,
        "std_error": errors,
        "statistic": statistic,
        "p_value": p_values(estimate, statistic),
        "conf_low": values - margin,
        "conf_high": values + margin,
    }
    return pd.DataFrame(columns, list(labels))


def wald_table(fitted: Fitted, ci_prob: float) -> pd.DataFrame:
    """Each parameter's estimate, error, test of zero and interval."""
    estimate = approximate(fitted)
    values, errors = estimate.values, standard_errors(estimate)
    table = delta_table(estimate, values, errors, estimate.parameters.labels, ci_prob)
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
