"""Loadings of the usual form ZΛ: a few columns of data, times a small matrix of parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.predictors import Differentiable


@dataclass(frozen=True, eq=False)
class Loadings:
    """Implements `Differentiable`, by colour and row. Λ = ``mixing`` φ, for some ``numbers`` φ."""

    # Z's columns. One that is the same in every row may have a single value.
    design: list[Array]
    # By column of Z, colour and number.
    mixing: Array
    numbers: Differentiable
    rows: int

    @property
    def columns(self) -> Array:
        return self.numbers.columns

    @cached_property
    def _entries(self) -> list[list[int]]:
        """The column and the colour of each entry of Λ that can differ from zero."""
        entries: list[list[int]] = np.argwhere(self.mixing.any(axis=2)).tolist()
        return entries

    def _times(self, root: Array) -> Array:
        """Z times a matrix, by colour and row, and then by any further axis of its entries."""
        found = np.zeros((root.shape[1], self.rows, *root.shape[2:]))
        for column, colour in self._entries:
            found[colour] += np.multiply.outer(self.design[column], root[column, colour])
        return found.reshape(len(found) * self.rows, *root.shape[2:])

    def __call__(self, point: Array) -> Array:
        return self._times(self.mixing @ self.numbers(point))

    def jacobian(self, point: Array) -> Array:
        return self._times(self.mixing @ self.numbers.jacobian(point))

    def vjp(self, point: Array, weights: Array) -> Array:
        weights, on_numbers = weights.reshape(-1, self.rows), np.zeros(self.mixing.shape[2])
        for column, colour in self._entries:
            own, values = weights[colour], self.design[column]
            total = own.sum() * values[0] if len(values) == 1 else own @ values
            on_numbers += total * self.mixing[column, colour]
        return np.asarray(on_numbers @ self.numbers.jacobian(point))
