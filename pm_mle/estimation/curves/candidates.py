"""Draws a curve's nonlinear parameters, each by its role and in the data's own units.

A parameter is drawn by choosing what some step should give at a random row, and solving for it.
So a location lands among the values that it is compared with, and a rate makes the argument of its
exp about one. Every data set gets the same random numbers, so none depends on the others.
"""

from typing import Any

import numpy as np
import pytensor.scalar as ps

from pm_mle.autodiff.analysis.curves import Coordinates, Role, Use
from pm_mle.autodiff.inversion import undone
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.frequencies import likely_cycles


class Candidates:
    """New values for some points, which lie by data set and candidate."""

    def __init__(
        self, curve: Curve, points: Array, residuals: Array, rng: np.random.Generator
    ) -> None:
        """``residuals`` are those of each data set's best fit so far, which show where to look."""
        self._curve, self._rng, self._residuals = curve, rng, residuals
        self.points, self._count = points.copy(), points.shape[1]
        self._sets, self._drawn = np.arange(curve.sets)[:, None], set[int]()

    def redraw(self, own: Coordinates, use: Use | None, chosen: Array, element: Array) -> None:
        """Draw one slot's coordinates in the ``chosen`` candidates.

        All of them get the value, or only the one that ``element`` names, unless that is -1.
        """
        box, rng, first = self._curve.box, self._rng, min(own)
        lower, upper = box.lower[first], box.upper[first]
        values = self._anywhere(first) if use is None else self._by_role(use)
        for other in self._curve.anatomy.kin(own)[:1]:
            related = self.points[..., other] * self._decades(-2.5, 0.5)
            values = np.where(self._chance(0.4 * (other in self._drawn)), related, values)
        self._drawn |= own
        if np.isfinite(upper - lower):
            spare: Array = rng.uniform(lower, upper, self._count)
            values = np.where(self._chance(0.3), spare, values)
        else:
            spare = self._anywhere(first)
            values = np.where(self._chance(0.08), spare, values)
        for instead in (-values, spare, self.points[..., first]):
            values = np.where((values > lower) & (values < upper), values, instead)
        for index in own:
            here = chosen & ((element == index) | (element < 0))
            self.points[..., index] = np.where(here, values, self.points[..., index])
        self.points = box.clip(self.points)

    def _chance(self, share: float) -> Array:
        return np.asarray(self._rng.random(self._count) < share)

    def _decades(self, low: float, high: float) -> Array:
        return np.asarray(10 ** self._rng.uniform(low, high, self._count))

    def _signs(self, positive: float) -> Array:
        return np.where(self._chance(positive), 1.0, -1.0)

    def _anywhere(self, index: int) -> Array:
        """With no role to go by: near the start, a fraction, or a number of moderate size."""
        start, rng = self._curve.start[index] or 1.0, self._rng
        near = start * np.exp(rng.normal(size=self._count) * self._decades(-1.3, 0.3))
        others = np.where(self._chance(0.4), rng.random(self._count), self._decades(-1.5, 1.5))
        return np.where(self._chance(0.4), near, others * self._signs(0.8))

    def _pairs(self, *, by_residual: bool) -> Array:
        """Two rows for each candidate. The first may be where the best fit is poor."""
        curve, shares = self._curve, self._rng.random((2, self._count))
        pairs = np.tile((shares * curve.length).astype(int).T, (curve.sets, 1, 1))
        if by_residual:
            totals = np.cumsum(np.nan_to_num(self._residuals) ** 2, axis=1)
            # Each data set has a stretch of its own, so that one search serves them all.
            totals = totals / (totals[:, -1:] + 1e-300) + self._sets
            places = (
                np.searchsorted(totals.ravel(), shares[0] + self._sets) - self._sets * curve.length
            )
            pairs[..., 0] = np.where(
                self._chance(0.6), places.clip(0, curve.length - 1), pairs[..., 0]
            )
        return pairs

    def _by_role(self, use: Use) -> Array:
        curve, role, count = self._curve, use.role, len(use.links)
        if role is Role.FREQUENCY:
            angles = _Run(curve, self.points[:, :1], None)[use.slot(count)][:, 0]
            pairs = np.stack([angles.argmax(axis=1), angles.argmin(axis=1)], axis=1)[:, None]
            pairs = np.broadcast_to(pairs, (curve.sets, self._count, 2))
        else:
            pairs = self._pairs(by_residual=role is Role.LOCATION)
        run = _Run(curve, self.points, pairs)
        wanted = curve.wanted[self._sets[..., None], pairs]
        if role is Role.FREQUENCY:
            cycles = likely_cycles(curve, angles, self._residuals, self._count, self._rng)
            here, there = np.moveaxis(run[use.slot(count)], -1, 0)
            return run.solved(use, count, here * 2 * np.pi * cycles / np.abs(here - there))
        if role is Role.SCALE:
            return self._scale(use, run)
        if role is Role.SIZE:
            largest = np.take_along_axis(
                curve.wanted, np.abs(curve.wanted).argmax(axis=1)[:, None], 1
            )
            sizes = np.where(self._chance(0.5), largest * self._decades(-0.1, 0.3), wanted[..., 0])
            sizes = np.where(self._chance(0.2), wanted[..., 0] - wanted[..., 1], sizes)
            return run.solved(use, use.alone, sizes)
        assert use.decided is not None
        step, place = use.decided
        beside = next(
            s for k, s in enumerate(step.inputs) if k != place and s in curve.anatomy.has_data
        )
        here, there = np.moveaxis(run[beside], -1, 0)
        if role is Role.EXPONENT:
            goal = self._decades(-0.7, 0.8) * self._signs(0.75)
        elif role is Role.BASE:
            goal = np.exp(self._decades(-0.7, 1) * self._signs(0.3) / np.abs(here - there))
        else:
            goal = self._location(use, here, there, wanted[..., 0])
        return run.solved(use, count, goal * np.ones_like(here))

    def _location(self, use: Use, here: Array, there: Array, wanted: Array) -> Array:
        """A value to compare with, or to add to, some that the data give at two rows."""
        assert use.decided is not None
        anatomy, rng, (step, _) = self._curve.anatomy, self._rng, use.decided
        (total,), adds = step.outputs, isinstance(scalar_op(step.node.op), ps.Add)
        shifts = np.where(
            self._chance(0.6),
            rng.normal(size=self._count) / self._curve.length,
            rng.random(self._count),
        )
        among = here + (there - here) * shifts
        beyond = here + (here - there) * self._decades(-0.5, 1)
        # As K in K + x, which is of the size of x and does not cancel it.
        apart = -here * self._decades(-2, 1)
        if anatomy.must_keep_its_sign(total):
            goal = np.where(
                self._chance(0.7 if adds else 0.3),
                apart,
                np.where(self._chance(0.3), among, beyond),
            )
        else:
            goal = np.where(self._chance(0.8), among, np.where(self._chance(0.3), apart, beyond))
        if not adds:
            return goal
        # In exp(a + b x), a also sets the size of the response.
        raised = any(isinstance(scalar_op(s.node.op), ps.Exp) for s, _ in anatomy.readers[total])
        return np.asarray(raised * self._chance(0.5) * np.log(np.abs(wanted)) - goal)

    def _scale(self, use: Use, run: "_Run") -> Array:
        """A multiplier at which its term is about one, or as large as what it is added to."""
        assert use.decided is not None
        (step, place), anatomy = use.decided, self._curve.anatomy
        count, size = len(use.links), np.ones(1)
        here, there = np.moveaxis(run[use.slot(count)], -1, 0)
        if isinstance(scalar_op(step.node.op), ps.Add | ps.Sub | ps.Maximum | ps.Minimum):
            beside = step.inputs[0 if place else 1]
            # A parameter alone is drawn later, to suit this one.
            if beside in anatomy.has_data or not anatomy.depends.get(beside):
                size = np.abs(run[beside][..., 0])
        # With an offset, as a year has, it is the change between rows that has to be about one.
        goal = here * size / np.where(self._chance(0.4), np.abs(here - there), np.abs(here))
        first = use.alone + 1
        goal = np.copysign(run.solved(use, count, goal, first), run[use.slot(first)][..., 0])
        # A peak may be as narrow as the space between rows.
        narrow = self._decades(0, max(np.log10(self._curve.length / 2), 1))
        factors = np.where(self._chance(0.6), self._decades(-0.8, 0.7), narrow)
        present = run[use.leaf][..., 0]
        sign = np.where(
            present * (self._curve.start[anatomy.copies[use.leaf].max()] or 1) < 0, -1, 1
        )
        signs = np.where(use.alone == 0, sign, 1) * self._signs(0.8)
        return run.solved(use, first, goal * factors * signs)


