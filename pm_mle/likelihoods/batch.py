"""A regression with a batch axis: each member has its own responses, weights or rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from pm_mle.core.arrays import EPS, Array, broadcast, quietly, span
from pm_mle.families.base import Family
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods.predictors import Many, many
from pm_mle.likelihoods.products import summed_by_member
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Expansions

# Members are taken in blocks of up to this many rows in all, which stay in the cache. Each
# is too little work for threads, which would only wait for the interpreter's lock.
BLOCK_ROWS = 40_000
_MAX_PAIR_CELLS = 20_000_000


def member_blocks(members: int, rows: int) -> list[slice]:
    size = -(-members // max(-(-members * rows // BLOCK_ROWS), 1))
    return [slice(first, first + size) for first in range(0, members, size)]


def joined(parts: Sequence[Expansions]) -> Expansions:
    return (
        parts[0] if len(parts) == 1 else Expansions(*map(np.concatenate, zip(*parts, strict=True)))
    )


@dataclass(frozen=True, eq=False)
class Regressions:
    """Implements `pm_mle.solver.Batch`. The curvature leaves out that of the predictors."""

    # Its arrays have a row for each member, unless they are the same for all.
    family: Family
    predictors: Sequence[Many]
    members: int
    size: int
    # Whether each value is half a sum of squares.
    least_squares: bool
    # For designs that all members share, the products of each pair of their columns, once each.
    pairs: dict[tuple[int, int], tuple[Array, Array, Array, Array]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, regression: Regression, members: int, rows: Array | None = None
    ) -> "Regressions | None":
        """A regression for each member, on its own ``rows``; None if it has no such form."""
        predictors = [many(predictor, rows) for predictor in regression.predictors]
        if not all(predictors):
            return None
        family = regression.family if rows is None else regression.family.take(rows)
        known = [predictor for predictor in predictors if predictor]
        return cls(family, known, members, regression.size, regression.least_squares)

    @property
    def terms(self) -> int:
        return int(self.family.response.shape[-1])

    def select(self, members: Array | slice) -> "Regressions":
        return replace(
            self,
            family=self.family.select(members),
            predictors=[predictor.select(members) for predictor in self.predictors],
            members=len(np.arange(self.members)[members]),
        )

    @cached_property
    def _blocks(self) -> list[tuple[slice, "Regressions"]]:
        blocks = member_blocks(self.members, self.terms)
        return [(block, self.select(block) if len(blocks) > 1 else self) for block in blocks]

    @cached_property
    def counts(self) -> Array | int:
        """Each member's rows, each as often as it counts."""
        return self.terms if self.family.weights is None else self.family.weights.sum(axis=-1)

    @property
    def constants(self) -> Array:
        """What each value lacks of the negative log-likelihood."""
        each = np.broadcast_to(self.family.constants, (self.members, self.terms))
        return np.asarray(
            (each * (1 if self.family.weights is None else self.family.weights)).sum(axis=1)
        )

    @cached_property
    def _least_unit(self) -> Array:
        return np.asarray(EPS**2 * np.vecdot(self.family.response, self.family.response) + 1e-290)

    def expand(self, points: Array, *, expected: bool = False) -> Expansions:
        # As in `Regression.quadratic`.
        scoring = self.family.scoring and (expected or len(self.predictors) > 1)
        order = Order.EXPECTED if scoring else Order.OBSERVED

        def work(pair: tuple[slice, Regressions]) -> Expansions:
            return pair[1].summed(*pair[1].row_terms(points[pair[0]], order))

        return joined(quietly(work, self._blocks))

    @cached_property
    def _once(self) -> Family:
        return self.family if self.family.weights is None else replace(self.family, weights=None)

    def row_terms(self, points: Array, order: Order) -> tuple[Terms, Sequence[Array]]:
        """The terms by member and row, without their weights, and each predictor's derivatives."""
        values, slopes = zip(*(predictor.at(points) for predictor in self.predictors), strict=True)
        return self._once.terms(values, order), slopes

    def summed(self, terms: Terms, slopes: Sequence[Array]) -> Expansions:
        shape = self.members, self.terms
        losses, counts = broadcast(terms.losses, shape), self.family.weights
        # A product with ones is several times as fast as a sum over short rows.
        values = losses @ np.ones(shape[1]) if counts is None else np.vecdot(losses, counts)
        gradients = np.zeros((self.members, self.size))
        curvatures = np.zeros((self.members, self.size, self.size))
        columns = {j: p.columns for j, p in enumerate(self.predictors) if len(p.columns)}
        spans = {j: span(own) for j, own in columns.items()}
        for j, own in spans.items():
            gradients[:, own] += summed_by_member(
                broadcast(_times(terms.slopes[j], counts), shape), slopes[j]
            )
        for j, m in combinations_with_replacement(columns, 2):
            if j == m or (j, m) in terms.cross:
                weights = terms.weights[j] if j == m else terms.cross[j, m]
                block = self._cross_product(
                    j, m, slopes, counts if weights is None else _times(weights, counts)
                )
                sliced = isinstance(spans[j], slice) or isinstance(spans[m], slice)
                curvatures[:, spans[j] if sliced else columns[j][:, None], spans[m]] += block
                if j != m:
                    curvatures[:, spans[m] if sliced else columns[m][:, None], spans[j]] += block.mT
        units = np.ones(self.members)
        if self.least_squares:
            units = np.maximum(2 * values, self._least_unit) / self.counts
        return Expansions(values, gradients, curvatures, units)

    def _cross_product(
        self, j: int, m: int, slopes: Sequence[Array], weights: Array | None
    ) -> Array:
        """For each member, Σ_i w_i L_iᵀ R_i."""
        left, right = slopes[j], slopes[m]
        if weights is None and left.shape[2] == right.shape[2] == self.terms:
            return np.asarray(left @ right.mT)
        weights = np.atleast_2d(1.0 if weights is None else weights)
        weights = np.broadcast_to(weights, (len(weights), self.terms))
        if right.shape[2] < self.terms:
            return np.asarray(summed_by_member(weights, left)[:, :, None] * right.mT)
        if left.shape[2] < self.terms:
            return np.asarray(left * summed_by_member(weights, right)[:, None, :])
        shared = len(left) == len(right) == 1 < self.members
        if not shared or left.size * right.shape[1] > _MAX_PAIR_CELLS:
            return np.asarray((left * weights[:, None]) @ right.mT)
        # With these, one matrix product gives the whole batch.
        if (
            (known := self.pairs.get((j, m))) is None
            or known[0] is not left
            or known[1] is not right
        ):
            places = np.arange(left.shape[1] * right.shape[1]).reshape(left.shape[1], -1)
            own, back = np.unique(
                np.minimum(places, places.T) if j == m else places, return_inverse=True
            )
            products = left[0, own // right.shape[1]] * right[0, own % right.shape[1]]
            known = self.pairs[j, m] = left, right, products.T, back
        return np.asarray((weights @ known[2])[:, known[3]])


def _times(values: Array, counts: Array | None) -> Array:
    return values if counts is None else values * counts
