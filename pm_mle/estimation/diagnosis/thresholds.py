"""Recognises binary groups whose likelihood is highest when the effects' scale is infinite.

Let the scale and the coefficients grow together, as σ and σb. Each row then only says whether
x·b + l·u is above zero, where u is its group's standardised effect. So a group's likelihood tends
to the chance that u lies between the thresholds -x·b / l of its rows. That is above zero only if,
in every group, x·b puts all successes above all failures: always if a group's responses never vary.
No quadrature can follow the likelihood so far, and each would report a maximum of its own.
"""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.estimation.information import Information
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.likelihoods.marginal.nesting import Nesting, summed
from pm_mle.solver import Solution

# The widths that smooth the nearest threshold, in turn; and the least b that is not zero.
_WIDTHS, _ZERO = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6), 1e-3
# Finite scales, on the scale of the link, that the limit has to beat.
_SCALES = (1.0, 3.0, 9.0, 27.0)


def threshold_limit(target: Target, rough: Solution) -> Optimum | None:
    """The limit, if it is as likely as a rough optimum and as the points on the way to it."""
    marginal, hierarchy = target.objective, target.problem.hierarchy
    if not isinstance(marginal, Marginal) or not isinstance(rows := marginal.conditional, Affine):
        return None
    assert hierarchy is not None
    scales = hierarchy.spreading & target.box.movable & np.isinf(target.box.upper)
    family = rows.pooled.family
    binary = len(sides := family.sides()) == 1 and not (sides == 0).any()
    if not (binary or family.has_levels) or not (scales.any() and rows.slots.prior.is_standard):
        return None
    if binary and len(rows.slots.index) == 1 and _has_free_design(target, rows):
        found = _Thresholds(marginal.nesting, rows, np.nan_to_num(sides[0]), rough.point).limit()
    else:
        # The limit is a hierarchy itself, so only its plainest form is recognised.
        outcomes = np.where(
            np.isnan(sides).all(axis=0), np.nan, sides[0] if binary else family.response
        )
        constant = (_never_varies(Nesting(rows.slots, g), outcomes) for g in rows.slots.groupings)
        found = (np.nan, np.zeros(len(rough.point))) if any(constant) else None
    if found is None:
        return None
    value, signs = found
    if len(rows.slots.index) == 1:
        signs = signs + scales
    changes = target.problem.coordinates.carry(rough.point, signs[:, None])[:, 0]
    limits, size = np.where(changes == 0, np.nan, np.copysign(np.inf, changes)), len(signs)
    flat = np.eye(size)[:, target.box.movable]
    nothing = Information(np.zeros((size, 0)), flat, np.ones(size), 1e-6, np.zeros(size, bool))
    solution = replace(rough, local=replace(rough.local, value=value - marginal.constant))
    return Optimum(solution, nothing, Kind.SEPARATION, limits, thresholds=True)


def _has_free_design(target: Target, rows: Affine) -> bool:
    if (linear := rows.linear) is None or sum(len(p.columns) for p in rows.pooled.predictors) > len(
        linear.columns
    ):
        return False
    return bool(np.isinf([target.box.lower, target.box.upper])[:, linear.columns].all())


def _never_varies(nesting: Nesting, outcomes: Array) -> bool:
    """Whether each group's outcomes are alike, and most groups have several. NaN is none."""
    groups, outcomes = (each[~np.isnan(outcomes)] for each in (nesting.groups, outcomes))
    own = np.zeros(len(nesting.seats))
    own[groups] = outcomes
    return bool((own[groups] == outcomes).all() and np.median(np.bincount(groups)) > 1)


