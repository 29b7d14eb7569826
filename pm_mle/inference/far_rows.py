"""Screens a fit's columns and residuals for rows that lie far outside the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.problem import Partitioning, Problem
from pm_mle.graph.rowwise import row_leaves
from pm_mle.inference.outliers import (
    GAP,
    extremes,
    far_residuals,
    fence,
    may_have_far_residuals,
    subsample,
    usual_ranges,
)
from pm_mle.likelihoods.families import Binomial, Squares

# Among more rows than this, far residuals are looked for only if the mean square is so many times
# that of a subsample without its few largest. Fewer could not decide σ, and this spares a pass.
_MANY_ROWS, _SWOLLEN, _TRIMMED = 50_000, 1.25, 5
# The most cells of a Jacobian that is built only for this.
_MAX_CELLS = 50_000_000


@dataclass(frozen=True)
class _Columns:
    """A matrix of data with a row for each of one observed variable's."""

    variable: str
    name: str
    values: Array
    is_response: bool


@dataclass(frozen=True)
class Far:
    """Some rows of an observed variable, and what sets them apart."""

    variable: str
    rows: Array
    reason: str
    in_covariate: bool


def _columns(problem: Problem, variable: str) -> Iterator[_Columns]:
    """The response and the covariates, in the table's own columns if there is one."""
    model, recipe = problem.row_model, problem.roles.recipe
    response = model.responses[variable]
    rows = len(response)
    if not (model.regression and isinstance(model.regression.family, Binomial)):
        yield _Columns(variable, repr(variable), response.reshape(rows, -1), True)
    if recipe is not None and problem.rows is not None:
        levels, columns = recipe.covariates, problem.rows.columns
        found = [(name, columns.get(name)) for name in levels if not levels[name]]
    else:
        rv = problem.roles.model[variable]
        graphs = model.functions[0].outputs if model.regression else rv.owner.inputs
        leaves = row_leaves(graphs, problem.data, rows)
        found = [(leaf.name, values) for leaf, values in leaves.items()]
    for name, values in found:
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
            matrix = np.moveaxis(values, values.shape.index(rows), 0) if values.ndim > 1 else values
            shown = repr(name) if name else "a covariate"
            yield _Columns(variable, shown, matrix.reshape(rows, -1), False)


def far_values(problem: Problem) -> Iterator[Far]:
    for variable, response in problem.observations.responses.items():
        if not response.ndim or not (data := list(_columns(problem, variable))):
            continue
        rows, some = len(response), subsample(len(response))
        sample = np.concatenate([each.values[some].T for each in data], dtype=float).T
        middles, reaches = usual_ranges(sample)
        ends = sample if len(sample) == rows else extremes([each.values for each in data])
        furthest = np.abs(ends - middles).max(axis=0)
        places = [(each, column) for each in data for column in range(each.values.shape[1])]
        for place in np.flatnonzero((furthest >= reaches) & (reaches > 0)):
            each, column = places[place]
            values = each.values[:, column]
            if (found := fence(values, middles[place], rows)) is not None:
                far = found.excludes(values)
                reason = _apart(each.name, values[far], values[~far].min(), values[~far].max())
                yield Far(variable, np.flatnonzero(far), reason, not each.is_response)


def _apart(name: str, far: Array, low: float, high: float) -> str:
    distinct = [f"{value:.6g}" for value in np.unique(far)]
    shown = f"{', '.join(distinct[:3])}{', …' * (len(distinct) > 3)}"
    return f"{name} is {shown} where the others lie between {low:.6g} and {high:.6g}"


def far_in_residuals(fitted: Estimate) -> Iterator[Far]:
    squares, information = fitted.target.regression, fitted.information
    if squares is None or information is None or not isinstance(family := squares.family, Squares):
        return
    point, local, (predictor,) = fitted.point, fitted.optimum.solution.local, squares.predictors
    if squares.rows > _MANY_ROWS and (few := squares.on_rows(subsample(squares.rows))) is not None:
        terms = few.family.terms([few.predictors[0](point)], slice(None)).losses
        if local.value / squares.rows < _SWOLLEN * np.sort(terms)[:-_TRIMMED].mean():
            return
    roots = 1.0 if family.precision is None else np.sqrt(family.precision)
    residuals = (family.response - predictor(point)) * roots
    if not may_have_far_residuals(residuals) or squares.rows * squares.size > _MAX_CELLS:
        return
    basis = predictor.jacobian(point) @ information.whitening[predictor.columns]
    found = far_residuals(residuals, (basis.T * roots).T, 1e3 * local.blur(point))
    if len(found):
        ((variable, response),) = fitted.problem.observations.responses.items()
        rows = np.unique(found // (response.size // len(response)))
        reason = f"{variable!r} is nowhere near what the other rows predict"
        yield Far(variable, rows, reason, False)


def far_in_frame(partitioning: Partitioning) -> Iterator[tuple[Any, str]]:
    """For each column of a Dask frame that has far values, a lazy mask of them and a reason.

    The ranges were noted when the frame was first read, so an ordinary one is not read again.
    """
    rows, tally, recipe = (
        partitioning.sample.rows,
        partitioning.tally,
        partitioning.sample.roles.recipe,
    )
    assert rows is not None
    for name, ends in tally.ranges.items():
        if recipe is not None and recipe.covariates.get(name):
            continue
        sample = rows.source.numbers(name, ndim=None)[rows.kept].astype(float)
        ((middle,), (reach,)) = usual_ranges(sample[:, None])
        if not 0 < reach <= np.abs(np.subtract(ends, middle)).max():
            continue
        column, inner = partitioning.shards.frame[name], np.abs(sample - middle) <= reach / GAP
        outer = column[(column - middle).abs() > reach / GAP].compute().to_numpy(float)
        values = np.r_[outer, sample[inner]]
        if (found := fence(values, middle, tally.rows)) is not None:
            far = found.excludes(values)
            reason = _apart(repr(name), values[far], values[~far].min(), values[~far].max())
            yield (column - middle).abs() >= found.distance, reason
