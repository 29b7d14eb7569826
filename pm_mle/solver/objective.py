"""What the solver asks of a function, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Protocol

import numpy as np

from pm_mle.core.arrays import EPS, Array
from pm_mle.solver.curvature import Curvature


@dataclass(frozen=True)
class Quadratic:
    """A function near one point."""

    value: float
    gradient: Array
    curvature: Curvature
    # The number of terms in the sum that the value is.
    terms: int
    # The size of a change in value that matters. Tolerances are fractions of it.
    unit: float = 1.0
    # For a sum of squares, the norm of the rounding error in the residuals.
    rounding: float = 0.0
    # False if the curvature leaves out part of the Hessian, as Gauss-Newton does.
    exact: bool = True
    # Given a step, the gradient due to the terms' departure from linearity along it.
    bend: Callable[[Array], Array] | None = None

    @property
    def finite(self) -> bool:
        return bool(
            np.isfinite(self.value) and np.isfinite(self.gradient).all() and self.curvature.finite
        )

    def blur(self, point: Array) -> float:
        """The distance, in the curvature's metric, that floating point cannot resolve."""
        return self.rounding + EPS * float(self.curvature.norms @ np.abs(point))

    def noise(self, point: Array) -> float:
        """The rounding error of the value."""
        blur = self.blur(point)
        return 4 * (EPS * abs(self.value) + blur * float(np.sqrt(self.terms * self.unit) + blur))


class Objective(Protocol):
    """A function to minimise. Its value is ``inf`` where it is not defined."""

    @property
    def convex(self) -> bool:
        """Whether it is known to be convex, so that any stationary point is the minimum."""

    def value(self, point: Array) -> float: ...

    def gradient(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def quadratic(self, point: Array) -> Quadratic: ...


@dataclass(frozen=True)
class Box:
    """Bounds on each coordinate. Equal bounds pin a coordinate."""

    lower: Array
    upper: Array

    @property
    def movable(self) -> Array:
        return np.asarray(self.lower < self.upper)

    def clip(self, point: Array) -> Array:
        return np.asarray(np.minimum(np.maximum(point, self.lower), self.upper))

    def inside(self, point: Array) -> Array:
        """Which coordinates lie strictly between their bounds."""
        return np.asarray((point > self.lower) & (point < self.upper))

    def blocks(self, point: Array, direction: Array) -> Array:
        """Which coordinates cannot move in a direction."""
        outward = ((point <= self.lower) & (direction < 0)) | (
            (point >= self.upper) & (direction > 0)
        )
        return np.asarray(outward | ~self.movable)

    def pin(self, which: Array, point: Array) -> "Box":
        return Box(np.where(which, point, self.lower), np.where(which, point, self.upper))


class Status(Enum):
    """Why the solver stopped."""

    CONVERGED = "no step improves on this point"
    ITERATION_LIMIT = "it reached its limit of iterations"
    STALLED = "no step improved on the last point, although the slope there is not zero"
    INVALID_START = "the function or its derivatives are not finite at the start"


@dataclass(frozen=True)
class Solution:
    """Where the solver stopped. ``local`` is the objective's own expansion there, or next to it."""

    point: Array
    local: Quadratic
    status: Status
    iterations: int

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    @property
    def value(self) -> float:
        return self.local.value if self.status is not Status.INVALID_START else np.inf
