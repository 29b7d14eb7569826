"""Finds the table in a grid of cells: its header, and the rows that belong to it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, listing
from pm_mle.tables.files.grid import Dialect, Grid, as_mask, tidy
from pm_mle.tables.files.numerals import readings
from pm_mle.tables.files.reading import Reading

ROWS_SEARCHED = 100
_NUMERIC = re.compile(r"[-+]?[\d.,]+")


@dataclass(frozen=True)
class Layout:
    """Where a table is. Rows are counted from 0 here, and from 1 in messages."""

    header: int
    # One for each place in a row; empty for a column with no name.
    names: list[str]
    rows: Array
    notes: list[str]


def names_found(cells: Iterable[str], mentions: str) -> set[str]:
    """The cells that are words of a formula, whatever their case."""
    mentions = tidy(mentions).casefold()
    return {
        cell
        for cell in {tidy(cell).casefold() for cell in cells}
        if cell in mentions
        and not _NUMERIC.fullmatch(cell)
        and any(map(str.isalnum, cell))
        and re.search(rf"(?<![\w.]){re.escape(cell)}(?![\w.])", mentions)
    }


def find_layout(grid: Grid, reading: Reading, mentions: str, dialect: Dialect | None) -> Layout:
    rows = np.flatnonzero((grid.reach > 0) & ~skipped_rows(reading.skip_rows, len(grid)))
    if not len(rows):
        raise DataError("The file is empty.")
    if reading.header_row is None:
        header = int(rows[header_among([grid.row(row) for row in rows[:ROWS_SEARCHED]], mentions)])
    elif (header := reading.header_row - 1) not in rows:
        raise ArgumentError(f"--header-row is {header + 1}, but there is nothing in that row.")
    names, notes = grid.row(header), []
    if reading.header_row is None and header > rows[0]:
        notes.append(f"The header is in row {header + 1}, and the rows above it are left out.")
    rows = rows[rows > header]
    if grid.reach[header] > 1 and (footnotes := _footnotes(grid, rows)):
        notes.append(f"The text from row {rows[-footnotes] + 1} on is taken for a footnote.")
        rows = rows[:-footnotes]
    if not len(rows):
        raise DataError(f"The file has no rows below its header, which is in row {header + 1}.")
    if dialect and _has_row_names(grid, header, rows, dialect):
        notes.append("The header is one name short, so the first column is taken for row names.")
        return Layout(header, ["", *names], rows, notes)
    _refuse_ragged(grid, header, rows, pad=reading.pad_rows)
    _refuse_second_header(grid, header, rows)
    return Layout(header, names, rows, notes)


def skipped_rows(ranges: str | None, count: int) -> Array:
    """Which of a file's rows are in ranges such as ``2,40-42``."""
    skipped = np.zeros(count, dtype=bool)
    for part in ranges.split(",") if ranges is not None else ():
        ends = re.fullmatch(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?", part)
        if ends is None or not 1 <= int(ends[1]) <= min(int(ends[2] or ends[1]), count):
            raise ArgumentError(
                f"--skip-rows takes rows from 1 to {count}, as in 2,40-42, and not {part!r}."
            )
        skipped[int(ends[1]) - 1 : int(ends[2] or ends[1])] = True
    return skipped


def header_among(cells: list[list[str]], mentions: str) -> int:
    """The place of the first full row of those that name most of the model's columns."""
    found = np.array([len(names_found(row, mentions)) for row in cells])
    filled = np.array([sum(map(bool, row)) for row in cells])
    best = found == found.max()
    # A column of row names often has no name of its own, and a title has a single cell.
    fullest = np.median(filled[best]) if not found.max() else filled[best].max()
    return int(np.argmax(best & (filled >= max(fullest - 1, min(fullest, 2)))))


def _footnotes(grid: Grid, rows: Array) -> int:
    """The number of rows at the end that are a single cell of several words."""
    count = 0
    for row in rows[::-1]:
        words = re.findall(r"[^\W\d]{2,}", grid.row(row)[0])
        if grid.reach[row] > 1 or len(words) < 2:
            break
        count += 1
    return count


def _has_row_names(grid: Grid, header: int, rows: Array, dialect: Dialect) -> bool:
    """Whether each row starts with a name that the header leaves out, as in R's write.table."""
    width = int(grid.lengths[header])
    if grid.reach[header] < width or (grid.lengths[rows] != width + 1).any():
        return False
    # The cell too many may be at the end instead: a closing separator, with the odd remark.
    if 2 * (grid.reach[rows] > width).sum() <= len(rows):
        return False
    names = grid.column(0, rows).written
    if len(pc.unique(names)) < len(rows):
        return False
    if dialect.quoted:
        return True
    if as_mask(pc.match_substring_regex(names, r"^$|^-?\d*[.,]\d+$")).any():
        return False
    # Or it may come from a number such as 2,5 or 1 200 that was split in two.
    columns = (grid.column(place, rows[:ROWS_SEARCHED]).written for place in range(width + 1))
    glue = pa.scalar(dialect.separator, names.type)
    return not any(readings(pc.binary_join_element_wise(*two, glue)) for two in pairwise(columns))


def _refuse_ragged(grid: Grid, header: int, rows: Array, *, pad: bool) -> None:
    """Refuse rows whose cells may have slipped into other columns."""
    lengths, width = grid.lengths[rows], grid.lengths[header]
    # Some programs end each row, or only the header, with one more separator.
    usual = np.bincount(lengths).argmax()
    regular = (lengths == width) | ((lengths == usual) & (usual >= grid.reach[header]))
    ragged = (grid.reach[rows] > width) | ~(regular | pad)
    if not ragged.any():
        return
    row = rows[ragged.argmax()]
    remedy = (
        "A cell that holds the separator needs quotation marks, and every column needs a name, "
        "even one of row names."
        if grid.reach[row] > width
        else "If it is only empty cells at the end that differ, pass --pad-rows."
    )
    others = f" In all, {ragged.sum():,} rows differ from it." if ragged.sum() > 1 else ""
    otherwise = (
        "If the cells were split in the wrong places, pass --separator."
        if ragged.all()
        else f"To leave the row out, pass --skip-rows {row + 1}."
    )
    raise DataError(
        f"Row {row + 1} has {grid.lengths[row]} cell(s), {listing(grid.row(row), 6)}, but the "
        f"header in row {header + 1} has {width}.{others} {remedy} {otherwise}"
    )


def _refuse_second_header(grid: Grid, header: int, rows: Array) -> None:
    if grid.reach[header] < 2:
        return
    place = int(grid.reach[header]) - 1
    name = grid.column(place, np.array([header])).written[0]
    for row in rows[as_mask(pc.equal(grid.column(place, rows).written, name))][:ROWS_SEARCHED]:
        if grid.row(row) == grid.row(header):
            raise DataError(
                f"Row {row + 1} repeats the header, so the file may hold two tables. If they are "
                f"one, pass --skip-rows {row + 1}; for the first alone, --skip-rows "
                f"{row + 1}-{len(grid)}."
            )
