"""Predictions, with intervals for their means or for new observations."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from pm_mle.autodiff.expressions import reached
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.links import Link
from pm_mle.inference.latent import given_modes, predicted, with_modes
from pm_mle.inference.wald import delta_errors, quantile, require_probability
from pm_mle.likelihoods.families import Binomial
from pm_mle.model.latent.marginal import Hierarchy
from pm_mle.model.prediction import Expressions

_SIMULATIONS = 4000
_MAX_SIMULATED = 200_000_000


def predict(
    estimate: Estimate, data: Any, scale: str, interval: str | None, ci_prob: float
) -> pd.DataFrame:
    """The mean of each row, or its predictor; NaN where the fit does not determine it."""
    require_choice("scale", scale, ["response", "link"])
    require_probability(ci_prob)
    if interval is not None:
        require_choice("interval", interval, ["confidence", "prediction"])
    if data is None:
        estimate.problem.require_rows_in_memory("Without a table of new rows, predict")
    estimate = estimate.on_sample
    parts, hierarchy = Expressions(estimate.problem, with_effects=True), estimate.problem.hierarchy
    if interval == "prediction" and hierarchy is not None:
        _require_plain_noise(hierarchy)
    if interval == "prediction" and scale == "link" and parts.link is not None:
        raise ArgumentError('A prediction interval is for the response. Use scale="response".')
    rows = parts.on_rows(
        [parts.predictor, *(parts.noise if interval == "prediction" else ())], data
    )
    columns = ["estimate", "std_error", "conf_low", "conf_high"][: 4 if interval else 2]
    table = np.full((len(rows.kept), len(columns)), np.nan)
    if rows.functions:
        with np.errstate(all="ignore"):
            values, errors = (
                predictor_values(estimate, rows.functions[0], fitted=data is None, errors=True)
                if hierarchy is None
                else predicted(estimate, rows.functions[0], rows.unseen)
            )
            found = confidence_rows(parts, values, errors, quantile(estimate, ci_prob), scale)
            if scale == "link" and parts.link is not None and estimate.optimum.approach:
                # A mean that tends to the edge of its range has a predictor that runs away.
                running = np.isnan(found[1]) & (parts.link.slope(found[0]) < 1e-4)
                found[0, running] *= np.inf
            if interval == "prediction":
                noise = [function(with_modes(estimate)) for function in rows.functions[1:]]
                ends = _new_observations(estimate, parts, data, values, errors, noise, ci_prob)
                found[2:] = np.where(np.isnan(found[1]), np.nan, ends)
        table[rows.kept] = found[: len(columns)].T
    return pd.DataFrame(table, rows.index, columns)


def _require_plain_noise(hierarchy: Hierarchy) -> None:
    sigma = [output for function in hierarchy.predictors[1:] for output in function.outputs]
    if not hierarchy.predictors or reached(sigma, hierarchy.standardised.effects.variables):
        raise ModelError(
            "With latent variables, prediction intervals are for Gaussian and binomial rows whose "
            'σ has no random effect. Use interval="confidence", or sample the posterior and use '
            "pm.sample_posterior_predictive."
        )


def confidence_rows(
    parts: Expressions, values: Array, errors: Array, critical: float, scale: str
) -> Array:
    """Rows of estimates, errors and ends. Intervals are symmetric on the scale of the link."""
    link, eta = parts.link, values
    if link is not None and not parts.is_binary:
        eta = link.inverse(values)
        errors = errors / link.slope(eta)
    ends = eta + np.outer([-critical, critical], errors)
    if link is None or scale == "link":
        return np.vstack([eta, errors, ends])
    means, ends = probabilities(link, eta) if parts.is_binary else values, link.probability(ends)
    found = np.vstack(
        [means, errors * link.slope(eta), ends.clip(0, 1) if parts.is_binary else ends]
    )
    return np.where(np.isnan(means), np.nan, found)


def _new_observations(
    estimate: Estimate,
    parts: Expressions,
    data: Any,
    values: Array,
    errors: Array,
    noise: list[Array],
    ci_prob: float,
) -> list[Array]:
    """The ends of an interval for a new observation in each row."""
    if estimate.problem.observations.regression is None and estimate.problem.hierarchy is None:
        return _simulated_ends(estimate, parts, data, len(values), ci_prob)
    if parts.link is not None:
        return _binomial_ends(
            parts.link, values, errors, noise[0] if noise else np.ones_like(values), ci_prob
        )
    margin = quantile(estimate, ci_prob) * np.hypot(errors, noise[0])
    return [values - margin, values + margin]


def probabilities(link: Link, eta: Array) -> Array:
    """NaN where a log or identity link leaves [0, 1], as it can beyond the fitted rows."""
    values = link.probability(eta)
    return np.where(np.abs(values - 0.5) <= 0.5 + 1e-9, values.clip(0, 1), np.nan)


def fitted_means(estimate: Estimate) -> Array:
    """The mean, or the probability of a success, of each fitted row."""
    estimate = given_modes(estimate)
    parts = Expressions(estimate.problem)
    (function,) = parts.on_rows([parts.predictor]).functions
    values, _ = predictor_values(estimate, function, fitted=True)
    return probabilities(parts.link, values) if parts.link and parts.is_binary else values


def predictor_values(
    estimate: Estimate, function: Function, *, fitted: bool, errors: bool = False
) -> tuple[Array, Array]:
    """A predictor's values, or their limits, and on request their standard errors."""
    values, separation = function(estimate.point), estimate.optimum.separation
    spread = np.full(len(values), np.nan)
    if separation is not None and fitted:
        values = np.where(separation.sides == 0, values, np.copysign(np.inf, separation.sides))
    settled = fitted and not estimate.optimum.approach
    if estimate.information is None or (not errors and (settled or estimate.information.regular)):
        return values, spread
    gradients = function.full_jacobian(estimate.point)
    spread = delta_errors(estimate, gradients)
    if settled:
        return values, spread
    if estimate.optimum.approach:
        return np.where(_has_limit(estimate, function) | ~np.isnan(spread), values, np.nan), spread
    if separation is not None:
        return values + separation.limits(gradients[:, estimate.separated_columns]), spread
    return np.where(estimate.determines(gradients), values, np.nan), spread


