"""A column whose levels the user has listed, in their order."""

import unicodedata
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from pm_mle.core.errors import ArgumentError, DataError, listing
from pm_mle.tables.conversion import converted, unwrapped


def in_order(values: object, name: str, levels: Sequence[str]) -> pd.Categorical:
    """Ordered categories. Numbers and booleans match as such, so the level 1 finds 1.0."""
    column = pd.Categorical(converted(unwrapped(values), name))
    kind = column.categories.dtype.kind
    places = {_key(level, kind): place for place, level in enumerate(levels)}
    if len(places) < len(levels):
        raise ArgumentError(f"--levels names a level twice: {listing(levels)}.")
    known = [places.get(_key(str(level), kind), -1) for level in column.categories]
    codes = np.array([*known, -1])[column.codes]
    if (unlisted := (codes < 0) & (column.codes >= 0)).any():
        raise DataError(
            f"Column {name!r} has {listing(column[unlisted].unique().tolist())}, which --levels "
            f"lacks: it names {listing(levels)}. List every level, spelt as in the data."
        )
    return pd.Categorical.from_codes(codes, list(levels), ordered=True)


def _key(level: str, kind: str) -> Hashable:
    if kind in "fiu":
        with suppress(ValueError):
            return float(level)
    return level.casefold() if kind == "b" else unicodedata.normalize("NFC", level)
