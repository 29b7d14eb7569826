"""Holds a term with many levels as two columns: each row's level, and its value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorVariable
from scipy import sparse

from pm_mle.core.arrays import Array, stack_columns
from pm_mle.core.errors import FormulaError

MANY_LEVELS = 64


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
    def of(cls, matrix: sparse.csc_matrix, terms: list[slice]) -> "Packing":
        """The packing of a sparse matrix, given each term's columns."""
        packed = [
            span
            for span in terms
            if span.stop - span.start >= MANY_LEVELS and _entries(matrix, span) is not None
        ]
        dense = np.ones(matrix.shape[1], dtype=bool)
        for span in packed:
            dense[span] = False
        return cls(np.flatnonzero(dense), packed)

    def pack(self, matrix: sparse.csc_matrix, given: dict[int, Array]) -> Array:
        """The packed matrix, with some of its dense columns given apart."""
        columns = [
            given[place] if place in given else matrix[:, [place]].toarray()[:, 0]
            for place in self.dense.tolist()
        ]
        pairs = [_entries(matrix, span) for span in self.packed]
        if any(pair is None for pair in pairs):
            raise FormulaError("A term with many levels has several of them in one of these rows.")
        values = columns + [part for p in pairs if p for part in p]
        return stack_columns(values, matrix.shape[0])

    def _pairs[D: (Array, TensorVariable)](self, design: D) -> list[tuple[D, D]]:
        firsts = len(self.dense) + 2 * np.arange(len(self.packed))
        return [(design[:, k].astype("int64"), design[:, k + 1]) for k in firsts.tolist()]

    def product(self, design: TensorVariable, beta: TensorVariable) -> TensorVariable:
        """The graph of the whole design times its coefficients."""
        parts = [beta[places] * values for places, values in self._pairs(design)]
        if len(self.dense):
            parts.insert(0, pt.dot(design[:, : len(self.dense)], beta[self.dense]))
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


def _entries(matrix: sparse.csc_matrix, span: slice) -> tuple[Array, Array] | None:
    """Each row's one column and value among some columns; None if a row has several."""
    starts = matrix.indptr[span.start : span.stop + 1]
    rows, stored = matrix.indices[starts[0] : starts[-1]], matrix.data[starts[0] : starts[-1]]
    places, values = np.full(matrix.shape[0], float(span.start)), np.zeros(matrix.shape[0])
    real = stored != 0
    if np.bincount(rows := rows[real]).max(initial=0) > 1:
        return None
    places[rows] = np.repeat(np.arange(span.start, span.stop), np.diff(starts))[real]
    values[rows] = stored[real]
    return places, values
