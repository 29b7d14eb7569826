"""The profile likelihood: the highest likelihood at each value of one quantity.

The "ridge" is the path of the points that attain it, and a "node" is one of them. At a value v
of the quantity q::

    drop(v) = max loglik - max {loglik(x) : q(x) = v}

A coordinate is held at v by equal bounds. Any other quantity is drawn to v by a quadratic penalty,
called a spring. Where the inner maximum is not unique, each local one traces a "branch".
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.attempt import past_stall
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.diagnosis.bounds import settled_at_bounds
from pm_mle.estimation.linear import solve_linear
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.penalties import Penalised, Spring
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.solver import Solution, Status, minimize

# The solver's iterations at one node: for a trial that can be repeated with a shorter step, and
# for a full solve.
FEW_ITERATIONS, INNER_ITERATIONS = 8, 150
# A rise in log-likelihood that rounding error does not explain.
_BETTER = 1e-4
# An inner value has settled if fifty more iterations gain less log-likelihood than this.
_SETTLED = 3e-3
# A profile that has not fallen by this much may be on a ridge.
LEVEL = 1e-2
# How many springs, each with a tenth of the last one's give, are tried before the quantity is taken
# to be unable to reach a value.
_STIFFENINGS = 5
# No other branches are sought if an iteration costs more than this. The unit is that of
# Target.iteration_cost, about a second.
MAX_SEARCHED_COST = 0.02


@dataclass(frozen=True)
class ProfilePoint:
    """One point of a profile."""

    value: float
    # How far the log-likelihood is below its maximum, and the derivative of that.
    drop: float
    slope: float
    point: Array
    # How the point moves with the value.
    tangent: Array
    # Whether the quantity can go no further, as a square cannot go below zero.
    blocked: bool = False
    # How far the drop may be out, where the solver could not finish.
    error: float = 0.0

    @property
    def root(self) -> float:
        """The square root of the deviance."""
        return float(np.sqrt(2 * max(self.drop, 0)))


# Given a target that holds the quantity at a node's value, other points to solve it from.
type Starts = Callable[[Target, ProfilePoint], list[Array]]


@dataclass
class Effort:
    """The work of the solves so far, in the units of `Target.iteration_cost`."""

    spent: float = 0.0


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
    base: ProfilePoint
    limits: tuple[float, float]
    # Whether the objective is a sum of squares whose σ is re-estimated at each node.
    concentrated: bool
    # The rounding error of a drop.
    noise: float
    # The coordinates that run away. A tangent does not move them, since it would throw them far.
    runaways: Array | bool = False
    # Set if the objective is a curve's sum of squares, whose linear coordinates can be solved for.
    curve: Curve | None = None
    # Whether a point is only another way to write a curve, which does not count as a branch.
    is_mirrored: Callable[[Array], bool] = lambda _: False
    # Points whose likelihood is the same at any value, as a correlation's is with a scale at zero.
    plateaus: Callable[[], tuple[Array, ...]] = tuple
    effort: Effort = field(default_factory=Effort)

    def _drop(self, value: float) -> float:
        """The drop in log-likelihood at a value of the objective.

        With σ re-estimated from n rows, it is (n / 2) log(value / lowest).
        """
        return (
            self.target.gap(value, self.lowest)
            if self.concentrated
            else (value - self.lowest) / self.unit
        )

    def drop_at(self, point: Array) -> float:
        return self._drop(self.target.objective.value(point))

    def value_at(self, point: Array) -> float:
        return float(
            point[self.quantity] if isinstance(self.quantity, int) else self.quantity(point)[0]
        )

    def at(
        self, value: float, near: ProfilePoint, tolerance: float, limit: int = INNER_ITERATIONS
    ) -> tuple[ProfilePoint, bool] | None:
        """The node at a value, or as near as it can be had, and whether the solver converged."""
        # Start from the linear prediction along the ridge, and failing that from the last point.
        starts = [near.point + near.tangent * (value - near.value), near.point]
        if isinstance(self.quantity, int):
            held = np.arange(len(near.point)) == self.quantity
            on_level = near.drop < LEVEL and near.tangent.any() and not self.base.tangent.any()
            if on_level and (forecast := self._along_level(value, near)) is not None:
                if abs(forecast.drop) < tolerance / 10:
                    return forecast, True
                starts[0] = forecast.point
            starts = [np.where(held, value, start) for start in starts]
            target = replace(self.target, box=self.target.box.pin(held, starts[0]))
            if self.curve is not None:
                # Without its linear coordinates, a curve has far fewer long valleys to crawl along.
                found, _ = self.curve.descend(
                    np.array(starts), target.box, min(limit, 30), tolerance
                )
                starts = [found.points[found.values.argmin()], near.point * ~held + value * held]
            solution = self._solved(target, starts, tolerance, limit)
            for level in (np.where(held, value, point) for point in self.plateaus()):
                if solution is not None and target.objective.value(level) < solution.value:
                    solution = self._solved(target, [level], tolerance, limit)
            return (
                None if solution is None else (self._pinned(target, solution), solution.converged)
            )
        return self._by_spring(self.quantity, value, near, starts, tolerance, limit)

    def _solved(
        self, target: Target, starts: list[Array], tolerance: float, limit: int
    ) -> Solution | None:
        solution = _solve(target, starts, tolerance, limit)
        iterations = 0 if solution is None else solution.iterations
        self.effort.spent += (iterations + 1) * self.target.iteration_cost
        return solution

    def _along_level(self, value: float, near: ProfilePoint) -> ProfilePoint | None:
        """The best forecast along a level ridge, of some that are straight in logs or without.

        A product or a ratio of redundant parameters bends too sharply for a tangent to follow. A
        forecast that loses nothing is a node as it stands.
        """
        point, tangent, box = near.point, near.tangent, self.target.box
        held, ratio = np.arange(len(point)) == self.quantity, np.divide(near.value, value)
        forecasts = []
        # Each step is in the value or in its log, and comes with its derivative in the value.
        for step, rate in ((value - near.value, 1.0), (-near.value * np.log(ratio), ratio)):
            for logs in (held & False, box.lower == 0, held | True):
                factors = np.exp(
                    tangent * step / point, np.ones(len(point)), where=logs & (point != 0)
                )
                moved = np.where(factors == 1, point + tangent * step, point * factors)
                moved = np.where(held, value, box.clip(moved))
                if np.isfinite(moved).all() and np.isfinite(drop := self.drop_at(moved)):
                    slopes = np.where(held, 1, tangent * factors * rate)
                    forecasts.append(ProfilePoint(value, drop, 0.0, moved, slopes))
                    if abs(drop) < _BETTER:
                        return forecasts[-1]
        return min(forecasts, key=lambda node: node.drop, default=None)

    def _by_spring(
        self,
        quantity: Differentiable,
        value: float,
        near: ProfilePoint,
        starts: list[Array],
        tolerance: float,
        limit: int,
    ) -> tuple[ProfilePoint, bool] | None:
        """The node near a value of a quantity q that is not a coordinate.

        It minimises drop + (q - goal)² / (2 give²). The penalty depends on the point only through
        q, so the result is on the profile even if q misses the value. The minimum is at q = goal -
        give² × slope, which tells how far past the value to put the goal.
        """
        step = np.abs(value - near.value)
        # The width is the change in q that raises the root of the deviance by 1: a local standard
        # error. A give of 3% of it makes the spring about 1,000 times as stiff as the profile. The
        # give follows the step instead if that is longer, but is at most 3% of the distance from
        # the estimate, for which a tenth of the scale is the least that is counted.
        width = near.root / abs(near.slope) if near.root and near.slope else np.inf
        give = 0.03 * np.minimum(
            max(abs(value - self.base.value), 0.1 * self.scale), max(width, step)
        )
        for _ in range(_STIFFENINGS):
            # Aim past the value by as much as the likelihood will pull back.
            goal = value + np.clip(give * give * near.slope, -step, step)
            spring = Spring(quantity, goal, give / np.sqrt(self.unit))
            target = replace(self.target, objective=Penalised(self.target.objective, spring))
            starts = sorted(map(target.box.clip, starts), key=target.objective.value)
            if (solution := self._solved(target, starts, tolerance, limit)) is None:
                return None
            node = self._sprung(target, spring, solution)
            # A miss of under a fifth of the step will do, since the node records its own value.
            if abs(node.value - value) < 0.2 * step or not solution.converged:
                return node, solution.converged
            give, starts = give / 10, [solution.point]
        return replace(node, blocked=True), True

    def node(
        self, value: float, loss: float, slope: float, point: Array, tangent: Array
    ) -> ProfilePoint:
        # With σ re-estimated, the drop (n / 2) log(loss / lowest) has the derivative n / (2 loss).
        unit = (
            2 * loss / self.target.problem.observations.weighted_count
            if self.concentrated
            else self.unit
        )
        tangent = np.where(self.runaways | ~np.isfinite(tangent), 0, tangent)
        return ProfilePoint(value, self._drop(loss), slope / unit, point, tangent)

    def _pinned(self, target: Target, solution: Solution) -> ProfilePoint:
        """The node for a solution with the coordinate held.

        The other coordinates f stay at their optimum if they move by -H_ff⁻¹ H_fq for each unit of
        the held one, q. That is the tangent, and the profile's slope is the gradient along it.
        """
        point, local, curvature = solution.point, solution.local, solution.local.curvature
        whitening = curvature.spectrum(target.box.inside(point)).whitening
        own = (np.arange(len(point)) == self.quantity) * 1.0
        tangent = own - whitening @ curvature.between(whitening, own)
        # One more Newton step would gain gᵀH⁻¹g / 2. Taking that off the value corrects for the
        # solver's loose tolerance.
        undone = (
            np.square(local.gradient @ whitening).sum() / 2
            if solution.converged and not (local.cornered or local.roughness)
            else 0
        )
        value = self.value_at(point)
        loss = max(local.value - undone, 0) if self.concentrated else local.value - undone
        node = self.node(value, loss, float(local.gradient @ tangent), point, tangent)
        return replace(node, error=min(local.roughness / local.unit, _SETTLED))

    def _sprung(self, target: Target, spring: Spring, solution: Solution) -> ProfilePoint:
        """The node for a solution with a spring, whose penalty is left out of the value.

        With a the quantity's gradient, the tangent H⁻¹a / (aᵀH⁻¹a) is the move that changes the
        quantity by 1 at the least cost in the objective.
        """
        point, local = solution.point, solution.local
        whitening = local.curvature.spectrum(target.box.inside(point)).whitening
        normal = spring.normal(point) @ whitening
        tangent = whitening @ normal / (normal @ normal)
        loss, gradient = self.target.objective.gradient(point)
        return self.node(
            float(spring.quantity(point)[0]), loss, float(gradient @ tangent), point, tangent
        )

    @staged("trying other starts")
    def other_branch(self, node: ProfilePoint, starts: Starts) -> ProfilePoint | None:
        """The best node at the same value that other starts lead to."""
        target = self.target
        if isinstance(self.quantity, int):
            target = replace(
                target,
                box=target.box.pin(np.arange(len(node.point)) == self.quantity, node.point),
            )
        else:
            spring = Spring(
                self.quantity,
                node.value,
                0.1 * abs(node.value - self.base.value) / np.sqrt(self.unit),
            )
            target = replace(target, objective=Penalised(target.objective, spring))
        if not target.width or target.iteration_cost > MAX_SEARCHED_COST:
            return None
        found = []
        for start in starts(target, node):
            # A short, loose solve screens each start. Only one that beats the node by 1e-3,
            # which is well above what that tolerance leaves undone, is solved in full.
            rough = minimize(target.objective, start, target.box, 20, tolerance=1e-4)
            if self._drop(rough.value) < node.drop - 1e-3 and not self.is_mirrored(rough.point):
                near = replace(
                    node, value=self.base.value, point=rough.point, tangent=0 * rough.point
                )
                found.append(self.at(node.value, near, 1e-8))
        return min((pair[0] for pair in found if pair), key=lambda each: each.drop, default=None)

    def better(self, node: ProfilePoint, direction: int) -> ProfilePoint | None:
        """A higher maximum than the fit's, if a free minimisation from the node finds one.

        It is sought only if the node's likelihood is above the fit's, or rises on the way
        outwards. A convex objective has no other maximum.
        """
        climbing = direction * node.slope * abs(node.value - self.base.value) < -_BETTER
        if self.target.objective.convex or not (climbing or node.drop < -_BETTER):
            return None
        free = minimize(self.target.objective, node.point, self.target.box, 50, tolerance=1e-6)
        drop = self._drop(free.value)
        return (
            replace(node, drop=drop, point=free.point)
            if free.converged and drop < -_BETTER
            else None
        )


def _solve(target: Target, starts: list[Array], tolerance: float, limit: int) -> Solution | None:
    """Minimise from the first start that works."""
    if (regression := target.regression) is not None and regression.convex:
        quick = minimize(regression, starts[0], target.box, 2 * FEW_ITERATIONS, tolerance=tolerance)
        if quick.converged:
            return quick
        # The whole method needs no start, and knows about separation and the edges of a link.
        solution = solve_linear(replace(target, warm=quick.point)).solution
        if np.isfinite(solution.value):
            return solution
    solutions = []
    for start in starts:
        solution = minimize(target.objective, start, target.box, limit, tolerance=tolerance)
        solution = settled_at_bounds(
            target, target.box.clip(target.problem.coordinates.start), solution
        )
        if solution.status is Status.STALLED:
            solution = past_stall(target, solution, INNER_ITERATIONS)
        if solution.local.roughness:
            # A nuisance parameter has run as far as rounding error lets it.
            return replace(solution, status=Status.CONVERGED)
        if solution.converged or (limit < INNER_ITERATIONS and np.isfinite(solution.value)):
            return solution
        solutions.append(solution)
    if not np.isfinite((best := min(solutions, key=lambda solution: solution.value)).value):
        return None
    # A nuisance parameter may be on a slow way to infinity, while the value has all but settled.
    further = minimize(target.objective, best.point, target.box, limit // 3, tolerance=tolerance)
    if best.value - further.value < _SETTLED * best.local.unit:
        local = replace(further.local, roughness=_SETTLED * best.local.unit)
        return replace(further, local=local, status=Status.CONVERGED)
    return min(best, further, key=lambda solution: solution.value)
