"""Continues a minimisation that has stalled where the gradient jumps, as in |x| or max(x, 0).

This is a proximal bundle method (Kiwiel, 1990). Each point tried gives a "cut": the tangent plane
there. The highest of the cuts from both sides of a corner is a piecewise-linear model of the
function. The step minimises that model plus a penalty on its own length, so it follows the corner,
and vanishes at a minimum.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from pm_mle.core.arrays import Array
from pm_mle.solver.objective import Box, Objective, Quadratic, Solution, Status
from pm_mle.solver.trust_region import minimize

# The point is a minimum once the model predicts a decrease below this fraction of the unit.
_TOLERANCE = 1e-11
# A cut's error is at least this times its squared distance from the point. Otherwise a distant cut
# whose plane happens to pass close by could make the point look like a minimum.
_LOCALITY = 1e-2
# Showing a minimum in n coordinates can take n + 1 cuts. About this many times that are kept.
_CUTS_PER_COORDINATE = 8
# The squared distance to a smooth minimum that the tolerance may leave, and the steps to finish in.
_LEVEL, _LAST_STEPS = 1e-8, 5


def round_corners(objective: Objective, box: Box, stalled: Solution, max_iter: int) -> Solution:
    """Minimise from a stalled solution. If that fails, the result is stalled too, but no worse."""
    point, local = stalled.point, stalled.local
    cuts = [(point, local.value, local.gradient)]
    # Dividing the directions by this shortens the step: its penalty grows by caution².
    caution = 1.0
    with np.errstate(all="ignore"):
        scale = np.sqrt(local.unit) / _reaches(objective, box, point, local)
        for iteration in range(max_iter):
            if not np.isfinite(whitening := _metric(local, box, scale)).all():
                break
            step, promised = _step(cuts, point, local, box, whitening)
            if promised <= _TOLERANCE * local.unit + local.noise(point) and iteration:
                if _is_smooth_minimum(local, box, point):
                    smooth = minimize(objective, point, box, _LAST_STEPS)
                    if smooth.converged:
                        return replace(smooth, iterations=stalled.iterations + iteration)
                cornered = replace(local, cornered=True)
                return Solution(point, cornered, Status.CONVERGED, stalled.iterations + iteration)
            if not np.isfinite(step).all():
                break
            if caution > 1:
                step, promised = _step(cuts, point, local, box, whitening / caution)
            trial = box.clip(point + step)
            value, gradient = objective.gradient(trial)
            if (
                not (np.isfinite(value) and np.isfinite(gradient).all())
                or (trial == cuts[-1][0]).all()
            ):
                # The trial gives no new cut. Shorten the step, and give up once the caution passes
                # 1e6, which takes 13 such trials in a row from a caution of 1.
                caution *= 3
                if caution > 1e6:
                    break
                continue
            # Every trial adds a cut. The point moves only if the trial gains 1% of the predicted
            # decrease. A rise of over ten times that decrease makes the next step a little shorter.
            cuts = [*cuts[-_CUTS_PER_COORDINATE * (len(point) + 1) :], (trial, value, gradient)]
            if (
                value < local.value - 0.01 * promised
                and (reached := objective.quadratic(trial)).finite
            ):
                point, local, caution = trial, reached, max(1.0, caution / 3)
            elif value > local.value + 10 * promised:
                caution *= 1.2
    return replace(stalled, point=point, local=local)


def _is_smooth_minimum(local: Quadratic, box: Box, point: Array) -> bool:
    """Whether the point's own parabola has its minimum here. The corners were then on the way."""
    spectrum = local.curvature.spectrum(~box.blocks(point, -local.gradient))
    slopes = local.gradient @ spectrum.whitening
    return bool(spectrum.positive.all() and slopes @ slopes < _LEVEL * local.unit)


def _reaches(objective: Objective, box: Box, point: Array, local: Quadratic) -> Array:
    """Roughly how far each coordinate must move to change the value by one unit.

    Between corners there may be no curvature to say so, and no slope either.
    """
    reaches = np.full(len(point), np.inf)
    for index in np.flatnonzero(box.movable):
        own = np.arange(len(point)) == index
        # Bisect on the exponent, to within half a power of ten. Shifts range from 1e-16 of the
        # coordinate, which is about its rounding error, to 1e16 times it.
        low, high = -16.0, 16.0
        while high - low > 0.5:
            middle = (low + high) / 2
            shift = own * (abs(point[index]) or 1) * 10**middle
            rise = max(objective.value(box.clip(point + s)) for s in (shift, -shift)) - local.value
            low, high = (low, middle) if rise > local.unit else (middle, high)
        reaches[index] = (abs(point[index]) or 1) * 10**high
    return reaches


def _metric(local: Quadratic, box: Box, scale: Array) -> Array:
    """Directions of unit curvature, in which the length of a step is measured.

    Where the curvature is zero or negative, its magnitude is used, and at least 1 on ``scale``.
    """
    spectrum = local.curvature.spectrum(box.movable, np.maximum(local.curvature.norms, scale))
    values = np.where(spectrum.positive, spectrum.values, np.maximum(np.abs(spectrum.values), 1))
    return np.asarray(spectrum.directions / np.sqrt(values))


def _step(
    cuts: list[tuple[Array, float, Array]],
    point: Array,
    local: Quadratic,
    box: Box,
    whitening: Array,
) -> tuple[Array, float]:
    """The next step, and the decrease that the cuts predict for it.

    In whitened coordinates z, and with values divided by the unit, it minimises::

        max_j (p_j · z - e_j) + |z|² / 2

    within the box. Here p_j is the slope of cut j (``planes``), and e_j is how far the cut misses
    the value at the point (``errors``).
    """
    places, values, gradients = (
        np.array(part) for part in zip(*cuts, (point, local.value, local.gradient), strict=True)
    )
    # Carry each cut over its offset d with the curvature H, so that smooth bending is not taken for
    # a corner: its slope becomes g + Hd, and its value f + gᵀd + dᵀHd / 2.
    offsets = point - places
    curvatures = offsets @ local.curvature.matrix
    misfit = local.value - values - np.einsum("ij,ij->i", gradients + curvatures / 2, offsets)
    distances = np.square(np.linalg.lstsq(whitening[box.movable], offsets.T[box.movable])[0]).sum(
        axis=0
    )
    errors = np.maximum(np.abs(misfit), _LOCALITY * distances) / local.unit
    planes = (gradients + curvatures) @ whitening / np.sqrt(local.unit)
    walls = np.vstack([whitening, -whitening]) * np.sqrt(local.unit)
    limits = np.concatenate([box.lower - point, point - box.upper])
    sizes = np.linalg.norm(walls, axis=1)
    real = np.isfinite(limits) & (sizes > 0)
    # Let v be the height of the highest plane, and h this constant. Adding v² / 2h² to the
    # objective makes it a least-distance problem: the shortest vector (z / h, 1 + v / h²) that
    # meets linear constraints. Non-negative least squares solves that (Lawson and Hanson, 1974, ch.
    # 23). At the solution |v| is at most about the squared slope at the point, so four times that
    # slope keeps the added term near |v| / 32 or less. 1e-3 keeps h positive where the slope is
    # zero.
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
    # The planes' weights, scaled to sum to one, are their Lagrange multipliers.
    shares = weights[: len(planes)] / weights[: len(planes)].sum()
    promised = max(move @ move / 2 + shares @ errors, -(planes @ move - errors).max())
    return whitening @ move * np.sqrt(local.unit), float(promised * local.unit)
