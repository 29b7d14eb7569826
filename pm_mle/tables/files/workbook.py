"""Excel and OpenDocument workbooks."""

import zipfile
from contextlib import suppress
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from pm_mle.core.errors import DataError, listing, suggestion
from pm_mle.tables.files.grid import Grid
from pm_mle.tables.files.layout import ROWS_SEARCHED, names_found
from pm_mle.tables.files.source import Source, require_unpacked_size


def read_workbook(source: Source, sheet: str | None, mentions: str) -> tuple[Grid, list[str]]:
    """The cells of the sheet that is named, or of the only one that has the model's columns."""
    # An old .xls file is no archive, and calamine says what is wrong with a damaged one.
    with suppress(zipfile.BadZipFile), source.open() as file, zipfile.ZipFile(file) as archive:
        require_unpacked_size(source, sum(part.file_size for part in archive.infolist()))
    try:
        with source.open() as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is None:
                sheet = _only_sheet(book, mentions)
            elif sheet not in book.sheet_names:
                raise DataError(
                    f"The workbook has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}"
                )
            notes = [f"The data are from the sheet {sheet!r}."] * (len(book.sheet_names) > 1)
            # calamine cannot tell which cells of an OpenDocument sheet are merged.
            merges = source.ending != ".ods"
            cells = book.get_sheet_by_name(sheet, load_merged_cells=merges)
            return _grid(cells, cells.merged_cell_ranges if merges else []), notes
    except CalamineError as error:
        reason = str(error).rstrip(".")
        raise DataError(f"{source.name} cannot be read as a workbook: {reason}.") from None


def _only_sheet(book: Any, mentions: str) -> str:
    if len(book.sheet_names) == 1:
        return str(book.sheet_names[0])
    found = {}
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            if rows := sheet.to_python(nrows=ROWS_SEARCHED):
                found[about.name] = max(len(names_found(map(_text, r), mentions)) for r in rows)
    best = [name for name, count in found.items() if count == max(found.values())]
    if not best:
        raise DataError("The workbook has no visible sheet with anything in it.")
    if len(best) > 1:
        raise DataError(
            f"The data could be on any of the sheets {listing(best)}. Choose one, as in "
            f"--sheet {best[0]!r}."
        )
    return str(best[0])


def _grid(sheet: Any, merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> Grid:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A label that is merged down over several rows belongs to each of them.
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = rows[top][left]
    exact = [cell if type(cell) in (int, float) else np.nan for row in rows for cell in row]
    return Grid.from_rows(([_text(cell) for cell in row] for row in rows), np.array(exact, float))


def _text(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
