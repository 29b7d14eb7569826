"""The files of Stata, SPSS and SAS. Whatever they declare missing arrives as missing."""

from typing import Any

import pyarrow as pa

from pm_mle.core.errors import DataError
from pm_mle.tables.files.source import Source
from pm_mle.tables.files.typed import TypedFile

# For each ending, the kind of file and pyreadstat's function for it.
STATISTICAL = {
    ".dta": ("a Stata file", "read_dta"),
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".sas7bdat": ("a SAS file", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}
_TRANSPORT_RECORD = 80


def read_statistical(source: Source, encoding: str | None) -> TypedFile:
    import pyreadstat

    kind, reader = STATISTICAL[source.ending]
    failures = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError)
    try:
        with source.open() as file:
            frame, about = getattr(pyreadstat, reader)(file, encoding=encoding)
    except failures as error:
        undecoded = isinstance(error, UnicodeError) or "encoding" in str(error)
        advice = " Name its encoding, as in --encoding cp1252." * undecoded
        raise DataError(f"{source.name} cannot be read as {kind}: {error}.{advice}") from None
    if source.ending == ".xpt":
        _require_one_whole_table(source)
    names = list(frame.columns)

    def column(place: int) -> Any:
        cells = pa.chunked_array([pa.array(frame.iloc[:, place], from_pandas=True)])
        # Stata's usual type is a single-precision float, which pyreadstat widens.
        single = about.readstat_variable_types[names[place]] == "float"
        return cells.cast(pa.float32()) if single and cells.type == pa.float64() else cells

    # Stata labels its missing values .a to .z too, which come as letters.
    labels = {
        place: {float(code): label for code, label in found.items() if not isinstance(code, str)}
        for place, name in enumerate(names)
        if (found := about.variable_value_labels.get(name))
    }
    return TypedFile(names, len(frame), column, labels)


def _require_one_whole_table(source: Source) -> None:
    """A transport file does not count its rows, so pyreadstat takes all that follows for rows."""
    with source.open() as file:
        content = file.read()
    if content.count(b"HEADER RECORD*******MEMB") > 1:
        raise DataError(f"{source.name} holds several data sets. Export one to a file of its own.")
    if len(content) % _TRANSPORT_RECORD:
        raise DataError(f"{source.name} is cut short: it ends in the middle of a record.")
