"""The trust-region iteration.

Each step s minimises the quadratic model gᵀs + sᵀHs / 2 subject to |Ds| ≤ radius, where g is the
gradient, H the curvature and D a scale for each coordinate. The radius grows or shrinks with the
ratio of the actual decrease to the predicted one.

Progress is measured by the decrement gᵀH⁻¹g, the squared distance to the model's minimum. For a
negative log-likelihood, √(decrement / unit) is that distance in standard errors.

On a sum of squares this is Levenberg-Marquardt with Moré's (1978) scaling and a second-order
correction of poor steps, as in Transtrum and Sethna's (2012) geodesic acceleration.
"""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import EPS, Array
from pm_mle.core.progress import iterated
from pm_mle.solver.curvature import Rebased
from pm_mle.solver.differences import full_curvature
from pm_mle.solver.noise import NoiseWatch
from pm_mle.solver.objective import Box, Objective, Quadratic, Solution, Status
from pm_mle.solver.subproblem import (
    ACCEPTED,
    ENDGAME,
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
        return _Search(objective, box, box.clip(start), tolerance, roughness).run(max_iter)


@dataclass(frozen=True)
class _Trial:
    point: Array
    value: float
    local: Quadratic | None = None


class _Search:
    def __init__(
        self, objective: Objective, box: Box, start: Array, tolerance: float, roughness: float
    ) -> None:
        self.objective, self.box, self.tolerance = objective, box, tolerance
        self.point, self.roughness = start, roughness
        # ``own`` is the objective's expansion, and ``local`` the same with any better curvature.
        self.own = self.local = self._quadratic(start)
        self.scale = np.zeros(len(start))
        self.radius = np.nan
        self.newton_worked = objective.convex
        self.watch = NoiseWatch(objective, box)

    def run(self, max_iter: int) -> Solution:
        if not self.local.finite:
            return Solution(self.point, self.own, Status.INVALID_START, 0)
        previous = np.inf
        iteration = 0
        while True:
            decrement = self._newton().decrement
            self.watch.note(decrement, previous)
            if self._crawling(decrement, previous) or (
                self._arrived(decrement) and not self.tolerance
            ):
                decrement = self._sharpen()
            if self._arrived(decrement):
                return self._finish(iteration, decrement)
            if iteration == max_iter:
                return Solution(self.point, self.own, Status.ITERATION_LIMIT, iteration)
            if not (self._polish(decrement) or self._descend(decrement)):
                # If the true Hessian more than doubles the decrement, the approximate curvature was
                # misleading. Try again with the Hessian and a new radius.
                if self.local is self.own and self._sharpen() > 2 * decrement:
                    self.radius = np.nan
                    continue
                near = decrement <= self._acceptable()
                status = Status.CONVERGED if near else Status.STALLED
                return Solution(self.point, self.own, status, iteration)
            previous = decrement
            iteration += 1
            iterated()

    def _quadratic(self, point: Array) -> Quadratic:
        local = self.objective.quadratic(point)
        return replace(local, roughness=self.roughness) if self.roughness else local

    def _wanted(self) -> float:
        loose = max(self.tolerance, self.watch.tolerance(self.local), self.own.steady)
        return max(TOLERANCE_PER_TERM * self.local.terms, loose) * self.local.unit

    def _arrived(self, decrement: float) -> bool:
        return decrement <= self._wanted()

    def _crawling(self, decrement: float, previous: float) -> bool:
        """Whether convergence is so slow that differencing the Hessian would be cheaper.

        Once the decrement is below one unit, its last rate of decrease is extrapolated over 2 + n/2
        steps, which stand for the cost of the n gradients that the Hessian takes.
        """
        if not decrement < self.local.unit or np.isinf(previous):
            return False
        steps = 2 + self.box.movable.sum() // 2
        return bool(decrement * min(np.divide(decrement, previous), 1) ** steps > self._wanted())

    def _acceptable(self) -> float:
        """The largest decrement that counts as converged when no step lowers the value.

        It allows for a distance of 8 blurs, since the point cannot be placed closer than about one.
        """
        acceptable = _LOOSELY_ACCEPTABLE if self.tolerance else _ACCEPTABLE
        # Terms that cancel in the value do so in the gradient too, by about as much per error.
        rough = self.roughness**2 / self.local.unit + self.watch.allowance(self.local, self.point)
        return acceptable * self.local.unit + (8 * self.local.resolution(self.point)) ** 2 + rough

    def _own_scale(self) -> Array:
        """Each coordinate's scale at this point: √|Hᵢᵢ|, or a bound from the slope if larger."""
        local = self.local
        # For half a sum of squares, |gᵢ| ≤ √Hᵢᵢ √(2 value). So |gᵢ| / reach still gives a scale
        # where the curvature has underflowed, and a quarter of it stays below a sound curvature's.
        # 1e-300 avoids dividing by zero.
        reach = np.sqrt(2 * max(abs(local.value), local.terms * local.unit, 1e-300))
        return np.asarray(np.maximum(local.curvature.norms, np.abs(local.gradient) / reach / 4))

    def _free(self) -> Array:
        """Which coordinates can move downhill without leaving the box."""
        return ~self.box.blocks(self.point, -self.local.gradient)

    def _newton(self) -> Subproblem:
        spectrum = self.local.curvature.spectrum(self._free(), self._own_scale())
        return Subproblem.of(self.local, spectrum)

    def _sharpen(self) -> float:
        """Replace an approximate curvature by the differenced Hessian, and return the decrement.

        The Hessian makes the last steps converge faster, and its negative eigenvalues show saddles.
        """
        affordable = self.box.movable.sum() <= _MAX_DIFFERENCED and not self.local.slope_error
        if not self.local.exact and affordable:
            curvature = full_curvature(self.objective, self.box, self.point, self.own)
            usable = curvature if curvature and curvature.finite else self.own.curvature
            self.local = replace(self.own, curvature=usable, exact=True)
        return self._newton().decrement

    def _newton_point(self) -> Array:
        return self.box.clip(self.point + self._newton().solve(np.inf)[0])

    def _finish(self, iterations: int, decrement: float) -> Solution:
        # A point that stays keeps whatever the objective has worked out for it.
        if self.tolerance or (self.local is self.own and decrement < _NO_STEP * self.local.unit):
            return Solution(self.point, self.own, Status.CONVERGED, iterations)
        # The last step is too small to alter the curvature, and doubles the correct digits.
        # Where the objective levels off it is not small, and is left out.
        point = self._newton_point()
        # It is small if no coordinate moves by over 1e-4 of its size. A coordinate near zero fails
        # that, so 1e-4 of √unit on each scale also passes, provided that the value does not rise.
        small = np.abs(point - self.point) <= 1e-4 * np.abs(self.point)
        tiny = np.abs(point - self.point) * self._own_scale() <= 1e-4 * np.sqrt(self.local.unit)
        if not (small.all() or (tiny.all() and self._no_worse(point))):
            point = self.point
        found = self.own.steady and self.local.curvature is not self.own.curvature
        return Solution(point, self.local if found else self.own, Status.CONVERGED, iterations)

    def _no_worse(self, point: Array) -> bool:
        return self.objective.value(point) <= self.local.value + self.local.noise(self.point)

    def _polish(self, decrement: float) -> bool:
        """Near the minimum, take the Newton step if it lowers the decrement by a fifth or more.

        This applies within `ENDGAME`, or where the decrement is within ten times the value's
        rounding error. The value may rise by that error, plus a negligible 1e-10 units.
        """
        noise = self.local.noise(self.point)
        if not decrement <= ENDGAME * self.local.unit + 10 * noise:
            return False
        before = self.point, self.own, self.local
        point = self._newton_point()
        local = self._expand(point)
        if local.finite and local.value <= self.local.value + noise + 1e-10 * local.unit:
            self.point, self.own, self.local = point, local, local
            if self._newton().decrement < 0.8 * decrement:
                return True
        self.point, self.own, self.local = before
        return False

    def _expand(self, point: Array) -> Quadratic:
        """The objective's expansion at a trial point, which may have landed on a bound."""
        local = self._quadratic(point)
        landed = ~self.box.inside(point) & (point != self.point)
        if local.finite or not (np.isfinite(local.value) and landed.any()):
            return local
        # A finite value with an infinite slope, as √x has at 0: take the slope just inside, 1e-12
        # of the way back. It is used only if it also leads out of the box.
        inside = self.objective.quadratic(
            np.where(landed, point + 1e-12 * (self.point - point), point)
        )
        if self.box.blocks(point, -inside.gradient)[landed].all():
            return replace(inside, value=local.value)
        return local

    def _descend(self, decrement: float) -> bool:
        """Shrink the region until a step lowers the value. False if none does."""
        local, own_scale = self.local, self._own_scale()
        noise = local.noise(self.point)
        self.scale = own_scale if self.objective.convex else remembered_scale(self.scale, own_scale)
        if np.isnan(self.radius):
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
            if not np.isfinite(trial.value) and (point != self.point + step).any():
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
            if self.watch.stops(local, self.point, step, decrement, ratio, gain):
                return False
            if (
                ratio > ACCEPTED
                and not (reached := trial.local or self._expand(trial.point)).finite
            ):
                ratio = 0.0
            length = float(np.linalg.norm(self.scale * step)) or self.radius
            self.radius = float(next_radius(self.radius, length, ratio, damping))
            if ratio > ACCEPTED:
                if damping and abs(ratio - 1) < 0.01 and isinstance(local.curvature, Rebased):
                    # The model is right to 1% in an ill-conditioned valley, whose minimum may be
                    # orders of magnitude away. Doubling would take many steps to get there.
                    self.radius = max(self.radius, 30 * length)
                # After a Newton step within 10% of its prediction, the next will probably be
                # accepted, so its derivatives are computed together with its value.
                self.newton_worked = not damping and 0.9 < ratio < 1.1
                self.point, self.own, self.local = trial.point, reached, reached
                return True
            self.newton_worked = False
        if (self.scale > 2 * own_scale).any() and decrement > self._acceptable():
            # The remembered scale may be what blocks the way.
            self.scale, self.radius = own_scale, np.nan
            return self._descend(decrement)
        return False

    def _first_radius(self, decrement: float) -> float:
        """The scaled length of the point or, if that is zero, √(terms × unit).

        A convex objective gets no limit, unless the Newton step predicts an implausible decrease:
        decrement / 2 above twice the larger of |value| and the number of terms.
        """
        local = self.local
        if self.objective.convex and decrement <= 4 * max(abs(local.value), local.terms):
            return np.inf
        size = float(np.linalg.norm((self.scale * self.point)[self.box.movable]))
        return size or float(np.sqrt(local.terms * local.unit))

    def _step(self) -> tuple[Array, float, Subproblem]:
        """The best step in the region, holding coordinates that it would push out of the box."""
        free = self._free()
        while True:
            problem = Subproblem.of(self.local, self.local.curvature.spectrum(free, self.scale))
            if np.isinf(self.radius) and np.isinf(problem.decrement):
                self.radius = float(np.sqrt(self.local.terms * self.local.unit))
            step, damping = problem.solve(self.radius)
            blocked = free & self.box.blocks(self.point, step)
            if not blocked.any():
                return step, damping, problem
            free = free & ~blocked

    def _room(self, step: Array) -> Array:
        """For each coordinate, the multiple of the step that reaches its bound."""
        bound = np.where(step > 0, self.box.upper, self.box.lower)
        return np.where(step != 0, (bound - self.point) / step, np.inf)

    def _project(self, step: Array) -> Array:
        """Clip a step to the box, or stop it at the first bound, whichever promises more."""
        clipped = self.box.clip(self.point + step)
        if (clipped == self.point + step).all():
            return clipped
        room = self._room(step)
        first = np.argmin(room)
        stopped = self.box.clip(self.point + room[first] * step)
        stopped[first] = clipped[first]
        return max(clipped, stopped, key=self._predicted)

    def _short_of_bounds(self, step: Array) -> Array:
        """The step, cut to 90% of the way to the first bound, for a function undefined on it."""
        return self.box.clip(self.point + min(1.0, 0.9 * self._room(step).min()) * step)

    def _predicted(self, point: Array) -> float:
        """The decrease that the quadratic model predicts: -(gᵀs + sᵀHs / 2) for the step s."""
        step = point - self.point
        return float(-self.local.gradient @ step - self.local.curvature.along(step) / 2)

    def _try(self, point: Array, *, eager: bool = False) -> _Trial:
        """Evaluate a point; with ``eager``, its derivatives too, to save a pass over the data."""
        local = self._expand(point) if eager and not self.local.slope_error else None
        value = local.value if local else self.objective.value(point)
        return _Trial(point, value if np.isfinite(value) else np.inf, local)

    def _with_geodesic_correction(
        self, trial: _Trial, problem: Subproblem, damping: float
    ) -> _Trial:
        """Correct a step that gained less than predicted, so that it follows a curved valley.

        The correction is -(H + μD²)⁻¹b, where μ is the damping and b the gradient due to the terms'
        nonlinearity along the step. As a second-order term, it is trusted only if it is under half
        as long as the step.
        """
        if self.local.geodesic_gradient is None or not np.isfinite(trial.value):
            return trial
        step = trial.point - self.point
        correction = problem.respond(self.local.geodesic_gradient(step), damping)
        if not np.linalg.norm(self.scale * correction) < 0.5 * np.linalg.norm(self.scale * step):
            return trial
        return min(trial, self._try(self.box.clip(trial.point + correction)), key=lambda t: t.value)

    def _extended(self, trial: _Trial) -> _Trial:
        """Lengthen a step that did better than predicted, as steps down an exponential do.

        The step is doubled up to 6 times, as long as each doubling gains more than one unit.
        """
        for _ in range(6):
            point = 2 * trial.point - self.point
            if (self.box.clip(point) != point).any():
                break
            further = self._try(point)
            if not further.value < trial.value - self.local.unit:
                break
            trial = further
        return trial
