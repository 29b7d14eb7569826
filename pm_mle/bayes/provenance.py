"""Checks draws against a model by the log density that the sampler recorded for them."""

from typing import Any

import numpy as np
import xarray as xr

from pm_mle.bayes.draws import group_of
from pm_mle.graph.copies import as_fitted
from pm_mle.graph.expressions import placeholder, substitute
from pm_mle.graph.problem import Problem
from pm_mle.graph.program import Program, without_compiler

_DRAWS_CHECKED = 8


def sampled_from(problem: Problem, idata: xr.DataTree) -> bool:
    """False if the recorded log densities are not this model's, priors included, up to a constant.

    Draws that record none, or that lack some variable, cannot be checked and pass.
    """
    stats = group_of(idata, "sample_stats")
    recorded = next((stats[name] for name in ("lp", "logp") if name in stats), None)
    model, posterior = as_fitted(problem), idata["posterior"].dataset
    # In a compound step, the density is recorded before the other variables move.
    if (
        recorded is None
        or model.discrete_value_vars
        or any(rv.name not in posterior for rv in model.free_RVs)
    ):
        return True
    if recorded.shape != (posterior.sizes["chain"], posterior.sizes["draw"]):
        return True
    picks = np.linspace(0, posterior.sizes["draw"] - 1, _DRAWS_CHECKED).astype(int)
    draws = [
        np.asarray(posterior[rv.name].transpose("chain", "draw", ...))[0, picks]
        for rv in model.free_RVs
    ]
    stand_ins = {rv: placeholder(rv) for rv in model.free_RVs}
    examples = {
        stand_in: values[0] for stand_in, values in zip(stand_ins.values(), draws, strict=True)
    }
    program = Program(examples, [_joint_density(model, stand_ins)])
    own = np.array([program(*values)[0] for values in zip(*draws, strict=True)])
    recorded_values = np.asarray(recorded)[0, picks]
    # Rounding a draw to the natural scale can move its density a little.
    return not np.ptp(own - recorded_values) > 1e-3 + 1e-8 * np.abs(recorded_values).max()


def _joint_density(model: Any, stand_ins: dict[Any, Any]) -> Any:
    """The density that a sampler sees, Jacobian included, as a function of natural values."""
    unconstrained = [
        rv
        if (transform := model.rvs_to_transforms[rv]) is None
        else transform.forward(rv, *rv.owner.inputs)
        for rv in model.free_RVs
    ]
    observations = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    values = substitute(unconstrained, stand_ins | observations)
    with without_compiler():
        density = model.logp()
    return substitute([density], dict(zip(model.value_vars, values, strict=True)))[0]
