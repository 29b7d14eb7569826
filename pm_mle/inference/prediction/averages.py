"""Average predictions over the fitted rows, with some of their columns set to other values.

In scenario s, stratum g has the mean m = Σ_i w_i μ(x_i(s)) / Σ_i w_i over its rows. Means, their
contrasts and marginal effects are all made of such averages and their gradients.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.findings import Kind
from pm_mle.core.structured import Structured, as_sparse
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.parts import Place, fold_estimates
from pm_mle.inference.prediction.columns import Column, Columns, Covariate
from pm_mle.inference.prediction.population import Population, at_zero
from pm_mle.likelihoods.rows import added
from pm_mle.model.binding import containers
from pm_mle.model.lookups import design_of

# The most rows that are predicted at once, and the most numbers in their design or Jacobian.
_ROWS, _CELLS = 200_000, 5_000_000
# A Jacobian of so many numbers takes less time than building the graph of a reverse pass.
_SMALL = 500_000
# Rows times draws that stay in the cache.
_DRAWN = 200_000
# Beside what its terms could add up to, a drift of f below this is rounding error.
_NO_DRIFT = 1e-7
# Beside a value, the least distance of which a step keeps enough digits.
_RESOLVED = 1e-4


@dataclass(frozen=True)
class Step:
    """A small change in a column, which stays within its range, where splines are defined.

    It is a fraction of the distance to zero or to an end of the range, near which any pole of the
    mean lies. That distance counts as at least ``least`` and, in the range, at most ``spread``.
    """

    covariate: Covariate
    ends: tuple[float, float]
    spread: float
    least: float
    fraction: float

    def around(self, values: Array, rowwise: bool) -> tuple[Array, Array]:
        """The values before and after the change."""
        (low, high), values = self.ends, values.astype(float)
        if not rowwise:
            # A row's mean then follows the other rows' steps too, so all have to be the same.
            same = min(self.fraction * self.least, low / 2 if low > 0 else np.inf)
            return values - same, values + same
        distances = np.min([np.abs(values - edge) for edge in (0, low, high)], axis=0)
        inside = (low <= values) & (values <= high)
        least = np.maximum(self.least, _RESOLVED * np.abs(values))
        step = self.fraction * np.clip(distances, least, np.where(inside, self.spread, np.inf))
        outer = np.where((low > 0) & (values > 0), values / 2, -np.inf)
        low_end, high_end = np.where(inside, low, outer), np.where(inside, high, np.inf)
        return np.maximum(values - step, low_end), np.minimum(values + step, high_end)


@dataclass(frozen=True)
class Scenarios:
    """Changes to every row. Each setting has a value for each of ``count`` scenarios.

    With a step, they are before and after it in turn. Each row's prediction is then divided by its
    step, so that the difference of the two averages is the mean slope.
    """

    count: int
    settings: dict[Covariate, Column]
    step: Step | None = None

    @property
    def fixed(self) -> set[str]:
        """The columns that are set whole, so that a row's own value in them counts for nothing."""
        return {covariate.name for covariate in self.settings if not covariate.place}

    def applied(
        self, table: dict[str, Any], which: Array, rowwise: bool
    ) -> tuple[dict[str, Any], Array | float]:
        """Rows, each in one of the scenarios, and the size of each one's step."""
        table = dict(table)

        def put(covariate: Covariate, values: Column) -> None:
            if covariate.place:
                matrix = np.array(table[covariate.name], dtype=float)
                place: tuple[slice | int, ...] = (slice(None), *covariate.place)
                matrix[place], values = values, matrix
            table[covariate.name] = values

        for covariate, values in self.settings.items():
            put(covariate, values[which])
        if self.step is None:
            return table, 1.0
        before, after = self.step.around(self.step.covariate.of(table), rowwise)
        put(self.step.covariate, np.where(which % 2, after, before))
        return table, after - before


class Averages(NamedTuple):
    """The leading axes of each are those of the averages."""

    values: Array
    gradients: Array
    # At each of some other points, along the last axis.
    draws: Array
    # Under separation, a random sum of how fast the rows' f run away, and then its rounding error.
    # Two averages that agree in it have the same rows at the same limits.
    drifts: Array


@dataclass(frozen=True)
class Averaging:
    """What to average, and over which rows."""

    scenarios: Sequence[Scenarios]
    # The values of some columns, for each of which there is an average; None for one over all rows.
    strata: pd.MultiIndex | None
    on_link: bool
    points: Array


