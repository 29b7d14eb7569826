"""From the options that depend on the family to the arguments of ``regression``."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from pm_mle.cli import values
from pm_mle.cli.messages import flag
from pm_mle.cli.options import AUXILIARY, Declaring
from pm_mle.core.errors import ArgumentError, listing, suggestion

if TYPE_CHECKING:
    from pm_mle.families.base import Family
    from pm_mle.tables.files.sheet import Sheet

type Argument = str | float | list[float]

_OPTIONS = (*AUXILIARY, "weights", "trials", "success")
_SHARED = ("link", "offset", "censored")
_NEVER_NUMBERS = ("link", "censored", "success")


def _registry() -> dict[str, type["Family"]]:
    # This imports PyMC, which neither --help nor an unreadable file should wait for.
    from pm_mle.families.registry import FAMILIES

    return FAMILIES


def choices() -> str:
    return f"The families are {_names(_registry(), 'and')}."


def _names(names: Collection[str], conjunction: str = "or") -> str:
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def own_texts(model: Declaring) -> dict[str, str]:
    """The options that only some families take, by the name of their argument."""
    texts = {name: text for name in _OPTIONS if (text := getattr(model, name)) is not None}
    for item in model.auxiliary:
        name, _, text = (part.strip() for part in item.partition("="))
        if not (name.isidentifier() and text):
            raise ArgumentError(
                f"--auxiliary takes a name and its value, as in alpha=2. {item!r} is not that."
            )
        if name in texts:
            raise ArgumentError(f"{name!r} is given twice.")
        texts[name] = text
    return texts


def family_of(model: Declaring) -> type["Family"]:
    """The family that was named. Refuses the options of any other."""
    families = _registry()
    if (family := families.get(model.family or "")) is None:
        hint = suggestion(model.family, families)
        hint = f"{hint} " * hint.endswith("?")
        raise ArgumentError(f"--family {model.family!r} is not known. {hint}{choices()}")
    for name in own_texts(model):
        owners = [f for f in families.values() if name in (*f.auxiliary, *f.options)]
        if not owners:
            raise ArgumentError(f"No family has {name!r}. {_takes(family)}")
        _require_among(family, owners, flag(name) if name in _OPTIONS else repr(name))
    if model.levels:
        _require_among(family, [f for f in families.values() if f.has_levels], "--levels")
    if model.link is not None and model.link not in family.links:
        raise ArgumentError(
            f"--family {family.name} takes --link {_names(family.links)}, not {model.link!r}."
        )
    return family


def _require_among(family: type["Family"], owners: list[type["Family"]], option: str) -> None:
    if family not in owners:
        advice = _takes(family)
        if option == "--weights":
            advice = "For weights on the rows, pass --freq-weights or --sampling-weights."
        names = _names([owner.name for owner in owners])
        raise ArgumentError(f"{option} applies only to --family {names}. {advice}")


def _takes(family: type["Family"]) -> str:
    own = [
        flag(name) if name in _OPTIONS else f"--auxiliary {name}=VALUE"
        for name in (*family.auxiliary, *family.options)
    ]
    takes = f"takes {_names(own, 'and')}" if own else "has no auxiliary parameter"
    return f"--family {family.name} {takes}."


def arguments_of(model: Declaring, columns: Collection[str]) -> dict[str, Argument]:
    """The family's own arguments, its link, and any offset and censoring."""
    texts = own_texts(model) | {name: getattr(model, name) for name in _SHARED}
    # Only the thresholds between levels are several numbers.
    lists = [name for name, own in family_of(model).auxiliary.items() if own.link == "identity"]
    arguments: dict[str, Argument] = {}
    for name, text in texts.items():
        if text is not None:
            text = values.composed(text)
            is_name = name in _NEVER_NUMBERS or text in columns
            arguments[name] = text if is_name else _amount(name, text, several=name in lists)
    return arguments


def _amount(name: str, text: str, *, several: bool) -> Argument:
    """A number or several, unless the text is arithmetic or a formula."""
    parts = text.split(",")
    numbers = [number for part in parts if (number := values.number(part)) is not None]
    if len(numbers) < len(parts):
        return text
    if len(numbers) > 1 and not several:
        raise ArgumentError(f"{name} is one number, with any decimals after a point, not {text!r}.")
    return numbers if several else numbers[0]


def response_of(formula: str) -> str:
    return values.composed(formula).partition("~")[0].strip().strip("`")


def levels_of(formula: str, model: Declaring, columns: Collection[str]) -> list[str]:
    """The levels from ``--levels``: a list with commas, or one whole level each time."""
    if not model.levels:
        return []
    if (response := response_of(formula)) not in columns:
        raise ArgumentError(
            f"--levels needs a column on the left of ~, and the data have no column {response!r}. "
            f"{suggestion(response, columns)}"
        )
    levels = list(model.levels)
    if len(levels) == 1:
        levels = [level.strip("`") for level in values.items(levels)]
    if len(levels) < 2 or not all(levels):
        raise ArgumentError(
            f"--levels takes two or more names, as in low,medium,high, not {listing(levels)}."
        )
    return [values.composed(level) for level in levels]


def with_response_of(formula: str, model: Declaring, sheet: "Sheet") -> Declaring:
    """Put the levels of a file's response in order, and say which of two is a success.

    Value labels change neither: the codes behind them have an order, and 1 is a success.
    """
    family, response = family_of(model), response_of(formula)
    if levels := levels_of(formula, model, sheet.names):
        sheet.order(response, levels)
    elif family.has_levels and family.ordered and (labels := sheet.value_labels(response)):
        sheet.order(response, labels)
    if "success" in family.options and "success" not in own_texts(model):
        return replace(model, success=sheet.label_of_one(response))
    return model
