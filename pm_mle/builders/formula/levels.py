"""R's functions that make a factor. A value that belongs to no level is missing."""

from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.transforms import TRANSFORMS, C
from numpy.typing import ArrayLike

from pm_mle.builders.formula.bases import State
from pm_mle.builders.formula.factors import whole_if_possible
from pm_mle.builders.formula.operators import Operand
from pm_mle.core.errors import listing
from pm_mle.core.limits import MAX_COEFFICIENTS
from pm_mle.tables.spelling import without_unused


def as_categorical(values: Any) -> pd.Categorical:
    """Values as a factor that has no unused level."""
    values = values.__wrapped__ if isinstance(values, FactorValues) else values
    return without_unused(pd.Categorical(values))


def _spelt(level: object) -> str:
    """A level as R writes it, by which the number 2 is the level "2"."""
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    return f"{level:.15g}" if isinstance(level, float) else str(level)


def _factor(values: Operand) -> pd.Categorical:
    column = as_categorical(values)
    if column.categories.dtype.kind == "f" and len(column.categories):
        return column.rename_categories(whole_if_possible(column.categories.to_numpy()))
    return column


def factor(
    x: Operand,
    levels: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    ordered: bool = False,
    *,
    _state: State,
) -> FactorValues | pd.Series:
    column = _factor(x)
    if levels is None and labels is not None:
        levels = _state.setdefault("levels", column.categories.tolist())
    if levels is not None:
        listed = pd.Series(levels).tolist()
        names = listed if labels is None else pd.Series(labels).tolist()
        if len(names) != len(listed):
            raise ValueError(f"it has {len(listed)} levels and {len(names)} labels")
        # Levels that are given the same label become one.
        codes, names = pd.factorize(pd.Series(names))
        places = dict(zip(map(_spelt, listed), codes, strict=True))
        moved = np.array([*(places.get(_spelt(level), -1) for level in column.categories), -1])
        column = _factor(pd.Categorical.from_codes(moved[column.codes], names))
    return C(pd.Series(column), TRANSFORMS["Poly"]) if ordered else pd.Series(column)


def ordered(x: Operand, *arguments: Any, **options: Any) -> FactorValues:
    """A factor with orthogonal polynomials for its contrasts."""
    options["ordered"] = True
    return factor(x, *arguments, **options)


def relevel(x: Operand, ref: str | int, *, _state: State) -> pd.Series:
    """A factor with another first level, given by its name or by its place, from 1."""
    column = _factor(x)
    spelt = [_spelt(level) for level in column.categories]
    if not _state:
        if ref not in (spelt if isinstance(ref, str) else range(1, len(spelt) + 1)):
            raise ValueError(f"ref must be one of {listing(spelt)}, in quotes")
        _state["ref"] = ref if isinstance(ref, str) else spelt[int(ref) - 1]
    order = np.argsort([level != _state["ref"] for level in spelt], kind="stable")
    return pd.Series(column.reorder_categories(column.categories[order]))


def interaction(*parts: Operand, drop: bool = True, sep: str = ".") -> pd.Series:
    """The combinations that occur, whatever ``drop`` is. The first factor varies fastest."""
    columns = [_factor(part) for part in parts]
    codes = np.column_stack([column.codes for column in reversed(columns)])
    whole = (codes >= 0).all(axis=1)
    found, inverse = np.unique(codes[whole], axis=0, return_inverse=True)
    names = [
        sep.join(_spelt(c.categories[code]) for c, code in zip(columns, row[::-1], strict=True))
        for row in found
    ]
    if len(set(names)) < len(names):
        raise ValueError("two combinations have the same name. Part them otherwise, with sep='_'")
    places = np.full(len(codes), -1)
    places[whole] = inverse
    return pd.Series(pd.Categorical.from_codes(places, names))


def cut(
    x: ArrayLike,
    breaks: ArrayLike,
    labels: Iterable[Hashable] | Literal[False] | None = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    _state: State,
) -> pd.Series:
    """The interval that each value is in, given their ends or their number."""
    x = np.asarray(x, dtype=float)
    if not _state:
        _state["breaks"] = _breaks(x[np.isfinite(x)], np.ravel(breaks).astype(float))
    ends = _state["breaks"]
    places = np.searchsorted(ends, x, side="left" if right else "right") - 1
    if include_lowest:
        places[x == ends[0 if right else -1]] = 0 if right else len(ends) - 2
    places[places == len(ends) - 1] = -1
    if labels is False:
        return pd.Series(np.where(places < 0, np.nan, places + 1))
    names = _intervals(ends, include_lowest, right) if labels is None else list(labels)
    if len(names) != len(ends) - 1:
        raise ValueError(f"it has {len(ends) - 1} intervals and {len(names)} labels")
    return pd.Series(pd.Categorical.from_codes(places, names))


def _breaks(x: np.ndarray, given: np.ndarray) -> np.ndarray:
    if len(given) == 1:
        if not 2 <= given[0] <= MAX_COEFFICIENTS:
            raise ValueError(f"the number of intervals must be from 2 to {MAX_COEFFICIENTS:,}")
        given = np.linspace(x.min(), x.max(), int(given[0]) + 1)
        # R moves the ends out by a thousandth of the range, to take in the extremes.
        given[[0, -1]] += np.array([-1, 1]) * np.ptp(x) / 1000
    if not (np.diff(ends := np.sort(given)) > 0).all():
        raise ValueError(f"its breaks must be distinct, unlike {listing(ends.tolist())}")
    return ends


def _intervals(ends: np.ndarray, include_lowest: bool, right: bool) -> list[str]:
    """Names such as (0,2.5], with three digits or as many as tell the ends apart."""
    spellings = ([f"{end:.{digits}g}" for end in ends] for digits in range(3, 18))
    texts = next(texts for texts in spellings if len(set(texts)) == len(texts))
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(texts)]
    if include_lowest:
        place = 0 if right else -1
        names[place] = f"[{names[place][1:-1]}]"
    return names
