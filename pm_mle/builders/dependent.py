"""An auxiliary parameter that is arithmetic in the mean or in ``params``, as σ = s·μ^p is."""

import re
from collections.abc import Mapping

from pm_mle.builders.formula.syntax import QUOTED, words_of
from pm_mle.builders.means import ArithmeticMean
from pm_mle.builders.params import Params
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.errors import FormulaError, listing
from pm_mle.families.base import Family
from pm_mle.tables.table import Table

# The mean's name, and the one that it has when a column or a parameter has taken that.
_MEAN, _SPARE = "mu", "mu_"


def dependent_texts(
    family: type[Family], given: Mapping[str, object], params: Params, table: Table
) -> dict[str, str]:
    """The auxiliary arguments of that kind. One whose names are all columns is known instead."""
    unknown = {*params, _MEAN, _SPARE}.difference(table.names)
    return {
        name: text
        for name, own in family.auxiliary.items()
        if isinstance(text := given.get(name), str)
        and own.link != "identity"
        and not (text in table.names or text.lstrip().startswith("~"))
        and unknown & words_of(text)
    }


def dependent(
    name: str, text: str, params: Params, table: Table, recipe: TableRecipe, response: list[str]
) -> ArithmeticMean:
    """Read one such argument."""
    taken, words = {*params, *table.names}, words_of(text)
    if clash := words.intersection(response):
        raise FormulaError(
            f"{name} cannot depend on the response, {listing(clash)}. The fitted mean is mu."
        )
    if _MEAN in taken and _MEAN in words_of(re.sub(QUOTED, " ", text)):
        kind = "parameter" if _MEAN in params else "column"
        raise FormulaError(
            f"In {name}={text!r}, mu could be the fitted mean or the {kind} of that name. Write "
            f"{_SPARE} for the mean, or `mu` in backticks for the {kind}."
        )
    means = [word for word in (_MEAN, _SPARE) if word in words - taken]
    return ArithmeticMean(text, params, table, recipe, means[0] if means else "")
