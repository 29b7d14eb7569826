"""A start for a Gaussian process, whose likelihood may have a maximum at several length scales.

The same data can be a slow trend with much noise, or quick wiggles with little. And a length that
starts in the wrong units leaves the points uncorrelated, where the likelihood is nearly level.
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.target import Target
from pm_mle.model.kernels import Kernel
from pm_mle.solver import Box, Solution, minimize

# Lengths are halved from four times the points' typical distance, at most so many times.
_RUNG, _RUNGS = np.log(2), 16
# A climb takes at most so many steps, and ends within a tenth of a standard error.
_STEPS, _ROUGH = 40, 1e-2
# A rung's amplitudes are rough, so it is climbed from even if it is this much below the best.
_HOPEFUL, _CLIMBS = 4.0, 2
# The start keeps its own maximum unless another is higher by this.
_MARGIN = 0.02


@staged("trying other length scales")
def best_lengths(target: Target, kernels: list[Kernel], start: Array) -> Array:
    """The highest end of rough climbs from a start, and from the peaks over each length."""

    def climb(point: Array) -> Solution:
        return minimize(target.objective, point, target.box, _STEPS, tolerance=_ROUGH)

    best = climb(start)
    with np.errstate(all="ignore"):
        for kernel in kernels if np.isfinite(best.value) else ():
            for point in _other_peaks(target, kernel, best, start)[:_CLIMBS]:
                end = climb(point)
                best = end if end.value < best.value - _MARGIN else best
    return best.point


def _other_peaks(target: Target, kernel: Kernel, best: Solution, start: Array) -> list[Array]:
    """The peaks of a rough profile over the length, best first, but for the one that is known."""
    box = target.box
    if not len(lengths := kernel.lengths[box.movable[kernel.lengths]]):
        return []
    scales = np.union1d(kernel.amplitudes, np.flatnonzero(box.lower == 0))
    scales = np.setdiff1d(scales[box.movable[scales]], kernel.exponent.columns)
    # A scale that has collapsed could not grow again by any factor.
    positive = scales[box.lower[scales] == 0]
    point = best.point.copy()
    point[positive] = np.maximum(point[positive], point[positive].max(initial=0) / 10)
    point[lengths] = start[lengths]
    floor, points, values = _moved(box, point, scales, -2.0), [], []
    for rung in _ladder(kernel, box, point, lengths):
        rung[scales] = np.maximum(point, floor)[scales]
        value, point = _with_scales(target, rung, scales)
        points.append(point)
        values.append(value)
    padded = np.r_[np.inf, values, np.inf]
    peaks = (padded[1:-1] <= padded[:-2]) & (padded[1:-1] < padded[2:])

    def is_known(place: int) -> bool:
        apart = _log_size(kernel, points[place]) - _log_size(kernel, best.point)
        return bool(abs(apart) < 2 * _RUNG and values[place] > best.value)

    hopeful = (i for i in np.argsort(values) if peaks[i] and values[i] < best.value + _HOPEFUL)
    return [points[place] for place in hopeful if not is_known(place)]


def _moved(box: Box, point: Array, columns: Array, steps: Array | float) -> Array:
    """The point with some coordinates moved on the log scale, where unbounded ones already are."""
    moved, lower = point.copy(), box.lower[columns]
    stretched = lower + (point[columns] - lower) * np.exp(steps)
    moved[columns] = np.where(np.isfinite(lower), stretched, point[columns] + steps)
    return moved


def _log_size(kernel: Kernel, point: Array) -> float:
    return float(np.log(np.abs(kernel.exponent(point)).mean()))


def _ladder(kernel: Kernel, box: Box, point: Array, lengths: Array) -> Iterator[Array]:
    """Points with ever shorter lengths, until hardly any two rows are correlated."""
    # First give each length an equal share of an exponent of about one. It goes as a power of the
    # length that is at most the square, so a step of half a share's log cannot overshoot.
    for _ in range(5):
        size = np.exp(_log_size(kernel, point))
        nudged = [_log_size(kernel, _moved(box, point, own, 0.1)) for own in lengths[:, None]]
        shares = (np.exp(nudged) - size) / 0.1
        senses = np.sign(shares)
        steps = np.where(shares == 0, 0, senses * np.log(np.abs(shares) * len(lengths)))
        point = _moved(box, point, lengths, -steps / 2)
    before = np.inf
    for rung in range(-2, _RUNGS - 2):
        yield (here := box.clip(_moved(box, point, lengths, senses * rung * _RUNG)))
        correlation = np.exp(-np.abs(kernel.exponent(here))).mean()
        if 0.9 * before < correlation < 0.2 or correlation == before:
            return
        before = correlation


def _with_scales(target: Target, point: Array, scales: Array) -> tuple[float, Array]:
    """A rough fit of the scales by values alone, since a Hessian costs as much as dozens."""

    def moved(steps: Array) -> Array:
        return target.box.clip(_moved(target.box, point, scales, steps))

    def value(steps: Array) -> float:
        return float(np.nan_to_num(target.objective.value(moved(steps)), nan=np.inf, posinf=np.inf))

    if not len(scales):
        return value(np.zeros(0)), point
    simplex = np.eye(len(scales) + 1, len(scales), -1) * 0.5
    options = {"initial_simplex": simplex, "maxfev": 5 * len(scales)}
    found = optimize.minimize(value, simplex[0], method="Nelder-Mead", options=options)
    return float(found.fun), moved(found.x)
