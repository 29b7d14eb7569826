"""Responses that are more than numbers: outcomes, counts, levels, and their censoring."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_mle.builders.columns import Numbers
from pm_mle.builders.origin import current_origin
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, listing
from pm_mle.core.limits import MAX_LEVELS
from pm_mle.families.base import Written
from pm_mle.tables.spelling import first_stray, fold
from pm_mle.tables.table import Table

_BINARY_WORDS = (("no", "yes"), ("false", "true"), ("0", "1"))
_SIDES = {"left": -1, "none": 0, "right": 1}


class Counts:
    """A response of whole numbers, in the type that PyMC's discrete distributions have."""

    def __init__(self, response: Numbers) -> None:
        self._response, self.columns = response, response.columns

    def __call__(self, table: Table) -> Array:
        values = self._response(table)
        table.require(values < 2.0**53, values, f"{self._response.source!r} is too large to count")
        return values.astype(np.int64)


class Censoring:
    """For each row, -1 if it is censored on the left, 1 if on the right, and otherwise 0."""

    def __init__(self, source: object, table: Table) -> None:
        if not isinstance(source, str):
            raise ArgumentError(
                'censored must be a column\'s name or arithmetic, such as "1 - status", not a '
                f"{type(source).__name__}."
            )
        self._numbers = Numbers("censored", source, table)
        self.columns = self._numbers.columns

    def __call__(self, table: Table) -> Array:
        column = table.column(self.columns[0]) if self._numbers.is_column else None
        if isinstance(column, pd.Categorical):
            sides = [_SIDES.get(fold(level), _as_number(str(level))) for level in column.categories]
            known = [side if side in (-1, 0, 1) else np.nan for side in sides]
            values, shown = np.array(known, dtype=float)[column.codes], np.asarray(column)
        else:
            values = shown = self._numbers(table)
        demand = f"censored ({self._numbers.source!r}) must be -1, 0 or 1, or left, none or right"
        table.require(np.isin(values, (-1, 0, 1)), shown, demand)
        return np.asarray(values)


def censored_at(inner: TensorVariable, response: TensorVariable, sides: TensorVariable) -> Written:
    """A censored distribution. Only a censored row has a limit, which is its own response."""
    lower, upper = (pt.switch(side * sides > 0, response, side * np.inf) for side in (-1, 1))
    return pm.Censored, {"dist": inner, "lower": lower, "upper": upper}


class Levels:
    """A response as the numbers of its levels, from 0. It keeps its first levels."""

    def __init__(self, response: Numbers, ordered: bool, levels: tuple[Any, ...] = ()) -> None:
        self._response, self._ordered, self.columns = response, ordered, response.columns
        self.levels = levels

    @property
    def notes(self) -> list[str]:
        shown = (" < " if self._ordered else ", ").join(map(str, self.levels))
        against = "" if self._ordered else f"; odds are against {self.levels[0]}"
        return [f"Levels of {self._response.source}: {shown}{against}"]

    def __call__(self, table: Table) -> Array:
        name, response = repr(self._response.source), self._response
        column: Any = table.column(self.columns[0]) if response.is_column else response(table)
        is_text = isinstance(column, pd.Categorical)
        if not is_text:
            whole = column.dtype.kind == "f" and (column == np.rint(column)).all()
            column = pd.Categorical(column.astype(np.int64) if whole else column, ordered=True)
        if not self.levels:
            if (
                is_text
                and first_stray(column) is not None
                and (doubt := table.doubt(self.columns[0]))
            ):
                raise DataError(doubt)
            self._learn(name, column)
        codes = pd.Index(self.levels).get_indexer(column.categories)[column.codes]
        demand = f"{name} may hold only the fitted levels ({listing(self.levels)})"
        table.require(codes >= 0, np.asarray(column), demand)
        return np.asarray(codes, dtype=np.int64)

    def _learn(self, name: str, column: pd.Categorical) -> None:
        seen = column.remove_unused_categories().categories
        if self._ordered and not column.ordered and seen.dtype.kind not in "fiub":
            example = ", ".join(map(repr, seen[:3].tolist())) + ", ..." * (len(seen) > 3)
            raise DataError(
                f"The levels of {name} ({listing(seen)}) have no order, and this family needs one. "
                f"Give it with pd.Categorical(column, [{example}], ordered=True), lowest first, or "
                'use family="categorical".'
            )
        # A step of a scale that nobody chose is still a step, unlike a leftover name.
        declared = self._ordered and column.ordered
        levels = (
            column.categories if declared else seen.sort_values() if self._ordered else seen
        ).tolist()
        if not 2 <= len(seen) <= len(levels) <= MAX_LEVELS:
            raise DataError(
                f"{name} has {len(seen if len(seen) < 2 else levels):,} level(s), and this family "
                f"takes from 2 to {MAX_LEVELS}."
            )
        if len(set(map(fold, levels))) < len(levels):
            raise DataError(
                f"Some levels of {name} differ only in case or spacing, or in Unicode form: "
                f"{listing(levels)}."
            )
        self.levels = tuple(levels)


