"""Leave-one-out cross-validation of a fit's posterior, on the scale of AIC."""

import warnings

import arviz as az
import numpy as np
import xarray as xr
from scipy import special

from pm_mle.bayes.verdicts import checked
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.inference.covariance.scores import term_count, term_weights
from pm_mle.inference.posterior.draws import another_model, parameter_draws
from pm_mle.inference.posterior.provenance import model_at_draws
from pm_mle.inference.posterior.trust import distrust, statistics
from pm_mle.model.problem import Problem

COLUMNS = ["looic", "looic_se", "p_loo", "pareto_k"]
_MAX_POINTWISE = 500_000_000
# A smaller change in a row's log density is rounding error.
_ROUNDING = 1e-9


def leave_one_out(name: str, problem: Problem, idata: xr.DataTree) -> list[float]:
    """The values of `COLUMNS`, by Pareto-smoothed importance sampling (Vehtari et al., 2017).

    A row with a frequency weight stands for that many observations, each left out by itself.
    """
    everything = parameter_draws(problem, idata)
    values = everything[..., np.isnan(problem.coordinates.fixed)]
    try:
        terms = term_count(problem)
    except ModelError as error:
        raise ModelError(f"There is no PSIS-LOO for {name!r}. {error}") from None
    if (count := values[..., 0].size) * terms > _MAX_POINTWISE:
        raise ArgumentError(
            f"PSIS-LOO for {name!r} needs each of {terms:,} rows at {count:,} draws, and the limit "
            f"is {_MAX_POINTWISE:,} values. With so many rows, AIC is a close approximation."
        )
    draws, summary = model_at_draws(problem, idata), statistics(values, 0.95)
    idata = checked(problem, draws, idata, everything, summary)
    if reason := next(filter(None, distrust(summary, idata)), None):
        warn(Finding(Kind.NOT_CONVERGED, (), f"{name!r} has no PSIS-LOO, because {reason}."))
        return [np.nan] * len(COLUMNS)
    if draws is None:
        raise another_model("it lacks some of the model's variables")
    parts = [draws.pointwise(rv).reshape(*draws.shape, -1) for rv in draws.model.observed_RVs]
    rows, dims = np.concatenate(parts, axis=-1), ("chain", "draw")
    if (counts := term_weights(problem)) is None:
        counts = np.ones(rows.shape[-1])
    else:
        rows, counts = rows[..., counts > 0], counts[counts > 0]
    # A row that no parameter affects has equal weights, whose tail ArviZ refuses to fit.
    level = np.ptp(rows, axis=(0, 1)) < _ROUNDING
    rows[..., level] += _ROUNDING * np.random.default_rng(0).random((*draws.shape, 1))
    groups = {
        "posterior": {"value": ((*dims, "place"), values)},
        "log_likelihood": {"rows": ((*dims, "row"), rows)},
    }
    with warnings.catch_warnings():
        # The warning below says which fit it is about.
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        found = az.loo(
            xr.DataTree.from_dict({group: xr.Dataset(each) for group, each in groups.items()}),
            pointwise=True,
        )
    shapes = np.asarray(found.pareto_k)
    if unreliable := int((shapes > found.good_k).sum()):
        message = (
            f"PSIS-LOO for {name!r} is unreliable: {unreliable:,} row(s) have a Pareto k above "
            f"{found.good_k:.2g}, so looic is probably too low. See Fit.influence() for those rows."
        )
        warn(Finding(Kind.NOT_CONVERGED, (), message))
    return [*_totals(np.asarray(found.elpd_i), rows, counts), float(np.nanmax(shapes))]


def _totals(left_out: Array, rows: Array, counts: Array) -> list[float]:
    """looic, its standard error and p_loo, from each row's elpd and its log densities."""
    elpd = counts @ left_out
    error = np.sqrt(counts.sum() * np.cov(left_out, fweights=counts))
    within = special.logsumexp(rows, axis=(0, 1)) - np.log(rows[..., 0].size)
    return [-2 * elpd, 2 * error, counts @ within - elpd]
