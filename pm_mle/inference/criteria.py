"""Single numbers that describe a fit: its size, information criteria and loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pm_mle.core.errors import ArgumentError, listing
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.model.problem import Partitioning


def observation_count(estimate: Estimate) -> float:
    """Observed scalars; NaN if a Potential adds an unknown number more."""
    problem = estimate.problem
    return np.nan if problem.roles.likelihood_potentials else problem.observations.count


def _criterion(estimate: Estimate, per_parameter: float) -> float:
    """-2 log L plus a cost for each parameter; NaN unless L is the likelihood's finite supremum."""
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


def loss(estimate: Estimate) -> float:
    """The mean squared error, the mean cross-entropy, or else the mean negative log-likelihood."""
    if estimate.problem.partitioning is not None:
        return _partitioned_loss(estimate, estimate.problem.partitioning)
    observations = estimate.problem.observations
    regression = (
        observations.one_scale.squares if observations.one_scale else observations.regression
    )
    family = regression.family if regression else None
    if regression is not None and isinstance(family, Squares):
        weight = regression.rows if family.precision is None else family.precision.sum()
        return float(2 * regression.value(estimate.point) / weight)
    if isinstance(family, Binomial):
        return float((0.0 - estimate.loglik - family.constant) / family.counts.sum())
    return -estimate.loglik / observation_count(estimate)


def _partitioned_loss(estimate: Estimate, partitioning: Partitioning) -> float:
    """From what the fit has found, so that it needs no pass over the rows."""
    tally, scale = partitioning.tally, estimate.problem.observations.one_scale
    if not tally.weight:
        return -estimate.loglik / observation_count(estimate)
    value = 0.0 - estimate.loglik - tally.constant
    if estimate.target.one_scale is not None:
        value = estimate.optimum.solution.value
    elif scale is not None:
        factor = scale.factor(estimate.point)
        value = (value - tally.terms * np.log(factor)) * factor**2
    return float(value / tally.weight * (1 if tally.trials[0] else 2))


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
