"""How far a linear formula expands, found before the work is done."""

import ast
import math
from collections.abc import Callable, Mapping
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver

from pm_mle.builders.arithmetic import parse
from pm_mle.core.errors import FormulaError
from pm_mle.core.limits import MAX_COEFFICIENTS

# Products of two terms in one step. Many coincide, so this is more than the terms allowed.
_MAX_PRODUCTS = 20 * MAX_COEFFICIENTS
# The transforms whose first numeric argument, or one of these keywords, counts their columns.
_BASES = {"poly", "bs", "cc", "cr", "cs", "hashed"}
_SIZES = {"degree", "df", "levels"}


def _require_terms(count: int, limit: int) -> None:
    if count > limit:
        raise FormulaError(
            f"The formula's interactions expand to more than {MAX_COEFFICIENTS:,} terms, which is "
            "the limit. Cross fewer terms, or use a lower order, as in (a + b + c)**2."
        )


def _bounded(cross: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def bounded(left: Any, right: Any) -> Any:
        _require_terms(len(left) * len(right), _MAX_PRODUCTS)
        terms = cross(left, right)
        _require_terms(len(terms), MAX_COEFFICIENTS)
        return terms

    return bounded


def _stepwise(cross: Callable[[Any, Any], Any]) -> Any:
    """A power as repeated crossing. formulaic's own lists all n**k products."""

    def stepwise(base: Any, exponent: Any) -> Any:
        written = "+".join(map(str, exponent))
        if not (written.isdecimal() and len(written) < 100 and int(written)):
            raise FormulaError(f"A power of terms must be a whole number, not {written!r}.")
        terms = base
        for _ in range(min(int(written), len(base)) - 1):
            terms = cross(terms, base)
        return terms

    return stepwise


class _BoundedOperators(DefaultOperatorResolver):  # type: ignore[misc]
    @property
    def operators(self) -> list[Any]:
        operators = list(super().operators)
        named = {operator.symbol: operator for operator in operators}
        for symbol in "*:":
            named[symbol]._to_terms = _bounded(named[symbol]._to_terms)
        for symbol in ("**", "^"):
            named[symbol]._to_terms = _stepwise(named[":"]._to_terms)
        return operators


PARSER = DefaultFormulaParser(operator_resolver=_BoundedOperators())


def basis_size(factor: Any) -> int:
    """About how many columns a numeric factor has: one, unless it is a polynomial or a spline."""
    if factor.eval_method.value != "python":
        return 1
    sizes = [1]
    for call in ast.walk(parse(factor.expr, caret_is_power=False)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") in _BASES:
            given = [*call.args[1:2], *(k.value for k in call.keywords if k.arg in _SIZES)]
            constants = (node.value for node in given if isinstance(node, ast.Constant))
            sizes += [value for value in constants if isinstance(value, int)]
    return max(sizes)


def term_widths(formula: Any, levels: Mapping[str, int]) -> dict[str, int]:
    """The columns of each term, given the number of levels of each categorical factor."""
    terms = {frozenset(factor.expr for factor in term.factors) - {"1"}: term for term in formula}
    return {
        str(term): math.prod(
            # A factor loses its reference level if the term without it is in the model.
            max(levels[factor.expr] - (factors - {factor.expr} in terms), 1)
            if factor.expr in levels
            else basis_size(factor)
            for factor in term.factors
        )
        for factors, term in terms.items()
    }
