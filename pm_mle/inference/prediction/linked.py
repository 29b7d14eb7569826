"""From a family's predictors to what is predicted, on the scale of the link, with its errors."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt

from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array, slices
from pm_mle.core.structured import Matrix, Structured
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family, Predictors
from pm_mle.families.terms import shifted
from pm_mle.inference.latent import at_modes, given_modes, predicted
from pm_mle.inference.wald import delta_errors
from pm_mle.likelihoods.factored import block_length, combined_rows
from pm_mle.model.latent.new_groups import Unseen
from pm_mle.model.lookups import design_of
from pm_mle.model.prediction import Expressions

# From the predictors to one value for each row, or to one for each level.
type Outputs = Callable[[Predictors], list[Array]]

# The step of a central difference, beside a predictor's scale, and the error that it leaves.
_STEP, DIFFERENCE_ERROR = 1e-5, 1e-6
# The least step, beside the predictor's own size.
_LEAST_STEP = 1e-9


def predictor_values(
    estimate: Estimate, family: Family, functions: Sequence[Function], *, fitted: bool
) -> list[Array]:
    """Some predictors, from the first, at the estimate; or their limits if it is separated."""
    point, separation = estimate.unbiased_point, estimate.optimum.separation
    values = [function(point) for function in functions]
    if separation is None:
        return values
    if fitted and family.weights is None:
        limits = np.where(separation.sides == 0, 0, np.copysign(np.inf, separation.sides))
    else:
        limits = np.zeros((len(family.forms), len(values[0])))
        forms = [[np.full(1, a) for a in form] for form in family.forms]
        for place, rows, gradients in gradients_of(estimate, functions[: family.locations], forms):
            limits[place, rows] = separation.limits(gradients[:, separation.columns])
    return shifted(values, dict(enumerate(family.limit_offsets(limits))))


def slopes_of(family: Family, outputs: Outputs, values: Predictors) -> list[list[Array]] | None:
    """By output and predictor, the slope; None if the one output is the first predictor."""
    found = outputs(values)
    if len(found) == 1 and found[0] is values[0]:
        return None
    by_predictor = []
    for j, scale in enumerate(family.scales(values)[: len(values)]):
        # Where a scale has collapsed, a step in proportion to it would be lost in rounding.
        size = np.nan_to_num(np.abs(values[j]), posinf=0)
        step = np.maximum(_STEP * scale, _LEAST_STEP * size)
        up, down = (outputs(shifted(values, {j: s})) for s in (step, -step))
        by_predictor.append(np.subtract(up, down) / (2 * step))
    if family.locations > 1:
        # Moving them all changes nothing, which their differences show only to within rounding.
        by_predictor[0] = -np.sum(by_predictor[1 : family.locations], axis=0)
    return [list(each) for each in zip(*by_predictor, strict=True)]


def gradients_of(
    estimate: Estimate, functions: Sequence[Function], slopes: list[list[Array]] | None
) -> Iterator[tuple[int, slice, Matrix]]:
    """Each output's place, some of its rows, and their gradients in the point."""
    point, everything = estimate.point, slice(None)
    if isinstance(estimate.gradients, Structured):
        designs = [design_of(each, point) for each in functions[: 1 if slopes is None else None]]
        count, length = len(designs[0]), block_length(len(point))
        for place, own in enumerate(slopes or [[np.ones(1)]]):
            pairs = [
                (d, np.broadcast_to(slope, count)) for d, slope in zip(designs, own, strict=True)
            ]
            for rows in slices(count, length):
                yield place, rows, combined_rows([(d[rows], slope[rows]) for d, slope in pairs])
    elif slopes is None:
        yield 0, everything, functions[0].full_jacobian(point)
    else:
        jacobians = [function.jacobian(point) for function in functions]
        for place, own in enumerate(slopes):
            total = np.zeros((len(jacobians[0]), len(point)))
            for function, slope, jacobian in zip(functions, own, jacobians, strict=True):
                total[:, function.columns] += slope[:, None] * jacobian
            yield place, everything, total


