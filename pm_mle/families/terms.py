"""Each row's loss, with its derivatives in the predictors."""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from itertools import combinations
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array


class Order(IntEnum):
    """How much of the terms a caller needs. A family may give more."""

    VALUE, SLOPES, OBSERVED, EXPECTED = range(4)


class Terms(NamedTuple):
    """For row i and predictors η_1 … η_k: ℓ_i, ∂ℓ_i/∂η_j, and the k × k curvature ∂²ℓ_i/∂η_j∂η_m.

    Rows lie along the last axis, and every array broadcasts to ``losses``.
    """

    losses: Array
    slopes: Sequence[Array] = ()
    # The curvature's diagonal. None stands for one in every row.
    weights: Sequence[Array | None] = ()
    # The rest of it, by (j, m) with j < m. A pair that is left out has none.
    cross: Mapping[tuple[int, int], Array] = MappingProxyType({})

    def curvature(self, first: int, second: int) -> Array:
        if first != second:
            return self.cross.get((min(first, second), max(first, second)), np.zeros(1))
        weight = self.weights[first]
        return np.ones(1) if weight is None else weight

    def times(self, factors: Array) -> "Terms":
        """The terms of rows that count so many times. A row that counts for nothing may be NaN."""

        def weighted(values: Array) -> Array:
            found = factors * values
            return np.where(factors > 0, found, 0) if np.isnan(found.sum()) else np.asarray(found)

        with np.errstate(invalid="ignore"):
            return combined(weighted, self)


def combined(function: Callable[..., Array], *several: Terms) -> Terms:
    """Apply a function to each part of some terms, as far as all of them have that part."""
    slopes = range(min(len(terms.slopes) for terms in several))
    weights = range(min(len(terms.weights) for terms in several))
    pairs = {pair for terms in several for pair in terms.cross} if weights else ()
    return Terms(
        function(*(terms.losses for terms in several)),
        [function(*(terms.slopes[j] for terms in several)) for j in slopes],
        [function(*(terms.curvature(j, j) for terms in several)) for j in weights],
        {pair: function(*(terms.curvature(*pair) for terms in several)) for pair in sorted(pairs)},
    )


def shifted(predictors: Sequence[Array], shifts: Mapping[int, Array]) -> list[Array]:
    return [value + shifts[j] if j in shifts else value for j, value in enumerate(predictors)]


def differenced(
    loss: Callable[[Sequence[Array]], Array],
    predictors: Sequence[Array],
    scales: Sequence[Array],
    order: Order,
) -> Terms:
    """Terms by central differences, for a loss that changes smoothly over the given scales."""
    centre, slopes, weights = loss(predictors), [], []
    if order is Order.VALUE:
        return Terms(centre)
    # Five points err by about h⁴ from truncation and ε/h² from rounding, which balance here.
    steps = [3e-3 * scale for scale in scales]
    for j, step in enumerate(steps):
        near_up, near_down, up, down = (
            loss(shifted(predictors, {j: count * step})) - centre for count in (1, -1, 2, -2)
        )
        slopes.append((8 * (near_up - near_down) - (up - down)) / (12 * step))
        weights.append((16 * (near_up + near_down) - (up + down)) / (12 * step**2))
    cross = {}
    for j, m in combinations(range(len(steps) * (order > Order.SLOPES)), 2):
        near_up, near_down, up, down = (
            loss(shifted(predictors, {j: count * steps[j], m: count * steps[m]})) - centre
            for count in (1, -1, 2, -2)
        )
        # Along the diagonal, the second difference is h_j² H_jj + 2 h_j h_m H_jm + h_m² H_mm.
        along = (16 * (near_up + near_down) - (up + down)) / 12
        own = weights[j] * steps[j] ** 2 + weights[m] * steps[m] ** 2
        cross[j, m] = (along - own) / (2 * steps[j] * steps[m])
    return Terms(centre, slopes, weights, cross)
