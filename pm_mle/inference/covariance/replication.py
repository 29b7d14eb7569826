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
from pm_mle.inference.approximation import UNSEEN_SHARE
from pm_mle.inference.covariance.scores import Scorer, fold_scores, scored_rows, triangle
from pm_mle.inference.units import Units
from pm_mle.likelihoods.protocol import Part

# Scores that are zero but for the solver's tolerance, beside the largest; and a whole share.
_ZERO, WHOLE = 1e-6, 1 - 1e-6
# A cluster with more than the first share of a coefficient's rows has all but determined it. One
# that has cannot then have less than about the second share of the sandwich.
MOST, _LEADING = 0.8, 0.2


def unreplicated(estimate: Estimate, units: Array, clusters: Any) -> Array | None:
    """The part of the default spread along those directions; None if the scores rule them out.

    ``units`` has each cluster's score, or is a root of the rows'. ``clusters`` is a code for
    each row, a partitioned column's name, or None if each row stands alone.
    """
    spread = estimate.model_spread
    if spread is None or not (estimate.dispersion > 0 and units.size and np.isfinite(units).all()):
        return None
    # A penalty has a slope of its own, so that the scores do not sum to zero.
    doubtful = estimate.target.penalty is not None or (clusters is not None and is_led(units))
    # A one σ has a direction of its own, which every row informs.
    size = len(estimate.information.whitening.T) if estimate.information else 0
    suspects = np.eye(spread.shape[1], size) if doubtful else split(triangle(units))[1]
    if not suspects.size:
        return None

    def fold[T](work: Callable[[Array, Any], T], combine: Callable[[Sequence[T]], T]) -> T:
        if estimate.problem.partitioning is not None:
            return fold_scores(estimate, partial(_informed, informed, work), combine, clusters)
        return work(scores(), clusters)

    informed = Scorer.of(estimate).informed
    scores = cache(lambda: informed(scored_rows(estimate)))
    # With fewer clusters than parameters, most suspects are directions that several inform.
    whitening, idle = split(fold(partial(_root, suspects), _stacked))
    basis, found, shared = suspects @ whitening, [suspects @ idle], []
    if clusters is None:
        found.append(basis @ fold(partial(_lone_rows, basis), np.vstack).T)
    elif len(candidates := fold(partial(_shares, basis), _summed).loc[lambda s: s > MOST].index):
        for root in fold(partial(_roots, basis, candidates), _joined).values():
            _, singular, right = np.linalg.svd(root, full_matrices=False)
            shared.append((singular**2, basis @ right.T))
    return _unseen(spread, found, shared)


def unreplicated_in_groups(units: Units) -> Array | None:
    """The same for a fit with random effects, from its units' shares of the information."""
    spread, scores = units.estimate.model_spread, units.scores
    if spread is None or not (scores.size and np.isfinite(scores).all()):
        return None
    penalised = units.estimate.target.penalty is not None
    if not (penalised or split(triangle(scores))[1].size or is_led(scores)):
        return None
    shared = [pair for pair in zip(*units.shares, strict=True) if (pair[0] > MOST).any()]
    return _unseen(spread, [np.zeros((spread.shape[1], 0))], shared)


def _unseen(spread: Array, found: list[Array], shared: list[tuple[Array, Array]]) -> Array:
    """From directions that are wholly unseen, and some clusters' shares of other directions."""
    mostly = []
    for shares, directions in shared:
        found = [*found, directions[:, shares > WHOLE]]
        weights = missed(shares) / np.linalg.norm(directions, axis=0)
        mostly.append((directions * weights)[:, (shares > MOST) & (shares <= WHOLE)])
    return np.asarray(spread @ np.hstack([np.linalg.qr(np.hstack(found))[0], *mostly]))


def missed(shares: Array) -> Array:
    """What counts as unseen of a unit of spread, in directions of which a cluster has some shares.

    With a share of λ, the sandwich misses λ² of the variance in that direction.
    """
    return np.where(shares > WHOLE, 1, shares * np.sqrt(UNSEEN_SHARE) / MOST)


def _informed[T](
    informed: Callable[[Part], Array], work: Callable[[Array, Any], T], part: Part, clusters: Any
) -> T:
    return work(informed(part), clusters)


def is_led(sums: Array) -> bool:
    """Whether one cluster has a large part in the variance of some direction."""
    return bool(np.square(sums @ split(triangle(sums))[0]).sum(axis=1).max() > _LEADING)


def split(root: Array) -> tuple[Array, Array]:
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
    return np.asarray(rows[np.square(rows).sum(axis=1) > WHOLE])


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
