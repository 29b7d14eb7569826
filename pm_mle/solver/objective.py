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
    # True at a minimum on a corner, where the gradient is that of one side.
    cornered: bool = False
    # Rounding error of the value beyond the usual, where it has been measured.
    roughness: float = 0.0

    @property
    def finite(self) -> bool:
        return bool(
            np.isfinite(self.value) and np.isfinite(self.gradient).all() and self.curvature.finite
        )

    def blur(self, point: Array) -> float:
        """The distance, in the curvature's metric, that floating point cannot resolve."""
        blur = self.rounding + EPS * (self.curvature.norms @ np.abs(point))
        # Terms that cancel to half their digits are a wild point, not a limit of precision.
        return float(min(blur, 1e8 * self.rounding or 1e100))

    def noise(self, point: Array) -> float:
        """The rounding error of the value."""
        blur, size = self.blur(point), float(np.sqrt(self.terms * self.unit))
        return 4 * (EPS * abs(self.value) + blur * (size + blur)) + self.roughness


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
    LEVEL = "the function is level here but not elsewhere, so its slope cannot lead the way"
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
        """The value, taken at its worst if it is rough."""
        valid = self.status is not Status.INVALID_START
        return self.local.value + self.local.roughness if valid else np.inf
