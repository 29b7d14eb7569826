"""Sets a description's expressions as HTML, which, unlike MathML, breaks across lines."""

from typing import Any

from markupsafe import Markup, escape

from pm_mle.core.text import printable, unbreakable
from pm_mle.plots.numerals import exact

_NAMES = "alpha beta gamma delta epsilon eta theta kappa lambda mu nu rho sigma tau phi psi omega"
_GREEK = dict(zip(_NAMES.split(), "αβγδεηθκλμνρστφψω", strict=True))
_RELATION, _SUM, _PRODUCT, _POWER, _ATOM = range(5)
_INFIX = {
    **{sign: (f" {sign} ", _RELATION) for sign in "=<≤>≥≠"},
    "~": (" ∼ ", _RELATION),
    ":": (":", _RELATION),
    "+": (" + ", _SUM),
    "-": (" − ", _SUM),
    # A product of elements is written side by side, and one of matrices with a dot.
    "*": ("\u2009", _PRODUCT),
    "@": (" · ", _PRODUCT),
}


def typeset(expression: Any) -> Markup:
    """One expression. It may come from a file, so every piece of it is escaped."""
    return _set(expression)[0]


def breakable(label: str) -> Markup:
    """Text that breaks between its names rather than inside a word."""
    words = printable(label).split(" ")
    return Markup(" ").join(Markup("<wbr>").join(unbreakable(word)) for word in words)


def _at_least(expression: Any, binding: int) -> Markup:
    html, own = _set(expression)
    return html if own >= binding else Markup("({})").format(html)


def _listed(expressions: list[Any]) -> Markup:
    return Markup(", ").join(map(typeset, expressions))


def _set(expression: Any) -> tuple[Markup, int]:
    """The HTML, and how tightly it binds."""
    match expression:
        case str(name):
            # A formula's term may hold signs of its own.
            binding = _SUM if {*"+-*/"} & {*name} and not name.endswith((")", "]")) else _ATOM
            return Markup("<var>{}</var>").format(breakable(_GREEK.get(name, name))), binding
        case int(value) | float(value):
            return escape(exact(value)), _SUM if value < 0 else _ATOM
        case ["text", words]:
            return escape(printable(words)), _ATOM
        case ["call", "sqrt", operand]:
            return Markup("√{}").format(_at_least(operand, _ATOM)), _POWER
        case ["call", name, *arguments]:
            return Markup("{}({})").format(printable(name), _listed(arguments)), _ATOM
        case ["()", *elements]:
            return Markup("({})").format(_listed(elements)), _ATOM
        case ["_", value, *indices]:
            return Markup("{}<sub>{}</sub>").format(
                _at_least(value, _ATOM), _listed(indices)
            ), _ATOM
        case ["^", base, power]:
            return Markup("{}<sup>{}</sup>").format(_at_least(base, _ATOM), typeset(power)), _POWER
        case ["/", above, below]:
            fraction = Markup('<span class="fraction"><span>{}</span><span>{}</span></span>')
            return fraction.format(typeset(above), typeset(below)), _PRODUCT
        case ["-", operand]:
            return Markup("−{}").format(_at_least(operand, _PRODUCT)), _SUM
        case [str(operator), first, *rest] if operator in _INFIX:
            sign, binding = _INFIX[operator]
            html = _at_least(first, binding)
            for each in rest:
                piece, own = _set(each)
                grouped = operator in "-@" or (binding > _RELATION and piece.startswith("−"))
                piece = Markup("({})").format(piece) if own < binding + grouped else piece
                html += (" × " if operator == "*" and piece[:1].isdigit() else sign) + piece
            return html, binding
    return escape(printable(expression)), _ATOM
