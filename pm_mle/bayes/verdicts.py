"""What a comparison of the MLE with the posterior amounts to, in words."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes.coverage import with_coverage
from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.at_draws import AtDraws
from pm_mle.inference.posterior.provenance import require_same_density
from pm_mle.inference.posterior.trust import diagnosed
from pm_mle.model.problem import Problem

SEVERAL = "the posterior has several modes"
# A shift in standard errors, and a ratio of spreads, that a reader would notice.
_NOTICEABLE_SHIFT, _NOTICEABLE_RATIO = 0.25, 1.25
# The mean of a distribution with one mode lies within √3 standard deviations of it.
_ELSEWHERE = 2.0


def checked(
    problem: Problem, model: AtDraws | None, idata: xr.DataTree, draws: Array, summary: pd.DataFrame
) -> xr.DataTree:
    """Refuse draws of another density, and return the posterior with its coverage recorded."""
    # Where chains go astray, rounding a draw can move its density too far for this check.
    if not all(diagnosed(summary, idata)):
        require_same_density(model, idata)
    return with_coverage(problem, idata, draws)


def verdict(row: Any, maximised: bool, several_modes: bool) -> str:
    """The verdict on a row of the comparison, which also has ArviZ's errors and ``map_error``."""
    if not maximised:
        return "there is no MLE to compare"
    if several_modes:
        return SEVERAL
    if not np.isfinite(row.mle):
        return "the prior alone makes it finite"
    if np.isnan(row.sd_ratio):
        return "the MLE has no standard error to compare by"
    if abs(row.mean - row.map) > _ELSEWHERE * row.sd:
        return "the draws lie at another mode"
    # Each limit is widened by twice the Monte Carlo error of what it is applied to.
    limit = _NOTICEABLE_SHIFT + 2 * row.mcse_mean / row.std_error
    if np.isnan(row.map):
        causes = ["they differ"] * bool(abs(row.mean - row.mle) / row.std_error > limit)
    else:
        causes = ["the prior moves it"] * bool(abs(row.prior_shift) > _NOTICEABLE_SHIFT)
        causes += ["the posterior is skewed"] * bool(abs(row.shape_shift) > limit)
    if causes or abs(np.log(row.sd_ratio)) <= np.log(_NOTICEABLE_RATIO) + 2 * row.mcse_sd / row.sd:
        return "; ".join(causes) or "they agree"
    if row.sd_ratio < 1 and row.map_error * _NOTICEABLE_RATIO < row.std_error:
        return "the prior narrows it"
    return f"the posterior is {'wider' if row.sd_ratio > 1 else 'narrower'}"
