"""Starting points: a better first one, and seeded others to restart from."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.starts.groups import with_group_scales
from pm_mle.estimation.starts.subsample import subsample_target
from pm_mle.estimation.target import Target, make_target
from pm_mle.likelihoods.predictors import Differentiable, Shared, is_affine
from pm_mle.likelihoods.regression import Regression, matching
from pm_mle.model.parameters.initial import prior_draw
from pm_mle.solver import Box, Solution, is_far, minimize

# Standard deviations of the log of the factor by which a starting value is moved, taken in turn.
_SPREADS = (0.1, 0.4, 1.0, 2.5)
_PRIOR_DRAWS = 8
_MANY_ROWS = 20_000


def from_least_squares(target: Target, regression: Regression) -> Array:
    """For a linear f, the point that brings it nearest to the responses; else zero in f."""
    columns = np.isin(np.arange(regression.size), regression.location_columns)
    origin = target.box.clip(np.where(columns, 0, target.start))
    if (wanted := regression.family.starting_predictor()) is None:
        return origin
    squares = matching(wanted, regression.predictors[0], regression.size)
    local, free = squares.quadratic(origin, refine=False), columns & target.box.movable
    if not local.finite:
        return origin
    whitening = local.curvature.spectrum(free & (local.curvature.norms > 0)).whitening
    return target.box.clip(origin - whitening @ (local.gradient @ whitening))


def first_start(target: Target) -> Array:
    """The model's start; or, if it is better, one with f and then the rest fitted in turn."""
    if sums := getattr(target.problem.observations.likelihood, "sums", None):
        point = target.start.copy()
        point[sums.linear.columns] = sums.origins[0]
        return target.box.clip(with_group_scales(target, target.box.clip(point)))
    if (plain := without_groups(target)) is not None:
        limit = min(target.iterations, 30)
        found = minimize(plain.objective, first_start(plain), plain.box, limit, tolerance=1e-2)
        return from_pooled(target, plain, found)
    target = subsample_target(target) or target
    start, regression = target.start, target.regression or target.problem.observations.regression
    if regression is None or target.one_scale or not regression.family.locations:
        return start
    family, box, limit = regression.family, target.box, min(target.iterations, 100)
    if regression.has_linear_f:
        point = from_least_squares(target, regression)
    elif regression.scoring and len(regression.predictors) > 1:
        squares = matching(family.response, regression.predictors[0], len(start))
        others = ~np.isin(np.arange(len(start)), regression.location_columns)
        point = minimize(squares, start, box.pin(others, start), limit, tolerance=1e-3).point
    else:
        return start
    with np.errstate(all="ignore"):
        return min(start, with_auxiliary(target, point), key=target.objective.value)


def with_auxiliary(target: Target, point: Array) -> Array:
    """The point with its f as it is, and the other parameters roughly fitted to what is left."""
    regression = target.regression or target.problem.observations.regression
    if regression is None or target.one_scale or not regression.family.locations:
        return point
    family, limit = regression.family, min(target.iterations, 100)
    box = target.box.pin(np.isin(np.arange(len(point)), regression.location_columns), point)
    with np.errstate(all="ignore"):
        guesses = family.starting_auxiliary(regression.predictors[0](point))
        for guess, predictor in zip(guesses, regression.predictors[1:], strict=False):
            if len(predictor.columns) and 0 < guess < np.inf:
                point = _with_value(predictor, guess, point, box)
        if not guesses and len(regression.predictors) > family.locations:
            point = minimize(target.objective, point, box, limit, tolerance=1e-3).point
    return point


def _with_value(predictor: Differentiable, value: float, point: Array, box: Box) -> Array:
    """The point with a predictor at about one value in every row, and no coordinate on a bound."""
    own = np.isin(np.arange(len(point)), predictor.columns)
    single = predictor.single if isinstance(predictor, Shared) else predictor
    if is_affine(predictor) and own.sum() == 1 and len(here := single(point)) == 1:
        moved = point + own * (value - here[0]) / single.jacobian(point)[0, 0]
    else:
        squares = matching(np.full(len(single(point)), value), single, len(point))
        moved = minimize(squares, point, box.pin(~own, point), 20, tolerance=1e-2).point
    return np.where(box.inside(moved), moved, point)


def without_groups(target: Target) -> Target | None:
    """A hierarchy's target with all its rows pooled."""
    if (hierarchy := target.problem.hierarchy) is None:
        return None
    plain = make_target(replace(target.problem, observations=hierarchy.pooled, hierarchy=None))
    return replace(
        plain, box=plain.box.pin(hierarchy.spreading | ~target.box.movable, target.start)
    )


def from_pooled(target: Target, plain: Target, found: Solution) -> Array:
    """The fit without groups, with their scales then set from what it leaves."""
    start = target.start
    point = found.point
    if (scale := plain.one_scale) is not None:
        point = with_factor(scale, target.box, point, np.sqrt(scale.squares.unit(found.value)))
    point = target.box.clip(with_group_scales(target, point))
    # With many rows, a start of zeros and ones is not worth an integral, unless this one fails.
    unstarted = np.isin(start, (0, 1)).all() and target.problem.observations.count > _MANY_ROWS
    if unstarted and np.isfinite(target.objective.value(point)):
        return point
    return min(start, point, key=target.objective.value)


