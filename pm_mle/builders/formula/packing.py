"""Holds a term with many levels as two columns: each row's level, and its value."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable
from scipy import sparse

from pm_mle.core.arrays import Array

# A design is packed if some factor has more levels than the first. Its terms are then packed from
# the second number of columns, at which a pair takes less room than they do.
MANY_LEVELS, PACKED_COLUMNS = 64, 3


class Moments(NamedTuple):
    """Of each column of a design."""

    means: Array
    deviations: Array
    constant: Array


def moments(design: Array) -> Moments:
    return Moments(design.mean(axis=0), design.std(axis=0), np.ptp(design, axis=0) == 0)


@dataclass(frozen=True)
class Packing:
    """The dense columns come first, and then a pair for each packed term."""

    dense: Array
    # For each packed term, its coefficients.
    packed: list[slice]

    @classmethod
    def of(cls, packed: list[slice], size: int) -> "Packing":
        dense = np.ones(size, dtype=bool)
        for span in packed:
            dense[span] = False
        return cls(np.flatnonzero(dense), packed)

    def _pairs[D: (Array, TensorVariable)](self, design: D) -> list[tuple[D, D]]:
        firsts = len(self.dense) + 2 * np.arange(len(self.packed))
        return [(design[:, k].astype("int64"), design[:, k + 1]) for k in firsts.tolist()]

    def product(self, design: TensorVariable, beta: TensorVariable, skipped: int) -> TensorVariable:
        """The graph of the whole design times its coefficients, which skip the first columns."""
        whole = pt.concatenate([np.zeros(skipped), beta]) if skipped else beta
        parts = [whole[places] * values for places, values in self._pairs(design)]
        if len(own := self.dense[skipped:] - skipped):
            parts.insert(0, pt.dot(design[:, skipped : len(self.dense)], beta[own]))
        return sum(parts[1:], parts[0])

    def moments(self, design: Array) -> Moments:
        size, rows = len(self.dense) + sum(s.stop - s.start for s in self.packed), len(design)
        means, squares = np.zeros((2, size))
        for places, values in self._pairs(design):
            means += np.bincount(places, values, size) / rows
            squares += np.bincount(places, values**2, size) / rows
        found = Moments(means, np.sqrt((squares - means**2).clip(0)), squares == 0)
        for whole, own in zip(found, moments(design[:, : len(self.dense)]), strict=True):
            whole[self.dense] = own
        return found

    def coefficient(self, packed_row: Array, column: int) -> int:
        """Which coefficient a packed column stands for in one row."""
        if column < len(self.dense):
            return int(self.dense[column])
        return int(packed_row[column - (column - len(self.dense)) % 2])


def entries(matrix: sparse.csc_matrix, span: slice) -> tuple[Array, Array] | None:
    """Each row's one place and value among some columns; None if a row has several."""
    starts = matrix.indptr[span.start : span.stop + 1]
    rows, stored = matrix.indices[starts[0] : starts[-1]], matrix.data[starts[0] : starts[-1]]
    places, values = np.zeros(matrix.shape[0], dtype=np.int32), np.zeros(matrix.shape[0])
    real = stored != 0
    if np.bincount(rows := rows[real]).max(initial=0) > 1:
        return None
    places[rows] = np.repeat(np.arange(span.stop - span.start), np.diff(starts))[real]
    values[rows] = stored[real]
    return places, values


def dummies(column: pd.Categorical, levels: list[Hashable], count: int) -> tuple[Array, Array]:
    """The same for a factor, of which the last ``count`` levels have a column."""
    places = pd.Index(levels, tupleize_cols=False).get_indexer(column.categories)
    places = (places - (len(levels) - count)).astype(np.int32).take(column.codes)
    present = places >= 0
    return places.clip(0, out=places), present
