"""How labels, columns and tables are taken apart into plainer values, and put together again."""

import datetime
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from types import UnionType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from pm_mle.core.arrays import Array
from pm_mle.core.structured import Structured
from pm_mle.solver import Bordered, Curvature

type _Times = pd.Timestamp | pd.DatetimeIndex


class Form(NamedTuple):
    """A type, with the way from a value to its parts and back."""

    kind: type | UnionType
    split: Callable[[Any], list[object]]
    join: Callable[..., object]


def _zone(value: _Times) -> str | None:
    """A time zone by its name; UTC for one that has none."""
    if value.tz is None:
        return None
    with suppress(KeyError, ValueError, OSError):
        pd.Timestamp(0, tz=str(value.tz))
        return str(value.tz)
    return "UTC"


def _in_zone(utc: _Times, zone: str | None) -> _Times:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _naive(value: _Times) -> _Times:
    return value if value.tz is None else value.tz_convert(None)


def _split_array(array: Array) -> list[object]:
    """Times as counts of their unit, and text and objects as lists."""
    items = array.view(np.int64) if array.dtype.kind in "mM" else list(array.flat)
    return [array.dtype.str, list(array.shape), items]


def _join_array(dtype: str, shape: list[int], items: Any) -> Array:
    kind = np.dtype(dtype)
    array = items.view(kind) if kind.kind in "mM" else np.fromiter(items, kind)
    return np.asarray(array).reshape(shape)


def _split_index(index: pd.Index) -> list[object]:
    numeric = isinstance(index.dtype, np.dtype) and index.dtype.kind != "O"
    values = index.to_numpy() if numeric else index.tolist()
    try:
        dtype = str(index.dtype) if pd.api.types.pandas_dtype(str(index.dtype)) else "object"
    except (TypeError, ValueError, NotImplementedError):
        dtype = "object"
    return [values, dtype, index.name]


def _join_frame(
    index: pd.Index, columns: pd.Index, values: list[pd.Index], attrs: dict[str, object]
) -> pd.DataFrame:
    frame = pd.DataFrame({place: each.array for place, each in enumerate(values)}, index)
    frame.columns, frame.attrs = columns, attrs
    return frame


def _join_curvature(matrix: Array | None, root: Array | None) -> Curvature:
    return Curvature(matrix, root=root)


def _iso(kind: type[datetime.date | datetime.time]) -> Form:
    return Form(kind, lambda value: [value.isoformat()], kind.fromisoformat)


# The first that matches is used, so subclasses come before their parents.
FORMS = {
    "missing": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "missing_time": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "bytes": Form(bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": Form(Decimal, lambda value: [str(value)], Decimal),
    "timestamp": Form(
        pd.Timestamp,
        lambda value: [_naive(value).to_datetime64(), _zone(value)],
        lambda utc, zone: _in_zone(pd.Timestamp(utc), zone),
    ),
    "datetime": _iso(datetime.datetime),
    "date": _iso(datetime.date),
    "time": _iso(datetime.time),
    "duration": Form(
        datetime.timedelta, lambda value: [pd.Timedelta(value).to_timedelta64()], pd.Timedelta
    ),
    "period": Form(
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "interval": Form(pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "numpy_time": Form(
        np.datetime64 | np.timedelta64, lambda value: [np.array([value])], lambda array: array[0]
    ),
    "other_array": Form(np.ndarray, _split_array, _join_array),
    "categorical": Form(
        pd.Categorical,
        lambda value: [value.codes, value.categories, value.ordered],
        lambda codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
    ),
    "range_index": Form(
        pd.RangeIndex,
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "multi_index": Form(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(map(np.asarray, index.codes)), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "categorical_index": Form(
        pd.CategoricalIndex,
        lambda index: [index.array, index.name],
        lambda values, name: pd.CategoricalIndex(values, name=name),
    ),
    "time_index": Form(
        pd.DatetimeIndex,
        lambda index: [_naive(index).to_numpy(), _zone(index), index.freqstr, index.name],
        lambda utc, zone, freq, name: _time_index(_in_zone(pd.Index(utc, name=name), zone), freq),
    ),
    "index": Form(
        pd.Index,
        _split_index,
        lambda values, dtype, name: pd.Index(values, dtype=dtype, name=name, tupleize_cols=False),
    ),
    "table": Form(
        pd.DataFrame,
        lambda t: [t.index, t.columns, [pd.Index(c, name=None) for _, c in t.items()], t.attrs],
        _join_frame,
    ),
    "sparse": Form(
        scipy.sparse.coo_array,
        lambda matrix: [matrix.data, *matrix.coords, matrix.shape],
        lambda data, rows, columns, shape: scipy.sparse.coo_array((data, (rows, columns)), shape),
    ),
    "structured": Form(
        Structured,
        lambda matrix: [matrix.entries.tocoo(), matrix.left, matrix.right],
        lambda entries, left, right: Structured(entries.tocsr(), left, right),
    ),
    "bordered": Form(Bordered, lambda c: [c.inner, c.diagonal, c.ratios, c.complement], Bordered),
    "curvature": Form(
        Curvature, lambda c: [c.matrix if c.root is None else None, c.root], _join_curvature
    ),
    # A label of any other type, such as a UUID or an Enum's member, is kept as it prints.
    "text": Form(object, lambda value: [str(value)], str),
}


def _time_index(index: pd.DatetimeIndex, freq: str | None) -> pd.DatetimeIndex:
    """A custom frequency's name does not describe it, and the index is right without one."""
    with suppress(ValueError):
        return pd.DatetimeIndex(index, freq=freq)
    return index


def form_of(value: object) -> tuple[str, list[object]]:
    """The name of a value's form, and its parts."""
    # These are the package's own, which no label is: writing them as text would lose them.
    if type(value).__module__.startswith("pm_mle") and not isinstance(
        value, Curvature | Structured
    ):
        raise TypeError(f"A {type(value).__name__} cannot be stored. Add it to codec.CLASSES.")
    tag, form = next(pair for pair in FORMS.items() if isinstance(value, pair[1].kind))
    return tag, form.split(value)
