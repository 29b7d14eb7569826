"""Settles a fit whose random effects have a singular covariance.

With a scale at zero, its correlations mean nothing. The solver then has no slope to tell it that,
with the other sign, the scale would rise again; and their flatness is no fault of the model.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.diagnosis.collapse import collapsed
from pm_mle.estimation.information import examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import Target
from pm_mle.solver import Curvature, Solution, Spectrum, Status, minimize

# Changes in log-likelihood that are rounding error, and that are a real gain.
_NO_CHANGE, _GAIN = 1e-9, 1e-7
# An eigenvalue of the differenced Hessian that cannot be told from zero.
_LEVEL = 1e-6
_ROUNDS, _STEPS = 6, 25
# Scales of zero are tried at these multiples of their standard errors, until so much log-likelihood
# is lost, if an iteration costs less than this.
_FURTHER, _HOPELESS, _CHEAP = 2.0 ** np.arange(-4, 8), 2.0, 0.06


def solve_with_groups(
    target: Target, spreading: Array, start: Array, limit: int
) -> Optimum | Solution:
    """The optimum if it is singular; otherwise where the solver got to."""
    solution = target.solve(start, limit=min(limit, _STEPS))
    if not solution.converged and (collapse := collapsed(target, solution)) is not None:
        return collapse
    if solution.status is Status.ITERATION_LIMIT and target.iterations <= _STEPS:
        return solution
    for _ in range(_ROUNDS):
        point = _snapped(target, spreading, solution) if np.isfinite(solution.value) else start
        edge = spreading & target.box.movable & ~target.box.inside(point)
        if not edge.any():
            break
        point, edge = _without_idle_correlations(target, edge, point)
        idle = _idle(target, spreading & ~edge, point)
        pivots = scipy.linalg.qr(idle.T, pivoting=True, mode="r")[1][: idle.shape[1]]
        box = target.box.pin(edge | np.isin(np.arange(len(point)), pivots), point)
        held = target.solve(point, box, _STEPS)
        if (spreading & box.movable & ~box.inside(_snapped(target, spreading, held))).any():
            solution = held
            continue
        solution = _released(target, spreading, edge, held)
        if solution.value < held.value - _GAIN:
            continue
        if not held.converged:
            break
        curvature = target.objective.information(held.point, held.local)
        found = examine(target.objective, box, held, curvature)
        flat = np.linalg.qr(_idle(target, spreading & ~edge, held.point) * found.scale[:, None])[0]
        information = replace(
            found,
            flat=np.hstack([found.flat, flat]),
            tolerance=max(found.tolerance, 1e-4 * bool(flat.size)),
            bound=found.bound | edge,
        )
        return Optimum(held, information, singular=found.regular)
    return solution if solution.converged else target.solve(solution.point, limit=limit)


def _snapped(target: Target, spreading: Array, solution: Solution) -> Array:
    """The point, with each scale on its bound if that costs nothing."""
    box, point = target.box, solution.point
    scales = spreading & box.inside(point) & np.isfinite(box.lower) & np.isinf(box.upper)
    with np.errstate(all="ignore"):
        near = (point - box.lower) * solution.local.curvature.norms < 0.1
    for index in np.flatnonzero(scales & near):
        moved = np.where(np.arange(len(point)) == index, box.lower, point)
        point = moved if target.objective.value(moved) < solution.value + _NO_CHANGE else point
    return point


def _without_idle_correlations(target: Target, edge: Array, point: Array) -> tuple[Array, Array]:
    """The point and its edge, less each correlation that lies on ±1 only by chance."""
    box, edge, value = target.box, edge.copy(), target.objective.value(point)
    for index in np.flatnonzero(edge & np.isfinite(box.upper - box.lower)):
        moved = point.copy()
        moved[index] = (box.lower[index] + box.upper[index]) / 2
        if abs(target.objective.value(moved) - value) < _NO_CHANGE:
            point, edge[index] = moved, False
    return point, edge


def _spectrum(target: Target, free: Array, curvature: Curvature) -> Spectrum:
    """Bounded coordinates are scaled by their range, so that rounding error is not magnified."""
    box = target.box
    return curvature.spectrum(free, np.maximum(curvature.norms, 1 / (box.upper - box.lower)))


def _idle(target: Target, free: Array, point: Array) -> Array:
    """Directions among some coordinates along which nothing changes."""
    curvature = target.objective.quadratic(point).curvature
    if not curvature.finite:
        return np.zeros((len(point), 0))
    spectrum = _spectrum(target, free & target.box.inside(point), curvature)
    return spectrum.directions[:, np.abs(spectrum.values) < _LEVEL]


@staged("checking a scale of zero")
def _released(target: Target, spreading: Array, edge: Array, held: Solution) -> Solution:
    """The best fit that a step off the edge leads to, once the correlations have followed it."""
    box, point = target.box, held.point
    norms, start = held.local.curvature.norms, target.problem.coordinates.start
    two_sided = np.isfinite(box.upper - box.lower) & box.movable
    inward = np.where(norms > 0, box.lower + 0.3 / norms, start)
    middle, best = (box.lower + box.upper) / 2, held
    # The correlations are tried as they are, and with their signs turned.
    for share, pinned in ((0.95, edge), (-0.5, edge & ~two_sided))[
        : 1 + (spreading & two_sided).any()
    ]:
        correlations = middle + share * (point - middle)
        moved = np.where(spreading & two_sided, correlations, np.where(edge, inward, point))
        followed = minimize(target.objective, moved, box.pin(pinned, moved), 8, tolerance=1e-4)
        free = minimize(target.objective, followed.point, box, _STEPS, tolerance=_GAIN / 10)
        best = min(best, free, key=lambda solution: solution.value)
    if target.iteration_cost < _CHEAP and (scales := edge & ~two_sided).any():
        best = min(best, _further_out(target, scales, held), key=lambda solution: solution.value)
    return target.solve(best.point, limit=_STEPS) if best.value < held.value - _GAIN else held


def _further_out(target: Target, scales: Array, held: Solution) -> Solution:
    """The first other maximum along the profile of some scales that are zero; else the fit itself.

    A large group can hold a scale at zero, while a few small ones ask for a far larger one.
    """
    box, last, norms = target.box, held, held.local.curvature.norms
    # The curvature at zero is near nothing if zero is only just a maximum.
    unit = np.minimum(1 / norms, target.problem.coordinates.start - box.lower)
    for step in _FURTHER:
        moved = np.where(scales, box.lower + step * unit, last.point)
        last = minimize(target.objective, moved, box.pin(scales, moved), 8, tolerance=1e-3)
        if not last.value < held.value + _HOPELESS:
            break
        if last.value < held.value - _GAIN or last.local.gradient[scales] @ unit[scales] < 0:
            free = minimize(target.objective, last.point, box, _STEPS, tolerance=_GAIN / 10)
            if free.value < held.value - _GAIN:
                return free
    return held
