"""Fits a dataset to what NetCDF can hold, for the groups that other programs read."""

import json
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.core.text import printable

type _Attribute = str | list[str] | np.generic | Array


def portable(dataset: xr.Dataset) -> xr.Dataset:
    """A copy in which odd labels are text, and names and attributes are of kinds that it allows."""
    stacked = [d for d in dataset.dims if isinstance(dataset.indexes.get(d), pd.MultiIndex)]
    dataset = dataset.reset_index(stacked) if stacked else dataset
    names: dict[Hashable, str] = {}
    for name in dict.fromkeys([*dataset.variables, *dataset.dims]):
        wanted = printable(name).replace("/", "_") or "_"
        while wanted != name and (wanted in names.values() or wanted in dataset.variables):
            wanted += "_"
        names[name] = wanted

    def converted(variables: Mapping[Hashable, xr.DataArray]) -> dict[str, object]:
        return {
            names[name]: xr.Variable([names[d] for d in v.dims], _values(v), _attributes(v.attrs))
            for name, v in variables.items()
        }

    return xr.Dataset(
        converted(dataset.data_vars), converted(dataset.coords), _attributes(dataset.attrs)
    )


def _values(variable: xr.DataArray) -> Array:
    values = np.asarray(variable.values)
    if values.dtype.kind not in "OUT":
        return values
    texts = [_storable(str(value)) for value in values.flat]
    return np.array(texts, dtype=str).reshape(values.shape)


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


def _attributes(attrs: Mapping[Hashable, object]) -> dict[str, _Attribute]:
    return {str(name): _attribute(value) for name, value in attrs.items() if value is not None}


def _attribute(value: object) -> _Attribute:
    if isinstance(value, str):
        return _storable(value)
    if isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value):
        return list(map(_storable, value))
    listed = isinstance(value, list | tuple) and all(map(np.isscalar, value))
    if listed or isinstance(value, np.ndarray) or np.isscalar(value):
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and array.ndim < 2:
            return array.astype(np.int64 if array.dtype.kind == "b" else array.dtype)[()]
    return json.dumps(value, default=str)
