"""The regression path: a family applied to predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pm_mle.core.arrays import Array, in_threads, map_blocks, row_blocks, widened
from pm_mle.likelihoods.factored import Factored
from pm_mle.likelihoods.families import Binomial, Family, Squares
from pm_mle.likelihoods.predictors import Differentiable, Linear, Selection
from pm_mle.solver import ERROR_CONDITION, Curvature, Quadratic, refined

# Up to this many cells in the Jacobian, QR costs too little to be worth avoiding.
_ALWAYS_QR_CELLS = 4_000
# With more coordinates than this, decomposing a root costs too much for every step of a curve.
_MAX_QR_WIDTH = 400
# With more coordinates than this, a gradient is cheaper without the Jacobian.
_MAX_FORWARD_WIDTH = 60
# Each part of a sparse design makes its own square matrix, so there are few.
_SPARSE_PARTS = 4


# One block's loss and, for each predictor, its gradient and its piece of the curvature.
type _Block = tuple[float, list[Array], list[Array]]


class _Sums(NamedTuple):
    loss: float
    gradient: Array
    # The blocks' cross-products, or their triangular factors; one list for each predictor.
    pieces: list[list[Array]]


@dataclass(eq=False)
class Regression:
    """The loss of independent rows. Add ``family.constant`` for the negative log-likelihood."""

    family: Family
    predictors: Sequence[Differentiable]
    size: int

    def __post_init__(self) -> None:
        self._constant_curvature: Curvature | None = None
        width = sum(len(predictor.columns) for predictor in self.predictors)
        self._sparse = any(isinstance(p, Linear) and p.is_sparse for p in self.predictors)
        self._use_qr = self.rows * width <= _ALWAYS_QR_CELLS and not self._sparse
        self._width = width

    @property
    def rows(self) -> int:
        return len(self.family.response)

    @property
    def linear(self) -> Linear | None:
        """The predictor, if there is just one and it is linear."""
        first = self.predictors[0]
        return first if len(self.predictors) == 1 and isinstance(first, Linear) else None

    @property
    def convex(self) -> bool:
        # Every link's probability and its complement are log-concave.
        return self.linear is not None

    @property
    def constant(self) -> float:
        return self.family.constant

    def unit(self, value: float) -> float:
        """The change in the loss that matters: the residual variance, or one log-likelihood."""
        if isinstance(self.family, Squares):
            return max(2 * value, self.family.rounding**2, 1e-290) / self.rows
        return 1.0

    def take(self, rows: Array | slice) -> "Regression":
        """The same regression on some of the rows, which may repeat."""
        predictors = [
            p.take(rows) if isinstance(p, Linear) else Selection(p, rows) for p in self.predictors
        ]
        return replace(self, family=self.family.take(rows), predictors=predictors)

    def on_rows(self, rows: Array | slice) -> "Regression | None":
        """As `take`, if that spares the work on the other rows; otherwise None."""
        predictors: list[Any] = [
            getattr(p, "on_rows", lambda _: None)(rows) for p in self.predictors
        ]
        if any(predictor is None for predictor in predictors):
            return None
        return replace(self, family=self.family.take(rows), predictors=predictors)

    @cached_property
    def _parts(self) -> list["Regression"]:
        """Blocks of rows with predictors of their own, where those are worked out best that way."""
        if self._sparse:
            size = -(-self.rows // _SPARSE_PARTS)
            blocks = [slice(first, first + size) for first in range(0, self.rows, size)]
        elif self.convex or len(blocks := row_blocks(self.rows, self._width)) < 3:
            return []
        first = self.on_rows(blocks[0])
        return [first, *filter(None, map(self.on_rows, blocks[1:]))] if first else []

    def _over_parts[T](self, work: Callable[["Regression"], T]) -> list[T]:
        def run(part: Regression) -> T:
            result = work(part)
            for predictor in part.predictors:
                getattr(predictor, "forget", bool)()
            return result

        return in_threads(run, self._parts)

    def value(self, point: Array) -> float:
        return self._sweep(point, sloped=False).loss

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._width <= _MAX_FORWARD_WIDTH or self.linear is not None:
            return self._sweep(point)[:2]
        values = [predictor(point) for predictor in self.predictors]
        terms = self.family.terms(values, slice(None))
        gradient = np.zeros(self.size)
        for predictor, slope in zip(self.predictors, terms.slopes, strict=True):
            gradient[predictor.columns] += predictor.pullback(point, slope)
        return float(np.nan_to_num(terms.losses.sum(), nan=np.inf, posinf=np.inf)), gradient

    def quadratic(self, point: Array, *, expected: bool = False) -> Quadratic:
        jacobians = None if self._parts else self._jacobians(point)
        if (curvature := self._constant_curvature) is not None:
            sums = self._sweep(point, jacobians)
        else:
            sums, curvature = self._curved_sweep(point, jacobians, expected)
            if self.convex and isinstance(self.family, Squares):
                self._constant_curvature = curvature
        bend: Callable[[Array], Array] | None = None
        if not self.convex and jacobians is None:
            bend = partial(self._bend_of_parts, point)
        elif not self.convex:
            bend = partial(self._bend, point, [p(point) for p in self.predictors], jacobians)
        return Quadratic(
            sums.loss,
            sums.gradient,
            curvature,
            terms=self.rows,
            unit=self.unit(sums.loss),
            rounding=self.family.rounding,
            exact=self.convex,
            bend=bend,
        )

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The expected information, given the expansion that the solver ended with."""
        differs = isinstance(self.family, Binomial) and self.family.link.name != "logit"
        if differs or (self._width > _MAX_QR_WIDTH and not self.convex):
            return self.quadratic(point, expected=True).curvature
        return local.curvature

    def _jacobians(self, point: Array) -> list[Array]:
        return [predictor.jacobian(point) for predictor in self.predictors]

    def _curved_sweep(
        self, point: Array, jacobians: list[Array] | None, expected: bool
    ) -> tuple[_Sums, Curvature]:
        if not self._use_qr:
            sums = self._sweep(point, jacobians, curved=True, expected=expected)
            matrix = np.zeros((self.size, self.size))
            for predictor, grams in zip(self.predictors, sums.pieces, strict=True):
                matrix[np.ix_(predictor.columns, predictor.columns)] += sum(grams)
            curvature = Curvature(matrix)
            if self._sparse:
                return sums, refined(curvature, partial(self._product, point, expected))
            if not curvature.finite or (
                self._width > _MAX_QR_WIDTH and not self.convex and not expected
            ):
                return sums, curvature
            values = curvature.spectrum(curvature.norms > 0).values
            if not len(values) or values[-1] < ERROR_CONDITION * values[0]:
                return sums, curvature
            self._use_qr = True
        sums = self._sweep(point, jacobians, curved=True, expected=expected)
        roots = []
        for predictor, factors in zip(self.predictors, sums.pieces, strict=True):
            factor = factors[0] if len(factors) == 1 else _triangle(np.vstack(factors))
            roots.append(widened(factor, predictor.columns, self.size))
        return sums, Curvature(root=np.vstack(roots))

    def _product(self, point: Array, expected: bool, directions: Array) -> Array:
        """The curvature times some directions, as Xᵀ(W(XV)), one direction at a time."""
        values = [predictor(point) for predictor in self.predictors]
        weights = self.family.terms(values, slice(None), expected).weights
        product = np.zeros_like(directions)
        for predictor, weight in zip(self.predictors, weights, strict=True):
            jacobian, own = predictor.jacobian(point), predictor.columns
            for column, direction in zip(product.T, directions.T, strict=True):
                change = jacobian @ direction[own]
                column[own] += (change if weight is None else weight * change) @ jacobian
        return product

    def _sweep(
        self,
        point: Array,
        jacobians: list[Array] | None = None,
        *,
        sloped: bool = True,
        curved: bool = False,
        expected: bool = False,
    ) -> _Sums:
        # Extended precision refines an ill-conditioned linear fit to the digits that the data hold.
        refined = self._use_qr and self._constant_curvature is not None
        exact_point = point.astype(np.longdouble) if refined else point
        factorise = (_root if self._use_qr else _gram) if curved else None

        def blocks(part: Regression, given: list[Array] | None = None) -> list[_Block]:
            # A dense linear predictor is worked out block by block, while its rows are cached.
            sources = [
                p if isinstance(p, Linear) and not p.is_sparse else p(point)
                for p in part.predictors
            ]
            slopes = (given or part._jacobians(point)) if sloped else []

            def block(rows: slice | None) -> _Block:
                some = slice(None) if rows is None else rows
                values = [
                    p.block(exact_point, some) if isinstance(p, Linear) else p[some]
                    for p in sources
                ]
                terms = part.family.terms(values, some, expected)
                pieces = slopes if rows is None else [jacobian[rows] for jacobian in slopes]
                return (
                    terms.losses.sum(),
                    [slope @ piece for slope, piece in zip(terms.slopes, pieces, strict=False)],
                    [*map(factorise, pieces, terms.weights)] if factorise else [],
                )

            return map_blocks(block, self.rows, self._width) if part is self else [block(None)]

        found = [b for (b,) in self._over_parts(blocks)] if self._parts else blocks(self, jacobians)
        losses, gradients, pieces = zip(*found, strict=True)
        gradient = np.zeros(self.size)
        for predictor, parts in zip(self.predictors, zip(*gradients, strict=True), strict=False):
            gradient[predictor.columns] += sum(parts)
        loss = float(sum(losses))
        by_predictor = [list(parts) for parts in zip(*pieces, strict=True)]
        return _Sums(np.inf if np.isnan(loss) else loss, gradient, by_predictor)

    def _bend_of_parts(self, point: Array, step: Array) -> Array:
        def bend(part: Regression) -> Array:
            values = [predictor(point) for predictor in part.predictors]
            return part._bend(point, values, part._jacobians(point), step)

        return np.asarray(sum(self._over_parts(bend)))

    def _bend(self, point: Array, values: list[Array], jacobians: Any, step: Array) -> Array:
        weights = self.family.terms(values, slice(None)).weights
        gradient = np.zeros(self.size)
        for predictor, value, jacobian, weight in zip(
            self.predictors, values, jacobians, weights, strict=True
        ):
            departure = predictor(point + step) - value - jacobian @ step[predictor.columns]
            gradient[predictor.columns] += departure * (1 if weight is None else weight) @ jacobian
        return gradient


def _weighted(matrix: Array, weights: Array | None) -> Array:
    return matrix if weights is None else matrix * np.sqrt(weights)[:, None]


def _gram(matrix: Any, weights: Array | None) -> Array:
    if isinstance(matrix, Factored):
        return matrix.gram(weights)
    weighted = _weighted(matrix, weights)
    return np.asarray(weighted.T @ weighted)


def _root(matrix: Array, weights: Array | None) -> Array:
    return _triangle(_weighted(matrix, weights))


def _triangle(matrix: Array) -> Array:
    return matrix if len(matrix) <= matrix.shape[1] else np.asarray(np.linalg.qr(matrix, mode="r"))
