"""Sandwich covariances: I⁻¹ (Σ s sᵀ) I⁻¹, over the scores s of rows, groups or clusters."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.core.structured import Structured
from pm_mle.estimation.estimate import Covariance, Estimate
from pm_mle.inference.approximation import replicated
from pm_mle.inference.covariance.clusters import require_labelled, require_several
from pm_mle.inference.covariance.levels import cluster_sums, eliminated_rows, row_root
from pm_mle.inference.covariance.owned import unreplicated_levels
from pm_mle.inference.covariance.replication import unreplicated, unreplicated_in_groups
from pm_mle.inference.covariance.scores import Scorer, fold_scores, triangle
from pm_mle.inference.units import Units, top_groups
from pm_mle.likelihoods.protocol import Part
from pm_mle.likelihoods.regression import Regression

# The default for sampling weights: that of a sample drawn with replacement, as in R's survey.
SURVEY = "survey"


def sandwich(estimate: Estimate, kind: str, clusters: Any) -> Covariance:
    """``clusters`` is a code for each row, or for partitioned rows the name of a column."""
    assert estimate.model_spread is not None
    if estimate.problem.hierarchy is not None:
        return _over_groups(estimate, kind, clusters)
    problem, df, weights = estimate.problem, estimate.df, estimate.problem.observations.weights
    scores = (
        cluster_scores(estimate, clusters) if kind == "cluster" else _row_scores(estimate, kind)
    )
    rows = _count(estimate)
    fitted = estimate.rank - (estimate.target.one_scale is not None)
    spare = rows - fitted if rows > fitted else np.nan
    if kind == "cluster":
        # As in R's sandwich package, only least squares counts its coefficients too.
        counted = estimate.target.one_scale and (weights is None or weights.are_frequencies)
        factor = len(scores) / (len(scores) - 1) * ((rows - 1) / spare if counted else 1)
        scores, df = scores * np.sqrt(factor), len(scores) - 1
    elif kind == "hc1":
        scores = scores * np.sqrt(rows / spare)
    elif kind == SURVEY:
        scores, df = scores * np.sqrt(np.divide(rows, rows - 1)), spare
    if (eliminated := eliminated_rows(estimate)) is not None:
        meat, unseen = scores, unreplicated_levels(estimate, eliminated, scores, clusters)
    else:
        meat = triangle(scores)
        unseen = unreplicated(estimate, meat if clusters is None else scores, clusters)
    codes = None if problem.partitioning else clusters
    return Covariance(kind, estimate.model_spread @ meat.T, df, True, codes, unseen)


def _over_groups(estimate: Estimate, kind: str, clusters: Array | None) -> Covariance:
    """With random effects, the top groups take the place of the rows."""
    assert estimate.model_spread is not None
    units = Units(estimate, top_groups(estimate.problem) if clusters is None else clusters)
    scores, count = units.scores, len(units.scores)
    if kind in ("hc2", "hc3"):
        scores = units.adjusted(0.5 if kind == "hc2" else 1)
        if np.isnan(scores).any():
            raise ModelError(
                f"{kind} divides by one minus the leverage, and a group has a leverage of one: it "
                'alone determines a coefficient. Use cov_type="cluster", or leave the group out.'
            )
    elif kind != "hc0":
        coefficients = int((estimate.has_error & ~estimate.problem.auxiliary).sum())
        spare = count - (1 if kind == "cluster" else coefficients)
        scores = scores * np.sqrt(count / spare if spare > 0 else np.nan)
    root = estimate.model_spread @ triangle(scores).T
    return Covariance(kind, root, count - 1, True, clusters, unreplicated_in_groups(units))


def _row_scores(estimate: Estimate, kind: str) -> Array:
    """A few rows with the cross-products of all the observations' scores."""
    root, highest, row = fold_scores(estimate, partial(_root, Scorer.of(estimate), kind), _stacked)
    if highest > 1 - 1e-8:
        where = "a row" if estimate.problem.partitioning else f"row {row} (counting from 0)"
        raise ModelError(
            f"{kind} divides by one minus the leverage, and {where} has a leverage of one: it "
            "alone determines a parameter. Use hc0 or hc1, or leave the row out."
        )
    return root


