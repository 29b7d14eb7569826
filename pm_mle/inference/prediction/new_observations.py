"""The ends of intervals for new observations."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pm_mle.autodiff.batches import at_rows
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
from pm_mle.inference.latent import at_drawn_effects, at_modes, marginal_of, predicted
from pm_mle.inference.posterior.predictors import Drawn
from pm_mle.inference.prediction.linked import (
    predictor_values,
)
from pm_mle.inference.prediction.population import balanced_scores
from pm_mle.inference.units import independent_effects
from pm_mle.likelihoods.marginal import Affine
from pm_mle.model.distributions import Sampler
from pm_mle.model.latent.new_groups import Unseen
from pm_mle.model.prediction import Expressions, OnRows
from pm_mle.tables.table import TableLike

_SIMULATIONS = 4000
_MAX_SIMULATED = 200_000_000
# A family's distribution is averaged over so many pairs of points, for so many rows at a time.
_PAIRS, _BATCH_ROWS = 128, 4000
# With random effects: the pairs of points, and the draws of the effects over all the points.
_FEW_PAIRS, _EFFECT_DRAWS = 32, 512
# With so many groups their scales are as good as known, and f has a normal error. Its grid has to
# be fine, since that error may be far wider than a response's own noise.
_MANY_GROUPS, _GRID = 200, np.linspace(-4.5, 4.5, 91)


def new_observations(
    estimate: Estimate,
    parts: Expressions,
    rows: OnRows,
    data: TableLike | None,
    errors: Array,
    ci_prob: float,
    replicates: float,
) -> list[Array]:
    """The ends of an interval for a new observation in each row, before any censoring."""
    levels = np.array([1 - ci_prob, 1 + ci_prob]) / 2
    if parts.match is None:
        return _simulated_ends(estimate, *parts.sampler(data), len(errors), levels)
    functions = rows.functions[: len(parts.predictors)]
    if estimate.problem.hierarchy is None:
        values = predictor_values(estimate, parts.family, rows.functions, fitted=data is None)
    else:
        values = [at_modes(estimate, function, rows.unseen) for function in rows.functions]
    family = _family(parts, len(errors), values.pop() if parts.trials else None)
    if replicates != 1 and not family.least_squares:
        raise ArgumentError(
            "Only Gaussian replicates have a mean of their own family. Pass replicates=1 for "
            "single readings, or replicates=None for a mean that is known."
        )

    def of_replicates(predictors: list[Array]) -> list[Array]:
        if replicates == 1:
            return predictors
        return [predictors[0], predictors[1] / np.sqrt(replicates)]

    if estimate.spread is None:
        return [np.full(len(errors), np.nan)] * 2
    if (marginal := marginal_of(estimate)) is not None:
        slots, exact = marginal.conditional.slots, marginal.conditional.exact
        settled = not slots.prior.is_standard or np.bincount(slots.colours).min() >= _MANY_GROUPS
        if not (isinstance(marginal.conditional, Affine) and (exact or settled)):
            draws = _with_effects(
                estimate, lambda both: np.array([f(both) for f in functions]), rows.unseen
            )
            by_predictor = np.reshape(draws, (-1, len(functions), len(errors))).swapaxes(0, 1)
            return _averaged_ends(family, of_replicates(list(by_predictor)), levels)
        errors = predicted(estimate, functions[0], rows.unseen)[1]
        if not exact:
            grid = np.broadcast_arrays(values[0] + np.outer(_GRID, errors), *values[1:])
            return _averaged_ends(family, list(grid), levels, np.exp(-(_GRID**2) / 2))
    elif not family.scoring and any(len(function.columns) for function in functions[1:]):
        points = _points(estimate, balanced_scores(estimate.spread.shape[1], _PAIRS))
        if len(points) < _PAIRS / 2:
            return [np.full(len(errors), np.nan)] * 2
        return _averaged_ends(family, [at_rows(f, points) for f in functions], levels)
    df = estimate.df if estimate.dispersion else np.nan
    return family.prediction_interval(of_replicates(values), errors, levels, df)


def _family(parts: Expressions, rows: int, trials: Array | None) -> Family:
    match = parts.match
    assert match is not None
    return match.family(np.zeros(rows), **({} if trials is None else {"trials": trials}))


def predictive_ends(
    parts: Expressions, drawn: Drawn, data: TableLike | None, ci_prob: float
) -> Array:
    """The same ends under a posterior, for the rows that some of its draws are for."""
    levels = np.array([1 - ci_prob, 1 + ci_prob]) / 2
    if parts.match is None:
        sampler, rng = parts.sampler(data, drawn.changed)[0], np.random.default_rng(0)
        draws = [sampler(point, rng)[0][drawn.rows] for point in drawn.points]
        return np.asarray(np.quantile(draws, levels, axis=0, method="inverted_cdf"))
    functions = parts.on_rows(drawn.changed([*parts.predictors, *parts.trials]), data).functions
    ends = []
    for some, values in drawn.blocks(functions):
        family = _family(parts, len(some), values.pop()[0] if parts.trials else None)
        ends.append(_averaged_ends(family, values, levels))
    return np.hstack(ends)


def _points(estimate: Estimate, scores: Array) -> Array:
    """The points of the estimate's normal law that have some standard scores, if within bounds."""
    assert estimate.spread is not None
    points = estimate.point + scores @ estimate.spread.T
    return np.asarray(points[(estimate.problem.coordinates.box.clip(points) == points).all(axis=1)])


