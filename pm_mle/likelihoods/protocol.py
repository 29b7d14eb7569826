"""What estimation and inference may ask of a likelihood, whatever lies behind it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from pm_mle.core.arrays import Array
from pm_mle.solver import Curvature, Objective, Quadratic

type Combine = Callable[[Sequence[Any]], Any]


class Likelihood(Objective, Protocol):
    """An objective that is a negative log-likelihood, less ``constant``."""

    @property
    def constant(self) -> float: ...

    def information(self, point: Array, local: Quadratic) -> Curvature:
        """The curvature that standard errors come from, given the solver's last expansion."""


class Part(Likelihood, Protocol):
    """The likelihood of some rows that are at hand, which can be added to that of others."""

    @property
    def rows(self) -> int: ...

    @property
    def weights(self) -> Array | None:
        """How often each row counts; None for once."""

    @property
    def scoring(self) -> bool:
        """Whether its curvature is the expected information, and not the Hessian."""

    def quadratic(self, point: Array, *, refine: bool = True) -> Quadratic:
        """Without ``refine``, the curvature keeps no more digits than a matrix does."""

    def product(self, point: Array, directions: Array) -> Array:
        """The curvature times some directions (columns), without forming it."""

    def scores(self, point: Array, directions: Array) -> Array:
        """The slope of each row's log-likelihood (a row) along each direction (a column)."""

    def information_shares(self, point: Array, directions: Array) -> Array:
        """Each row's curvature, summed over some directions."""
