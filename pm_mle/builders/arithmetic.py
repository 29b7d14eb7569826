"""Arithmetic in a string, parsed into a graph. Nothing is passed to ``eval``."""

import ast
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.math import invprobit

from pm_mle.core.errors import FormulaError, suggestion
from pm_mle.core.limits import MAX_CHAINED_OPERATIONS, require_formula

_SAME_NAME = (
    "abs arccos arccosh arcsin arcsinh arctan arctanh cos cosh erf erfc exp expm1 gammaln log "
    "log10 log1p log2 sigmoid sign sin sinh softplus sqrt tan tanh"
)
# Each function, with the number of its arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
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
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: lambda value: value,
    ast.Lt: pt.lt,
    ast.LtE: pt.le,
    ast.Gt: pt.gt,
    ast.GtE: pt.ge,
    ast.Eq: pt.eq,
    ast.NotEq: pt.neq,
}
_TOO_DEEP = (
    f"The formula chains more than {MAX_CHAINED_OPERATIONS} operations, which is the limit. Use a "
    "callable instead."
)
_TOKEN = re.compile(r"`([^`]*)`|'[^']*'|\"[^\"]*\"|(?<![\w.])[^\W\d]\w*|\^")


def parse(text: str, *, caret_is_power: bool = True) -> ast.expr:
    """A syntax tree whose names are as written, even in backticks or as keywords (``lambda``)."""
    require_formula(text)
    written: list[str] = []

    def protect(token: re.Match[str]) -> str:
        if token[0] == "^":
            return "**" if caret_is_power else "^"
        # Python would fold µ into μ, and refuse `yield` as a name.
        reserved = keyword.iskeyword(token[0]) and caret_is_power
        plain = token[0].isascii() and not reserved and not token[0].startswith("__name")
        if token[1] is None and (token[0][0] in "'\"" or plain):
            return token[0]
        written.append(token[0] if token[1] is None else token[1])
        return f"__name{len(written) - 1}__"

    source = _TOKEN.sub(protect, " ".join(text.splitlines())).strip()
    if "#" in _TOKEN.sub("", source):
        raise _unreadable(text, "# would hide the rest of it")
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise _unreadable(text, getattr(error, "msg", "it has an invalid character")) from None
    except (RecursionError, MemoryError):
        raise FormulaError(_TOO_DEEP) from None
    _require_shallow(tree)
    names = {f"__name{index}__": name for index, name in enumerate(written)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree


def _unreadable(text: str, reason: str) -> FormulaError:
    return FormulaError(
        f"Cannot read {text.strip()!r}: {reason}. Put a name that has spaces or signs in "
        "`backticks`."
    )


def _require_shallow(tree: ast.expr) -> None:
    level: list[ast.AST] = [tree]
    for _ in range(MAX_CHAINED_OPERATIONS + 2):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise FormulaError(_TOO_DEEP)


def value_names(tree: ast.expr) -> list[str]:
    """The names that stand for values, rather than for functions or modules, in reading order."""
    nodes = list(ast.walk(tree))
    others = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    others |= {
        id(node.value)
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("np", "contr")
    }
    names = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in others]
    return list(dict.fromkeys(node.id for node in sorted(names, key=lambda n: n.col_offset)))


def to_graph(tree: ast.expr, values: Mapping[str, Any]) -> Any:
    """The expression, with a tensor for each name. ``pi`` needs none."""
    try:
        return _graph(tree, values)
    except RecursionError:
        raise FormulaError(_TOO_DEEP) from None


def _graph(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e308:
            return pt.constant(float(number), dtype="float64")
        case ast.Name(id=name) if name in values:
            return values[name]
        case ast.Name(id="pi") | ast.Attribute(value=ast.Name(id="np"), attr="pi"):
            return pt.constant(np.pi)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_graph(left, values), _graph(right, values))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_graph(operand, values))
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            terms = [_graph(term, values) for term in (left, *rest)]
            tests = (_OPERATORS[type(op)](*terms[i : i + 2]) for i, op in enumerate(ops))
            return reduce(operator.and_, tests).astype("float64")
        case ast.Call(
            ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np"), attr=name), args, []
        ):
            if name not in FUNCTIONS:
                raise FormulaError(
                    f"{name!r} is not a known function. {suggestion(name, FUNCTIONS)}"
                )
            function, count = FUNCTIONS[name]
            if len(args) != count:
                raise FormulaError(f"{name}() takes {count} argument(s), not {len(args)}.")
            return function(*(_graph(argument, values) for argument in args))
    raise FormulaError(
        f"{ast.unparse(node)!r} is not arithmetic. A formula may hold numbers, names, + - * / ** "
        "%, comparisons and functions; for anything else, use a callable."
    )


def split_formula(formula: str) -> tuple[str, str]:
    """The two sides of ``response ~ predictor``."""
    require_formula(formula)
    sides = re.fullmatch(r"((?:`[^`]*`|[^`~])*)~(.*)", formula, flags=re.DOTALL)
    if sides is None or not sides[2].strip():
        raise FormulaError(f"A formula has the form 'y ~ x', which {formula!r} does not.")
    return sides[1].strip(), sides[2].strip()
