"""Numbers that are written with a decimal point or a decimal comma."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pm_mle.core.arrays import Array
from pm_mle.tables.files.grid import as_mask

MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}
_GAPS = " \xa0\u2009\u202f'’"
_TRIED_FIRST = 200


def _pattern(mark: str) -> str:
    # Thousands go in threes, or in India in twos before the last three.
    grouped = (
        rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_GAPS}]\d{{3}})+"
        rf"|[1-9]\d?(?:[{_OTHER[mark]}]\d\d)+[{_OTHER[mark]}]\d{{3}}"
    )
    digits = rf"(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"(?i)^[-+−]?(?:(?:{digits})(?:e[-+−]?\d+)?|inf|infinity)$"


def are_numbers(texts: Any, mark: str) -> Array:
    """Which texts are numbers, if ``mark`` is the decimal mark."""
    return as_mask(pc.match_substring_regex(texts, _pattern(mark)))


def as_numbers(texts: Any, mark: str) -> Array | None:
    """The numbers, if every text is one when ``mark`` is the decimal mark."""
    if not are_numbers(texts[:_TRIED_FIRST], mark).all():
        return None
    try:
        # Plain numbers need no pattern, which would take ten times as long.
        if mark == "." or not pc.any(pc.match_substring(texts, ".")).as_py():
            return _cast(texts, mark)
    except pa.ArrowInvalid:
        pass
    if not are_numbers(texts, mark).all():
        return None
    bare = pc.replace_substring_regex(texts, f"[{_OTHER[mark]}{_GAPS}]", "")
    return _cast(pc.replace_substring(bare, "−", "-"), mark)


def _cast(texts: Any, mark: str) -> Array:
    pointed = texts if mark == "." else pc.replace_substring(texts, ",", ".")
    return np.asarray(pointed.cast(pa.float64()).to_numpy(zero_copy_only=False))


def readings(texts: Any) -> dict[str, Array]:
    """The numbers under each decimal mark with which every text is one."""
    found = {mark: as_numbers(texts, mark) for mark in MARKS.values()}
    return {mark: values for mark, values in found.items() if values is not None}
