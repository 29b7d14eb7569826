"""Refuses columns that would be factors by accident."""

import numpy as np
import pandas as pd

from pm_mle.builders.formula.syntax import in_formula
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError
from pm_mle.tables.spelling import twin_levels
from pm_mle.tables.table import Table

# Levels for each row, beyond which a column is a row's name or a measurement rather than a group.
_CROWDED = 0.75
_CROWDED_IN_C = 0.9
_FEW_LEVELS = 8


def whole_if_possible(column: Array) -> Array:
    """Floats as integers if they all are, so that the level 2.0 is the level 2."""
    whole = column.dtype.kind == "f" and (column % 1 == 0).all() and np.abs(column).max() < 2**53
    return column.astype(np.int64) if whole else column


def refuse_numbers_as_text(table: Table, name: str) -> None:
    """Refuse text that is mostly numbers, which would silently get a coefficient for each."""
    if doubt := table.doubt(name):
        raise DataError(f"{doubt} If its values are categories, write C({in_formula(name)}).")


def refuse_twin_levels(table: Table, name: str, column: pd.Categorical) -> None:
    """Refuse levels that differ only in case, spacing or Unicode form."""
    if twins := twin_levels(column.categories):
        first, second = (
            f"{level!r} ({table.row(int(np.argmax(column == level)))})" for level in twins
        )
        raise DataError(
            f"Column {name!r} has the levels {first} and {second}, which differ only in case or "
            "spacing, or in Unicode form. Spell them alike. If they are different levels, list "
            f"them all, as in C({in_formula(name)}, levels=[...])."
        )


def is_crowded(levels: int, rows: int, *, in_c: bool = True) -> bool:
    """Whether a factor leaves almost no row to compare with another."""
    return levels > _FEW_LEVELS and levels > (_CROWDED_IN_C if in_c else _CROWDED) * rows


def refuse_a_level_for_each_row(name: str, levels: int, rows: int, *, in_c: bool) -> None:
    if is_crowded(levels, rows, in_c=in_c):
        written = in_formula(name)
        remedy = (
            f"If it is a measurement, write {written} without C() or factor()."
            if in_c
            else "If it only names the rows, take it out of the formula."
        )
        insisting = (
            f"C({written}, levels=[...])" if levels > _CROWDED_IN_C * rows else f"C({written})"
        )
        raise DataError(
            f"Column {name!r} has {levels:,} levels in {rows:,} rows, so nearly every row would "
            f"get a coefficient of its own. {remedy} If you do mean that, write {insisting}."
        )
