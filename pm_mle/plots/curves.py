"""Profile likelihoods as smooth curves, from as few refits as their shape allows."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import Akima1DInterpolator, CubicHermiteSpline, KroghInterpolator

from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile.profiler import CURVE_POINTS, Profiler, threshold

# In the units of Target.iteration_cost: an iteration so costly that hundreds of refits would be
# felt, and the work that the curves of one figure may take beyond their fewest points.
_COSTLY, _BUDGET = 0.003, 2.0
# The points on each side of a curve that bends little, and the fewest of any other.
_SKETCHED = _FEWEST_POINTS = 4
# It bends little if the log of its root's slope changes by less than this from point to point.
_BEND = 1.0
# The solver's tolerance at a point, whose deviance is then right to far less than a pixel.
_TOLERANCE = 1e-5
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


class Tracer:
    """Traces the profiles of one figure within a budget, of which each panel has a share."""

    def __init__(self, profiler: Profiler, panels: int) -> None:
        self.profiler, self._share = profiler, _BUDGET / max(panels, 1)
        # What may have been spent by the end of the present panel.
        self._allowed = profiler.effort.spent
        self._coarse: dict[str, None] = {}

    @property
    def notes(self) -> list[str]:
        """What the figure has to say of curves that have fewer points than their shape asks."""
        which = listing(self._coarse)
        return [f"To save time, few points were computed for {which}."] * bool(self._coarse)

    def _affords(self, index: int) -> bool:
        if not (left := self.profiler.effort.spent < self._allowed):
            self._coarse[self.profiler.labels[index]] = None
        return left

    def trace(self, index: int, ci_prob: float) -> Curve:
        """A parameter's profile, to beyond the ends of its interval; empty if it has none."""
        profiler = self.profiler
        if (curve := self._sketched(index, ci_prob)) is not None:
            self._allowed += self._share
            return curve
        # Each side's points take about three iterations each, and half is left for refining them.
        count = self._share / (12 * profiler.estimate.target.iteration_cost)
        count = int(np.clip(count, _FEWEST_POINTS, CURVE_POINTS))
        with np.errstate(all="ignore"):
            values, drops = np.reshape(profiler.curve(index, ci_prob, count, _TOLERANCE), (-1, 2)).T
        return self.refined(index, Curve.through(values, 2 * drops))

    def _sketched(self, index: int, ci_prob: float) -> Curve | None:
        """The curve from a few points, if the root of the deviance bends little between them."""
        estimate = self.profiler.estimate
        if not estimate.df > 0:
            return None
        reach = max(np.sqrt(2 * threshold(estimate, max(ci_prob, 0.997))), np.sqrt(_FADED) + 0.1)
        roots, centre = np.linspace(0, reach, _SKETCHED + 1)[1:], estimate.values[index]
        known = [(0.0, centre, np.nan)]
        for direction in (-1, 1):
            if len(nodes := self.profiler.sketch(index, direction, roots.tolist())) < _SKETCHED:
                return None
            # The signed root r of the deviance, the value v, and dv/dr.
            known += [(direction * n.root, n.value, n.root / abs(n.slope)) for n in nodes]
        signed, values, rates = np.array(sorted(known)).T
        steps = np.diff(values) / np.diff(signed)
        if not ((steps > 0).all() and np.abs(np.diff(np.log(steps))).max() < _BEND):
            return None
        # The standard error need not be the observed one, so the middle's slope is its neighbours'.
        near = _SKETCHED + np.array([-1, -1, 0, 1, 1])
        facts = np.where([False, True, False, False, True], rates[near], values[near] - centre)
        rates[_SKETCHED] = KroghInterpolator(signed[near], facts).derivative(0.0)
        grid = np.linspace([signed[0], 0], [0, signed[-1]], CURVE_POINTS + 1).T.ravel()
        return Curve.through(CubicHermiteSpline(signed, values, rates)(grid), grid**2)

    def refined(self, index: int, curve: Curve) -> Curve:
        """A curve with points added where it is steep, and without a runaway's long level tail."""
        if not curve.drawable:
            return curve
        ridge, estimate = self.profiler.ridge(index), self.profiler.estimate.values[index]
        self._allowed = max(self._allowed + self._share, ridge.effort.spent + self._share / 2)
        for _ in range(_MAX_HALVINGS):
            gaps = np.abs(np.diff(np.sqrt(curve.deviances.clip(0, _FADED))))
            if gaps.max() < _MAX_GAP or not self._affords(index):
                break
            middle = curve.values[gaps.argmax() :][:2].mean()
            node, converged = ridge.at(middle, ridge.base, _TOLERANCE) or (ridge.base, False)
            if not converged:
                break
            curve = Curve.through(
                np.r_[curve.values, node.value], np.r_[curve.deviances, 2 * node.drop]
            )
        if np.isnan(estimate):
            # One point of a ridge says nothing of its scale, so show a good stretch of it.
            reach = 2 * max(abs(ridge.base.value), 1)
            return self.extended(index, curve, (ridge.base.value - reach, ridge.base.value + reach))
        return curve.without_tail(estimate, _LEVEL)

    def extended(self, index: int, curve: Curve, limits: tuple[float, float]) -> Curve:
        """A curve, carried on to some limits wherever the likelihood has not yet died away."""
        if not curve.drawable:
            return curve
        ridge, points = (
            self.profiler.ridge(index),
            list(zip(curve.values, curve.deviances, strict=True)),
        )
        faded = 7 if is_costly(self.profiler.estimate) else _FADED
        for side, limit in zip((0, -1), np.clip(limits, *ridge.limits), strict=True):
            last, near = curve.values[side], ridge.base
            if curve.deviances[side] > faded or (limit <= last if side else limit >= last):
                continue
            count = _EXTENSION_POINTS if self._affords(index) else 2
            for value in np.linspace(last, limit, count + 1)[1:]:
                near, converged = ridge.at(value, near, _TOLERANCE) or (near, False)
                points += [(near.value, 2 * near.drop)] * converged
                if not converged or 2 * near.drop > faded:
                    break
        return Curve.through(*np.array(points).T)
