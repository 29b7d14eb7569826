"""The trust-region iteration.

Each step s minimises the quadratic model gᵀs + sᵀHs / 2 subject to |Ds| ≤ radius, where g is the
gradient, H the curvature and D a scale for each coordinate. The radius grows or shrinks with the
ratio of the actual decrease to the predicted one.

Progress is measured by the decrement gᵀH⁻¹g, the squared distance to the model's minimum. For a
negative log-likelihood, √(decrement / unit) is that distance in standard errors.

On a sum of squares this is Levenberg-Marquardt with Moré's (1978) scaling and a second-order
correction of poor steps, as in Transtrum and Sethna's (2012) geodesic acceleration.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import EPS, Array, is_all, norm
from pm_mle.core.progress import iterated
from pm_mle.solver.curvature import Rebased
from pm_mle.solver.differences import full_curvature
from pm_mle.solver.noise import NoiseWatch
from pm_mle.solver.objective import Box, Objective, Quadratic, Solution, Status
from pm_mle.solver.subproblem import (
    ACCEPTED,
    ENDGAME,
    LEEWAY,
    TOLERANCE_PER_TERM,
    Subproblem,
    next_radius,
    remembered_scale,
)

# If no step helps, the search still counts as converged within 1e-4 standard errors, or within 0.01
# if the caller gave a tolerance.
_ACCEPTABLE, _LOOSELY_ACCEPTABLE = 1e-8, 1e-4
# Differencing the Hessian costs one gradient for each coordinate, so it is not done beyond this
# many.
_MAX_DIFFERENCED = 60
# A last step of under 1e-12 standard errors is rounding error.
_NO_STEP = 1e-24
# A Hessian still holds after a step that leaves this share of the decrement, since it has then
# foretold the change in the gradient to 1%.
_HESSIAN_HOLDS = 1e-4


def minimize(
    objective: Objective,
    start: Array,
    box: Box,
    max_iter: int,
    *,
    tolerance: float = 0.0,
    roughness: float = 0.0,
) -> Solution:
    """Minimise an objective within bounds.

    Parameters
    ----------
    objective
        The function, with its gradient and curvature.
    start
        The first point; it is moved into the box if need be.
    box
        Bounds. A minimum on a bound lands exactly on it.
    max_iter
        The most steps to take.
    tolerance
        A looser squared distance to the minimum, as a fraction of the objective's unit, for
        callers that need the lowest value but not every digit of the point.
    roughness
        The value's rounding error beyond the usual, if it is known. Steps that gain less are
        judged by the gradient, which keeps its digits when the value has lost them.

    Returns
    -------
    Solution
        It has converged if the estimated distance to a minimum is negligible and the curvature
        shows no way down. Neither test depends on the units of the coordinates.
    """
    with np.errstate(all="ignore"):
        return _Search(objective, box, tolerance, roughness).run(box.clip(start), max_iter)


class _Trial(NamedTuple):
    point: Array
    value: float
    local: Quadratic | None = None


class _Place:
    """A point with its expansion, and what follows from the two, each worked out once."""

    def __init__(
        self, box: Box, point: Array, own: Quadratic, local: Quadratic | None = None
    ) -> None:
        # ``own`` is the objective's expansion, and ``local`` the same with any better curvature.
        self.point, self.own = point, own
        self.local = local = local or own
        self.inside = box.inside(point)
        self.is_interior = np.count_nonzero(self.inside) == box.width
        # Which coordinates can move downhill without leaving the box.
        self.free = box.movable if self.is_interior else ~box.blocks(point, -local.gradient)
        # Each coordinate's scale is √|Hᵢᵢ|, or a bound from the slope if that is larger.
        # For half a sum of squares, |gᵢ| ≤ √Hᵢᵢ √(2 value). So |gᵢ| / reach still gives a scale
        # where the curvature has underflowed, and a quarter of it stays below a sound curvature's.
        # 1e-300 avoids dividing by zero.
        reach = math.sqrt(2 * max(abs(local.value), local.terms * local.unit, 1e-300))
        self.scale: Array = np.maximum(local.curvature.norms, np.abs(local.gradient) / (4 * reach))
        self.newton = Subproblem.of(local, local.curvature.spectrum(self.free, self.scale))
        self.decrement = self.newton.decrement

    @cached_property
    def noise(self) -> float:
        return self.local.noise(self.point)


class _Search:
    here: _Place

    def __init__(self, objective: Objective, box: Box, tolerance: float, roughness: float) -> None:
        self.objective, self.box = objective, box
        self.tolerance, self.roughness = tolerance, roughness
        self.scale = np.zeros(len(box.lower))
        self.radius = np.nan
        self.newton_worked = objective.convex
        self.watch = NoiseWatch(objective, box)
        # Whether the Hessian that the end needs may be taken ahead of it; see `_sharpen_early`.
        self.early = not tolerance

    def run(self, start: Array, max_iter: int) -> Solution:
        if not (first := self._quadratic(start)).finite:
            return Solution(start, first, Status.INVALID_START, 0)
        self.here = _Place(self.box, start, first)
        previous = np.inf
        iteration = 0
        while True:
            self.watch.note(self.here.decrement, previous)
            if self._crawling(previous) or (self._arrived() and not self.tolerance):
                self._sharpen()
            elif self.early:
                self._sharpen_early()
            if self._arrived():
                return self._finish(iteration)
            here = self.here
            if iteration == max_iter:
                return Solution(here.point, here.own, Status.ITERATION_LIMIT, iteration)
            if not (self._polish() or self._descend()):
                # If the true Hessian more than doubles the decrement, the approximate curvature was
                # misleading. Try again with the Hessian and a new radius.
                if here.local is here.own and self._sharpen() > 2 * here.decrement:
                    self.radius = np.nan
                    continue
                near = here.decrement <= self._acceptable()
                status = Status.CONVERGED if near else Status.STALLED
                return Solution(here.point, here.own, status, iteration)
            previous = here.decrement
            iteration += 1
            iterated()

    def _quadratic(self, point: Array) -> Quadratic:
        local = self.objective.quadratic(point)
        return replace(local, roughness=self.roughness) if self.roughness else local

    def _wanted(self) -> float:
        local = self.here.local
        loose = max(self.tolerance, self.watch.tolerance(local), local.steady)
        return max(TOLERANCE_PER_TERM * local.terms, loose) * local.unit

    def _arrived(self) -> bool:
        return self.here.decrement <= self._wanted()

    def _crawling(self, previous: float) -> bool:
        """Whether convergence is so slow that differencing the Hessian would be cheaper.

        Once the decrement is below one unit, its last rate of decrease is extrapolated over 2 + n/2
        steps, which stand for the cost of the n gradients that the Hessian takes.
        """
        decrement = self.here.decrement
        if not decrement < self.here.local.unit or previous == np.inf:
            return False
        rate = decrement / previous if decrement < previous else 1.0
        return bool(decrement * rate ** (2 + self.box.width // 2) > self._wanted())

    def _acceptable(self) -> float:
        """The largest decrement that counts as converged when no step lowers the value.

        It allows for a distance of 8 blurs, since the point cannot be placed closer than about one.
        """
        point, local = self.here.point, self.here.local
        acceptable = _LOOSELY_ACCEPTABLE if self.tolerance else _ACCEPTABLE
        # Terms that cancel in the value do so in the gradient too, by about as much per error.
        rough = self.roughness**2 / local.unit + self.watch.allowance(local, point)
        return acceptable * local.unit + (8 * local.resolution(point)) ** 2 + rough

    def _sharpen(self) -> float:
        """Replace an approximate curvature by the differenced Hessian, and return the decrement.

        The Hessian makes the last steps converge faster, and its negative eigenvalues show saddles.
        """
        point, own = self.here.point, self.here.own
        affordable = self.box.width <= _MAX_DIFFERENCED and not own.slope_error
        if not self.here.local.exact and affordable:
            curvature = full_curvature(self.objective, self.box, point, own)
            usable = curvature if curvature and curvature.finite else own.curvature
            self.here = _Place(self.box, point, own, own.with_hessian(usable))
        return self.here.decrement

    def _sharpen_early(self) -> None:
        """Take the last Hessian on entering the endgame, so that it also serves the last steps.

        It is tried once, and dropped if it disagrees with the approximate curvature, as it can
        just off the floor of a curved valley.
        """
        here, own = self.here, self.here.own
        if here.decrement <= ENDGAME * own.unit and here.newton.regular and not own.steady:
            self.early = False
            if not self._sharpen() < 4 * here.decrement:
                self.here = here

    def _newton_point(self) -> Array:
        return self.box.clip(self.here.point + self.here.newton.solve(np.inf)[0])

    def _finish(self, iterations: int) -> Solution:
        here = self.here
        own, local = here.own, here.local
        # A point that stays keeps whatever the objective has worked out for it.
        if self.tolerance or (local is own and here.decrement < _NO_STEP * own.unit):
            return Solution(here.point, own, Status.CONVERGED, iterations)
        # The last step is too small to alter the curvature, and doubles the correct digits.
        # Where the objective levels off it is not small, and is left out.
        point = self._newton_point()
        # It is small if no coordinate moves by over 1e-4 of its size. A coordinate near zero fails
        # that, so 1e-4 of √unit on each scale also passes, provided that the value does not rise.
        moves = np.abs(point - here.point)
        if not is_all(moves <= 1e-4 * np.abs(here.point)):
            tiny = is_all(moves * here.scale <= 1e-4 * math.sqrt(own.unit))
            if not (tiny and self.objective.value(point) <= own.value + here.noise):
                point = here.point
        found = own.steady and local.curvature is not own.curvature
        return Solution(point, local if found else own, Status.CONVERGED, iterations)

    def _polish(self) -> bool:
        """Near the minimum, take the Newton step if it lowers the decrement by a fifth or more.

        This applies within `ENDGAME`, or where the decrement is within ten times the value's
        rounding error. The value may rise by that error, plus a negligible 1e-10 units.
        """
        here = self.here
        if not here.decrement <= ENDGAME * here.own.unit + 10 * here.noise:
            return False
        point = self._newton_point()
        own = self._expand(point)
        if not (own.finite and own.value <= here.own.value + here.noise + 1e-10 * own.unit):
            return False
        reached = self._with_same_hessian(point, own) or _Place(self.box, point, own)
        if reached.decrement < 0.8 * here.decrement:
            self.here = reached
        return self.here is reached

    def _with_same_hessian(self, point: Array, own: Quadratic) -> _Place | None:
        """The end of a step in the endgame, with the differenced Hessian if that still holds."""
        here, hessian = self.here, self.here.local.curvature
        if hessian is here.own.curvature or own.exact or own.steady or not here.newton.regular:
            return None
        reached = _Place(self.box, point, own, own.with_hessian(hessian))
        holds = reached.decrement <= _HESSIAN_HOLDS * min(here.decrement, ENDGAME * own.unit)
        return reached if holds and is_all(reached.inside == here.inside) else None

    def _expand(self, point: Array) -> Quadratic:
        """The objective's expansion at a trial point, which may have landed on a bound."""
        if (local := self._quadratic(point)).finite:
            return local
        landed = ~self.box.inside(point) & (point != self.here.point)
        if not (np.isfinite(local.value) and landed.any()):
            return local
        # A finite value with an infinite slope, as √x has at 0: take the slope just inside, 1e-12
        # of the way back. It is used only if it also leads out of the box.
        inside = self.objective.quadratic(
            np.where(landed, point + 1e-12 * (self.here.point - point), point)
        )
        if self.box.blocks(point, -inside.gradient)[landed].all():
            return replace(inside, value=local.value)
        return local

    def _descend(self) -> bool:
        """Shrink the region until a step lowers the value. False if none does."""
        here = self.here
        local, own_scale, noise, decrement = here.local, here.scale, here.noise, here.decrement
        self.scale = own_scale if self.objective.convex else remembered_scale(self.scale, own_scale)
        if math.isnan(self.radius):
            self.radius = self._first_radius(decrement)
        # Each failure divides the radius by 3 or more, so 100 of them shrink it by over 1e47.
        for _ in range(100):
            step, damping, problem = self._step()
            point = self._project(step)
            predicted = self._predicted(point)
            # Stop once the predicted decrease is too small to show in the value. An undamped step
            # is tried even if that decrease is far below the noise.
            if not predicted > EPS * abs(local.value) or (predicted < noise / 100 and damping):
                break
            trial = self._try(point, eager=self.newton_worked and not damping)
            if trial.value == np.inf and (point != here.point + step).any():
                trial = self._try(self._short_of_bounds(step))
                predicted = self._predicted(trial.point)
            # A step that gains under 75% of the prediction may have left a curved valley. A Newton
            # step that gains over 110%, well clear of the noise, may have been too short.
            if local.value - trial.value < 0.75 * predicted:
                trial = self._with_geodesic_correction(trial, problem, damping)
            elif local.value - trial.value > 1.1 * predicted + 100 * noise and not damping:
                trial = self._extended(trial)
            gain = local.value - trial.value
            ratio = gain / predicted if predicted > 0 else -np.inf if np.isinf(gain) else 0.0
            if self.watch.stops(local, here.point, step, decrement, ratio, gain):
                return False
            if (
                ratio > ACCEPTED
                and not (reached := trial.local or self._expand(trial.point)).finite
            ):
                ratio = 0.0
            length = norm(self.scale * step) or self.radius
            self.radius = next_radius(self.radius, length, ratio, damping)
            if ratio > ACCEPTED:
                if damping and abs(ratio - 1) < 0.01 and isinstance(local.curvature, Rebased):
                    # The model is right to 1% in an ill-conditioned valley, whose minimum may be
                    # orders of magnitude away. Doubling would take many steps to get there.
                    self.radius = max(self.radius, 30 * length)
                # After a Newton step within 10% of its prediction, the next will probably be
                # accepted, so its derivatives are computed together with its value.
                self.newton_worked = not damping and 0.9 < ratio < 1.1
                self.here = _Place(self.box, trial.point, reached)
                return True
            self.newton_worked = False
        if (self.scale > 2 * own_scale).any() and decrement > self._acceptable():
            # The remembered scale may be what blocks the way.
            self.scale, self.radius = own_scale, np.nan
            return self._descend()
        return False

    def _first_radius(self, decrement: float) -> float:
        """The scaled length of the point or, if that is zero, √(terms × unit).

        A convex objective gets no limit, unless the Newton step predicts an implausible decrease:
        decrement / 2 above twice the larger of |value| and the number of terms.
        """
        local = self.here.local
        if self.objective.convex and decrement <= 4 * max(abs(local.value), local.terms):
            return np.inf
        size = norm((self.scale * self.here.point)[self.box.movable])
        return size or float(np.sqrt(local.terms * local.unit))

    def _step(self) -> tuple[Array, float, Subproblem]:
        """The best step in the region, holding coordinates that it would push out of the box."""
        here = self.here
        free, newton = here.free, here.newton
        plain = newton.regular and here.is_interior
        if plain and norm(self.scale * newton.newton_step) <= LEEWAY * self.radius:
            return newton.newton_step, 0.0, newton
        while True:
            problem = Subproblem.of(
                self.here.local, self.here.local.curvature.spectrum(free, self.scale)
            )
            if np.isinf(self.radius) and np.isinf(problem.decrement):
                self.radius = float(np.sqrt(self.here.local.terms * self.here.local.unit))
            step, damping = problem.solve(self.radius)
            blocked = free & self.box.blocks(self.here.point, step)
            if not blocked.any():
                return step, damping, problem
            free = free & ~blocked

    def _room(self, step: Array) -> Array:
        """For each coordinate, the multiple of the step that reaches its bound."""
        bound = np.where(step > 0, self.box.upper, self.box.lower)
        return np.where(step != 0, (bound - self.here.point) / step, np.inf)

    def _project(self, step: Array) -> Array:
        """Clip a step to the box, or stop it at the first bound, whichever promises more."""
        clipped = self.box.clip(point := self.here.point + step)
        if is_all(clipped == point):
            return clipped
        room = self._room(step)
        first = np.argmin(room)
        stopped = self.box.clip(self.here.point + room[first] * step)
        stopped[first] = clipped[first]
        return max(clipped, stopped, key=self._predicted)

    def _short_of_bounds(self, step: Array) -> Array:
        """The step, cut to 90% of the way to the first bound, for a function undefined on it."""
        return self.box.clip(self.here.point + min(1.0, 0.9 * self._room(step).min()) * step)

    def _predicted(self, point: Array) -> float:
        """The decrease that the quadratic model predicts: -(gᵀs + sᵀHs / 2) for the step s."""
        step = point - self.here.point
        return float(
            -self.here.local.gradient.dot(step) - self.here.local.curvature.along(step) / 2
        )

    def _try(self, point: Array, *, eager: bool = False) -> _Trial:
        """Evaluate a point; with ``eager``, its derivatives too, to save a pass over the data."""
        local = self._expand(point) if eager and not self.here.local.slope_error else None
        value = local.value if local else self.objective.value(point)
        return _Trial(point, value if math.isfinite(value) else np.inf, local)

    def _with_geodesic_correction(
        self, trial: _Trial, problem: Subproblem, damping: float
    ) -> _Trial:
        """Correct a step that gained less than predicted, so that it follows a curved valley.

        The correction is -(H + μD²)⁻¹b, where μ is the damping and b the gradient due to the terms'
        nonlinearity along the step. As a second-order term, it is trusted only if it is under half
        as long as the step.
        """
        if self.here.local.geodesic_gradient is None or not np.isfinite(trial.value):
            return trial
        step = trial.point - self.here.point
        correction = problem.respond(self.here.local.geodesic_gradient(step), damping)
        if not norm(self.scale * correction) < 0.5 * norm(self.scale * step):
            return trial
        return min(trial, self._try(self.box.clip(trial.point + correction)), key=lambda t: t.value)

    def _extended(self, trial: _Trial) -> _Trial:
        """Lengthen a step that did better than predicted, as steps down an exponential do.

        The step is doubled up to 6 times, as long as each doubling gains more than one unit.
        """
        for _ in range(6):
            point = 2 * trial.point - self.here.point
            if (self.box.clip(point) != point).any():
                break
            further = self._try(point)
            if not further.value < trial.value - self.here.local.unit:
                break
            trial = further
        return trial
