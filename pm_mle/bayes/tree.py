"""Puts draws in the DataTree that ArviZ and PyMC expect."""

from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    dict_to_dataset_drop_incompatible_coords,
    find_constants,
    find_observations,
)
from xarray.backends import BackendArray
from xarray.core import indexing

from pm_mle.autodiff.expressions import placeholder, substitute
from pm_mle.autodiff.program import evaluate
from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.at_draws import AtDraws
from pm_mle.inference.posterior.provenance import NATURAL
from pm_mle.inference.posterior.weights import frequencies
from pm_mle.model.problem import Problem
from pm_mle.model.weights import Weights

# Writing the tree to a file computes this many values, so larger groups are left to the user.
MAX_POINTWISE = 50_000_000


def values_per_draw(problem: Problem) -> int:
    """How many numbers one draw holds, Deterministics included."""
    roles, starts = problem.roles, problem.starts
    symbols = {rv: placeholder(rv) for rv in starts}
    graphs = substitute(roles.model.deterministics, symbols | roles.observations)
    found = evaluate(graphs, problem.data, {symbols[rv]: start for rv, start in starts.items()})
    return sum(values.size for values in (*starts.values(), *found))


def as_tree(
    model: Any,
    problem: Problem,
    values: Array,
    log_densities: Array,
    stats: dict[str, Array],
    latent: dict[str, Array] | None = None,
) -> xr.DataTree:
    """The tree for a problem's natural values, by chain, draw and label."""
    draws, free = dict(latent or {}), np.isnan(problem.coordinates.fixed)
    for variable in problem.parameters.variables:
        span = problem.parameters.spans[variable.name]
        draws[variable.name] = values[..., span].reshape(*values.shape[:2], *variable.shape)
        # What `as_fitted` leaves of a vector that is partly held.
        draws[f"{variable.name}_free"] = values[..., span][..., free[span]]
    posterior = {rv.name: draws[rv.name].copy() for rv in model.free_RVs}
    if latent:
        # The sampler's own density has the latent variables integrated out.
        joint = AtDraws(model, posterior, frequencies(problem))
        log_densities = joint.total([*model.basic_RVs, *model.potentials])
    if model.deterministics:
        found = AtDraws(model, posterior).values(model.deterministics)
        for variable, array in zip(model.deterministics, found, strict=True):
            posterior[variable.name] = array.astype(variable.type.dtype, copy=False)
    groups = {
        "posterior": _dataset(model, posterior),
        "sample_stats": _dataset(model, {"lp": log_densities, **stats}),
    }
    groups["sample_stats"]["lp"].attrs |= NATURAL
    groups["posterior"].attrs |= {
        "inference_library": "pm_mle",
        "inference_library_version": version("pm-mle"),
    }
    return xr.DataTree.from_dict(groups | data_groups(model))


def data_groups(model: Any) -> dict[str, xr.Dataset]:
    """The groups that hold a model's responses and its other data."""
    found = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    return {name: _dataset(model, each, sample_dims=[]) for name, each in found.items() if each}


def _dataset(model: Any, arrays: dict[str, Any], **options: Any) -> xr.Dataset:
    coords, dims = coords_and_dims_for_inferencedata(model)
    dataset: xr.Dataset = dict_to_dataset_drop_incompatible_coords(
        arrays, dims=dims, coords=coords, **options
    )
    return dataset


class _OnDemand(BackendArray):
    """An array that is computed when it is first read."""

    def __init__(self, compute: Callable[[], Array], shape: tuple[int, ...]) -> None:
        self._compute, self.shape, self.dtype = cache(compute), shape, np.dtype(float)

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda basic: self._compute()[basic]
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "_OnDemand":
        return _OnDemand(self._compute.__wrapped__, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return indexing.NumpyIndexingAdapter, (self._compute(),)


def add_log_likelihood(idata: xr.DataTree, model: Any, weights: Weights | None) -> None:
    """Add the group that ``az.loo`` reads. It costs no time or memory until it is used.

    ArviZ knows nothing of weights, so each row is there as many times as it counts.
    """
    if not model.observed_RVs:
        return
    posterior, observed = idata["posterior"].dataset, idata["observed_data"].dataset
    cells = posterior.sizes["chain"] * posterior.sizes["draw"]
    cells *= 1 if weights is None else weights.values.mean()
    if cells * sum(values.size for values in observed.values()) > MAX_POINTWISE or any(
        rv.name not in observed for rv in model.observed_RVs
    ):
        return
    draws, arrays = AtDraws(model, posterior), {}
    for rv in model.observed_RVs:
        data = observed[rv.name]
        shape = data.shape if rv.type.ndim else ()
        if getattr(rv.owner.op, "ndim_supp", None) != 0:
            shape = draws.pointwise(rv, np.s_[:1, :1]).shape[2:]
        compute, dims = partial(draws.pointwise, rv), data.dims[: len(shape)]
        if weights is not None:
            compute = partial(_repeated, compute, weights)
            shape = (int(weights.values.sum()), *shape[1:])
            dims = (f"{dims[0]}_repeated", *dims[1:])
        lazy = indexing.LazilyIndexedArray(_OnDemand(compute, (*draws.shape, *shape)))
        arrays[rv.name] = xr.Variable(("chain", "draw", *dims), lazy)
    used = {dim for array in arrays.values() for dim in array.dims}
    coords = {d: c for d, c in (*posterior.coords.items(), *observed.coords.items()) if d in used}
    idata["log_likelihood"] = xr.Dataset(arrays, coords)


def _repeated(compute: Callable[[], Array], weights: Weights) -> Array:
    return np.repeat(compute(), weights.values.astype(int), axis=2)
