"""How far the posterior moves when the prior or the likelihood is raised to a power near one."""

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.at_draws import AtDraws
from pm_mle.inference.posterior.provenance import recorded_density
from pm_mle.model.problem import Problem

# ArviZ cannot fit the tail of the weights to fewer.
_LEAST_DRAWS = 100
# Those of ``az.psense``.
_POWERS = (0.99, 1.01)


def sensitivities(
    problem: Problem, draws: AtDraws | None, idata: xr.DataTree, values: Array
) -> dict[str, Array]:
    """ArviZ's power-scaling sensitivities (Kallioinen et al., 2023) of values by chain and draw."""
    if draws is None or np.prod(draws.shape) < _LEAST_DRAWS:
        logs = dict.fromkeys(("prior", "likelihood"), np.full(values.shape[:2], np.nan))
    else:
        logs = _log_densities(problem, draws, idata)
    return {f"{group}_sensitivity": _sensitivity(values, log) for group, log in logs.items()}


def _log_densities(problem: Problem, draws: AtDraws, idata: xr.DataTree) -> dict[str, Array]:
    model, roles = draws.model, problem.roles
    observed = {term.name for term in (*roles.observed, *roles.likelihood_potentials)}
    terms = [*model.basic_RVs, *model.potentials]
    others = [term for term in terms if term.name not in observed]
    if (recorded := recorded_density(draws, idata)) is None:
        likelihood = draws.total([term for term in terms if term.name in observed])
    else:
        # This spares a pass over every row for every draw.
        likelihood = recorded.values - draws.total(others, jacobian=recorded.jacobian)
    inner = {rv.name for rv in (*roles.imputed, *roles.latent)}
    return {
        "prior": draws.total([term for term in others if term.name not in inner]),
        "likelihood": likelihood,
    }


def _sensitivity(values: Array, log: Array) -> Array:
    if not np.isfinite(log).all() or np.ptp(log) < 1e-9:
        return np.full(values.shape[-1], 0.0 if np.isfinite(log).all() else np.nan)
    series = values.reshape(log.size, -1).T
    with np.errstate(all="ignore"):
        weights = [np.exp(array_stats.power_scale_lw(log, power, (0, 1))) for power in _POWERS]
        lower, upper = (np.broadcast_to(w.ravel() / w.sum(), series.shape) for w in weights)
        return np.asarray(
            array_stats.power_scale_sense(series, lower, upper, *_POWERS, chain_axis=None)
        )
