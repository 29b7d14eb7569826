"""Excel and OpenDocument workbooks."""

from pathlib import Path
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
from pm_mle.files.grid import Grid
from pm_mle.files.layout import ROWS_SEARCHED, names_found


def read_workbook(path: Path, sheet: str | None, mentions: str) -> tuple[Grid, list[str]]:
    """The cells of the sheet that is named, or of the only one that has the model's columns."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if sheet is None:
                sheet = _only_sheet(book, mentions)
            elif sheet not in book.sheet_names:
                raise DataError(
                    f"The workbook has no sheet {sheet!r}. {suggestion(sheet, book.sheet_names)}"
                )
            notes = [f"The data are from the sheet {sheet!r}."] * (len(book.sheet_names) > 1)
            merged = path.suffix.lower() != ".ods"
            return _grid(book.get_sheet_by_name(sheet, load_merged_cells=merged)), notes
    except CalamineError as error:
        raise DataError(f"{str(path)!r} cannot be read as a workbook: {error}.") from None


def _only_sheet(book: Any, mentions: str) -> str:
    if len(book.sheet_names) == 1:
        return str(book.sheet_names[0])
    found = {}
    for about in book.sheets_metadata:
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            if rows := sheet.to_python(nrows=ROWS_SEARCHED):
                found[about.name] = max(names_found(map(_text, row), mentions) for row in rows)
    best = [name for name, count in found.items() if count == max(found.values())]
    if not best:
        raise DataError("The workbook has no visible sheet with anything in it.")
    if len(best) > 1:
        raise DataError(
            f"The data could be on any of the sheets {listing(best)}. Choose one, as in "
            f"--sheet {best[0]!r}."
        )
    return str(best[0])


def _grid(sheet: Any) -> Grid:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A label that is merged down over several rows belongs to each of them.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(cell != "" for cell in row):
                row[left] = rows[top][left]
    exact = [cell if type(cell) in (int, float) else np.nan for row in rows for cell in row]
    return Grid.from_rows(([_text(cell) for cell in row] for row in rows), np.array(exact, float))


def _text(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
