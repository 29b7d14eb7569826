"""A table as it was when it was fitted, for columns that are named later, as clusters are."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from pm_mle.core.arrays import Array

# Up to this many cells, copying all of a table takes less time than choosing among its columns.
_SMALL_CELLS = 200_000
_ROWS_SEEN = 1_000
_WIDE = 50
_NUMPY_TYPES = (
    *(nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.Float32, nw.Float64),
    *(nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
)


def snapshot(source: Any, rows: int) -> Any:
    """The table, with its own copy of each column that could label groups of rows.

    A large table's measurements are not copied, which would double its memory. Nor is a large
    pandas frame, which copies on write, or a large and wide one, of which a model uses little.
    """
    is_frame = not isinstance(source, Mapping)
    names = list(source.columns if is_frame else source)
    small = rows * len(names) <= _SMALL_CELLS
    if isinstance(source, pd.DataFrame):
        return source.copy() if small else source
    if is_frame and len(names) > _WIDE and not small:
        return source
    return {name: _own(source[name], small) for name in names}


def _own(values: object, small: bool) -> object:
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    if not isinstance(values, pd.Series | np.ndarray):
        values = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(values, nw.Series):
        # Polars and Arrow can hold a NumPy array of numbers without copying it.
        if values.dtype not in _NUMPY_TYPES or values.null_count():
            return values[:].to_native()
        values = values.to_numpy()
    if isinstance(values, pd.Series | np.ndarray):
        return values.copy() if small or not _is_measurement(values) else values
    return values.copy() if isinstance(values, list | pd.api.extensions.ExtensionArray) else values


def _is_measurement(values: Array | pd.Series) -> bool:
    """Whether a column is a matrix, or starts with fractions that all differ."""
    if values.ndim != 1 or values.dtype != float:
        return bool(values.ndim > 1)
    first = np.sort(np.asarray(values)[:_ROWS_SEEN])
    return bool((np.floor(first) < first).any() and (first[1:] != first[:-1]).all())
