"""Arithmetic in a string, parsed into a graph. Nothing is passed to ``eval``."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pymc.math import invprobit
from pytensor.tensor.variable import TensorVariable

from pm_mle.builders.formula.syntax import TOO_DEEP, parse, value_names
from pm_mle.core.errors import FormulaError, suggestion
from pm_mle.core.limits import require_formula

__all__ = ["CONSTANTS", "parse", "split_formula", "to_graph", "value_names"]

_SAME_NAME = (
    "abs arccos arccosh arcsin arcsinh arctan arctanh cos cosh erf erfc exp expm1 gammaln log "
    "log10 log1p log2 sigmoid sign sin sinh softplus sqrt tan tanh"
)
# Each function, with the number of its arguments.
FUNCTIONS: dict[str, tuple[Callable[..., TensorVariable], int]] = {
    **{name: (getattr(pt, name), 1) for name in _SAME_NAME.split()},
    "I": (lambda value: value, 1),
    "acos": (pt.arccos, 1),
    "asin": (pt.arcsin, 1),
    "atan": (pt.arctan, 1),
    "expit": (pt.sigmoid, 1),
    "invlogit": (pt.sigmoid, 1),
    "invprobit": (invprobit, 1),
    "logit": (lambda p: pt.log(p) - pt.log1p(-p), 1),
    "arctan2": (pt.arctan2, 2),
    "maximum": (pt.maximum, 2),
    "minimum": (pt.minimum, 2),
    "power": (pt.pow, 2),
    "clip": (pt.clip, 3),
    "where": (pt.where, 3),
    "ifelse": (pt.where, 3),
    "pmax": (pt.maximum, 2),
    "pmin": (pt.minimum, 2),
    "plogis": (pt.sigmoid, 1),
    "pnorm": (invprobit, 1),
    "exp10": (lambda value: 10.0**value, 1),
}
FUNCTIONS["qlogis"] = FUNCTIONS["logit"]
CONSTANTS = {"pi": np.pi, "TRUE": 1.0, "FALSE": 0.0}
_OPERATORS: dict[type, Callable[..., TensorVariable]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    # Logic on 0 and 1 is arithmetic, through which a NaN passes.
    ast.BitAnd: lambda left, right: pt.sign(abs(left)) * pt.sign(abs(right)),
    ast.BitOr: lambda left, right: pt.sign(abs(left) + abs(right)),
    ast.Invert: lambda value: 1 - pt.sign(abs(value)),
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
    ast.Lt: pt.lt,
    ast.LtE: pt.le,
    ast.Gt: pt.gt,
    ast.GtE: pt.ge,
    ast.Eq: pt.eq,
    ast.NotEq: pt.neq,
}


def to_graph(
    tree: ast.expr, values: Mapping[str, TensorVariable], columns: Collection[str] = ()
) -> TensorVariable:
    """The expression, with a tensor for each name other than the constants.

    A test of something undefined in the ``columns``, such as ``log(x) > 0`` at x = -1, gives NaN.
    """
    try:
        return _graph(tree, values, columns)
    except RecursionError:
        raise FormulaError(TOO_DEEP) from None


def _graph(
    node: ast.expr, values: Mapping[str, TensorVariable], columns: Collection[str]
) -> TensorVariable:
    match node:
        case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e308:
            return pt.constant(float(number), dtype="float64")
        case ast.Name(id=name) if name in values:
            return values[name]
        case ast.Name(id=name) | ast.Attribute(ast.Name(id="np"), name) if name in CONSTANTS:
            return pt.constant(CONSTANTS[name], dtype="float64")
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            first, second = _graph(left, values, columns), _graph(right, values, columns)
            return _OPERATORS[type(op)](first, second)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_graph(operand, values, columns))
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            terms = [_graph(term, values, columns) for term in (left, *rest)]
            tests = (_OPERATORS[type(op)](*terms[i : i + 2]) for i, op in enumerate(ops))
            result = reduce(operator.and_, tests).astype("float64")
            return _if_defined(result, [left, *rest], terms, columns)
        case ast.Call(ast.Name(id="log"), [value, base], []) | ast.Call(
            ast.Name(id="log"), [value], [ast.keyword("base", base)]
        ):
            return pt.log(_graph(value, values, columns)) / pt.log(_graph(base, values, columns))
        case ast.Call(ast.Name(id=name) | ast.Attribute(ast.Name(id="np"), name), args, []):
            if name not in FUNCTIONS:
                raise FormulaError(
                    f"{name!r} is not a known function of arithmetic, so compute it as a column. "
                    f"{suggestion(name, FUNCTIONS)}"
                )
            function, count = FUNCTIONS[name]
            if len(args) != count:
                raise FormulaError(f"{name}() takes {count} argument(s), not {len(args)}.")
            terms = [_graph(argument, values, columns) for argument in args]
            tested = 1 if function is pt.where else 0
            return _if_defined(function(*terms), args[:tested], terms[:tested], columns)
    raise FormulaError(
        f"{ast.unparse(node)!r} is not arithmetic. A formula may hold numbers, names, + - * / ** "
        "%, comparisons and functions; for anything else, use a callable or make it a column."
    )


def _if_defined(
    result: TensorVariable,
    nodes: list[ast.expr],
    terms: list[TensorVariable],
    columns: Collection[str],
) -> TensorVariable:
    """A test's result, or NaN where something that it computes from columns alone is NaN."""
    for node, term in zip(nodes, terms, strict=True):
        names = value_names(node)
        computed = any(isinstance(part, ast.Call | ast.BinOp) for part in ast.walk(node))
        if computed and names and all(name in columns for name in names):
            result = pt.where(pt.isnan(term), np.nan, result)
    return result


def signed_names(node: ast.AST, squared: bool = False) -> set[str]:
    """The names whose sign may matter: all but those that are only factors of a square."""
    match node:
        case ast.Name(id=name):
            return set() if squared else {name}
        case ast.BinOp(base, ast.Pow(), ast.Constant(value=2)):
            return signed_names(base, squared=True)
        case ast.BinOp(left, ast.Mult() | ast.Div(), right):
            return signed_names(left, squared) | signed_names(right, squared)
    return {name for child in ast.iter_child_nodes(node) for name in signed_names(child)}


def split_formula(formula: str) -> tuple[str, str]:
    """The two sides of ``response ~ predictor``."""
    require_formula(formula)
    sides = re.fullmatch(r"((?:`[^`]*`|[^`~])*)~(.*)", formula, flags=re.DOTALL)
    if sides is None or not sides[2].strip():
        raise FormulaError(f"A formula has the form 'y ~ x', which {formula!r} does not.")
    return sides[1].strip(), sides[2].strip()
