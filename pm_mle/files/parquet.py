"""Parquet files, whose columns have types and can be read one at a time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError
from pm_mle.files.grid import Texts, tidy, trimmed
from pm_mle.files.layout import skipped_rows
from pm_mle.files.numerals import as_numbers
from pm_mle.files.reading import Reading


def read_parquet(
    path: Path, reading: Reading
) -> tuple[list[str], Array, Callable[[int, slice], Any]]:
    """The names, the numbers of the rows, and a function that reads a column."""

    def opened[T](work: Callable[[Any], T]) -> T:
        try:
            # Given a name rather than a file, Arrow could take it for a URL.
            with path.open("rb") as file:
                return work(pq.ParquetFile(file))
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{str(path)!r} cannot be read as Parquet: {error}") from None

    schema, count = opened(lambda file: (file.schema_arrow, file.metadata.num_rows))
    kept = ~skipped_rows(reading.skip_rows, count)
    written = (as_numbers(pa.array([text]), ".") for text in reading.missing)
    marks = [float(number[0]) for number in written if number is not None]

    def fetch(place: int, rows: slice) -> Any:
        name = schema.names[place]
        column = opened(lambda file: file.read([name]).column(name))
        column = (column if kept.all() else column.filter(kept))[rows]
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            return Texts(trimmed(column.cast(pa.large_string()).fill_null("").combine_chunks()))
        if marks and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return pc.if_else(np.isin(column.to_numpy(), marks), None, column)
        return column

    # pandas stores a frame's row labels as a column, which "y ~ ." should not take.
    names = ["" if name.startswith("__index_level_") else tidy(name) for name in schema.names]
    return names, np.flatnonzero(kept) + 1, fetch
