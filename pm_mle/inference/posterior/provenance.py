"""Checks draws against a model by the log density that the sampler recorded for them."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.at_draws import AtDraws
from pm_mle.inference.posterior.draws import another_model, group_of, posterior_of
from pm_mle.inference.posterior.weights import frequencies
from pm_mle.model.copies import as_fitted
from pm_mle.model.problem import Problem

# The attribute of a recorded log density that has no Jacobian in it, unlike PyMC's.
NATURAL = {"scale": "natural"}
_DRAWS_CHECKED = 8


class Recorded(NamedTuple):
    """The joint log density of each draw, up to a constant."""

    values: Array
    jacobian: bool


def model_at_draws(problem: Problem, idata: xr.DataTree) -> AtDraws | None:
    """The fitted model at a posterior's draws; None if they lack one of its variables."""
    model, posterior = as_fitted(problem), posterior_of(problem, idata)
    if any(rv.name not in posterior for rv in model.free_RVs):
        return None
    draws = {rv.name: posterior[rv.name].transpose("chain", "draw", ...) for rv in model.free_RVs}
    return AtDraws(model, draws, frequencies(problem))


def recorded_density(draws: AtDraws, idata: xr.DataTree) -> Recorded | None:
    stats = group_of(idata, "sample_stats")
    found = next((stats[name] for name in ("lp", "logp") if name in stats), None)
    # In a compound step, the density is recorded before the other variables move.
    if found is None or draws.model.discrete_value_vars or found.shape != draws.shape:
        return None
    return Recorded(np.asarray(found), not NATURAL.items() <= found.attrs.items())


def require_same_density(draws: AtDraws | None, idata: xr.DataTree) -> None:
    """Refuse draws whose recorded log densities are not this model's, priors included.

    Draws that record none, or that lack some variable, cannot be checked and pass.
    """
    if draws is None or (recorded := recorded_density(draws, idata)) is None:
        return
    chosen = np.s_[:1, :: max(draws.shape[1] // _DRAWS_CHECKED, 1)]
    terms = [*draws.model.basic_RVs, *draws.model.potentials]
    own, theirs = (
        draws.total(terms, jacobian=recorded.jacobian, chosen=chosen),
        recorded.values[chosen],
    )
    # Rounding a draw to the natural scale can move its density a little.
    if np.ptp(own - theirs) > 1e-3 + 1e-8 * np.abs(theirs).max():
        raise another_model(
            "its draws have another log density, so the priors or the likelihood differ (`fit` "
            "ignores priors, so it can take the very model that was sampled)"
        )
