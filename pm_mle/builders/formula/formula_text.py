"""From the text of a linear formula's right-hand side to its terms, or to what to write."""

import re
from collections.abc import Collection
from dataclasses import replace

from pm_mle.builders.formula.first_syntax import read_first_terms
from pm_mle.builders.formula.functions import FORMULAIC
from pm_mle.builders.formula.syntax import QUOTED, in_formula
from pm_mle.builders.formula.terms import Terms, read_terms
from pm_mle.core.errors import FormulaError, listing, suggestion
from pm_mle.core.recipe import Origin
from pm_mle.tables.table import Table


def linear_terms(
    text: str,
    table: Table,
    exclude: Collection[str],
    origin: Origin,
    not_in_dot: Collection[str] = (),
) -> Terms:
    """The terms of a right-hand side, none of which may be a column in ``exclude``."""
    _refuse_unquoted_names(text, table)
    dot = [name for name in table.names if name not in exclude and name not in not_in_dot]
    formula = (read_terms if origin.as_r else read_first_terms)(text, table.names, dot)
    if not formula.terms and not formula.intercept:
        raise FormulaError(f"{text!r} must be one sum of terms, with at least one term.")
    if repeated := set(exclude) & {variable.label for variable in formula.variables}:
        raise FormulaError(f"{listing(repeated)} is on both sides of the formula.")
    # A misspelt name after a minus would leave its column in. A file lacks the columns left out.
    for variable in () if origin.from_file else formula.removed:
        if variable.function == "offset":
            raise FormulaError(f"To subtract {variable.label}, add it with a minus: + offset(-z).")
        for name in set(variable.columns).difference(table.names):
            raise FormulaError(
                f"The formula removes {name!r}, which is not a column. "
                f"{suggestion(name, table.names)}"
            )
    return formula


def without_offsets(formula: Terms) -> tuple[Terms, list[str]]:
    """The other terms, and the text inside each ``offset()``."""
    offsets = [term for term in formula.terms if [v.function for v in term] == ["offset"]]
    if not offsets:
        return formula, []
    terms = [term for term in formula.terms if term not in offsets]
    if not terms and not formula.intercept:
        raise FormulaError("The formula must have at least one term besides its offset.")
    return replace(formula, terms=terms), [term[0].label.removeprefix("offset") for term in offsets]


def _refuse_unquoted_names(text: str, table: Table) -> None:
    """Refuse a name such as ``pre-post`` or ``dose (mg)`` that would be read as several terms."""
    outside = re.sub(QUOTED, "``", text)
    for name in table.names:
        words = re.findall(r"[^\W\d][\w.]*", name)
        if name not in outside or not words or re.fullmatch(r"[\w.]+", name):
            continue
        known = (word in table.names or word in FORMULAIC for word in words)
        if not all(known) and re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", outside):
            raise FormulaError(
                f"The name of the column {name!r} has spaces or signs, so the formula must have "
                f"it in backticks: {in_formula(name)}."
            )
