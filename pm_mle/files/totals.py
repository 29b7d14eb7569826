"""Refuses a row that sums up the others, which would be fitted as one more observation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError
from pm_mle.files.grid import Texts, as_mask

_WORDS = (
    "totals?|totale|totaal|sum|summe|somme|suma|gesamt|insgesamt|gesamtergebnis|zwischensumme|"
    "mean|average|avg|median|mittelwert|moyenne|overall|合計|合计|итого"
)
_LABEL = rf"(?i)^(?:(?:grand|sub)[- ]?)?(?:{_WORDS})[:.]?$"
# As in "North total" or "Total (n = 20)", but also "total knee replacement".
_PHRASE = r"(?i)(?:^|\s)(?:sub-?)?total(?:$|[\s:])"
_GRADE = r"(?i)^(good|poor|bad|high|low|(above|below) .*)$"
# Labels are sought in the whole of the first columns, and in the last rows of the others.
_FIRST_COLUMNS = 3
_NEAR = 200
_LAST_ROWS = 4
_MAX_TRIED = 20


def _matches(written: Any, pattern: str) -> Array:
    return np.flatnonzero(as_mask(pc.match_substring_regex(written, pattern)))


@dataclass(frozen=True)
class Totals:
    """A table's names and row numbers, and ways to get some rows of the column at a place."""

    names: list[str]
    rows: Array
    texts: Callable[[int, slice], Texts]
    values: Callable[[int, slice], Array | None]

    def refuse(self) -> None:
        """Raise for a row that is labelled as a total, or that holds the sums of those above."""
        for place, name in enumerate(self.names):
            if (row := self._labelled(place)) is not None:
                label = self.texts(place, slice(row, row + 1)).written[0].as_py()
                raise self._refusal(row, f"has {label!r} in column {name!r}")
        summed = self._summed(0, len(self.rows))
        # One sum alone could be chance.
        if len(summed) > 1 or (summed and self._last_row_has_a_gap()):
            name = self.names[summed[0]]
            raise self._refusal(-1, f"holds the sum of the rows above in column {name!r}")

    def _labelled(self, place: int) -> int | None:
        """A row with a total's label, unless that may be a level like any other."""
        count = len(self.rows)
        first = 0 if place < _FIRST_COLUMNS else max(count - _NEAR, 0)
        written = self.texts(place, slice(first, None)).written
        labels = _matches(written, _LABEL)
        if len(labels):
            spellings = written.take(labels[:_MAX_TRIED]).to_pylist()
            at_an_end = first + labels[0] >= max(count - _LAST_ROWS, 2) or first + labels[-1] == 0
            rating = spellings[0].casefold() == "average" and len(_matches(written, _GRADE))
            among_numbers = 2 * len(_matches(written, r"^[\d.,]+$")) > len(written)
            if among_numbers or (at_an_end and len(set(spellings)) == len(labels) and not rating):
                return int(first + labels[0])
        start = 0
        for row in first + np.union1d(labels, _matches(written, _PHRASE))[:_MAX_TRIED]:
            if self._summed(start, row + 1):
                return int(row)
            start = row + 1
        return None

    def _summed(self, start: int, stop: int) -> list[int]:
        """The columns in which the last of some rows is the sum of the others."""
        found = []
        for place in range(len(self.names)):
            # The last rows show cheaply that most columns are no sums.
            if _stands_out(self.values(place, slice(max(stop - _NEAR, start), stop)), least=0):
                column = self.values(place, slice(start, stop))
                if column is not None and _stands_out(column, least=3):
                    found += [place] * bool(np.isclose(np.nansum(column[:-1]), column[-1], 1e-3, 0))
        return found

    def _last_row_has_a_gap(self) -> bool:
        columns = (self.texts(place, slice(-_NEAR, None)) for place in range(len(self.names)))
        empty = (_matches(column.written, "^$") for column in columns)
        return any(list(rows) == [min(len(self.rows), _NEAR) - 1] for rows in empty)

    def _refusal(self, position: int, why: str) -> DataError:
        row = self.rows[position]
        return DataError(
            f"Row {row} {why}, so it looks like a total rather than an observation. Leave it out "
            f"with --skip-rows {row}, or keep it with --keep-totals."
        )


def _stands_out(column: Array | None, *, least: int) -> bool:
    """Whether the last value exceeds all the others, of which at least so many are not zero."""
    if column is None or np.isinf(column).any():
        return False
    parts = np.abs(np.nan_to_num(column[:-1]))
    return bool(np.count_nonzero(parts) >= least and abs(column[-1]) > parts.max(initial=0))
