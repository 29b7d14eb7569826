"""Splits a regression's coordinates into the levels of its largest factor, and the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods import products
from pm_mle.likelihoods.predictors import Differentiable, Linear
from pm_mle.likelihoods.products import Sums
from pm_mle.solver import Blocks

# Fewer levels than this are as quickly decomposed with the rest.
_LEAST_LEVELS = 32


@dataclass(frozen=True)
class Elimination:
    """Which coordinates have a diagonal curvature. See `Bordered` for the words."""

    # The place of the one predictor that has the inner coordinates, and its design in two parts.
    owner: int
    levels: Any
    rest: Any
    # Marks the inner coordinates.
    inner: Array
    # For each predictor, the places in the border of its other coordinates.
    columns: list[Array]

    @classmethod
    def of(cls, predictors: Sequence[Differentiable], size: int) -> "Elimination | None":
        uses = np.bincount(np.concatenate([each.columns for each in predictors]), minlength=size)
        found = [
            (each.design.diagonal_columns(uses[each.columns] == 1), place, each)
            for place, each in enumerate(predictors)
            if isinstance(each, Linear) and each.is_sparse
        ]
        if not found:
            return None
        own, owner, linear = max(found, key=lambda each: each[0].sum())
        if own.sum() < _LEAST_LEVELS:
            return None
        inner = np.isin(np.arange(size), linear.columns[own])
        places = np.cumsum(~inner) - 1
        columns = [places[each.columns[~inner[each.columns]]] for each in predictors]
        return cls(owner, linear.design.over(own), linear.design.over(~own), inner, columns)

    def on_rows(self, rows: Array | slice) -> "Elimination":
        return replace(self, levels=self.levels[rows], rest=self.rest[rows])

    @property
    def cells(self) -> int:
        """How many numbers its curvature has."""
        return len(self.inner) * int((~self.inner).sum())

    def sums(self, terms: Terms, jacobians: dict[int, Any], order: Order) -> Sums:
        """As `products.sums`, with the curvature in blocks."""
        owner, levels, rows = self.owner, self.levels, len(terms.losses)
        size, jacobians = len(self.inner) - levels.width, jacobians | {owner: self.rest}
        border = products.sums(terms, jacobians, self.columns, size, order, False)
        gradient, across = np.empty(len(self.inner)), np.zeros((levels.width, size))
        gradient[self.inner] = products.summed(terms.slopes[owner], levels, rows)
        gradient[~self.inner] = border.gradient
        for m, jacobian in jacobians.items():
            weights = terms.weights[m] if m == owner else terms.curvature(owner, m)
            across[:, self.columns[m]] += products.cross_product(levels, weights, jacobian, rows)
        diagonal = levels.squares(products.by_row(terms.weights[owner], rows))
        return Sums(border.loss, gradient, Blocks(diagonal, across, border.curvature))
