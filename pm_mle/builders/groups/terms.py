"""Takes terms such as ``(1 | g)`` and ``(x || a/b)`` out of a linear formula."""

import re
from itertools import accumulate, pairwise
from typing import NamedTuple

from pm_mle.builders.formula.syntax import QUOTED
from pm_mle.core.errors import FormulaError

_COLUMN = re.compile(
    r"\s*((?:C|factor|as\.factor)\(\s*)?(?:`([^`]*)`|([^\W\d][\w.]*))(?(1)\s*\))\s*([:/]|$)"
)


class GroupTerm(NamedTuple):
    """A formula for what varies, and the columns whose combinations it varies by."""

    varying: str
    correlated: bool
    columns: tuple[str, ...]


def split_group_terms(text: str) -> tuple[str, list[GroupTerm]]:
    """The fixed part of a right-hand side, and its group terms."""
    if "|" not in text or "|" not in (masked := _outer_operators(text)):
        return text, []
    depths = list(accumulate((c == "(") - (c == ")") for c in masked))
    cuts = [i for i, c in enumerate(masked) if c in "+-" and not depths[i]]
    fixed, terms = "", []
    for first, last in pairwise([0, *cuts, len(text)]):
        if "|" not in masked[first:last]:
            fixed += text[first:last]
            continue
        found = re.fullmatch(r"\+?\s*\(([^|]*[^|\s][^|]*)(\|\|?)([^|()]+)\)\s*", masked[first:last])
        if found is None or min(depths[first + found.start(1) : first + found.end(3)]) < 1:
            raise FormulaError(
                f"Cannot read {text[first:last].strip()!r}. A random effect is added as a term of "
                "its own, in brackets: y ~ x + (1 | group), or (x | group) for slopes too."
            )
        varying, grouping = (text[first + found.start(i) : first + found.end(i)] for i in (1, 3))
        terms += [GroupTerm(varying, found[2] == "|", each) for each in _groupings(grouping)]
    return fixed.strip().removeprefix("+") or "1", terms


def _groupings(text: str) -> list[tuple[str, ...]]:
    """``a/b`` stands for ``a`` and ``a:b``."""
    groupings, columns, place = [], [], 0
    while found := _COLUMN.match(text, place):
        columns.append(found[3] or found[2])
        if found[4] != ":":
            groupings.append(tuple(dict.fromkeys(columns)))
        if not found[4]:
            return groupings
        place = found.end()
    raise FormulaError(
        f"Cannot group by {text.strip()!r}. After | comes a column, a:b for the combinations of "
        "two, or a/b for b nested in a. Put a name that has spaces or signs in `backticks`."
    )


def _outer_operators(text: str) -> str:
    """A formula with all but its own operators, brackets and plain names blanked out."""
    masked = re.sub(QUOTED, lambda match: "_" * len(match[0]), text)
    # Blank out the insides of calls and braces, where operators are Python's.
    depth, outer = 0, []
    for index, character in enumerate(masked):
        opens_call = character == "(" and bool(re.match(r"[\w\]]", masked[index - 1 : index]))
        inside = depth > 0 or opens_call or character == "{"
        depth += (character in "({") - (character in ")}") if inside else 0
        outer.append("_" if inside else character)
    return "".join(outer)
