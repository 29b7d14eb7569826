"""One attempt from one start, and which of several attempts is the best."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.estimation.diagnosis.bounds import (
    off_idle_bounds,
    off_singular_ridge,
    settled_at_bounds,
)
from pm_mle.estimation.diagnosis.runaway import exploding
from pm_mle.estimation.diagnosis.singular import solve_with_groups
from pm_mle.estimation.information import examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.secants import by_secants
from pm_mle.estimation.separation.directions import find_separation
from pm_mle.estimation.starts.groups import is_well_inside
from pm_mle.estimation.starts.subsample import confirmed_by_subsample, subsample_target
from pm_mle.estimation.starts.wide import propose, untie
from pm_mle.estimation.target import WIDE, Target
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.model.kernels import find_kernels
from pm_mle.solver import (
    Curvature,
    Objective,
    Quadratic,
    Solution,
    Status,
    full_curvature,
    minimize,
    round_corners,
    values_at,
)

# For all that follows a failed first attempt, in the units of Target.iteration_cost.
RECOVERY_BUDGET = 4.0
# Far out on a runaway, rounding error in a log density can reach this size.
NOISY = 1e-2
# Maxima closer than this in log-likelihood are one maximum, perhaps relabelled.
_SAME = 1e-5
# A maximum that rounding error hides is a few Newton steps away. A runaway is not.
_ROUGH_STEPS = 8
# So many trials settle on a corner, in up to so many coordinates.
_CORNER_STEPS, _MAX_ZIGZAGGING = 60, 20
# Below this many cells in the design, one more pass over it costs nothing that is noticed.
_SMALL_CELLS = 100_000


def attempt(target: Target, start: Array, rng: np.random.Generator, limit: int = 10**9) -> Optimum:
    """Solve from a start, and see what kind of place that leads to."""
    first = start
    if not target.is_wide and (part := subsample_target(target)) is not None:
        proposal = attempt(part, start, rng, limit)
        if (optimum := confirmed_by_subsample(target, proposal)) is not None:
            return optimum
        start = (
            min(start, proposal.solution.point, key=target.objective.value)
            if proposal.regular
            else start
        )
    if target.is_wide and np.isfinite(target.objective.value(start)):
        start, iterations, settled = propose(target, untie(target, start, rng))
        if not settled and target.iteration_cost * target.iterations > RECOVERY_BUDGET:
            value, gradient = target.objective.gradient(start)
            local = Quadratic(value, gradient, Curvature(root=np.zeros((0, len(start)))), 1)
            return Optimum(
                Solution(start, local, Status.ITERATION_LIMIT, iterations), None, Kind.NOT_CONVERGED
            )
    if (hierarchy := target.problem.hierarchy) is None:
        solution = target.solve(start, limit=limit)
    elif isinstance(
        reached := solve_with_groups(target, hierarchy.spreading, start, limit), Optimum
    ):
        ridge = None if reached.trouble else off_singular_ridge(target, reached)
        return reached if ridge is None else examined(target, ridge)
    else:
        solution = reached
    solution = settled_at_bounds(target, first, solution)
    if (limits := exploding(target, solution)) is not None:
        return Optimum(solution, None, Kind.UNBOUNDED, limits)
    if solution.status is Status.STALLED:
        solution = past_stall(target, solution, min(max(limit, _CORNER_STEPS), target.iterations))
    elif solution.status is Status.ITERATION_LIMIT and _may_zigzag(target):
        solution = round_corners(target.objective, target.box, solution, _CORNER_STEPS)
    elif solution.status is not Status.INVALID_START:
        solution = _with_roughness(target, solution)
    if not solution.converged:
        return Optimum(solution, None, Kind.NOT_CONVERGED)
    optimum = examined(target, off_idle_bounds(target, solution))
    if solution.local.cornered and not optimum.regular and not target.problem.observations.scoring:
        # Neither the Hessian nor the scores describe this place, so it may be a cliff's edge.
        return Optimum(replace(solution, status=Status.STALLED), None, Kind.NOT_CONVERGED)
    return optimum


def _may_zigzag(target: Target) -> bool:
    """Whether the solver may use up its iterations in ever shorter steps across a corner."""
    cornered = target.problem.at_hand.observations.has_corners
    return cornered and target.max_iter is None and target.width <= _MAX_ZIGZAGGING


def _with_roughness(target: Target, solution: Solution) -> Solution:
    """Measure the value's rounding error, which huge log-gammas or a kernel may make large."""
    point, local = solution.point, solution.local
    problem = target.problem
    rows = target.regression
    if problem.hierarchy and not find_kernels(problem):
        rows = problem.row_model.regression
    if local.slope_error or (rows is not None and rows.scoring):
        return solution
    nudges = 1e-12 * np.random.default_rng(0).normal(size=(8, len(point)))
    points = target.box.clip(point * (1 + nudges))
    least = 1e-9 * local.unit + 1e4 * local.noise(point)

    def spread(objective: Objective, expected: Array) -> float:
        gaps = np.abs(values_at(objective, points) - expected)
        return float(gaps.max(initial=0, where=np.isfinite(gaps)))

    if problem.hierarchy and rows is not None:
        # The rows without their effects have the same log-gammas, and need no integral.
        value, slope = rows.gradient(point)
        if np.isfinite(value) and spread(rows, value + (points - point) @ slope) < least / 100:
            return solution
    if (roughness := spread(target.objective, np.array(local.value))) > least:
        return replace(solution, local=replace(local, roughness=roughness))
    return solution


