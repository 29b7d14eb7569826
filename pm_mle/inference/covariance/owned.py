"""As in `replication`, the directions that one cluster determines, for a factor of many levels.

In units of the information, a row of the design is y for its own level and z for the border, once
the levels are taken out of that. A cluster c has the share s = Σ y² of each level. A direction u in
the border, with the levels moved to spare the other clusters, leaves those with 1 - uᵀNu, where

    N = Σ z zᵀ + Σ t tᵀ / (1 - s),    t = Σ y z over the rows of c in each level.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array, in_threads, slices
from pm_mle.core.structured import Matrix, axes, beside
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.terms import Order
from pm_mle.inference.covariance.replication import MOST, WHOLE, is_led, missed, split
from pm_mle.inference.covariance.scores import triangle
from pm_mle.likelihoods.factored import Lookup
from pm_mle.likelihoods.gram import curvature_of, reweighted
from pm_mle.likelihoods.predictors import Shared
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import added
from pm_mle.solver import Bordered

# Numbers for some rows and directions that stay in the cache.
_BLOCK_CELLS = 100_000


def unreplicated_levels(
    estimate: Estimate, rows: Regression, scores: Matrix, clusters: Array | None
) -> Matrix | None:
    """``scores`` has a row for each cluster. With no ``clusters``, each row stands alone."""
    if not estimate.dispersion > 0:
        return None
    informing, least = _Informing.of(estimate, rows), WHOLE if clusters is None else MOST
    units = np.arange(rows.rows) if clusters is None else clusters
    border = informing.whitening.dense_columns
    tops, directions = informing.top_shares(units), np.asarray(informing.whitening[:, border])
    nested = (tops[tops > 0] > WHOLE).all()
    if nested and clusters is not None and informing.is_the_fits:
        # The levels then explain nothing between clusters, so the border's scores show the rest.
        own = np.asarray(scores[:, border])
        if np.isfinite(own).all() and own.size and not is_led(own):
            directions = directions @ split(triangle(own))[1]
    found = [(np.zeros(0), directions[:, :0])]
    if directions.size:
        candidates = informing.bounds(units, directions, tops) > least
        chosen = np.flatnonzero(candidates[units])
        chosen = chosen[np.argsort(units[chosen], kind="stable")]
        groups = np.split(chosen, np.flatnonzero(np.diff(units[chosen])) + 1)
        found += [informing.owned(own, directions, least) for own in groups if len(own)]
    shares, others = map(np.hstack, zip(*found, strict=True))
    if not (len(shares) or (tops > least).any()):
        # The sandwich may still see no variance, as in a level whose responses are all equal.
        # `replicated` looks for that unless it is given None.
        return directions[:, :0]
    return _unseen(estimate, np.where(tops > least, tops, 0), shares, others)


def _unseen(estimate: Estimate, tops: Array, shares: Array, directions: Array) -> Matrix:
    """The spread along each coordinate that has a share in ``tops``, and along some directions."""
    curvature = estimate.optimum.solution.local.curvature
    assert isinstance(curvature, Bordered)
    inner, whole = curvature.inner, shares > WHOLE
    places = np.flatnonzero((tops > 0) & (curvature.norms > 0))
    levels = axes(places, len(tops)) * (missed(tops[places]) / curvature.norms[places])
    # What these levels already stand for is not counted again.
    taken = (tops > WHOLE) & inner
    directions[taken] = -curvature.ratios[taken[inner]] @ directions[~inner]
    directions /= np.sqrt(np.diag(curvature.between(directions, directions)))
    values, vectors = np.linalg.eigh(curvature.between(*[directions[:, whole]] * 2))
    # Those of all the levels of a factor have one that the others span.
    apart = values > 1 - WHOLE
    wholly = directions[:, whole] @ (vectors[:, apart] / np.sqrt(values[apart]))
    mostly = (directions * missed(shares))[:, ~whole]
    return beside([levels, np.hstack([wholly, mostly])]) * np.sqrt(estimate.dispersion)


@dataclass(frozen=True)
class _Informing:
    """What each row of a regression informs, whatever its residual."""

    rows: Regression
    point: Array
    # Combinations of the predictors (a row for each), and each one's weight in each row.
    forms: Array
    weights: Array
    # Of the weighted cross-products of those combinations.
    whitening: Matrix
    is_the_fits: bool

    @classmethod
    def of(cls, estimate: Estimate, rows: Regression) -> "_Informing":
        assert estimate.information is not None
        point, family, count = estimate.point, rows.family, len(rows.predictors)
        if rows.is_rooted and count == 1:
            order = Order.EXPECTED if rows.scoring else Order.OBSERVED
            weights = rows.fold(
                lambda part: _spread(part.terms(point, order).curvature(0, 0), part), np.concatenate
            )[None]
            return cls(rows, point, np.ones((1, 1)), weights, estimate.information.whitening, True)
        # A parameter that all rows share is no cluster's own.
        others = [
            j for j in range(family.locations, count) if not isinstance(rows.predictors[j], Shared)
        ]
        forms, counted = np.eye(count)[others], _spread(rows.weights, rows) > 0
        weights = np.tile(counted, (len(others), 1))
        if family.locations:
            forms = np.vstack(
                [np.pad(family.forms, [(0, 0), (0, count - family.locations)]), forms]
            )
            finite = True if (limit := estimate.optimum.separation) is None else limit.sides == 0
            weights = np.vstack([~np.isnan(family.sides()) & finite, weights])
        gram = curvature_of(
            reweighted(rows, point, lambda j, m: forms[:, j] * forms[:, m] @ weights)
        )
        target = estimate.optimum.remainder or estimate.target
        free = target.box.movable & ~estimate.information.bound & (gram.norms > 0)
        return cls(rows, point, forms, weights, gram.spectrum(free).whitening, False)

    @cached_property
    def _axes(self) -> Array:
        """For each coordinate that is a level, the step of unit information; else zero."""
        return np.asarray(self.whitening.entries.sum(axis=1))

    @cached_property
    def _levels(self) -> tuple[int, Lookup]:
        """The predictor that has the levels, and y: its lookup of the levels' own columns."""
        elimination = self.rows.elimination
        assert elimination is not None
        (lookup,) = elimination.levels.lookups
        own = sparse.diags_array(self._axes).tocsr()[elimination.inner]
        return elimination.owner, Lookup(lookup.levels, lookup.values, lookup.table @ own)

    def top_shares(self, units: Array) -> Array:
        """For each coordinate that is a level, the largest share that one unit has of it."""
        owner, lookup = self._levels
        factors, count = np.square(self.forms[:, owner]), int(units.max()) + 1

        def work(rows: slice) -> Any:
            own, grouping = lookup[rows], Lookup(units[rows], None, sparse.csr_array((count, 0)))
            weights = own.times(factors @ self.weights[:, rows])
            return sparse.csr_array(own.with_lookup(weights, grouping))

        sums = added(in_threads(work, slices(len(units), max(_BLOCK_CELLS, lookup.count))))
        return np.asarray((lookup.table.power(2).T @ sums).max(axis=1).toarray())

    def _layers(self, part: Regression, which: Array | slice, directions: Array) -> list[Array]:
        """For each combination of the predictors, z."""
        changes = part.changes(self.point, directions)
        return [
            np.sqrt(weights[which])[:, None]
            * sum((form[j] * change for j, change in changes.items() if form[j]), np.zeros(1))
            for form, weights in zip(self.forms, self.weights, strict=True)
        ]

    def bounds(self, units: Array, directions: Array, tops: Array) -> Array:
        """For each unit, a bound on the trace of N. It uses that |t|² ≤ s Σ |z|²."""
        lookup = self._levels[1]
        gains = 1 / (1 - (lookup.table != 0) @ np.where(tops > WHOLE, 0, tops))

        def work(part: Regression, block: slice) -> Array:
            squares = sum(np.vecdot(z, z) for z in self._layers(part, block, directions))
            return np.asarray(squares * gains[lookup.levels[block]])

        length = max(_BLOCK_CELLS // directions.shape[1], len(directions))
        blocks, totals = slices(len(units), length), np.zeros(units.max() + 1)
        for block, squares in zip(blocks, self.rows.in_blocks(work, length), strict=True):
            np.add.at(totals, units[block], squares)
        return totals

    def owned(self, own: Array, directions: Array, least: float) -> tuple[Array, Array]:
        """The shares above ``least`` that some rows have, and those directions."""
        owner, lookup = self._levels
        layers = self._layers(self.rows.take(own), own, directions)
        levels = lookup[own].indicators() @ lookup.table
        factors = self.forms[:, owner, None] * np.sqrt(self.weights[:, own])
        shares = np.square(factors).sum(axis=0) @ levels.power(2)
        places = np.flatnonzero((shares > 0) & (shares <= WHOLE))
        mixed = sum(factor[:, None] * z for factor, z in zip(factors, layers, strict=True))
        sums = levels[:, places].T @ mixed
        spare = 1 - shares[places, None]
        # A cluster may have far fewer rows than the border has columns.
        singular, right = np.linalg.svd(
            triangle(np.vstack([*layers, sums / np.sqrt(spare)])), full_matrices=False
        )[1:]
        values, vectors = singular[singular**2 > least] ** 2, right[singular**2 > least].T
        found, moved = directions @ vectors, sums @ vectors / spare
        found[places] += self._axes[places, None] * moved
        return 1 - (1 - values) / (1 + np.square(moved).sum(axis=0)), found


def _spread(values: Array | None, rows: Regression) -> Array:
    return np.broadcast_to(1.0 if values is None else values, rows.rows)
