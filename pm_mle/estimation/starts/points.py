"""Starting points: a better first one, and seeded others to restart from."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.starts.groups import with_group_scales
from pm_mle.estimation.target import Target, make_target
from pm_mle.likelihoods.families import Gaussian, Squares
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.latent.marginal import Hierarchy
from pm_mle.model.parameters.initial import prior_draw
from pm_mle.solver import minimize

# Standard deviations of the log of the factor by which a starting value is moved, taken in turn.
_SPREADS = (0.1, 0.4, 1.0, 2.5)
_PRIOR_DRAWS = 8


def first_start(target: Target) -> Array:
    """The model's start; if σ is among the coordinates, with the mean and then σ fitted in turn."""
    start = target.start
    if (hierarchy := target.problem.hierarchy) is not None:
        return _from_pooled(target, hierarchy)
    regression = target.problem.observations.regression
    if target.one_scale or not (regression and isinstance(regression.family, Gaussian)):
        return start
    mean = regression.predictors[0]
    squares = Regression(Squares(regression.family.response, None), [mean], len(start))
    in_mean = np.isin(np.arange(len(start)), mean.columns)
    limit = min(target.iterations, 100)
    point = minimize(squares, start, target.box.pin(~in_mean, start), limit, tolerance=1e-3).point
    point = minimize(
        target.objective, point, target.box.pin(in_mean, point), limit, tolerance=1e-3
    ).point
    with np.errstate(all="ignore"):
        return min(start, point, key=target.objective.value)


def _from_pooled(target: Target, hierarchy: Hierarchy) -> Array:
    """The fit without groups, with their scales then set from what it leaves."""
    start = target.start
    plain = make_target(replace(target.problem, observations=hierarchy.pooled, hierarchy=None))
    plain = replace(plain, box=plain.box.pin(hierarchy.spreading | ~target.box.movable, start))
    limit = min(target.iterations, 30)
    found = minimize(plain.objective, first_start(plain), plain.box, limit, tolerance=1e-2)
    point = found.point
    if (scale := plain.one_scale) is not None:
        point = with_factor(scale, target.box, point, np.sqrt(scale.squares.unit(found.value)))
    return min(start, target.box.clip(with_group_scales(target, point)), key=target.objective.value)


class Restarts:
    """Draws other starting points: around the model's own, from its priors, and from its data."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        self._target, self._rng = target, rng
        self._start = target.box.clip(target.problem.coordinates.start)
        observations = target.problem.observations
        self._linear = np.zeros(len(self._start), dtype=bool)
        arrays = [
            constant
            for function in observations.functions[:1]
            for constant in function.program.constants
            if isinstance(constant, np.ndarray) and constant.dtype.kind == "f" and constant.size > 2
        ]
        finite = (array[np.isfinite(array)] for array in arrays)
        self._columns = [(array, np.ptp(array)) for array in finite if array.size and np.ptp(array)]
        if observations.regression is not None:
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
                value, point = self._with_linear_solved(self._target.box.clip(point))
            if np.isfinite(value):
                yield value, point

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
