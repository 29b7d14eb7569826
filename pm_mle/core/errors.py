"""Errors for bad input, and the wording that their messages share."""

import difflib
from collections.abc import Iterable
from numbers import Real


class Error(Exception):
    """Base class of every error that pm_mle raises for bad input."""


class DataError(Error, ValueError):
    """The data cannot be used: an unknown column, an infinity, an impossible response."""


class FormulaError(Error, ValueError):
    """A formula or callable cannot be read, or would not mean what it seems to say."""


class ModelError(Error, ValueError):
    """The PyMC model has no likelihood to maximise, or leaves open what it is."""


class ArgumentError(Error, ValueError):
    """An argument has a value that does not apply."""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [str(name) if isinstance(name, Real) else repr(str(name)) for name in names]
    if len(quoted) > limit:
        return f"{', '.join(quoted[:limit])} and {len(quoted) - limit} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_folded = {option.casefold(): option for option in known}
    if close := difflib.get_close_matches(str(name).casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"The choices are {listing(by_folded.values(), 12)}." if by_folded else "There are none."


def require_choice(argument: str, value: object, choices: Iterable[str]) -> None:
    """Raise unless ``value`` is one of ``choices``."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(
            f"{argument}={value!r} is not known. Use one of {listing(choices, len(choices))}."
        )


def require_count(argument: str, value: object, least: int = 1) -> None:
    """Raise unless ``value`` is a whole number of at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise ArgumentError(f"{argument} must be a whole number, {least} or more, not {value!r}.")


def checked_seed(random_seed: int | None) -> int | None:
    if random_seed is not None:
        require_count("random_seed", random_seed, least=0)
    return random_seed