def past_stall(target: Target, solution: Solution, limit: int) -> Solution:
    """A stall comes from rounding error, which may flatter the value, or from a corner."""
    solution = _with_roughness(target, solution)
    roughness, objective = solution.local.roughness, target.objective
    if not roughness and target.has_corners and target.width <= WIDE:
        return round_corners(objective, target.box, solution, limit)
    if 0 < roughness < NOISY * solution.local.unit:
        steps = min(limit, _ROUGH_STEPS)
        finished = minimize(objective, solution.point, target.box, steps, roughness=roughness)
        return finished if finished.converged else solution
    return solution


def examined(target: Target, solution: Solution) -> Optimum:
    """A solution with its information."""
    if (rough := by_secants(target, solution)) is not None:
        return rough
    whole, local = target.regression, solution.local
    with np.errstate(all="ignore"):
        small = whole and whole.affine and whole.rows * whole.size < _SMALL_CELLS
        plain = not (local.cornered or local.roughness or local.rounding)
        # The solver's last step moves the ninth digit of the curvature.
        if small and plain and (again := target.objective.quadratic(solution.point)).finite:
            solution = replace(solution, local=again)
        curvature = target.objective.information(solution.point, solution.local)
        if local.slope_error and not (local.exact or target.problem.observations.scoring):
            curvature = _with_second_derivatives(target, solution, curvature)
    curvature = curvature if curvature.finite else solution.local.curvature
    sound = _sound(target, solution)
    return Optimum(solution, examine(target.objective, target.box, solution, curvature, sound))


def _sound(target: Target, solution: Solution) -> Array | None:
    """The coordinates that cannot lie on a plateau: those of a linear f that is not separated."""
    few, marginal = target.structure, target.objective
    if isinstance(marginal, Marginal) and isinstance(rows := marginal.conditional, Affine):
        # Effects can stand in for a coefficient only by their scales, which are still probed.
        pooled = rows.pooled
        if marginal.sums and is_well_inside(target.box, solution, marginal.sums.variances.columns):
            return np.arange(len(solution.point))
        if rows.linear is None or not (pooled.has_linear_f and pooled.family.smooth):
            return None
        separated = not rows.exact and find_separation(pooled, target.box)
        return None if separated else rows.linear.columns
    return few.location_columns if few and few.has_linear_f and few.family.smooth else None


def _with_second_derivatives(target: Target, solution: Solution, curvature: Curvature) -> Curvature:
    """The observed information of a black box, if its noise lets that be found."""
    found = full_curvature(target.objective, target.box, solution.point, solution.local)
    return found if found is not None and found.root is not None else curvature


def is_exact(optimum: Optimum) -> bool:
    """Whether a sum of squares is zero to rounding error, so that nothing can improve on it."""
    local = optimum.solution.local
    return bool(
        local.rounding
        and optimum.trouble is None
        and local.value <= local.noise(optimum.solution.point)
    )


def _rank(optimum: Optimum) -> int:
    return 0 if optimum.regular else 1 if optimum.trouble is None else 2


def best_of(target: Target, found: list[Optimum]) -> Optimum:
    """The highest; among equals, the most regular and then the earliest.

    A spike of infinite likelihood counts only if the first attempt ran up it and none is regular.
    """
    if len(found) == 1:
        return found[0]
    bounded = [
        o for o in found if o.trouble is not Kind.UNBOUNDED and np.isfinite(o.solution.value)
    ]
    if found[0].trouble is Kind.UNBOUNDED:
        bounded = [optimum for optimum in bounded if optimum.regular]
    if not bounded:
        return next((o for o in found if o.trouble is Kind.UNBOUNDED), found[0])
    lowest = min(optimum.solution.value for optimum in bounded)
    return min((o for o in bounded if ties(target, o.solution, lowest)), key=_rank)


def ties(target: Target, solution: Solution, value: float) -> bool:
    if not np.isfinite(solution.value):
        return False
    unit = solution.local.unit
    rounding = solution.local.noise(solution.point) - solution.local.roughness
    return abs(solution.value - value) <= _SAME * unit + rounding
