"""What a comparison of the MLE with the posterior amounts to, in words."""

from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes.coverage import MISSED, RESAMPLE, with_coverage
from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.at_draws import AtDraws
from pm_mle.inference.posterior.draws import divergences
from pm_mle.inference.posterior.provenance import require_same_density
from pm_mle.model.problem import Problem

UNTRUSTED = "the sampler cannot be trusted"
SEVERAL = "the posterior has several modes"
_FOR_DIVERGENCES = f"{RESAMPLE}; if these are its draws, narrow the widest priors or reparameterise"
_FOR_SLOW_CHAINS = f"{RESAMPLE}, with four chains and more draws"
# The limits of Vehtari et al. (2021).
_MAX_R_HAT, _MIN_ESS = 1.01, 400
# Chains that disagree this much about one parameter have not settled in any.
_UNSETTLED_R_HAT = 1.1
# A shift in standard errors, and a ratio of spreads, that a reader would notice.
_NOTICEABLE_SHIFT, _NOTICEABLE_RATIO = 0.25, 1.25
# The mean of a distribution with one mode lies within √3 standard deviations of it.
_ELSEWHERE = 2.0


def statistics(draws: Array, ci_prob: float) -> pd.DataFrame:
    """ArviZ's summary of values by chain, draw and place."""
    data = xr.Dataset(
        {"value": (("chain", "draw", "place"), draws)}, {"place": range(draws.shape[-1])}
    )
    found = az.summary(data, ci_prob=ci_prob, ci_kind="eti", round_to="none")
    ends = dict(zip(found.filter(like="eti").columns, ("cred_low", "cred_high"), strict=True))
    return pd.DataFrame(found).rename(columns=ends).astype(float)


def distrust(posterior: pd.DataFrame, idata: xr.DataTree) -> list[str]:
    """For each row of `statistics`, why its draws support no conclusion; empty if they do."""
    missed = idata["posterior"].attrs.get(MISSED)
    causes = [missed or cause for cause in _diagnosed(posterior, idata)]
    return [cause and f"{UNTRUSTED}: {cause}" for cause in causes]


def without_remedy(doubt: str) -> str:
    """A verdict, less any second sentence."""
    return doubt.rpartition(". ")[0] or doubt


def remedy(doubt: str) -> str:
    """What to do about a verdict of `distrust`. One of missed mass ends with its own remedy."""
    if own := doubt.removeprefix(without_remedy(doubt)):
        return f"{own.removeprefix('. ')}."
    return f"{_FOR_DIVERGENCES if 'divergent' in doubt else _FOR_SLOW_CHAINS}."


def _diagnosed(posterior: pd.DataFrame, idata: xr.DataTree) -> list[str]:
    """What the chains' own diagnostics say against each row."""
    diverged = divergences(idata)
    unsettled = (posterior["r_hat"] > _UNSETTLED_R_HAT).any()

    def cause(row: Any) -> str:
        if diverged:
            return f"{diverged} divergent draw{'s' * (diverged > 1)}"
        if row.r_hat > _MAX_R_HAT:
            return "high R-hat"
        if not (row.ess_bulk >= _MIN_ESS and row.ess_tail >= _MIN_ESS):
            return "low ESS"
        return "high R-hat in another parameter" if unsettled else ""

    return [cause(row) for row in posterior.itertuples()]


def checked(
    problem: Problem, model: AtDraws | None, idata: xr.DataTree, draws: Array, summary: pd.DataFrame
) -> xr.DataTree:
    """Refuse draws of another density, and return the posterior with its coverage recorded."""
    # Where chains go astray, rounding a draw can move its density too far for this check.
    if not all(_diagnosed(summary, idata)):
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
