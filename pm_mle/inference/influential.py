"""The finding of a few rows that are far outside the rest, and that decide an estimate or σ."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error, listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.target import Target, retarget
from pm_mle.estimation.wide import WIDE
from pm_mle.graph.prediction import fitted_index, kept_rows
from pm_mle.graph.problem import Problem
from pm_mle.graph.rowwise import row_leaves
from pm_mle.inference.latent import pooled
from pm_mle.inference.outliers import (
    extremes,
    far_residuals,
    fence,
    may_have_far_residuals,
    subsample,
    usual_ranges,
)
from pm_mle.inference.resampling import Resampler
from pm_mle.inference.scores import term_shapes
from pm_mle.inference.wald import standard_errors
from pm_mle.likelihoods.families import Binomial, Squares

# Rows decide an estimate if it moves by so many standard errors without them, and a scale if it
# also changes by this factor. Far covariates do so too if its error grows by the last factor.
_SHIFT, _SCALE_FACTOR, _ERROR_FACTOR = 3.0, 1.25, 3.0
_SHOWN = 5


@dataclass(frozen=True)
class _Columns:
    """A matrix of data with a row for each of one observed variable's."""

    variable: str
    name: str
    values: Array
    is_response: bool


@dataclass(frozen=True)
class _Far:
    """Some rows of an observed variable, and what sets them apart."""

    variable: str
    rows: Array
    reason: str
    in_covariate: bool


def influential_rows(fitted: Estimate) -> Iterator[Finding]:
    """Look for far rows, which is cheap, and only then fit again without them."""
    if fitted.problem.partitioning is not None or (
        fitted.target.width > WIDE and fitted.information is None
    ):
        return
    with np.errstate(all="ignore"):
        far = [*_far_values(fitted.problem), *_far_residuals(fitted)]
        try:
            verdict = _decided(fitted, far) if far else None
        except Error:
            # The likelihood is not a sum over rows, or the other rows cannot be fitted.
            return
    if verdict is not None:
        yield _finding(fitted, far, *verdict)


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


def _far_values(problem: Problem) -> Iterator[_Far]:
    for variable, response in problem.observations.responses.items():
        if not response.ndim or not (data := list(_columns(problem, variable))):
            continue
        rows, some = len(response), subsample(len(response))
        sample = np.hstack([each.values[some] for each in data], dtype=float)
        middles, reaches = usual_ranges(sample)
        ends = sample if len(some) == rows else extremes([each.values for each in data])
        furthest = np.abs(ends - middles).max(axis=0)
        places = [(each, column) for each in data for column in range(each.values.shape[1])]
        for place in np.flatnonzero((furthest >= reaches) & (reaches > 0)):
            each, column = places[place]
            values = each.values[:, column]
            if (found := fence(values, middles[place], rows)) is not None:
                far = found.excludes(values)
                reason = _apart(each.name, values[far], values[~far].min(), values[~far].max())
                yield _Far(variable, np.flatnonzero(far), reason, not each.is_response)


def _apart(name: str, far: Array, low: float, high: float) -> str:
    distinct = [f"{value:.6g}" for value in np.unique(far)]
    shown = f"{', '.join(distinct[:3])}{', …' * (len(distinct) > 3)}"
    return f"{name} is {shown} where the others lie between {low:.6g} and {high:.6g}"