class _Thresholds:
    def __init__(self, nesting: Nesting, rows: Affine, sides: Array, point: Array) -> None:
        assert rows.linear is not None
        self._nesting, self._rows, self._linear, self._point = nesting, rows, rows.linear, point
        self._loadings = rows.loadings(point)
        self._scale = float(np.sqrt(np.mean(self._loadings**2)))
        # Each row bounds u from below (0) or from above (1), in its group's cell of a table.
        self._counted = np.flatnonzero(sides)
        self._signs = np.sign(sides * self._loadings)[self._counted]
        self._cells = 2 * nesting.groups[self._counted] + (self._signs < 0)

    def _nearest(self, thresholds: Array, width: float) -> tuple[Array, Array]:
        """By group, the lower and the upper bound; and each row's share in its own."""
        signed, nearest = self._signs * thresholds, np.full(2 * len(self._nesting.seats), -np.inf)
        np.maximum.at(nearest, self._cells, signed)
        shares = np.exp((signed - nearest[self._cells]) / width)
        totals = np.bincount(self._cells, shares, len(nearest))
        counts = np.bincount(self._cells, minlength=len(nearest))
        nearest += width * np.log(np.where(counts > 0, totals / counts.clip(1), 1))
        return (nearest.reshape(-1, 2) * [1, -1]).T, shares / totals[self._cells]

    def _value(self, b: Array, design: Array, width: float) -> tuple[float, Array]:
        (lower, upper), shares = self._nearest(design @ b, width)
        chances = np.where(
            lower > 0,
            special.ndtr(-lower) - special.ndtr(-upper),
            special.ndtr(upper) - special.ndtr(lower),
        )
        if not (chances > 0).all():
            return np.inf, np.zeros(len(b))
        slopes = np.exp(-np.square([lower, upper]) / 2) / np.sqrt(2 * np.pi) / chances * [[1], [-1]]
        return float(-np.log(chances).sum()), (slopes.T.ravel()[self._cells] * shares) @ design

    def limit(self) -> tuple[float, Array] | None:
        """Minus the log-likelihood of the limit and the signs of b, if that is the highest."""
        linear, counts = self._linear, np.bincount(self._cells // 2)
        weights = self._rows.pooled.weights
        if not (self._scale > 0 and self._signs.all()) or (counts.max() < 2 and weights is None):
            return None
        units = (self._scale / self._loadings)[self._counted]
        b = self._point[linear.columns] / self._scale
        lower, upper = self._nearest(-units * (linear.design @ b)[self._counted], _WIDTHS[-1])[0]
        if not (lower < upper).all():
            return None
        design = -units[:, None] * linear.design[self._counted]
        basis = np.linalg.pinv(np.linalg.qr(design, mode="r")) * np.sqrt(len(design))
        b = np.linalg.lstsq(basis, b)[0]
        for width in _WIDTHS:
            found = optimize.minimize(self._value, b, (design @ basis, width), "BFGS", jac=True)
            b = found.x if np.isfinite(found.fun) else b
        value, b = self._value(b, design @ basis, _WIDTHS[-1])[0], basis @ b
        # The link's own noise adds about 3 to the variance, and b makes up for it.
        finite = [(s, np.sqrt(s * s + 3) * b) for s in _SCALES]
        finite.append((self._scale, self._point[linear.columns]))
        if any(self._exactly(*each) < value - 1e-3 for each in finite if each[0] < 2 * _SCALES[-1]):
            return None
        signs = np.zeros(len(self._point))
        signs[linear.columns] = np.sign(b) * (
            np.abs(b) * design.std(axis=0).clip(np.abs(design).min(axis=0)) > _ZERO
        )
        return value, signs

    def _exactly(self, scale: float, coefficients: Array) -> float:
        """Minus the log-likelihood at a finite scale, by the trapezoid rule on a fine grid."""
        point, rows = self._point.copy(), self._rows
        point[self._linear.columns] = coefficients
        step = min(0.2, 0.6 / scale)
        at, totals = rows.at(point), np.full(len(self._nesting.seats), -np.inf)
        nodes = np.arange(-7, 7, step)
        for some in np.array_split(nodes, 1 + len(nodes) * len(self._loadings) // 100_000):
            effects = np.outer(some * scale / self._scale, np.ones(rows.slots.size))
            logs = -summed(self._nesting.by_group, at(effects).losses) - some[:, None] ** 2 / 2
            totals = np.logaddexp(totals, np.logaddexp.reduce(logs, axis=0, initial=-np.inf))
        return float(rows.constant - (totals + np.log(step / np.sqrt(2 * np.pi))).sum())
