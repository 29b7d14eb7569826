"""Text in a column that is not what it seems: numbers, or one level spelt in two ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Literal

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array

# A number as people write it, in any country's style, perhaps as a bound, a price or a percentage.
_WRITTEN = r"\s*[<>≤≥~(]?=?\s*[-+−]?\s*[$€£¥]?\s*[-+−]?[.,]?\d[\d.,'’\s]*+(?:[eE][-+−]?\d+)?"
_NUMBER = re.compile(rf"{_WRITTEN}\s*[%$€£¥)]?\s*")
_WITH_UNIT = re.compile(rf"{_WRITTEN}(\D{{1,10}})")
# Fewer amounts than this, such as "10 mg" and "20 mg", are ordinary names for levels.
_MANY_AMOUNTS = 13
_SAMPLED_LEVELS = 2000
_GENOTYPE = re.compile(r"(?:([a-z])\1)+", re.IGNORECASE | re.ASCII)


def fold(level: object, form: Literal["NFC", "NFKC"] = "NFKC") -> str:
    """A level without its letter case, its spacing and its Unicode form, such as full width."""
    if isinstance(level, Integral):
        return str(int(level))
    if isinstance(level, Real | np.bool_):
        return f"{float(level):.17g}"
    # Folding the case can leave text that is no longer in normal form.
    folded = unicodedata.normalize(form, unicodedata.normalize(form, str(level)).casefold())
    return "".join(folded.split())


def level_counts(column: pd.Categorical) -> Array:
    """The number of rows that have each category."""
    return np.bincount(column.codes.astype(np.intp) + 1, minlength=len(column.categories) + 1)[1:]


def without_unused(column: pd.Categorical) -> pd.Categorical:
    """The column with only the levels that it has. pandas sorts all the rows to find them."""
    if (used := level_counts(column) > 0).all():
        return column
    codes = np.append(np.cumsum(used) - 1, -1)[column.codes]
    return pd.Categorical.from_codes(codes, column.categories[used], column.ordered)


def is_mostly_numbers(column: pd.Categorical) -> bool:
    """Whether most rows, or half of the distinct values, are numbers written as text."""
    counts = level_counts(column)
    present = np.flatnonzero(counts)
    if len(present) > _SAMPLED_LEVELS:
        present = present[np.linspace(0, len(present) - 1, _SAMPLED_LEVELS).astype(int)]
    texts, counts = [str(level) for level in column.categories[present]], counts[present]
    numeric = np.array([_NUMBER.fullmatch(text) is not None for text in texts], dtype=bool)
    units = Counter(found[1].strip() for text in texts if (found := _WITH_UNIT.fullmatch(text)))
    amounts = max(units.values(), default=0)
    return bool(
        2 * numeric.sum() >= max(len(texts), 3)
        or 2 * counts[numeric].sum() > counts.sum()
        or (amounts >= _MANY_AMOUNTS and 2 * amounts > len(texts))
    )


def first_stray(column: pd.Categorical) -> int | None:
    """The position of the first row whose text is not a plain number."""
    plain = pd.notna(pd.to_numeric(column.categories.astype(str), errors="coerce"))
    strays = ~np.append(plain, True)[column.codes]
    return int(strays.argmax()) if strays.any() else None


def twin_levels[T](levels: Iterable[T]) -> tuple[T, T] | None:
    """Two levels that `fold` makes the same. Genotypes, as Aa and aa, do not count."""
    if getattr(levels, "dtype", np.dtype("O")).kind in "iub":
        return None
    levels = list(levels)
    genotypes = all(_GENOTYPE.fullmatch(str(level)) for level in levels)
    seen: dict[str, T] = {}
    for level in () if genotypes else levels:
        if (key := fold(level)) in seen:
            return seen[key], level
        seen[key] = level
    return None
