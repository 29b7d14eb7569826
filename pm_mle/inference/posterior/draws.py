"""Takes a fit's parameters out of a posterior, after checking that it is of the same model."""

from typing import Any

import numpy as np
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.parameters import Variable
from pm_mle.inference.posterior.weights import difference_in_weights
from pm_mle.model.centring import centred_intercepts
from pm_mle.model.parameters.initial import label_variable
from pm_mle.model.problem import Problem
from pm_mle.model.roles import parents


def labelled_draws(problem: Problem, idata: xr.DataTree) -> Array:
    """Draws by chain, draw and label."""
    posterior = idata["posterior"].dataset
    return np.concatenate([_flattened(posterior, v) for v in problem.parameters.variables], axis=-1)


def parameter_draws(problem: Problem, idata: Any) -> Array:
    """The `labelled_draws` of a posterior that has to be of this problem's data and weights."""
    problem.require_rows_in_memory("A comparison with a posterior")
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ArgumentError("idata must be a DataTree with a posterior group, as `sample` returns.")
    if difference := difference_in_weights(problem, idata):
        raise another_model(difference)
    if _is_bambis(idata) and centred_intercepts(problem.roles):
        raise ArgumentError(
            "Bambi's draws have the ordinary intercept, and this fit of its inner model has the "
            "centred one. Pass the Bambi model itself to mle.fit."
        )
    draws = labelled_draws(problem, idata)
    _require_same_data(problem, idata)
    fixed = problem.coordinates.fixed
    if (freed := (np.abs(draws - fixed) > 1e-9 * np.abs(fixed)).any(axis=(0, 1))).any():
        raise ArgumentError(
            f"The fit holds {listing(problem.parameters.named(freed))} fixed, but the posterior "
            "does not. mle.sample(fit) samples with the fit's fixed values."
        )
    held = (np.ptp(draws, axis=(0, 1)) == 0) & np.isnan(fixed)
    if held.any() and not held.all() and draws[..., 0].size > 1 and problem.coordinates.direct:
        raise another_model(f"it holds {listing(problem.parameters.named(held))} fixed")
    return draws


def latent_draws(problem: Problem, idata: xr.DataTree, rv: Any) -> Array:
    """A latent variable by chain, draw and element."""
    variable = label_variable(problem.roles.model, rv.name, problem.starts[rv].shape)
    return _flattened(posterior_of(problem, idata), variable)


def group_of(idata: xr.DataTree, name: str) -> xr.Dataset:
    """One group of a posterior; empty if it has none of that name."""
    return idata[name].dataset if name in idata.children else xr.Dataset()


def posterior_of(problem: Problem, idata: xr.DataTree) -> xr.Dataset:
    """A posterior's variables, with the standardised effects that Bambi leaves out of it."""
    posterior, model = idata["posterior"].dataset, problem.roles.model
    for rv in (rv for rv in model.free_RVs if rv.name not in posterior):
        # Its effects are their offsets times their scale.
        if (name := rv.name.removesuffix("_offset")) in posterior and name in model.named_vars:
            scales = [each.name for each in parents(model, [model[name]]) if each is not rv]
            if _is_bambis(idata) and len(scales) == 1 and scales[0] in posterior:
                posterior = posterior.assign({rv.name: posterior[name] / posterior[scales[0]]})
    return posterior


def _is_bambis(idata: xr.DataTree) -> bool:
    return bool(idata["posterior"].attrs.get("modeling_interface") == "bambi")


def divergences(idata: xr.DataTree) -> int:
    """How many draws the sampler recorded as divergent."""
    return int(np.sum(group_of(idata, "sample_stats").get("diverging", 0)))


def another_model(what: str) -> ArgumentError:
    return ArgumentError(
        f"The posterior is not of this fit's model and data: {what}. mle.sample(fit) draws one "
        "that is."
    )


def _flattened(posterior: xr.Dataset, variable: Variable) -> Array:
    if variable.name not in posterior:
        raise another_model(f"it has no variable {variable.name!r}")
    values = posterior[variable.name].transpose("chain", "draw", ...)
    if values.shape[2:] != variable.shape:
        raise another_model(
            f"its {variable.name!r} has shape {values.shape[2:]}, not {variable.shape}"
        )
    for dim, labels in variable.coords.items():
        found = values.coords[dim].values if dim in values.coords else labels
        if isinstance(labels[0], str) and list(map(str, found)) != list(map(str, labels)):
            raise another_model(f"its {dim!r} has {listing(found)}, not {listing(labels)}")
    return np.asarray(values, dtype=float).reshape(*values.shape[:2], -1)


def _require_same_data(problem: Problem, idata: xr.DataTree) -> None:
    for group, own in (
        ("observed_data", problem.observations.responses),
        ("constant_data", problem.named_data),
    ):
        stored = group_of(idata, group)
        if group == "observed_data" and stored.data_vars and set(stored.data_vars) != set(own):
            raise another_model(f"it observes {listing(stored.data_vars)}, not {listing(own)}")
        for name, values in own.items():
            if name in stored and not np.array_equal(np.ravel(stored[name]), np.ravel(values)):
                raise another_model(f"its {name!r} has other values")
