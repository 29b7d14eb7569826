"""What the user can say about a data file."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a data file where it leaves room for doubt.

    Parameters
    ----------
    sheet
        The sheet of a workbook.
    encoding
        The encoding of a text file, such as cp1252 or utf-16. By default UTF-8.
    separator
        The character between cells, "tab" or "space". By default it is detected.
    decimal
        The decimal mark, "point" or "comma". The other one then groups thousands.
    header_row
        The row that names the columns, counted from 1. By default it is found.
    skip_rows
        Rows to leave out, such as 2,40-42.
    missing
        A code for a missing value, such as n.d. or -999, which also matches -999.0. Can be
        repeated.
    text
        A column to keep as written, so that NA and 1.10 are levels. Can be repeated.
    codes
        A column of a Stata or SPSS file to read as its numbers, not its value labels. Can be
        repeated.
    pad_rows
        Take a row with too few cells to be empty at its end.
    keep_totals
        Keep a row that holds the sums or the means of those above it.
    """

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal["point", "comma"] | None = None
    header_row: int | None = None
    skip_rows: str | None = None
    missing: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    pad_rows: bool = False
    keep_totals: bool = False
