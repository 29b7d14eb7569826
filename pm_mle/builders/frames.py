"""The few rows of a Dask frame on which a model is built. They must leave nothing to chance."""

import ast
from typing import Any

from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.functions import AS_LEVELS, LEARNING
from pm_mle.builders.formula.syntax import function_of
from pm_mle.builders.formula.variables import Variable
from pm_mle.builders.groups.grouping import Factor, Grouping
from pm_mle.builders.recipe import TableRecipe
from pm_mle.builders.responses import Levels, Outcomes
from pm_mle.core.errors import ArgumentError, FormulaError
from pm_mle.distributed.subsample import draw_subsample
from pm_mle.tables.table import Table

_ALL_KNOTS = ({"knots", "lower_bound", "upper_bound"}, {"knots", "Boundary.knots"})


def subsample_table(frame: Any, recipe: TableRecipe, priors: Any) -> Table:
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
        if isinstance(piece, Outcomes | Levels | Factor):
            levels.update(piece.columns)
        elif isinstance(piece, Design):
            levels.update(filter(piece.uses_levels, piece.columns))
            for variable in piece.variables:
                _refuse_learning(variable)
                if variable.function in {*AS_LEVELS, "cut", "ifelse"}:
                    derived.update(variable.columns)
    return Table(draw_subsample(frame, recipe.columns, levels, derived))


def _refuse_learning(variable: Variable) -> None:
    if any(function_of(call) in LEARNING and not _is_given(call) for call in variable.calls):
        raise FormulaError(
            f"The term {variable.label!r} takes its centre, scale or knots from the rows, and only "
            "a sample of a Dask frame is at hand. Write the numbers in, as in I(x - 50), or build "
            "the model on a table in memory and pass the frame to mle.fit as data=."
        )


def _is_given(call: ast.Call) -> bool:
    """Whether a call's arguments leave it nothing to learn."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    match function_of(call):
        case "poly":
            return "raw" in given and ast.unparse(given["raw"]) in ("True", "TRUE", "T")
        case "bs" | "ns":
            return any(given.keys() >= names for names in _ALL_KNOTS)
        case "cut":
            breaks = call.args[1] if len(call.args) > 1 else given.get("breaks")
            match breaks:
                case ast.List([_, _, *_]) | ast.Call(ast.Name(id="c" | "seq"), [_, _, *_]):
                    return True
    return False