def _has_limit(estimate: Estimate, function: Function) -> Array:
    """Which rows' means have stopped changing on the way to a runaway's limit."""
    regression = estimate.problem.observations.regression
    earlier, last = function(estimate.optimum.approach[-1]), function(estimate.point)
    if regression is not None and isinstance(regression.family, Binomial):
        probability = regression.family.link.probability
        return np.asarray(np.abs(probability(earlier) - probability(last)) < 1e-4)
    (observed,) = estimate.problem.observations.responses.values()
    return np.asarray(np.abs(earlier - last) <= 1e-4 * (observed.std() + np.abs(last)))


def _binomial_ends(
    link: Link, eta: Array, errors: Array, trials: Array, ci_prob: float
) -> list[Array]:
    """Quantiles of a new proportion of successes, averaged over the uncertain predictor."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    chances = np.nan_to_num(link.probability(eta + np.outer(nodes, errors)).clip(0, 1))
    ends = []
    for level in ((1 - ci_prob) / 2, (1 + ci_prob) / 2):
        low, high = np.zeros_like(trials), trials
        while (low < high).any():
            middle = (low + high) // 2
            enough = (
                weights @ scipy.stats.binom.cdf(middle, trials, chances) >= level * weights.sum()
            )
            low, high = (
                np.where(enough, low, np.minimum(middle + 1, high)),
                np.where(enough, middle, high),
            )
        ends.append(low / trials)
    return ends


def _simulated_ends(
    estimate: Estimate, parts: Expressions, data: Any, rows: int, ci_prob: float
) -> list[Array]:
    """Quantiles of new observations, each drawn at parameters from the estimate's normal law."""
    if estimate.spread is None:
        return [np.full(rows, np.nan)] * 2
    if rows * _SIMULATIONS > _MAX_SIMULATED:
        raise ArgumentError(
            "This model's prediction intervals are simulated, for at most "
            f"{_MAX_SIMULATED // _SIMULATIONS:,} rows at a time. Pass the rows in parts."
        )
    sampler, box, rng = (
        parts.sampler(data),
        estimate.problem.coordinates.box,
        np.random.default_rng(0),
    )
    shifts = rng.normal(size=(_SIMULATIONS, estimate.spread.shape[1])) @ estimate.spread.T
    points = estimate.point + shifts
    allowed = (box.clip(points) == points).all(axis=1)
    draws = []
    for point in points[allowed]:
        try:
            draws.append(sampler(point, rng)[0])
        except ValueError:
            # Outside the distribution's own range, where the prior did not bound the parameter.
            continue
    if len(draws) < _SIMULATIONS / 4:
        return [np.full(rows, np.nan)] * 2
    return list(
        np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0, method="inverted_cdf")
    )
