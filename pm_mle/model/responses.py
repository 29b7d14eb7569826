"""Reads the values of observed variables, and refuses those that cannot be fitted."""

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.expressions import distribution, has_dims, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, ModelError
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.roles import Roles


def response_graph(roles: Roles, rv: TensorVariable) -> TensorVariable:
    value = roles.observations[rv]
    # PyMC casts a pm.Data to the variable's type, which would turn 0.5 into 0.
    if value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), ps.Cast):
        value = value.owner.inputs[0]
    return substitute([value], {})[0]


def checked_response(rv: TensorVariable, values: Array) -> Array:
    values = np.asarray(values, dtype=float)
    if not values.size:
        raise DataError(f"{rv.name!r} has no rows, so there is nothing to fit.")
    require_rows(np.isfinite(values), values, f"{rv.name!r} must be finite")
    if not rv.type.dtype.startswith("float"):
        require_rows(values == np.rint(values), values, f"{rv.name!r} must hold whole numbers")
        require_rows(np.abs(values) < 2.0**62, values, f"{rv.name!r} must be finite")
    return values


def require_rows(holds: Array, values: Array, demand: str) -> None:
    if not holds.all():
        row = int(np.argmin(holds))
        raise DataError(f"{demand}, but row {row} (counting from 0) has {values.flat[row]:g}.")


def shape_mismatch(name: str, observed: tuple[int, ...], other: tuple[int, ...]) -> ModelError:
    return ModelError(
        f"{name!r} has shape {observed}, but its distribution's parameters have shape {other}. "
        "Broadcasting would pair every observation with every prediction. Give both one shape, "
        "with .ravel() for example."
    )


def require_aligned(
    roles: Roles, coordinates: Coordinates, rv: TensorVariable, shape: tuple[int, ...]
) -> None:
    """Refuse parameters that would broadcast a scalar distribution beyond its observations."""
    op, parameters = distribution(rv)
    scalar = not getattr(op, "ndim_supp", 1) and not any(getattr(op, "ndims_params", None) or [1])
    if len(shape) > 1 and not has_dims(rv) and scalar:
        graphs = substitute(parameters, roles.observations | coordinates.naturals)
        for found in Function(coordinates.inputs, graphs, coordinates.data).shapes:
            if np.prod(np.broadcast_shapes(found, shape)) > np.prod(shape):
                raise shape_mismatch(rv.name, shape, found)
