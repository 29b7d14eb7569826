"""A fit as an xarray DataTree, with the model's own dimensions and coordinates."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Finding
from pm_mle.core.limits import MAX_COEFFICIENTS
from pm_mle.core.parameters import Parameters
from pm_mle.core.structured import Structured
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.approximation import Approximation
from pm_mle.inference.wald import standard_errors

# Each response's dimensions and values.
type Observed = dict[str, tuple[list[str], Array]]


def _by_variable(parameters: Parameters, flat: Array) -> xr.Dataset:
    values = parameters.unflatten(flat.copy())
    return xr.Dataset(
        {
            v.name: xr.DataArray(
                values[v.name],
                {_dimension(dim): _coordinate(labels) for dim, labels in v.coords.items()},
                list(map(_dimension, v.coords)),
            )
            for v in parameters.variables
        }
    )


def _dimension(name: str) -> str:
    """PyMC allows a slash in the name of a dimension, and a DataTree does not."""
    return name.replace("/", "_")


def _coordinate(labels: tuple[Any, ...]) -> Any:
    """NumPy would read the labels of a MultiIndex as the rows of a matrix."""
    nested = any(isinstance(label, tuple) for label in labels)
    return np.fromiter(labels, dtype=object) if nested else list(labels)


def observed_data(estimate: Estimate) -> Observed:
    if estimate.problem.partitioning is not None:
        return {}
    dims = estimate.problem.roles.model.named_vars_to_dims
    return {
        name: (
            [
                _dimension(d or f"{name}_dim_{i}")
                for i, d in enumerate(dims.get(name) or [None] * values.ndim)
            ],
            values,
        )
        for name, values in estimate.problem.observations.responses.items()
    }


def as_datatree(
    estimate: Approximation,
    observed: Observed,
    findings: tuple[Finding, ...],
    statistics: Mapping[str, Any],
) -> xr.DataTree:
    parameters, root = estimate.parameters, estimate.root
    labels = parameters.labels
    if isinstance(root, Structured) and len(labels) > MAX_COEFFICIENTS:
        # The largest factor's levels would take a number for each pair of them.
        kept = root.T.dense_columns
        root, labels = root[kept], [labels[place] for place in kept]
    found = {
        "kind": [str(finding.kind) for finding in findings],
        "parameters": [", ".join(finding.parameters) for finding in findings],
        "message": [finding.message for finding in findings],
    }
    attrs = {
        **statistics,
        "inference_library": "pm_mle",
        "inference_library_version": version("pm-mle"),
    }
    return xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs),
            "estimate": _by_variable(parameters, estimate.values),
            "std_error": _by_variable(parameters, standard_errors(estimate)),
            "covariance": xr.Dataset(
                {"covariance": (("row", "column"), np.asarray(root @ root.T))},
                {"row": labels, "column": labels},
            ),
            "observed_data": xr.Dataset(
                {name: (dims, values.copy()) for name, (dims, values) in observed.items()}
            ),
            "findings": xr.Dataset(
                {name: ("finding", np.array(texts, dtype=str)) for name, texts in found.items()}
            ),
        }
    )
