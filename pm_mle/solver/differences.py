"""The full Hessian of an objective whose own curvature is approximate."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.solver.curvature import Curvature
from pm_mle.solver.objective import Box, Objective, Quadratic

# The step, as a fraction of the distance over which the value changes by one unit.
_STEP = 1e-5
_MAX_ASYMMETRY = 1e-2


def whitened_hessian(
    objective: Objective,
    box: Box,
    point: Array,
    local: Quadratic,
    basis: Array,
    *,
    central: bool = False,
) -> Array | None:
    """Difference the gradient along directions of about unit curvature, so units cannot matter.

    The result is None where the differences cannot be trusted: amid rounding error, or where the
    objective is far from smooth.
    """
    step = max(_STEP * np.sqrt(local.unit), 1e5 * local.blur(point))
    if not basis.size or not 0 < step**2 <= local.unit:
        return None
    moves = basis.any(axis=1)

    def slope(shift: Array) -> Array:
        moved = point + shift
        if (box.clip(moved) != moved)[moves].any():
            return np.full(basis.shape[1], np.nan)
        value, gradient = objective.gradient(moved)
        return np.asarray(gradient[moves] @ basis[moves] + 0 * value)

    here = local.gradient[moves] @ basis[moves]
    changes = [(slope(s) - slope(-s)) / 2 if central else slope(s) - here for s in step * basis.T]
    whitened = np.array(changes) / step
    return (
        (whitened + whitened.T) / 2
        if np.abs(whitened - whitened.T).max() <= _MAX_ASYMMETRY
        else None
    )


def full_curvature(
    objective: Objective, box: Box, point: Array, local: Quadratic
) -> Curvature | None:
    """The Hessian by differences. Coordinates on a bound keep their approximate curvature."""
    inside = box.inside(point)
    spectrum = local.curvature.spectrum(inside)
    if (whitened := whitened_hessian(objective, box, point, local, spectrum.whitening)) is None:
        return None
    values, vectors = np.linalg.eigh(whitened)
    firm = spectrum.firm
    unwhitening = (spectrum.vectors[:, firm] * np.sqrt(spectrum.values[firm])).T * spectrum.scale
    rows = vectors.T @ unwhitening
    held = np.diag(local.curvature.norms)[~inside]
    if values[0] > 0:
        return Curvature(root=np.vstack([np.sqrt(values)[:, None] * rows, held]))
    return Curvature(rows.T @ (values[:, None] * rows) + held.T @ held)
