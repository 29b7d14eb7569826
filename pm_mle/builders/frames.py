"""The few rows of a Dask frame on which a model is built. They must leave nothing to chance."""

import ast
from typing import Any

from pm_mle.builders.arithmetic import parse, value_names
from pm_mle.builders.columns import Outcomes
from pm_mle.builders.design import Design
from pm_mle.builders.grouping import Grouping
from pm_mle.builders.recipe import TableRecipe
from pm_mle.builders.vetting import STATEFUL
from pm_mle.core.errors import ArgumentError, FormulaError
from pm_mle.core.survey import survey
from pm_mle.core.table import Table

_BOUNDED = {"knots", "lower_bound", "upper_bound"}


def stand_in_table(frame: Any, recipe: TableRecipe, priors: Any) -> Table:
    """A sample that has every level of the frame, for a recipe that learns nothing else from it."""
    if priors == "weak":
        raise ArgumentError(
            'priors="weak" scales the priors to a table in memory, and these data are a Dask '
            "frame. Leave the priors flat, which gives the same MLE, or name each one."
        )
    levels: set[str] = set()
    derived: set[str] = set()
    for piece in recipe.pieces:
        if isinstance(piece, Grouping):
            raise FormulaError(
                "Random effects tie rows together across the partitions of a Dask frame. Fit them "
                "to a table in memory, or use a factor for the groups, or clusters=."
            )
        if isinstance(piece, Outcomes):
            levels.update(piece.columns)
        elif isinstance(piece, Design):
            levels.update(filter(piece.uses_levels, piece.columns))
            for factor in {f for term in piece.structure.values() for f in term.factors}:
                if factor not in piece.columns:
                    derived.update(_checked_levels(factor))
    return Table(survey(frame, recipe.columns, levels, derived))


def _checked_levels(factor: str) -> list[str]:
    """The names in a factor if it has levels. Refuses one that would learn from the sample."""
    tree = parse(factor, caret_is_power=False)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", "")
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        raw = name == "poly" and getattr(given.get("raw"), "value", None) is True
        if name in STATEFUL - {"Q"} and not raw and not (name == "bs" and given.keys() >= _BOUNDED):
            raise FormulaError(
                f"The term {factor!r} takes its centre, scale or knots from the rows, and only a "
                "sample of a Dask frame is at hand. Write the numbers in, as in I(x - 50), or "
                "build the model on a table in memory and pass the frame to mle.fit as data=."
            )
    return value_names(tree) if factor.startswith("C(") else []
