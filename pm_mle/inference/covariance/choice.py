"""Covariances other than the default: observed, expected, and sandwiches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing, require_choice
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Covariance, Estimate
from pm_mle.inference.approximation import replicated
from pm_mle.inference.covariance.partitioned_scores import partitioned_scores
from pm_mle.inference.covariance.replication import unreplicated
from pm_mle.inference.covariance.scores import (
    cluster_sums,
    inflated,
    information_shares,
    read_clusters,
    refuse_full_leverage,
    triangle,
    whitened_scores,
)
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
    kind = check_request(cov_type, clusters)
    if kind is None:
        return estimate
    at_hand, own = estimate.problem.partitioning is None, estimate.covariance
    if kind == "cluster" and not at_hand and clusters is None and own and own.kind == kind:
        return estimate
    if kind == "cluster" and (at_hand or clusters is None):
        clusters = cluster_codes(estimate, clusters)
    plain, spread = replace(estimate, covariance=None), estimate.model_spread
    default = "expected" if estimate.on_sample.problem.observations.regression else "observed"
    if kind == default or spread is None:
        return plain
    with np.errstate(all="ignore"):
        if kind in _SANDWICHES:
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
    """The clusters that are given, or else the fit's own."""
    if clusters is not None:
        return read_clusters(estimate.problem, clusters)
    if estimate.covariance is None or estimate.covariance.clusters is None:
        raise ArgumentError("This needs clusters=: a column's name, or a label for each row.")
    return estimate.covariance.clusters


def _require_curvature(estimate: Estimate) -> None:
    if (
        estimate.optimum.solution.local.cornered
        and estimate.on_sample.problem.observations.regression is None
    ):
        raise ModelError(
            "A sandwich needs the likelihood's curvature, and this maximum is on a corner, where "
            'there is none. Use bootstrap(kind="case"), or bootstrap(clusters=...).'
        )


def sandwich(estimate: Estimate, kind: str, clusters: Any) -> Covariance:
    """``clusters`` is a code for each row, or for partitioned rows the name of a column."""
    assert estimate.information is not None
    assert estimate.model_spread is not None
    codes, df = None, estimate.df
    if (partitioning := estimate.problem.partitioning) is not None:
        scores, rows = partitioned_scores(estimate, kind, clusters), partitioning.tally.terms
    else:
        scores, codes = whitened_scores(estimate), clusters
        rows = len(scores)
        if codes is not None:
            scores = cluster_sums(scores, codes)
        elif kind in ("hc2", "hc3"):
            leverage = information_shares(estimate)
            refuse_full_leverage(kind, leverage.max(), f"row {leverage.argmax()} (counting from 0)")
            scores = inflated(scores, leverage, kind)
    fitted = estimate.rank - (estimate.target.one_scale is not None)
    spare = rows - fitted if rows > fitted else np.nan
    if kind == "cluster":
        count = len(scores)
        # As in R's sandwich package, only least squares counts its coefficients too.
        least_squares = (rows - 1) / spare if estimate.target.one_scale else 1
        scores, df = scores * np.sqrt(count / (count - 1) * least_squares), count - 1
    elif kind == "hc1":
        scores = scores * np.sqrt(rows / spare)
    meat = triangle(scores)
    unseen = unreplicated(estimate, meat if clusters is None else scores, clusters)
    return Covariance(kind, estimate.model_spread @ meat.T, df, True, codes, unseen)


def single_cluster(estimate: Estimate) -> Iterator[Finding]:
    """The finding of estimates whose sandwich errors rest on one cluster or row, or on none."""
    if estimate.covariance is None or estimate.unreplicated is None:
        return
    lacking = estimate.has_error & ~replicated(estimate, estimate.gradients)
    if names := estimate.problem.parameters.named(lacking):
        unit, example = (
            ("cluster", "one treated cluster, or a factor of the clusters themselves")
            if estimate.covariance.kind == "cluster"
            else ("row", "a level that has one row")
        )
        yield Finding(
            Kind.SINGLE_CLUSTER,
            names,
            f"A single {unit} determines {listing(names)}, as with {example}. A sandwich "
            f"measures scatter between {unit}s, and there is none to measure, so those standard "
            "errors are NaN. The estimates and the other errors stand. If you need these, model "
            "the noise instead, with the default covariance or a random effect.",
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
    """The expected information of the general path, by summing over each row's outcomes."""
    estimate.problem.require_rows_in_memory("The expected information of this distribution")
    laws, spread, point = estimate.problem.laws, estimate.model_spread, estimate.point
    assert spread is not None
    if estimate.target.penalty is not None:
        raise ArgumentError('A penalised fit on the general path has only cov_type="observed".')
    information, drift, first = np.zeros((spread.shape[1],) * 2), np.zeros(spread.shape[1]), 0
    for name, observed in laws.responses.items():
        for values, weights in laws.outcomes(name, point):
            scores = laws.terms({**laws.responses, name: values}).jacobian(point, spread)
            scores = np.nan_to_num(scores[first : first + observed.size], posinf=0, neginf=0)
            information += scores.T * weights @ scores
            drift += weights @ scores
        first += observed.size
    # The score's expectation is zero, which checks the sum.
    if not np.abs(drift).max(initial=0) < 1e-5 * np.sqrt(first):
        raise ModelError(
            "The expected information of this distribution cannot be summed accurately. Use "
            'cov_type="observed".'
        )
    return information
