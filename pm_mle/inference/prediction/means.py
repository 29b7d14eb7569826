"""Predictions, with intervals for their means or for new observations."""

from contextlib import suppress
from functools import partial
from numbers import Real

import numpy as np
import pandas as pd
from scipy import special
from scipy.stats import qmc

from pm_mle.autodiff.batches import at_rows
from pm_mle.autodiff.expressions import reached
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family, Predictors
from pm_mle.families.expectation import uncensored
from pm_mle.inference.latent import at_modes
from pm_mle.inference.prediction.linked import (
    Outputs,
    linked,
    linked_with_effects,
    predictor_values,
    unlinked,
)
from pm_mle.inference.wald import quantile as critical_value
from pm_mle.inference.wald import require_probability
from pm_mle.model.distributions import Sampler
from pm_mle.model.prediction import Expressions, OnRows
from pm_mle.tables.table import TableLike

_SIMULATIONS = 4000
_MAX_SIMULATED = 200_000_000
# A family's distribution is averaged over so many pairs of points, for so many rows at a time.
_PAIRS, _BATCH_ROWS = 128, 4000
_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


def predict(
    estimate: Estimate,
    data: TableLike | None,
    scale: str,
    interval: str | None,
    ci_prob: float,
    quantile: float | None = None,
    replicates: float = 1,
) -> pd.DataFrame:
    """Each row's mean, predictor or quantile; NaN where the fit does not determine it.

    A prediction interval is for the mean of ``replicates`` new observations.
    """
    require_choice("scale", scale, ["response", "link"])
    require_probability(ci_prob)
    if interval is not None:
        require_choice("interval", interval, ["confidence", "prediction"])
    if data is None:
        estimate.problem.require_rows_in_memory("Without a table of new rows, predict")
    estimate = estimate.on_sample
    parts = Expressions(estimate.problem, with_effects=True)
    family, outputs, graphs = parts.family, parts.family.linked_means, parts.of_means
    if quantile is not None:
        _require_quantile(family, quantile, scale, interval)
        own = estimate.problem.row_model.family is not None
        graphs = parts.predictors if own else [parts.quantile(quantile)]
        outputs = partial(_linked_quantiles, family, quantile) if own else outputs
    elif scale == "link":
        outputs, graphs = family.linked_locations, parts.predictors[: family.locations]
    if interval == "prediction":
        _require_new_observations(estimate, parts, scale)
    further = [*parts.predictors[len(graphs) :], *parts.trials] if interval == "prediction" else []
    rows = parts.on_rows([*graphs, *further], data)
    levels = parts.levels or ()
    count = 1 if not levels or (scale == "link" and family.ordered) else len(levels)
    table = np.full((4 if interval else 2, count, len(rows.kept)), np.nan)
    if rows.functions:
        with np.errstate(all="ignore"):
            values, errors = on_link_scale(
                estimate, family, rows, outputs, len(graphs), data is None
            )
            # The quantile of a count moves in steps, so its slope says nothing.
            stepped = quantile is not None and _is_discrete(estimate, family)
            errors = np.where(stepped | ~np.isfinite(values), np.nan, errors)
            on_link = scale == "link" and not parts.f_is_the_mean
            found = confidence_rows(
                family, values, errors, critical_value(estimate, ci_prob), on_link
            )
            if stepped:
                found[0] = np.rint(found[0])
            if on_link and family.link is not None and estimate.optimum.approach:
                # A mean that tends to the edge of its range has a predictor that runs away.
                found[0, np.isnan(found[1]) & (family.link.slope(found[0]) < 1e-4)] *= np.inf
            if interval == "prediction":
                ends = _new_observations(
                    estimate, parts, rows, data, errors[0], ci_prob, replicates
                )
                found[2:, 0] = np.where(np.isnan(found[1, 0]), np.nan, ends)
        table[:, :, rows.kept] = found[: len(table)]
    if count == 1:
        return pd.DataFrame(table[:, 0].T, rows.index, _COLUMNS[: len(table)])
    if interval is None:
        return pd.DataFrame(table[0].T, rows.index, levels)
    columns = pd.MultiIndex.from_product([_COLUMNS, levels])
    return pd.DataFrame(table.reshape(len(columns), -1).T, rows.index, columns)


def on_link_scale(
    estimate: Estimate, family: Family, rows: OnRows, outputs: Outputs, count: int, fitted: bool
) -> tuple[Array, Array]:
    """Some outputs of the first ``count`` functions, and their errors, by output and row."""
    functions = rows.functions[:count]
    if estimate.problem.hierarchy is None:
        return linked(estimate, family, functions, outputs, fitted=fitted)
    return linked_with_effects(estimate, family, functions, outputs, rows.unseen)


