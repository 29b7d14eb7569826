"""Carries on where the trust region stalls on a corner, as of |x| or max(x, 0).

This is a proximal bundle method (Kiwiel, 1990). Gradients from both sides of a corner make a
piecewise-linear model, under which the step follows the corner, and vanishes at a minimum.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from pm_mle.core.arrays import Array
from pm_mle.solver.objective import Box, Objective, Quadratic, Solution, Status

# The promised decrease, as a fraction of the unit, below which the point is a minimum.
_TOLERANCE = 1e-11
# A gradient from afar may not vouch for a minimum here, even if its plane passes close by.
_LOCALITY = 1e-2
_CUTS_PER_COORDINATE = 8


def round_corners(objective: Objective, box: Box, stalled: Solution, max_iter: int) -> Solution:
    """Minimise from a stalled solution. If that fails, the result is stalled too, but no worse."""
    point, local = stalled.point, stalled.local
    cuts = [(point, local.value, local.gradient)]
    caution = 1.0
    with np.errstate(all="ignore"):
        scale = np.sqrt(local.unit) / _reaches(objective, box, point, local)
        for iteration in range(max_iter):
            whitening = _metric(local, box, scale)
            step, promised = _step(cuts, point, local, box, whitening)
            if promised <= _TOLERANCE * local.unit + local.noise(point) and iteration:
                cornered = replace(local, cornered=True)
                return Solution(point, cornered, Status.CONVERGED, stalled.iterations + iteration)
            if caution > 1:
                step, promised = _step(cuts, point, local, box, whitening / caution)
            trial = box.clip(point + step)
            value, gradient = objective.gradient(trial)
            if (
                not (np.isfinite(value) and np.isfinite(gradient).all())
                or (trial == cuts[-1][0]).all()
            ):
                caution *= 3
                if caution > 1e6:
                    break
                continue
            cuts = [*cuts[-_CUTS_PER_COORDINATE * (len(point) + 1) :], (trial, value, gradient)]
            if (
                value < local.value - 0.01 * promised
                and (reached := objective.quadratic(trial)).finite
            ):
                point, local, caution = trial, reached, max(1.0, caution / 3)
            elif value > local.value + 10 * promised:
                caution *= 1.2
    return replace(stalled, point=point, local=local)


def _reaches(objective: Objective, box: Box, point: Array, local: Quadratic) -> Array:
    """Roughly how far each coordinate must move to change the value by one unit.

    Between corners there may be no curvature to say so, and no slope either.
    """
    reaches = np.full(len(point), np.inf)
    for index in np.flatnonzero(box.movable):
        own = np.arange(len(point)) == index
        # Bisection on the exponent.
        low, high = -16.0, 16.0
        while high - low > 0.5:
            middle = (low + high) / 2
            shift = own * (abs(point[index]) or 1) * 10**middle
            rise = max(objective.value(box.clip(point + s)) for s in (shift, -shift)) - local.value
            low, high = (low, middle) if rise > local.unit else (middle, high)
        reaches[index] = (abs(point[index]) or 1) * 10**high
    return reaches


def _metric(local: Quadratic, box: Box, scale: Array) -> Array:
    """Directions of unit curvature, with a curvature made up for those that have none."""
    spectrum = local.curvature.spectrum(box.movable, np.maximum(local.curvature.norms, scale))
    values = np.where(spectrum.firm, spectrum.values, np.maximum(np.abs(spectrum.values), 1))
    return np.asarray(spectrum.directions / np.sqrt(values))


def _step(
    cuts: list[tuple[Array, float, Array]],
    point: Array,
    local: Quadratic,
    box: Box,
    whitening: Array,
) -> tuple[Array, float]:
    """The step that minimises the highest cutting plane plus half its squared length."""
    places, values, gradients = (
        np.array(part) for part in zip(*cuts, (point, local.value, local.gradient), strict=True)
    )
    offsets = point - places
    bends = offsets @ local.curvature.matrix
    misfit = local.value - values - np.einsum("ij,ij->i", gradients + bends / 2, offsets)
    distances = np.square(np.linalg.lstsq(whitening[box.movable], offsets.T[box.movable])[0]).sum(
        axis=0
    )
    errors = np.maximum(np.abs(misfit), _LOCALITY * distances) / local.unit
    planes = (gradients + bends) @ whitening / np.sqrt(local.unit)
    walls = np.vstack([whitening, -whitening]) * np.sqrt(local.unit)
    limits = np.concatenate([box.lower - point, point - box.upper])
    sizes = np.linalg.norm(walls, axis=1)
    real = np.isfinite(limits) & (sizes > 0)
    # With a slight penalty on the planes' height too, this is a least-distance problem, which
    # non-negative least squares solves (Lawson and Hanson, 1974, ch. 23).
    height = 4 * np.linalg.norm(planes[-1]) + 1e-3
    constraints = np.vstack(
        [
            np.column_stack([-planes / height, np.ones(len(planes)), 1 - errors / height**2]),
            np.column_stack([walls[real], np.zeros(real.sum()), limits[real] / height])
            / sizes[real, None],
        ]
    )
    goal = np.eye(constraints.shape[1])[-1]
    if not np.isfinite(constraints).all():
        return np.zeros_like(point), np.inf
    weights = nnls(constraints.T, goal, maxiter=100 * len(constraints))[0]
    residual = weights @ constraints - goal
    move = -residual[:-2] / residual[-1] * height
    shares = weights[: len(planes)] / weights[: len(planes)].sum()
    promised = max(move @ move / 2 + shares @ errors, -(planes @ move - errors).max())
    return whitening @ move * np.sqrt(local.unit), float(promised * local.unit)
