"""Average marginal effects of the original columns, on the scale of the response."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_mle.core.arrays import EPS, Array
from pm_mle.core.errors import ModelError
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.parts import Place, fold_estimates
from pm_mle.inference.prediction.linked import (
    DIFFERENCE_ERROR,
    gradients_of,
    predictor_values,
    slopes_of,
)
from pm_mle.inference.prediction.population import at_zero, over_effects
from pm_mle.inference.units import groupings_of, independent_effects
from pm_mle.inference.wald import delta_degrees, delta_errors, delta_table
from pm_mle.likelihoods.rows import added
from pm_mle.model.binding import containers, index_containers, row_counts
from pm_mle.model.prediction import Expressions, kept_rows

# The least step of a difference, as a fraction of a column's standard deviation.
_STEP = 1e-5
_ROWS_SCANNED, _GRID, _ZOOMS = 8, 200, 3
# Beside what its terms could add up to, a drift of f below this is rounding error.
_NO_DRIFT = 1e-7

type Column = Array | pd.Categorical


@dataclass(frozen=True)
class _Levels:
    """The change from one level of a column to another. Each is a column of one row."""

    label: str
    name: str
    other: Column
    base: Column

    def versions(self, column: Column) -> tuple[Column, Column, Array]:
        """The column after and before the change, and the size of that change."""
        rows = np.zeros(len(column), dtype=int)
        return self.other[rows], self.base[rows], np.ones(1)


@dataclass(frozen=True)
class _Slope:
    """A small change in a column, which stays within its range, where splines are defined."""

    label: str
    name: str
    # For a column that is a matrix, which of its own columns changes.
    place: tuple[int, ...]
    ends: tuple[float, float]
    spread: float
    fraction: float

    def versions(self, column: Column) -> tuple[Column, Column, Array]:
        high, low = np.array(column, dtype=float), np.array(column, dtype=float)
        place: tuple[slice | int, ...] = (slice(None), *self.place)
        values = high[place].copy()
        step = self.fraction * (
            np.minimum(self.spread, values) if self.ends[0] > 0 else self.spread
        )
        high[place], low[place] = (np.clip(values + s, *self.ends) for s in (step, -step))
        return high, low, (high - low)[place]


class _Totals(NamedTuple):
    """Sums over rows, by contrast and output."""

    weight: float
    changes: Array
    gradients: Array
    # Above zero if the change depends on how far a separation has gone.
    separated: Array


def marginal_effects(estimate: Estimate, ci_prob: float) -> pd.DataFrame:
    """For numbers, the mean slope; for levels, the mean difference from the first.

    Each row's mean is that of a population: it is averaged over the law of any random effects.
    """
    if estimate.problem.hierarchy is not None:
        independent_effects(estimate.problem)
    at_hand = estimate.on_sample
    parts = Expressions(at_hand.problem, with_effects=True)
    partitioning = estimate.problem.partitioning
    with np.errstate(all="ignore"):
        contrasts = list(
            _contrasts(at_hand, parts, partitioning.tally.ranges if partitioning else {})
        )
        if not contrasts:
            raise ModelError(
                "The mean depends on no column. In a hand-written model, wrap each covariate in "
                "pm.Data."
            )
        found = fold_estimates(estimate, partial(_totals, contrasts), _added)
        labels, outputs = [contrast.label for contrast in contrasts], found.changes.shape[1]
        slopes = np.repeat([isinstance(contrast, _Slope) for contrast in contrasts], outputs)
        separated = found.separated.ravel() > 0
        # An infinite coefficient leaves a difference of means, but no slope.
        values = np.where(separated & slopes, np.nan, found.changes.ravel() / found.weight)
        matrix = found.gradients.reshape(len(values), -1) / found.weight
        # Differences carry more rounding error than the flat directions do.
        lost = ~estimate.determines(matrix, tolerance=DIFFERENCE_ERROR) | np.isnan(values)
        errors = delta_errors(estimate, matrix, tolerance=DIFFERENCE_ERROR)
        # Probabilities that are 0 or 1 in the limit have no slope, but are not known exactly.
        errors[lost | separated | np.isinf(values)] = np.nan
    values[lost] = np.nan
    df = delta_degrees(estimate, matrix)
    table = delta_table(
        estimate, values, errors, np.repeat(labels, outputs).tolist(), ci_prob, df=df
    )
    limits = np.where(~slopes & parts.family.predicts_probabilities, 1, np.inf)
    for end in ("conf_low", "conf_high"):
        table[end] = table[end].clip(-limits, limits)
    if (levels := parts.levels) is not None:
        table.index = pd.MultiIndex.from_product([labels, levels])
    return table


def _added(found: Sequence[_Totals]) -> _Totals:
    return _Totals(*added(found))


def _totals(contrasts: list[_Levels | _Slope], estimate: Estimate, place: Place) -> _Totals:
    observations = estimate.problem.observations
    parts = Expressions(estimate.problem, with_effects=True)
    family, link, point, count = parts.family, parts.link, estimate.point, observations.count
    columns = fitted_columns(estimate, parts)[0]
    shares = np.ones(count) if family.counts is None else family.counts
    if observations.weights is not None:
        ((name, observed),) = observations.responses.items()
        shares = shares * observations.weights.by_element(name, observed.shape)
    # One of the directions in which a separation sends the coefficients, and their units.
    astray = units = np.zeros(0)
    if estimate.optimum.trouble is Kind.SEPARATION and estimate.information is not None:
        flat, units = estimate.information.flat, 1 / estimate.information.scale
        astray = units * (flat @ np.random.default_rng(0).normal(size=flat.shape[1]))

    def weighed(functions: list[Any], factors: Array) -> tuple[Array, Array]:
        """By output, each row's mean times its factor, and the gradient of their sum."""
        predictors = predictor_values(estimate, family, functions, fitted=False)
        linked, gradients = np.array(family.linked_means(predictors)), []
        by_row = gradients_of(functions, slopes_of(family, family.linked_means, predictors), point)
        for values, rows in zip(linked, by_row, strict=True):
            slopes = factors * link.slope(values) if link else factors
            gradients.append(slopes[slopes != 0] @ rows[slopes != 0])
        means = link.probability(linked) if link else linked
        return np.where(factors != 0, means * factors, 0), np.array(gradients)

    def summed(name: str, column: Column, widths: Array) -> tuple[Array, Array, Array, float]:
        """By output, the rows' parts of the sum and its gradient; f's drift, and its scale."""
        functions = parts.on_rows(parts.of_means, columns | {name: column}).functions
        factors = shares / np.repeat(widths, count // len(widths))
        means = gradients = np.zeros(1)
        for weight, some in over_effects(estimate, family, functions):
            more, slopes = weighed(some, weight * factors)
            means, gradients = means + more, gradients + slopes
        locations = at_zero(estimate, functions[: family.locations])
        own = [f.full_jacobian(point) for f in locations if astray.size]
        drifts = np.array([jacobian @ astray for jacobian in own])
        scale = max((np.max(np.abs(jacobian) @ units) for jacobian in own), default=0.0)
        return means, gradients, drifts, scale

    changes, gradients, separated = [], [], []
    for contrast in contrasts:
        high, low, widths = contrast.versions(columns[contrast.name])
        up, up_gradient, up_drift, scale = summed(contrast.name, high, widths)
        down, down_gradient, down_drift, _ = summed(contrast.name, low, widths)
        # A slope's two columns differ by a small step, and so would their drifts.
        least = _NO_DRIFT * scale * (contrast.fraction if isinstance(contrast, _Slope) else 1)
        changes.append(np.sum(up - down, axis=1))
        gradients.append(up_gradient - down_gradient)
        separated.append([np.abs(up_drift - down_drift).max(initial=0) > least] * len(up))
    return _Totals(shares.sum(), np.array(changes), np.array(gradients), np.array(separated, int))


def _contrasts(
    estimate: Estimate, parts: Expressions, ranges: Mapping[str, tuple[float, float]]
) -> Iterator[_Levels | _Slope]:
    """``ranges`` are those of all the rows, if the estimate has only a subsample of them."""
    (columns, as_levels), point = fitted_columns(estimate, parts), estimate.point
    # The predictor's rounding error is large where its terms cancel, as those in timestamps do.
    functions = parts.on_rows(parts.of_means).functions
    (fitted,) = at_zero(estimate, [max(functions, key=lambda f: len(f.columns))])
    terms, heights = np.abs(fitted.jacobian(point)) @ np.abs(point[fitted.columns]), fitted(point)
    # A mean may be infinite in some rows, or not exist.
    finite = np.isfinite(heights) & np.isfinite(terms)
    noise = EPS * terms[finite].max(initial=0)
    span = np.ptp(heights[finite]) if finite.any() else 0
    fraction = float(np.clip(np.cbrt(noise / (span or 1)), _STEP, 1e-2))
    for grouping in groupings_of(estimate.problem) if estimate.problem.hierarchy else ():
        # An index that picks random effects is no covariate.
        as_levels = {name: own for name, own in as_levels.items() if name not in grouping.columns}
    for name, levelled in as_levels.items():
        column = columns[name]
        if levelled or isinstance(column, pd.Categorical) or column.dtype == bool:
            _, firsts = np.unique(getattr(column, "codes", column), return_index=True)
            base, *others = (column[[first]] for first in firsts)
            for other in others:
                level = f"{other[0]:g}" if isinstance(other[0], float) else other[0]
                label = name if column.dtype == bool else f"{name}[T.{level}]"
                yield _Levels(label, name, other, base)
            continue
        for place in np.ndindex(column.shape[1:]):
            values = column[:, *place].astype(float)
            low, high = ends = ranges.get(name, (values.min(), values.max()))
            if not low < high:
                continue
            if not place and _jumps(estimate, parts, columns, name, ends, noise):
                raise ModelError(
                    f"The mean jumps as {name!r} changes, so its slope says nothing of that "
                    "column's effect. Make the step a boolean or categorical column of its own, "
                    "or compare two calls of predict."
                )
            label = f"{name}[{', '.join(map(str, place))}]" if place else name
            yield _Slope(label, name, place, ends, values.std() or high - low, fraction)


def _jumps(
    estimate: Estimate,
    parts: Expressions,
    columns: dict[str, Any],
    name: str,
    extent: tuple[float, float],
    noise: float,
) -> bool:
    """Whether the predictor has a step in a column: a change that zooming in does not shrink."""
    rows = np.repeat(np.linspace(0, len(columns[name]) - 1, _ROWS_SCANNED).astype(int), _GRID)
    others = {other: column[rows] for other, column in columns.items()}
    ends, largest = np.tile(extent, (_ROWS_SCANNED, 1)), []
    for _ in range(_ZOOMS):
        grid = np.linspace(ends[:, 0], ends[:, 1], _GRID, axis=1)
        functions = parts.on_rows(parts.of_means, others | {name: grid.ravel()}).functions
        heights = np.dstack(
            [
                f(estimate.point).reshape(_ROWS_SCANNED, _GRID, -1)
                for f in at_zero(estimate, functions)
            ]
        )
        changes = np.diff(heights, axis=1)
        # A step stands out from the slope around it.
        surprises = np.abs(changes - np.median(changes, axis=1, keepdims=True)).max(axis=2)
        largest.append(surprises.max(axis=1) - 1e-10 * np.abs(heights).max() - 100 * noise)
        if not (largest[-1] > 0).any():
            return False
        ends = np.take_along_axis(grid, np.add.outer(surprises.argmax(axis=1), [0, 1]), axis=1)
    return bool(((largest[-1] > 0.5 * largest[-2]) & (largest[-1] > 0)).any())


def fitted_columns(
    estimate: Estimate, parts: Expressions
) -> tuple[dict[str, Any], dict[str, bool]]:
    """The fitted table, and the columns that f uses, each with whether it holds levels."""
    problem = estimate.problem
    roles, recipe = problem.roles, problem.roles.recipe
    if recipe is not None:
        if problem.rows is None:
            raise ModelError(
                "pm.set_data has replaced this formula's columns. Pass the new table as "
                "fit(model, data=...)."
            )
        return problem.rows.columns, recipe.covariates_of(
            containers(roles, problem.data, parts.of_means)
        )
    counts, indices = row_counts(roles, problem.data), index_containers(roles, parts.of_means)
    used = containers(roles, problem.data, parts.of_means)
    kept = kept_rows(problem) if roles.imputed else None
    columns = {
        name: values if kept is None else values[kept]
        for name, values in used.items()
        if values.ndim and len(values) in counts
    }
    return columns, {name: name in indices for name in columns}
