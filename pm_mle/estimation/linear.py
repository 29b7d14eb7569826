"""Regressions with a linear predictor. They are convex, so there is nothing to search for."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
import scipy.optimize

from pm_mle.core.arrays import Array, stack_columns, widened
from pm_mle.core.findings import Kind
from pm_mle.estimation.information import Information, examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.separation.directions import Separation, find_separation
from pm_mle.estimation.starts.subsample import RUN, pilot_rows
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box, Curvature, Quadratic, Solution, Status, minimize

# A regular fit takes fewer iterations than this; one that takes more is checked for separation.
_PILOT_ITERATIONS = 15
# A pilot need only be near enough to its optimum for `certifies`.
_PILOT_TOLERANCE = 1e-11
_SMALL_CELLS = 100_000
_BORROWED_ITERATIONS, _ROUGH_ITERATIONS = 20, 6
# Beyond this, decomposing an updated curvature costs more than the passes that it saves.
_MAX_UPDATED_WIDTH = 300
# See certifies.
FIRM_SLOPE = 1e-7
_EDGE = 1e-6


def solve_linear(target: Target, regression: Regression) -> Optimum:
    """The optimum of a linear regression, finite or not."""
    family, linear = regression.family, regression.linear
    assert linear is not None
    if not isinstance(family, Binomial):
        return _examined(target, regression, _from_origin(target, regression))
    if family.link.has_edge:
        linear = replace(linear, design=np.asarray(linear.design))
        regression = replace(regression, predictors=[linear])
        separation = find_separation(family, linear, target.box)
        return (
            _limit(target, regression, separation)
            if separation
            else _within_edges(target, regression)
        )
    if linear.is_sparse:
        return _solve_sparse(target, regression)
    rows = pilot_rows(regression.rows, regression.size)
    pilot = regression if rows is None else regression.take(rows)
    first = _from_origin(target, pilot, _PILOT_ITERATIONS, 0 if rows is None else _PILOT_TOLERANCE)
    certified = certifies(pilot, first, target.box, whole=pilot is regression)
    if not certified and (separation := find_separation(family, linear, target.box)):
        return _limit(target, regression, separation)
    return _examined(target, regression, _finish(target, regression, pilot, first, certified))


def _solve_sparse(target: Target, regression: Regression) -> Optimum:
    """With many levels, a part of the rows would miss some, and each curvature costs much."""
    family, linear, box = regression.family, regression.linear, target.box
    assert isinstance(family, Binomial)
    assert linear is not None
    solution, loose = _from_origin(target, regression, tolerance=np.inf), regression.size / 10
    if solution.converged:
        # Far from the optimum, a few cheap passes gain as much as a new curvature would.
        borrowed = _BorrowedCurvature(regression, solution.local.curvature)
        limit = min(target.iterations, _ROUGH_ITERATIONS)
        near = minimize(borrowed, solution.point, box, limit, tolerance=loose / 10).point
        solution = minimize(regression, near, box, target.iterations, tolerance=loose)
    if solution.converged:
        near = _by_gradients(target, regression, solution.local.curvature, solution.point)
        solution = minimize(regression, near, box, target.iterations)
    if solution.converged and not certifies(regression, solution, box, whole=True):
        firm = _firm_rows(regression, solution, box)[0]
        if separation := find_separation(family, linear, box, firm):
            return _limit(target, regression, separation)
    return _examined(target, regression, solution)


def _from_origin(
    target: Target, regression: Regression, limit: int | None = None, tolerance: float = 0.0
) -> Solution:
    """Zero is a better start than most, and in a convex problem the start changes nothing else."""
    iterations = min(target.iterations, limit or target.iterations)
    for start in (np.zeros_like(target.start), target.start):
        solution = minimize(regression, start, target.box, iterations, tolerance=tolerance)
        if solution.status is not Status.INVALID_START:
            break
    return solution


def _examined(target: Target, regression: Regression, solution: Solution) -> Optimum:
    if not solution.converged:
        return Optimum(solution, None, Kind.NOT_CONVERGED)
    if regression.rows * regression.size < _SMALL_CELLS and isinstance(regression.family, Binomial):
        # The solver's last step moves the ninth digit of a small fit's curvature.
        solution = replace(solution, local=regression.quadratic(solution.point))
    curvature = regression.information(solution.point, solution.local)
    return Optimum(solution, examine(regression, target.box, solution, curvature))


def certifies(pilot: Regression, solution: Solution, box: Box, *, whole: bool) -> bool:
    """Whether a fit proves that there is no separation.

    Along a separating direction, the row of widest margin has a slope of at most a small multiple
    of the squared distance to the optimum. So if that is far below every row's slope there is no
    such direction, and if some rows have none and are of full rank, more rows have none either.
    """
    if not solution.converged:
        return False
    firm, full_rank = _firm_rows(pilot, solution, box)
    return bool(firm.all() and (whole or full_rank))


def _firm_rows(regression: Regression, solution: Solution, box: Box) -> tuple[Array, bool]:
    """Which rows have a slope that separation would not leave them, and if the rank is full."""
    family, local = regression.family, solution.local
    assert isinstance(family, Binomial)
    with np.errstate(all="ignore"):
        slopes = family.terms([regression.predictors[0](solution.point)], slice(None)).slopes[0]
    mixed = (family.response != 0) & (family.response != family.counts)
    spectrum = local.curvature.spectrum(~box.blocks(solution.point, -local.gradient))
    distance = np.square(local.gradient @ spectrum.whitening).sum()
    return mixed | (np.abs(slopes) > max(FIRM_SLOPE, 1e3 * distance)), bool(spectrum.firm.all())


@dataclass
class _BorrowedCurvature:
    """A regression's gradient with a curvature from elsewhere, so that each pass is cheap."""

    regression: Regression
    curvature: Curvature
    last: tuple[Array, Array] | None = None
    convex = True

    def value(self, point: Array) -> float:
        return self.regression.value(point)

    def gradient(self, point: Array) -> tuple[float, Array]:
        return self.regression.gradient(point)

    def quadratic(self, point: Array) -> Quadratic:
        value, gradient = self.gradient(point)
        if self.last is not None and len(point) <= _MAX_UPDATED_WIDTH:
            step, change, matrix = (
                point - self.last[0],
                gradient - self.last[1],
                self.curvature.matrix,
            )
            expected = matrix @ step
            if 0.2 * (step @ expected) < step @ change < 5 * (step @ expected):
                # The BFGS update.
                gained = np.outer(change, change / (step @ change))
                self.curvature = Curvature(
                    matrix + gained - np.outer(expected, expected / (step @ expected))
                )
        self.last = point, gradient
        return Quadratic(value, gradient, self.curvature, self.regression.rows)


