"""Predictors: one number for each row, as a function of the solver's point."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from pm_mle.core.arrays import THREADED_CELLS, Array, map_blocks
from pm_mle.likelihoods.factored import Factored


class Differentiable(Protocol):
    """A vector-valued function of the solver's point.

    As a predictor that is not affine, it needs ``hessian(point, weights, directions)`` too: that of
    ``weights @ self``, or its product with some directions. Only Fisher scoring does without.
    """

    @property
    def columns(self) -> Array:
        """The coordinates that it depends on."""

    def __call__(self, point: Array) -> Array: ...

    def jacobian(self, point: Array) -> Array:
        """Derivatives, with a row for each output and a column for each of ``columns``."""

    def vjp(self, point: Array, weights: Array) -> Array:
        """``weights @ jacobian``."""


class Many(Protocol):
    """A predictor at a batch of points (rows), each of which may have rows of data of its own."""

    @property
    def columns(self) -> Array: ...

    def at(self, points: Array) -> tuple[Array, Array]:
        """Values by member and row, and derivatives by member, column and row.

        An axis of members or of rows has a length of one where they are all alike.
        """

    def values(self, points: Array) -> Array:
        """The first result of `at`."""

    def select(self, members: Array | slice) -> "Many": ...


@dataclass(frozen=True)
class ManyLinear:
    """Implements `Many` for a design."""

    slopes: Array
    columns: Array
    offset: Array

    def at(self, points: Array) -> tuple[Array, Array]:
        own, slopes = points[:, self.columns], self.slopes
        if not own.any():
            # A bootstrap's replicates all start from here, so one row can stand for them.
            return self.offset + 0 * slopes[:1, :1].sum(axis=1), slopes
        values = own @ slopes[0] if len(slopes) == 1 else np.einsum("mk,mki->mi", own, slopes)
        values += self.offset
        return values, slopes

    def values(self, points: Array) -> Array:
        return self.at(points)[0]

    def select(self, members: Array | slice) -> Many:
        slopes, offset = (v if len(v) == 1 else v[members] for v in (self.slopes, self.offset))
        return ManyLinear(slopes, self.columns, offset)


@dataclass(frozen=True)
class Linear:
    """``design @ point[columns] + offset``."""

    # An array, or a Factored.
    design: Any
    columns: Array
    offset: Array | None = None

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.design, Factored)

    def block(self, point: Array, rows: slice | None = None) -> Array:
        """The values of some rows, or of all, in one product."""
        if rows is None:
            values = self.design @ point[self.columns]
            return np.asarray(values if self.offset is None else values + self.offset)
        values = self.design[rows] @ point[self.columns]
        return np.asarray(values if self.offset is None else values + self.offset[rows])

    def __call__(self, point: Array) -> Array:
        if self.is_sparse or self.design.size < THREADED_CELLS:
            return self.block(point)
        return np.concatenate(map_blocks(lambda rows: self.block(point, rows), *self.design.shape))

    def jacobian(self, point: Array) -> Array:
        design: Array = self.design
        return design

    def vjp(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.design)

    def take(self, rows: Array | slice) -> Self:
        offset = None if self.offset is None else self.offset[rows]
        if self.is_sparse:
            return replace(self, design=self.design[rows], offset=offset)
        if self.design.flags.f_contiguous:
            # Gathering within each column spares a transposition.
            design = self.design.T.take(np.arange(len(self.design))[rows], axis=1).T
        else:
            design = np.asfortranarray(self.design[rows])
        return replace(self, design=design, offset=offset)

    def on_rows(self, rows: Array | slice) -> Self:
        """As `take`, but a slice copies no dense column."""
        if not isinstance(rows, slice):
            return self.take(rows)
        offset = None if self.offset is None else self.offset[rows]
        return replace(self, design=self.design[rows], offset=offset)

    def many(self, rows: Array | None) -> Many | None:
        """The predictor for a batch, with some rows for each member, or all of them."""
        if self.is_sparse:
            return None
        chosen = np.s_[None, :] if rows is None else rows
        offset = np.zeros((1, 1)) if self.offset is None else self.offset[chosen]
        return ManyLinear(self.design[chosen].swapaxes(1, 2), self.columns, offset)


@dataclass(frozen=True)
class Shared:
    """One value for all rows, such as a shape parameter. Its Jacobian has one row."""

    single: Differentiable
    # A value for each row, which only a limit has.
    offset: Array | None = None

    @property
    def columns(self) -> Array:
        return self.single.columns

    def __call__(self, point: Array) -> Array:
        return self.single(point) if self.offset is None else self.single(point) + self.offset

    def jacobian(self, point: Array) -> Array:
        return self.single.jacobian(point)

    def vjp(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights.sum() * self.jacobian(point)[0])

    def hessian(self, point: Array, weights: Array, directions: Array | None) -> Array:
        single: Any = self.single
        return np.asarray(single.hessian(point, weights.sum(keepdims=True), directions))

    def on_rows(self, rows: Array | slice) -> Self:
        return self if self.offset is None else replace(self, offset=self.offset[rows])

    take = on_rows

    def many(self, rows: Array | None) -> Many | None:
        return many(self.single, None) if self.offset is None else None


def many(predictor: Differentiable, rows: Array | None) -> Many | None:
    """A predictor for a batch; None if it has no such form."""
    found: Many | None = getattr(predictor, "many", lambda _: None)(rows)
    return found


def is_affine(predictor: Differentiable) -> bool:
    return isinstance(predictor.single if isinstance(predictor, Shared) else predictor, Linear)


def affine_columns(predictor: Differentiable) -> Array:
    """Which of its columns it is known to be jointly affine in, while the others are held."""
    own = predictor.single if isinstance(predictor, Shared) else predictor
    return np.asarray(getattr(own, "affine_columns", np.full(len(own.columns), is_affine(own))))


def slope_error(predictor: Differentiable) -> float:
    """The relative error of a Jacobian that comes from differences; zero for an exact one."""
    if isinstance(predictor, Shared | Selection):
        return slope_error(predictor.single if isinstance(predictor, Shared) else predictor.whole)
    return getattr(predictor, "slope_error", 0.0)


@dataclass(frozen=True)
class Selection:
    """Some of a predictor's rows, which may repeat."""

    whole: Differentiable
    rows: Array | slice

    @property
    def columns(self) -> Array:
        return self.whole.columns

    def __call__(self, point: Array) -> Array:
        return self.whole(point)[self.rows]

    def jacobian(self, point: Array) -> Array:
        return self.whole.jacobian(point)[self.rows]

    def _spread(self, point: Array, weights: Array) -> Array:
        count = len(self.whole(point))
        return np.bincount(np.arange(count)[self.rows], weights, count)

    def vjp(self, point: Array, weights: Array) -> Array:
        return self.whole.vjp(point, self._spread(point, weights))

    def hessian(self, point: Array, weights: Array, directions: Array | None) -> Array:
        whole: Any = self.whole
        return np.asarray(whole.hessian(point, self._spread(point, weights), directions))
