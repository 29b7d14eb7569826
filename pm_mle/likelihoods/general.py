"""The general path: any log density, given with its derivatives."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from pm_mle.core.arrays import Array, row_blocks
from pm_mle.likelihoods.rows import InMemory, Summed, defined, score_root
from pm_mle.solver import ERROR_CONDITION, Curvature, Quadratic, refined

# A density has many intermediate values, so its blocks are those of a design this wide.
_BLOCK_WIDTH = 20
# The step of a difference of slopes, along a direction of unit curvature.
_STEP = 1e-4


class Density(Protocol):
    """A log density in the solver's coordinates."""

    def __call__(self, point: Array) -> float: ...

    def gradient(self, point: Array) -> tuple[float, Array]: ...

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        """The Hessian, or its product with the columns of ``directions``."""


class RowDensities(Protocol):
    """The log density of each independent row."""

    def jacobian(self, point: Array, directions: Array) -> Array: ...


@dataclass(frozen=True)
class General:
    """The negative of a log density."""

    density: Density
    rows: int
    # Set if the whole is a sum over independent rows.
    rowwise: RowDensities | None = None
    # How often each of those counts in ``density``; None for once.
    weights: Array | None = None

    convex = scoring = False
    constant = 0.0

    @cached_property
    def _blocks(self) -> Summed | None:
        """The same sum in blocks of rows, which fit the cache and share the cores."""
        blocks = row_blocks(self.rows, _BLOCK_WIDTH)
        if len(blocks) < 4 or (first := self.on_rows(blocks[0])) is None:
            return None
        parts = InMemory([first, *filter(None, map(self.on_rows, blocks[1:]))])
        return Summed(parts, None, self.rows, self.rows, 0.0)

    def on_rows(self, some: Array | slice) -> "General | None":
        """The likelihood of only some of the rows; None unless they are independent."""
        part = getattr(self.density, "on_rows", lambda _: None)(some)
        # With no rows, it is not split again.
        return None if part is None else General(part, 0 if isinstance(some, slice) else len(some))

    def forget(self) -> None:
        getattr(self.density, "forget", bool)()

    def value(self, point: Array) -> float:
        return self._blocks.value(point) if self._blocks else defined(-self.density(point))

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._blocks:
            return self._blocks.gradient(point)
        value, gradient = self.density.gradient(point)
        return defined(-value), -gradient

    def quadratic(self, point: Array, *, refine: bool = True) -> Quadratic:
        if self._blocks:
            return self._blocks.quadratic(point, refine=refine)
        value, gradient = self.gradient(point)
        hessian = -self.density.hessian(point) if np.isfinite(value) else np.eye(len(point))
        curvature = Curvature((hessian + hessian.T) / 2)
        if refine:
            curvature = refined(curvature, partial(self.product, point))
        error = getattr(self.density, "slope_error", 0.0)
        return Quadratic(value, gradient, curvature, self.rows, slope_error=error)

    def product(self, point: Array, directions: Array) -> Array:
        if self._blocks:
            return self._blocks.product(point, directions)
        return -self.density.hessian(point, directions)

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The observed information.

        On a corner the Hessian misses what matters, and the rows' scores stand in for it.
        """
        if local.cornered and self.has_scores:
            return Curvature(root=score_root(self, point))
        return refined(local.curvature, partial(self.product, point), ERROR_CONDITION)

    @property
    def has_scores(self) -> bool:
        return self.rowwise is not None

    def scores(self, point: Array, directions: Array) -> Array:
        assert self.rowwise is not None
        scores = self.rowwise.jacobian(point, directions)
        if self.weights is None:
            return scores
        return np.where(self.weights[:, None] > 0, scores * self.weights[:, None], 0)

    def information_shares(self, point: Array, directions: Array) -> Array:
        total = np.zeros(self.rows)
        for direction in directions.T:
            up, down = (
                self.scores(point + s * direction, direction[:, None]) for s in (_STEP, -_STEP)
            )
            total -= (up - down)[:, 0] / (2 * _STEP)
        return total