def _by_gradients(
    target: Target, regression: Regression, curvature: Curvature, start: Array
) -> Array:
    """A point so near the optimum that one exact curvature will confirm it."""
    box, limit = target.box, min(target.iterations, _BORROWED_ITERATIONS)
    borrowed = _BorrowedCurvature(regression, curvature)
    near = minimize(borrowed, start, box, limit, tolerance=2e-17 * regression.rows)
    if not near.converged:
        return near.point
    whitening = near.local.curvature.spectrum(box.inside(near.point)).whitening
    return box.clip(near.point - whitening @ (near.local.gradient @ whitening))


def _finish(
    target: Target, regression: Regression, pilot: Regression, first: Solution, certified: bool
) -> Solution:
    """Solve the whole table. The pilot only proposes: the last word is the exact curvature's."""
    if pilot is regression:
        if first.converged or first.iterations == target.iterations:
            return first
        return minimize(regression, first.point, target.box, target.iterations - first.iterations)
    spectrum = first.local.curvature.spectrum(target.box.movable)
    # A pilot that is nearly separated has large errors, and would mislead.
    linear = pilot.linear
    assert linear is not None
    leverage = np.square(linear.design[::RUN] @ spectrum.whitening[linear.columns]).sum(axis=1)
    if not (first.converged and spectrum.firm.all() and (certified or leverage.max() < 1)):
        return _from_origin(target, regression)
    curvature = Curvature(first.local.curvature.matrix * regression.rows / pilot.rows)
    near = _by_gradients(target, regression, curvature, first.point)
    return minimize(regression, near, target.box, target.iterations)


