"""Predictions, with intervals for their means or for new observations."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.stats

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.functions import Function
from pm_mle.graph.prediction import Expressions
from pm_mle.inference.wald import delta_errors, quantile, require_probability
from pm_mle.likelihoods.families import Binomial
from pm_mle.likelihoods.links import LINKS, Link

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
    parts, regression = Expressions(estimate.problem), estimate.problem.observations.regression
    link = LINKS.get(parts.link or "")
    if interval == "prediction" and scale == "link" and link is not None:
        raise ArgumentError('A prediction interval is for the response. Use scale="response".')
    binary = regression is not None and isinstance(regression.family, Binomial)
    # New observations need σ, or the trials, or all the parameters.
    others = (
        []
        if interval != "prediction"
        else parts.parameters[:-1]
        if binary
        else parts.parameters[1:]
        if regression
        else []
    )
    rows = parts.on_rows([parts.predictor, *others], data)
    columns = ["estimate", "std_error", "conf_low", "conf_high"][: 4 if interval else 2]
    table = np.full((len(rows.kept), len(columns)), np.nan)
    if not rows.functions:
        return pd.DataFrame(table, rows.index, columns)
    with np.errstate(all="ignore"):
        eta, errors = predictor_values(
            estimate, rows.functions[0], fitted=data is None, errors=True
        )
        if link is not None and not binary:
            means, eta = eta, link.inverse(eta)
            errors = errors / link.slope(eta)
        margins = np.outer([-1, 1], quantile(estimate.df, ci_prob) * errors)
        found = [eta, errors, *(eta + margins)]
        if link is not None and scale == "response":
            ends = link.probability(eta + margins)
            centre = probabilities(link, eta) if binary else means
            found = [centre, errors * link.slope(eta), *(ends.clip(0, 1) if binary else ends)]
            found = [np.where(np.isnan(centre), np.nan, column) for column in found]
        if interval == "prediction":
            extra = [function(estimate.unbiased_point) for function in rows.functions[1:]]
            if regression is None:
                found[2:] = _simulated_ends(estimate, parts, data, len(eta), ci_prob)
            elif link is not None:
                found[2:] = _binomial_ends(
                    link, eta, errors, extra[0] if extra else np.ones_like(eta), ci_prob
                )
            else:
                found[2:] = eta + np.outer(
                    [-1, 1], quantile(estimate.df, ci_prob) * np.hypot(errors, extra[0])
                )
            found[2:] = [np.where(np.isnan(found[1]), np.nan, end) for end in found[2:]]
    table[rows.kept] = np.column_stack(found[: len(columns)])
    return pd.DataFrame(table, rows.index, columns)


def probabilities(link: Link, eta: Array) -> Array:
    """NaN where a log or identity link leaves [0, 1], as it can beyond the fitted rows."""
    values = link.probability(eta)
    return np.where(np.abs(values - 0.5) <= 0.5 + 1e-9, values.clip(0, 1), np.nan)


def fitted_means(estimate: Estimate) -> Array:
    """The mean, or the probability of a success, of each fitted row."""
    parts, regression = Expressions(estimate.problem), estimate.problem.observations.regression
    values = predictor_values(estimate, parts.on_rows([parts.predictor]).functions[0], fitted=True)[
        0
    ]
    if regression is not None and isinstance(regression.family, Binomial):
        return probabilities(regression.family.link, values)
    return values


def predictor_values(
    estimate: Estimate, function: Function, *, fitted: bool, errors: bool = False
) -> tuple[Array, Array]:
    """A predictor's values, or their limits, and on request their standard errors."""
    values, separation = function(estimate.point), estimate.optimum.separation
    spread = np.full(len(values), np.nan)
    if separation is not None and fitted:
        values = np.where(separation.sides == 0, values, np.copysign(np.inf, separation.sides))
    settled = fitted and not estimate.optimum.approach
    if estimate.information is None or not (
        errors or not (settled or estimate.information.regular)
    ):
        return values, spread
    gradients = function.full_jacobian(estimate.point)
    spread = delta_errors(estimate, gradients)
    if settled:
        return values, spread
    if estimate.optimum.approach:
        return np.where(_has_limit(estimate, function) | ~np.isnan(spread), values, np.nan), spread
    if separation is not None:
        return values + separation.limits(
            gradients[:, estimate.problem.observations.functions[0].columns]
        ), spread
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
