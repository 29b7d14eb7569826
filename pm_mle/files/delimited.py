"""CSV and TSV files. DuckDB detects the separator."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from pm_mle.core.errors import ArgumentError, DataError
from pm_mle.files.grid import Grid
from pm_mle.files.reading import Reading

_SAMPLED_LINES = 200
# A comma between digits, in a cell that has a semicolon, tab or bar on one side.
_DECIMAL_COMMA = re.compile(r"(?<=[;\t|])([^,;\t|]*\d),(?=\d)|^([^,;\t|]*\d),(?=\d+ *[;\t|])")
_QUOTED = re.compile(r'(?<![^\W_])"(?:[^"]|"")*"(?!\w)|"')
_LONGEST_CELL = 2**31 - 1
_SNIFF = """
    select Delimiter from sniff_csv(
        ?, header = false, all_varchar = true, null_padding = true, parallel = false,
        comment = '', quote = '', escape = ''
    )
"""


def read_delimited(path: Path, reading: Reading) -> tuple[Grid, str]:
    """The cells, and the separator."""
    try:
        # Unless an encoding is named, a bad byte matters only in a column that the model uses.
        errors = "strict" if reading.encoding else "replace"
        with path.open(encoding=reading.encoding or "utf-8", errors=errors, newline="") as file:
            head = list(islice(file, _SAMPLED_LINES))
            head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
            if "".join(head[:5]).count("\0") > 2:
                raise DataError(
                    f"{str(path)!r} is not {reading.encoding or 'UTF-8'} text. If it was saved as "
                    "Unicode text, pass --encoding utf-16. A workbook or a Parquet file needs its "
                    "usual ending, such as .xlsx."
                )
            separator = _given(reading.separator) if reading.separator else _detected(head)
            return Grid.from_rows(_rows(chain(head, file), separator)), separator
    except LookupError:
        raise ArgumentError(
            f"--encoding {reading.encoding!r} is not known. Common ones are cp1252 and utf-16."
        ) from None
    except UnicodeError as error:
        raise DataError(f"{str(path)!r} is not {reading.encoding} text: {error}.") from None


def _given(separator: str) -> str:
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise ArgumentError(f'--separator must be one character or "tab", not {separator!r}.')
    return separator


def _detected(lines: list[str]) -> str:
    import duckdb

    # DuckDB prefers the separator that gives most columns, which for 1,5;2,5 would be the comma.
    sample = [_DECIMAL_COMMA.sub(r"\1\2.", line.rstrip("\r\n")) for line in lines if line.strip()]
    # What is quoted says nothing of the separator, and a stray mark would confound DuckDB.
    text = _QUOTED.sub("_", "\n".join(sample))
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=dict(offline)) as database:
        # DuckDB never sees the user's path, which it could take for a pattern or a URL. The sample
        # is there twice, since a ragged row at the very end makes it settle on a single column.
        file = Path(folder, "sample.csv")
        file.write_text(f"{text}\n{text}", encoding="utf-8")
        try:
            ((separator,),) = database.execute(_SNIFF, [str(file)]).fetchall()
        except duckdb.Error:
            raise DataError(
                'The separator between cells cannot be told. Name it, as in --separator ",".'
            ) from None
    return str(separator)


def _rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    """Every row, blank ones too. DuckDB's own reader skips some, and does not number the rest."""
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
