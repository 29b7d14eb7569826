"""Arguments that give a number for each row: the response, σ, weights, offsets and trials."""

import ast
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_mle.autodiff.program import evaluate
from pm_mle.builders.formula.arithmetic import CONSTANTS, to_graph
from pm_mle.builders.formula.syntax import function_of, in_formula, parse, value_names
from pm_mle.builders.origin import current_origin
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, FormulaError
from pm_mle.families.base import FINITE, Demand
from pm_mle.tables.table import Table

COUNT: Demand = (
    "a whole number, 1 or more",
    lambda v: np.isfinite(v) & (v >= 1) & (v == np.rint(v)),
)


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

    def _values(self, table: Table) -> Any:
        if self._tree is None:
            return table.numbers(self.columns[0]) if self.columns else self.source
        given = {pt.dvector(name): table.numbers(name).astype(float) for name in self.columns}
        named = {variable.name: variable for variable in given}
        graph = to_graph(self._tree, named, named if self._as_r else ())
        return evaluate([graph], given=given)[0]

    def __call__(self, table: Table) -> Array:
        values = np.array(np.broadcast_to(self._values(table), len(table)), dtype=float)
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
