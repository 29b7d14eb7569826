"""The finding of a few rows that are far outside the rest, and that decide an estimate or σ."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error, listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.core.text import digits_for
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.target import WIDE, Target, retarget
from pm_mle.inference.bootstrap.resampling import Resampler
from pm_mle.inference.covariance.scores import term_shapes, term_weights
from pm_mle.inference.influence.far_rows import Far, far_in_frame, far_in_residuals, far_values
from pm_mle.inference.latent import pooled
from pm_mle.inference.wald import standard_errors
from pm_mle.model.prediction import fitted_index, kept_rows
from pm_mle.model.problem import Problem

# Rows decide an estimate if it moves by so many standard errors without them, and a scale if it
# also changes by this factor. Far covariates do so too if its error grows by the last factor.
_SHIFT, _SCALE_FACTOR, _ERROR_FACTOR = 2.0, 1.25, 3.0
_SHOWN = 5


def influential_rows(fitted: Estimate, pose: Callable[[Any], Target]) -> Iterator[Finding]:
    """Look for far rows, which is cheap, and only then fit again without them.

    ``pose`` gives the fit's target for another table or Dask frame.
    """
    if fitted.target.width > WIDE and fitted.information is None:
        return
    found = None
    # An error means that the likelihood has no rows, or that the other rows cannot be fitted.
    with np.errstate(all="ignore"), suppress(Error):
        found = (
            _in_partitions(fitted, pose)
            if fitted.problem.partitioning
            else _in_memory(fitted, pose)
        )
    yield from filter(None, [found])


def _in_memory(fitted: Estimate, pose: Callable[[Any], Target]) -> Finding | None:
    if not (far := [*far_values(fitted.problem), *far_in_residuals(fitted)]):
        return None
    problem, in_covariate = fitted.problem, any(each.in_covariate for each in far)
    shapes = [values.shape[:1] for values in problem.observations.responses.values()]
    places, kept = np.flatnonzero(_mask(problem, far, shapes)), kept_rows(problem)
    weighted = problem.observations.weights is not None
    if problem.hierarchy is not None and problem.rows and problem.rows.columns and not weighted:
        others = np.delete(np.arange(shapes[0][0]), places)
        table = {name: column[others] for name, column in problem.rows.columns.items()}
        whole, rest = fitted, estimate(pose(table))
    else:
        # Rows cannot be taken out of an integral, so the fit with no random effects stands in.
        whole = fitted if problem.hierarchy is None else _best(pooled(fitted).target, fitted)
        left_out = _mask(problem, far, term_shapes(whole.problem))
        if not in_covariate and _fit_well(whole, left_out):
            return None
        weights = term_weights(whole.problem)
        counts = (~left_out).astype(int) if weights is None else weights * ~left_out
        observations = Resampler(whole, "case").observations(counts)
        rest = _best(retarget(whole.target, observations, whole.point), whole)
    if not (decided := _decided(whole, rest, in_covariate)).any():
        return None
    # A far value makes a far residual too, which then need not be mentioned.
    reasons = [
        each.reason
        for place, each in enumerate(far)
        if not any(np.isin(each.rows, earlier.rows).all() for earlier in far[:place])
    ]
    labels = fitted_index(problem, shapes)[places]
    finding = _finding(fitted, rest if whole is fitted else None, decided, labels, reasons)
    return replace(
        finding, rows=tuple((places if kept is None else np.flatnonzero(kept)[places]).tolist())
    )


def _fit_well(fitted: Estimate, terms: Array) -> bool:
    """Whether some far responses are no less likely than the rest, as in a mixture's own part."""
    if fitted.problem.observations.scoring:
        return False
    distributions = fitted.problem.distributions
    densities = distributions.terms(distributions.responses)(fitted.point)
    return bool(densities[terms].max() > densities[~terms].min())


def _in_partitions(fitted: Estimate, pose: Callable[[Any], Target]) -> Finding | None:
    assert fitted.problem.partitioning is not None
    if not (found := list(far_in_frame(fitted.problem.partitioning))):
        return None
    masks, reasons = zip(*found, strict=True)
    frame, far = fitted.problem.partitioning.shards.frame, reduce(operator.or_, masks)
    rest = estimate(pose(frame[~far]))
    if not (decided := _decided(fitted, rest, True)).any():
        return None
    return _finding(fitted, rest, decided, frame[far].index.compute(), list(reasons))


def _mask(problem: Problem, far: list[Far], shapes: list[tuple[int, ...]]) -> Array:
    """Which elements of the observed variables, in some shapes, belong to the far rows."""
    masks = []
    for variable, shape in zip(problem.observations.responses, shapes, strict=True):
        masks.append(np.zeros(shape or 1, dtype=bool))
        for each in far:
            masks[-1][each.rows if each.variable == variable else []] = True
    return np.concatenate([mask.ravel() for mask in masks])


def _decided(whole: Estimate, rest: Estimate, in_covariate: bool) -> Array:
    """Which parameters differ between the fits with and without some rows."""
    if rest.problem.parameters.labels != whole.problem.parameters.labels:
        return np.zeros(len(whole.values), dtype=bool)
    errors, ours = standard_errors(rest), standard_errors(replace(whole, covariance=None))
    # If the other rows are fitted exactly, any change beyond rounding error counts.
    unit = 1e-6 * ours if rest.loglik == np.inf else errors
    decided = np.abs(rest.values - whole.values) > _SHIFT * unit
    factors = np.abs(np.log(rest.values / whole.values))
    decided &= (whole.problem.own_scales != "log") | (factors > np.log(_SCALE_FACTOR))
    return np.asarray(decided | (in_covariate & (errors > _ERROR_FACTOR * ours)))


def _best(target: Target, near: Estimate) -> Estimate:
    """The fit from another's point or, since far rows may have led that astray, from the start."""
    starts = [near.point] if target.objective.convex else [near.point, None]
    found = [estimate(replace(target, warm=start)) for start in starts]
    return min(found, key=lambda each: each.optimum.solution.value)


def _finding(
    fitted: Estimate, rest: Estimate | None, decided: Array, rows: pd.Index, reasons: list[str]
) -> Finding:
    parameters, more = fitted.problem.parameters, len(rows) - _SHOWN
    shown = ", ".join(map(repr, rows[:_SHOWN].tolist())) + f" and {more:,} more" * (more > 0)
    subject, verb, them = (
        (f"Row {shown} is", "It decides", "it")
        if len(rows) == 1
        else (f"Rows {shown} are", "They decide", "them")
    )
    names, change = parameters.named(decided), ""
    if rest is not None:
        errors, ours = standard_errors(rest), standard_errors(replace(fitted, covariance=None))
        # The example is the coefficient that moves most, or a scale if nothing else is decided.
        shifts = np.nan_to_num(np.abs(rest.values - fitted.values) / errors, posinf=1e300)
        first = int(np.lexsort([shifts, fitted.problem.own_scales != "log", decided])[-1])
        without, within = (
            f"{value:.{digits_for(value, error)}g} ± {np.nan_to_num(error):.2g}"
            for value, error in (
                (rest.values[first], errors[first]),
                (fitted.values[first], ours[first]),
            )
        )
        change = f" Without {them}, {parameters.labels[first]!r} is {without}, not {within}."
    return Finding(
        Kind.INFLUENTIAL_ROW,
        names,
        f"{subject} far outside the rest: {'; '.join(reasons[:3])}. {verb} {listing(names)}."
        f"{change} Look for a total, a code for a missing value or a slipped decimal point, and "
        f"correct or remove {them}. If the values are real, transform the column, or report the "
        "fit both ways.",
    )
