"""A posterior's log-likelihood of each row at each draw, which the model can compute again."""

import numpy as np
import xarray as xr

from pm_mle.bayes.tree import add_log_likelihood
from pm_mle.inference.posterior.weights import frequencies
from pm_mle.model.copies import as_fitted
from pm_mle.model.problem import Problem

GROUP = "log_likelihood"
_DRAWS_CHECKED = 8


def with_log_likelihood(problem: Problem, idata: xr.DataTree) -> xr.DataTree:
    """The posterior with the model's own group, if it has one. It is computed when it is read."""
    model, made = as_fitted(problem), idata.drop_nodes(GROUP, errors="ignore")
    if "observed_data" in made.children and all(
        rv.name in made["posterior"] for rv in model.free_RVs
    ):
        add_log_likelihood(made, model, frequencies(problem))
    return made


def is_recomputable(problem: Problem, idata: xr.DataTree) -> bool:
    """Whether a posterior has the group, with the labels and the values that the model gives.

    A user may have put another there, such as one summed by group for cross-validation.
    """
    if GROUP not in idata.children or GROUP not in with_log_likelihood(problem, idata).children:
        return False
    step = max(idata["posterior"].sizes["draw"] // _DRAWS_CHECKED, 1)
    some = idata.isel(draw=slice(None, None, step), missing_dims="ignore")
    own, given = with_log_likelihood(problem, some)[GROUP].dataset, some[GROUP].dataset
    return (
        set(own) == set(given)
        and own.coords.equals(given.coords)
        and all(
            own[name].dims == given[name].dims
            and own[name].shape == given[name].shape
            and np.allclose(own[name], given[name], rtol=1e-8, atol=1e-8, equal_nan=True)
            for name in own
        )
    )
