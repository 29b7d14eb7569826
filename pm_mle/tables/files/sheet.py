"""A data file as a table that the builders can read."""

from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, suggestion
from pm_mle.tables.files.cells import Setting, TextColumn, possible_numbers
from pm_mle.tables.files.delimited import read_delimited
from pm_mle.tables.files.folder import PARQUET
from pm_mle.tables.files.grid import Dialect, Grid, Texts, is_text, tidy, trimmed
from pm_mle.tables.files.layout import find_layout, names_found, skipped_rows
from pm_mle.tables.files.missing import unmatched_note
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.files.source import source_of
from pm_mle.tables.files.statistical import STATISTICAL, read_statistical
from pm_mle.tables.files.totals import summary_rows
from pm_mle.tables.files.typed import LabelledColumn, TypedColumn, TypedFile
from pm_mle.tables.ordering import in_order
from pm_mle.tables.table import Cells, Column

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ROWS_AS_PROOF = 1000
_NOT_FOUND = ("no column", "neither a column", "data lack")

type FileColumn = TextColumn | TypedColumn


class Sheet(Cells):
    """The columns of a file, each read only if it is used.

    Attributes
    ----------
    header_advice
        What to try if a column is not found.
    remarks
        What was assumed about the file as a whole.
    """

    def __init__(
        self, names: list[str], rows: Array, read: Callable[[int], FileColumn], reading: Reading
    ) -> None:
        self.names, self.index = [name for name in names if name], pd.Index(rows)
        self.header_advice, self.remarks = "", list[str]()
        self._places, self._read, self._reading = names, read, reading
        self._used: dict[str, FileColumn] = {}
        self._ordered: dict[str, pd.Categorical] = {}
        for option, given in (("--text", reading.text), ("--codes", reading.codes)):
            for name in set(given) - set(self.names):
                raise ArgumentError(
                    f"{option} names {name!r}, which is not a column. "
                    f"{suggestion(name, self.names)}"
                )

    @property
    def notes(self) -> list[str]:
        """What was assumed about the file, and about the columns that have been used."""
        columns = self._used.values()
        matched = {code for column in columns for code in column.matched}
        notes = [note for column in columns for note in column.notes]
        return [*self.remarks, *notes, *unmatched_note(self._reading, matched)]

    def advice(self, message: str) -> str:
        """What the way in which the file was read adds to the message of an error."""
        if any(words in message for words in _NOT_FOUND):
            return self.header_advice
        return " ".join(
            note
            for name, column in self._used.items()
            if isinstance(column, LabelledColumn) and names_found([name], message)
            for note in column.notes
        )

    def _column(self, name: str) -> FileColumn:
        if name not in self._used:
            self._used[name] = self._read(self._places.index(name))
        return self._used[name]

    def __getitem__(self, name: str) -> Column:
        return self._ordered[name] if name in self._ordered else self._column(name).values

    def levels(self, name: str, fitted: Sequence[Any] | None) -> Column | None:
        return None if name in self._ordered else self._column(name).levels(fitted)

    def doubt(self, name: str) -> str | None:
        return None if name in self._ordered else self._column(name).doubt

    def order(self, name: str, levels: Sequence[str]) -> None:
        """Read a column as these levels, in this order."""
        self._ordered[name] = in_order(self[name], name, levels)

    def value_labels(self, name: str) -> list[str]:
        """The labels in the order of their codes, if this names a column that is read as them."""
        column = self._column(name) if name in self.names else None
        labelled = isinstance(column, LabelledColumn) and column.doubt is None
        return list(getattr(self[name], "categories", ())) if labelled else []

    def label_of_one(self, name: str) -> str | None:
        """The value label of 1, if this names a labelled column of zeros and ones."""
        column = self._column(name) if name in self.names else None
        return column.label_of_one if isinstance(column, LabelledColumn) else None

    def refuse_totals(self, known: Collection[int]) -> None:
        """Refuse a row that sums up others in the columns that were used, unless it is known."""
        used = (each.values for each in self._used.values() if isinstance(each, TextColumn))
        numbers = [each for each in used if isinstance(each, np.ndarray) and each.dtype == float]
        for position in summary_rows(numbers) if numbers and not self._reading.keep_totals else ():
            if position not in known:
                row = self.index[position]
                raise DataError(
                    f"Row {row} holds the sums or the means of the rows above it, so it does not "
                    "look like an observation. Leave it out, with any others of its kind, as in "
                    f"--skip-rows {row}, or keep it with --keep-totals."
                )

    def copied_columns(self, *, typed: bool) -> Iterator[tuple[str, Any]]:
        """Every named column as the file has it, for an output that has types or has only text."""
        for place, name in enumerate(self._places):
            if name:
                yield name, self._read(place).copy(typed=typed)


