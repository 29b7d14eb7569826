"""The operators of a linear formula, expanded into terms as R's ``terms()`` does."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import NamedTuple

from pm_mle.builders.formula.expansion import require_crossing, require_terms
from pm_mle.builders.formula.syntax import QUOTED, in_formula
from pm_mle.builders.formula.variables import Variable
from pm_mle.core.errors import FormulaError

# Each term is the product of some variables. Their order matters only to its label.
type Term = tuple[Variable, ...]
type _Sum = dict[frozenset[Variable], Term]

_TOKEN = re.compile(
    r"\s*(?:(?:base|splines|stats)::)?"
    r"(?P<token>`[^`]*`|[\w.]+(?P<call>\s*\(|\[)?|\*\*|%[^%\s]*%|\S)"
)
_BRACKET = re.compile(rf"{QUOTED}|(?P<opens>[(\[{{])|(?P<closes>[)\]}}])")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e\d+)?")
# From the loosest to the tightest. A sign and then a power bind more tightly still.
_PRODUCTS = (("*", "/"), ("%in%",), (":",))


@dataclass(frozen=True)
class Terms:
    """A right-hand side: main effects, then interactions of two variables, and so on."""

    terms: list[Term]
    intercept: bool
    # The variables that were taken out with a minus.
    removed: Sequence[Variable] = ()

    @property
    def variables(self) -> list[Variable]:
        return list(dict.fromkeys(chain.from_iterable(self.terms)))


def label_of(term: Iterable[Variable]) -> str:
    return ":".join(f"`{v.label}`" if v.is_name and ":" in v.label else v.label for v in term)


def read_terms(text: str, names: Collection[str], dot: Sequence[str]) -> Terms:
    """Expand a right-hand side, given the table's columns and those that ``.`` stands for."""
    return _Reader(text, names, dot).read()


class _Token(NamedTuple):
    text: str
    start: int
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    """Signs, names and numbers. A call, or Python in braces, is one token."""
    place = 0
    while found := _TOKEN.match(text, place):
        start, place = found.span("token")
        if found["call"] or found["token"] == "{":
            place = _end_of_brackets(text, place - 1)
        yield _Token(text[start:place], start, place)
    yield _Token("", len(text), len(text))


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for found in _BRACKET.finditer(text, start):
        depth += bool(found["opens"]) - bool(found["closes"])
        if not depth and not text.startswith(("(", "["), found.end()):
            return found.end()
    raise FormulaError(f"Cannot read the formula {text!r}: a bracket is not closed.")


def _sum(terms: Iterable[Term]) -> _Sum:
    found: _Sum = {}
    for term in terms:
        found.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    require_terms(len(found))
    return found


def _crossed(left: Collection[Term], right: Collection[Term]) -> _Sum:
    require_crossing(len(left), len(right))
    return _sum(first + second for first in left for second in right)


def _product(left: _Sum, sign: str, right: _Sum) -> _Sum:
    first, second = list(left.values()), list(right.values())
    if sign == ":":
        return _crossed(first, second)
    if sign == "%in%":
        return _crossed(first, [tuple(chain.from_iterable(second))])
    if sign == "/":
        return _sum([*first, *_crossed([tuple(chain.from_iterable(first))], second).values()])
    return _sum([*first, *second, *_crossed(first, second).values()])


