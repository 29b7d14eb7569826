"""The right-hand side of a linear formula, as a design matrix."""

import ast
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import accumulate, islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from formulaic import FactorValues, ModelMatrix, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser import types
from numpy.typing import ArrayLike
from pytensor.tensor.variable import TensorVariable

from pm_mle.builders.formula.expansion import term_widths
from pm_mle.builders.formula.factors import is_crowded
from pm_mle.builders.formula.packing import (
    MANY_LEVELS,
    PACKED_COLUMNS,
    Moments,
    Packing,
    dummies,
    entries,
    moments,
)
from pm_mle.builders.formula.terms import Terms, label_of, require_margins
from pm_mle.builders.formula.values import ModelFrame
from pm_mle.builders.formula.variables import Variable
from pm_mle.builders.formula.vetting import require_listed
from pm_mle.builders.prototypes import replayed
from pm_mle.core.arrays import Array, stack_columns
from pm_mle.core.errors import DataError, FormulaError, listing
from pm_mle.core.limits import require_design
from pm_mle.core.recipe import REFERENCE, Origin, Term
from pm_mle.tables.table import Column, Table

_ROWS_TRIED = 20
_ROUNDING = 1e-9
_NOT_ROWWISE = (
    "depends on the other rows of the table, so on new rows it would mean something else. Use "
    "center() or scale(), which keep their fitted values, or compute it as a column."
)
_INTERCEPT_TWICE = "A column named 'Intercept' needs `0 +` in the formula."

# An unseen level is found by a filter on warnings, which all threads share.
_FILTERING = threading.Lock()


