"""Single numbers that describe a fit: its size, information criteria, loss, R² and χ²."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.regression import Regression


def observation_count(estimate: Estimate) -> float:
    """Observed scalars; NaN if a Potential adds an unknown number more."""
    problem = estimate.problem
    return np.nan if problem.roles.likelihood_potentials else problem.observations.weighted_count


def _criterion(estimate: Estimate, per_parameter: float) -> float:
    """-2 log L plus a cost for each parameter; NaN unless L is the likelihood's finite supremum."""
    weights = estimate.problem.observations.weights
    if weights is not None and not weights.are_frequencies:
        # A sum with sampling weights is not the likelihood of any data.
        return np.nan
    if estimate.target.penalty or estimate.optimum.trouble in (Kind.UNBOUNDED, Kind.NOT_CONVERGED):
        return np.nan
    return float(-2 * estimate.loglik + per_parameter * estimate.rank)


def aic(estimate: Estimate) -> float:
    return _criterion(estimate, 2)


def bic(estimate: Estimate) -> float:
    return _criterion(estimate, np.log(observation_count(estimate)))


def corrected_aic(estimate: Estimate) -> float:
    count = observation_count(estimate)
    spare = count - estimate.rank - 1
    return _criterion(estimate, 2 * count / spare) if spare > 0 else np.nan


def loss_rows(estimate: Estimate) -> Regression | None:
    """The rows at hand, if their family has a loss of its own."""
    observations = estimate.problem.at_hand.observations
    rows = observations.squares or observations.regression
    return rows if rows and rows.family.loss_name else None


def loss(estimate: Estimate) -> float:
    """The mean squared error, the mean cross-entropy, or else the mean negative log-likelihood."""
    problem, rows = estimate.problem, loss_rows(estimate)
    if rows is None or rows.family.sizes is None:
        return -estimate.loglik / observation_count(estimate)
    whole: Any = problem.observations.likelihood
    value, scale = 0.0 - estimate.loglik - whole.constant, problem.observations.one_scale
    if rows.least_squares and problem.partitioning is None:
        value = rows.value(estimate.point)
    elif estimate.target.one_scale is not None:
        value = estimate.optimum.solution.value
    elif scale is not None:
        # This is from what the fit has found, so that it needs no pass over the rows.
        factor = scale.factor(estimate.point)
        value = (value - scale.squares.count * np.log(factor)) * factor**2
    return float(value / _size(estimate, rows) * (2 if rows.least_squares else 1))


def _size(estimate: Estimate, rows: Regression) -> float:
    """The sum of all the rows' trials or precisions."""
    partitioning, sizes = estimate.problem.partitioning, rows.family.sizes
    assert sizes is not None
    return partitioning.tally.weight if partitioning else rows.family.total(sizes)


def _squares(estimate: Estimate, *, known_sigma: bool) -> Regression | None:
    """The rows at hand of a least-squares fit, if its σ is of the kind that is asked for."""
    observations = estimate.problem.at_hand.observations
    return observations.squares if (observations.one_scale is None) == known_sigma else None


def lacks_intercept(estimate: Estimate) -> bool:
    """Whether the mean is a linear formula without an intercept."""
    problem = estimate.problem
    terms = problem.roles.recipe.terms if problem.roles.recipe else {}
    # The intercept has the first place, and is no term.
    return any(0 in term.places for term in terms.values())


def r_squared(estimate: Estimate) -> float:
    """1 - Σ w (y - f)² / Σ w (y - c)², where c is the weighted mean, or 0 without an intercept."""
    # For rows in partitions, the total sum of squares would take another pass.
    if (rows := _squares(estimate, known_sigma=False)) is None or estimate.problem.partitioning:
        return np.nan
    family, y, size = rows.family, rows.family.response, _size(estimate, rows)
    # Responses that are all equal then have no variance at all, whatever the rounding.
    if not lacks_intercept(estimate):
        y = y - y[0]
        y -= family.total(family.sizes * y) / size
    variance = family.total(family.sizes * y**2) / size
    return 1 - loss(estimate) / variance if variance > 0 else np.nan


def chi_squared(estimate: Estimate) -> float:
    """Σ ((y - f) / σ)² for known σ. With sampling weights, it would have no χ² distribution."""
    rows, weights = _squares(estimate, known_sigma=True), estimate.problem.observations.weights
    if rows is None or (weights is not None and not weights.are_frequencies):
        return np.nan
    return loss(estimate) * _size(estimate, rows)


def chi_squared_df(estimate: Estimate) -> float:
    if estimate.target.penalty or np.isnan(chi_squared(estimate)):
        return np.nan
    return observation_count(estimate) - estimate.rank


def reduced_chi_squared(estimate: Estimate) -> float:
    df = chi_squared_df(estimate)
    return chi_squared(estimate) / df if df > 0 else np.nan


def loglik_at(estimate: Estimate, values: Mapping[str, Any]) -> float:
    """The log-likelihood at some natural values, with the estimates for any that are left out."""
    problem = estimate.problem
    coordinates, likelihood = problem.coordinates, problem.observations.likelihood
    given = problem.parameters.flatten(values, "values")
    if (changed := np.abs(given - coordinates.fixed) > 0).any():
        raise ArgumentError(
            f"This fit holds {listing(problem.parameters.named(changed))} fixed at another value."
        )
    natural = np.where(np.isnan(given), estimate.values, given)
    if (lacking := ~np.isfinite(natural)).any():
        raise ArgumentError(
            f"Give a value for {listing(problem.parameters.named(lacking))}, which has no finite "
            "estimate."
        )
    with np.errstate(all="ignore"):
        point = coordinates.point_at(natural)
        allowed = np.allclose(
            coordinates.natural(coordinates.box.clip(point)),
            natural,
            rtol=1e-9,
            atol=1e-12 * np.abs(natural).max(),
        )
        return 0.0 - likelihood.value(point) - likelihood.constant if allowed else -np.inf
