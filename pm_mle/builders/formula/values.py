"""The values of a linear formula's variables in a table: R's model frame."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues
from formulaic.errors import DataMismatchWarning
from formulaic.utils.cast import as_columns

from pm_mle.builders.formula.factors import (
    refuse_a_level_for_each_row,
    refuse_numbers_as_text,
    refuse_twin_levels,
    whole_if_possible,
)
from pm_mle.builders.formula.functions import AS_LEVELS
from pm_mle.builders.formula.levels import as_categorical
from pm_mle.builders.formula.operators import is_logical, number
from pm_mle.builders.formula.variables import Variable, learn
from pm_mle.core.errors import DataError, Error, FormulaError, listing
from pm_mle.core.recipe import Origin
from pm_mle.tables.spelling import without_unused
from pm_mle.tables.table import Column, Table


class ModelFrame:
    """Learns from the first table which variables are factors, and holds later ones to that.

    Attributes
    ----------
    levels
        The levels of each factor.
    logical
        The variables that are true or false, which R codes as factors too.
    """

    def __init__(
        self, variables: Sequence[Variable], origin: Origin, may_saturate: Callable[[], bool]
    ) -> None:
        self._variables, self._origin, self._may_saturate = variables, origin, may_saturate
        self.levels: dict[Variable, list[Hashable]] = {}
        self.logical: set[Variable] = set()
        self._fitted = False
        # The values of each column that is used as levels, before any function renames them.
        self._column_levels: dict[str, list[Hashable]] = {}
        self._as_levels = {n for v in variables if v.function in AS_LEVELS for n in v.bare_columns}
        self._only_levels = self._as_levels - {
            name
            for v in variables
            for name in v.columns
            if v.function not in AS_LEVELS or name not in v.bare_columns
        }

    def uses_levels(self, name: str) -> bool:
        """Whether a column enters through a function such as ``factor()``."""
        return name in self._as_levels

    def only_levels(self, name: str) -> bool:
        """Whether a column enters in no other way."""
        return name in self._only_levels

    def keep(self, levels: dict[Variable, list[Hashable]]) -> None:
        """End the learning, with each factor's levels as they were coded."""
        self.levels, self._fitted = levels, True
        for variable, coded in levels.items():
            if variable.function == "C" and len(names := variable.bare_columns) == 1:
                # These may list levels that no fitted row has.
                own = self._column_levels[names[0]]
                self._column_levels[names[0]] = list(dict.fromkeys([*own, *coded]))

    def read(self, table: Table) -> dict[Variable, Any]:
        """Each variable's values, in a form that formulaic can code."""
        values = {}
        for variable in self._variables:
            columns = self._columns(table, variable, variable.columns)
            if not self._fitted:
                self._check_columns(table, variable, columns)
            values[variable] = self._checked(variable, self._value(variable, columns, table), table)
        return values

    def _columns(
        self, table: Table, variable: Variable, names: Sequence[str]
    ) -> dict[str, pd.Series]:
        return {name: pd.Series(self._column(table, variable, name), copy=False) for name in names}

    def _column(self, table: Table, variable: Variable, name: str) -> Column:
        fitted = self._column_levels.get(name) if self._fitted else None
        as_written = self.only_levels(name) or (
            fitted is not None and name in variable.bare_columns
        )
        column = table.levels(name, fitted) if as_written else table.column(name)
        if isinstance(column, pd.Categorical):
            if self._fitted and variable.is_name and variable not in self.levels:
                return table.numbers(name)
            return without_unused(column)
        column = table.numbers(name)
        if variable.function not in AS_LEVELS and not (
            variable.is_name and variable in self.levels
        ):
            # Powers of integers overflow without a word.
            column = column.astype(float, copy=False).view()
            # NumPy would take the z of sqrt(x, z) for the place to write the result.
            column.flags.writeable = False
            return column
        if fitted and isinstance(fitted[0], bool | np.bool_) and np.isin(column, (0, 1)).all():
            # formulaic would take 1 for an unseen level, and silently encode it as False.
            return column.astype(bool)
        return whole_if_possible(
            column.astype(np.int64) if fitted and column.dtype == bool else column.copy()
        )

    def _check_columns(
        self, table: Table, variable: Variable, columns: dict[str, pd.Series]
    ) -> None:
        """Refuse columns that would be factors by accident, and note the levels of the others."""
        declared, bare = variable.function in AS_LEVELS, variable.bare_columns
        # A file's columns were accepted when it was fitted.
        checked = not self._origin.from_file and not variable.lists_levels
        for name, values in columns.items():
            if name in bare and (declared or values.dtype == "category"):
                column = pd.Categorical(values)
                self._column_levels[name] = column.categories.tolist()
                if checked and not declared:
                    refuse_numbers_as_text(table, name)
                if checked and not self._may_saturate():
                    count = len(column.categories)
                    refuse_a_level_for_each_row(name, count, len(table), in_c=declared)
                if checked:
                    refuse_twin_levels(table, name, column)
            # A term such as C(g.str.lower()) is the user's own remedy.
            elif checked and values.dtype == "category" and ".str." not in variable.label:
                refuse_twin_levels(table, name, values.array)

    def _value(self, variable: Variable, columns: dict[str, pd.Series], table: Table) -> object:
        try:
            with np.errstate(all="ignore"):
                learning = not self._fitted and table.leaves_out_rows
                if learning and (value := self._learn(variable, table)) is not None:
                    return value
                return variable.evaluate(columns, self._origin)
        except Exception as error:
            # A term is the user's own Python, which can fail in any way.
            raise self.failure(
                f"the term {variable.label!r}", variable.columns, table, error
            ) from error

    def _learn(self, variable: Variable, table: Table) -> FactorValues | None:
        """Find knots and centres before the incomplete rows are left out, as R does.

        If that gives the variable's own values on the way, those of the table's rows are returned.
        """
        for call, names in variable.unlearnt_calls(self._origin):
            wider, own = table.with_rows_left_out(names)
            value = learn(call, self._columns(wider, variable, names), self._origin)
            if call is variable.tree and isinstance(value, FactorValues):
                parts = as_columns(value)
                if isinstance(parts, dict) and {len(p) for p in parts.values()} == {len(wider)}:
                    chosen = {key: part[own] for key, part in parts.items()}
                    return FactorValues(chosen, metadata=value.__formulaic_metadata__)
        return None

    def failure(self, what: str, names: Sequence[str], table: Table, error: Exception) -> Error:
        """The error for something that failed on these columns, whose text may be the cause."""
        for name in names:
            if not self.only_levels(name) and (doubt := table.doubt(name)):
                return DataError(doubt)
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        reason = re.sub(r"^_\w+\(\)", "a function", reason)
        if isinstance(error, DataMismatchWarning):
            reason = "some rows have a level that levels= lacks. List it, or take those rows out"
        kind = DataError if self._fitted else FormulaError
        return kind(f"Cannot apply {what} to the data: {reason}.")

    def _checked(self, variable: Variable, value: Any, table: Table) -> Any:
        # Functions such as C() and bs() say in their metadata how they are to be coded.
        metadata = value.__formulaic_metadata__ if isinstance(value, FactorValues) else None
        plain = self._by_row(variable, value if metadata is None else value.__wrapped__, len(table))
        coded = metadata is not None and metadata.kind.value == "categorical"
        if coded and variable.function == "hashed":
            return value
        is_labels = not isinstance(plain, dict) and plain.ndim == 1 and plain.dtype.kind in "OUT"
        if coded or (variable in self.levels if self._fitted else is_labels):
            column = pd.Series(self._factor(variable, plain, table))
            return FactorValues(column, metadata=metadata) if coded else column
        if not self._fitted and self._origin.as_r and np.ndim(plain) == 1:
            bare = [table.column(name) for name in variable.bare_columns]
            if any(map(is_logical, [plain, *bare])):
                self.logical.add(variable)
        value = number(plain) if metadata is None else value
        parts = as_columns(value)
        for part in parts.values() if isinstance(parts, dict) else [parts]:
            self._require_finite(variable, np.asarray(part), table)
        if variable not in self.logical:
            return value
        return FactorValues(
            {"False": 1 - np.asarray(value), "True": np.asarray(value)},
            kind="numerical",
            spans_intercept=True,
            drop_field="False",
            format_reduced="{name}",
        )

    def _by_row(self, variable: Variable, value: object, rows: int) -> Any:
        """An array with an entry for each row, or a dict of such columns."""
        if isinstance(value, list):
            value = pd.Series(value)
        elif np.isscalar(value) and not (variable.columns and self._origin.as_r):
            value = np.full(rows, value)
        elif isinstance(value, pd.DataFrame):
            value = dict(value.items())
        parts = list(value.values()) if isinstance(value, dict) else [value]
        arrays = (np.ndarray, pd.Series, pd.Categorical)
        if not parts or not all(isinstance(p, arrays) and p.shape[:1] == (rows,) for p in parts):
            raise _not_numbers(variable)
        return value

    def _require_finite(self, variable: Variable, numbers: np.ndarray, table: Table) -> None:
        if numbers.dtype.kind not in "fiub" or numbers.ndim != 1:
            for name in variable.bare_columns:
                table.numbers(name)
            raise _not_numbers(variable)
        if not variable.is_name:
            demand = f"The term {variable.label!r} must be finite"
            table.require(np.isfinite(numbers), numbers, demand)

    def _factor(self, variable: Variable, values: Any, table: Table) -> pd.Categorical:
        if np.ndim(values) != 1:
            raise _not_numbers(variable)
        try:
            column = as_categorical(values)
        except (TypeError, ValueError, NotImplementedError):
            raise _not_numbers(variable) from None
        if self._origin.as_r and (gaps := column.codes < 0).any():
            raise DataError(
                f"The term {variable.label!r} has no level for {table.row(int(gaps.argmax()))}"
                f"{f' and {gaps.sum() - 1:,} more' * bool(gaps.sum() > 1)}. Give every row a "
                "level, or take those rows out of the data."
            )
        if not self._fitted:
            self.levels[variable] = column.categories.tolist()
            return column
        fitted = self.levels[variable]
        if not (known := column.categories.isin(fitted)).all():
            own = variable.function in ("", "C", "I") and variable.bare_columns
            subject = f"Column {own[0]!r}" if own else f"The term {variable.label!r}"
            demand = f"{subject} may hold only the fitted levels ({listing(fitted)})"
            table.require(known[column.codes], np.asarray(column), demand)
        return column


def _not_numbers(variable: Variable) -> FormulaError:
    return FormulaError(
        f"The term {variable.label!r} must give one real number, or one level, for each row."
        + " For each row's own, write pmax() or pmin()." * (variable.function in ("max", "min"))
    )
