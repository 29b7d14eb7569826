"""The arguments of ``fit`` as plain data, for reports and files."""

from collections.abc import Iterable
from typing import Any

import numpy as np

type Options = dict[str, Any]

# Stands for an argument that holds a value for each row, which is too much to keep here.
GIVEN = True


def plain_options(data: Any, by_row: dict[str, Any], **others: Any) -> Options:
    """Arguments that ``fit`` has accepted, as text, numbers, lists and dicts."""
    return {
        "data": None if data is None else GIVEN,
        **{name: v if v is None or isinstance(v, str) else GIVEN for name, v in by_row.items()},
        **{name: plain(value) for name, value in others.items()},
    }


def plain(value: Any) -> Any:
    """One argument as text, numbers, lists and dicts."""
    if hasattr(value, "items"):
        return {str(getattr(key, "name", key)): _leaf(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_leaf(each) for each in value]
    return _leaf(value)


def _leaf(value: Any) -> Any:
    """A name, or numbers in nested lists."""
    if value is None or isinstance(value, str | int | np.integer):
        return value.item() if isinstance(value, np.generic) else value
    try:
        return np.asarray(value, dtype=float).tolist()
    except (TypeError, ValueError):
        return str(getattr(value, "name", value))
