"""The cells of a file as text, before anything is known of their meaning."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pm_mle.core.arrays import Array

# Ordinary, non-breaking, thin, ideographic and zero-width spaces, and the NUL that pads a field.
_SPACES = " \t\r\n\xa0\u2007\u2009\u202f\u3000\u200b\ufeff\0"
_ROWS_AT_ONCE = 500


def tidy(text: str) -> str:
    """Text with single spaces between its words, and its accents in one form."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def trimmed(texts: Any) -> Any:
    return pc.utf8_trim(texts, _SPACES)


def is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def as_mask(flags: Any) -> Array:
    return np.asarray(flags.to_numpy(zero_copy_only=False), dtype=bool)


@dataclass(frozen=True)
class Dialect:
    """How a text file was split into cells."""

    separator: str
    # Whether the rows start with a cell in quotation marks.
    quoted: bool


@dataclass(frozen=True)
class Texts:
    """The cells of one column."""

    written: Any
    # A workbook's numeric cells, which need no reading; NaN for the others.
    exact: Array | None = None


@dataclass(frozen=True)
class Grid:
    """Rows of any lengths, with all their cells in one Arrow array."""

    cells: Any
    lengths: Array
    exact: Array | None = None

    @classmethod
    def from_rows(cls, rows: Iterable[list[str]], exact: Array | None = None) -> "Grid":
        kind = pa.large_list(pa.large_string())
        parts = (pa.array(batch, kind) for batch in batched(rows, _ROWS_AT_ONCE))
        whole = pa.chunked_array(parts, kind).combine_chunks()
        return cls(trimmed(whole.flatten()), whole.value_lengths().to_numpy(), exact)

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def _starts(self) -> Array:
        return np.asarray(np.cumsum(self.lengths) - self.lengths)

    @cached_property
    def reach(self) -> Array:
        """The length of each row without the empty cells at its end."""
        filled, reach = as_mask(pc.not_equal(self.cells, "")), self.lengths.copy()
        rows = np.flatnonzero(reach)
        while len(rows := rows[~filled[self._starts[rows] + reach[rows] - 1]]):
            reach[rows] -= 1
            rows = rows[reach[rows] > 0]
        return reach

    def row(self, position: int) -> list[str]:
        cells = self.cells.slice(self._starts[position], self.lengths[position])
        return [tidy(cell) for cell in cells.to_pylist()]

    def column(self, place: int, rows: Array) -> Texts:
        """The cells at one place in some rows; empty where a row is too short."""
        absent = self.lengths[rows] <= place
        at = np.where(absent, 0, self._starts[rows] + place)
        written = self.cells.take(pa.array(at, mask=absent)).fill_null("")
        return Texts(written, None if self.exact is None else self.exact[at])