def _count(estimate: Estimate) -> float:
    """The number of independent terms, each as often as it counts."""
    observations, likelihood = estimate.problem.observations, estimate.target.objective
    terms = getattr(getattr(likelihood, "base", likelihood), "rows", observations.count)
    return round(terms * observations.weighted_count / observations.count)


def _root(scorer: Scorer, kind: str, part: Part, clusters: None) -> tuple[Array, float, int]:
    # A term of w observations has w times the score of one, whose square counts w times.
    factors, highest, row = 1 / np.sqrt(scorer.repeats(part)), 0.0, 0
    if kind in ("hc2", "hc3"):
        leverage = scorer.information_shares(part)
        factors = factors / (1 - leverage.clip(0)) ** (0.5 if kind == "hc2" else 1)
        highest, row = float(leverage.max()), int(leverage.argmax())
    if isinstance(scorer.whitening, Structured) and isinstance(part, Regression):
        return row_root(scorer, part, np.nan_to_num(factors, posinf=0)), highest, row
    return triangle(scorer.scores(part) * factors[:, None]), highest, row


def _stacked(found: Sequence[tuple[Array, float, int]]) -> tuple[Array, float, int]:
    roots, highest, _ = zip(*found, strict=True)
    return triangle(np.vstack(roots)), max(highest), 0


def cluster_scores(estimate: Estimate, clusters: Any) -> Array:
    """Each cluster's score."""
    if estimate.problem.hierarchy is not None:
        return Units(estimate, clusters).scores
    scorer, weighted = Scorer.of(estimate), estimate.problem.observations.weights is not None
    if (rows := eliminated_rows(estimate)) is not None:
        found: Array = cluster_sums(scorer, rows, clusters, weighted)
        return found
    sums, missing = fold_scores(estimate, partial(_by_cluster, scorer, weighted), _merged, clusters)
    require_labelled(clusters, missing)
    require_several(clusters, len(sums))
    return np.asarray(sums)


def _by_cluster(
    scorer: Scorer, weighted: bool, part: Part, labels: Any
) -> tuple[pd.DataFrame, int]:
    table = pd.DataFrame(scorer.scores(part), labels)
    # A cluster whose rows all have a weight of zero is not in the data.
    table = table[part.weights > 0] if weighted and part.weights is not None else table
    return _merged([(table, int(table.index.isna().sum()))])


def _merged(found: Sequence[tuple[pd.DataFrame, int]]) -> tuple[pd.DataFrame, int]:
    tables, missing = zip(*found, strict=True)
    return pd.concat(tables).groupby(level=0, sort=False).sum(skipna=False), sum(missing)


def single_cluster(estimate: Estimate) -> Iterator[Finding]:
    """The finding of estimates whose sandwich errors rest on one cluster or row, or on none."""
    if estimate.covariance is None or estimate.unreplicated is None:
        return
    lacking = estimate.has_error & ~replicated(estimate, estimate.gradients)
    if names := estimate.problem.parameters.named(lacking):
        unit, example = (
            ("cluster", "one treated cluster, or a factor of the clusters themselves")
            if estimate.covariance.kind == "cluster"
            else ("row", "a level that has one row, or whose responses are all equal")
        )
        remedy = "the default covariance or a random effect"
        if estimate.problem.hierarchy is not None:
            unit = "cluster" if unit == "cluster" else "group"
            example, remedy = f"one treated {unit}", "the default covariance"
        yield Finding(
            Kind.SINGLE_CLUSTER,
            names,
            f"A single {unit} determines {listing(names)}, as with {example}. A sandwich "
            f"measures scatter between {unit}s, and there is none to measure, so those standard "
            "errors are NaN. The estimates and the other errors stand. If you need these, model "
            f"the noise instead, with {remedy}.",
        )
