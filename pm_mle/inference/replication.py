"""Finds the directions that a single cluster, or a single row, determines.

At the maximum the scores sum to zero. If only one cluster has a score along some direction, its
own sum is therefore zero whatever its noise, and a sandwich or a resampling sees no variance there.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.partitioned_scores import fold_scores
from pm_mle.inference.scores import Scorer, scored_rows, triangle

# Scores that are zero but for the solver's tolerance, beside the largest; and a whole share.
_ZERO, _WHOLE = 1e-6, 1 - 1e-6


def unreplicated(estimate: Estimate, meat: Array, clusters: Any) -> Array | None:
    """The part of the default spread along those directions; None if the meat rules them out.

    ``meat`` is a root of the cross-products of the clusters' scores. ``clusters`` is a code for
    each row, a partitioned column's name, or None if each row stands alone.
    """
    spread = estimate.model_spread
    if spread is None or not (estimate.dispersion > 0 and meat.size and np.isfinite(meat).all()):
        return None
    # A penalty has a slope of its own, so that the scores do not sum to zero.
    penalised = estimate.target.penalty is not None
    suspects = np.eye(spread.shape[1]) if penalised else _split(meat)[1]
    if not suspects.size:
        return None

    def fold[T](work: Callable[[Array, Any], T], combine: Callable[[Sequence[T]], T]) -> T:
        if estimate.problem.partitioning is not None:
            return fold_scores(estimate, clusters, work, combine, nonzero=True)
        return work(scores(), clusters)

    scores = cache(lambda: Scorer.of(estimate).scores(*scored_rows(estimate), nonzero=True))
    # With fewer clusters than parameters, most suspects are directions that several inform.
    whitening, idle = _split(fold(partial(_root, suspects), _stacked))
    basis, found = suspects @ whitening, [suspects @ idle]
    if clusters is None:
        found.append(basis @ fold(partial(_lone_rows, basis), np.vstack).T)
    elif len(candidates := fold(partial(_shares, basis), _summed).loc[lambda s: s > _WHOLE].index):
        for root in fold(partial(_roots, basis, candidates), _joined).values():
            _, singular, right = np.linalg.svd(root, full_matrices=False)
            found.append(basis @ right[singular**2 > _WHOLE].T)
    return np.asarray(spread @ np.linalg.qr(np.hstack(found))[0])


def _split(root: Array) -> tuple[Array, Array]:
    """Directions of unit length under a root, and orthonormal ones in which it has none."""
    _, singular, right = np.linalg.svd(root)
    rank = int((singular > _ZERO * max(singular.max(initial=0), 1)).sum())
    return right[:rank].T / singular[:rank], right[rank:].T


def _root(directions: Array, scores: Array, clusters: Any) -> Array:
    return triangle(scores @ directions)


def _stacked(roots: Sequence[Array]) -> Array:
    return triangle(np.vstack(roots))


def _lone_rows(basis: Array, scores: Array, clusters: None) -> Array:
    rows = scores @ basis
    return np.asarray(rows[np.square(rows).sum(axis=1) > _WHOLE])


def _shares(basis: Array, scores: Array, clusters: Any) -> pd.Series:
    """Each cluster's squared scores, summed over directions in each of which all come to one."""
    return _summed([pd.Series(np.square(scores @ basis).sum(axis=1), clusters)])


def _summed(shares: Sequence[pd.Series]) -> pd.Series:
    return pd.concat(shares).groupby(level=0, sort=False).sum()


def _roots(basis: Array, candidates: pd.Index, scores: Array, clusters: Any) -> dict[Any, Array]:
    labels = pd.Series(clusters)
    places = labels.groupby(labels, sort=False).indices
    return {c: triangle(scores[places[c]] @ basis) for c in candidates if c in places}


def _joined(parts: Sequence[dict[Any, Array]]) -> dict[Any, Array]:
    labels = {label: None for part in parts for label in part}
    return {label: _stacked([p[label] for p in parts if label in p]) for label in labels}
