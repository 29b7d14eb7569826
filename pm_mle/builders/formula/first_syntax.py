"""The terms of a formula in a file from release 0.1, which had formulaic's operators, not R's."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from formulaic import Formula
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, Term

from pm_mle.builders.formula.expansion import require_crossing, require_terms
from pm_mle.builders.formula.terms import Terms
from pm_mle.builders.formula.variables import Variable
from pm_mle.core.errors import FormulaError

type _TermSet = Collection[Term]
type _Operation = Callable[[_TermSet, _TermSet], _TermSet]


def _bounded(cross: _Operation) -> _Operation:
    def bounded(left: _TermSet, right: _TermSet) -> _TermSet:
        require_crossing(len(left), len(right))
        terms = cross(left, right)
        require_terms(len(terms))
        return terms

    return bounded


def _stepwise(cross: _Operation) -> _Operation:
    """A power as repeated crossing. formulaic's own lists all n**k products."""

    def stepwise(base: _TermSet, exponent: _TermSet) -> _TermSet:
        terms = base
        for _ in range(min(int("+".join(map(str, exponent))), len(base)) - 1):
            terms = cross(terms, base)
        return terms

    return stepwise


class _BoundedOperators(DefaultOperatorResolver):  # type: ignore[misc]
    @property
    def operators(self) -> list[Operator]:
        operators = list(super().operators)
        named = {operator.symbol: operator for operator in operators}
        for symbol in "*:":
            named[symbol]._to_terms = _bounded(named[symbol]._to_terms)
        for symbol in ("**", "^"):
            named[symbol]._to_terms = _stepwise(named[":"]._to_terms)
        return operators


def read_first_terms(text: str, names: Collection[str], dot: Sequence[str]) -> Terms:
    def variable(factor: Factor) -> Variable:
        if factor.eval_method.value == "lookup":
            return Variable.named(factor.expr)
        return replace(Variable.written(factor.expr, names, r_logic=False), label=factor.expr)

    parser = DefaultFormulaParser(operator_resolver=_BoundedOperators())
    try:
        formula = Formula(text, _parser=parser, _context={"__formulaic_variables_available__": dot})
        terms = [tuple(variable(f) for f in term.factors if f.expr != "1") for term in formula]
    except Exception as error:
        # formulaic raises errors of many kinds, such as AttributeError for unmatched brackets.
        raise FormulaError(f"Cannot read the formula {text!r}: {error}") from None
    return Terms([term for term in terms if term], () in terms)
