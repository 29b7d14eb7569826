"""The right-hand side of a linear formula, as a design matrix."""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError

from pm_mle.builders.expansion import PARSER, term_widths
from pm_mle.builders.factors import (
    refuse_a_level_for_each_row,
    refuse_numbers_as_text,
    refuse_twin_levels,
    whole_if_possible,
)
from pm_mle.builders.formula_text import (
    CONTEXT,
    columns_of,
    is_bare,
    refuse_misreadings,
    refuse_unquoted_names,
)
from pm_mle.builders.packing import MANY_LEVELS, Moments, Packing, moments
from pm_mle.builders.vetting import only_listed_terms, vet
from pm_mle.core.arrays import Array, stack_columns
from pm_mle.core.errors import DataError, FormulaError, listing
from pm_mle.core.limits import require_design
from pm_mle.core.recipe import Term
from pm_mle.core.table import Table

_ROWS_TRIED = 20


class Design:
    """Learns its levels and knots from the first table that it reads, and keeps them."""

    def __init__(
        self, text: str, table: Table, exclude: list[str], may_saturate: Callable[[], bool] = bool
    ) -> None:
        refuse_misreadings(text)
        refuse_unquoted_names(text, table)
        self._may_saturate = may_saturate
        available = [name for name in table.names if name not in exclude]
        try:
            formula = Formula(
                text, _parser=PARSER, _context={"__formulaic_variables_available__": available}
            )
        except FormulaError:
            raise
        except Exception as error:
            # formulaic raises errors of many kinds, such as AttributeError for unmatched brackets.
            raise FormulaError(f"Cannot read the formula {text!r}: {_first_line(error)}") from None
        if not isinstance(formula, SimpleFormula) or not len(formula):
            raise FormulaError(f"{text!r} must be one sum of terms, with at least one term.")
        self._formula = formula
        self._spec: Any = None
        self._factors = {f.expr: columns_of(f, table) for term in formula for f in term.factors}
        self.columns = list(dict.fromkeys(c for names in self._factors.values() for c in names))
        if repeated := set(exclude) & {f.expr for term in formula for f in term.factors}:
            raise FormulaError(f"{listing(repeated)} is on both sides of the formula.")
        self.terms: list[str] = []
        self._floats: list[str] = []
        self._rowwise = False
        self._packing: Packing | None = None
        self.notes: list[str] = []

    @property
    def structure(self) -> dict[str, Term]:
        """The terms other than the intercept."""
        places = (
            self._spec.term_indices if self._spec else {t: [i] for i, t in enumerate(self._formula)}
        )
        return {
            str(term): Term(frozenset(factor.expr for factor in term.factors), tuple(found))
            for term, found in places.items()
            if term.degree and found
        }

    def require_listed_terms(self) -> None:
        with only_listed_terms():
            vet(self._formula, self.columns)

    def uses_levels(self, name: str) -> bool:
        """Whether a column enters through ``C()``."""
        return any(
            expr.startswith("C(") and name in used and is_bare(expr, used)
            for expr, used in self._factors.items()
        )

    def unchanged_columns(self, matrix: Array) -> dict[str, Array]:
        """The float columns of the table that a matrix holds just as they were."""
        dense = (
            [self.terms[place] for place in self._packing.dense] if self._packing else self.terms
        )
        return {
            name: matrix[:, dense.index(name)]
            for name in self._floats
            if name in dense and name in self._factors
        }

    def product(self, matrix: Any, beta: Any) -> Any:
        """The graph of a matrix that this gave, times its coefficients."""
        return self._packing.product(matrix, beta) if self._packing else pt.dot(matrix, beta)

    def moments(self, matrix: Array) -> Moments:
        return self._packing.moments(matrix) if self._packing else moments(matrix)

    def _term(self, row: Array, column: int) -> str:
        return self.terms[self._packing.coefficient(row, column) if self._packing else column]

    def __call__(self, table: Table) -> Array:
        if not self.terms:
            self._floats = [name for name in self.columns if table.column(name).dtype == float]
        if self._spec is None and (plain := self._plain_columns(table)) is not None:
            require_design(len(table), len(plain), "")
            self.terms = list(plain)
            return stack_columns(list(plain.values()), len(table))
        matrix = self._materialise(table)
        for index in np.flatnonzero(~np.isfinite(matrix.sum(axis=0))):
            column = matrix[:, index]
            term = self._term(matrix[np.isfinite(column).argmin()], int(index))
            table.require(np.isfinite(column), column, f"The term {term!r} must be finite")
        return matrix

    def require_rowwise(self, columns: dict[str, Any], matrix: Array) -> None:
        """Refuse to predict if a term, such as ``I(x - x.mean())``, depends on the other rows."""
        if self._rowwise or all(used in ([], [expr]) for expr, used in self._factors.items()):
            return
        # A term that looks at other rows changes when a row is alone, surely at some extreme.
        numbers = [columns[name] for name in self.columns if isinstance(columns[name], np.ndarray)]
        extremes = [int(pick(column)) for column in numbers for pick in (np.argmin, np.argmax)]
        margins = 1e-9 * np.abs(matrix).max(axis=0)
        for row in list(dict.fromkeys([0, len(matrix) - 1, *extremes]))[:_ROWS_TRIED]:
            alone = Table({name: columns[name][row : row + 1] for name in self.columns})
            kept = np.abs(self._materialise(alone)[0] - matrix[row]) <= margins
            if not kept.all():
                term = self._term(matrix[row], int(kept.argmin()))
                raise FormulaError(
                    f"The term {term!r} depends on the other rows of the table, so on new rows it "
                    "would mean something else. Use center() or scale(), which keep their fitted "
                    "values, or compute it as a column."
                )
        self._rowwise = True

    def _plain_columns(self, table: Table) -> dict[str, Array] | None:
        """The columns of a formula that only lists numeric ones; formulaic copies each twice."""
        columns: dict[str, Array] = {}
        for term in self._formula:
            first, *others = term.factors
            if others or (first.expr != "1" and first.eval_method.value != "lookup"):
                return None
            if first.eval_method.value == "literal":
                columns["Intercept"] = np.broadcast_to(1.0, len(table))
            elif self.terms or not isinstance(table.column(first.expr), pd.Categorical):
                if first.expr in columns:
                    raise FormulaError("A column named 'Intercept' needs `0 +` in the formula.")
                columns[first.expr] = table.numbers(first.expr)
            else:
                return None
        return columns

    def _materialise(self, table: Table) -> Array:
        frame = pd.DataFrame(
            {name: self._prepared(table, name) for name in self.columns},
            index=range(len(table)),
            copy=False,
        )
        if (spec := self._spec) is None:
            levels = self._checked_levels(frame, table)
            many = max(levels.values(), default=0) > MANY_LEVELS
            self._require_size(levels, len(table), many)
            spec = ModelSpec(
                self._formula, na_action="ignore", output="sparse" if many else "pandas"
            )
        else:
            self._require_known_levels(frame, table)
            width = len(self._packing.dense) if self._packing else len(self.terms)
            require_design(len(table), width, "Pass the rows in parts.")
        # A full column is slow to go through a sparse matrix, so zeros hold its place.
        apart = self._lone_floats(frame) if spec.output == "sparse" else {}
        if apart:
            frame[list(apart)] = np.int8(0)
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                matrix = _evaluated(spec, frame, CONTEXT)
        except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
            for name in self.columns:
                if not self.only_levels(name) and (doubt := table.doubt(name)):
                    raise DataError(doubt) from error
            kind = FormulaError if self._spec is None else DataError
            raise kind(f"Cannot apply the formula to the data: {_first_line(error)}") from error
        if self._spec is None:
            self._spec, self.terms = matrix.model_spec, list(matrix.model_spec.column_names)
            self._describe_levels()
            if spec.output == "sparse":
                self._packing = Packing.of(matrix, list(self._spec.term_slices.values()))
                require_design(
                    len(table), len(self._packing.dense), "Only treatment coding is sparse."
                )
        if self._packing is not None:
            return self._packing.pack(matrix, {self.terms.index(n): c for n, c in apart.items()})
        columns = [matrix[term].to_numpy() for term in self.terms]
        for term, column in zip(self.terms, columns, strict=True):
            if column.dtype.kind not in "fiub" or column.ndim != 1:
                raise FormulaError(f"The term {term!r} must give one real number for each row.")
        return stack_columns(columns, len(table))

    def _lone_floats(self, frame: pd.DataFrame) -> dict[str, Array]:
        """The float columns that are a term of their own, and part of no other."""
        uses = Counter(c for t in self._formula for f in t.factors for c in self._factors[f.expr])
        alone = {t.factors[0].expr for t in self._formula if len(t.factors) == 1}
        return {
            name: frame[name].to_numpy()
            for name in self.columns
            if name in alone
            and name.isidentifier()
            and name != "Intercept"
            and uses[name] == 1
            and frame[name].dtype == float
        }

    def _prepared(self, table: Table, name: str) -> Any:
        fitted = self._fitted_levels(name)
        as_written = fitted is not None or self.only_levels(name)
        column = table.levels(name, fitted) if as_written else table.column(name)
        if isinstance(column, pd.Categorical):
            return column.remove_unused_categories()
        column = table.numbers(name)
        as_levels = any(
            expr.startswith("C(") and name in used for expr, used in self._factors.items()
        )
        if fitted and isinstance(fitted[0], bool | np.bool_) and np.isin(column, (0, 1)).all():
            # formulaic would take 1 for an unseen level, and silently encode it as False.
            return column.astype(bool)
        if fitted and column.dtype == bool:
            column = column.astype(np.int64)
        if not as_levels and fitted is None:
            # Powers of integers overflow without a word, and booleans add as `or`.
            return column.astype(float, copy=False)
        column = whole_if_possible(column)
        return column if as_levels else pd.Categorical(column)

    def only_levels(self, name: str) -> bool:
        """Whether a column enters through ``C()`` and in no other way."""
        return all(
            expr.startswith("C(") and is_bare(expr, used)
            for expr, used in self._factors.items()
            if name in used
        )

    def _fitted_levels(self, name: str) -> list[Any] | None:
        levels = self._levels() if self._spec is not None else {}
        own = (e for e in levels if self._factors.get(e) == [name] and is_bare(e, [name]))
        return next((levels[expr] for expr in own), None)

    def _checked_levels(self, frame: pd.DataFrame, table: Table) -> dict[str, int]:
        """The number of levels of each factor that is a column, once it is known to be meant."""
        counts = {}
        for expr, used in self._factors.items():
            in_c = expr.startswith("C(")
            if not is_bare(expr, used):
                if in_c:
                    counts[expr] = _distinct_values(expr, frame)
                for name in used:
                    # A term such as C(g.str.lower()) is the user's own remedy.
                    if frame[name].dtype == "category" and ".str." not in expr:
                        refuse_twin_levels(table, name, frame[name].array)
                continue
            name = used[0]
            if not in_c and frame[name].dtype != "category":
                continue
            column = pd.Categorical(frame[name])
            counts[expr] = len(column.categories)
            if not in_c:
                refuse_numbers_as_text(table, name)
            if not re.search(r",\s*levels\s*=", expr):
                if not self._may_saturate():
                    refuse_a_level_for_each_row(name, counts[expr], len(table), in_c=in_c)
                refuse_twin_levels(table, name, column)
        return counts

    def _require_size(self, levels: dict[str, int], rows: int, sparse: bool) -> None:
        widths = term_widths(self._formula, levels)
        widest = max(widths, key=widths.__getitem__)
        cause = f"The term {widest!r} has {widths[widest]:,}."
        require_design(1 if sparse else rows, sum(widths.values()), cause)
        require_design(rows, sum(w if w < MANY_LEVELS else 2 for w in widths.values()), cause)

    def _levels(self) -> dict[str, list[Any]]:
        states = {expr: state for expr, (_, state) in self._spec.encoder_state.items()}
        return {
            expr: list(state["categories"])
            for expr, state in states.items()
            if "categories" in state
        }

    def _require_known_levels(self, frame: pd.DataFrame, table: Table) -> None:
        levels = self._levels()
        for expr, used in self._factors.items():
            bare = is_bare(expr, used)
            if bare and expr in levels:
                column = frame[used[0]]
                demand = (
                    f"Column {used[0]!r} may hold only the fitted levels ({listing(levels[expr])})"
                )
                table.require(column.isin(levels[expr]).to_numpy(), column.to_numpy(), demand)
            elif bare:
                table.numbers(used[0])

    def _describe_levels(self) -> None:
        for expr, levels in self._levels().items():
            if not any(f"{expr}[" in term for term in self.terms):
                raise DataError(
                    f"{expr!r} has the one level {listing(levels)}, so it can have no effect. "
                    "Take it out of the formula."
                )
            joined = "\n".join(self.terms)
            left_out = [level for level in levels if f"{expr}[T.{level}]" not in joined]
            if len(left_out) == 1:
                self.notes.append(f"Reference level of {expr}: {left_out[0]}")


def _evaluated(spec: Any, frame: pd.DataFrame, context: dict[str, Any]) -> Any:
    """The one place where formulaic runs a formula's terms, which may have come from a file."""
    vet(spec.formula, frame.columns)
    return spec.get_model_matrix(frame, context=context)


def _distinct_values(expr: str, frame: pd.DataFrame) -> int:
    """The levels of a factor such as ``C(x > 0)``, counted without making their columns."""
    counts = [1]

    def counted(values: Any, *contrasts: Any, **options: Any) -> Array:
        counts.append(pd.Series(values).nunique())
        return np.zeros(len(frame))

    # What fails here fails again, with a message, when the matrix is made.
    with suppress(FormulaicError, ValueError, TypeError), np.errstate(all="ignore"):
        spec = ModelSpec(Formula([expr]), na_action="ignore")
        _evaluated(spec, frame, CONTEXT | {"C": counted})
    return max(counts)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
