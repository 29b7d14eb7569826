"""Arguments that give a number for each row: the response, σ, weights, offsets and trials."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from pm_mle.autodiff.program import evaluate
from pm_mle.builders.formula.arithmetic import CONSTANTS, to_graph
from pm_mle.builders.formula.syntax import function_of, in_formula, parse, value_names
from pm_mle.builders.origin import current_origin
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, FormulaError, listing
from pm_mle.tables.spelling import first_stray, fold
from pm_mle.tables.table import Table

# What a valid value is, in words and as a test.
type Demand = tuple[str, Callable[[Array], Array]]

FINITE: Demand = ("finite", np.isfinite)
POSITIVE: Demand = ("positive and finite", lambda v: np.isfinite(v) & (v > 0))
COUNT: Demand = (
    "a whole number, 1 or more",
    lambda v: np.isfinite(v) & (v >= 1) & (v == np.rint(v)),
)

_BINARY_WORDS = (("no", "yes"), ("false", "true"), ("0", "1"))


class Numbers:
    """A number, a column, or arithmetic on columns such as ``"log(exposure)"``."""

    def __init__(self, role: str, source: Any, table: Table, demand: Demand = FINITE) -> None:
        self.role, self.source, self.demand = role, source, demand
        self._tree: ast.expr | None = None
        self._as_r = current_origin().as_r
        if isinstance(source, Real) and not isinstance(source, bool):
            if not demand[1](np.array(float(source))):
                raise ArgumentError(f"{role} must be {demand[0]}, not {source}.")
            self.columns = []
        elif not isinstance(source, str):
            raise ArgumentError(
                f"{role} must be a number or a column name, not a {type(source).__name__}. "
                "Put values for each row in a column of the data."
            )
        elif source in table.names or not set(source) & set("`()+-*/^<>=%&|!"):
            self.columns = [source]
        else:
            tree = parse(source, table.names)
            self.columns = [n for n in value_names(tree) if n in table.names or n not in CONSTANTS]
            self._tree = None if isinstance(tree, ast.Name) and self.columns else tree
            _refuse_other_responses(tree)

    @property
    def is_column(self) -> bool:
        return self._tree is None and bool(self.columns)

    def __call__(self, table: Table) -> Array:
        if self._tree is not None:
            given = {pt.dvector(name): table.numbers(name).astype(float) for name in self.columns}
            named = {variable.name: variable for variable in given}
            graph = to_graph(self._tree, named, named if self._as_r else ())
            values = evaluate([graph], given=given)[0]
        else:
            values = table.numbers(self.columns[0]) if self.columns else self.source
        values = np.array(np.broadcast_to(values, len(table)), dtype=float)
        table.require(
            self.demand[1](values),
            values,
            f"{self.role} ({self.source!r}) must be {self.demand[0]}",
        )
        return values


def _refuse_other_responses(tree: ast.expr) -> None:
    """Name the equivalent of what R allows on the left of ~, other than arithmetic."""
    if function_of(tree) == "cbind":
        raise FormulaError(
            "cbind(successes, failures) is the response of mle.bernoulli. Several measurements "
            "need a model each."
        )
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ast.Name(id=name), [ast.Eq()], [ast.Constant(value=str(level))]):
                advice = f"{in_formula(name)} on the left of ~, and pass success={level!r}"
            case ast.Call(ast.Name(id="factor" | "as.factor"), [ast.Name(id=name)]):
                advice = f"{in_formula(name)} on the left of ~, and name its level 1 as success="
            case _:
                continue
        raise FormulaError(
            f"{ast.unparse(node)!r} is not arithmetic. For a binary response, write {advice}."
        )


def split_counts(response: str, table: Table) -> tuple[str, str] | None:
    """For ``cbind(successes, failures)``, the text of the successes and of the trials."""
    if response in table.names or not response.startswith("cbind"):
        return None
    match parse(response, table.names):
        case ast.Call(ast.Name(id="cbind"), [successes, failures], []):
            for node in (*ast.walk(successes), *ast.walk(failures)):
                if isinstance(node, ast.Name):
                    node.id = in_formula(node.id)
            match failures:
                # A prediction for cbind(k, n - k) then needs only n.
                case ast.BinOp(trials, ast.Sub(), part) if ast.dump(part) == ast.dump(successes):
                    return ast.unparse(successes), ast.unparse(trials)
            return ast.unparse(successes), ast.unparse(ast.BinOp(successes, ast.Add(), failures))
    return None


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
