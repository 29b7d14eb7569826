"""Residuals."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, require_choice
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family, Predictors
from pm_mle.inference.latent import given_modes
from pm_mle.inference.parts import Place, fold_estimates
from pm_mle.inference.prediction.linked import every_row_counts, fitted_family, fitted_means
from pm_mle.model.distributions import Distributions
from pm_mle.model.prediction import fitted_index

_STREAM = 1996


def residuals(estimate: Estimate, kind: str, random_seed: int | None) -> pd.Series:
    require_choice("kind", kind, ["response", "pearson", "deviance", "quantile"])
    return fold_estimates(estimate, partial(_labelled, kind, random_seed), pd.concat)


def _labelled(kind: str, random_seed: int | None, estimate: Estimate, place: Place) -> pd.Series:
    with np.errstate(all="ignore"):
        values = residual_values(estimate, kind, random_seed, place=place)
    if not every_row_counts(estimate) and not estimate.determined.all():
        # A row that has no prediction has no residual. Some distributions have no mean to ask.
        with suppress(ModelError):
            unknown = np.isnan(np.atleast_2d(fitted_means(estimate))).any(axis=0)
            values = np.where(unknown, np.nan, values)
    return pd.Series(values, fitted_index(estimate.problem), name=kind)


def residual_values(
    estimate: Estimate,
    kind: str,
    random_seed: int | None = 0,
    rows: Array | slice = slice(None),
    place: Place = (),
) -> Array:
    """The residuals of some rows. One that is repeated has a new quantile residual each time."""
    estimate = given_modes(estimate)
    if estimate.optimum.trouble is Kind.UNBOUNDED and kind != "response":
        # These are measured against a scale that has collapsed.
        return np.full(estimate.problem.observations.count, np.nan)[rows]
    # A stream of its own: data simulated with the same seed would be correlated with the jitter.
    rng = np.random.default_rng(np.random.SeedSequence(random_seed, spawn_key=(_STREAM, *place)))
    if (fitted := fitted_family(estimate)) is None:
        return _general(estimate, kind, rng, rows)
    family, predictors = fitted[0].take(rows), [values[rows] for values in fitted[1]]
    if kind == "quantile":
        return _quantile(family, predictors, rng)
    excess, variance = family.excess(predictors)
    if kind == "response":
        return excess
    if kind == "pearson":
        return np.where(excess == 0, 0, excess / np.sqrt(variance))
    signs = np.where(family.censoring, family.censoring, family.deviance_signs(predictors))
    return np.asarray(signs * np.sqrt(family.deviances(predictors).clip(0)))


def _between(lower: Array, upper: Array, share: Array) -> Array:
    """Normal scores of levels between two log probabilities (Dunn and Smyth, 1996)."""
    level = np.logaddexp(lower + np.log(share), upper + np.log1p(-share))
    return np.asarray(special.ndtri_exp(np.minimum(level, 0)))


def _quantile(family: Family, predictors: Predictors, rng: np.random.Generator) -> Array:
    if family.least_squares:
        excess, variance = family.excess(predictors)
        return np.asarray(excess / np.sqrt(variance))
    law, y, sides = family.law(predictors), family.response, family.censoring
    # The response lies in (low, high], which for a censored row is a whole tail.
    low = np.where(sides < 0, -np.inf, y - family.discrete)
    high, share = np.where(sides > 0, np.inf, y), rng.random(len(y))
    below = _between(law.logcdf(low), law.logcdf(high), share)
    # A probability near one has no digits left, so the upper tail is taken from above.
    scores = np.where(below > 0, -_between(law.logsf(low), law.logsf(high), share), below)
    # A row that a limit makes certain has any level.
    return np.where(np.isinf(predictors[0]) & (not family.has_levels), special.ndtri(share), scores)


def _nearer_tail(distributions: Distributions, name: str, point: Array) -> Array:
    """Two log probabilities that enclose each observation, and -1 if they are taken from above."""
    lower, upper = distributions.below(name, point)
    found = np.array([lower, upper, np.ones(len(lower))])
    # Far out in a tail, the distribution function has rounded to one or to zero.
    sides = 1 * (lower > -1e-12) - (upper == -np.inf)
    if not sides.any():
        return found
    closed, opened = distributions.beyond(name, point, sides)
    return np.where((sides != 0) & np.isfinite(closed), [closed, opened, -sides], found)


def _general(estimate: Estimate, kind: str, rng: np.random.Generator, rows: Array | slice) -> Array:
    distributions, point = estimate.problem.distributions, estimate.point
    if kind == "quantile":
        lower, upper, signs = np.hstack(
            [_nearer_tail(distributions, name, point) for name in distributions.responses]
        )[:, rows]
        return np.asarray(signs * _between(lower, upper, rng.random(len(lower))))
    means = fitted_means(estimate)
    ((name, observed),) = distributions.responses.items()
    excess = observed.ravel() - means
    if kind == "deviance":
        raise ModelError(
            "Deviance residuals need a saturated model, which pm_mle lacks for "
            f'{estimate.problem.observations.description}. Use kind="quantile".'
        )
    if kind == "pearson":
        outcomes = distributions.outcomes(name, point)
        squares = (w * np.nan_to_num(v - means, posinf=0, neginf=0) ** 2 for v, w in outcomes)
        excess = excess / np.sqrt(sum(squares))
    return np.asarray(excess[rows])
