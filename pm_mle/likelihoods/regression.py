"""The regression path: a family applied to predictors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array, map_blocks
from pm_mle.likelihoods.families import Binomial, Family, Squares
from pm_mle.likelihoods.predictors import Differentiable, Linear, Selection, widened
from pm_mle.solver import Curvature, Quadratic

# Cross-products lose as many digits as their condition number has; beyond this, use QR.
_MAX_GRAM_CONDITION = 1e7
# Up to this many cells in the Jacobian, QR costs too little to be worth avoiding.
_ALWAYS_QR_CELLS = 4_000
# With more coordinates than this, decomposing a root costs too much for every step of a curve.
_MAX_QR_WIDTH = 400
# With more coordinates than this, a gradient is cheaper without the Jacobian.
_MAX_FORWARD_WIDTH = 60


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
        self._use_qr = self.rows * width <= _ALWAYS_QR_CELLS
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

    def value(self, point: Array) -> float:
        return self._sweep(point, None).loss

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._width <= _MAX_FORWARD_WIDTH or self.linear is not None:
            return self._sweep(point, self._jacobians(point))[:2]
        values = [predictor(point) for predictor in self.predictors]
        terms = self.family.terms(values, slice(None))
        gradient = np.zeros(self.size)
        for predictor, slope in zip(self.predictors, terms.slopes, strict=True):
            gradient[predictor.columns] += predictor.pullback(point, slope)
        return float(np.nan_to_num(terms.losses.sum(), nan=np.inf, posinf=np.inf)), gradient

    def quadratic(self, point: Array, *, expected: bool = False) -> Quadratic:
        jacobians = self._jacobians(point)
        if (curvature := self._constant_curvature) is not None:
            sums = self._sweep(point, jacobians)
        else:
            sums, curvature = self._curved_sweep(point, jacobians, expected)
            if self.convex and isinstance(self.family, Squares):
                self._constant_curvature = curvature
        bend = None
        if not self.convex:
            values = [predictor(point) for predictor in self.predictors]
            bend = partial(self._bend, point, values, jacobians)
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
        self, point: Array, jacobians: list[Array], expected: bool
    ) -> tuple[_Sums, Curvature]:
        if not self._use_qr:
            sums = self._sweep(point, jacobians, curved=True, expected=expected)
            matrix = np.zeros((self.size, self.size))
            for predictor, grams in zip(self.predictors, sums.pieces, strict=True):
                matrix[np.ix_(predictor.columns, predictor.columns)] += sum(grams)
            curvature = Curvature(matrix)
            if not curvature.finite or (
                self._width > _MAX_QR_WIDTH and not self.convex and not expected
            ):
                return sums, curvature
            values = curvature.spectrum(curvature.norms > 0).values
            if not len(values) or values[-1] < _MAX_GRAM_CONDITION * values[0]:
                return sums, curvature
            self._use_qr = True
        sums = self._sweep(point, jacobians, curved=True, expected=expected)
        roots = []
        for predictor, factors in zip(self.predictors, sums.pieces, strict=True):
            factor = factors[0] if len(factors) == 1 else _triangle(np.vstack(factors))
            roots.append(widened(factor, predictor.columns, self.size))
        return sums, Curvature(root=np.vstack(roots))

    def _sweep(
        self,
        point: Array,
        jacobians: list[Array] | None,
        *,
        curved: bool = False,
        expected: bool = False,
    ) -> _Sums:
        # A linear predictor is worked out block by block, while its rows are in the cache.
        sources = [p if isinstance(p, Linear) else p(point) for p in self.predictors]
        # Extended precision refines an ill-conditioned linear fit to the digits that the data hold.
        refined = self._use_qr and self._constant_curvature is not None
        exact_point = point.astype(np.longdouble) if refined else point
        factorise = _triangle if self._use_qr else _gram

        def block(rows: slice) -> tuple[float, list[Array], list[Array]]:
            values = [
                p.block(exact_point, rows) if isinstance(p, Linear) else p[rows] for p in sources
            ]
            terms = self.family.terms(values, rows, expected)
            gradients, pieces = [], []
            for index, jacobian in enumerate(jacobians or ()):
                part, weight = jacobian[rows], terms.weights[index]
                gradients.append(terms.slopes[index] @ part)
                if curved:
                    pieces.append(
                        factorise(part if weight is None else part * np.sqrt(weight)[:, None])
                    )
            return terms.losses.sum(), gradients, pieces

        losses, gradients, pieces = zip(*map_blocks(block, self.rows, self._width), strict=True)
        gradient = np.zeros(self.size)
        for predictor, parts in zip(self.predictors, zip(*gradients, strict=True), strict=False):
            gradient[predictor.columns] += sum(parts)
        loss = float(sum(losses))
        by_predictor = [list(parts) for parts in zip(*pieces, strict=True)]
        return _Sums(np.inf if np.isnan(loss) else loss, gradient, by_predictor)

    def _bend(
        self, point: Array, values: list[Array], jacobians: list[Array], step: Array
    ) -> Array:
        weights = self.family.terms(values, slice(None)).weights
        gradient = np.zeros(self.size)
        for predictor, value, jacobian, weight in zip(
            self.predictors, values, jacobians, weights, strict=True
        ):
            departure = predictor(point + step) - value - jacobian @ step[predictor.columns]
            gradient[predictor.columns] += departure * (1 if weight is None else weight) @ jacobian
        return gradient


def _gram(matrix: Array) -> Array:
    return np.asarray(matrix.T @ matrix)


def _triangle(matrix: Array) -> Array:
    return matrix if len(matrix) <= matrix.shape[1] else np.asarray(np.linalg.qr(matrix, mode="r"))
