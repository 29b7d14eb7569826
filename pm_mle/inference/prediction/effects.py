"""Average marginal effects of the original columns, on the scale of the response."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import EPS, Array
from pm_mle.core.errors import ModelError
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.prediction.linked import (
    DIFFERENCE_ERROR,
    gradients_of,
    predictor_values,
    slopes_of,
)
from pm_mle.inference.wald import delta_errors, delta_table
from pm_mle.model.binding import containers, index_containers, row_counts
from pm_mle.model.prediction import Expressions, kept_rows

# The least step of a difference, as a fraction of a column's standard deviation.
_STEP = 1e-5
_ROWS_SCANNED, _GRID, _ZOOMS = 8, 200, 3

# A label, the column's name, two versions of the column, and how far apart they are.
type Contrast = tuple[str, str, Any, Any, Array | float]


def marginal_effects(estimate: Estimate, ci_prob: float) -> pd.DataFrame:
    """For numbers, the mean slope; for levels, the mean difference from the first."""
    problem, parts = estimate.problem, Expressions(estimate.problem)
    family, link, point = parts.family, parts.link, estimate.point
    columns, as_levels = fitted_columns(estimate, parts)
    count, weights = problem.observations.count, problem.observations.weights
    shares = np.ones(count) if family.counts is None else family.counts
    if weights is not None:
        ((name, observed),) = problem.observations.responses.items()
        shares = shares * weights.by_element(name, observed.shape)
    shares = shares / shares.sum()
    # One of the directions in which a separation sends the coefficients.
    astray = np.zeros((len(estimate.point), 0))
    if estimate.optimum.trouble is Kind.SEPARATION and estimate.information is not None:
        flat = estimate.information.flat / estimate.information.scale[:, None]
        astray = flat @ np.random.default_rng(0).normal(size=(flat.shape[1], 1))

    def average(name: str, column: Any, widths: Array | float) -> tuple[Array, Array, Array]:
        """By output, the rows' parts of the mean and its gradient; and how f drifts, row by row."""
        functions = parts.on_rows(parts.of_means, columns | {name: column}).functions
        predictors = predictor_values(estimate, family, functions, fitted=False)
        factors = shares / np.repeat(widths, count // np.size(widths))
        linked, gradients = np.array(family.linked_means(predictors)), []
        by_row = gradients_of(functions, slopes_of(family, family.linked_means, predictors), point)
        for values, rows in zip(linked, by_row, strict=True):
            slopes = factors * link.slope(values) if link else factors
            gradients.append(slopes[slopes != 0] @ rows[slopes != 0])
        own = functions[: family.locations] if astray.size else []
        drifts = np.array([f.jacobian(point) @ astray[f.columns] for f in own])
        means = link.probability(linked) if link else linked
        return np.where(factors != 0, means * factors, 0), np.array(gradients), drifts

    # The predictor's rounding error is large where its terms cancel, as those in timestamps do.
    fitted = max(parts.on_rows(parts.of_means).functions, key=lambda f: len(f.columns))
    terms = np.abs(fitted.jacobian(point)) @ np.abs(point[fitted.columns])
    # A mean may be infinite in some rows, or not exist.
    heights = fitted(point)
    finite = np.isfinite(heights) & np.isfinite(terms)
    noise = EPS * terms[finite].max(initial=0)
    span = np.ptp(heights[finite]) if finite.any() else 0
    step = float(np.clip(np.cbrt(noise / (span or 1)), _STEP, 1e-2))
    labels, values, gradients, limits, separated = [], [], [], [], []
    with np.errstate(all="ignore"):
        for label, name, high, low, widths in _contrasts(columns, as_levels, step):
            if (
                np.ndim(widths)
                and np.ndim(high) == 1
                and _jumps(estimate, parts, columns, name, noise)
            ):
                raise ModelError(
                    f"The mean jumps as {name!r} changes, so its slope says nothing of that "
                    "column's effect. Make the step a boolean or categorical column of its own, "
                    "or compare two calls of predict."
                )
            (up, up_gradient, up_drift), (down, down_gradient, down_drift) = (
                average(name, high, widths),
                average(name, low, widths),
            )
            drift = np.abs(up_drift - down_drift).max(initial=0)
            runs = drift > 1e-9 * np.abs(up_drift).max(initial=0)
            labels += [label] * len(up)
            separated += [runs] * len(up)
            # An infinite coefficient leaves a difference of means, but no slope.
            values += list(np.sum(up - down, axis=1) * (np.nan if runs and np.ndim(widths) else 1))
            bounded = family.predicts_probabilities and not np.ndim(widths)
            limits += [1.0 if bounded else np.inf] * len(up)
            gradients += list(up_gradient - down_gradient)
        if not labels:
            raise ModelError(
                "The mean depends on no column. In a hand-written model, wrap each covariate in "
                "pm.Data."
            )
        matrix = np.array(gradients)
        # Differences carry more rounding error than the flat directions do.
        lost = ~estimate.determines(matrix, tolerance=DIFFERENCE_ERROR) | np.isnan(values)
        errors = delta_errors(estimate, matrix, tolerance=DIFFERENCE_ERROR)
        # Probabilities that are 0 or 1 in the limit have no slope, but are not known exactly.
        errors[lost | separated | np.isinf(values)] = np.nan
    table = delta_table(estimate, np.where(lost, np.nan, values), errors, labels, ci_prob)
    for end in ("conf_low", "conf_high"):
        table[end] = table[end].clip(-np.array(limits), np.array(limits))
    if (levels := parts.levels) is not None:
        table.index = pd.MultiIndex.from_product([labels[:: len(levels)], levels])
    return table


def _jumps(
    estimate: Estimate, parts: Expressions, columns: dict[str, Any], name: str, noise: float
) -> bool:
    """Whether the predictor has a step in a column: a change that zooming in does not shrink."""
    values = np.asarray(columns[name], dtype=float)
    rows = np.repeat(np.linspace(0, len(values) - 1, _ROWS_SCANNED).astype(int), _GRID)
    others = {other: column[rows] for other, column in columns.items()}
    ends = np.tile([values.min(), values.max()], (_ROWS_SCANNED, 1))
    largest = []
    for _ in range(_ZOOMS):
        grid = np.linspace(ends[:, 0], ends[:, 1], _GRID, axis=1)
        functions = parts.on_rows(parts.of_means, others | {name: grid.ravel()}).functions
        heights = np.dstack(
            [f(estimate.point).reshape(_ROWS_SCANNED, _GRID, -1) for f in functions]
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


def _contrasts(
    columns: dict[str, Any], as_levels: dict[str, bool], fraction: float
) -> Iterator[Contrast]:
    for name, levelled in as_levels.items():
        column = columns[name]
        if levelled or isinstance(column, pd.Categorical) or column.dtype == bool:
            _, firsts = np.unique(getattr(column, "codes", column), return_index=True)
            base, *others = (column[np.full(len(column), first)] for first in firsts)
            for other in others:
                level = f"{other[0]:g}" if isinstance(other[0], float) else other[0]
                yield name if column.dtype == bool else f"{name}[T.{level}]", name, other, base, 1.0
            continue
        for place in np.ndindex(column.shape[1:]):
            values = column[:, *place].astype(float)
            # Steps stay within the fitted range, where splines and logarithms are defined.
            step = fraction * (
                np.minimum(values.std(), values) if values.min() > 0 else values.std()
            )
            high, low = column.astype(float), column.astype(float)
            high[:, *place], low[:, *place] = (
                np.clip(values + s, values.min(), values.max()) for s in (step, -step)
            )
            label = f"{name}[{', '.join(map(str, place))}]" if place else name
            if values.std() > 0:
                yield label, name, high, low, (high - low)[:, *place]
