"""An expression in R's or Python's spelling, as a Python syntax tree."""

import ast
import keyword
import re
import warnings
from collections.abc import Collection
from functools import reduce
from itertools import accumulate

from pm_mle.core.errors import FormulaError
from pm_mle.core.limits import MAX_CHAINED_OPERATIONS, require_formula

MODULES = ("np", "contr")
QUOTED = r"`[^`]*`|'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\""
TOO_DEEP = (
    f"The formula chains more than {MAX_CHAINED_OPERATIONS} operations, which is the limit. Use a "
    "callable instead."
)
_TOKEN = re.compile(
    rf"(?P<quoted>{QUOTED})"
    r"|(?<![\w.])(?P<word>[^\W\d][\w.]*)(?=\s*(?P<next>\(|=(?!=))?)"
    r"|(?<![\w.])(?P<integer>\d+)L\b"
    r"|%(?:/|in)?%|\^|[&|]|!(?!=)"
)
# In R these bind less tightly than comparisons, as Python's words do and its signs do not.
_LOGICAL = {"&": " and ", "|": " or ", "!": " not "}
_SPECIAL = ("%%", "%/%", "%in%")
_PRODUCTS = (ast.Mult, ast.Div)


def parse(
    text: str, names: Collection[str] = (), *, keywords: bool = False, r_logic: bool = True
) -> ast.expr:
    """A syntax tree whose names are as written, even in backticks or as keywords (``lambda``).

    ``names`` are the columns, which tell the name ``Sepal.Length`` from the method ``x.abs``. With
    ``keywords``, Python's keywords keep their meaning unless they are among the names. Without
    ``r_logic``, ``&`` and ``|`` bind as they do in Python.
    """
    require_formula(text)
    written: list[str] = []

    def symbol(name: str) -> str:
        written.append(name)
        return f"__name{len(written) - 1}__"

    def in_python(token: re.Match[str]) -> str:
        if quoted := token["quoted"]:
            return symbol(quoted[1:-1]) if quoted[0] == "`" else quoted
        if word := token["word"]:
            name = _leading_name(word, token["next"], names)
            # Python would fold µ into μ, and refuse `yield` as a name.
            reserved = keyword.iskeyword(name) and (not keywords or name in names)
            plain = name.isascii() and name.isidentifier() and not name.startswith("__name")
            return word if plain and not reserved else symbol(name) + word[len(name) :]
        if token[0] in _SPECIAL:
            return f" @{symbol(token[0])}@ "
        if token[0] in _LOGICAL:
            return _LOGICAL[token[0]] if r_logic else token[0]
        return token["integer"] or "**"

    source = _TOKEN.sub(in_python, " ".join(text.splitlines())).strip()
    if "#" in re.sub(QUOTED, "", source):
        raise _unreadable(text, "# would hide the rest of it")
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise _unreadable(text, getattr(error, "msg", "it has an invalid character")) from None
    except (RecursionError, MemoryError):
        raise FormulaError(TOO_DEEP) from None
    _require_shallow(tree)
    return _restored(tree, {f"__name{index}__": name for index, name in enumerate(written)})


def words_of(text: str) -> set[str]:
    """All that may be the name of a value, in a text that need not be arithmetic."""
    tokens = (token for token in _TOKEN.finditer(text) if token["next"] != "(")
    return {token[0].strip("`") for token in tokens}


def _leading_name(word: str, following: str | None, names: Collection[str]) -> str:
    """The part of a dotted word that is one name. Any rest is an attribute, as in ``x.abs``."""
    if "." not in word or following == "=":
        return word
    starts = list(accumulate(word.split("."), "{}.{}".format))
    owners = starts[:-1] if following == "(" else starts
    if column := next((start for start in reversed(owners) if start in names), None):
        return column
    return starts[0] if starts[0] in MODULES else word


def _unreadable(text: str, reason: str) -> FormulaError:
    advice = "Put a name that has spaces or signs in `backticks`."
    if span := re.search(r"(?<![\w.])(\d+):(\d+)", text):
        advice = f"For {span[0]}, write seq({span[1]}, {span[2]})."
    elif owner := re.search(r"[\w.]+\$([\w.]+)", text):
        advice = f"For {owner[0]}, write {owner[1]}: every name is a column of the data."
    elif "&&" in text or "||" in text:
        advice = "Write & and |, which apply to each row."
    return FormulaError(f"Cannot read {text.strip()!r}: {reason}. {advice}")


def _require_shallow(tree: ast.expr) -> None:
    level: list[ast.AST] = [tree]
    for _ in range(MAX_CHAINED_OPERATIONS + 2):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return
    raise FormulaError(TOO_DEEP)


def _restored(tree: ast.expr, names: dict[str, str]) -> ast.expr:
    """The tree with the names and operators for which Python was given others."""
    root = ast.Expression(tree)
    # Children come before their parents, with no recursion to limit the depth.
    for node in reversed(list(ast.walk(root))):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names.get(node.arg, node.arg)
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.expr):
                setattr(node, field, _operation(value))
            elif isinstance(value, list):
                value[:] = [_operation(v) if isinstance(v, ast.expr) else v for v in value]
    return root.body


def _operation(node: ast.expr) -> ast.expr:
    result: ast.expr
    match node:
        case ast.BoolOp(op, values):
            sign = ast.BitAnd() if isinstance(op, ast.And) else ast.BitOr()
            result = reduce(lambda left, right: ast.BinOp(left, sign, right), values)
        case ast.UnaryOp(ast.Not(), operand):
            result = ast.UnaryOp(ast.Invert(), operand)
        case ast.BinOp(
            ast.BinOp(left, ast.MatMult(), ast.Name(id=special)) as half, ast.MatMult(), right
        ) if special in _SPECIAL:
            # R's %% binds more tightly than * and /, so 2 * x %% 3 is 2 * (x %% 3).
            bracketed = left.col_offset > half.col_offset
            if isinstance(left, ast.BinOp) and type(left.op) in _PRODUCTS and not bracketed:
                result = ast.BinOp(left.left, left.op, _special(left.right, special, right))
            else:
                result = _special(left, special, right)
        case _:
            return node
    return ast.copy_location(result, node)


def _special(left: ast.expr, sign: str, right: ast.expr) -> ast.expr:
    if sign == "%in%":
        return ast.Compare(left, [ast.In()], [right])
    return ast.BinOp(left, ast.Mod() if sign == "%%" else ast.FloorDiv(), right)


def value_names(tree: ast.expr) -> list[str]:
    """The names that stand for values, rather than for functions or modules, in reading order."""
    nodes = list(ast.walk(tree))
    others = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    others |= {
        id(node.value)
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in MODULES
    }
    names = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in others]
    return list(dict.fromkeys(node.id for node in sorted(names, key=lambda n: n.col_offset)))


def function_of(node: ast.AST) -> str:
    """The name of the function that a node calls; empty for a method, or for any other node."""
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def in_formula(name: str) -> str:
    """A column's name as a formula has to spell it."""
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) else f"`{name}`"
