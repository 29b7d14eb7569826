"""Hessians by differences of a gradient."""

from collections.abc import Callable

import numpy as np

from pm_mle.core.arrays import Array, is_all
from pm_mle.core.linalg import eigh
from pm_mle.solver.curvature import Curvature
from pm_mle.solver.objective import Box, Objective, Quadratic, gradients_at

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
    step = max(_STEP * local.unit**0.5, 1e5 * local.resolution(point))
    if local.slope_error:
        # Slopes with a relative error ε leave one of about √ε over this step.
        step, central = 3 * np.sqrt(local.slope_error * local.unit), True
    if not basis.size or not 0 < step**2 <= local.unit:
        return None
    moves, shifts = basis.any(axis=1), step * basis.T
    points = point + (np.concatenate([shifts, -shifts]) if central else shifts)
    if np.count_nonzero((box.clip(points) != points) & moves):
        return None
    values, gradients = gradients_at(objective, points)
    up, down = (gradients[: len(shifts)], gradients[len(shifts) :])
    # A coordinate that does not move may have no finite slope.
    changes = np.where(moves, (up - down) / 2 if central else up - local.gradient, 0)
    whitened = changes @ basis / step
    symmetric = np.abs(whitened - whitened.T).max() <= max(_MAX_ASYMMETRY, 3 * local.slope_error)
    return (whitened + whitened.T) / 2 if symmetric and is_all(np.isfinite(values)) else None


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
    values, vectors = eigh(whitened)
    positive = spectrum.positive
    unwhitening = spectrum.vectors[:, positive] * np.sqrt(spectrum.values[positive])
    rows = (unwhitening @ vectors).T * spectrum.scale
    norms = local.curvature.norms
    held = np.where(
        (~inside & (norms > 0)).nonzero()[0][:, None] == np.arange(len(point)), norms, 0
    )
    if values[0] > 0:
        return Curvature(root=np.concatenate([np.sqrt(values)[:, None] * rows, held]))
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
