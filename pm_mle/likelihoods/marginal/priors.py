"""The effects' own distribution: normal, with a mean of zero and a precision Q."""

from typing import Protocol

import numpy as np

from pm_mle.core.arrays import Array


class Precision(Protocol):
    """Q at one point."""

    def times(self, columns: Array) -> Array:
        """Q times a vector, or times each column."""

    def vjp(self, columns: Array) -> Array | float:
        """The gradient in the point of Σ aᵀQa / 2, over some columns a."""

    def draw(self, rng: np.random.Generator) -> Array:
        """New effects, whose covariance is Q⁻¹."""


class Prior(Protocol):
    """Q as a function of the point."""

    @property
    def is_standard(self) -> bool:
        """Whether Q is the identity."""

    def at(self, point: Array, size: int) -> Precision: ...


class Standard:
    """Implements `Prior` and `Precision` for independent effects."""

    is_standard = True

    def __init__(self, size: int = 0) -> None:
        self._size = size

    def at(self, point: Array, size: int) -> "Standard":
        return Standard(size)

    def times(self, columns: Array) -> Array:
        return columns

    def vjp(self, columns: Array) -> float:
        return 0.0

    def draw(self, rng: np.random.Generator) -> Array:
        return rng.standard_normal(self._size)
