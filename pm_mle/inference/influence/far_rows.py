"""Screens a fit's columns and residuals for rows that lie far outside the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from pm_mle.autodiff.analysis.rowwise import row_leaves
from pm_mle.core.arrays import Array
from pm_mle.core.structured import Structured
from pm_mle.core.text import digits_for
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.many import Estimates, Sets
from pm_mle.families.terms import Order
from pm_mle.inference.influence.outliers import (
    GAP,
    Hats,
    extremes,
    far_residuals,
    fence,
    may_have_far_residuals,
    subsample,
    usual_ranges,
)
from pm_mle.inference.latent import marginal_of
from pm_mle.likelihoods.predictors import Linear
from pm_mle.model.problem import Partitioning, Problem

# Among more rows than this, far residuals are looked for only if the mean square is so many times
# that of a subsample without its few largest. Fewer could not decide σ, and this spares a pass.
_MANY_ROWS, _SWOLLEN, _TRIMMED = 50_000, 1.25, 5
# The most cells of a Jacobian that is built only for this.
_MAX_CELLS = 50_000_000
# A far row draws the others of its group after it, which leaves no gap. So it has to be this many
# times the 90th percentile of the residuals, which for normal ones is 20 SDs.
_GROUPED_GAP = 12.0


class _Role(Enum):
    RESPONSE, COVARIATE, WEIGHT = range(3)


@dataclass(frozen=True)
class _Columns:
    """A matrix of data with a row for each of one observed variable's."""

    variable: str
    name: str
    values: Array
    role: _Role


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
    if not (model.family and (model.family.counts is not None or model.family.has_levels)):
        yield _Columns(variable, repr(variable), response.reshape(rows, -1), _Role.RESPONSE)
    precision = model.squares.family.sizes if model.squares else None
    if precision is not None and precision.strides[0]:
        yield _Columns(variable, "the weight", precision.reshape(rows, -1), _Role.WEIGHT)
    if recipe is not None and problem.rows is not None:
        levels, columns = recipe.covariates, problem.rows.columns
        found = [(name, columns.get(name)) for name in levels if not levels[name]]
    else:
        rv = problem.roles.model[variable]
        graphs = model.functions[0].outputs if model.scoring else rv.owner.inputs
        leaves = row_leaves(graphs, problem.data, rows)
        found = [(leaf.name, values) for leaf, values in leaves.items()]
    for name, values in found:
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
            matrix = np.moveaxis(values, values.shape.index(rows), 0) if values.ndim > 1 else values
            shown = repr(name) if name else "a covariate"
            yield _Columns(variable, shown, matrix.reshape(rows, -1), _Role.COVARIATE)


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
            # A row counts by the root of its weight.
            sizes = np.sqrt(values) if each.role is _Role.WEIGHT else values
            if (found := fence(sizes, float(np.median(sizes)), rows)) is None:
                continue
            far = found.excludes(sizes)
            if each.role is _Role.COVARIATE:
                far &= _far_in_design(problem, rows)
            if far.any():
                reason = _apart(each.name, values[far], values[~far].min(), values[~far].max())
                yield Far(variable, np.flatnonzero(far), reason, each.role is not _Role.RESPONSE)


def _far_in_design(problem: Problem, rows: int) -> Array:
    """Which rows a linear predictor leaves far, as one in log(x) does not. Others leave all."""
    regression = problem.row_model.regression
    predictors = regression.predictors[: regression.family.locations] if regression else []
    mean = max(predictors, key=lambda predictor: len(predictor.columns), default=None)
    if not isinstance(mean, Linear) or len(mean.design) != rows:
        return np.ones(rows, dtype=bool)
    far = np.zeros(rows, dtype=bool)
    for column in (mean.design.dense if mean.is_sparse else mean.design).T:
        if (found := fence(column, float(np.median(column)), rows)) is not None:
            far |= found.excludes(column)
    return far


def _apart(name: str, far: Array, low: float, high: float) -> str:
    digits = digits_for(high, (high - low) / 10)
    distinct = [f"{value:.{digits}g}" for value in np.unique(far)]
    shown = f"{', '.join(distinct[:3])}{', …' * (len(distinct) > 3)}"
    return f"{name} is {shown} where the others lie between {low:.{digits}g} and {high:.{digits}g}"