def _with_effects(
    estimate: Estimate,
    function: Callable[[Array], Array],
    unseen: list[Unseen],
    count: int = _EFFECT_DRAWS,
) -> list[Array]:
    """A function at about so many draws of the point, from its normal law, and of the effects."""
    problem, spread = estimate.problem, estimate.spread
    assert spread is not None
    assert problem.hierarchy is not None
    colours = len(independent_effects(problem).conditional.slots.index)
    pairs = _FEW_PAIRS if spread.shape[1] <= _FEW_PAIRS else _PAIRS
    points = estimate.point + balanced_scores(spread.shape[1], pairs) @ spread.T
    inside = problem.coordinates.box.clip(points)
    # A scale of zero or a correlation of ±1 is a model like any other. Other bounds may not be.
    kept = ((inside == points) | problem.hierarchy.spreading).all(axis=1)
    scores = balanced_scores(colours, count // 2).reshape(2, len(points), -1, colours)
    return [*at_drawn_effects(estimate, function, inside[kept], np.hstack([*scores])[kept], unseen)]


def _averaged_ends(
    family: Family, values: list[Array], levels: Array, weights: Array | None = None
) -> list[Array]:
    """Quantiles of the response's distribution, averaged over draws (rows) of its predictors."""
    ends = np.full((len(levels), len(family.response)), np.nan)
    weights = np.ones(len(values[0])) if weights is None else weights
    for start in range(0, ends.shape[1], _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        own, some = family.take(rows), [each[:, rows] for each in values]
        # SciPy gives NaN where there is no distribution, as at a negative shape.
        invalid = np.isnan(own.law(some).cdf(np.zeros(1)))
        # A row that the fit does not determine must not spoil the others.
        valid = ~invalid[:, ~invalid.all(axis=0)].any(axis=1)
        if valid.sum() >= _PAIRS / 2:
            some, shares = [each[valid] for each in some], weights[valid] / weights[valid].sum()
            ends[:, rows] = [own.mixture_quantile(some, shares, level) for level in levels]
    # A binomial's predictions are proportions.
    return list(ends if family.counts is None else ends / family.counts)


def _simulated_ends(
    estimate: Estimate, sampler: Sampler, unseen: list[Unseen], rows: int, levels: Array
) -> list[Array]:
    """Quantiles of new observations, each drawn at parameters from the estimate's normal law."""
    if estimate.spread is None:
        return [np.full(rows, np.nan)] * 2
    if rows * _SIMULATIONS > _MAX_SIMULATED:
        raise ArgumentError(
            "This model's prediction intervals are simulated, for at most "
            f"{_MAX_SIMULATED // _SIMULATIONS:,} rows at a time. Pass the rows in parts."
        )
    rng = np.random.default_rng(0)

    def draw(point: Array) -> Array:
        # The point may lie outside the distribution's range, if no prior bounds the parameter.
        with suppress(ValueError):
            return sampler(point, rng)[0]
        return np.full(rows, np.nan)

    if estimate.problem.hierarchy is None:
        scores = rng.normal(size=(_SIMULATIONS, estimate.spread.shape[1]))
        draws = [*map(draw, _points(estimate, scores))]
    else:
        draws = _with_effects(estimate, draw, unseen, 8 * _EFFECT_DRAWS)
    draws = [each for each in draws if not np.isnan(each).all()]
    if len(draws) < _SIMULATIONS / 4:
        return [np.full(rows, np.nan)] * 2
    return list(np.quantile(draws, levels, axis=0, method="inverted_cdf"))
