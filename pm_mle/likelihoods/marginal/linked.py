"""The precision of series and fields, as a sum of squares: vᵀQv = |Bv|², with a sparse B.

A row of B is one innovation of a series, or one contrast between neighbours in a field. No scale
is in B, so Q stays regular as a scale goes to zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.banded import Banded, linked_plan
from pm_mle.likelihoods.marginal.factors import Factor, Plan, Product, updated
from pm_mle.likelihoods.marginal.patterns import Pattern
from pm_mle.likelihoods.predictors import Differentiable


@dataclass(frozen=True, eq=False)
class Squares:
    """B for one latent variable. Each entry is a constant times one of a few coefficients."""

    pattern: Pattern
    constants: Array
    which: Array
    # Whether B is triangular with ones on its diagonal, as for a series. Then det Q = 1.
    is_recursive: bool = False
    # For an intrinsic field, whose B leaves the level free, the precision of the effects' sum.
    sum_precision: float = 0.0

    @cached_property
    def pairs(self) -> tuple[Pattern, Array, Array, Array]:
        """Q's pattern; and every two entries in one row of B, with their place in it."""
        pattern, size = self.pattern, self.pattern.shape[1]
        by_row = sparse.csr_array((np.ones(len(pattern)), np.arange(len(pattern)), pattern.starts))
        met = (by_row.T @ by_row).tocoo()
        ends = pattern.columns[met.row], pattern.columns[met.col]
        links = Pattern(*ends, (size, size))
        return links, met.row, met.col, links.places(*ends)

    @cached_property
    def plan(self) -> tuple[Plan, Array]:
        """How Q alone is factorised, and where its entries go."""
        links = self.pairs[0]
        chosen = linked_plan(links, np.zeros(links.shape[0], dtype=int))
        return chosen, chosen.pattern.places(links.rows, links.columns)

    @property
    def level(self) -> tuple[Array, Array]:
        """U and c in Q = A + U diag(c) Uᵀ, for an intrinsic field.

        The sum's square would fill Q, and BᵀB alone is singular. So the sparse A is BᵀB with 1
        added to its first entry, which the second column takes away again.
        """
        size = self.pattern.shape[1]
        return np.c_[np.ones(size), np.eye(size, 1)], np.array([self.sum_precision, -1.0])