def linked(
    estimate: Estimate,
    family: Family,
    functions: Sequence[Function],
    outputs: Outputs,
    *,
    fitted: bool,
    errors: bool = True,
) -> tuple[Array, Array]:
    """By output and row, the value or its limit, and on request its standard error.

    A value that the fit does not determine is NaN.
    """
    values = predictor_values(estimate, family, functions, fitted=fitted)
    found, information, optimum = np.array(outputs(values)), estimate.information, estimate.optimum
    fitted = fitted and every_row_counts(estimate)
    spread, settled = np.full(found.shape, np.nan), fitted and not optimum.approach
    if information is None or (not errors and (settled or information.regular)):
        return found, spread
    slopes = slopes_of(family, outputs, values)
    tolerance = 0.0 if slopes is None else DIFFERENCE_ERROR
    known = np.ones(found.shape, dtype=bool)
    for place, rows, gradients in gradients_of(estimate, functions, slopes):
        spread[place, rows] = delta_errors(estimate, gradients, tolerance)
        if not settled and optimum.separation is None:
            known[place, rows] = estimate.determines(gradients, tolerance)
    if optimum.approach:
        earlier = np.array(outputs([function(optimum.approach[-1]) for function in functions]))
        known = _has_limit(estimate, family, earlier, found) | np.isinf(found) | ~np.isnan(spread)
    return np.where(known, found, np.nan), spread


def every_row_counts(estimate: Estimate) -> bool:
    """False if a row has a weight of zero, so that the fit may not determine its prediction."""
    weights = estimate.problem.observations.weights
    return weights is None or bool(weights.values.all())


def _has_limit(estimate: Estimate, family: Family, earlier: Array, last: Array) -> Array:
    """Which rows' means have stopped changing on the way to a runaway's limit."""
    if family.link is not None:
        earlier, last = family.link.probability(earlier), family.link.probability(last)
    observed = np.concatenate([*map(np.ravel, estimate.problem.observations.responses.values())])
    size = 1 if family.predicts_probabilities else observed.std() + np.abs(last)
    return np.asarray(np.abs(earlier - last) <= 1e-4 * size)


def linked_with_effects(
    estimate: Estimate,
    family: Family,
    functions: Sequence[Function],
    outputs: Outputs,
    unseen: list[Unseen],
) -> tuple[Array, Array]:
    """As `linked`, for functions of the point and the random effects."""
    values = [at_modes(estimate, function, unseen) for function in functions]
    if (slopes := slopes_of(family, outputs, values)) is None:
        found, errors = predicted(estimate, functions[0], unseen)
        return found[None], errors[None]
    # An output has the error of its linear approximation in the predictors.
    first, (shape,) = functions[0], functions[0].shapes
    results = []
    for output, own in zip(outputs(values), slopes, strict=True):
        pairs = zip(own, functions, strict=True)
        graph = pt.add(0.0, *(slope.reshape(shape) * f.outputs[0] for slope, f in pairs))
        linear, errors = predicted(
            estimate, Function(first.inputs, [graph], first.data, [shape]), unseen
        )
        results.append((np.where(np.isnan(linear), np.nan, output), errors))
    return np.array([value for value, _ in results]), np.array([error for _, error in results])


def unlinked(family: Family, values: Array) -> Array:
    """Means from the scale of the link.

    They are NaN where a log or identity link leaves [0, 1], as it can beyond the fitted rows.
    """
    if family.link is None:
        return values
    means = family.link.probability(values)
    if not family.predicts_probabilities:
        return means
    return np.where(np.abs(means - 0.5) <= 0.5 + 1e-9, means.clip(0, 1), np.nan)


def fitted_means(estimate: Estimate) -> Array:
    """Each fitted row's mean or chance of success; for levels, their chances along a first axis."""
    estimate = given_modes(estimate)
    parts = Expressions(estimate.problem)
    family, functions = parts.family, parts.on_rows(parts.of_means).functions
    with np.errstate(all="ignore"):
        values, _ = linked(
            estimate, family, functions, family.linked_means, fitted=True, errors=False
        )
        means = unlinked(family, values)
    return means if family.has_levels else means[0]


def fitted_family(estimate: Estimate) -> tuple[Family, list[Array]] | None:
    """The fitted rows' family and its predictors; None if no family was written for them."""
    observations = estimate.problem.observations
    if (family := observations.family) is None:
        return None
    return family, predictor_values(estimate, family, observations.predictors, fitted=True)
