"""A response with unordered levels. Each level has a predictor: its log odds, up to a constant."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.special import Softmax

from pm_mle.core.arrays import Array
from pm_mle.families.base import Match, Predictors, Written
from pm_mle.families.levels import Levelled
from pm_mle.families.patterns import Context, unwrapped
from pm_mle.families.terms import Order, Terms


@dataclass(frozen=True, eq=False)
class Categorical(Levelled):
    """ℓ = log Σ_k exp(η_k) - η_y, whose slopes are p_k - [y = k]."""

    name = "categorical"
    links = ("softmax",)
    ordered = False
    ratios = {"softmax": "odds ratios of a level against the baseline level"}

    @classmethod
    def match(cls, op: Op, parameters: list[TensorVariable], context: Context) -> Match | None:
        if not isinstance(op, CategoricalRV):
            return None
        (chances,) = parameters
        node = unwrapped(chances).owner
        softmax = node is not None and isinstance(node.op, Softmax)
        direct = softmax and (node.out.ndim == 1 or node.op.axis == (node.out.ndim - 1,))
        logits = node.inputs[0] if direct else chances.log()
        levels = context.length(logits, -1)
        predictors = [context.pick(logits, -1, level) for level in range(levels)]
        description = "Categorical" + ", softmax link" * direct
        return Match(partial(cls, levels=levels), predictors, description, direct)

    @classmethod
    def distribution(cls, eta: TensorVariable, link: str, **auxiliary: Any) -> Written:
        return pm.Categorical, {"logit_p": eta}

    def log_chances(self, predictors: Predictors) -> Array:
        logits = np.array(np.broadcast_arrays(*predictors))
        return np.where(logits == -np.inf, -np.inf, logits - np.logaddexp.reduce(logits))

    def density(self, predictors: Predictors, order: Order) -> Terms:
        highest = reduce(np.maximum, predictors)
        odds = [np.exp(eta - highest) for eta in predictors]
        own, total = (
            reduce(np.add, each) for each in (map(np.multiply, odds, self.indicators), odds)
        )
        losses = np.log(total / own)
        if own.min(initial=1) < 1e-290:
            # The row's own odds have underflowed.
            losses = np.log(total) + highest - self.chosen(predictors)
        if order is Order.VALUE:
            return Terms(losses)
        chances = [each / total for each in odds]
        slopes = [*map(np.subtract, chances, self.indicators)]
        if order is Order.SLOPES:
            return Terms(losses, slopes)
        cross = {(j, m): -chances[j] * chances[m] for j, m in self._pairs}
        return Terms(losses, slopes, [p * (1 - p) for p in chances], cross)

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        return list(combinations(range(self.levels), 2))

    @property
    def forms(self) -> Array:
        """The log odds η_m - η_j of each pair of levels."""
        first, second = np.eye(self.levels)[np.transpose(self._pairs)]
        return np.asarray(second - first)

    def _sides(self) -> Array:
        # A row gains as its own level's odds against any other rise.
        own = self.indicators
        return np.array([np.where(own[j], -1, np.where(own[m], 1, np.nan)) for j, m in self._pairs])

    def form_slopes(self, terms: Terms) -> Array:
        slopes = terms.slopes
        return np.array(
            [np.where(self.indicators[j], slopes[m], slopes[j]) for j, m in self._pairs]
        )

    def limit_offsets(self, limits: Array) -> list[Array]:
        # A level that another outruns has no chance, whatever the rest do.
        beaten, unsure = np.zeros((2, self.levels, limits.shape[1]), dtype=bool)
        for (j, m), limit in zip(self._pairs, limits, strict=True):
            beaten[j] |= limit > 0
            beaten[m] |= limit < 0
        for (j, m), limit in zip(self._pairs, limits, strict=True):
            unsure[[j, m]] |= np.isnan(limit) & ~beaten[j] & ~beaten[m]
        return list(np.where(beaten, -np.inf, np.where(unsure, np.nan, 0)))

    def linked_locations(self, predictors: Predictors) -> list[Array]:
        return [eta - predictors[0] for eta in predictors]

    def excess(self, predictors: Predictors) -> tuple[Array, Array]:
        # Levels have no distances, so this is the residual of the indicator of the row's own.
        log_chance = self.chosen(list(self.log_chances(predictors)))
        return -np.expm1(log_chance), -np.expm1(log_chance) * np.exp(log_chance)