class Outcomes:
    """A binary response as 0 and 1, or counts of successes. It keeps its first levels."""

    def __init__(self, response: Numbers, success: Any, trials: Numbers | None) -> None:
        if trials is not None and success is not None:
            raise ArgumentError(
                "With trials=, the response counts successes, so success= does not apply."
            )
        self._response, self._success, self._trials = response, success, trials
        self._codes: dict[Any, int] | None = None
        self._fold = partial(fold, form="NFKC" if current_origin().as_r else "NFC")
        self.columns = response.columns
        self.notes: list[str] = []

    def __call__(self, table: Table) -> Array:
        name = repr(self._response.source)
        column = table.column(self.columns[0]) if self._response.is_column else None
        if self._trials is not None:
            values, trials = self._response(table), self._trials(table)
            valid = (values >= 0) & (values <= trials) & (values == np.rint(values))
            table.require(valid, values, f"{name} must count successes, from 0 to the row's trials")
            self.notes = [f"Successes: {values.sum():,.0f} in {trials.sum():,.0f} trials"]
            return values.astype(np.int64)
        if (
            isinstance(column, pd.Categorical)
            or self._success is not None
            or self._codes is not None
        ):
            levels = pd.Categorical(self._response(table) if column is None else column)
            values = self._recode(levels, table)
        else:
            values = self._response(table)
            demand = (
                f"{name} must be 0 or 1 (pass success= for other levels, or trials= for counts)"
            )
            table.require((values == 0) | (values == 1), values, demand)
        level = 1 if self._success is None else self._success
        self.notes = [
            f"Success: {self._response.source} = {level}, in {values.sum():,.0f} of "
            f"{len(values):,} rows"
        ]
        return values.astype(np.int64)

    def _recode(self, column: Any, table: Table) -> Array:
        if self._codes is None:
            # Among zeros and ones, a stray "n.d." would otherwise count as a failure.
            many = self._response.is_column and len(column.categories) > 2
            if many and first_stray(column) is not None and (doubt := table.doubt(self.columns[0])):
                raise DataError(doubt)
            self._codes = self._learn(column)
        codes = np.array([self._codes.get(self._fold(level), -1) for level in column.categories])[
            column.codes
        ]
        demand = (
            f"{self._response.source!r} may hold only the fitted levels ({listing(self._codes)})"
        )
        table.require(codes >= 0, np.asarray(column), demand)
        return np.asarray(codes)

    def _learn(self, column: Any) -> dict[Any, int]:
        name, seen = repr(self._response.source), list(column.remove_unused_categories().categories)
        levels = list(column.categories) if len(column.categories) == 2 else seen
        folded = dict.fromkeys(map(self._fold, levels))
        words = next((pair for pair in _BINARY_WORDS if folded.keys() <= set(pair)), ())
        if len(folded) < len(levels) and not words:
            raise DataError(
                f"Some levels of {name} differ only in case or spacing, or in Unicode form: "
                f"{listing(levels)}."
            )
        if self._success is None:
            if not words and not (column.ordered and len(levels) == 2):
                raise DataError(
                    f"{name} has the levels {listing(levels)}. Say which one counts as 1, as in "
                    f"success={levels[0]!r}."
                )
            self._success = words[1] if words else levels[1]
        if isinstance(self._success, str) and column.categories.dtype.kind in "fiub":
            self._success = _as_number(self._success)
        if self._fold(self._success) not in (*folded, *words):
            raise ArgumentError(
                f"success={self._success!r} is not a level of {name}, which has {listing(levels)}."
            )
        return {level: int(level == self._fold(self._success)) for level in (*folded, *words)}


def _as_number(level: str) -> Any:
    """A numeric level that was given as text, as on the command line."""
    with suppress(ValueError):
        number = float(level)
        return int(number) if number.is_integer() else number
    return {"false": False, "true": True}.get(fold(level), level)
