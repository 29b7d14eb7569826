"""How far a linear formula expands, found before the work is done."""

import ast
import math
from collections.abc import Mapping, Sequence

from pm_mle.builders.formula.syntax import function_of
from pm_mle.builders.formula.variables import Variable
from pm_mle.core.errors import FormulaError
from pm_mle.core.limits import MAX_COEFFICIENTS

# Products of two terms in one step. Many coincide, so this is more than the terms allowed.
_MAX_PRODUCTS = 20 * MAX_COEFFICIENTS
# The transforms whose first numeric argument, or one of these keywords, counts their columns.
_BASES = {"poly", "bs", "ns", "cc", "cr", "cs", "hashed"}
_SIZES = {"degree", "df", "levels"}


def require_terms(count: int, limit: int = MAX_COEFFICIENTS) -> None:
    if count > limit:
        raise FormulaError(
            f"The formula's interactions expand to more than {MAX_COEFFICIENTS:,} terms, which is "
            "the limit. Cross fewer terms, or use a lower order, as in (a + b + c)**2."
        )


def require_crossing(left: int, right: int) -> None:
    require_terms(left * right, _MAX_PRODUCTS)


def basis_size(variable: Variable) -> int:
    """About how many columns a numeric variable has: one, unless it is a polynomial or a spline."""
    sizes = [1]
    for call in variable.calls:
        if function_of(call) in _BASES:
            given = [*call.args[1:2], *(k.value for k in call.keywords if k.arg in _SIZES)]
            constants = (node.value for node in given if isinstance(node, ast.Constant))
            sizes += [int(min(size, 1e18)) for size in constants if isinstance(size, int | float)]
    return max(sizes)


def term_widths(
    terms: Sequence[tuple[Variable, ...]], intercept: bool, levels: Mapping[Variable, int]
) -> list[int]:
    """The columns of each term, given the number of levels of each factor."""
    present = {frozenset(term) for term in ([*terms, ()] if intercept else terms)}
    return [
        math.prod(
            # A factor loses its reference level if the term without it is in the model.
            max(levels[variable] - (frozenset(term) - {variable} in present), 1)
            if variable in levels
            else basis_size(variable)
            for variable in term
        )
        for term in terms
    ]