def confidence_rows(
    family: Family, values: Array, errors: Array, critical: float, on_link: bool = False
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
    quantiles = family.law(predictors).ppf(level)
    found = quantiles if family.link is None else family.link.inverse(quantiles)
    return [np.where(np.isinf(predictors[0]), predictors[0], found)]


def _require_new_observations(estimate: Estimate, parts: Expressions, scale: str) -> None:
    hierarchy = estimate.problem.hierarchy
    if parts.family.has_levels:
        raise ArgumentError(
            "A new response is one of some levels, which no interval describes. The predicted "
            'probabilities are its distribution, and interval="confidence" gives their errors.'
        )
    if hierarchy is not None:
        others = [output for function in hierarchy.predictors[1:] for output in function.outputs]
        if not hierarchy.predictors or reached(others, hierarchy.standardised.effects.variables):
            raise ModelError(
                "With latent variables, prediction intervals are for the families of "
                'mle.regression, with random effects in f alone. Use interval="confidence", or '
                "sample the posterior and use pm.sample_posterior_predictive."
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
        return _simulated_ends(estimate, parts.sampler(data), len(errors), levels)
    functions = rows.functions[: len(parts.predictors)]
    if estimate.problem.hierarchy is None:
        values = predictor_values(estimate, parts.family, rows.functions, fitted=data is None)
    else:
        values = [at_modes(estimate, function, rows.unseen) for function in rows.functions]
    known = {"trials": values.pop()} if parts.trials else {}
    family = model.match.family(np.zeros(len(errors)), **known)
    if replicates != 1:
        if not family.least_squares:
            raise ArgumentError(
                "Only Gaussian replicates have a mean of their own family. Pass replicates=1 for "
                "single readings, or replicates=None for a mean that is known."
            )
        values[1] = values[1] / np.sqrt(replicates)
    shapes_vary = any(len(function.columns) for function in functions[1:])
    if shapes_vary and not (family.scoring or estimate.problem.hierarchy):
        return _averaged_ends(estimate, family, functions, levels)
    df = estimate.df if estimate.dispersion else np.nan
    return family.prediction_interval(values, errors, levels, df)


def _points(estimate: Estimate, scores: Array) -> Array:
    """The points of the estimate's normal law that have some standard scores, if within bounds."""
    assert estimate.spread is not None
    points = estimate.point + scores @ estimate.spread.T
    return np.asarray(points[(estimate.problem.coordinates.box.clip(points) == points).all(axis=1)])


def _balanced_scores(size: int) -> Array:
    """Evenly spread normal scores, in opposite pairs and with a covariance of one."""
    scores = special.ndtri(qmc.Sobol(size, rng=0).random(_PAIRS).clip(1e-9))
    left, _, right = np.linalg.svd(scores, full_matrices=False)
    scores = left @ right * np.sqrt(max(_PAIRS, size))
    return np.vstack([scores, -scores])


def _averaged_ends(
    estimate: Estimate, family: Family, functions: list[Function], levels: Array
) -> list[Array]:
    """Quantiles of the response's distribution, averaged over the estimate's normal law."""
    ends = np.full((len(levels), len(family.response)), np.nan)
    if estimate.spread is None:
        return list(ends)
    points = _points(estimate, _balanced_scores(estimate.spread.shape[1]))
    if len(points) < _PAIRS / 2:
        return list(ends)
    values = [at_rows(function, points) for function in functions]
    for start in range(0, ends.shape[1], _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        own, some = family.take(rows), [each[:, rows] for each in values]
        # SciPy gives NaN where there is no distribution, as at a negative shape.
        valid = ~np.isnan(own.law(some).cdf(np.zeros(1))).any(axis=1)
        if (count := valid.sum()) >= _PAIRS / 2:
            some, shares = [each[valid] for each in some], np.full(count, 1 / count)
            ends[:, rows] = [own.mixture_quantile(some, shares, level) for level in levels]
    return list(ends)


def _simulated_ends(estimate: Estimate, sampler: Sampler, rows: int, levels: Array) -> list[Array]:
    """Quantiles of new observations, each drawn at parameters from the estimate's normal law."""
    if estimate.spread is None:
        return [np.full(rows, np.nan)] * 2
    if rows * _SIMULATIONS > _MAX_SIMULATED:
        raise ArgumentError(
            "This model's prediction intervals are simulated, for at most "
            f"{_MAX_SIMULATED // _SIMULATIONS:,} rows at a time. Pass the rows in parts."
        )
    draws, rng = [], np.random.default_rng(0)
    for point in _points(estimate, rng.normal(size=(_SIMULATIONS, estimate.spread.shape[1]))):
        # The point may lie outside the distribution's range, if no prior bounds the parameter.
        with suppress(ValueError):
            draws.append(sampler(point, rng)[0])
    if len(draws) < _SIMULATIONS / 4:
        return [np.full(rows, np.nan)] * 2
    return list(np.quantile(draws, levels, axis=0, method="inverted_cdf"))
