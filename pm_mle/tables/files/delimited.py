"""Text files with a separator between their cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from pm_mle.core.errors import ArgumentError, DataError
from pm_mle.tables.files.grid import Dialect, Grid
from pm_mle.tables.files.layout import ROWS_SEARCHED, header_among, names_found
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.files.source import Source, refuse_other_formats

_SAMPLED_LINES = 200
# From the least to the most likely to be part of a cell, which settles a tie.
_SEPARATORS = "\t;|, "
_LONGEST_CELL = 2**31 - 1
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19]")
# UTF-16 and UTF-32 start with a byte-order mark, or pad Latin letters with zeros.
_WIDE_TEXT = re.compile(rb"\xff\xfe|(\0\0)?\xfe\xff|\0{0,3}([\t-~]\0{1,3}){4}")


def read_delimited(source: Source, reading: Reading, mentions: str) -> tuple[Grid, Dialect]:
    """The cells, and how they were split."""
    refuse_other_formats(source)
    separator = _given(reading.separator) if reading.separator else ""
    above = max((reading.header_row or 1) - 1, 0)
    # Unless an encoding is named, a bad byte matters only in a column that the model uses.
    encoding, errors = (reading.encoding, "strict") if reading.encoding else ("utf-8", "replace")
    try:
        with source.open() as raw, io.TextIOWrapper(raw, encoding, errors, newline="") as file:
            head = list(islice(file, min(above + _SAMPLED_LINES, _LONGEST_CELL)))
            head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
            if len(_CONTROL.findall("".join(head[:5]).replace(separator, ""))) > 2:
                raise _not_text(source, encoding)
            separator = separator or _detected(head[above:], mentions)
            quoted = all(line.startswith('"') for line in head[-3:] if line.strip())
            return Grid.from_rows(_rows(chain(head, file), separator)), Dialect(separator, quoted)
    except LookupError:
        raise ArgumentError(
            f"--encoding {reading.encoding!r} is not known. Common ones are cp1252 and utf-16."
        ) from None
    except UnicodeError as error:
        raise DataError(f"{source.name} is not {encoding} text: {error}.") from None


def _not_text(source: Source, encoding: str) -> DataError:
    if _WIDE_TEXT.match(source.first_bytes()):
        return DataError(
            f"{source.name} is not {encoding.upper()} text. If it was saved as Unicode text, pass "
            "--encoding utf-16."
        )
    return DataError(
        f"{source.name} is a binary file of a kind that cannot be read. Export the table as CSV "
        "or Parquet."
    )


def _given(separator: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise ArgumentError(f'--separator must be one character or "tab", not {separator!r}.')
    return separator


def _detected(lines: list[str], mentions: str) -> str:
    """The separator under which a header names the model's columns and the rows match it.

    The shape alone cannot tell: 1,5;2,5 is as regular in three cells as in two.
    """

    def merit(separator: str) -> tuple[int, ...]:
        rows: list[list[str]] = []
        with suppress(DataError):
            # The rows before a misplaced quotation mark still count.
            rows.extend(row for row in _rows(lines, separator) if any(map(str.strip, row)))
        if not rows:
            return ()
        place = header_among(rows[:ROWS_SEARCHED], mentions)
        header, below = rows[place], rows[place + 1 :]
        # Counted in letters, so that "body mass" beats "body" and "mass".
        named = sum(map(len, names_found(header, mentions)))
        matching = sum(len(row) - len(header) in (0, 1) for row in below)
        regular = 2 * matching >= len(below)
        if separator == " " and not regular:
            return ()
        return named > 0, regular, named, len(header) > 1, matching

    # A file with a single column is left whole by the first.
    occurring = [each for each in _SEPARATORS[1:] if any(each in line for line in lines)]
    return max([_SEPARATORS[0], *occurring], key=merit)


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Every row, blank ones too, so that each keeps the number that the user sees."""
    csv.field_size_limit(_LONGEST_CELL)
    after_quote = re.compile(rf'" +(?=[{re.escape(separator.strip(" "))}\r\n]|$)')
    closed = (after_quote.sub('"', line) if '" ' in line else line for line in lines)
    rows = csv.reader(closed, delimiter=separator, skipinitialspace=True, strict=True)
    done = lines_done = 0
    try:
        for row in rows:
            if rows.line_num > lines_done + 1 and _holds_other_rows(row, separator):
                raise csv.Error("the cell would take in the rows below it")
            done, lines_done = done + 1, rows.line_num
            yield row
    except csv.Error as error:
        raise DataError(
            f"Row {done + 1} has a quotation mark that is not closed where its cell ends "
            f'({error}). Inside a quoted cell, " is written twice.'
        ) from None


def _holds_other_rows(row: list[str], separator: str) -> bool:
    """Whether each line of a row would be a whole row, as between two stray quotation marks."""
    lines = filter(None, separator.join(row).splitlines())
    counts = [line.count(separator) + 1 for line in lines]
    return len(row) > 1 and len(counts) > 1 and set(counts) == {len(row)}
