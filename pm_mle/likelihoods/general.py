"""The general path: any log density, given with its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, runtime_checkable

import numpy as np

from pm_mle.core.arrays import Array, in_threads, row_blocks, widened
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.solver import ERROR_CONDITION, Curvature, Quadratic, refined

# A density has many intermediate values, so its blocks are those of a design this wide.
_BLOCK_WIDTH = 20


class Density(Protocol):
    """A log density in the solver's coordinates."""

    def __call__(self, point: Array) -> float: ...

    def gradient(self, point: Array) -> tuple[float, Array]: ...

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        """The Hessian, or its product with the columns of ``directions``."""


@runtime_checkable
class Divisible(Density, Protocol):
    """A density that may be a sum over rows."""

    def on_rows(self, some: Array | slice) -> "Divisible | None":
        """The density of only some of the rows; None unless they are independent."""

    def forget(self) -> None:
        """Free the values of the last call."""


@dataclass(frozen=True)
class Summed:
    """A density as the sum of those of blocks of rows, which fit the cache and share the cores."""

    parts: list[Divisible]

    def _each[T](self, work: Callable[[Density], T]) -> list[T]:
        def run(part: Divisible) -> T:
            result = work(part)
            part.forget()
            return result

        return in_threads(run, self.parts)

    def __call__(self, point: Array) -> float:
        return sum(self._each(lambda part: part(point)))

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = map(sum, zip(*self._each(lambda p: p.gradient(point)), strict=True))
        return value, np.asarray(gradient)

    def expansion(self, point: Array) -> tuple[float, Array, Array]:
        value, gradient, hessian = map(
            sum, zip(*self._each(lambda p: _expansion(p, point)), strict=True)
        )
        return value, np.asarray(gradient), np.asarray(hessian)

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        return np.asarray(sum(self._each(lambda part: part.hessian(point, directions))))


def _expansion(density: Density, point: Array) -> tuple[float, Array, Array]:
    value, gradient = density.gradient(point)
    return value, gradient, density.hessian(point) if np.isfinite(value) else -np.eye(len(point))


@dataclass(frozen=True)
class General:
    """The negative of a log density."""

    density: Density
    rows: int
    # Each row's log density, if the whole is a sum over independent rows.
    rowwise: Differentiable | None = None
    convex = False
    constant = 0.0

    @cached_property
    def _blocks(self) -> Density:
        blocks = row_blocks(self.rows, _BLOCK_WIDTH)
        if len(blocks) < 4 or not isinstance(self.density, Divisible):
            return self.density
        first = self.density.on_rows(blocks[0])
        rest = filter(None, map(self.density.on_rows, blocks[1:]))
        return self.density if first is None else Summed([first, *rest])

    def on_rows(self, some: Array) -> "General | None":
        """The likelihood of only some of the rows; None unless they are independent."""
        part = self.density.on_rows(some) if isinstance(self.density, Divisible) else None
        return None if part is None else General(part, len(some))

    def value(self, point: Array) -> float:
        value = -self._blocks(point)
        return np.inf if np.isnan(value) else value

    def gradient(self, point: Array) -> tuple[float, Array]:
        value, gradient = self._blocks.gradient(point)
        return np.inf if np.isnan(value) else -value, -gradient

    def quadratic(self, point: Array, *, refine: bool = True) -> Quadratic:
        blocks = self._blocks
        value, gradient, hessian = (
            blocks.expansion(point) if isinstance(blocks, Summed) else _expansion(blocks, point)
        )
        curvature = Curvature(-(hessian + hessian.T) / 2)
        if refine:
            curvature = refined(curvature, partial(self._hessian_product, point))
        return Quadratic(np.inf if np.isnan(value) else -value, -gradient, curvature, self.rows)

    def _hessian_product(self, point: Array, directions: Array) -> Array:
        return -self._blocks.hessian(point, directions)

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The observed information.

        On a corner the Hessian misses what matters, and the rows' scores stand in for it.
        """
        if local.cornered and self.rowwise is not None:
            scores = widened(self.rowwise.jacobian(point), self.rowwise.columns, len(point))
            return Curvature(root=np.linalg.qr(scores, mode="r"))
        return refined(local.curvature, partial(self._hessian_product, point), ERROR_CONDITION)
