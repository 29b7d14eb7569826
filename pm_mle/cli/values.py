"""The values of options, such as ``k=0.1`` or ``age=Normal(0, 1)``. They are parsed, never run."""

import ast
import inspect
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from pm_mle.core.errors import ArgumentError, listing, suggestion

_PIECE = re.compile(r"`[^`]*`|.", re.DOTALL)


def _split(text: str, separator: str) -> list[str]:
    """The parts between separators that are outside brackets, as labels have both."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece in "([") - (piece in ")]")
        if piece == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def items(given: Iterable[str]) -> list[str]:
    """The values of an option that is repeated, or that has commas between them."""
    return [item for text in given for item in _split(text, ",")]


def pairs(
    option: str, given: Iterable[str], example: str, default: str | None = None
) -> dict[str, str]:
    """The value of each name. A name may stand alone if there is a ``default``."""
    found: dict[str, str] = {}
    for item in items(given):
        name, *values = _split(item, "=")
        # The 5 of k=0,5 is a decimal, not a name.
        if not values and default is not None and number(name) is None:
            values = [default]
        if len(values) != 1 or not name or not values[0]:
            raise ArgumentError(
                f"{option} takes a name and its value, as in {example}, with any decimals after a "
                f"point. {item!r} is not that."
            )
        if (name := name.strip("`")) in found:
            raise ArgumentError(f"{option} names {name!r} twice.")
        found[name] = values[0]
    return found


def lists(option: str, given: Iterable[str], example: str) -> dict[str, list[str]]:
    """The values of each name, as in ``age=20,30,sex=M``."""
    found: dict[str, list[str]] = {}
    name = ""
    for item in items(given):
        *names, value = _split(item, "=")
        name = names[0].strip("`") if names else name
        if len(names) > 1 or not name or not value:
            raise ArgumentError(
                f"{option} takes a name and its values, as in {example}. {item!r} is not that."
            )
        found.setdefault(name, []).append(value.strip("`"))
    return found


def composed(text: str) -> str:
    """Text with its accents in the form that the names of a file's columns are given."""
    return unicodedata.normalize("NFC", text)


def number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text)) else None
    except ValueError:
        return None


def numbers(option: str, given: Iterable[str]) -> dict[str, float] | None:
    found = {}
    for name, text in pairs(option, given, "age=0.5").items():
        if (value := number(text)) is None:
            raise ArgumentError(f"{option} needs a finite number for {name!r}, not {text!r}.")
        found[name] = value
    return found or None


def distribution(option: str, text: str) -> Any:
    """A PyMC distribution of one number, whose arguments are numbers."""
    import pymc as pm
    from pymc.distributions.distribution import support_point

    from pm_mle.autodiff.program import evaluate
    from pm_mle.builders.formula.arithmetic import parse
    from pm_mle.storage.priors import DISTRIBUTIONS

    unreadable = ArgumentError(
        f"{option} has {text!r}, which is not a distribution with numbers for its arguments, such "
        "as Normal(0, 1)."
    )
    try:
        call = parse(re.sub(r"^pm\.|\.dist(?=\()", "", text))
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise unreadable
        positional = [float(ast.literal_eval(value)) for value in call.args]
        named = {str(each.arg): float(ast.literal_eval(each.value)) for each in call.keywords}
    except (ValueError, TypeError, OverflowError):
        raise unreadable from None
    if (name := call.func.id) not in DISTRIBUTIONS:
        raise ArgumentError(f"{name!r} is not a known prior. {suggestion(name, DISTRIBUTIONS)}")
    declare = getattr(pm, name).dist
    # PyMC ignores a keyword that it does not know, such as sd.
    known = [key for key in inspect.signature(declare).parameters if not key.endswith("args")]
    if not named.keys() <= set(known) or len(positional) > len(known):
        raise ArgumentError(
            f"{option} has {text!r}, but the arguments of {name} are {listing(known) or 'none'}."
        )
    try:
        prior = declare(*positional, **named)
        (density,) = evaluate([pm.logp(prior, support_point(prior))])
    except Exception as error:
        raise ArgumentError(f"{option} has {text!r}, which PyMC refuses: {error}") from None
    if not math.isfinite(density):
        raise ArgumentError(f"{option} has {text!r}, whose arguments are out of their range.")
    return prior