def constant_arrays(target: Target) -> list[Array]:
    """The arrays of real numbers that the likelihood reads, which are mostly its data."""
    observations = target.problem.observations
    return [
        constant
        for function in observations.functions[: 1 if observations.scoring else None]
        for constant in function.program.constants
        if isinstance(constant, np.ndarray) and constant.dtype.kind == "f" and constant.size > 2
    ]


class Restarts:
    """Draws other starting points: around the model's own, from its priors, and from its data."""

    def __init__(
        self,
        target: Target,
        rng: np.random.Generator,
        *,
        far: bool = False,
        near: Array | None = None,
    ) -> None:
        """A black box is tried only near its start, where it should be quick, unless ``far``.

        The coordinates in which the objective is convex keep their values in ``near``.
        """
        self._target, self._rng, self._near = target, rng, near
        self._start = target.box.clip(target.problem.coordinates.start)
        observations = target.problem.observations
        self._boxed = observations.has_black_box and not far
        self._linear = np.zeros(len(self._start), dtype=bool)
        arrays = constant_arrays(target)
        if observations.regression is not None and not observations.scoring:
            family = observations.regression.family
            arrays += [
                family.response,
                *(a for a in getattr(family, "data", ()) if a.dtype == float),
            ]
        finite = (array[np.isfinite(array)] for array in arrays)
        self._columns = [(array, np.ptp(array)) for array in finite if array.size and np.ptp(array)]
        if observations.scoring:
            self._linear = observations.functions[0].linear_coordinates() & target.box.movable

    def points(self, count: int) -> Iterator[tuple[float, Array]]:
        """Points with a finite objective, and their values, out of ``count`` tries."""
        for index in range(count):
            with np.errstate(all="ignore"):
                point = self._perturbed(_SPREADS[index % len(_SPREADS)])
                if index % 5 == 4 and index < 5 * _PRIOR_DRAWS:
                    point = self._from_priors(point)
                elif index % 3 == 2 and self._columns:
                    point = self._from_data(point)
                if self._near is not None:
                    point = np.where(self._target.curved, point, self._near)
                if self._boxed and is_far(self._start, point - self._start, same_signs=True):
                    continue
                value, point = self._with_linear_solved(self._target.box.clip(point))
            if np.isfinite(value):
                yield value, point

    def around(self, count: int) -> list[Array]:
        """Points around the start, near and far, with no look at the objective."""
        with np.errstate(all="ignore"):
            points = [self._perturbed(_SPREADS[index % len(_SPREADS)]) for index in range(count)]
        return [self._target.box.clip(point) for point in points]

    def _perturbed(self, spread: float) -> Array:
        rng, start, box = self._rng, self._start, self._target.box
        size = len(start)
        bounded = np.isfinite(box.lower) | np.isfinite(box.upper)
        inside = (box.lower < 0) & (box.upper > 0)
        origin = np.where(inside, 0, np.where(np.isfinite(box.lower), box.lower, box.upper))
        distance = start - origin
        # A start at zero says nothing about size, so sizes are tried over many decades.
        sizes = np.exp(rng.normal(0, 2 * spread)) * rng.normal(size=size)
        sizes = np.where(
            inside | ~bounded, sizes, np.abs(sizes) * np.where(origin == box.lower, 1, -1)
        )
        flips = np.where(inside & (rng.random(size) < 0.3 * (spread >= 1)), -1, 1)
        point = origin + np.where(
            distance == 0, sizes, distance * flips * np.exp(rng.normal(0, spread, size))
        )
        anywhere = box.lower + (box.upper - box.lower) * rng.random(size)
        astray = ~box.inside(point) | (rng.random(size) < 0.75)
        return np.asarray(np.where(np.isfinite(anywhere) & astray, anywhere, point))

    def _from_data(self, fallback: Array) -> Array:
        """Values in the data's own units: a position among them, a width, or a rate."""
        rng, size = self._rng, len(fallback)
        column, extent = self._columns[rng.integers(len(self._columns))]
        width = extent * 10 ** rng.uniform(-1.5, 0, size)
        signs = rng.choice([1, 1, -1], size)
        options = [rng.choice(column, size), width, signs / width, fallback]
        point = np.choose(rng.choice(4, size, p=[0.3, 0.25, 0.3, 0.15]), options)
        return np.where(self._target.box.inside(point), point, fallback)

    def _from_priors(self, fallback: Array) -> Array:
        problem = self._target.problem
        coordinates = problem.coordinates
        drawn = prior_draw(problem.roles, problem.data, self._rng)
        point = coordinates.point_at(
            np.where(np.isnan(drawn), coordinates.natural(fallback), drawn)
        )
        return np.where(self._target.box.inside(point), point, fallback)

    def _with_linear_solved(self, point: Array) -> tuple[float, Array]:
        """Fit the coordinates that enter linearly, which then need no starting values at all."""
        objective, box = self._target.objective, self._target.box
        best = objective.value(point), point
        if self._linear.any():
            trial = box.clip(np.where(self._linear, 0, point))
            local = objective.quadratic(trial)
            if local.finite:
                whitening = local.curvature.spectrum(self._linear).whitening
                trial = box.clip(trial - whitening @ (local.gradient @ whitening))
                best = min(best, (objective.value(trial), trial), key=lambda pair: pair[0])
        return best
