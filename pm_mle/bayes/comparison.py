"""Sets the MLE beside the posterior, and splits the gap between the prior and the shape."""

from collections.abc import Iterable
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes.draws import another_model, group_of, parameter_draws
from pm_mle.bayes.mode import posterior_mode
from pm_mle.bayes.provenance import sampled_from
from pm_mle.core.errors import ArgumentError
from pm_mle.inference.intervals import parameter_table
from pm_mle.inference.wald import require_probability
from pm_mle.result import Fit, estimate_of

# The limits of Vehtari et al. (2021).
_MAX_R_HAT = 1.01
_MIN_ESS = 400
_UNTRUSTED = "the sampler cannot be trusted"
# With more parameters than this, profiling them all would take longer than sampling did.
_MAX_PROFILED = 30
# A shift in standard errors, and a ratio of spreads, that a reader would notice.
_NOTICEABLE_SHIFT = 0.25
_NOTICEABLE_RATIO = 1.25
# The mean of a distribution with one mode lies within √3 standard deviations of it.
_ELSEWHERE = 2.0


def compare_posterior(
    fit: Fit,
    idata: xr.DataTree,
    *,
    var_names: str | Iterable[str] | None = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """Compare a maximum likelihood fit with the posterior of the same model and data.

    Parameters
    ----------
    fit
        An unpenalised fit.
    idata
        Draws from `sample` or ``pm.sample``. It is not changed.
    var_names
        Variables or labels to compare; by default all that were estimated.
    ci_prob
        The level of both intervals.

    Returns
    -------
    pandas.DataFrame
        For each parameter: ``mle``, ``std_error``, and ``conf_low``, ``conf_high`` as from
        `Fit.confint` (Wald's beyond 30 parameters); the posterior's
        ``map``, ``mean``, ``sd`` and equal-tailed interval
        ``cred_low``, ``cred_high``; ``prior_shift`` = (MAP - MLE)/SE; ``shape_shift`` =
        (mean - MAP)/SE; ``sd_ratio`` = sd/SE; ``ess_bulk``; ``r_hat``; and a ``verdict`` in words.

    Raises
    ------
    Error
        If the posterior is of other data, priors or likelihood.
    """
    estimate = estimate_of(fit)
    problem = estimate.problem
    if estimate.target.penalty is not None:
        raise ArgumentError(
            "This fit is penalised, so it is not an MLE. Compare one without penalty=."
        )
    require_probability(ci_prob)
    draws = parameter_draws(problem, idata)
    chosen = [
        i for i in problem.parameters.select(var_names) if np.isnan(problem.coordinates.fixed[i])
    ]
    wald = parameter_table(
        estimate,
        np.array(chosen),
        ci_prob,
        None if len(estimate.point) <= _MAX_PROFILED else "wald",
    )
    posterior = _statistics(draws[..., chosen], ci_prob).set_axis(wald.index)
    mode = posterior_mode(problem, estimate)
    usable = mode is not None and mode.optimum.trouble is None
    modes = mode.values[chosen] if mode is not None and usable else np.nan
    error = wald["std_error"].where(wald["std_error"] > 0)
    table = pd.DataFrame(
        {
            "mle": wald["estimate"],
            **wald[["std_error", "conf_low", "conf_high"]],
            "map": modes,
            **posterior[["mean", "sd", "cred_low", "cred_high"]],
            "prior_shift": (modes - wald["estimate"]) / error,
            "shape_shift": (posterior["mean"] - modes) / error,
            "sd_ratio": posterior["sd"] / error,
            **posterior[["ess_bulk", "r_hat"]],
        }
    )
    stats = group_of(idata, "sample_stats")
    diverged = int(stats["diverging"].sum()) if "diverging" in stats else 0
    table["verdict"] = [
        _verdict(row, diverged, estimate.information is not None) for row in table.itertuples()
    ]
    trusted = not table["verdict"].str.startswith(_UNTRUSTED).all()
    if trusted and not sampled_from(problem, idata):
        raise another_model(
            "its draws have another log density, so the priors or the likelihood differ (`fit` "
            "ignores priors, so it can take the very model that was sampled)"
        )
    return table


def _statistics(draws: Any, ci_prob: float) -> pd.DataFrame:
    data = xr.Dataset(
        {"value": (("chain", "draw", "place"), draws)}, {"place": range(draws.shape[-1])}
    )
    found = az.summary(data, ci_prob=ci_prob, ci_kind="eti", round_to="none")
    ends = dict(zip(found.filter(like="eti").columns, ("cred_low", "cred_high"), strict=True))
    return pd.DataFrame(found).rename(columns=ends).astype(float)


def _verdict(row: Any, diverged: int, maximised: bool) -> str:
    if diverged:
        return f"{_UNTRUSTED}: {diverged} divergent draw{'s' * (diverged > 1)}"
    if row.r_hat > _MAX_R_HAT or not row.ess_bulk >= _MIN_ESS:
        return f"{_UNTRUSTED}: " + ("high R-hat" if row.r_hat > _MAX_R_HAT else "low ESS")
    if not maximised:
        return "there is no MLE to compare"
    if not np.isfinite(row.mle):
        return "the prior alone makes it finite"
    if np.isnan(row.sd_ratio):
        return "the MLE has no standard error to compare by"
    # Twice the Monte Carlo error of the mean, in standard errors.
    leeway = 2 * row.sd_ratio / np.sqrt(row.ess_bulk)
    if abs(row.mean - row.map) > _ELSEWHERE * row.sd:
        return "the draws lie at another mode"
    if np.isnan(row.map):
        apart = abs(row.mean - row.mle) / row.std_error > _NOTICEABLE_SHIFT + leeway
        causes = ["they differ"] * bool(apart)
    else:
        causes = ["the prior moves it"] * bool(abs(row.prior_shift) > _NOTICEABLE_SHIFT)
        causes += ["the posterior is skewed"] * bool(
            abs(row.shape_shift) > _NOTICEABLE_SHIFT + leeway
        )
    if not causes and abs(np.log(row.sd_ratio)) > np.log(_NOTICEABLE_RATIO):
        causes = [f"the posterior is {'wider' if row.sd_ratio > 1 else 'narrower'}"]
    return "; ".join(causes) or "they agree"