class _Run:
    """The value of each slot, by data set, candidate and row."""

    def __init__(self, curve: Curve, points: Array, rows: Array | None) -> None:
        """``rows`` has some for each data set and candidate, as places in that data set."""
        assert curve.whole is not None
        self._curve, self._shape, self._rows = curve, points.shape[:2], rows
        self._length = curve.length if rows is None else rows.shape[2]
        function = (
            curve.batched(np.repeat(np.arange(curve.sets), points.shape[1]))
            if rows is None or curve.axes is None
            else None
        )
        if function is None:
            assert rows is not None and curve.axes is not None  # noqa: PT018
            if curve.rows is not None:
                rows = curve.rows[np.arange(curve.sets)[:, None, None], rows]
            function, self._rows = (
                curve.whole.on_rows(rows.reshape(-1, self._length), curve.axes),
                None,
            )
        self._batched = function.own | curve.function.program.varying
        self._values: list[Any] = function.run(points.reshape(-1, points.shape[2]))

    def __getitem__(self, slot: int) -> Array:
        values = np.asarray(self._values[slot])
        values = np.abs(values) if np.iscomplexobj(values) else values.astype(float, copy=False)
        if self._curve.anatomy.rows in (shape := self._curve.function.program.shapes[slot]):
            # Of a matrix with a column for each term, the first stands for them all.
            values = values[
                ..., *(slice(None if n == self._curve.anatomy.rows else 1) for n in shape)
            ]
        values = (
            values.reshape(*self._shape, -1) if slot in self._batched else values.reshape(1, 1, -1)
        )
        if self._rows is not None and values.shape[2] > 1:
            return np.take_along_axis(values, self._rows % values.shape[2], axis=2)
        values = values if values.shape[2] == self._length else values[..., :1]
        return np.broadcast_to(values, (*self._shape, self._length))

    def solved(self, use: Use, count: int, goal: Array, stop: int = 0) -> Array:
        """The value after ``stop`` links that makes the one after ``count`` equal ``goal``."""
        for step, place in reversed(use.links[stop:count]):
            goal = undone(step, place, goal, [self[slot][..., 0] for slot in step.inputs])
        return goal
