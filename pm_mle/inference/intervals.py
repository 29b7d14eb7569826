"""Tables of estimates with intervals by either method, for parameters and derived quantities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.approximation import Fitted
from pm_mle.inference.profiler import Profiler
from pm_mle.inference.quantities import read_quantity
from pm_mle.inference.wald import delta_errors, delta_table, wald_table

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
        table[_ENDS] = Profiler(estimate).intervals(list(chosen), ci_prob)[0][_ENDS]
    return table


def derived_table(
    estimate: Estimate, text: str | Callable[..., Any], ci_prob: float, method: str | None
) -> pd.DataFrame:
    """The summary of a function of the parameters."""
    by_profile, quantity = means_profile(estimate, method), read_quantity(estimate, text)
    errors = np.where(quantity.determined, delta_errors(estimate, quantity.gradients), np.nan)
    table = delta_table(estimate, quantity.values, errors, quantity.labels, ci_prob)
    if by_profile:
        found, _ = Profiler(estimate, quantity).intervals(range(len(table)), ci_prob)
        table[_ENDS] = found[_ENDS].to_numpy()
    return table
