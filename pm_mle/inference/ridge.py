"""The highest likelihood at each value of one quantity, and where that crosses a threshold."""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.attempt import past_stall
from pm_mle.estimation.linear import solve_linear
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.penalties import Penalised, Spring
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.solver import Solution, Status, minimize

# On the scale of the signed root of the deviance. A last Newton step squares what is left.
_CLOSE = 1e-4
_MAX_STATIONS = 120
_INNER_ITERATIONS = 150
# A rise in log-likelihood that rounding error does not explain.
_BETTER = 1e-4
# After this many tenfold steps on the level, the profile is taken never to fall again.
_LEVEL_STEPS = 3


class Side(StrEnum):
    """How one end of an interval came about."""

    SOLVED = "solved"
    BOUND = "bound"
    INFINITE = "infinite"
    FAILED = "failed"
    BETTER = "better_optimum"
    NONE = "no_estimate"


@dataclass(frozen=True)
class Station:
    """One point of a profile."""

    value: float
    # How far the log-likelihood is below its maximum, and the derivative of that.
    drop: float
    slope: float
    point: Array
    # How the point moves with the value.
    tangent: Array


@dataclass(frozen=True)
class End:
    """One end of an interval, and the last station on the way to it."""

    value: float
    side: Side
    station: Station | None = None


