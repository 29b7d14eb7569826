"""A data file as a table that the builders can read."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, suggestion
from pm_mle.core.table import Cells, Column
from pm_mle.files.cells import Setting, TextColumn, possible_numbers
from pm_mle.files.folder import PARQUET
from pm_mle.files.grid import Grid, Texts
from pm_mle.files.layout import find_layout
from pm_mle.files.reading import Reading
from pm_mle.files.totals import Totals

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROWS_AS_PROOF = 1000


class Sheet(Cells):
    """The columns of a file, each read only if it is used.

    Attributes
    ----------
    advice
        What to try if a column is not found.
    """

    def __init__(
        self,
        names: list[str],
        rows: Array,
        fetch: Callable[[int, slice], Any],
        reading: Reading,
        *,
        usual_mark: str = ".",
        typed: bool = False,
        lenient: bool = False,
    ) -> None:
        self.names, self.index = [name for name in names if name], pd.Index(rows)
        self.advice, self.remarks = "", list[str]()
        self._places, self._fetch, self._reading = names, fetch, reading
        self._setting = Setting(reading, rows, usual_mark, self._proven_marks, typed, lenient)
        self._read: dict[str, Any] = {}
        for name in set(reading.text) - set(self.names):
            raise ArgumentError(
                f"--text names {name!r}, which is not a column. {suggestion(name, self.names)}"
            )

    @property
    def notes(self) -> list[str]:
        """What was assumed about the file, and about the columns that have been read."""
        columns = (each for each in self._read.values() if isinstance(each, TextColumn))
        return [*self.remarks, *(note for column in columns for note in column.notes)]

    def _column(self, name: str) -> Any:
        if name not in self._read:
            cells = self._fetch(self._places.index(name), slice(None))
            is_text = isinstance(cells, Texts)
            self._read[name] = TextColumn(name, cells, self._setting) if is_text else cells
        return self._read[name]

    def __getitem__(self, name: str) -> Column:
        column = self._column(name)
        return column.values if isinstance(column, TextColumn) else column

    def levels(self, name: str, fitted: Sequence[Any] | None) -> Column | None:
        column = self._column(name)
        return column.levels(fitted) if isinstance(column, TextColumn) else None

    def doubt(self, name: str) -> str | None:
        column = self._column(name)
        return column.doubt if isinstance(column, TextColumn) else None

    def copied_columns(self) -> Iterator[tuple[str, Any]]:
        """Every named column as the file has it, but with plain numbers for ones such as 1,5."""
        for place, name in enumerate(self._places):
            if name:
                cells = self._fetch(place, slice(None))
                is_text = isinstance(cells, Texts)
                yield (
                    name,
                    TextColumn(name, cells, self._setting).copy() if is_text else cells.to_pandas(),
                )

    def _proven_marks(self) -> set[str]:
        """The decimal marks without which some column would not be numbers."""
        heads = (self._fetch(place, slice(_ROWS_AS_PROOF)) for place in range(len(self._places)))
        found = (possible_numbers(head, self._reading) for head in heads)
        return {mark for marks in found if len(marks) == 1 for mark in marks}


def read_file(path: Path, reading: Reading, mentions: str) -> Sheet:
    """Read a data file. Its header is the row that has most of the names in ``mentions``."""
    suffix = path.suffix.lower()
    if reading.sheet is not None and suffix not in _WORKBOOKS:
        raise ArgumentError(f"--sheet is for workbooks, and {str(path)!r} is not one.")
    try:
        if suffix in PARQUET:
            from pm_mle.files.parquet import read_parquet

            return Sheet(*read_parquet(path, reading), reading, typed=True)
        if suffix in _WORKBOOKS:
            from pm_mle.files.workbook import read_workbook

            grid, notes = read_workbook(path, reading.sheet, mentions)
            return _from_grid(grid, reading, mentions, notes, None)
        from pm_mle.files.delimited import read_delimited

        grid, separator = read_delimited(path, reading)
        return _from_grid(grid, reading, mentions, [], separator)
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None


def _from_grid(
    grid: Grid, reading: Reading, mentions: str, notes: list[str], separator: str | None
) -> Sheet:
    layout = find_layout(grid, reading, mentions)
    usual_mark = "," if separator == ";" else "."
    lenient = separator is not None and reading.encoding is None

    def texts(place: int, rows: slice) -> Texts:
        return grid.column(place, layout.rows[rows])

    def values(place: int, rows: slice) -> Array | None:
        found = possible_numbers(texts(place, rows), reading)
        return found.get(usual_mark, next(iter(found.values()), None))

    if not reading.keep_totals:
        Totals(layout.names, layout.rows + 1, texts, values).refuse()
    sheet = Sheet(
        layout.names, layout.rows + 1, texts, reading, usual_mark=usual_mark, lenient=lenient
    )
    sheet.remarks = notes + layout.notes
    sheet.advice = f"The header was read from row {layout.header + 1}; --header-row names another."
    if lenient and any("\ufffd" in name for name in layout.names):
        sheet.advice = (
            "The header is not UTF-8 text. Name the file's encoding; for Excel on Western "
            "Windows, --encoding cp1252."
        )
    elif separator is not None and np.count_nonzero(layout.names) == 1:
        sheet.advice += ' If the file has several columns, name what parts them: --separator " ".'
    return sheet
