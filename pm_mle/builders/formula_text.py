"""What a linear formula's text names, and what in it would be misread."""

import ast
import re
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from pm_mle.builders.arithmetic import parse, value_names
from pm_mle.builders.factors import (
    in_formula,
)
from pm_mle.core.errors import FormulaError
from pm_mle.core.table import Table

_NUMPY_NAMES = "abs arctan clip cos expm1 log1p maximum minimum pi sign sin sqrt tan tanh where"
# formulaic's own exp10(x) is x**10.
CONTEXT = {name: getattr(np, name) for name in _NUMPY_NAMES.split()} | {"exp10": lambda x: 10.0**x}
BOOLEAN_SUM = (
    "A sum of comparisons would be their logical or. Write 1 * (x > 0) + (x > 1) to count them."
)
_QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")


def is_bare(expr: str, used: list[str]) -> bool:
    """Whether a factor is one column, perhaps in ``C()``, ``I()`` or ``Q()``."""
    if len(used) != 1:
        return False
    name = rf"[`'\"]?{re.escape(used[0])}[`'\"]?"
    column = rf"(?:{name}|[IQ]\({name}\))"
    return re.fullmatch(rf"{column}|C\({column}[,)].*", expr) is not None


def columns_of(factor: Any, table: Table) -> list[str]:
    if factor.eval_method.value != "python":
        return [factor.expr] if factor.eval_method.value == "lookup" else []
    tree = parse(factor.expr, caret_is_power=False)
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise FormulaError(
            f"In {factor.expr!r}, ^ would be Python's exclusive or. Write ** for a power."
        )
    sums = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
    )
    if any(
        isinstance(node.left, ast.Compare) and isinstance(node.right, ast.Compare) for node in sums
    ):
        raise FormulaError(BOOLEAN_SUM)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    if any(getattr(call.func, "id", "") == "offset" for call in calls):
        raise FormulaError(f"Pass {factor.expr!r} as the argument offset=, not in the formula.")
    quoted = [
        ast.literal_eval(c.args[0])
        for c in calls
        if getattr(c.func, "id", "") == "Q" and c.args and isinstance(c.args[0], ast.Constant)
    ]
    builtin = {*TRANSFORMS, *CONTEXT, "int", "float"}
    return [
        name for name in value_names(tree) if name in table.names or name not in builtin
    ] + quoted


def refuse_unquoted_names(text: str, table: Table) -> None:
    """Refuse a name such as ``pre-post`` or ``dose (mg)`` that would be read as several terms."""
    outside = _QUOTED.sub("``", text)
    for name in table.names:
        words = re.findall(r"[^\W\d][\w.]*", name)
        if name not in outside or not words or re.fullmatch(r"[\w.]+", name):
            continue
        known = (word in table.names or word in TRANSFORMS or word in CONTEXT for word in words)
        if not all(known) and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", outside):
            raise FormulaError(
                f"The name of the column {name!r} has spaces or signs, so the formula must have "
                f"it in backticks: {in_formula(name)}."
            )


def outer_operators(text: str) -> str:
    """A formula with all but its own operators, brackets and plain names blanked out."""
    masked = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    # Blank out the insides of calls and braces, where operators are Python's.
    depth, outer = 0, []
    for index, character in enumerate(masked):
        opens_call = character == "(" and bool(re.match(r"[\w\]]", masked[index - 1 : index]))
        inside = depth > 0 or opens_call or character == "{"
        depth += (character in "({") - (character in ")}") if inside else 0
        outer.append("_" if inside else character)
    return "".join(outer)


def refuse_misreadings(text: str) -> None:
    """Refuse what formulaic would read, silently, as another model."""
    masked = outer_operators(text)
    if "|" in masked:
        raise FormulaError(f"{text!r} has a random effect (`|`), which only the mean can have.")
    if power := re.search(
        r"(\(\s*[\w.]+\s*\)|(?<![\w.])[\w.]*\w)\s*(?:\^|\*\*)\s*(\S*?)(?=[\s+)]|$)", masked
    ):
        base = text[slice(*power.span(1))]
        raise FormulaError(
            f"In a linear formula, {text[slice(*power.span())]!r} crosses a term with itself and "
            f"means just {base!r}. For a power, write I({base}**{power[2]})."
        )
