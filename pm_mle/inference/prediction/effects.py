"""Average marginal effects of the original columns, on the scale of the response."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_mle.core.arrays import EPS, Array
from pm_mle.core.errors import ArgumentError, ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.prediction.averages import Scenarios, Step
from pm_mle.inference.prediction.columns import Columns, Covariate, spelt
from pm_mle.inference.prediction.linked import DIFFERENCE_ERROR
from pm_mle.inference.prediction.population import at_zero
from pm_mle.inference.prediction.questions import By, Question, as_names
from pm_mle.inference.wald import delta_errors
from pm_mle.model.lookups import design_of
from pm_mle.model.prediction import Expressions

# The least step of a difference, as a fraction of a column's standard deviation.
_STEP = 1e-5
_ROWS_SCANNED, _GRID, _LEAST_ZOOMS, _ZOOMS = 8, 200, 3, 16
# The fractions of that deviation to which a step may shrink near a pole.
_SHRINKINGS = 100.0 ** -np.arange(16)
# A slope that its step moves by this share of its size, or of its standard error, is no number.
_UNSETTLED = 1e-2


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
    averages = question.averages([scenarios for _, scenarios, _ in terms])
    labels, pairs, slopes, first = [], [], [], 0
    for own, scenarios, settled in terms:
        labels += own
        pairs += [(first + 1 + k, first) for k in range(len(own))]
        slopes += [scenarios.step is not None] * len(own)
        for field in (averages.values, averages.draws):
            field[:, first][np.logical_not(settled)] = np.nan
        first += 1 + len(own)
    table = question.compared(averages, np.array(pairs), "difference", np.array(slopes))
    return question.labelled(table, pd.Index(labels, name="term"), "marginal effect", 0.0)


def _terms(
    question: Question, covariates: list[Covariate]
) -> Iterator[tuple[list[str], Scenarios, Array | bool]]:
    """Labels, the scenario that each is compared with and then their own, and `_settled`."""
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
            yield labels, question.varying(covariate, levels), True
            continue
        values = covariate.of(columns.table).astype(float)
        ranges = partitioning.tally.ranges if partitioning else {}
        low, high = ends = ranges.get(name, (values.min(), values.max()))
        spread = values.std() or high - low
        step = Step(covariate, ends, spread, spread, fraction)
        if columns.is_bare(covariate) and len(columns.parts.of_means) == 1:
            yield [name], question.stepping(step), True
            continue
        if not covariate.place and _jumps(
            estimate, columns.parts, columns.table, name, ends, noise
        ):
            raise ModelError(
                f"The mean jumps as {name!r} changes, so its slope says nothing of that "
                "column's effect. Make the step a boolean or categorical column of its own, "
                f"or get the contrasts of some values with at={{{name!r}: [...]}}. For the effects "
                "of the other columns, name them."
            )
        yield [name], *_settled(question, step)


class _Trial(NamedTuple):
    step: Step
    # By condition and output, the slopes, and the share of each by which a finer step moves it.
    slopes: Array
    shares: Array


def _settled(question: Question, step: Step) -> tuple[Scenarios, Array]:
    """The best step for a bent column, and by condition and output whether it gives the slope.

    One that is too wide misses the bend of log(x) near zero, and one that is too narrow is lost in
    rounding. Where the slope is infinite, as that of √x is at zero, no step gives it.
    """
    tolerance, tried = max(_UNSETTLED, 10 * step.fraction), list[_Trial]()
    for shrinking in _SHRINKINGS:
        step = replace(step, least=shrinking * step.spread)
        both = [step, replace(step, fraction=step.fraction / 4)]
        found = question.averages([*map(question.stepping, both)], drawn=False)
        before, after, *finer = found.values.swapaxes(0, 1)
        slopes, gradients = after - before, found.gradients[:, 1] - found.gradients[:, 0]
        if not tried:
            # Beside the mean itself over the column's spread, such a slope is as good as zero.
            negligible, known = 1e-5 * step.fraction * np.abs(after), np.isfinite(slopes)
        errors = delta_errors(question.estimate, np.vstack([*gradients]), DIFFERENCE_ERROR)
        sizes = np.fmax(np.abs(slopes), errors.reshape(slopes.shape)) + negligible
        gaps = np.abs(finer[1] - finer[0] - slopes) + EPS * np.abs(after)
        shares = np.where(known & (gaps != 0), np.nan_to_num(gaps / sizes, nan=1), 0)
        if tried:
            # Two steps may agree by chance, on either side of a turn.
            moved = np.nan_to_num(np.abs(slopes - tried[-1].slopes) / sizes)
            np.maximum(tried[-1].shares, moved, out=tried[-1].shares)
        tried.append(_Trial(step, slopes, shares))
        if shares.max() <= step.fraction:
            break
    best = min(tried, key=lambda each: each.shares.clip(step.fraction, 2 * tolerance).sum())
    return question.stepping(best.step), best.shares <= tolerance


def _rounding(estimate: Estimate, columns: Columns) -> tuple[float, float]:
    """The predictor's rounding error, and the step that it calls for, in standard deviations.

    The error is large where the terms cancel, as those in timestamps do.
    """
    functions, point = columns.parts.on_rows(columns.parts.of_means).functions, estimate.point
    (fitted,) = at_zero(estimate, [max(functions, key=lambda f: len(f.columns))])
    terms, heights = abs(design_of(fitted, point)) @ np.abs(point), fitted(point)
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
        persists = largest[-1] > (0.5 * largest[-2] if len(largest) >= _LEAST_ZOOMS else 0)
        if not (persists & (largest[-1] > 0)).any():
            return False
        ends = np.take_along_axis(grid, np.add.outer(surprises.argmax(axis=1), [0, 1]), axis=1)
    return True
