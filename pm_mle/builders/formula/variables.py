"""What the terms of a linear formula multiply: a column, or an expression such as ``log(x)``."""

import ast
import builtins
import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.builders.formula import operators
from pm_mle.builders.formula.functions import (
    AS_LEVELS,
    CONSTANTS,
    FORMULAIC,
    FUNCTIONS,
    is_stateful,
    unknown_function,
)
from pm_mle.builders.formula.syntax import MODULES, TOO_DEEP, function_of, parse, value_names
from pm_mle.core.errors import FormulaError
from pm_mle.core.recipe import Origin


@dataclass(frozen=True)
class Variable:
    """Two variables are the same if their labels are."""

    label: str
    tree: ast.expr = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)

    @classmethod
    def named(cls, name: str) -> "Variable":
        # formulaic's name for the intercept is 1.
        return cls("`1`" if name == "1" else name, ast.Name(name, ast.Load()), (name,))

    @classmethod
    def written(cls, text: str, names: Collection[str], *, r_logic: bool = True) -> "Variable":
        """An expression in these columns. Its label is in Python's spelling, as ``I(x ** 2)``."""
        tree = parse(text, names, keywords=True, r_logic=r_logic)
        try:
            label, tree = _label(tree, text), _Unquoted().visit(tree)
        except RecursionError:
            raise FormulaError(TOO_DEEP) from None
        known = CONSTANTS.keys() | FORMULAIC.keys()
        return cls(label, tree, tuple(n for n in value_names(tree) if n in names or n not in known))

    @property
    def is_name(self) -> bool:
        return isinstance(self.tree, ast.Name) and bool(self.columns)

    @property
    def function(self) -> str:
        """The outermost function, if there is one."""
        return function_of(self.tree)

    @property
    def calls(self) -> list[ast.Call]:
        """The calls of functions, each after those in its arguments."""
        nodes = reversed(list(ast.walk(self.tree)))
        return [node for node in nodes if isinstance(node, ast.Call) and function_of(node)]

    @property
    def bare_columns(self) -> list[str]:
        """The columns that this is as they stand, perhaps in ``I()`` or ``factor()``."""
        return [name for name in _bare_names(self.tree) if name in self.columns]

    @property
    def lists_levels(self) -> bool:
        return any(
            any(keyword.arg == "levels" for keyword in call.keywords)
            or (function_of(call) in ("factor", "ordered") and len(call.args) > 1)
            for call in self.calls
        )

    def require_known_functions(self) -> None:
        for name in map(function_of, self.calls):
            if name not in FUNCTIONS and not hasattr(builtins, name):
                raise unknown_function(name, self.label)

    def evaluate(self, columns: Mapping[str, pd.Series], origin: Origin) -> object:
        """Run the expression. A function such as ``scale`` learns from the first rows it meets."""
        if self.is_name:
            return columns[self.columns[0]]
        return _run(self.tree, columns, origin)

    def unlearnt_calls(self, origin: Origin) -> Iterator[tuple[ast.Call, list[str]]]:
        """The calls that have yet to find their centre or knots, each with its columns."""
        for call in self.calls:
            if is_stateful(function_of(call)) and ast.unparse(call) not in origin.learnt:
                yield call, [name for name in value_names(call) if name in self.columns]


def learn(call: ast.Call, columns: Mapping[str, pd.Series], origin: Origin) -> object:
    """Run a call on the rows in which its first argument is finite. None if that fails."""
    key = ast.unparse(call)
    try:
        return _run(call, columns, origin, learning=key)
    except Exception:
        # Only the fitted rows have to be valid. If one of those is not, it fails again there.
        origin.learnt.pop(key, None)
        return None


def _label(tree: ast.expr, text: str) -> str:
    shown = copy.deepcopy(tree) if "`" in text else tree
    for node in ast.walk(shown):
        if isinstance(node, ast.Name) and not node.id.isidentifier() and f"`{node.id}`" in text:
            node.id = f"`{node.id}`"
    return ast.unparse(shown).replace("\n", " ")


class _Unquoted(ast.NodeTransformer):
    """Turns ``Q('a b')`` into the name that it quotes."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name(id="Q"), [ast.Constant(value=str(name))], []):
                return ast.copy_location(ast.Name(name, ast.Load()), node)
        return self.generic_visit(node)


def _bare_names(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    if not isinstance(node, ast.Call) or (function := function_of(node)) not in {"I", *AS_LEVELS}:
        return []
    parts = node.args if function == "interaction" else node.args[:1]
    return [name for part in parts for name in _bare_names(part)]


def _run(
    tree: ast.expr, columns: Mapping[str, pd.Series], origin: Origin, learning: str = ""
) -> object:
    """The one place where a formula's text is run. That of a file has been vetted."""
    linker = _Linker(origin, learning)
    code = ast.fix_missing_locations(ast.Expression(linker.visit(copy.deepcopy(tree))))
    return eval(
        compile(code, "formula", "eval"), {**FORMULAIC, **CONSTANTS, **columns, **linker.bound}
    )


class _Linker(ast.NodeTransformer):
    """Binds a tree's functions and operators. As in R, a column never hides a function."""

    def __init__(self, origin: Origin, learning: str) -> None:
        self._origin, self._learning = origin, learning
        self.bound: dict[str, object] = {}

    def _name(self, value: object) -> ast.Name:
        # No column has a backtick in its name here, since a formula could not spell it.
        self.bound[name := f"`{len(self.bound)}"] = value
        return ast.Name(name, ast.Load())

    def _call(self, function: Callable[..., object], *arguments: ast.expr) -> ast.Call:
        return ast.Call(self._name(function), list(arguments), [])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id in MODULES:
            return ast.Attribute(self._name(FORMULAIC[node.value.id]), node.attr, node.ctx)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, known = function_of(node), FUNCTIONS if self._origin.as_r else FORMULAIC
        key = ast.unparse(node) if name in known and is_stateful(name) else None
        self.generic_visit(node)
        if not name:
            return node
        function = known[name] if name in known else getattr(builtins, name)
        if key is not None:
            function = partial(function, _state=self._origin.learnt.setdefault(key, {}))
        if key == self._learning:
            node.args[:1] = [self._call(_finite, first) for first in node.args[:1]]
        for keyword in node.keywords:
            keyword.arg = keyword.arg and keyword.arg.replace(".", "_").lower()
        node.func = self._name(function)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not self._origin.as_r:
            return node
        wrap = operators.logical if type(node.op) in (ast.BitAnd, ast.BitOr) else operators.number
        return ast.BinOp(self._call(wrap, node.left), node.op, self._call(wrap, node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if not self._origin.as_r:
            return node
        wrap = operators.logical if isinstance(node.op, ast.Invert) else operators.number
        return ast.UnaryOp(node.op, self._call(wrap, node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if not self._origin.as_r or type(node.ops[0]) not in operators.COMPARISONS:
            return node
        if len(node.ops) > 1:
            raise ValueError("for a < x < b, write a < x & x < b")
        return self._call(operators.COMPARISONS[type(node.ops[0])], node.left, *node.comparators)


def _finite(values: Any) -> Any:
    whole = values.dtype.kind != "f" or (finite := np.isfinite(values)).all()
    return values if whole else values[finite]
