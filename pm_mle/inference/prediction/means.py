"""Predictions, with intervals for their means or for new observations."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd

from pm_mle.autodiff.batches import at_rows
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family, Predictors
from pm_mle.families.expectation import uncensored
from pm_mle.inference.latent import at_drawn_effects, at_modes, marginal_of, predicted
from pm_mle.inference.prediction.linked import (
    Outputs,
    linked,
    linked_with_effects,
    predictor_values,
    unlinked,
)
from pm_mle.inference.prediction.population import at_zero, balanced_scores
from pm_mle.inference.units import independent_effects
from pm_mle.inference.wald import delta_degrees, quantiles, require_probability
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
_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


def predict(
    estimate: Estimate,
    data: TableLike | None,
    scale: str,
    interval: str | None,
    ci_prob: float,
    quantile: float | None = None,
    replicates: float = 1,
    random_effects: bool = True,
) -> pd.DataFrame:
    """Each row's mean, predictor or quantile; NaN where the fit does not determine it.

    A prediction interval is for the mean of ``replicates`` new observations.
    """
    require_choice("scale", scale, ["response", "link"])
    require_probability(ci_prob)
    if not isinstance(random_effects, bool | np.bool_):
        raise ArgumentError(f"random_effects must be True or False, not {random_effects!r}.")
    if interval is not None:
        require_choice("interval", interval, ["confidence", "prediction"])
    if data is None:
        estimate.problem.require_rows_in_memory("Without a table of new rows, predict")
    estimate = estimate.on_sample
    parts = Expressions(estimate.problem, with_effects=True, with_groups=random_effects)
    family, outputs, graphs = parts.family, parts.family.linked_means, parts.of_means
    if quantile is not None:
        _require_quantile(family, quantile, scale, interval)
        own = estimate.problem.row_model.family is not None
        graphs = parts.predictors if own else [parts.quantile(quantile)]
        outputs = partial(_linked_quantiles, family, quantile) if own else outputs
    elif scale == "link":
        outputs, graphs = family.linked_locations, parts.predictors[: family.locations]
    if interval == "prediction":
        _require_new_observations(parts, scale)
    further = [*parts.predictors[len(graphs) :], *parts.trials] if interval == "prediction" else []
    rows = parts.on_rows([*graphs, *further], data)
    levels = parts.levels or ()
    count = 1 if not levels or (scale == "link" and family.ordered) else len(levels)
    table = np.full((4 if interval else 2, count, len(rows.kept)), np.nan)
    if rows.functions:
        with np.errstate(all="ignore"):
            if random_effects or estimate.problem.hierarchy is None:
                values, errors = on_link_scale(
                    estimate, family, rows, outputs, len(graphs), data is None
                )
            else:
                held = at_zero(estimate, rows.functions[: len(graphs)])
                values, errors = linked(estimate, family, held, outputs, fitted=False)
            # The quantile of a count moves in steps, so its slope says nothing.
            stepped = quantile is not None and _is_discrete(estimate, family)
            errors = np.where(stepped | ~np.isfinite(values), np.nan, errors)
            on_link = scale == "link" and not parts.f_is_the_mean
            critical = quantiles(estimate, ci_prob, _degrees(estimate, rows))
            found = confidence_rows(family, values, errors, critical, on_link)
            if stepped:
                found[0] = np.rint(found[0])
            if on_link and family.link is not None and estimate.optimum.approach:
                # A mean that tends to the edge of its range has a predictor that runs away.
                found[0, np.isnan(found[1]) & (family.link.slope(found[0]) < 1e-4)] *= np.inf
            if interval == "prediction":
                ends = _new_observations(
                    estimate, parts, rows, data, errors[0], ci_prob, replicates
                )
                if estimate.changes is not None:
                    # Those ends are by z.
                    stretch = critical / quantiles(estimate, ci_prob)
                    ends = list(found[0, 0] + (ends - found[0, 0]) * stretch)
                found[2:, 0] = np.where(np.isnan(found[1, 0]), np.nan, ends)
        table[:, :, rows.kept] = found[: len(table)]
    if count == 1:
        return pd.DataFrame(table[:, 0].T, rows.index, _COLUMNS[: len(table)])
    if interval is None:
        return pd.DataFrame(table[0].T, rows.index, levels)
    columns = pd.MultiIndex.from_product([_COLUMNS, levels])
    return pd.DataFrame(table.reshape(len(columns), -1).T, rows.index, columns)


def _degrees(estimate: Estimate, rows: OnRows) -> Array | None:
    """For a linear mixed model, a row of a new group has the degrees of freedom of its mean.

    A fitted group's own rows say most about it, so its intervals keep z.
    """
    if estimate.changes is None or not rows.unseen:
        return None
    (mean,) = at_zero(estimate, rows.functions[:1])
    df = delta_degrees(estimate, mean.full_jacobian(estimate.point))
    assert df is not None
    new = np.any([np.repeat(e.rows.ravel(), len(df) // e.rows.size) for e in rows.unseen], axis=0)
    return np.where(new & ~np.isnan(df), df, np.inf)


def on_link_scale(
    estimate: Estimate, family: Family, rows: OnRows, outputs: Outputs, count: int, fitted: bool
) -> tuple[Array, Array]:
    """Some outputs of the first ``count`` functions, and their errors, by output and row."""
    functions = rows.functions[:count]
    if estimate.problem.hierarchy is None:
        return linked(estimate, family, functions, outputs, fitted=fitted)
    return linked_with_effects(estimate, family, functions, outputs, rows.unseen)


def confidence_rows(
    family: Family, values: Array, errors: Array, critical: Array | float, on_link: bool = False
) -> Array:
    """Estimates, errors and ends along a new first axis. Intervals are symmetric on the link's."""
    ends, link = np.array([values - critical * errors, values + critical * errors]), family.link
    if link is None or on_link:
        return np.array([values, errors, *ends])
    means, ends = unlinked(family, values), link.probability(ends)
    ends = ends.clip(0, 1) if family.predicts_probabilities else ends
    return np.where(np.isnan(means), np.nan, [means, errors * link.slope(values), *ends])