def far_in_residuals(fitted: Estimate) -> Iterator[Far]:
    if fitted.problem.observations.weights is not None:
        # A heavy row has a large weighted residual although it is an ordinary one.
        return
    found = _by_least_squares(fitted) if marginal_of(fitted) is None else _within_groups(fitted)
    if found is not None and len(found):
        ((variable, response),) = fitted.problem.observations.responses.items()
        rows = np.unique(found // (response.size // len(response)))
        yield Far(
            variable, rows, f"{variable!r} is nowhere near what the other rows predict", False
        )


def _within_groups(fitted: Estimate) -> Array | None:
    """For a linear mixed model, the residuals are those from each group's own effects."""
    marginal = marginal_of(fitted)
    assert marginal is not None
    if not marginal.conditional.exact or (sizes := marginal.residuals(fitted.point)) is None:
        return None
    sizes = np.abs(sizes, out=sizes)
    # If over a tenth of them are within the gap of the largest, none is far. That needs no sort.
    if np.count_nonzero(sizes > sizes.max() / _GROUPED_GAP) > len(sizes) / 10 + 2:
        return None
    if not may_have_far_residuals(sizes):
        return None
    outer = np.flatnonzero(sizes > _GROUPED_GAP * np.quantile(sizes, 0.9))
    return np.asarray(outer[sizes[outer] > sizes.max() / 2])


def _by_least_squares(fitted: Estimate) -> Array | None:
    squares, information = fitted.target.regression, fitted.information
    if squares is None or information is None or not squares.least_squares:
        return None
    family = squares.family
    point, local, (predictor,) = fitted.point, fitted.optimum.solution.local, squares.predictors
    if squares.rows > _MANY_ROWS and (few := squares.on_rows(subsample(squares.rows))) is not None:
        terms = few.terms(point, Order.VALUE).losses
        if local.value / squares.rows < _SWOLLEN * np.sort(terms)[:-_TRIMMED].mean():
            return None
    roots = np.sqrt(squares.terms(point).curvature(0, 0))
    residuals = (family.response - predictor(point)) * roots
    if not may_have_far_residuals(residuals):
        return None
    whitening = information.whitening
    if isinstance(whitening, Structured):

        def column(row: Array) -> Array:
            gradient = squares.take(row).designs(point)[0].along(whitening)
            step = (whitening @ np.asarray(gradient)[0])[predictor.columns]
            own = np.broadcast_to(roots, squares.rows)[row]
            return np.asarray(predictor.jacobian(point) @ step * roots * own)[None]

        hats = Hats(squares.information_shares(point, whitening)[None], column, whitening.shape[1])
    elif squares.rows * squares.size <= _MAX_CELLS:
        hats = Hats.of(
            ((predictor.jacobian(point) @ whitening[predictor.columns]).T * roots).T[None]
        )
    else:
        return None
    return np.flatnonzero(far_residuals(residuals[None], hats, 1e3 * local.resolution(point)))


def sets_with_far_rows(sets: Sets, found: Estimates, counts: Array) -> Array:
    """Which of many fits have rows that `far_values` or `far_in_residuals` may pick out.

    The first ``counts`` of each set's rows are its own.
    """
    problem, batch, far = sets.target.problem, sets.batch, np.zeros(len(counts), dtype=bool)
    (variable,) = problem.observations.responses
    columns = [column for each in _columns(problem, variable) for column in each.values.T]
    residuals = basis = None
    if batch.least_squares and problem.observations.weights is None:
        fitted, slopes = batch.predictors[0].at(found.points)
        roots = np.sqrt(batch.family.terms([fitted]).curvature(0, 0))
        residuals = (batch.family.response - fitted) * roots
        basis = (slopes * roots[..., None, :]).mT @ found.whitenings[:, batch.predictors[0].columns]
    for count in np.unique(counts[found.plain]):
        members = np.flatnonzero(found.plain & (counts == count))
        for column in columns:
            far[members] |= _have_fences(column[sets.rows[members, :count]].astype(float))
        if residuals is not None and basis is not None:
            members = members[may_have_far_residuals(residuals[members, :count])]
            some = residuals[members, :count], basis[members, :count]
            far[members] |= far_residuals(some[0], Hats.of(some[1]), 0.0).any(axis=1)
    return far


def _have_fences(values: Array) -> Array:
    """Which of some columns (rows) have far values. The doses of a plate are judged once."""
    if (values == values[0]).all():
        values = values[:1]
    middles, reaches = usual_ranges(values.T)
    found = (np.abs(values.T - middles).max(axis=0) >= reaches) & (reaches > 0)
    found[found] = [fence(v, float(np.median(v)), len(v)) is not None for v in values[found]]
    return np.asarray(found)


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