def _far_residuals(fitted: Estimate) -> Iterator[_Far]:
    squares, information = fitted.target.regression, fitted.information
    if squares is None or information is None or not isinstance(family := squares.family, Squares):
        return
    point, local, (predictor,) = fitted.point, fitted.optimum.solution.local, squares.predictors
    if squares.rows > 50_000 and (few := squares.on_rows(subsample(squares.rows))) is not None:
        # Among so many, rows matter only if they swell the sum of squares. This spares a pass.
        (terms,) = few.family.terms([few.predictors[0](point)], slice(None))[:1]
        if local.value / squares.rows < _SCALE_FACTOR * np.sort(terms)[:-_SHOWN].mean():
            return
    roots = 1.0 if family.precision is None else np.sqrt(family.precision)
    residuals = (family.response - predictor(point)) * roots
    if not may_have_far_residuals(residuals) or squares.rows * squares.size > 50_000_000:
        return
    basis = predictor.jacobian(point) @ information.whitening[predictor.columns]
    found = far_residuals(residuals, (basis.T * roots).T, 1e3 * local.blur(point))
    if len(found):
        ((variable, response),) = fitted.problem.observations.responses.items()
        rows = np.unique(found // (response.size // len(response)))
        reason = f"{variable!r} is nowhere near what the other rows predict"
        yield _Far(variable, rows, reason, False)


def _mask(problem: Problem, far: list[_Far], shapes: list[tuple[int, ...]]) -> Array:
    """Which elements of the observed variables, in some shapes, belong to the far rows."""
    masks = []
    for variable, shape in zip(problem.observations.responses, shapes, strict=True):
        masks.append(np.zeros(shape or 1, dtype=bool))
        for each in far:
            masks[-1][each.rows if each.variable == variable else []] = True
    return np.concatenate([mask.ravel() for mask in masks])


def _decided(fitted: Estimate, far: list[_Far]) -> tuple[Array, Estimate | None] | None:
    """Which parameters the far rows decide, if any, and the model's own fit without them."""
    hierarchy, whole = fitted.problem.hierarchy, fitted
    if hierarchy is not None:
        # Rows cannot be taken out of an integral, so the fit with no random effects stands in.
        whole = _best(pooled(fitted).target, fitted)
    problem = whole.problem
    left_out = _mask(problem, far, term_shapes(problem))
    in_covariate = any(each.in_covariate for each in far)
    if not in_covariate and problem.observations.regression is None:
        # A mixture may have a component of its own for far responses, and then they fit well.
        densities = problem.laws.terms(problem.laws.responses)(whole.point)
        if densities[left_out].max() > densities[~left_out].min():
            return None
    kept = Resampler(whole, "case").observations((~left_out).astype(int))
    rest = _best(retarget(whole.target, kept, whole.point), whole)
    errors, ours = standard_errors(rest), standard_errors(replace(whole, covariance=None))
    decided = np.abs(rest.values - whole.values) > _SHIFT * errors
    if rest.loglik == np.inf:
        # The other rows are fitted exactly, so any change beyond rounding error counts.
        decided = np.abs(rest.values - whole.values) > _SHIFT * 1e-6 * ours
    factors = np.abs(np.log(rest.values / whole.values))
    decided &= (problem.own_scales != "log") | (factors > np.log(_SCALE_FACTOR))
    if in_covariate:
        decided |= errors > _ERROR_FACTOR * ours
    return (decided, None if hierarchy else rest) if decided.any() else None


def _best(target: Target, near: Estimate) -> Estimate:
    """The fit from another's point or, since far rows may have led that astray, from the start."""
    starts = [near.point] if target.objective.convex else [near.point, None]
    found = [estimate(replace(target, warm=start)) for start in starts]
    return min(found, key=lambda each: each.optimum.solution.value)


def _finding(fitted: Estimate, far: list[_Far], decided: Array, rest: Estimate | None) -> Finding:
    problem = fitted.problem
    shapes = [values.shape[:1] for values in problem.observations.responses.values()]
    places = np.flatnonzero(_mask(problem, far, shapes))
    labels = fitted_index(problem, shapes)[places[:_SHOWN]].tolist()
    shown = ", ".join(map(repr, labels)) + f" and {len(places) - _SHOWN:,} more" * (
        len(places) > _SHOWN
    )
    subject, verb, them = (
        (f"Row {shown} is", "It decides", "it")
        if len(places) == 1
        else (f"Rows {shown} are", "They decide", "them")
    )
    # A far value makes a far residual too, which then need not be mentioned.
    reasons = [
        each.reason
        for place, each in enumerate(far)
        if not any(np.isin(each.rows, earlier.rows).all() for earlier in far[:place])
    ]
    names, change = problem.parameters.named(decided), ""
    if rest is not None:
        errors = standard_errors(rest)
        # The example is the coefficient that moves most, or a scale if nothing else is decided.
        shifts = np.nan_to_num(np.abs(rest.values - fitted.values) / errors, posinf=1e300)
        first = int(np.lexsort([shifts, problem.own_scales != "log", decided])[-1])
        ours = standard_errors(replace(fitted, covariance=None))
        change = (
            f" Without {them}, {problem.parameters.labels[first]!r} is {rest.values[first]:.4g} ± "
            f"{np.nan_to_num(errors[first]):.2g}, not {fitted.values[first]:.4g} ± "
            f"{ours[first]:.2g}."
        )
    kept = kept_rows(problem)
    return Finding(
        Kind.INFLUENTIAL_ROW,
        names,
        f"{subject} far outside the rest: {'; '.join(reasons[:3])}. {verb} {listing(names)}."
        f"{change} Look for a total, a code for a missing value or a slipped decimal point, and "
        f"correct or remove {them}. If the values are real, transform the column, or report the "
        "fit both ways.",
        tuple((places if kept is None else np.flatnonzero(kept)[places]).tolist()),
    )