def read_file(path: Path, reading: Reading, mentions: str) -> Sheet:
    """Read a data file. Its header is the row that has most of the names in ``mentions``."""
    try:
        source = source_of(path)
        if reading.sheet is not None and source.ending not in _WORKBOOKS:
            raise ArgumentError(f"--sheet is for workbooks. {source.name} is not one.")
        if source.ending in PARQUET:
            from pm_mle.tables.files.parquet import read_parquet

            return _from_types(read_parquet(source), reading)
        if source.ending in STATISTICAL:
            return _from_types(read_statistical(source, reading.encoding), reading)
        if source.ending in _WORKBOOKS:
            from pm_mle.tables.files.workbook import read_workbook

            grid, notes = read_workbook(source, reading.sheet, mentions)
            return _from_grid(grid, reading, mentions, notes, None)
        grid, dialect = read_delimited(source, reading, mentions)
        return _from_grid(grid, reading, mentions, [], dialect)
    except OSError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from None


def _from_types(file: TypedFile, reading: Reading) -> Sheet:
    names, kept = list(map(tidy, file.names)), ~skipped_rows(reading.skip_rows, file.length)
    rows = np.flatnonzero(kept) + 1
    setting = Setting(reading, rows, ".", proven_marks=set, typed=True)

    def read(place: int) -> FileColumn:
        cells = file.column(place) if kept.all() else file.column(place).filter(kept)
        if is_text(cells):
            written = trimmed(cells.cast(pa.large_string()).fill_null("").combine_chunks())
            return TextColumn(names[place], Texts(written), setting)
        if file.labels.get(place) and not pa.types.is_temporal(cells.type):
            return LabelledColumn(names[place], cells, file.labels[place], rows, reading)
        return TypedColumn(cells, reading)

    return Sheet(names, rows, read, reading)


def _from_grid(
    grid: Grid, reading: Reading, mentions: str, notes: list[str], dialect: Dialect | None
) -> Sheet:
    layout = find_layout(grid, reading, mentions, dialect)
    usual_mark = "," if dialect and dialect.separator == ";" else "."
    lenient = dialect is not None and reading.encoding is None

    def texts(place: int, rows: slice) -> Texts:
        return grid.column(place, layout.rows[rows])

    def proven_marks() -> set[str]:
        """The decimal marks without which some column would not be numbers."""
        heads = (texts(place, slice(_ROWS_AS_PROOF)) for place in range(len(layout.names)))
        found = (possible_numbers(head, reading) for head in heads)
        return {mark for marks in found if len(marks) == 1 for mark in marks}

    setting = Setting(reading, layout.rows + 1, usual_mark, proven_marks, lenient=lenient)

    def read(place: int) -> FileColumn:
        return TextColumn(layout.names[place], texts(place, slice(None)), setting)

    sheet = Sheet(layout.names, layout.rows + 1, read, reading)
    sheet.remarks = notes + layout.notes
    advice = f"The header was read from row {layout.header + 1}; --header-row names another."
    if lenient and any("\ufffd" in name for name in layout.names):
        advice = (
            "The header is not UTF-8 text. Name the file's encoding; for Excel on Western "
            "Windows, --encoding cp1252."
        )
    elif dialect is not None and np.count_nonzero(layout.names) == 1:
        advice += ' If the file has several columns, name what parts them: --separator ":".'
    sheet.header_advice = advice
    return sheet
