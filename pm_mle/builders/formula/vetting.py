"""The fixed list of what a formula from a file may hold, since its terms are run by ``eval``."""

import ast
from collections.abc import Collection, Iterable

from pm_mle.builders.formula import functions
from pm_mle.builders.formula.variables import Variable
from pm_mle.core.errors import FormulaError

# Of NumPy, written after `np.`.
_NUMPY = (
    "abs absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil clip cos cosh "
    "deg2rad exp exp2 expm1 floor hypot log log10 log1p log2 logical_and logical_not logical_or "
    "max maximum mean median min minimum power radians reciprocal round sign sin sinh sqrt square "
    "std tan tanh where"
)
_CONTRASTS = (
    "Diff Helmert Poly Sum Treatment contr.SAS contr.custom contr.diff contr.helmert contr.poly "
    "contr.sum contr.treatment"
)
FUNCTIONS = frozenset(
    [*functions.FUNCTIONS.keys() - {"contr", "hashed", "np"}, *_CONTRASTS.split()]
    + [f"np.{name}" for name in _NUMPY.split()]
)
CONSTANTS = frozenset([*functions.CONSTANTS, "np.pi", "np.e", "np.inf", *_CONTRASTS.split()])
METHODS = frozenset(
    "abs astype between clip isin max mean median min round std".split()  # noqa: SIM905
)
TEXT_METHODS = frozenset(["casefold", "lower", "strip", "upper"])
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr)
_MAX_CONSTANT_POWER = 400


def require_listed(variables: Iterable[Variable]) -> None:
    """Raise unless each variable is safe to run."""
    for variable in variables:
        try:
            listed = _is_value(variable.tree, variable.columns)
        except RecursionError:
            listed = False
        if not listed:
            raise FormulaError(
                f"The term {variable.label!r} is outside the list of functions that a file may use."
            )


def _is_value(node: ast.expr, columns: Collection[str]) -> bool:
    """Whether an expression is a number or a column, or is computed from such."""
    match node:
        case ast.Constant(value=int() | float()):
            return True
        case ast.Name(id=name) if name in columns:
            return True
        case ast.Name() | ast.Attribute():
            return ast.unparse(node) in CONSTANTS
        case ast.UnaryOp(operand=operand):
            return _is_value(operand, columns)
        case ast.BinOp(left, ast.Pow(), right):
            modest = _has_column(node, columns) or _is_modest_power(left, right)
            return modest and _is_value(left, columns) and _is_value(right, columns)
        case ast.BinOp(left, op, right) if isinstance(op, _OPERATORS):
            return _is_value(left, columns) and _is_value(right, columns)
        case ast.Compare(left, _, rest):
            return all(_is_argument(side, columns) for side in (left, *rest))
        case ast.Call(function, arguments, keywords):
            return (
                _is_callee(function, columns)
                and all(each.arg and not each.arg.startswith(("_", ".")) for each in keywords)
                and all(
                    _is_argument(a, columns) for a in (*arguments, *(k.value for k in keywords))
                )
            )
    return False


def _is_argument(node: ast.expr | None, columns: Collection[str]) -> bool:
    match node:
        case ast.Constant(value=str() | None):
            return True
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return all(_is_argument(item, columns) for item in items)
        case ast.Dict(keys, values):
            return all(_is_argument(item, columns) for item in (*keys, *values))
    return node is not None and _is_value(node, columns)


def _is_callee(function: ast.expr, columns: Collection[str]) -> bool:
    if ast.unparse(function) in FUNCTIONS:
        return True
    match function:
        case ast.Attribute(ast.Attribute(owner, "str"), method) if method in TEXT_METHODS:
            return _has_column(owner, columns) and _is_value(owner, columns)
        case ast.Attribute(owner, method) if method in METHODS:
            return _has_column(owner, columns) and _is_value(owner, columns)
    return False


def _has_column(tree: ast.expr, columns: Collection[str]) -> bool:
    """Whether an expression has a value for each row, which NumPy computes in fixed precision."""
    return any(isinstance(node, ast.Name) and node.id in columns for node in ast.walk(tree))


def _is_modest_power(base: ast.expr, exponent: ast.expr) -> bool:
    """Python would work out every digit of ``9**9**9``."""
    parts = [node for side in (base, exponent) for node in ast.walk(side)]
    return not any(isinstance(node, ast.Pow) for node in parts) and all(
        abs(node.value) <= _MAX_CONSTANT_POWER
        for node in ast.walk(exponent)
        if isinstance(node, ast.Constant) and isinstance(node.value, int)
    )
