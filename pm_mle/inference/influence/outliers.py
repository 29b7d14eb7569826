"""Finds values that lie far outside the rest, as totals and codes for missing values do.

"Far" means a gap: the nearest such value is several times as distant from the middle as the
furthest of the others. Long tails have no such gap, so they pass, however long they are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_mle.core.arrays import Array, in_threads

# The gap that sets up to _FEW values apart. More than that could be a part of the design, such as
# a high dose, and need the wider one. They may not be over a quarter of the rows.
GAP, _FEW, _WIDE_GAP, _LARGEST_SHARE = 4.0, 5, 15.0, 0.25
# But one repeated value beyond so many distinct ones is a code, in up to this share of the rows.
_DISTINCT, _CODED_SHARE = 8, 0.45
# About how often a normal sample may show a gap by chance. It matters below eight rows.
_CHANCE = 1e-4
# Residuals need more, since the fit to the other rows has made theirs as small as it can.
_RESIDUAL_GAP, _RESIDUAL_CHANCE = 6.0, 1e-6
_SUBSAMPLE, _PIECE_CELLS = 1000, 250_000


@dataclass(frozen=True)
class Fence:
    """Values at ``distance`` or more from ``middle`` are far outside the rest."""

    middle: float
    distance: float

    def excludes(self, values: Array) -> Array:
        return np.asarray(np.abs(values - self.middle) >= self.distance)


def subsample(rows: int) -> Array | slice:
    """Evenly spaced rows, or all if they are few."""
    return np.linspace(0, rows - 1, _SUBSAMPLE).astype(int) if rows > _SUBSAMPLE else slice(None)


def count_far(distances: Array, rows: int) -> int:
    """How many of some distances, in falling order, a gap sets apart from the others."""
    most = min(int(rows * _CODED_SHARE), len(distances) - 1)
    # The chance of a gap of g in a normal sample falls about as g^-(n - 1).
    least = max(GAP, _CHANCE ** (-1 / max(rows - 1, 1)))
    outer, inner = distances[:most], distances[1 : most + 1]
    for count in np.flatnonzero((outer >= least * inner) & (inner > 0))[::-1] + 1:
        edge = distances[count]
        gap, nearer = distances[count - 1] / edge, distances[(distances < edge) & (distances > 0)]
        # In a series such as 1, 10, 100, 1000, each gap is as wide as the one before.
        regular = len(nearer) and gap < 2 * edge / nearer[0]
        few = count <= rows * _LARGEST_SHARE and (count <= _FEW or gap >= _WIDE_GAP)
        repeated = distances[0] == distances[count - 1]
        # Values at the middle show no scale. In a column that is mostly zero, as a spline's is, a
        # stray one just above zero does not make all the others far.
        few &= repeated or 2 * count <= rows - np.count_nonzero(distances == 0)
        coded = repeated and len(np.unique(nearer)) >= _DISTINCT
        if not regular and (few or coded):
            return int(count)
    return 0


def usual_ranges(sample: Array) -> tuple[Array, Array]:
    """For each column of some rows, its median, and a distance that no far value is within."""
    ordered, most = np.sort(sample, axis=0), int(len(sample) * _CODED_SHARE)
    middles = ordered[len(ordered) // 2]
    edges = np.maximum(middles - ordered[0], ordered[-1] - middles)
    # More than the largest share of the values lie this far out, so any gap is beyond it.
    inner = np.minimum(middles - ordered[most // 2], ordered[-1 - (most + 1) // 2] - middles)
    if (wide := edges >= GAP * inner).any():
        distances = np.sort(np.abs(ordered[:, wide] - middles[wide]), axis=0)[::-1][: most + 1]
        gaps = (distances[:-1] >= GAP * distances[1:]) & (distances[1:] > 0)
        edges[wide] = np.minimum(edges[wide], distances[1:].min(axis=0, where=gaps, initial=np.inf))
    return middles, GAP * edges


def extremes(arrays: Sequence[Array]) -> Array:
    """The least and the greatest value (rows) of each column of some matrices."""
    # Few and long pieces, since a call for each column of a short block costs more than its work.
    pieces = [np.array_split(array, -(-array.size // _PIECE_CELLS) or 1) for array in arrays]
    flat, cells = [*chain(*pieces)], sum(array.size for array in arrays)
    found = iter(in_threads(_extremes, flat) if cells > 16 * _PIECE_CELLS else map(_extremes, flat))
    return np.hstack([_extremes(np.vstack([next(found) for _ in own])) for own in pieces])


def _extremes(block: Array) -> Array:
    rows, columns = block.shape
    if block.flags.c_contiguous and columns > 1 and rows > 256:
        # NumPy reduces short rows slowly, so 64 of them are laid end to end.
        whole = rows // 64 * 64
        long = block[:whole].reshape(-1, 64 * columns)
        ends = (end.reshape(64, columns) for end in (long.min(axis=0), long.max(axis=0)))
        block = np.vstack([*ends, block[whole:]])
    return np.array([block.min(axis=0), block.max(axis=0)], dtype=float)


def fence(values: Array, middle: float, rows: int) -> Fence | None:
    """The fence of a column of so many rows, given at least all its outer values."""
    distances = np.sort(np.abs(values - middle))[::-1]
    count = count_far(distances, rows)
    return Fence(middle, float(distances[count - 1])) if count else None


def may_have_far_residuals(residuals: Array) -> Array:
    """A quick test. A far row drags the fit towards itself, which narrows its gap."""
    sizes = np.sort(np.abs(residuals))
    return np.asarray(
        sizes[..., -1] > 3 * sizes[..., int(sizes.shape[-1] * (1 - _LARGEST_SHARE)) - 1]
    )


class Hats(NamedTuple):
    """The hat matrices of some least-squares fits, as far as `far_residuals` needs them."""

    # By fit and row.
    diagonals: Array
    # From a row of each fit, to that column of its matrix.
    columns: Callable[[Array], Array]
    rank: int

    @classmethod
    def of(cls, basis: Array) -> "Hats":
        """From orthonormal columns that span each fit's Jacobian."""

        def columns(rows: Array) -> Array:
            return np.asarray(np.matvec(basis, basis[np.arange(len(basis)), rows]))

        return cls(np.vecdot(basis, basis), columns, basis.shape[2])


