"""Convex regressions, in memory or in partitions. They have no other maximum to search for."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.findings import Kind
from pm_mle.estimation.attempt import examined
from pm_mle.estimation.edges import within_edges
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.limit import (
    certifies,
    limit_of_levels,
    overlapping,
    separated_limit,
)
from pm_mle.estimation.starts.points import from_least_squares
from pm_mle.estimation.starts.quasi_newton import from_afar
from pm_mle.estimation.starts.subsample import (
    RUN,
    near_whole,
    subsample_target,
)
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Solution, Status, minimize

# A regular fit takes fewer iterations than this; one that takes more is checked for separation.
_REGULAR_ITERATIONS = 15
# A subsample's fit need only be near enough to its optimum for `certifies`.
_SUBSAMPLE_TOLERANCE = 1e-11


def solve_linear(target: Target) -> Optimum:
    """The optimum of a convex regression, finite or not."""
    few = target.structure
    assert few is not None
    if few.least_squares:
        return _examined(target, _first_valid(target, [np.zeros(few.size)]))
    if np.isfinite(few.family.domain).any():
        return separated_limit(target, solve_linear) or _with_edges(target, few)
    if few.is_sparse and few is target.objective:
        return _solve_sparse(target, few)
    in_memory = few is target.objective
    part = subsample_target(target) if in_memory else replace(target.on_subsample, objective=few)
    tolerance = 0.0 if part is None else _SUBSAMPLE_TOLERANCE
    first = _from_start(part or target, _REGULAR_ITERATIONS, tolerance)
    certified = certifies(part or target, first, whole=part is None)
    if not certified and (limit := separated_limit(target, solve_linear)):
        return limit
    if part is not None:
        return _examined(target, _after_subsample(target, part, first, certified))
    if not first.converged and first.iterations < target.iterations:
        first = target.solve(first.point, limit=target.iterations - first.iterations)
    return _examined(target, first)


def _with_edges(target: Target, few: Regression) -> Optimum:
    if few is target.objective:
        found = within_edges(target, few)
        return found if isinstance(found, Optimum) else _examined(target, found)
    solution = _from_start(target)
    if not solution.converged and target.max_iter is None:
        assert few.family.link is not None
        raise ModelError(
            f"With the {few.family.link.name} link, some fitted probabilities reach 0 or 1, and "
            "such a fit needs all the rows in memory. Use the logit link, which has no such edge, "
            "or a table in place of the Dask frame."
        )
    return _examined(target, solution)


def _solve_sparse(target: Target, regression: Regression) -> Optimum:
    """With many levels, a part of the rows would miss some, and a curvature costs little."""
    if (limit := limit_of_levels(target, solve_linear)) is not None:
        return limit
    solution = _from_start(target)
    if solution.converged and not certifies(target, solution, whole=True):
        held = overlapping(regression, solution, target.box)
        return separated_limit(target, solve_linear, held) or _examined(target, solution)
    return _examined(target, solution)


def _from_start(target: Target, limit: int | None = None, tolerance: float = 0.0) -> Solution:
    """In a convex problem the start changes only the time that it takes."""
    assert target.structure is not None
    start = from_afar(target, from_least_squares(target, target.structure))
    return _first_valid(target, [start], limit, tolerance)


def _first_valid(
    target: Target, starts: list[Array], limit: int | None = None, tolerance: float = 0.0
) -> Solution:
    iterations = min(target.iterations, limit or target.iterations)
    for start in (*starts, target.start):
        solution = minimize(target.objective, start, target.box, iterations, tolerance=tolerance)
        if solution.status is not Status.INVALID_START:
            break
    return solution


def _examined(target: Target, solution: Solution) -> Optimum:
    if not solution.converged:
        return Optimum(solution, None, Kind.NOT_CONVERGED)
    return examined(target, solution)


def _after_subsample(target: Target, part: Target, first: Solution, certified: bool) -> Solution:
    """Solve the whole table. The subsample only proposes, and the exact curvature decides."""
    few, spectrum = part.regression, first.local.curvature.spectrum(target.box.movable)
    assert few is not None
    usable = first.converged and bool(spectrum.positive.all())
    if usable and not certified:
        # A subsample that is nearly separated has large errors, and would mislead.
        changes = few.take(slice(None, None, RUN)).changes(first.point, spectrum.whitening)
        usable = all(np.square(each).sum(axis=1).max() < 1 for each in changes.values())
    return _first_valid(target, [near_whole(target, first)]) if usable else _from_start(target)