@dataclass(frozen=True)
class Ridge:
    """The profile of a coordinate (by its index) or of a function with one value."""

    target: Target
    quantity: int | Differentiable
    # The objective's lowest value, and the change in it that is one unit of log-likelihood.
    lowest: float
    unit: float
    # The size of a first step.
    scale: float
    base: Station
    limits: tuple[float, float]
    # Whether the objective is a sum of squares whose σ is re-estimated at each station.
    concentrated: bool

    def _drop(self, value: float) -> float:
        return (
            self.target.gap(value, self.lowest)
            if self.concentrated
            else (value - self.lowest) / self.unit
        )

    def at(
        self, value: float, near: Station, tolerance: float = 1e-10
    ) -> tuple[Station, bool] | None:
        """The station at a value, or as near as it can be had, and whether the solver converged."""
        starts = [near.point + near.tangent * (value - near.value), near.point]
        if isinstance(self.quantity, int):
            held = np.arange(len(near.point)) == self.quantity
            starts = [np.where(held, value, start) for start in starts]
            target = replace(self.target, box=self.target.box.pin(held, starts[0]))
            solution = _solve(target, starts, tolerance)
            return (
                None if solution is None else (self._pinned(target, solution), solution.converged)
            )
        # Whatever value a spring lets the quantity settle at, the result lies on the profile.
        give = 0.03 * max(abs(value - self.base.value), 0.1 * self.scale)
        for _ in range(5):
            spring = Spring(self.quantity, value + give**2 * near.slope, give / np.sqrt(self.unit))
            target = replace(self.target, objective=Penalised(self.target.objective, spring))
            if (solution := _solve(target, starts, tolerance)) is None:
                return None
            station = self._sprung(target, spring, solution)
            if abs(station.value - value) < 0.2 * abs(value - near.value) or not solution.converged:
                break
            give, starts = give / 10, [solution.point]
        return station, solution.converged

    def _station(
        self, value: float, loss: float, slope: float, point: Array, tangent: Array
    ) -> Station:
        unit = 2 * loss / self.target.problem.observations.count if self.concentrated else self.unit
        return Station(
            value, self._drop(loss), slope / unit, point, np.nan_to_num(tangent, posinf=0, neginf=0)
        )

    def _pinned(self, target: Target, solution: Solution) -> Station:
        point, local, curvature = solution.point, solution.local, solution.local.curvature
        whitening = curvature.spectrum(target.box.inside(point)).whitening
        own = (np.arange(len(point)) == self.quantity) * 1.0
        tangent = own - whitening @ curvature.between(whitening, own)
        # What the solver left undone shows in the gradient, and is taken off the value.
        undone = (
            np.square(local.gradient @ whitening).sum() / 2
            if solution.converged and not local.cornered
            else 0
        )
        value = float(point[self.quantity])  # type: ignore[index]
        return self._station(
            value,
            max(local.value - undone, 0) if self.concentrated else local.value - undone,
            float(local.gradient @ tangent),
            point,
            tangent,
        )

    def _sprung(self, target: Target, spring: Spring, solution: Solution) -> Station:
        point, local = solution.point, solution.local
        whitening = local.curvature.spectrum(target.box.inside(point)).whitening
        normal = spring.normal(point) @ whitening
        tangent = whitening @ normal / (normal @ normal)
        loss, gradient = self.target.objective.gradient(point)
        return self._station(
            float(spring.quantity(point)[0]), loss, float(gradient @ tangent), point, tangent
        )

    def end(self, direction: int, threshold: float) -> End:
        """Walk one way until the log-likelihood has dropped by the threshold."""
        goal, limit = np.sqrt(2 * threshold), self.limits[direction > 0]
        inner, outer, near = self.base, None, self.base
        guess, stride = inner.value + direction * goal * self.scale, np.inf
        tolerance, level = 1e-3, 0
        for _ in range(_MAX_STATIONS):
            if direction * (inner.value - limit) >= 0:
                return End(limit, Side.BOUND, inner)
            guess = min(guess, limit) if direction > 0 else max(guess, limit)
            station, converged = self.at(guess, near, tolerance) or (None, False)
            if station is None or not (converged or station.drop < threshold):
                # A shorter step has a better start. If none is short enough, this is a cliff.
                stride = abs(guess - near.value) / 2
                if level or stride < 1e-10 * (self.scale + abs(near.value - self.base.value)):
                    break
                guess = (guess + near.value) / 2
                continue
            if station.drop < -_BETTER and converged:
                return End(np.nan, Side.BETTER, station)
            root = np.sqrt(2 * max(station.drop, 0))
            rising = direction * station.slope > 0 and root > 0
            newton = (
                station.value + (goal - root) * root / station.slope
                if rising
                else direction * np.inf
            )
            if abs(root - goal) < _CLOSE and converged and tolerance < 1e-6:
                return End(
                    newton
                    if rising
                    and abs(newton - station.value) < 0.01 * abs(station.value - self.base.value)
                    else station.value,
                    Side.SOLVED,
                    station,
                )
            if (
                root < goal
                and outer is None
                and converged
                and direction * (station.value - near.value) < 1e-6 * abs(guess - near.value)
            ):
                # The quantity can go no further, as a square cannot go below zero.
                return End(station.value, Side.BOUND, station)
            inner, outer = (station, outer) if root < goal else (inner, station)
            tolerance, stride = float(np.clip(1e-3 * (root - goal) ** 2, 1e-12, 1e-3)), 2 * stride
            if outer is not None:
                low, high = sorted((inner.value, outer.value))
                if high - low <= 1e-10 * max(abs(low), abs(high)):
                    # A jump is an end only if nothing else could have been optimised better.
                    return (
                        End(low, Side.SOLVED, inner)
                        if self.target.width == 1 or self.target.has_corners
                        else End(np.nan, Side.FAILED, inner)
                    )
                guess = newton if low < newton < high else (low + high) / 2
                near = min(inner, outer, key=lambda s: abs(s.value - guess))
                continue
            distance, remaining = abs(station.value - self.base.value), threshold - station.drop
            flat = (
                abs(station.slope) * distance < 1e-3 * remaining
                and abs(station.drop - near.drop) < 1e-2 * remaining
            )
            level = level + 1 if flat else 0
            if np.isinf(limit) and (level > _LEVEL_STEPS or distance > 1e15 * self.scale):
                return End(limit, Side.INFINITE, station)
            step = min(abs(newton - station.value), (9 if flat else 1.5) * distance, stride)
            guess, near = (
                limit if level > _LEVEL_STEPS else station.value + direction * step,
                station,
            )
        if level and outer is None:
            return End(limit, Side.INFINITE if np.isinf(limit) else Side.BOUND, inner)
        at_cliff = outer is None and (
            self.target.width == 1 or abs(inner.value - limit) < 1e-8 * self.scale
        )
        return End(inner.value, Side.BOUND, inner) if at_cliff else End(np.nan, Side.FAILED, inner)


def _solve(target: Target, starts: list[Array], tolerance: float) -> Solution | None:
    """Minimise from the first start that works."""
    solutions = []
    for start in starts:
        solution = minimize(
            target.objective, start, target.box, _INNER_ITERATIONS, tolerance=tolerance
        )
        if solution.status is Status.STALLED:
            solution = past_stall(target, solution, _INNER_ITERATIONS)
        if solution.converged:
            return solution
        solutions.append(solution)
    best = min(solutions, key=lambda solution: solution.value)
    if (regression := target.regression) is not None and regression.convex:
        optimum = solve_linear(replace(target, warm=best.point), regression)
        if optimum.separation is None and optimum.solution.converged:
            return optimum.solution
    return best if np.isfinite(best.value) else None
