"""A fit as an xarray DataTree, with the model's own dimensions and coordinates."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Finding
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.wald import covariance_root, standard_errors


def _by_variable(estimate: Estimate, flat: Array) -> xr.Dataset:
    parameters = estimate.problem.parameters
    values = parameters.unflatten(flat.copy())
    return xr.Dataset(
        {
            v.name: xr.DataArray(
                values[v.name],
                {dim: list(labels) for dim, labels in v.coords.items()},
                list(v.coords),
            )
            for v in parameters.variables
        }
    )


def _observed(estimate: Estimate) -> xr.Dataset:
    dims = estimate.problem.roles.model.named_vars_to_dims
    return xr.Dataset(
        {
            name: (
                [
                    d or f"{name}_dim_{i}"
                    for i, d in enumerate(dims.get(name) or [None] * values.ndim)
                ],
                values.copy(),
            )
            for name, values in estimate.problem.observations.responses.items()
        }
    )


def as_datatree(
    estimate: Estimate, findings: tuple[Finding, ...], statistics: Mapping[str, Any]
) -> xr.DataTree:
    labels, root = estimate.problem.parameters.labels, covariance_root(estimate)
    found = {
        "kind": [str(finding.kind) for finding in findings],
        "parameters": [", ".join(finding.parameters) for finding in findings],
        "message": [finding.message for finding in findings],
    }
    attrs = {
        **statistics,
        "penalty": estimate.target.penalty or "none",
        "inference_library": "pm_mle",
        "inference_library_version": version("pm-mle"),
    }
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs),
            "estimate": _by_variable(estimate, estimate.values),
            "std_error": _by_variable(estimate, standard_errors(estimate)),
            "covariance": xr.Dataset(
                {"covariance": (("row", "column"), root @ root.T)},
                {"row": labels, "column": labels},
            ),
            "observed_data": _observed(estimate),
            "findings": xr.Dataset(
                {name: ("finding", np.array(texts, dtype=str)) for name, texts in found.items()}
            ),
        }
    )