def far_residuals(residuals: Array, hats: Hats, rounding: Array | float) -> Array:
    """For each of some least-squares fits (rows), which rows lie far from the fit to the others.

    With H for the hat matrix, leaving out row i lowers the sum of squares by r_i² / (1 - H_ii), and
    adds H_ji r_i / (1 - H_ii) to each other residual r_j. Rows go one by one, so that several far
    ones cannot hide each other.
    """
    (fits, rows), rank = residuals.shape, hats.rank
    residuals, free, each = residuals.copy(), 1 - hats.diagonals, np.arange(fits)
    earlier, least = list[tuple[Array, Array]](), np.full(fits, np.inf)
    gone, found = np.zeros((2, fits, rows), dtype=bool)
    for count in range(1, min(_FEW, int(rows * _LARGEST_SHARE), rows - rank - 1) + 1):
        gains = residuals**2 / np.where(free > 1e-8, free, np.inf)
        row = each, gains.argmax(axis=1)
        least, hat, own = np.minimum(least, gains[row]), hats.columns(row[1]), free[row][:, None]
        for column, size in earlier:
            hat += column * (column[row][:, None] / size)
        earlier.append((hat, own))
        residuals += hat * (residuals[row][:, None] / own)
        free -= hat**2 / own
        gone[row] = True
        residuals[gone] = free[gone] = 0
        df, squares = rows - rank - count, np.square(residuals)
        apart = (least >= _RESIDUAL_GAP**2 * squares.max(axis=1)) & (least > rounding**2)
        if apart.any():
            tail = special.fdtrc(1, df, least / (squares.sum(axis=1) / df))
            apart &= tail * special.comb(rows, count) < _RESIDUAL_CHANCE
            found = np.where(apart[:, None], gone, found)
    return np.asarray(found)