def averages(estimate: Estimate, averaging: Averaging) -> list[Averages]:
    """For each set of scenarios, the averages by scenario, stratum and output."""
    with np.errstate(all="ignore"):
        weights, *sums = fold_estimates(estimate, partial(_totals, averaging), added)
        return [
            Averages(*(part / weights.reshape(-1, *[1] * (part.ndim - 2)) for part in each))
            for each in sums
        ]


def _totals(averaging: Averaging, estimate: Estimate, _: Place) -> tuple[Any, ...]:
    """Each stratum's weight, and then the sums for each set of scenarios."""
    with np.errstate(all="ignore"):
        rows, sums = _Rows(Columns(estimate), averaging), []
        for fixed, alike in groupby(averaging.scenarios, attrgetter("fixed")):
            distinct = rows.distinct(fixed)
            sums += [rows.sums(scenarios, *distinct) for scenarios in alike]
        return rows.weights, *sums


class _Rows:
    """The fitted rows that are in memory."""

    def __init__(self, columns: Columns, averaging: Averaging) -> None:
        self._columns, self._averaging = columns, averaging
        self._estimate, parts = columns.estimate, columns.parts
        problem, family = self._estimate.problem, parts.family
        self._graphs = parts.predictors[: family.locations] if averaging.on_link else parts.of_means
        observations, count = problem.observations, len(columns.table[columns.read[0]])
        shares = np.ones(observations.count) if family.counts is None else family.counts
        if observations.weights is not None:
            ((name, observed),) = observations.responses.items()
            shares = shares * observations.weights.by_element(name, observed.shape)
        self._strata, strata = np.zeros(count, dtype=int), averaging.strata
        if strata is not None:
            own = pd.MultiIndex.from_arrays([*map(np.asarray, columns.named(list(strata.names)))])
            self._strata = strata.get_indexer(own)
        # By row and by element of its response. A row in no stratum counts for nothing.
        self._shares = shares.reshape(count, -1) * (self._strata >= 0)[:, None]
        self._strata = self._strata.clip(0)
        size = 1 if strata is None else len(strata)
        self.weights = np.bincount(self._strata, self._shares.sum(axis=1), size)
        self._astray = _astray(self._estimate)
        width = sum(v.size for v in containers(problem.roles, problem.data, self._graphs).values())
        dense = not isinstance(self._estimate.gradients, Structured)
        width = max(width // count, len(self._astray) * dense, len(self._graphs) ** 2)
        recipe = problem.roles.recipe
        # Rows that are independent may be merged, stacked and split. Others have to stay whole.
        self._rowwise = self._shares.shape[1] == 1 and (
            (recipe is not None and recipe.call is not None)
            or all(f.is_rowwise for f in parts.on_rows(self._graphs).functions)
        )
        self._length = int(np.clip(_CELLS // width, 1, _ROWS)) if self._rowwise else count

    def distinct(self, fixed: set[str]) -> tuple[Array, Array]:
        """One of each set of rows that differ only in fixed columns, and their total shares."""
        if not self._rowwise:
            return np.arange(len(self._shares)), self._shares
        # A part of a Dask frame may have no row that counts.
        rows = np.flatnonzero(self._shares[:, 0] > 0) if self._shares.any() else np.zeros(1, int)
        codes = pd.factorize(self._strata[rows])[0]
        for name in (name for name in self._columns.read if name not in fixed):
            column = self._columns.table[name][rows]
            for values in getattr(column, "codes", column).reshape(len(rows), -1).T:
                codes = pd.factorize(codes * len(rows) + pd.factorize(values)[0])[0]
                if codes.max() > len(rows) / 2:
                    return rows, self._shares[rows]
        firsts = np.unique(codes, return_index=True)[1]
        return rows[firsts], np.bincount(codes, self._shares[rows, 0])[:, None]

    def sums(self, scenarios: Scenarios, rows: Array, shares: Array) -> tuple[Array, ...]:
        """The fields of `Averages`, before they are divided by the weights."""
        parts = self._columns.parts
        total, strata = scenarios.count * len(rows), len(self.weights)
        marks = np.random.default_rng(0).uniform(1, 2, shares.shape) * (shares > 0)
        points, found = self._averaging.points, list[Array]()
        for start in range(0, total, self._length):
            which, some = np.divmod(np.arange(start, min(start + self._length, total)), len(rows))
            fitted = {name: self._columns.table[name][rows[some]] for name in self._columns.read}
            table, steps = scenarios.applied(fitted, which, self._rowwise)
            functions = parts.on_rows(self._graphs, table).functions
            cells, places = np.unique(
                which * strata + self._strata[rows[some]], return_inverse=True
            )
            steps = np.reshape(steps, (-1, 1))
            weights = _by_cell(places, shares[some] / steps)
            population = Population(
                self._estimate, parts.family, functions, self._averaging.on_link
            )
            values, gradients = _at_estimate(population, weights)
            if population.is_linear:
                draws = values[..., None] + gradients @ (points - self._estimate.point).T
            else:
                draws = _at_points(population, weights, points, values.shape[1])
            drifts = np.zeros((len(cells), 2))
            if self._astray.size:
                marked = _by_cell(places, marks[some] / steps)
                fraction = scenarios.step.fraction if scenarios.step else 1
                drifts = _drifts(population, marked, self._astray) * [1, fraction]
            own = values, gradients, draws, np.repeat(drifts[:, None], values.shape[1], axis=1)
            found = found or [np.zeros((scenarios.count * strata, *e.shape[1:])) for e in own]
            for whole, part in zip(found, own, strict=True):
                whole[cells] += part
        return tuple(each.reshape(scenarios.count, strata, *each.shape[1:]) for each in found)


def _by_cell(places: Array, factors: Array) -> sparse.csr_array:
    """The matrix that sums by cell. It leaves out rows of weight zero, whose values may be NaN."""
    entries = np.repeat(places, factors.shape[1]), np.arange(factors.size)
    matrix = sparse.csr_array((factors.ravel(), entries))
    matrix.eliminate_zeros()
    return matrix


def _at_estimate(population: Population, weights: sparse.csr_array) -> tuple[Array, Array]:
    """By cell and output, the weighted sum and its gradient."""
    point = population.estimate.point
    by_level = isinstance(population.estimate.gradients, Structured)
    values = gradients = np.zeros(0)
    for means, pieces in population.at_estimate():
        if not values.size:
            values = np.zeros((weights.shape[0], len(means)))
            gradients = np.zeros((*values.shape, len(point)))
        values += weights @ means.T
        for function, slopes in pieces:
            if len(function.columns) and slopes.any():
                for output, own in enumerate(_chained(function, point, weights, slopes, by_level)):
                    gradients[:, output, function.columns] += own
    return values, gradients


def _chained(
    function: Any, point: Array, weights: sparse.csr_array, slopes: Array, by_level: bool
) -> Iterator[Array]:
    """For each output, W diag(slopes) J: by the Jacobian, or by a reverse pass for each cell."""
    (cells, rows), width = weights.shape, len(function.columns)
    forward = rows * width < _SMALL or (width <= cells * len(slopes) and rows * width < _CELLS)
    if by_level and isinstance(function, Function):
        jacobian = as_sparse(design_of(function, point).as_structured())[:, function.columns]
    else:
        jacobian = function.jacobian(point) if forward else None
    for own in slopes:
        matrix = weights.copy()
        matrix.data *= own[matrix.indices]
        matrix.eliminate_zeros()
        if jacobian is not None:
            yield product.toarray() if sparse.issparse(product := matrix @ jacobian) else product
        else:
            yield np.array([function.vjp(point, matrix[[k]].toarray()[0]) for k in range(cells)])


def _at_points(
    population: Population, weights: sparse.csr_array, points: Array, outputs: int
) -> Array:
    """By cell, output and point, the weighted sum."""
    found = np.empty((weights.shape[0], outputs, len(points)))
    size = max(_DRAWN // (weights.shape[1] * outputs), 1)
    for start in range(0, len(points), size):
        for output, means in enumerate(population.at_points(points[start : start + size])):
            found[:, output, start : start + size] = weights @ means.T
    return found


def _astray(estimate: Estimate) -> Array:
    """One of the directions in which a separation sends the coefficients; empty if none does."""
    if estimate.optimum.trouble is not Kind.SEPARATION or estimate.information is None:
        return np.zeros(0)
    flat = estimate.information.flat
    mixture = flat @ np.random.default_rng(0).normal(size=flat.shape[1])
    return np.asarray(mixture / estimate.information.scale)


def _drifts(population: Population, marks: sparse.csr_array, astray: Array) -> Array:
    """By cell, a sum of the slopes of f along a separation, and its rounding error."""
    estimate, family = population.estimate, population.family
    assert estimate.information is not None
    locations = at_zero(estimate, population.functions[: family.locations])
    jacobians = [as_sparse(design_of(each, estimate.point).as_structured()) for each in locations]
    noise = _NO_DRIFT * max(np.max(abs(j) @ (1 / estimate.information.scale)) for j in jacobians)
    mixture = np.random.default_rng(0).uniform(1, 2, len(family.forms)) @ family.forms
    drifts = mixture @ np.array([jacobian @ astray for jacobian in jacobians])
    moving = np.abs(drifts) > noise
    return np.asarray(marks @ np.column_stack([drifts * moving, noise * moving]))
