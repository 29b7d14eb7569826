"""Parquet files, whose columns have types and can be read one at a time."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pm_mle.core.errors import DataError
from pm_mle.tables.files.source import Source
from pm_mle.tables.files.typed import TypedFile


def read_parquet(source: Source) -> TypedFile:
    def opened[T](work: Callable[[Any], T]) -> T:
        try:
            # Given a name rather than a file, Arrow could take it for a URL.
            with source.open() as file:
                return work(pq.ParquetFile(file))
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{source.name} cannot be read as Parquet: {error}") from None

    names, length = opened(lambda file: (file.schema_arrow.names, file.metadata.num_rows))

    def column(place: int) -> Any:
        return opened(lambda file: file.read([names[place]]).column(names[place]))

    # pandas stores a frame's row labels as a column, which "y ~ ." should not take.
    return TypedFile(["" if n.startswith("__index_level_") else n for n in names], length, column)
