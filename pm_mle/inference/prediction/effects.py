"""Average marginal effects of the original columns, on the scale of the response."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import EPS
from pm_mle.core.errors import ArgumentError, ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.prediction.averages import Scenarios, Step
from pm_mle.inference.prediction.columns import Columns, Covariate, spelt
from pm_mle.inference.prediction.population import at_zero
from pm_mle.inference.prediction.questions import By, Question, as_names
from pm_mle.model.prediction import Expressions

# The least step of a difference, as a fraction of a column's standard deviation.
_STEP = 1e-5
_ROWS_SCANNED, _GRID, _ZOOMS = 8, 200, 3


def marginal_effects(question: Question, chosen: By) -> pd.DataFrame:
    """For numbers, the mean slope; for levels, the mean difference from the reference."""
    covariates = question.columns.covariates
    if chosen is not None:
        covariates = list(map(question.columns.covariate, as_names("columns", chosen)))
    with np.errstate(all="ignore"):
        terms = list(_terms(question, covariates))
    if not terms and chosen is not None:
        raise ArgumentError(
            f"columns must name one that varies in the fitted rows, not {chosen!r}."
        )
    if not terms:
        raise ModelError(
            "The mean depends on no column. In a hand-written model, wrap each covariate in "
            "pm.Data."
        )
    labels, pairs, slopes, first = [], [], [], 0
    for own, scenarios in terms:
        labels += own
        pairs += [(first + 1 + k, first) for k in range(len(own))]
        slopes += [scenarios.step is not None] * len(own)
        first += 1 + len(own)
    averages = question.averages([scenarios for _, scenarios in terms])
    table = question.compared(averages, np.array(pairs), "difference", np.array(slopes))
    return question.labelled(table, pd.Index(labels, name="term"), "marginal effect", 0.0)


def _terms(
    question: Question, covariates: list[Covariate]
) -> Iterator[tuple[list[str], Scenarios]]:
    """Labels, with the scenario that each is compared with and then their own."""
    columns = question.columns
    estimate, partitioning = columns.estimate.on_sample, columns.estimate.problem.partitioning
    noise, fraction = _rounding(estimate, columns)
    for covariate, levels in zip(covariates, columns.levels(covariates, 2), strict=True):
        name = covariate.label
        if levels is not None and len(levels) < 2:
            continue
        if levels is not None and (covariate.levelled or levels.tolist() == [0, 1]):
            plain = (levels.dtype == bool and levels[1]) or not covariate.levelled
            labels = [name if plain else f"{name}[T.{spelt(v)}]" for v in levels[1:].tolist()]
            yield labels, question.varying(covariate, levels)
            continue
        values = covariate.of(columns.table).astype(float)
        ranges = partitioning.tally.ranges if partitioning else {}
        low, high = ends = ranges.get(name, (values.min(), values.max()))
        if not covariate.place and _jumps(
            estimate, columns.parts, columns.table, name, ends, noise
        ):
            raise ModelError(
                f"The mean jumps as {name!r} changes, so its slope says nothing of that "
                "column's effect. Make the step a boolean or categorical column of its own, "
                f"or get the contrasts of some values with at={{{name!r}: [...]}}. For the effects "
                "of the other columns, name them."
            )
        yield [name], question.stepping(Step(covariate, ends, values.std() or high - low, fraction))


def _rounding(estimate: Estimate, columns: Columns) -> tuple[float, float]:
    """The predictor's rounding error, and the step that it calls for, in standard deviations.

    The error is large where the terms cancel, as those in timestamps do.
    """
    functions, point = columns.parts.on_rows(columns.parts.of_means).functions, estimate.point
    (fitted,) = at_zero(estimate, [max(functions, key=lambda f: len(f.columns))])
    terms, heights = np.abs(fitted.jacobian(point)) @ np.abs(point[fitted.columns]), fitted(point)
    # A mean may be infinite in some rows, or not exist.
    finite = np.isfinite(heights) & np.isfinite(terms)
    noise = EPS * terms[finite].max(initial=0)
    span = np.ptp(heights[finite]) if finite.any() else 0
    return noise, float(np.clip(np.cbrt(noise / (span or 1)), _STEP, 1e-2))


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
