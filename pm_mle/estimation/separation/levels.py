"""Levels of a factor whose rows all run the same way, as those with no success do.

Such a level is separated whatever the other coefficients are, so the thousands of them that a panel
may have need no place in the linear feasibility problem.
"""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array, slices
from pm_mle.core.structured import Matrix, as_sparse
from pm_mle.estimation.separation.forms import constraints
from pm_mle.likelihoods.factored import Lookup
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box

# How many kinds of row each level keeps, to tell the limit of a function that has a part in it.
_PATTERNS = 8
# See `_ways`.
_OPPOSITE = np.array([0, 2, 1, 3], dtype=np.int8)
_BLOCK = 50_000


def _ways(regression: Regression) -> Array:
    """By form and row, 1 if it must not fall, plus 2 if it must not rise."""

    def of(part: Regression) -> Array:
        sides = part.family.sides()
        return np.asarray((sides >= 0).view(np.int8) + 2 * (sides <= 0).view(np.int8))

    return np.asarray(regression.fold(of, np.hstack))


def _pulls(regression: Regression, owner: int, lookup: Lookup, ways: Array) -> Array:
    """By level, whether some constraint forbids it to fall, and whether one forbids it to rise."""
    seen = np.zeros((4, lookup.count), dtype=bool)
    for weight, own in zip(regression.family.forms[:, owner], ways, strict=True):
        signs = np.sign(weight if lookup.values is None else weight * lookup.values)
        if signs.any():
            own = (
                own if (signs > 0).all() else np.where(signs > 0, own, _OPPOSITE[own] * (signs < 0))
            )
            for rows in slices(len(own), _BLOCK):
                seen[own[rows], lookup.levels[rows]] = True
    return np.asarray(seen[1:3] | seen[3])


def _in_levels(regression: Regression, owner: int, lookup: Lookup, chosen: Array) -> Array:
    """By form and row, the constraints that have a part in some levels."""
    rows = chosen[lookup.levels] & (True if lookup.values is None else lookup.values != 0)
    return np.asarray((regression.family.forms[:, owner, None] != 0) & rows)


def suspects(regression: Regression) -> Array:
    """By form and row, those in a level of any factor that runs one way once others are gone."""
    ways = left = _ways(regression)
    lookups = [
        (owner, lookup)
        for owner, each in enumerate(regression.predictors[: regression.family.locations])
        if isinstance(each, Linear) and each.is_sparse
        for lookup in each.design.lookups
    ]
    while True:
        before = left
        for owner, lookup in lookups:
            if (pure := np.not_equal(*_pulls(regression, owner, lookup, left))).any():
                left = left * ~_in_levels(regression, owner, lookup, pure)
        if left is before:
            return np.asarray(left != ways)


@dataclass(frozen=True)
class PureLevels:
    """The eliminated levels that run away on their own, and those that have no rows."""

    # Their places among the coordinates of f, and the way in which each runs; 0 if it has no rows.
    places: Array
    signs: Array
    # By form and row, their constraints.
    gone: Array
    # For each of those, its level among these, and its slope in that level's coordinate.
    owners: Array
    slopes: Array

    @classmethod
    def of(cls, regression: Regression, box: Box) -> "PureLevels":
        ways, elimination, none = _ways(regression), regression.elimination, np.zeros(0, int)
        if elimination is None or elimination.owner >= regression.family.locations:
            return cls(none, none, np.zeros(ways.shape, dtype=bool), none, none)
        owner, (lookup,), inner = elimination.owner, elimination.levels.lookups, elimination.inner
        up, down = 1.0 * _pulls(regression, owner, lookup, ways)
        same, opposite = lookup.table > 0, lookup.table < 0
        rises, falls = up @ same + down @ opposite > 0, down @ same + up @ opposite > 0
        blocked = (rises & np.isfinite(box.upper[inner])) | (falls & np.isfinite(box.lower[inner]))
        pure = ~(rises & falls) & ~blocked & box.movable[inner]
        table = lookup.table[:, pure]
        gone = _in_levels(regression, owner, lookup, np.diff(table.indptr) > 0) & (ways > 0)
        forms, rows = np.nonzero(gone)
        picked = lookup[rows].indicators(regression.family.forms[forms, owner]) @ table
        places = np.searchsorted(regression.location_columns, np.flatnonzero(inner)[pure])
        return cls(places, (1 * rises - falls)[pure], gone, picked.indices, picked.data)

    def offsets(self, regression: Regression, directions: Array) -> Array:
        """For each constraint and direction, how far its level has to go back to cancel that."""
        rows = np.flatnonzero(self.gone.any(axis=0))
        if not (len(rows) and directions.size):
            return np.zeros((len(self.owners), directions.shape[1]))
        found = constraints(regression.take(rows), regression.location_columns, directions)
        return np.asarray(found.vectors[self.gone[:, rows][found.relevant]] / self.slopes[:, None])

    def patterns(self, offsets: Array, tolerance: float) -> Array:
        """Some distinct offsets of each level, the shortest first, by turn, level and direction."""
        lengths = np.linalg.norm(offsets, axis=1)
        marks = np.round(
            offsets @ np.random.default_rng(0).uniform(1, 2, offsets.shape[1]) / tolerance
        )
        order = np.lexsort([marks, self.owners]) if offsets.size else np.arange(0)
        fresh = order[
            np.r_[True, (np.diff(marks[order]) != 0) | (np.diff(self.owners[order]) != 0)][
                : len(order)
            ]
        ]
        fresh = fresh[np.lexsort([lengths[fresh], self.owners[fresh]])]
        owners = self.owners[fresh]
        turns = np.arange(len(fresh)) - np.searchsorted(owners, owners)
        count = min(turns.max(initial=0) + 1, _PATTERNS)
        found = np.zeros((count, len(self.places), offsets.shape[1]))
        for turn in range(count):
            found[turn:, owners[turns == turn]] = offsets[fresh[turns == turn]]
        return found


@dataclass(frozen=True)
class Runaways:
    """What a `Separation` keeps of its pure levels."""

    places: Array
    signs: Array
    # See `PureLevels.patterns`; the directions are the columns of the separation's span.
    patterns: Array

    def parts(self, functions: Matrix) -> tuple[Matrix, Array]:
        """Some functions' slopes in these levels, and the way in which those take each of them.

        That is ±1, 0 if it has no part in them, and NaN if they disagree or have no way.
        """
        own = as_sparse(functions[:, self.places])
        signed = own.sign() * self.signs
        total, count = signed.sum(axis=1), (own != 0).sum(axis=1)
        return own, np.where(np.abs(total) == count, np.sign(total), np.nan)
