"""Writes a table in the format that a file's name says, with its text kept as text."""

import gzip
import json
import math
import re
import sys
from collections.abc import Callable
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pm_mle.cli.messages import tell
from pm_mle.core.atomic import replacing, require_ending
from pm_mle.core.errors import ArgumentError
from pm_mle.core.text import printable

if TYPE_CHECKING:
    import pandas as pd

_TEXT = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".json": "json"}
_FORMATS = {
    **_TEXT,
    **{f"{ending}.gz": form for ending, form in _TEXT.items()},
    **{".xlsx": "xlsx", ".parquet": "parquet", ".pq": "parquet"},
}
# Plain text may be CSV or JSON, as may a file whose name promises nothing.
_PLAIN = (".txt", ".txt.gz")
ENDINGS = (*_FORMATS, *_PLAIN)
JSON_ENDINGS = (".json", ".json.gz", *_PLAIN)
# The formats that tell a number from text.
TYPED = ("xlsx", "parquet")
# What a spreadsheet would run as a formula: any cell that starts so, other than a number.
_FORMULA_START = r"^[\s]*[=+\-@]|^[\t\r]"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def endings(*, json: bool) -> tuple[str, ...]:
    return JSON_ENDINGS if json else ENDINGS


def format_of(name: str | None, *, json: bool) -> str:
    ending = "" if name is None else require_ending(name, ENDINGS)
    return _FORMATS.get(ending, "json" if json else "csv")


def deliver(table: "pd.DataFrame", output: str | None, form: str, sheet: str) -> None:
    """Write a table to a file, or else print it."""
    if output is None:
        sys.stdout.write(as_text(table, form, for_terminal=sys.stdout.isatty()))
    else:
        write(table, output, form, sheet)
        tell(f"Wrote {len(table):,} rows to {output}.")


def write(table: "pd.DataFrame", name: str, form: str, sheet: str = "predictions") -> None:
    with replacing(name) as draft:
        if form == "parquet":
            table.to_parquet(draft, index=False)
        elif form == "xlsx":
            _write_workbook(table, draft, sheet)
        else:
            text = as_text(table, form, for_terminal=False)
            # Without the byte-order mark, Excel misreads accents.
            content = text.encode("utf-8" if text.isascii() else "utf-8-sig")
            packed = name.lower().endswith(".gz")
            draft.write_bytes(gzip.compress(content, 6, mtime=0) if packed else content)


def as_text(table: "pd.DataFrame", form: str, *, for_terminal: bool) -> str:
    """JSON, or CSV or TSV in which no text is a formula, or a command to a terminal."""
    if form == "json":
        return strict_json(table.to_dict("records")) + "\n"

    def defused(texts: "pd.Series") -> "pd.Series":
        runs = texts.str.contains(_FORMULA_START) & ~texts.str.fullmatch(_NUMBER)
        texts = texts.mask(runs, "'" + texts)
        return texts.map(printable, na_action="ignore") if for_terminal else texts

    separator = "\t" if form == "tsv" else ","
    return str(_with_text(table, defused).to_csv(sep=separator, index=False, lineterminator="\n"))


def _with_text(table: "pd.DataFrame", change: "Callable[[pd.Series], pd.Series]") -> "pd.DataFrame":
    """The table with a change made to its names, and to all but its numbers as text."""

    def changed(cells: "pd.Series") -> "pd.Series":
        return change(cells.astype(object).map(str, na_action="ignore").astype("str"))

    words = table.select_dtypes(exclude=["number", "bool"])
    table = table.assign(**{name: changed(column) for name, column in words.items()})
    return table.set_axis(list(changed(table.columns.to_series())), axis="columns")


def _write_workbook(table: "pd.DataFrame", path: Path, sheet: str) -> None:
    import pandas as pd

    def storable(texts: pd.Series) -> pd.Series:
        texts = texts.str.replace(_NOT_IN_XML, lambda c: printable(c[0]), regex=True)
        _require_room(texts.str.len().max(), _CELL_LENGTH, "characters in a cell")
        return texts

    _require_room(len(table), _SHEET_ROWS, "rows")
    _require_room(table.shape[1], _SHEET_COLUMNS, "columns")
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
        _with_text(table, storable).to_excel(writer, sheet_name=sheet, index=False)
        # openpyxl takes text such as =1+1 for a formula, and #N/A for an error.
        for cell in chain.from_iterable(writer.sheets[sheet].rows):
            if cell.data_type in ("f", "e"):
                cell.data_type = "s"


def _require_room(count: float, limit: int, what: str) -> None:
    if count > limit:
        raise ArgumentError(
            f"A workbook holds {limit:,} {what}, and this table has {count:,.0f}. Write a .csv or "
            ".parquet file."
        )


def strict_json(value: object) -> str:
    """JSON has no NaN or infinity, so these become null, "inf" and "-inf"."""
    return json.dumps(_finite(value), indent=2, allow_nan=False, default=str)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_finite(each) for each in value]
    # NaN, and pandas' missing date, are unequal to themselves.
    if isinstance(value, float | datetime) and value != value:
        return None
    return str(float(value)) if isinstance(value, float) and math.isinf(value) else value
