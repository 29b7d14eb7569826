"""The interface between the solver and the function that it minimises."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Protocol

import numpy as np

from pm_mle.core.arrays import EPS, Array, is_all
from pm_mle.solver.curvature import Curvature


@dataclass(frozen=True)
class Quadratic:
    """The expansion f(x + s) ≈ value + gᵀs + sᵀHs / 2, with gradient g and curvature H at x."""

    value: float
    gradient: Array
    curvature: Curvature
    # The number of terms in the sum that the value is.
    terms: int
    # The size of a change in value that matters: 1 for a negative log-likelihood, and the residual
    # variance for half a sum of squares. Tolerances are fractions of it.
    unit: float = 1.0
    # For a sum of squares, the norm of the rounding error in the residuals.
    rounding: float = 0.0
    # False if the curvature leaves out part of the Hessian, as Gauss-Newton does.
    exact: bool = True
    # If standard errors come from the Hessian, the squared distance over which it is as good as the
    # same. The solver then takes its last step from there, and hands on the Hessian that it used.
    steady: float = 0.0
    # Given a step, the gradient due to the terms' departure from linearity along it.
    geodesic_gradient: Callable[[Array], Array] | None = None
    # True at a minimum on a corner, where the gradient is that of one side.
    cornered: bool = False
    # Rounding error of the value beyond the usual, where it has been measured.
    roughness: float = 0.0
    # If the gradient comes from differences of a black box, their relative error. Its square is the
    # relative noise in the black box's values.
    slope_error: float = 0.0

    @property
    def finite(self) -> bool:
        return (
            math.isfinite(self.value)
            and is_all(np.isfinite(self.gradient))
            and self.curvature.finite
        )

    def with_hessian(self, hessian: Curvature) -> "Quadratic":
        """The same expansion with an exact curvature. It is quicker than `replace`."""
        other = object.__new__(Quadratic)
        vars(other).update(vars(self), curvature=hessian, exact=True)
        return other

    def resolution(self, point: Array) -> float:
        """The distance that floating point cannot resolve, with a step s measured as √(sᵀHs).

        Rounding moves each coordinate by up to ε|xᵢ|, which adds up to at most ε Σ √Hᵢᵢ |xᵢ|. The
        rounding error of the residuals comes on top.
        """
        resolution = self.rounding + EPS * self.curvature.norms.dot(np.abs(point))
        # 1e8 is about 1/√ε. A distance so far above the residuals' rounding means that terms cancel
        # to half their digits, which marks a bad point and must not loosen the tolerances. Without
        # residuals, the cap of 1e100 only keeps the square of the resolution finite.
        return float(min(resolution, 1e8 * self.rounding or 1e100))

    def noise(self, point: Array) -> float:
        """The rounding error of the value.

        For half a sum of squares, the residuals r have the norm √(terms × unit), and an error δ in
        them changes the value by at most δ|r| + δ²/2. Here δ is the resolution. Storing the value
        adds ε|value|, and the factor 4 is a margin.
        """
        resolution, size = self.resolution(point), math.sqrt(self.terms * self.unit)
        usual = 4 * (EPS * abs(self.value) + resolution * (size + resolution))
        # A black box's errors are independent of the residuals, so they add up as a random walk.
        boxed = self.slope_error**2 / EPS * (self.rounding or resolution) if self.slope_error else 0
        return usual + self.roughness + boxed * math.sqrt(self.unit)


class Objective(Protocol):
    """A function to minimise. Its value is ``inf`` where it is not defined."""

    @property
    def convex(self) -> bool:
        """Whether it is known to be convex, so that any stationary point is the minimum."""

    def value(self, point: Array) -> float: ...

    def gradient(self, point: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def quadratic(self, point: Array) -> Quadratic: ...


def values_at(objective: Objective, points: Array) -> Array:
    """The value at each of some points (rows)."""
    found = _together(objective, points, slopes=False)
    return np.array([objective.value(point) for point in points]) if found is None else found[0]


def gradients_at(objective: Objective, points: Array) -> tuple[Array, Array]:
    """The value and the gradient (a row) at each of some points."""
    if (found := _together(objective, points, slopes=True)) is not None:
        return found
    values, gradients = zip(*map(objective.gradient, points), strict=True)
    return np.array(values), np.array(gradients)


def _together(objective: Objective, points: Array, *, slopes: bool) -> tuple[Array, Array] | None:
    """An objective may have ``at_points(points, slopes)``, if that is quicker than one by one.

    It gives the values and any gradients, or None. Wherever something is undefined, the points are
    taken one by one after all, so it need not handle that.
    """
    method = getattr(objective, "at_points", None)
    found: tuple[Array, Array] | None = method(points, slopes) if method and len(points) else None
    return found if found and math.isfinite(found[0].sum() + found[1].sum()) else None


@dataclass(frozen=True)
class Box:
    """Bounds on each coordinate. Equal bounds pin a coordinate."""

    lower: Array
    upper: Array

    @cached_property
    def movable(self) -> Array:
        return np.asarray(self.lower < self.upper)

    @cached_property
    def width(self) -> int:
        """How many coordinates are movable."""
        return int(np.count_nonzero(self.movable))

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
        """The same box, with some coordinates held at their values in ``point``."""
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
