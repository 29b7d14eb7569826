"""Covariance, standard errors, and the Wald tests and intervals that follow from them."""

import numpy as np
import pandas as pd
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.scale import with_factor


def require_probability(ci_prob: float) -> None:
    if not isinstance(ci_prob, float) or not 0 < ci_prob < 1:
        raise ArgumentError(f"ci_prob must lie between 0 and 1, as 0.95 does, not {ci_prob!r}.")


def covariance_root(estimate: Estimate) -> Array:
    """A root of the natural values' covariance, with NaN rows for those that have no error."""
    if estimate.spread is None:
        return np.full((len(estimate.values), 1), np.nan)
    root = estimate.problem.coordinates.carry(estimate.point, estimate.spread)
    root = root if root.size else np.zeros((len(root), 1))
    return np.where(estimate.has_error[:, None], root, np.nan)


def standard_errors(estimate: Estimate) -> Array:
    return np.asarray(np.linalg.norm(covariance_root(estimate), axis=1))


def quantile(df: float, ci_prob: float) -> float:
    """The two-sided critical value of t, or of the normal distribution if ``df`` is infinite."""
    tail = (1 - ci_prob) / 2
    return float(-special.ndtri(tail) if np.isinf(df) else -special.stdtrit(df, tail))


def wald_interval(estimate: Estimate, errors: Array, ci_prob: float) -> Array:
    """Lower and upper ends (rows), cut at the support."""
    problem, values = estimate.problem, estimate.values
    reach = np.outer([-1, 1], quantile(estimate.df, ci_prob) * errors)
    scales = problem.own_scales
    with np.errstate(all="ignore"):
        ends = np.select(
            [(scales == "log") & (values > 0), scales == "logit"],
            [
                values * np.exp(reach / values),
                special.expit(special.logit(values) + reach / (values * (1 - values))),
            ],
            values + reach,
        )
    scale, residual = estimate.target.one_scale, estimate.residual
    if scale is not None and residual is not None and residual.sum_of_squares and residual.df > 0:
        coordinates, tail = problem.coordinates, (1 - ci_prob) / 2
        factors = np.sqrt(residual.sum_of_squares / special.chdtri(residual.df, [tail, 1 - tail]))
        exact = [
            coordinates.natural(with_factor(scale, coordinates.box, estimate.point, f))
            for f in factors
        ]
        own = (estimate.gradients[:, scale.coordinate] != 0) & ~np.isnan(errors)
        ends[:, own] = np.sort(exact, axis=0)[:, own]
    return problem.coordinates.support.clip(ends)


def wald_table(estimate: Estimate, ci_prob: float) -> pd.DataFrame:
    """Each parameter's estimate, error, test of zero and interval."""
    require_probability(ci_prob)
    problem, values, errors = estimate.problem, estimate.values, standard_errors(estimate)
    zero_possible = problem.coordinates.support.inside(np.zeros_like(values)) & (
        problem.own_scales == ""
    )
    with np.errstate(all="ignore"):
        statistic = np.where(zero_possible & (errors > 0), values / errors, np.nan)
    lower_tail = (
        special.ndtr(-np.abs(statistic))
        if np.isinf(estimate.df)
        else special.stdtr(estimate.df, -np.abs(statistic))
    )
    low, high = wald_interval(estimate, errors, ci_prob)
    columns = {
        "estimate": values,
        "std_error": errors,
        "statistic": statistic,
        "p_value": 2 * lower_tail,
        "conf_low": low,
        "conf_high": high,
    }
    return pd.DataFrame(columns, index=problem.parameters.labels)


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """A table of exp(θ): odds ratios, for the logit link. The tests are unchanged."""
    table = table.copy()
    with np.errstate(over="ignore"):
        for column in table.columns.intersection(["estimate", "conf_low", "conf_high"]):
            table[column] = np.exp(table[column])
    if "std_error" in table:
        table["std_error"] *= table["estimate"]
    return table
