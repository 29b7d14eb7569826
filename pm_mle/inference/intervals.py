"""Tables of estimates with intervals by either method, for parameters and derived quantities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing, require_choice
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile import Profiler
from pm_mle.inference.quantities import Quantity, read_quantity
from pm_mle.inference.wald import delta_errors, delta_table, wald_table

_ENDS = ["conf_low", "conf_high"]


def _by_profile(estimate: Estimate, method: str | None) -> bool:
    if method is not None:
        require_choice("method", method, ["profile", "wald", "delta"])
    return method == "profile" or (method is None and not estimate.robust)


def parameter_table(
    estimate: Estimate, chosen: Array, ci_prob: float, method: str | None
) -> pd.DataFrame:
    """The summary of some parameters. The tests are Wald's, whichever the intervals are."""
    table = wald_table(estimate, ci_prob).iloc[chosen].copy()
    if _by_profile(estimate, method):
        table[_ENDS] = Profiler(estimate).intervals(list(chosen), ci_prob)[0][_ENDS]
    return table


def derived_table(
    estimate: Estimate, text: str | Callable[..., Any], ci_prob: float, method: str | None
) -> pd.DataFrame:
    """The summary of a function of the parameters."""
    by_profile, quantity = _by_profile(estimate, method), read_quantity(estimate, text)
    with np.errstate(all="ignore"):
        gradients = quantity.function.full_jacobian(estimate.point)
        values = estimable_values(estimate, quantity, gradients)
        table = delta_table(
            estimate, values, delta_errors(estimate, gradients), quantity.labels, ci_prob
        )
    if by_profile:
        profiler = Profiler(estimate, quantity.function, quantity.labels)
        profiler.values = values
        table[_ENDS] = profiler.intervals(range(len(values)), ci_prob)[0][_ENDS].to_numpy()
    return table


def estimable_values(estimate: Estimate, quantity: Quantity, gradients: Array) -> Array:
    """A quantity's values, or their limits; an error if it differs from one maximum to another."""
    function, trouble = quantity.function, estimate.optimum.trouble
    values, lost = function(estimate.point).copy(), ~estimate.determines(gradients)
    if (
        lost.any()
        and trouble in (Kind.SEPARATION, Kind.NO_FINITE_MLE)
        and estimate.problem.coordinates.direct
    ):
        separation = estimate.optimum.separation
        if separation is not None and function.is_affine:
            values[lost] = separation.limits(
                gradients[lost][:, estimate.problem.observations.functions[0].columns]
            )
        else:
            values[lost] = function(estimate.values[estimate.problem.coordinates.positions])[lost]
        # Where the limit depends on the path there is no estimate, but the profile still holds.
        return values
    if lost.any():
        raise ArgumentError(
            f"{listing(np.array(quantity.labels)[lost])} is not estimable: it changes along a "
            "direction in which the likelihood is flat. The fit's findings name that direction."
        )
    return values