class _Reader:
    """Recursive descent. As in R, 0 and 1 are not terms: wherever they stand, the last decides."""

    def __init__(self, text: str, names: Collection[str], dot: Sequence[str]) -> None:
        self._text, self._names, self._dot = text, names, dot
        self._tokens, self._place = list(_tokens(text)), 0
        self._intercept = True
        # Whether what is being read follows an odd number of minus signs.
        self._negated = False
        self._removed: list[Variable] = []
        self._variables: dict[str, Variable] = {}

    def read(self) -> Terms:
        terms = self._sum()
        self._expect("")
        return Terms(sorted(terms.values(), key=len), self._intercept, self._removed)

    def _take(self, *signs: str) -> str | None:
        if (text := self._tokens[self._place].text) not in signs:
            return None
        self._place += 1
        return text

    def _expect(self, sign: str) -> None:
        if self._take(sign) is None:
            raise self._unexpected()

    def _unexpected(self) -> FormulaError:
        token = self._tokens[self._place].text
        if token == "|":
            return FormulaError(
                f"{self._text!r} has a random effect (`|`), which only the mean can have."
            )
        reason = f"{token!r} is out of place" if token else "it ends too soon"
        if re.fullmatch(r"[<>=!&%].*", token):
            reason += ". Arithmetic and comparisons go inside I(), as in I(x > 0)"
        return FormulaError(f"Cannot read the formula {self._text!r}: {reason}.")

    def _since(self, first: int) -> str:
        """The text from a token to the last one taken."""
        return self._text[self._tokens[first].start : self._tokens[self._place - 1].end]

    def _sum(self) -> _Sum:
        terms = self._product()
        while sign := self._take("+", "-"):
            self._negated ^= sign == "-"
            others = self._product()
            self._negated ^= sign == "-"
            for key, term in others.items():
                if sign == "+":
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
                    self._removed += term
            require_terms(len(terms))
        return terms

    def _product(self, level: int = 0) -> _Sum:
        if level == len(_PRODUCTS):
            return self._signed()
        first, terms = self._place, self._product(level + 1)
        while sign := self._take(*_PRODUCTS[level]):
            others = self._product(level + 1)
            if not terms or (sign == ":" and not others):
                written = self._since(first)
                raise FormulaError(
                    f"In {written!r}, one side of {sign} has no variable, so R would drop the "
                    "other side too. Write the terms that you mean, with any 0 or 1 as a term of "
                    "its own. Arithmetic goes inside I(), as in I(1 / x)."
                )
            terms = _product(terms, sign, others)
        return terms

    def _signed(self) -> _Sum:
        first, minuses = self._place, 0
        while sign := self._take("+", "-"):
            minuses += sign == "-"
        self._negated ^= bool(minuses % 2)
        terms = self._power()
        self._negated ^= bool(minuses % 2)
        if minuses and terms:
            written = self._since(first)
            raise FormulaError(
                f"In a linear formula, {written!r} has nothing before it, so it neither adds nor "
                "removes a term. To remove b, write a - b. For the negative of x, write I(-x)."
            )
        return terms

    def _power(self) -> _Sum:
        first, base = self._place, self._atom()
        written = self._since(first)
        if not self._take("^", "**"):
            return base
        exponent = self._tokens[self._place].text
        whole = exponent.isdecimal() and len(exponent) < 100 and int(exponent) > 0
        if len(base) == 1 and written != ".":
            raise FormulaError(
                f"In a linear formula, a power crosses {written!r} with itself, which changes "
                f"nothing. For arithmetic, write I({written}**{exponent if whole else 2})."
            )
        if not whole:
            raise FormulaError(f"A power of terms must be a whole number, not {exponent!r}.")
        self._place += 1
        terms = base
        for _ in range(min(int(exponent), len(base)) - 1):
            terms = _crossed(terms.values(), base.values())
        return terms

    def _atom(self) -> _Sum:
        if self._take("("):
            terms = self._sum()
            self._expect(")")
            return terms
        if self._take("."):
            return _sum((Variable.named(name),) for name in self._dot)
        token = self._tokens[self._place].text
        if not re.match(r"[\w.{]|`.*`", token, re.DOTALL):
            raise self._unexpected()
        self._place += 1
        if not _NUMBER.fullmatch(token):
            if token not in self._variables:
                self._variables[token] = self._variable(token)
            return _sum([(self._variables[token],)])
        if float(token) not in (0, 1):
            remedy = f"the column, write {in_formula(token)}" if token in self._names else ""
            raise FormulaError(
                f"The only numbers that can be terms are 0 and 1, not {token}. For "
                f"{remedy or f'arithmetic, write it inside I(), as in I({token} * x)'}."
            )
        self._intercept = bool(float(token)) != self._negated
        return {}

    def _variable(self, token: str) -> Variable:
        if token[0] == "`" or re.fullmatch(r"[\w.]+", token):
            return Variable.named(token.strip("`"))
        return Variable.written(token[1:-1] if token[0] == "{" else token, self._names)


def require_margins(formula: Terms, factors: Collection[Variable]) -> None:
    """Refuse terms for which R's columns depend on which level of a factor comes first.

    R drops a factor's first level from a term if the rest of the term is *part of* an earlier one
    (Chambers and Hastie, 1992, section 2.4.1). In ``x:z + x:g`` that leaves the first level of g
    with no slope in x, since x:z does not stand in for x.
    """
    earlier: dict[frozenset[Variable], None] = {frozenset(): None}
    coded: set[frozenset[Variable]] = {frozenset()} if formula.intercept else set()
    wanted: dict[frozenset[Variable], tuple[Term, Term]] = {}
    needs_constant = not formula.intercept
    for term in formula.terms:
        whole, own = frozenset(term), [variable for variable in term if variable in factors]
        rests = {factor: whole - {factor} for factor in own}
        in_full = {
            factor
            for factor, rest in rests.items()
            if rest not in earlier and not any(rest < other for other in earlier)
        }
        if needs_constant and own:
            in_full.add(own[0])
            needs_constant = False
        for left_out in chain.from_iterable(combinations(own, n) for n in range(len(own) + 1)):
            margin = tuple(variable for variable in term if variable not in left_out)
            wanted.setdefault(frozenset(margin), (margin, term))
            if in_full.issuperset(left_out):
                coded.add(frozenset(margin))
        earlier[whole] = None
    if lacking := [pair for key, pair in wanted.items() if key and key not in coded]:
        raise FormulaError(
            f"R would leave a level out of {label_of(lacking[0][1])!r}, which gives a model that "
            "depends on the order of the levels. To give every level its effect, add "
            f"{' + '.join(label_of(margin) for margin, _ in lacking)} to the formula."
        )
