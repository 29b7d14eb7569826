"""A column of any library as a NumPy array or a pandas categorical."""

from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError

# Beyond this, neighbouring integers are the same float.
_EXACT_INTEGERS = 2**53
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.uint64(): pd.UInt64Dtype(),
}


def unwrapped(values: object) -> Any:
    """Another library's column as one of NumPy or pandas."""
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = pa.array(values)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values)
    if not isinstance(values, pd.Series | np.ndarray):
        values = nw.from_native(values, series_only=True, pass_through=True)
    return _from_narwhals(values) if isinstance(values, nw.Series) else values


def _from_narwhals(series: nw.Series[Any]) -> Array | pd.Series | pd.Categorical:
    if series.implementation.is_pyarrow():
        return _from_arrow(series.to_native())
    if series.dtype == nw.Categorical:
        # The codes of a Polars Categorical depend on what else the process has seen.
        return pd.Categorical(_from_arrow(series.cast(nw.String).to_arrow()))
    if isinstance(series.dtype, nw.Enum):
        texts = _from_arrow(series.cast(nw.String).to_arrow())
        return pd.Categorical(texts, series.dtype.categories, ordered=True)
    if series.dtype in (nw.Object, nw.Int128, nw.UInt128):
        return pd.Series(series.to_list())
    return _from_arrow(series.to_arrow())


def _from_arrow(array: pa.Array | pa.ChunkedArray) -> Array | pd.Series | pd.Categorical:
    if pa.types.is_dictionary(array.type):
        return _from_dictionary(pa.chunked_array(array) if isinstance(array, pa.Array) else array)
    if pa.types.is_run_end_encoded(array.type):
        return _from_arrow(pc.run_end_decode(array))
    if pa.types.is_decimal(array.type):
        # Through text, since Arrow's own cast can miss the nearest float by a digit.
        array = array.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if array.null_count:
        return array.to_pandas(types_mapper=_NULLABLE.get)
    plain = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    return np.asarray(array) if plain else array.to_pandas()


def _from_dictionary(array: pa.ChunkedArray) -> pd.Categorical:
    """Levels in the order of the dictionaries, of which each chunk has its own."""
    chunks = array.chunks or [pa.array([], array.type)]
    listed = [chunk.dictionary for chunk in chunks]
    # An ordered chunk may lack levels from the middle, so the fullest dictionary gives the order.
    leading = max(listed, key=len) if array.type.ordered else listed[0]
    codes, levels = pd.factorize(_from_arrow(pa.chunked_array([leading, *listed])))
    firsts = np.cumsum([len(leading), *map(len, listed)])
    places = [
        pc.add(chunk.indices.cast(pa.int64()), first).fill_null(-1).to_numpy()
        for chunk, first in zip(chunks, firsts, strict=False)
    ]
    codes = np.append(codes, -1)[np.concatenate(places)]
    return pd.Categorical.from_codes(codes, levels.tolist(), ordered=array.type.ordered)


def converted(values: Any, name: str) -> Array | pd.api.extensions.ExtensionArray:
    """Numbers with NaN where missing, or a categorical.

    Booleans and huge integers that have gaps stay in a nullable pandas array, which floats would
    not do justice.
    """
    if isinstance(values, pd.Series) and values.dtype in (np.float64, np.int64):
        return values.to_numpy()
    if isinstance(values, np.ma.MaskedArray):
        as_floats = values.dtype.kind in "fiu" or (values.dtype == bool and values.ndim > 1)
        values = np.ma.filled(values.astype(float if as_floats else object), np.nan)
    if np.ndim(values) == 0:
        raise DataError(
            f"Column {name!r} must have a value for each row, not the one value {values!r}."
        )
    if np.ndim(values) > 1 or (isinstance(values, np.ndarray) and values.dtype.kind in "fiub"):
        array = np.asarray(values)
        if array.dtype.kind not in "fiub":
            raise DataError(f"Column {name!r} has shape {array.shape}, so it must hold numbers.")
        return array.astype(float, copy=False) if array.dtype.kind == "f" else array
    series = pd.Series(values, copy=False)
    if isinstance(values, list) and series.dtype == float and series.abs().max() >= _EXACT_INTEGERS:
        # pandas makes floats of a list of integers that has a gap.
        series = pd.Series(values, dtype=object)
    if series.dtype == object:
        # convert_dtypes would take integers that have a gap through floats.
        if pd.api.types.infer_dtype(series) == "integer":
            with suppress(OverflowError, TypeError):
                series = series.astype("Int64")
        series = series.convert_dtypes()
        if pd.api.types.infer_dtype(series) in ("decimal", "empty"):
            series = pd.to_numeric(series)
    if series.dtype.kind in "mMc" or _holds_dates(series):
        raise DataError(
            f"Column {name!r} holds dates, durations or complex numbers, whose unit cannot be "
            "guessed. Convert it to plain numbers, such as days since a start."
        )
    if series.dtype.kind not in "fiub" or isinstance(series.dtype, pd.CategoricalDtype):
        try:
            return pd.Categorical(series)
        except (TypeError, NotImplementedError):
            raise DataError(f"Column {name!r} must hold one number or label in each row.") from None
    if series.dtype == np.float64:
        return series.to_numpy()
    if series.dtype.kind != "f" and not series.hasnans:
        whole = series.to_numpy()
        return whole if whole.dtype in (bool, np.uint64) else whole.astype(np.int64, copy=False)
    floats = series.to_numpy(dtype=float, na_value=np.nan)
    huge = series.dtype.kind in "iu" and (np.abs(floats) >= _EXACT_INTEGERS).any()
    return series.array if huge or series.dtype.kind == "b" else floats


def _holds_dates(series: pd.Series) -> bool:
    """Whether a column holds dates as objects, which would otherwise become levels."""
    kinds = ("date", "datetime", "time", "timedelta")
    return series.dtype.kind == "O" and pd.api.types.infer_dtype(series) in kinds
