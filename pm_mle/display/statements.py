"""The distribution of an observed variable as a reader knows it, and not as PyMC composes it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytensor.tensor import TensorVariable

from pm_mle.display.words import link_name
from pm_mle.families.base import Family, Match
from pm_mle.families.link_patterns import split_link

# A name, a finite number, or a list: an operator and its operands. The operators are "~", "=",
# "+", "-" (of one or two), "*", "/", "^", "@", comparisons, "_" (a value and its subscripts),
# "()" (a tuple), ":" (a slice), "text" (words), and "call" (a function's name and its arguments).
type Expression = str | float | list[Any]

_MAX_LEVELS = 16


class Argument(NamedTuple):
    """A distribution's parameter, whose ``link`` is ``graph``."""

    key: str
    link: str
    graph: TensorVariable


def linked(key: str, graph: TensorVariable, *links: str) -> Argument:
    """A parameter on the scale of its link, if it was written with one of some links."""
    link, predictor = split_link(graph)
    return Argument(key, link, predictor) if link in links else Argument(key, "identity", graph)


def family_arguments(match: Match, family: Family) -> list[Argument]:
    """The parameters that `Family.legend` explains."""
    first, *others = match.predictors
    pairs = zip(family.auxiliary.items(), others, strict=True)
    return [
        Argument(family.symbol, link_name(match, family), first),
        *(linked(name, graph, own.link) for (name, own), graph in pairs),
    ]


def level_lines(
    response: Expression,
    levels: Sequence[object],
    predictors: Iterator[Expression],
    eta: Expression,
    link: str | None,
) -> list[Expression]:
    """An equation for each level but one. Levels have an order if they have a link."""

    def chance(relation: str, level: object) -> Expression:
        return ["call", "P", [relation, response, ["text", str(level)]]]

    first, lines = next(predictors), list[Expression]()
    for code, own in zip(range(_MAX_LEVELS), predictors, strict=False):
        if link is not None:
            lines.append(["=", ["call", link, chance("≤", levels[code])], ["-", own, eta]])
        else:
            odds = ["/", chance("=", levels[code + 1]), chance("=", levels[0])]
            lines.append(["=", ["call", "log", odds], own if first == 0 else ["-", own, first]])
    if more := len(levels) - 1 - len(lines):
        lines.append(["text", f"… and {more:,} more"])
    return lines if link is None else [*lines, ["=", eta, first]]


def clipped(latent: Expression, lower: Expression, upper: Expression) -> Expression:
    """A censored response. An infinite limit is text, and is left out."""
    for name, limit in (("max", lower), ("min", upper)):
        if limit not in (["text", "−∞"], ["text", "∞"]):
            latent = ["call", name, latent, limit]
    return latent
