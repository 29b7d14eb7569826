"""Covariances other than the default: observed, expected, and sandwiches."""

from dataclasses import replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, require_choice
from pm_mle.estimation.estimate import Covariance, Estimate
from pm_mle.inference.covariance.clusters import read_clusters
from pm_mle.inference.covariance.sandwich import SURVEY, sandwich
from pm_mle.inference.covariance.scores import term_weights
from pm_mle.inference.moments import outcomes, scores_of
from pm_mle.inference.units import top_groups
from pm_mle.solver import whitened_hessian

_SANDWICHES = ("hc0", "hc1", "hc2", "hc3", "cluster")


def check_request(cov_type: str | None, clusters: Any) -> str | None:
    """The kind of covariance that two arguments ask for."""
    if cov_type is None:
        return None if clusters is None else "cluster"
    kind = cov_type.lower() if isinstance(cov_type, str) else cov_type
    require_choice("cov_type", kind, ["expected", "observed", *_SANDWICHES])
    if kind != "cluster" and clusters is not None:
        raise ArgumentError(f'clusters= goes with cov_type="cluster", not {cov_type!r}.')
    return kind


def with_covariance(estimate: Estimate, cov_type: str | None, clusters: Any) -> Estimate:
    """The estimate with the covariance that was asked for."""
    kind, weights = check_request(cov_type, clusters), estimate.problem.observations.weights
    if weights is not None and not weights.are_frequencies:
        if kind in ("expected", "observed"):
            raise ArgumentError(
                f"With sampling weights, the {kind} information is not that of the sample, so the "
                "covariance has to be a sandwich. Leave out cov_type=."
            )
        kind = kind or SURVEY
    if kind is None:
        return estimate
    at_hand, own = estimate.problem.partitioning is None, estimate.covariance
    if kind == "cluster" and not at_hand and clusters is None and own and own.kind == kind:
        return estimate
    if kind == "cluster" and (at_hand or clusters is None):
        clusters = cluster_codes(estimate, clusters)
    plain, spread = replace(estimate, covariance=None), estimate.model_spread
    default = "expected" if estimate.problem.at_hand.observations.scoring else "observed"
    if kind == default or spread is None:
        return plain
    with np.errstate(all="ignore"):
        if kind in (*_SANDWICHES, SURVEY):
            _require_curvature(plain)
            return replace(plain, covariance=sandwich(plain, kind, clusters))
        information = _observed(plain) if kind == "observed" else _expected(plain)
    values, vectors = np.linalg.eigh(information)
    if not values.min(initial=1) > 0:
        raise ModelError(
            f"The {kind} information is not positive definite at this fit, so it gives no "
            "covariance."
        )
    return replace(plain, covariance=Covariance(kind, spread @ vectors / np.sqrt(values), plain.df))


def cluster_codes(estimate: Estimate, clusters: Any) -> Array:
    """The clusters that are given, or else the fit's own, or else its top groups."""
    if clusters is not None:
        return read_clusters(estimate.problem, clusters)
    if estimate.covariance is not None and estimate.covariance.clusters is not None:
        return estimate.covariance.clusters
    if estimate.problem.hierarchy is None:
        raise ArgumentError("This needs clusters=: a column's name, or a label for each row.")
    return top_groups(estimate.problem)


def _require_curvature(estimate: Estimate) -> None:
    if (
        estimate.optimum.solution.local.cornered
        and not estimate.problem.at_hand.observations.scoring
    ):
        raise ModelError(
            "A sandwich needs the likelihood's curvature, and this maximum is on a corner, where "
            'there is none. Use bootstrap(kind="case"), or bootstrap(clusters=...).'
        )


def _observed(estimate: Estimate) -> Array:
    """The observed information, in the units of the default one."""
    assert estimate.information is not None
    assert estimate.model_spread is not None
    target, solution = estimate.optimum.remainder or estimate.target, estimate.optimum.solution
    basis, information = estimate.information.whitening, np.eye(estimate.model_spread.shape[1])
    if target.objective.convex:
        block = solution.local.curvature.between(basis, basis)
    elif (
        found := whitened_hessian(
            target.objective, target.box, solution.point, solution.local, basis, central=True
        )
    ) is None:
        raise ModelError(
            "The likelihood is not smooth enough at this fit to have an observed information."
        )
    else:
        block = found
    information[: len(block), : len(block)] = block
    return information


def _expected(estimate: Estimate) -> Array:
    """The expected information where it is not the default, by summing over each row's outcomes."""
    estimate.problem.require_rows_in_memory("The expected information of this distribution")
    distributions, spread, counts = (
        estimate.problem.distributions,
        estimate.model_spread,
        term_weights(estimate.problem),
    )
    assert spread is not None
    if estimate.target.penalty is not None:
        raise ArgumentError('A penalised fit of this distribution has only cov_type="observed".')
    if (family := estimate.problem.observations.family) is not None and family.lacks_limits:
        raise ModelError(
            "The expected information depends on where every row would have been censored, and "
            'only the censored rows have a limit. Use cov_type="observed", which does not.'
        )
    information, drift, first = np.zeros((spread.shape[1],) * 2), np.zeros(spread.shape[1]), 0
    for name, observed in distributions.responses.items():
        for values, chances in outcomes(estimate, name):
            weights = chances if counts is None else chances * counts[first : first + observed.size]
            scores = scores_of(estimate, {**distributions.responses, name: values}, spread)
            scores = np.nan_to_num(scores[first : first + observed.size], posinf=0, neginf=0)
            information += scores.T * weights @ scores
            drift += weights @ scores
        first += observed.size
    # The score's expectation is zero, which checks the sum.
    if not np.abs(drift).max(initial=0) < 1e-5 * np.sqrt(
        estimate.problem.observations.weighted_count
    ):
        raise ModelError(
            "The expected information of this distribution cannot be summed accurately. Use "
            'cov_type="observed".'
        )
    return information
