"""Proves that a fit is not separated, or finds the fit that a separated one tends to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from pm_mle.core.arrays import Array, quietly, stack_columns
from pm_mle.core.findings import Kind
from pm_mle.core.progress import staged
from pm_mle.core.structured import axes, beside, row_norms
from pm_mle.estimation.information import Information, examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.by_parts import Span, find_by_parts
from pm_mle.estimation.separation.directions import FULL_RANK, Separation, find_separation
from pm_mle.estimation.separation.levels import suspects
from pm_mle.estimation.target import Target
from pm_mle.families.terms import Order
from pm_mle.likelihoods.batch import Regressions, member_blocks
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import Mapped, Summed
from pm_mle.solver import Blocks, Bordered, Box, Curvature, Quadratic, Solution, Status


def least_slope(distance: Array | float) -> Array:
    """A slope that no separated row can have, at a squared distance from the optimum.

    Along a separating direction every row's slope has the same sign, so none can cancel. That of
    the row of widest margin is then at most a small multiple of the squared distance.
    """
    return np.asarray(np.maximum(1e-7, 1e3 * distance))


def suspect_rows(batch: Regressions, points: Array, distance: float) -> Array:
    """Of rows that all members share, those that `uncertain_rows` may leave out of some member."""
    family = replace(batch.family, weights=None)
    if family.least_squares or not family.locations:
        return np.zeros(0, dtype=int)
    if len(batch.predictors) > 1 or not family.log_concave:
        return np.arange(batch.terms)
    # The slope is monotone in f, so a row's extremes show if it is small in any member.
    blocks = member_blocks(batch.members, batch.terms)
    values = np.vstack([_extremes(batch.predictors[0].select(b).at(points[b])[0]) for b in blocks])
    outer = family.mapped(_extremes)
    ends = np.abs(outer.terms([_extremes(values)], Order.SLOPES).slopes[0])
    small = (np.abs(outer.sides()[0]) > 0) & (ends <= least_slope(distance))
    return np.flatnonzero(small.reshape(-1, batch.terms).any(axis=0))


def uncertain_rows(batch: Regressions, points: Array, distance: float) -> Regressions | None:
    """A batch without the rows that may be separated; None if it has none.

    ``distance`` is the most that a point's squared distance from its optimum may be.
    """
    family = batch.family
    if family.least_squares or not family.locations:
        return None

    def certain(block: slice) -> Array:
        part = batch.select(block)
        once = replace(part.family, weights=None)
        values = [predictor.at(points[block])[0] for predictor in part.predictors]
        slopes = np.abs(once.form_slopes(once.terms(values, Order.SLOPES)))
        if not (small := slopes <= least_slope(distance)).any():
            return np.zeros((part.members, part.terms), dtype=bool)
        sides = once.sides().reshape(len(slopes), -1, slopes.shape[-1])
        return np.broadcast_to(
            (small & (np.abs(sides) > 0)).any(axis=0), (part.members, part.terms)
        )

    found = np.vstack(quietly(certain, member_blocks(batch.members, batch.terms)))
    return replace(batch, family=family.weighted(1.0 * ~found)) if found.any() else None


def _extremes(values: Array) -> Array:
    return values if values.ndim == 1 else np.array([values.min(axis=0), values.max(axis=0)])


def _slopes(regression: Regression, solution: Solution, box: Box, test: np.ufunc) -> Array:
    """By form and row, how the slope compares with `least_slope`, where it can run away."""
    local = solution.local
    spectrum = local.curvature.spectrum(~box.blocks(solution.point, -local.gradient))
    least = least_slope(np.square(local.gradient @ spectrum.whitening).sum())

    @np.errstate(all="ignore")
    def compared(part: Regression) -> Array:
        slopes, sides = (
            part.family.form_slopes(part.terms(solution.point, Order.SLOPES)),
            part.family.sides(),
        )
        return np.asarray(test(np.where(sides == 0, np.inf, np.abs(slopes * sides)), least))

    return np.asarray(regression.fold(compared, np.hstack))


def overlapping(regression: Regression, solution: Solution, box: Box) -> Array:
    """By form and row, what a converged fit shows not to be separated."""
    return _slopes(regression, solution, box, np.greater)


def certifies(target: Target, solution: Solution, *, whole: bool) -> bool:
    """Whether a fit proves that there is no separation.

    There is none if the rows that it shows not to be separated determine every direction. If they
    are not the ``whole`` table they must be of full rank too, and then more rows have none either.
    """
    regression, local = target.regression, solution.local
    assert regression is not None
    if not solution.converged:
        return False
    free = ~target.box.blocks(solution.point, -local.gradient)
    doubtful = _slopes(regression, solution, target.box, np.less_equal).any(axis=0)
    if not doubtful.any():
        return whole or bool(local.curvature.spectrum(free).positive.all())
    others = regression.weighted(1.0 * ~doubtful).quadratic(solution.point, refine=False).curvature
    return others.finite and bool(others.spectrum(free).values.min(initial=1) > FULL_RANK)


def at_limit(sides: Array, regression: Regression) -> Regression:
    """Some rows as they are in the limit of a separation."""
    return regression.at_limit(np.where(sides == 0, 0, np.copysign(np.inf, sides)))


def _remainder(sides: Array, held: Array, regression: Regression) -> Regression | None:
    """The rows that are not certain in the limit, without the columns that are held at zero."""
    limit = at_limit(sides, regression)
    assert limit.weights is not None
    if not len(rest := np.flatnonzero(limit.weights)):
        return None
    if limit.is_sparse:
        # Their weights of zero leave the others out, with no copy of the design.
        return limit
    limit = replace(limit, family=replace(limit.family, weights=regression.weights)).take(rest)
    if limit.family.locations > 1:
        return limit
    linear, *others = limit.predictors
    assert isinstance(linear, Linear)
    kept = np.flatnonzero(~held[linear.columns])
    design = stack_columns([linear.design[:, column] for column in kept], len(rest))
    return replace(limit, predictors=[Linear(design, linear.columns[kept], linear.offset), *others])


def _remainder_of_part(span: Span, held: Array, part: Regression) -> Regression | None:
    return _remainder(span.sides(part), held, part)


def _sizes(part: Regression) -> tuple[int, float]:
    return part.rows, part.count


def _rest(target: Target, separation: Separation, held: Array) -> Regression | Summed | None:
    whole = target.objective
    if isinstance(whole, Regression):
        return _remainder(separation.sides, held, whole)
    assert isinstance(whole, Summed)
    change = partial(_remainder_of_part, Span.of(separation), held)
    if (sizes := (parts := Mapped(whole.parts, change)).fold(_sizes)) is None:
        return None
    few = change(whole.subsample) or whole.subsample
    return replace(whole, parts=parts, subsample=few, rows=sizes[0], count=sizes[1])


@dataclass(frozen=True)
class Gauge:
    """The directions that a separation leaves undetermined, and a box that holds them still."""

    # As in `Information`.
    flat: Array
    scale: Array
    tolerance: float
    # The coordinates that those directions move, and those of them that are held at zero.
    moving: Array
    pinned: Array
    box: Box

    @classmethod
    def of(cls, separation: Separation, box: Box) -> "Gauge":
        size, columns = len(box.lower), separation.columns
        directions, scale = separation.basis @ separation.span, np.ones(size)
        scale[columns] = 1 / row_norms(separation.basis)
        flat = np.zeros((size, directions.shape[1]))
        flat[columns], _ = np.linalg.qr(directions * scale[columns, None])
        # Hold as many coordinates as there are such directions, choosing those that move most.
        pivots = scipy.linalg.qr(flat.T, pivoting=True, mode="r")[1][: flat.shape[1]]
        identity = np.eye(len(columns)) if separation.levels is None else None
        if separation.levels is not None:
            identity = axes(np.arange(len(columns)), len(columns))
            pure = columns[separation.levels.places]
            flat, pivots = beside([axes(pure, size), flat]), np.r_[pure, pivots]
        pinned = np.isin(np.arange(size), pivots)
        moving = np.isin(np.arange(size), columns[separation.moves(identity)])
        box = Box(np.where(moving, -np.inf, box.lower), np.where(moving, np.inf, box.upper))
        tolerance = 100 * separation.cone.tolerance
        return cls(flat, scale, tolerance, moving, pinned, box.pin(pinned, np.zeros(size)))

    def widened(self, found: Information) -> Information:
        """The information of a fit within the box, with these directions flat too."""
        # Another parameter may run away as well, or be left with no rows to determine it.
        flat, others = (
            self.flat,
            np.asarray(found.flat) / found.scale[:, None] * self.scale[:, None],
        )
        if others.size:
            flat = beside([flat, scipy.linalg.orth(others - flat @ (flat.T @ others), 1e-6)])
        tolerance = max(self.tolerance, found.tolerance * bool(others.size))
        return Information(found.whitening, flat, self.scale, tolerance, found.bound)


@staged("checking for separation")
def separated_limit(
    target: Target, solve: Callable[[Target], Optimum], held: Array | None = None
) -> Optimum | None:
    """The fit that a separated one tends to; None if it is not separated.

    That is the fit of the other rows, which ``solve`` finds, in what they determine.
    """
    whole = target.objective
    if isinstance(whole, Summed):
        separation = find_by_parts(whole, target.box)
    else:
        assert isinstance(whole, Regression)
        separation = find_separation(whole, target.box, held)
    if separation is None:
        return None
    gauge = Gauge.of(separation, target.box)
    box, columns = gauge.box, separation.columns
    if (rest := _rest(target, separation, gauge.pinned)) is not None:
        inner = replace(target, objective=rest, box=box)
        optimum = solve(inner)
    else:
        assert target.structure is not None
        inner = replace(target, objective=target.structure.take(slice(0)), box=box)
        optimum = _of_no_rows(inner, columns)
    if (found := optimum.information) is None:
        return optimum
    return replace(
        optimum,
        information=gauge.widened(found),
        explained=optimum.is_ordinary,
        trouble=Kind.SEPARATION,
        separation=separation,
        remainder=inner,
    )


def limit_of_levels(target: Target, solve: Callable[[Target], Optimum]) -> Optimum | None:
    """The limit of a sparse regression, if its levels show all of its separation without a fit."""
    regression, further = target.regression, list[Optimum]()
    assert regression is not None
    if not (doubtful := suspects(regression)).any():
        return None

    def solve_rest(rest: Target) -> Optimum:
        further.append(solve(rest))
        return further[0]

    limit = separated_limit(target, solve_rest, ~doubtful)
    return None if further and further[0].separation else limit


def _of_no_rows(target: Target, columns: Array) -> Optimum:
    size = len(target.start)
    point = target.box.clip(np.where(np.isin(np.arange(size), columns), 0, target.start))
    few = target.structure
    if few is not None and few.elimination is not None:
        inner = few.elimination.inner
        count, border = int(inner.sum()), int((~inner).sum())
        blocks = Blocks(np.zeros(count), np.zeros((count, border)), np.zeros((border, border)))
        curvature: Curvature = Bordered.of(inner, blocks)
    else:
        curvature = Curvature(np.zeros((size, size)))
    nothing = Quadratic(0.0, np.zeros(size), curvature, 0)
    solution = Solution(point, nothing, Status.CONVERGED, 0)
    return Optimum(solution, examine(target.objective, target.box, solution, nothing.curvature))
