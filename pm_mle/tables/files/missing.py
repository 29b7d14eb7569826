"""The cells that hold a code from ``--missing``, however they spell its number."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.tables.files.grid import as_mask, is_text, trimmed
from pm_mle.tables.files.numerals import MARKS, are_numbers, as_numbers, readings
from pm_mle.tables.files.reading import Reading


def coded_cells(column: Any, reading: Reading) -> dict[str, Array]:
    """For each code that an Arrow column holds, the cells that hold it."""
    found = {code: _holding(column, code, _number(code, reading)) for code in reading.missing}
    return {code: cells for code, cells in found.items() if cells.any()}


def any_code(coded: dict[str, Array], length: int) -> Array:
    return np.asarray(np.any([np.zeros(length, dtype=bool), *coded.values()], axis=0))


def unmatched_note(reading: Reading, matched: Collection[str]) -> list[str]:
    """A mistyped code would leave the real one in the data, so the user has to hear of it."""
    unmatched = [code for code in dict.fromkeys(reading.missing) if code not in matched]
    note = f"No cell that the model uses matches --missing {listing(unmatched)}."
    return [note] if unmatched else []


def _number(code: str, reading: Reading) -> float | None:
    found = readings(pa.array([code.strip()]))
    marks = (MARKS[reading.decimal or "point"], *found)
    return next((float(found[mark][0]) for mark in marks if mark in found), None)


def _holding(column: Any, code: str, number: float | None) -> Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_text(column):
        texts = trimmed(column.cast(pa.large_string()).fill_null(""))
        spellings = [code.strip(), *(() if number is None else _spellings(texts, number))]
        return as_mask(pc.is_in(texts, pa.array(spellings, texts.type)))
    if pa.types.is_decimal(column.type):
        # Arrow's direct cast does not always give the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    if number is None or not (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    ):
        return np.zeros(len(column), dtype=bool)
    # NumPy rounds a Python float to the array's precision, so -999.9 is found in float32 too.
    with np.errstate(over="ignore"):
        return np.asarray(column.to_numpy(zero_copy_only=False) == number)


def _spellings(texts: Any, number: float) -> list[str]:
    """The texts that can only be this number. Whether 9.999 is 9999 is for its column to say."""
    # Reading every cell twice would be slow, and most have a digit that the number lacks.
    foreign = "".join(sorted(set("123456789") - set(repr(number)))) + "e"
    texts = pc.unique(texts.filter(pc.match_substring_regex(texts, f"^[^{foreign}]*(e|E|$)")))
    same, other = np.zeros((2, len(texts)), dtype=bool)
    for mark in MARKS.values():
        readable = are_numbers(texts, mark)
        equal = as_numbers(texts.filter(readable), mark) == number
        same[readable] |= equal
        other[readable] |= np.logical_not(equal)
    return list(texts.filter(same & ~other).to_pylist())
