"""The full Hessian of an objective whose own curvature is approximate."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.solver.curvature import Curvature
from pm_mle.solver.objective import Box, Objective, Quadratic

# The step, as a fraction of the distance over which the value changes by one unit.
_STEP = 1e-5
_MAX_ASYMMETRY = 1e-2


def full_curvature(
    objective: Objective, box: Box, point: Array, local: Quadratic, *, central: bool = False
) -> Curvature | None:
    """Difference the gradient along directions of unit curvature, so that units cannot matter.

    Coordinates on a bound keep their approximate curvature. The result is None where the
    differences cannot be trusted: amid rounding error, or where the objective is far from smooth.
    """
    inside = box.inside(point)
    spectrum = local.curvature.spectrum(inside)
    basis = spectrum.whitening
    step = max(_STEP * (10 if central else 1) * np.sqrt(local.unit), 1e5 * local.blur(point))
    if not basis.size or not 0 < step**2 <= local.unit:
        return None

    def slope(shift: Array) -> Array:
        moved = point + shift
        if (box.clip(moved) != moved).any():
            return np.full(basis.shape[1], np.nan)
        value, gradient = objective.gradient(moved)
        return np.asarray(gradient[inside] @ basis[inside] + 0 * value)

    here = local.gradient[inside] @ basis[inside]
    whitened = np.array(
        [
            (slope(shift) - slope(-shift)) / 2 if central else slope(shift) - here
            for shift in step * basis.T
        ]
    )
    whitened /= step
    if not np.abs(whitened - whitened.T).max() <= _MAX_ASYMMETRY:
        return None
    values, vectors = np.linalg.eigh((whitened + whitened.T) / 2)
    firm = spectrum.firm
    unwhitening = (spectrum.vectors[:, firm] * np.sqrt(spectrum.values[firm])).T * spectrum.scale
    rows = vectors.T @ unwhitening
    held = np.diag(local.curvature.norms)[~inside]
    if values[0] > 0:
        return Curvature(root=np.vstack([np.sqrt(values)[:, None] * rows, held]))
    return Curvature(rows.T @ (values[:, None] * rows) + held.T @ held)
