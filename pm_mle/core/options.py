"""The arguments of ``fit`` as plain data, for reports and files."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

type Options = dict[str, Any]

# Stands for an argument that holds a value for each row, which is too much to keep here.
GIVEN = True


def plain_options(data: Any, clusters: Any, **others: Any) -> Options:
    """Arguments that ``fit`` has accepted, as text, numbers, lists and dicts."""
    return {
        "data": None if data is None else GIVEN,
        "clusters": clusters if clusters is None or isinstance(clusters, str) else GIVEN,
        **{name: _plain(value) for name, value in others.items()},
    }


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Mapping) or hasattr(value, "items"):
        return {str(getattr(key, "name", key)): _plain(each) for key, each in value.items()}
    if hasattr(value, "owner"):
        return value.name
    if isinstance(value, Iterable) and not hasattr(value, "__array__"):
        return [_plain(each) for each in value]
    array = np.asarray(value)
    return (array if array.dtype.kind in "biufU" else _by_element(array)).tolist()


def _by_element(array: Any) -> Any:
    """An array of objects holds names, or numbers such as fractions."""
    return array if all(isinstance(each, str) for each in array.flat) else array.astype(float)
