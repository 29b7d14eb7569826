"""The scores of rows that lie in partitions, reduced there to what a sandwich needs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.separation.by_parts import Span
from pm_mle.inference.covariance.scores import (
    Scorer,
    inflated,
    refuse_full_leverage,
    require_labelled,
    require_several,
    triangle,
)
from pm_mle.likelihoods.partitioned import Part
from pm_mle.likelihoods.regression import Regression


def partitioned_scores(estimate: Estimate, kind: str, clusters: Any) -> Array:
    """Each cluster's score, or else a few rows with the cross-products of all the rows' scores."""
    problem, separation = estimate.problem, estimate.optimum.separation
    assert problem.partitioning is not None
    if problem.roles.likelihood_potentials:
        # This raises, since a Potential's terms are not those of observations.
        problem.partitioning.sample.laws  # noqa: B018
    if problem.observations.one_scale and not estimate.target.one_scale:
        problem.require_rows_in_memory("The sandwich of a penalised Gaussian fit")
    if kind != "cluster":
        shards, scorer = problem.partitioning.shards, Scorer.of(estimate)
        span = None if separation is None else Span.of(separation)
        root, highest = shards.fold(partial(_root, scorer, span, kind), _stacked)
        refuse_full_leverage(kind, highest, "a row")
        return np.asarray(root)
    if not isinstance(clusters, str):
        raise ArgumentError("With a Dask frame, clusters= must be the name of one of its columns.")
    sums, missing = fold_scores(
        estimate, Scorer.of(estimate).scores, clusters, _by_cluster, _merged
    )
    require_labelled(clusters, missing)
    require_several(clusters, len(sums))
    return np.asarray(sums)


def fold_scores[T](
    estimate: Estimate,
    measure: Callable[[Any, Array | None], Array],
    clusters: str | None,
    work: Callable[[Array, Any], T],
    combine: Callable[[Sequence[T]], T],
) -> T:
    """Apply ``work`` to a `Scorer`'s measure of each run of rows, and to their clusters or None."""
    assert estimate.problem.partitioning is not None
    shards, separation = estimate.problem.partitioning.shards, estimate.optimum.separation
    span = None if separation is None else Span.of(separation)
    scored = partial(_scored, measure, span, work)
    found: T = (
        shards.fold(scored, combine)
        if clusters is None
        else shards.fold_labelled(clusters, scored, combine)
    )
    return found


def _scored[T](
    measure: Callable[[Any, Array | None], Array],
    span: Span | None,
    work: Callable[[Array, Any], T],
    part: Part,
    labels: pd.Series | None = None,
) -> T:
    scores = measure(*_rows(span, part))
    if labels is None:
        return work(scores, None)
    # Each partition may have its own categories, so clusters are told apart by their values.
    plain = isinstance(labels.dtype, np.dtype)
    return work(scores, pd.Index(labels.to_numpy(None if plain else object)))


def _rows(span: Span | None, part: Part) -> tuple[Any, Array | None]:
    if isinstance(part, Regression):
        return part, None if span is None else span.moves(part)
    return part.rowwise, None


def _root(scorer: Scorer, span: Span | None, kind: str, part: Part) -> tuple[Array, float]:
    rows = _rows(span, part)
    if kind in ("hc0", "hc1"):
        return triangle(scorer.scores(*rows)), 0.0
    leverage = scorer.information_shares(*rows)
    return triangle(inflated(scorer.scores(*rows), leverage, kind)), float(leverage.max())


def _stacked(found: Sequence[tuple[Array, float]]) -> tuple[Array, float]:
    roots, highest = zip(*found, strict=True)
    return triangle(np.vstack(roots)), max(highest)


def _by_cluster(scores: Array, labels: pd.Index) -> tuple[Any, int]:
    return _merged([(pd.DataFrame(scores, labels), int(labels.isna().sum()))])


def _merged(found: Sequence[tuple[Any, int]]) -> tuple[Any, int]:
    tables, missing = zip(*found, strict=True)
    return pd.concat(tables).groupby(level=0, sort=False).sum(skipna=False), sum(missing)