def _is_discrete(estimate: Estimate, family: Family) -> bool:
    (observed,) = estimate.problem.roles.observed
    return family.discrete or "float" not in uncensored(observed).dtype


def _require_quantile(family: Family, level: object, scale: str, interval: str | None) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ArgumentError(f"quantile must lie between 0 and 1, as 0.5 does, not {level!r}.")
    if family.has_levels or family.counts is not None:
        raise ArgumentError(
            "This response is one of a few outcomes, and predict gives the probability of each. "
            "Leave out quantile=."
        )
    if scale == "link" or interval == "prediction":
        raise ArgumentError('quantile= goes with scale="response" and interval="confidence".')


def _linked_quantiles(family: Family, level: float, predictors: Predictors) -> list[Array]:
    # SciPy gives NaN for a scale of zero or infinity, where the limit is plain.
    own = family.law(predictors).ppf(level)
    found = own if family.link is None else family.link.inverse(own)
    return [np.where(np.isinf(predictors[0]), predictors[0], found)]


def _require_new_observations(parts: Expressions, scale: str) -> None:
    if parts.family.has_levels:
        raise ArgumentError(
            "A new response is one of some levels, which no interval describes. The predicted "
            'probabilities are its distribution, and interval="confidence" gives their errors.'
        )
    if scale == "link" and parts.link is not None:
        raise ArgumentError('A prediction interval is for the response. Use scale="response".')


def _new_observations(
    estimate: Estimate,
    parts: Expressions,
    rows: OnRows,
    data: TableLike | None,
    errors: Array,
    ci_prob: float,
    replicates: float,
) -> list[Array]:
    """The ends of an interval for a new observation in each row, before any censoring."""
    model, levels = estimate.problem.row_model, np.array([1 - ci_prob, 1 + ci_prob]) / 2
    if model.match is None:
        return _simulated_ends(estimate, *parts.sampler(data), len(errors), levels)
    functions = rows.functions[: len(parts.predictors)]
    if estimate.problem.hierarchy is None:
        values = predictor_values(estimate, parts.family, rows.functions, fitted=data is None)
    else:
        values = [at_modes(estimate, function, rows.unseen) for function in rows.functions]
    known = {"trials": values.pop()} if parts.trials else {}
    family = model.match.family(np.zeros(len(errors)), **known)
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
