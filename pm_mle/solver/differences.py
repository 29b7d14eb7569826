"""Hessians by differences of a gradient."""

from collections.abc import Callable

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.solver.curvature import Curvature
from pm_mle.solver.objective import Box, Objective, Quadratic

# The step of a difference, as a fraction of √unit. Along a direction of unit curvature, that is
# roughly the distance over which the value changes by one unit.
_STEP = 1e-5
# A Hessian is symmetric, so any asymmetry is error of the differences. The whitened Hessian is of
# order one, which makes this an error of about 1%.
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
    """BᵀHB for the Hessian H and the columns B of ``basis``, by differences of the gradient g.

    For a column b and a step h, BᵀHb ≈ Bᵀ(g(x + hb) - g(x)) / h, or with ``central`` Bᵀ(g(x + hb) -
    g(x - hb)) / 2h. The columns should have about unit curvature, so that one step suits them all,
    whatever the units of the coordinates.

    The result is None where the differences cannot be trusted: amid rounding error, where a step
    leaves the box, or where the objective is far from smooth.
    """
    # A step of 1e5 blurs keeps the rounding error of a difference to about 1e-5 of its size.
    step = max(_STEP * np.sqrt(local.unit), 1e5 * local.resolution(point))
    if local.slope_error:
        # Slopes with a relative error ε leave one of about √ε over this step.
        step, central = 3 * np.sqrt(local.slope_error * local.unit), True
    if not basis.size or not 0 < step**2 <= local.unit:
        return None
    moves = basis.any(axis=1)

    def slope(shift: Array) -> Array:
        moved = point + shift
        if (box.clip(moved) != moved)[moves].any():
            return np.full(basis.shape[1], np.nan)
        value, gradient = objective.gradient(moved)
        # 0 * value is NaN where the value is not finite, which fails the test of symmetry below.
        return np.asarray(gradient[moves] @ basis[moves] + 0 * value)

    here = local.gradient[moves] @ basis[moves]
    changes = [(slope(s) - slope(-s)) / 2 if central else slope(s) - here for s in step * basis.T]
    whitened = np.array(changes) / step
    return (
        (whitened + whitened.T) / 2
        if np.abs(whitened - whitened.T).max() <= max(_MAX_ASYMMETRY, 3 * local.slope_error)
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
    # With BᵀHB = V Λ Vᵀ and U the left inverse of B, H = RᵀΛR for the rows R = VᵀU. If every
    # eigenvalue is positive, √Λ R is a root of H, which keeps more digits.
    values, vectors = np.linalg.eigh(whitened)
    positive = spectrum.positive
    unwhitening = (
        spectrum.vectors[:, positive] * np.sqrt(spectrum.values[positive])
    ).T * spectrum.scale
    rows = vectors.T @ unwhitening
    held = np.diag(local.curvature.norms)[~inside]
    if values[0] > 0:
        return Curvature(root=np.vstack([np.sqrt(values)[:, None] * rows, held]))
    return Curvature(rows.T @ (values[:, None] * rows) + held.T @ held)


def hessian_column(
    gradient: Callable[[Array], tuple[float, Array]],
    box: Box,
    point: Array,
    here: Array,
    basis: Array,
    index: int,
    *,
    error: float,
    fraction: float,
    central: bool,
) -> tuple[Array, float | None]:
    """One column of the Hessian in a basis, where no curvature is known to choose its step by.

    The step is a ``fraction`` of the standard error along that direction, of which ``error`` is a
    guess. Each difference improves the guess, until the two agree within a factor of 20. The second
    result is that error, or None if they never did. ``here`` is the gradient at the point.
    """
    for _ in range(4):
        width = max(fraction * error, 1e-11 * abs(point[index]))
        width = min(width, (box.upper[index] - box.lower[index]) / 100)
        shift, ends = width * basis[:, index], list[tuple[Array, Array]]()
        for side in (point + shift, point - shift):
            if len(ends) <= central and (box.clip(side) == side).all():
                value, slope = gradient(side)
                ends += [(side, slope)] * bool(np.isfinite(value))
        (far, up), (near, down) = (*ends, (point, here), (point, here))[:2]
        column = (up - down) @ basis / ((far - near) @ shift / (shift @ shift) * width)
        if not 0 < abs(column[index]) < np.inf:
            break
        used, error = error, float(np.clip(abs(column[index]) ** -0.5, error / 1e4, error * 1e4))
        if 0.05 < used / error < 20:
            return column, error
    return column, None
