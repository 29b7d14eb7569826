"""Sets the MLE beside the posterior, and splits the gap between the prior and the shape."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes.coverage import SEVERAL_MODES
from pm_mle.bayes.mode import posterior_mode
from pm_mle.bayes.sensitivity import sensitivities
from pm_mle.bayes.verdicts import checked, verdict
from pm_mle.core.errors import ArgumentError
from pm_mle.core.progress import staged
from pm_mle.inference.intervals import parameter_table
from pm_mle.inference.posterior.draws import parameter_draws
from pm_mle.inference.posterior.provenance import model_at_draws
from pm_mle.inference.posterior.trust import distrust, statistics
from pm_mle.inference.profile.profiler import MAX_PROFILED
from pm_mle.inference.wald import require_probability, standard_errors
from pm_mle.result import Fit, estimate_of, has_model, options_of, saved_of

_PENALISED = "This fit is penalised, so it is not an MLE. Compare one without penalty=."
_BY_REML = "This fit is by REML, so it is not an MLE. Compare one without reml=."
_NONE_CHOSEN = "var_names names no parameter that the fit estimated."


@staged("comparing with the posterior")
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
        A fit with no penalty, and not by REML.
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
        (mean - MAP)/SE; ``sd_ratio`` = sd/SE; ArviZ's power-scaling ``prior_sensitivity`` and
        ``likelihood_sensitivity``; ``ess_bulk``; ``r_hat``; and a ``verdict`` in words.

    Raises
    ------
    Error
        If the posterior is of other data, weights, priors or likelihood, or the fit has sampling
        weights.
    """
    require_probability(ci_prob)
    if options_of(fit)["reml"]:
        raise ArgumentError(_BY_REML)
    if not has_model(fit):
        return _as_saved(fit, idata, var_names, ci_prob)
    estimate = estimate_of(fit)
    problem = estimate.problem
    if estimate.target.penalty is not None:
        raise ArgumentError(_PENALISED)
    draws = parameter_draws(problem, idata)
    free = np.isnan(problem.coordinates.fixed)
    chosen = np.array([i for i in problem.parameters.select(var_names) if free[i]], dtype=int)
    if not chosen.size:
        raise ArgumentError(_NONE_CHOSEN)
    # Chains that have not settled in one parameter taint the others, chosen or not.
    everything = statistics(draws[..., free], ci_prob).set_axis(np.flatnonzero(free))
    model = model_at_draws(problem, idata)
    idata = checked(problem, model, idata, draws, everything)
    doubts = pd.Series(distrust(everything, idata), everything.index)[chosen]
    method = None if len(estimate.point) <= MAX_PROFILED else "wald"
    wald = parameter_table(estimate, chosen, ci_prob, method)
    posterior = everything.loc[chosen].set_axis(wald.index)
    modes = mode_errors = np.full(len(chosen), np.nan)
    if (mode := posterior_mode(problem, estimate)) is not None and mode.optimum.trouble is None:
        modes, mode_errors = mode.values[chosen], standard_errors(mode)[chosen]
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
            **sensitivities(problem, None if doubts.all() else model, idata, draws[..., chosen]),
            **posterior[["ess_bulk", "r_hat"]],
        }
    )
    rows = table.assign(map_error=mode_errors, **posterior[["mcse_mean", "mcse_sd"]]).itertuples()
    facts = estimate.information is not None, bool(idata["posterior"].attrs.get(SEVERAL_MODES))
    table["verdict"] = [
        doubt or verdict(row, *facts) for doubt, row in zip(doubts, rows, strict=True)
    ]
    return table


def _as_saved(
    fit: Fit, idata: xr.DataTree, var_names: str | Iterable[str] | None, ci_prob: float
) -> pd.DataFrame:
    """For a fit that was loaded without its model, the comparison that its file holds."""
    saved = saved_of(fit)
    assert saved is not None
    if saved.record.facts["penalty"] is not None:
        raise ArgumentError(_PENALISED)
    if saved.comparison is None or not saved.holds(idata):
        raise saved.needs_model("A comparison with draws that were not saved with the fit")
    if ci_prob != 0.95:
        raise saved.needs_model("A comparison at another level than 0.95")
    parameters = saved.record.approximation.parameters
    labels = pd.Index(parameters.labels)[parameters.select(var_names)]
    if not (chosen := [label for label in labels if label in saved.comparison.index]):
        raise ArgumentError(_NONE_CHOSEN)
    return saved.comparison.loc[chosen].copy()