class _Block:
    """One variable's part of Q, at some values of its coefficients."""

    def __init__(self, squares: Squares, coefficients: Array) -> None:
        self.squares, self.coefficients = squares, coefficients
        self._values = squares.constants * coefficients[squares.which]
        self._root = squares.pattern.matrix(self._values)

    @cached_property
    def _sparse_part(self) -> Array:
        links, first, second, places = self.squares.pairs
        found = np.bincount(places, self._values[first] * self._values[second], len(links))
        found[0] += bool(self.squares.sum_precision)
        return found

    @cached_property
    def entries(self) -> Array:
        links = self.squares.pairs[0]
        return np.asarray(self._sparse_part - (links.rows == links.columns))

    @cached_property
    def _factor(self) -> Factor:
        chosen, places = self.squares.plan
        factor = chosen.factor(np.bincount(places, self._sparse_part, len(chosen.pattern)))
        if self.squares.sum_precision:
            return updated(factor, chosen.pattern, *self.squares.level)
        return factor

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_factor"}

    @property
    def log_determinant(self) -> float:
        return 0.0 if self.squares.is_recursive else self._factor.log_determinant

    def times(self, columns: Array) -> Array:
        level = self.squares.sum_precision * columns.sum(axis=0)
        return np.asarray(self._root.T @ (self._root @ columns) + level)

    def draw(self, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(self._root.shape[0])
        if self.squares.is_recursive:
            return np.asarray(spsolve_triangular(self._root, noise, unit_diagonal=True))
        # Noise whose covariance is Q has, once solved, the inverse for its own.
        noise = self._root.T @ noise + np.sqrt(self.squares.sum_precision) * rng.standard_normal()
        return self._factor.solve(noise[:, None])[:, 0]

    def slopes(self, left: Array, right: Array, inverse: Array | None) -> Array:
        """Those of Σ aᵀQb in the coefficients, and with Σ those of (tr ΣQ - log det Q) / 2 too."""
        squares, root = self.squares, self._root
        rows, columns = squares.pattern.rows, squares.pattern.columns
        found = np.zeros(len(rows))
        for a, b in zip(left.T, right.T, strict=True):
            found += (root @ a)[rows] * b[columns] + (root @ b)[rows] * a[columns]
        if inverse is not None:
            if not squares.is_recursive:
                inverse = inverse - self._factor.inverse()[squares.plan[1]]
            _, first, second, places = squares.pairs
            found += np.bincount(first, self._values[second] * inverse[places], len(found))
        return np.bincount(squares.which, squares.constants * found, len(self.coefficients))


@dataclass(frozen=True)
class Part:
    """A series or a field: where its effects are, its B, and B's coefficients at a point."""

    span: slice
    squares: Squares
    coefficients: Differentiable


class Linked:
    """Implements `Prior`. Effects that are in no part are independent."""

    is_standard = False

    def __init__(self, parts: list[Part]) -> None:
        self._parts, self._last = parts, dict[int, _Block]()

    @cached_property
    def links(self) -> Array:
        patterns = ((part.span.start, part.squares.pairs[0]) for part in self._parts)
        return np.hstack([first + np.array([own.rows, own.columns]) for first, own in patterns])

    def at(self, point: Array, size: int) -> "_LinkedAt":
        return _LinkedAt([*self._blocks(point)], point, size)

    def _blocks(self, point: Array) -> Iterator[tuple[Part, _Block]]:
        """Most points share their coefficients with the last, and a walk's never change."""
        for place, part in enumerate(self._parts):
            values, block = part.coefficients(point), self._last.get(place)
            if block is None or not np.array_equal(values, block.coefficients):
                block = self._last[place] = _Block(part.squares, values)
            yield part, block


@dataclass(frozen=True)
class _LinkedAt:
    """Implements `Precision`."""

    blocks: list[tuple[Part, _Block]]
    point: Array
    size: int

    @cached_property
    def entries(self) -> Array:
        return np.concatenate([block.entries for _, block in self.blocks])

    @property
    def log_determinant(self) -> float:
        return sum(block.log_determinant for _, block in self.blocks)

    def factor(self, plan: Plan, values: Array, rest: Product | None) -> Factor:
        intrinsic = [part for part, _ in self.blocks if part.squares.sum_precision]
        if isinstance(plan, Banded) and rest is not None and not intrinsic:
            return plan.factor(values, lambda columns: self.times(columns) + rest(columns))
        factor = plan.factor(values)
        for part in intrinsic:
            own, weights = part.squares.level
            vectors = np.pad(own, ((part.span.start, self.size - part.span.stop), (0, 0)))
            factor = updated(factor, plan.pattern, vectors, weights)
        return factor

    def times(self, columns: Array) -> Array:
        found = columns.copy()
        for part, block in self.blocks:
            found[part.span] = block.times(columns[part.span])
        return found

    def draw(self, rng: np.random.Generator) -> Array:
        found = rng.standard_normal(self.size)
        for part, block in self.blocks:
            found[part.span] = block.draw(rng)
        return found

    def vjp(self, columns: Array) -> Array:
        return self.gradient(columns / 2, columns, None)

    def gradient(self, left: Array, right: Array, inverse: Array | None) -> Array:
        found, end = np.zeros(len(self.point)), 0
        left, right = (each.reshape(self.size, -1) for each in (left, right))
        for part, block in self.blocks:
            first, end = end, end + len(part.squares.pairs[0])
            if len(columns := part.coefficients.columns):
                own = None if inverse is None else inverse[first:end]
                slopes = block.slopes(left[part.span], right[part.span], own)
                found[columns] += part.coefficients.vjp(self.point, slopes)
        return found