class Design:
    """Learns its levels and knots from the first table that it reads, and keeps them."""

    def __init__(
        self, formula: Terms, origin: Origin, may_saturate: Callable[[], bool] = bool
    ) -> None:
        self._formula, self._origin, self.variables = formula, origin, formula.variables
        if origin.from_file:
            require_listed(self.variables)
        for variable in self.variables:
            variable.require_known_functions()
        self._frame = ModelFrame(self.variables, origin, may_saturate)
        self._spec: Any = None
        self.columns = list(dict.fromkeys(name for v in self.variables for name in v.columns))
        self.terms: list[str] = []
        self._floats: list[str] = []
        self._rowwise = False
        self._packing: Packing | None = None
        # Each term's coefficients, once formulaic has coded them.
        self._spans: list[slice] = []
        # By label, the factors whose codes are packed as they are. formulaic would make a sparse
        # matrix for each level, so it sees only two levels, to decide if the first has a column.
        self._looked_up: dict[str, Variable] = {}
        self.notes: list[str] = []

    @property
    def structure(self) -> dict[str, Term]:
        """The terms other than the intercept."""
        terms, first = self._formula.terms, int(self._formula.intercept)
        places = (
            [list(range(span.start, span.stop)) for span in self._spans]
            if self._spec
            else [[place] for place in range(first + len(terms))]
        )
        return {
            label_of(term): Term(
                frozenset(variable.label for variable in term),
                tuple(found),
                _columns(term),
                _columns(term) - {n for v in term for n in v.columns if n not in v.bare_columns},
            )
            for term, found in zip(terms, places[first:], strict=True)
            if found
        }

    def uses_levels(self, name: str) -> bool:
        return self._frame.uses_levels(name)

    def only_levels(self, name: str) -> bool:
        return self._frame.only_levels(name)

    def unchanged_columns(self, matrix: Array) -> dict[str, Array]:
        """The float columns of the table that a matrix holds just as they were."""
        dense = (
            [self.terms[place] for place in self._packing.dense] if self._packing else self.terms
        )
        return {name: matrix[:, dense.index(name)] for name in self._floats if name in dense}

    def product(
        self, matrix: TensorVariable, beta: TensorVariable, skipped: int = 0
    ) -> TensorVariable:
        """The graph of a matrix that this gave times its coefficients, which skip some columns."""
        if self._packing is None:
            return replayed(pt.dot, matrix[:, skipped:] if skipped else matrix, beta)
        return self._packing.product(matrix, beta, skipped)

    def moments(self, matrix: Array) -> Moments:
        return self._packing.moments(matrix) if self._packing else moments(matrix)

    def unit_coefficients(self, matrix: Array) -> Array:
        """Coefficients that give 1 in every row, or else on average; zeros if there are none.

        They are those of one term: the intercept, or a factor that takes its place.
        """
        unit = np.zeros(len(self.terms))
        if self._formula.intercept:
            unit[0] = 1
            return unit
        means, deviations, _ = self.moments(matrix)
        spans = (list(term.places) for term in self.structure.values())
        places = min(spans, key=lambda span: abs(means[span].sum() - 1))
        if abs(total := means[places].sum()) > _ROUNDING * deviations[places].sum():
            unit[places] = 1 if abs(total - 1) < _ROUNDING else 1 / total
        return unit

    def _term(self, row: Array, column: int) -> str:
        return self.terms[self._packing.coefficient(row, column) if self._packing else column]

    def __call__(self, table: Table) -> Array:
        if not self.terms:
            names = (v.label for v in self.variables if v.columns == (v.label,))
            self._floats = [name for name in names if table.column(name).dtype == float]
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

    def require_rowwise(self, columns: dict[str, Column], matrix: Array) -> None:
        """Refuse to predict if a term, such as ``I(x - x.mean())``, depends on the other rows."""
        if self._rowwise or all(v.is_name or not v.columns for v in self.variables):
            return
        # A term that looks at other rows changes when a row is alone, surely at some extreme.
        numbers = [columns[name] for name in self.columns if isinstance(columns[name], np.ndarray)]
        extremes = [int(pick(column)) for column in numbers for pick in (np.argmin, np.argmax)]
        margins = 1e-9 * np.abs(matrix).max(axis=0)
        for row in list(dict.fromkeys([0, len(matrix) - 1, *extremes]))[:_ROWS_TRIED]:
            alone = Table({name: columns[name][row : row + 1] for name in self.columns})
            try:
                kept = np.abs(self._materialise(alone)[0] - matrix[row]) <= margins
            except DataError as error:
                raise FormulaError(f"A term {_NOT_ROWWISE} With one row alone: {error}") from None
            if not kept.all():
                term = self._term(matrix[row], int(kept.argmin()))
                raise FormulaError(f"The term {term!r} {_NOT_ROWWISE}")
        self._rowwise = True

    def _plain_columns(self, table: Table) -> dict[str, Array] | None:
        """The columns of a formula that only lists numeric ones; formulaic copies each twice."""
        intercept = self._formula.intercept
        columns = {"Intercept": np.broadcast_to(1.0, len(table))} if intercept else {}
        for first, *others in self._formula.terms:
            if others or not first.is_name:
                return None
            column = table.column(first.columns[0])
            is_factor = isinstance(column, pd.Categorical) or (
                column.dtype == bool and not intercept
            )
            if is_factor and not self.terms:
                return None
            if first.label in columns:
                raise FormulaError(_INTERCEPT_TWICE)
            columns[first.label] = table.numbers(first.columns[0])
        return columns

    def _materialise(self, table: Table) -> Array:
        if (spec := self._spec) is None:
            self._require_size({}, len(table))
            values = self._frame.read(table)
            spec = self._first_spec(values, len(table))
        else:
            width = len(self._packing.dense) if self._packing else len(self.terms)
            require_design(len(table), width, "Pass the rows in parts.")
            values = self._frame.read(table)
        # A full column is slow to go through a sparse matrix, so zeros hold its place.
        apart = self._lone_floats(values) if spec.output == "sparse" else {}
        known = {variable.label: value for variable, value in values.items()}
        rows = 1 if known.keys() <= {*apart, *self._looked_up} and self._looked_up else len(table)
        zeros = np.zeros(rows, dtype=np.int8)
        known |= dict.fromkeys(apart, zeros)
        known |= dict.fromkeys(self._looked_up, pd.Series(pd.Categorical.from_codes(zeros, [0, 1])))
        try:
            with _FILTERING, warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("error", DataMismatchWarning)
                matrix = spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=known)
        except (FormulaicError, DataMismatchWarning, ValueError, TypeError, IndexError) as error:
            raise self._frame.failure("the formula", self.columns, table, error) from error
        if self._spec is None:
            self._keep(matrix, len(table))
        if self._packing is not None:
            return stack_columns(self._packed(matrix, values, apart, len(table)), len(table))
        return stack_columns([matrix[term].to_numpy() for term in self.terms], len(table))

    def _packed(
        self, matrix: Any, values: Mapping[Variable, Any], apart: dict[str, Array], rows: int
    ) -> list[Array]:
        """The columns of a packed matrix, from formulaic's and from those that it has not seen."""
        assert self._packing is not None
        dense, pairs = list[Array](), list[Array]()
        for (term, own), span in zip(self._spec.term_slices.items(), self._spans, strict=True):
            if span not in self._packing.packed:
                coded = [apart[n]] if (n := _label(term)) in apart else matrix[:, own].toarray().T
                dense += [np.broadcast_to(column, rows) for column in coded]
                continue
            if variable := self._looked_up.get(_label(term)):
                column, count = values[variable].array, span.stop - span.start
                places, sizes = dummies(column, self._frame.levels[variable], count)
            elif found := entries(matrix, own):
                places, sizes = found
            else:
                raise FormulaError(
                    "A term with many levels has several of them in one of these rows."
                )
            pairs += [np.add(places, span.start, out=places), sizes]
        return dense + pairs

    def _first_spec(self, values: Mapping[Variable, Any], rows: int) -> ModelSpec:
        """What formulaic has to code: the terms, whose variables it only looks up."""
        counts = {variable: len(levels) for variable, levels in self._frame.levels.items()}
        counts |= dict.fromkeys(self._frame.logical, 2)
        if _is_sparse(counts.values()):
            self._looked_up = {
                variable.label: variable
                for variable in self._lone
                if counts.get(variable, 0) > PACKED_COLUMNS
                and _is_treatment_coded(variable, values[variable])
            }
        self._require_size(counts, rows)
        if self._origin.as_r:
            require_margins(self._formula, counts)
        constant = [types.Term([types.Factor("1", eval_method="literal")])]
        terms = [types.Term(types.Factor(v.label) for v in term) for term in self._formula.terms]
        return ModelSpec(
            SimpleFormula(constant * self._formula.intercept + terms),
            na_action="ignore",
            output="sparse" if _is_sparse(counts.values()) else "pandas",
        )

    def _keep(self, matrix: ModelMatrix, rows: int) -> None:
        self._spec = matrix.model_spec
        names = [self._names(term, own) for term, own in self._spec.term_slices.items()]
        self.terms = [name for own in names for name in own]
        self._spans = [slice(*ends) for ends in pairwise(accumulate(map(len, names), initial=0))]
        if repeated := [label for label, count in Counter(self.terms).items() if count > 1]:
            raise FormulaError(
                _INTERCEPT_TWICE
                if "Intercept" in repeated
                else f"Two coefficients would be named {repeated[0]!r}. Rename a column."
            )
        states = self._spec.encoder_state
        self._frame.keep(
            {
                variable: levels
                if variable.label in self._looked_up
                else states[variable.label][1]["categories"]
                for variable, levels in self._frame.levels.items()
                if variable.label in states
            }
        )
        self._describe_levels()
        if self._spec.output == "sparse":
            terms = zip(self._spec.term_slices.items(), self._spans, strict=True)
            packed = [
                span
                for (term, own), span in terms
                if _label(term) in self._looked_up
                or (own.stop - own.start >= PACKED_COLUMNS and entries(matrix, own))
            ]
            self._packing = Packing.of(packed, len(self.terms))
            require_design(rows, len(self._packing.dense), "Only treatment coding is sparse.")

    def _names(self, term: types.Term, columns: slice) -> list[str]:
        """The names of a term's coefficients, given its columns in formulaic's matrix."""
        names, label = list(self._spec.column_names[columns]), _label(term)
        if label not in self._looked_up:
            return names
        levels = self._frame.levels[self._looked_up[label]]
        if len(names) == 1:
            return [f"{label}[T.{level}]" for level in levels[1:]]
        return [f"{label}[{level}]" for level in levels]

    @property
    def _lone(self) -> list[Variable]:
        """The variables that are a term of their own, and part of no other."""
        crossed = {variable for term in self._formula.terms if len(term) > 1 for variable in term}
        return [first for first, *_ in self._formula.terms if first not in crossed]

    def _lone_floats(self, values: Mapping[Variable, ArrayLike]) -> dict[str, Array]:
        return {v.label: np.asarray(values[v]) for v in self._lone if v.label in self._floats}

    def _require_size(self, levels: Mapping[Variable, int], rows: int) -> None:
        terms, intercept = self._formula.terms, self._formula.intercept
        widths = term_widths(terms, intercept, levels)
        # The levels of the largest factor are eliminated, so they count as one coefficient.
        own = [k for k, term in enumerate(terms) if term[0].label in self._looked_up]
        if own and not is_crowded(widths[largest := max(own, key=widths.__getitem__)], rows):
            widths[largest] = 1
        widest = int(np.argmax(widths))
        cause = f"The term {label_of(terms[widest])!r} has {widths[widest]:,}."
        require_design(1 if _is_sparse(levels.values()) else rows, intercept + sum(widths), cause)
        stored = (2 if k in own or w >= MANY_LEVELS else w for k, w in enumerate(widths))
        require_design(rows, intercept + sum(stored), cause)

    def _describe_levels(self) -> None:
        joined, names = "\n".join(self.terms), set(self.terms)
        for variable, levels in self._frame.levels.items():
            label = variable.label
            if f"{label}[" not in joined:
                raise DataError(
                    f"{label!r} has the one level {listing(levels)}, so it can have no effect. "
                    "Take it out of the formula."
                )
            # A name may be a part of an interaction's. Two that are missing settle the matter.
            coded = ((level, f"{label}[T.{level}]") for level in levels)
            missing = (level for level, name in coded if name not in names and name not in joined)
            if len(left_out := list(islice(missing, 2))) == 1:
                self.notes.append(f"{REFERENCE}{label}: {left_out[0]}")


def _label(term: types.Term) -> str:
    return ":".join(factor.expr for factor in term.factors)


def _is_treatment_coded(variable: Variable, value: object) -> bool:
    """Whether a factor has the default contrasts, as a column of text and C(column) have."""
    if not isinstance(value, FactorValues):
        return True
    call = variable.tree
    plain = isinstance(call, ast.Call) and len(call.args) == 1 and not call.keywords
    return plain and variable.function == "C"


def _is_sparse(level_counts: Collection[int]) -> bool:
    return max(level_counts, default=0) > MANY_LEVELS


def _columns(variables: Iterable[Variable]) -> frozenset[str]:
    return frozenset(name for variable in variables for name in variable.columns)
