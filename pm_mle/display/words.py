"""What a model's link, weights and builder mean, in words."""

import re

import numpy as np

from pm_mle.families.base import Family, Match
from pm_mle.model.problem import Problem

_OF_AUXILIARY = {"log": "ratios", "logit": "odds ratios"}
_NO_RATIO = "No link was found that would make exp(θ) an odds, rate or time ratio."

# The longest list in a call that is written out.
_MAX_ITEMS = 30


def link_name(match: Match, family: Family) -> str:
    """The link of a family's first predictor, which need not be that of its intervals."""
    named = re.search(r"(\w+) link", match.description)
    return named[1] if named else family.link.name if family.link else "identity"


def ratio_words(problem: Problem) -> list[str]:
    """What exp(θ) is for the coefficients, in sentences."""
    rows, recipe = problem.row_model, problem.roles.recipe
    if rows.match is None or rows.family is None:
        return [_NO_RATIO]
    linear = rows.match.direct and rows.regression is not None and rows.regression.has_linear_f
    meaning = rows.family.ratios.get(link_name(rows.match, rows.family))
    if not (linear and meaning):
        return [_NO_RATIO]
    others = [
        f"Those of {own.link}_{name} are {_OF_AUXILIARY[own.link]} of {name}."
        for name, own in rows.family.auxiliary.items()
        if recipe and own.link in _OF_AUXILIARY and f"{own.link}_{name}" in recipe.variables
    ]
    first = f"The exponentiated slopes{' of f' * bool(others)} are {meaning}."
    within = ["They compare rows with the same random effects."] * bool(problem.hierarchy)
    return [first, *others, *within]


def is_curve(problem: Problem) -> bool:
    """Whether the mean is known to be nonlinear in its parameters, beyond any link."""
    rows, recipe = problem.row_model, problem.roles.recipe
    if recipe is not None and recipe.terms:
        return False
    if rows.family is None:
        return rows.location is not None
    return not all(f.is_affine for f in rows.predictors[: rows.family.locations])


def threshold_labels(problem: Problem) -> list[str]:
    """The parameters that only place the thresholds between ordered levels."""
    rows, coordinates = problem.row_model, problem.coordinates
    if rows.family is None or not (rows.family.has_levels and rows.family.ordered):
        return []
    first, *others = (set(coordinates.owners[each.columns]) for each in rows.predictors)
    chosen = np.zeros(len(coordinates.fixed), dtype=bool)
    for owner in set.union(*others) - first:
        chosen[problem.parameters.spans[problem.roles.parameters[owner].name]] = True
    return list(problem.parameters.named(chosen))


def weight_words(problem: Problem) -> list[str]:
    if (weights := problem.observations.weights) is None:
        return []
    kind = (
        "frequency weight" if weights.are_frequencies else "sampling weight, scaled to a mean of 1"
    )
    return [f"Each row's log-likelihood is multiplied by its {kind}."]


def _typed(value: object) -> str:
    if isinstance(value, dict | list | tuple) and len(value) <= _MAX_ITEMS:
        if isinstance(value, dict):
            return f"{{{', '.join(f'{_typed(k)}: {_typed(v)}' for k, v in value.items())}}}"
        items = ", ".join(map(_typed, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value) if isinstance(value, str | int | float | None) else "…"


def builder_call(problem: Problem) -> str:
    """The call that built a model from a formula, with … for what cannot be typed."""
    recipe = problem.roles.recipe
    if recipe is None or (call := recipe.call) is None:
        return ""
    given = {name: _typed(value) for name, value in call.arguments.items() if value is not None}
    named = (f"{name}={text}" for name, text in given.items() if name != "f")
    return f"mle.{call.builder}({', '.join([given['f'], 'data', *named])})"