def _limit(target: Target, regression: Regression, separation: Separation) -> Optimum:
    """The fit that the separated one tends to: that of the other rows, in what they determine."""
    linear, size = regression.linear, regression.size
    assert linear is not None
    rest = separation.sides == 0
    directions = separation.basis @ separation.span
    scale = 1 / np.linalg.norm(separation.basis, axis=1)
    flat = np.zeros((size, directions.shape[1]))
    flat[linear.columns], _ = np.linalg.qr(directions * scale[:, None])
    # Hold as many coordinates as there are such directions, choosing those that move most.
    held = np.isin(
        np.arange(size), scipy.linalg.qr(flat.T, pivoting=True, mode="r")[1][: flat.shape[1]]
    )
    moving = np.isin(np.arange(size), linear.columns[separation.moves(np.eye(len(linear.columns)))])
    box = Box(
        np.where(moving, -np.inf, target.box.lower), np.where(moving, np.inf, target.box.upper)
    )
    kept = np.flatnonzero(~held[linear.columns])
    if linear.is_sparse:
        reduced = linear.take(np.flatnonzero(rest))
    else:
        design = stack_columns([linear.design[:, column][rest] for column in kept], int(rest.sum()))
        offset = None if linear.offset is None else linear.offset[rest]
        reduced = Linear(design, linear.columns[kept], offset)
    smaller = Regression(regression.family.take(rest), [reduced], size)
    inner = replace(target, objective=smaller, box=box.pin(held, np.zeros(size)))
    if rest.any():
        optimum = solve_linear(inner, smaller)
    else:
        nothing = Quadratic(0.0, np.zeros(size), Curvature(np.zeros((size, size))), 0)
        optimum = _examined(inner, smaller, Solution(np.zeros(size), nothing, Status.CONVERGED, 0))
    if optimum.trouble is not None or optimum.information is None:
        return Optimum(optimum.solution, None, Kind.NOT_CONVERGED)
    scales = np.ones(size)
    scales[linear.columns] = scale
    found = optimum.information
    information = Information(
        found.whitening, flat, scales, 100 * separation.cone.tolerance, found.bound
    )
    return replace(
        optimum,
        information=information,
        trouble=Kind.SEPARATION,
        separation=separation,
        remainder=inner,
    )


def _interior(linear: Linear, domain: tuple[float, float], box: Box, fallback: Array) -> Array:
    """A point whose predictors all lie well inside a link's domain, by a linear program."""
    low, high = domain
    sizes = np.abs(linear.design).max(axis=0).clip(1e-300)
    design, offset = linear.design / sizes, 0 if linear.offset is None else linear.offset
    ones = np.ones((len(design), 1))
    walls = [(design, high - offset), (-design, offset - low)][: 1 + np.isfinite(low)]
    bounds = [
        *zip(box.lower[linear.columns] * sizes, box.upper[linear.columns] * sizes, strict=True),
        (0, 0.3),
    ]
    found = scipy.optimize.linprog(
        -np.eye(len(bounds))[-1],
        np.vstack([np.hstack([rows, ones]) for rows, _ in walls]),
        np.concatenate([room * ones[:, 0] for _, room in walls]),
        bounds=bounds,
    )
    point = fallback.copy()
    if found.success:
        point[linear.columns] = found.x[:-1] / sizes
    return box.clip(point)


def _within_edges(target: Target, regression: Regression) -> Optimum:
    """Fit a link under which a finite predictor can leave [0, 1].

    A little of each outcome in every row makes a barrier, which is then let down.
    """
    family, linear = regression.family, regression.linear
    assert isinstance(family, Binomial)
    assert linear is not None
    level = family.link.inverse(
        np.full(regression.rows, (family.response.sum() + 0.5) / (family.counts.sum() + 1))
    )
    levelled = _from_origin(
        target, Regression(Squares(level, None), [linear], regression.size)
    ).point
    point = min(levelled, target.start, key=regression.value)
    margins = np.abs(linear(point)[:, None] - family.link.domain)
    if not (np.isfinite(regression.value(point)) and margins.min() > _EDGE):
        point = _interior(linear, family.link.domain, target.box, point)
    solution = minimize(regression, point, target.box, min(target.iterations, _PILOT_ITERATIONS))
    if solution.converged or solution.status is Status.INVALID_START:
        return _examined(target, regression, solution)
    for share in np.logspace(-1, -10, 10):
        padded = Binomial(family.response + share, family.counts + 2 * share, family.link)
        barrier = minimize(replace(regression, family=padded), point, target.box, target.iterations)
        point = barrier.point
    solution = minimize(regression, point, target.box, target.iterations)
    if solution.converged or not barrier.converged:
        return _examined(target, regression, solution)
    eta, ends = linear(point), np.array(family.link.domain)
    nearest = ends[np.abs(eta[:, None] - ends).argmin(axis=1)]
    on_edge = np.abs(eta - nearest) < _EDGE
    inner = regression.take(~on_edge)
    constraints = widened(linear.design[on_edge], linear.columns, regression.size)
    curvature = inner.quadratic(point, expected=True).curvature + Curvature(root=constraints)
    solution = replace(barrier, local=replace(barrier.local, value=regression.value(point)))
    information = examine(regression, target.box, solution, curvature)
    whitening = information.whitening
    landed = (
        point
        + whitening
        @ np.linalg.lstsq(constraints @ whitening, (nearest - eta)[on_edge], rcond=1e-9)[0]
    )
    return Optimum(
        replace(solution, point=landed),
        information.holding(constraints),
        edge_rows=int(on_edge.sum()),
    )
