"""Tables of estimates with intervals by either method, for parameters and derived quantities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pm_mle.autodiff.batches import at_rows
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.approximation import Fitted
from pm_mle.inference.posterior.points import posterior_points, with_posterior
from pm_mle.inference.profile.profiler import Profiler
from pm_mle.inference.quantities import RUNAWAYS, Quantity, read_quantity, takes
from pm_mle.inference.region import WaldRegion
from pm_mle.inference.wald import (
    delta_degrees,
    delta_errors,
    delta_table,
    p_values,
    quantiles,
    wald_table,
)

_ENDS = ["conf_low", "conf_high"]


def means_profile(estimate: Fitted, method: str | None) -> bool:
    """Whether a ``method`` argument asks for the profile likelihood."""
    if method is not None:
        require_choice("method", method, ["profile", "wald", "delta"])
    return method == "profile" or (method is None and not estimate.robust)


def parameter_table(
    estimate: Fitted, chosen: Array, ci_prob: float, method: str | None
) -> pd.DataFrame:
    """The summary of some parameters. The tests are Wald's, whichever the intervals are."""
    table = wald_table(estimate, ci_prob).iloc[chosen].copy()
    if means_profile(estimate, method):
        assert isinstance(estimate, Estimate)
        own = _profiled(estimate, estimate.gradients[chosen], method)
        table.loc[own, _ENDS] = Profiler(estimate).bounds(list(chosen[own]), ci_prob)
    return table


def _profiled(estimate: Estimate, gradients: Array, method: str | None) -> Array:
    """Unless a profile is asked for, functions of a linear mixed model's coefficients keep t."""
    if method is not None or estimate.changes is None:
        return np.ones(len(gradients), dtype=bool)
    coefficients = estimate.problem.row_model.predictors[0].columns
    return np.asarray(
        np.delete(gradients, coefficients, axis=1).any(axis=1) | ~gradients.any(axis=1)
    )


def profile_intervals(estimate: Estimate, chosen: Array, ci_prob: float) -> pd.DataFrame:
    profiler = Profiler(estimate)
    labels = [profiler.labels[index] for index in chosen]
    return pd.DataFrame(profiler.bounds(list(chosen), ci_prob), labels, _ENDS)


def derived_table(
    estimate: Estimate,
    text: str | Callable[..., Any],
    null: ArrayLike | None,
    ci_prob: float,
    method: str | None,
    idata: xr.DataTree | None = None,
) -> pd.DataFrame:
    """The summary of a function of the parameters."""
    points = None if idata is None else posterior_points(estimate.problem, idata)
    by_profile, quantity = means_profile(estimate, method), read_quantity(estimate, text)
    nulls = _nulls(null, len(quantity.values))
    errors = np.where(quantity.determined, delta_errors(estimate, quantity.gradients), np.nan)
    df = delta_degrees(estimate, quantity.gradients)
    table = delta_table(estimate, quantity.values, errors, quantity.labels, ci_prob, nulls, df)
    if (errors > 0).any() and not (region := WaldRegion(estimate, quantity)).is_linear:
        with np.errstate(all="ignore"):
            _within_range(table, estimate, quantity, region, nulls, ci_prob, method)
    if by_profile:
        own = _profiled(estimate, quantity.gradients, method)
        if estimate.optimum.trouble not in RUNAWAYS:
            # A profile would follow one branch of a ridge, as of a·b = 1, and miss the other.
            own &= ~np.isnan(quantity.values)
        table.loc[own, _ENDS] = Profiler(estimate, quantity).bounds(
            list(np.flatnonzero(own)), ci_prob
        )
    if points is not None:
        with np.errstate(all="ignore"):
            draws = at_rows(quantity.function, points.values).astype(float)
        table = with_posterior(table, draws.T, ci_prob)
    tested = np.unique(nulls[table["statistic"].notna()])
    table.attrs = {
        "null": float(tested[0]) if len(tested) == 1 else None,
        "ci_prob": ci_prob,
        "doubt": points.doubt if points else "",
    }
    return table


def _nulls(null: ArrayLike | None, count: int) -> Array:
    try:
        nulls = np.broadcast_to(np.ravel(0 if null is None else null).astype(float), count)
    except (TypeError, ValueError):
        nulls = np.array([np.nan])
    if not np.isfinite(nulls).all():
        raise ArgumentError(f"null must be a finite number, or one for each element, not {null!r}.")
    return nulls


def _within_range(
    table: pd.DataFrame,
    estimate: Estimate,
    quantity: Quantity,
    region: WaldRegion,
    nulls: Array,
    ci_prob: float,
    method: str | None,
) -> None:
    """Put the Wald region's tests and intervals in the place of the delta method's.

    Where that method was asked for, its numbers stay, unless they leave the quantity's range.
    """
    by_delta, ends = method in ("wald", "delta"), table[_ENDS].to_numpy(copy=True)
    taken = takes(estimate, quantity, np.vstack([nulls, *(ends.T if by_delta else ())]))
    # A constant, such as the diagonal of a correlation matrix, has an error of rounding alone.
    usable = table["std_error"].to_numpy() > 1e-13 * np.abs(quantity.values)
    statistics = table["statistic"].where(taken[0])
    for index in np.flatnonzero(usable & taken[0] & (not by_delta)).tolist():
        statistics.iloc[index] = region.statistic(index, nulls[index])
    unprofiled = estimate.robust | ~_profiled(estimate, quantity.gradients, method)
    replaced = ~taken[1:].all(axis=0) if by_delta else unprofiled
    df = delta_degrees(estimate, quantity.gradients)
    radii = quantiles(estimate, ci_prob, df) * np.ones(len(table))
    for index in np.flatnonzero(usable & replaced & np.isfinite(radii)).tolist():
        ends[index] = region.extremes(index, radii[index])
    table["statistic"], table["p_value"] = statistics, p_values(estimate, statistics.to_numpy(), df)
    table[_ENDS] = ends
