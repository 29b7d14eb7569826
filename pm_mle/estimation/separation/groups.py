"""Separation in a model with random effects, as when all the counts of one treatment are zero.

A direction that separates the rows without their effects does so at any effects, since it lowers no
row's likelihood. So the limit is the same hierarchy, fitted to the other rows.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.directions import Separation, find_separation
from pm_mle.estimation.separation.limit import Gauge, at_limit
from pm_mle.estimation.target import Target, with_likelihood
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.likelihoods.regression import Regression

# The points on the way to the limit leave each separated row about this much to gain, as those of a
# penalty's path do. The last stands in for the limit.
_LEFT = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-13)
# Beyond this a coefficient's digits would be lost to the other rows, in which it cancels.
_FURTHEST = 1e6


def limit_with_groups(
    target: Target, solve: Callable[[Target], tuple[Target, Optimum]]
) -> tuple[Target, Optimum] | None:
    """If the rows are separated, the target with the rule that ``solve`` chose, and its limit."""
    whole = target.objective
    if not (isinstance(whole, Marginal) and isinstance(rows := whole.conditional, Affine)):
        return None
    pooled, linear = rows.pooled, rows.linear
    free = linear is not None and np.array_equal(linear.columns, pooled.location_columns)
    if not (free and pooled.has_linear_f and pooled.family.locations == 1) or pooled.is_sparse:
        return None
    if (separation := find_separation(pooled, target.box)) is None:
        return None
    rest, gauge = at_limit(separation.sides, pooled), Gauge.of(separation, target.box)
    bounded = np.isfinite([target.box.lower, target.box.upper])[
        :, gauge.moving & target.box.movable
    ]
    if rest.weights is None or not rest.weights.any() or bounded.any():
        return None
    marginal = Marginal(replace(rows, pooled=rest), rest, gauge.box, whole.points, whole.automatic)
    inner, optimum = solve(replace(with_likelihood(target, marginal), box=gauge.box))
    if optimum.information is None or optimum.thresholds:
        return None
    solved = inner.objective
    assert isinstance(solved, Marginal)
    before = optimum.approach or (optimum.solution.point,) * (len(_LEFT) - 1)
    way = _outwards(pooled, separation, [*before, optimum.solution.point])
    if way is None:
        return None
    finest = whole.with_points(solved.points)
    point, gradients = way[-1], target.problem.coordinates.carry(way[-1], np.eye(len(way[-1])))
    # Profiles start from that point, so the remainder is held there and not at zero.
    box = target.box.pin(gauge.pinned, point)
    held = Marginal(solved.conditional, rest, box, solved.points, solved.automatic)
    finest.correction = held.correction = solved.correction
    signs = separation.limits(gradients[:, separation.columns])
    limits = np.where(np.isinf(signs), signs, np.nan if optimum.limits is None else optimum.limits)
    return with_likelihood(target, finest), replace(
        optimum,
        solution=replace(optimum.solution, point=point),
        information=gauge.widened(optimum.information),
        trouble=Kind.SEPARATION,
        limits=limits,
        approach=tuple(way[:-1]),
        remainder=replace(with_likelihood(inner, held), box=box),
        explained=optimum.is_ordinary,
        singular=False,
    )


def _outwards(
    pooled: Regression, separation: Separation, points: list[Array]
) -> list[Array] | None:
    """Each point, moved in a separating direction until no more than its share is left to gain."""
    direction = np.zeros(len(points[0]))
    direction[separation.columns] = separation.basis @ separation.span @ separation.cone.centre
    separated = pooled.take(np.flatnonzero(separation.sides.any(axis=0)))
    mean = separated.predictors[0]
    margins = np.abs(mean(direction) - mean(0 * direction))
    if not margins.max() < _FURTHEST * margins.min():
        return None
    direction, moved, length = direction / margins.min(), [], 0
    for point, left in zip(points, _LEFT, strict=True):
        while not separated.terms(point + length * direction).losses.max() < left:
            # Each step moves every row by 1 or more, and a link's tails vanish within hundreds.
            if (length := length + 1) > 1000:
                return None
        moved.append(point + length * direction)
        length += 1
    return moved
