"""Work on each fitted row, wherever the rows lie: in memory, or in the partitions of a frame."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.by_parts import Span
from pm_mle.estimation.separation.cone import Cone
from pm_mle.estimation.target import Target
from pm_mle.model.problem import Problem

# The number of a partition, and that of a run of rows within it. Rows in memory have none.
type Place = tuple[int, ...]


def fold_estimates[T](
    estimate: Estimate, work: Callable[[Estimate, Place], T], combine: Callable[[Sequence[T]], T]
) -> T:
    """Apply ``work`` to the estimate as it stands for each run of rows, and combine the results.

    For a run of a partition, that estimate has the point and its limits, but no covariance.
    """
    if (partitioning := estimate.problem.partitioning) is None:
        return work(estimate, ())
    task = partial(_in_run, _without_rows(estimate.optimum), estimate.unbiased_point, work)
    found: T = partitioning.shards.fold_problems(task, combine)
    return found


def _without_rows(optimum: Optimum) -> Optimum:
    """An optimum that can travel to a worker, where it can make no pass of its own."""
    local = replace(optimum.solution.local, geodesic_gradient=None)
    if (separation := optimum.separation) is not None:
        # The subsample's cone holds that of all the rows, so any sign that it gives is right.
        cone = separation.cone
        separation = replace(
            separation, cone=Cone(cone.rows, cone.centre, cone.binding, cone.tolerance)
        )
    solution = replace(optimum.solution, local=local)
    return replace(optimum, solution=solution, separation=separation, remainder=None, rivals=())


def _in_run[T](
    optimum: Optimum,
    point: Array,
    work: Callable[[Estimate, Place], T],
    problem: Problem,
    place: Place,
) -> T:
    if (separation := optimum.separation) is not None:
        assert problem.observations.regression is not None
        sides = Span.of(separation).sides(problem.observations.regression)
        optimum = replace(optimum, separation=replace(separation, sides=sides))
    target = Target(problem, problem.observations.likelihood, problem.coordinates.box)
    return work(Estimate(target, optimum, point, float("nan")), place)
