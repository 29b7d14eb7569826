"""The effects' own distribution: normal, with a mean of zero and a precision Q."""

from typing import Protocol

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.factors import Factor, Plan, Product


class Precision(Protocol):
    """Q at one point."""

    @property
    def entries(self) -> Array:
        """The values of Q - I at the prior's links, apart from a part that `factor` adds."""

    @property
    def log_determinant(self) -> float: ...

    def factor(self, plan: Plan, values: Array, rest: Product | None) -> Factor:
        """Factorise Q plus the rest, from values that include I and the entries."""

    def times(self, columns: Array) -> Array:
        """Q times a vector, or times each column."""

    def vjp(self, columns: Array) -> Array | float:
        """The gradient in the point of Σ aᵀQa / 2, over some columns a."""

    def gradient(self, left: Array, right: Array, inverse: Array) -> Array | float:
        """The gradient in the point of aᵀQb + (tr ΣQ - log det Q) / 2, given Σ at the links."""

    def draw(self, rng: np.random.Generator) -> Array:
        """New effects, whose covariance is Q⁻¹."""


class Prior(Protocol):
    """Q as a function of the point."""

    @property
    def is_standard(self) -> bool:
        """Whether Q is the identity."""

    @property
    def links(self) -> Array:
        """The rows and the columns of Q's distinct entries, where it may differ from I."""

    def at(self, point: Array, size: int) -> Precision: ...


class Standard:
    """Implements `Prior` and `Precision` for independent effects."""

    is_standard, log_determinant = True, 0.0
    links, entries = np.zeros((2, 0), dtype=int), np.zeros(0)

    def __init__(self, size: int = 0) -> None:
        self._size = size

    def at(self, point: Array, size: int) -> "Standard":
        return Standard(size)

    def times(self, columns: Array) -> Array:
        return columns

    def factor(self, plan: Plan, values: Array, rest: Product | None) -> Factor:
        return plan.factor(values)

    def gradient(self, left: Array, right: Array, inverse: Array) -> float:
        return 0.0

    def vjp(self, columns: Array) -> float:
        return 0.0

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(self._size)
