"""Profile likelihoods as smooth curves, from as few refits as their shape allows."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import Akima1DInterpolator

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile.profiler import Profiler
from pm_mle.inference.wald import quantile

# In the units of Target.iteration_cost: where thirty refits for each curve would be felt.
_COSTLY = 0.01
# A root of the deviance this close to a parabola's, on both sides, is drawn from three points.
_PARABOLIC = 0.03
# A fall in deviance that rounding error does not explain.
HIGHER = -0.01
# Deviances at which a likelihood looks like zero, and like its limit.
_FADED, _LEVEL = 12, 0.02
# The most that the root of the deviance should change between two points.
_MAX_GAP = 0.4
_EXTENSION_POINTS, _MAX_HALVINGS = 10, 16


@dataclass(frozen=True)
class Curve:
    """The deviance at some increasing values of a parameter."""

    values: Array
    deviances: Array

    @classmethod
    def through(cls, values: Array, deviances: Array) -> "Curve":
        known = np.isfinite(values) & np.isfinite(deviances)
        distinct, firsts = np.unique(values[known], return_index=True)
        return cls(distinct, deviances[known][firsts])

    @property
    def drawable(self) -> bool:
        return len(self.values) > 1

    def without_tail(self, estimate: float, level: float) -> "Curve":
        """For an infinite estimate, the curve up to its first point below a deviance."""
        order = slice(None, None, -1 if estimate < 0 else 1)
        below = np.flatnonzero(self.deviances[order] < level)
        if not (np.isinf(estimate) and below.size and below[0] > 2):
            return self
        kept = slice(below[0] + 1)
        return Curve.through(self.values[order][kept], self.deviances[order][kept])

    def smooth(self) -> tuple[Array, Array]:
        """The curve on a finer grid. The signed root of the deviance is nearly straight."""
        count = len(self.values)
        grid = np.interp(np.linspace(0, count - 1, 241), np.arange(count), self.values)
        lowest = min(self.deviances.min(), 0)
        # A curve that falls all the way to its last point has only one side.
        sides = np.where(np.arange(count) < self.deviances.argmin() % (count - 1), -1, 1)
        roots = Akima1DInterpolator(self.values, sides * np.sqrt(self.deviances - lowest))(grid)
        return grid, roots**2 + lowest


def is_costly(estimate: Estimate) -> bool:
    return estimate.target.iteration_cost > _COSTLY


def trace(profiler: Profiler, index: int, ci_prob: float) -> Curve:
    """A parameter's profile, to beyond the ends of its interval; empty if it has none."""
    estimate = profiler.estimate
    if is_costly(estimate) and estimate.optimum.regular and estimate.has_error[index]:
        ridge, reach = profiler.ridge(index), quantile(estimate, max(ci_prob, 0.997))
        values = ridge.base.value + reach * ridge.scale * np.array([-1, 0, 1])
        if ridge.limits[0] < values[0] and values[2] < ridge.limits[1]:
            found = [ridge.at(value, ridge.base, 1e-3) for value in values[::2]]
            ends = [pair[0] for pair in found if pair and pair[1]]
            if len(ends) == 2 and all(abs(end.root / reach - 1) < _PARABOLIC for end in ends):
                nodes = [ends[0], ridge.base, ends[1]]
                return Curve.through(*np.array([(s.value, 2 * s.drop) for s in nodes]).T)
    values, drops = np.reshape(profiler.curve(index, ci_prob), (-1, 2)).T
    return refined(profiler, index, Curve.through(values, 2 * drops))


def refined(profiler: Profiler, index: int, curve: Curve) -> Curve:
    """A curve with points added where it is steep, and without a runaway's long level tail."""
    if not curve.drawable:
        return curve
    ridge, estimate = profiler.ridge(index), profiler.estimate.values[index]
    for _ in range(_MAX_HALVINGS):
        gaps = np.abs(np.diff(np.sqrt(curve.deviances.clip(0, _FADED))))
        if gaps.max() < _MAX_GAP:
            break
        middle = curve.values[gaps.argmax() :][:2].mean()
        node, converged = ridge.at(middle, ridge.base, 1e-6) or (ridge.base, False)
        if not converged:
            break
        curve = Curve.through(
            np.r_[curve.values, node.value], np.r_[curve.deviances, 2 * node.drop]
        )
    if np.isnan(estimate):
        # One point of a ridge says nothing of its scale, so show a good stretch of it.
        reach = 2 * max(abs(ridge.base.value), 1)
        return extended(
            profiler, index, curve, (ridge.base.value - reach, ridge.base.value + reach)
        )
    return curve.without_tail(estimate, _LEVEL)


def extended(profiler: Profiler, index: int, curve: Curve, limits: tuple[float, float]) -> Curve:
    """A curve, carried on to some limits wherever the likelihood has not yet died away."""
    if not curve.drawable:
        return curve
    ridge, points = profiler.ridge(index), list(zip(curve.values, curve.deviances, strict=True))
    faded = 7 if is_costly(profiler.estimate) else _FADED
    for side, limit in zip((0, -1), np.clip(limits, *ridge.limits), strict=True):
        last, near = curve.values[side], ridge.base
        if curve.deviances[side] > faded or (limit <= last if side else limit >= last):
            continue
        for value in np.linspace(last, limit, _EXTENSION_POINTS + 1)[1:]:
            near, converged = ridge.at(value, near, 1e-6) or (near, False)
            points += [(near.value, 2 * near.drop)] * converged
            if not converged or 2 * near.drop > faded:
                break
    return Curve.through(*np.array(points).T)
