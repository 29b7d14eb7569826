"""A named parameter that differs between rows: by the levels of a column, or by a formula."""

from typing import Protocol

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from pm_mle.builders.formula.arithmetic import split_formula
from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.factors import is_crowded
from pm_mle.builders.formula.formula_text import linear_terms
from pm_mle.builders.formula.syntax import in_formula
from pm_mle.builders.groups.effects import random_effects
from pm_mle.builders.groups.grouping import Factor
from pm_mle.builders.groups.terms import split_group_terms
from pm_mle.builders.priors import Priors
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.errors import ArgumentError, DataError, FormulaError, suggestion
from pm_mle.tables.table import Table


class Variation(Protocol):
    """How a parameter depends on columns that the recipe already knows."""

    def declare(self, model: pm.Model, priors: Priors, name: str, given: object) -> TensorVariable:
        """Declare its elements from an entry of ``params``, and return its value in each row."""


def variation(
    name: str, by: str, table: Table, recipe: TableRecipe, response: list[str], *, for_mean: bool
) -> Variation:
    """What one entry of ``vary`` asks for. ``for_mean`` says whether f has the parameter."""
    if by in response:
        raise ArgumentError(f"{name!r} cannot vary by the response, {by!r}.")
    if by in table.names:
        return _ByLevel(by, recipe, for_mean)
    if by.lstrip().startswith("~"):
        return _ByFormula(name, split_formula(by)[1], table, recipe, response, for_mean)
    raise DataError(
        f"vary has {by!r} for {name!r}, which is not a column, nor a formula that starts with ~. "
        f"{suggestion(by, table.names)}"
    )


class _ByLevel:
    """One value for each level of a column."""

    def __init__(self, column: str, recipe: TableRecipe, for_mean: bool) -> None:
        self._recipe = recipe
        self._index, self._factor = recipe.by_columns(Factor, [column], for_mean=for_mean)

    def declare(self, model: pm.Model, priors: Priors, name: str, given: object) -> TensorVariable:
        factor, recipe = self._factor, self._recipe
        count, rows, (column,) = len(factor.levels), int(recipe.rows.kept.sum()), factor.columns
        if is_crowded(count, rows) and not (recipe.origin.from_file or recipe.has_known_errors()):
            raise DataError(
                f"Column {column!r} has {count:,} levels in {rows:,} rows, so nearly every row "
                f"would get its own {name!r}. For a slope in it, vary by '~ {in_formula(column)}'."
            )
        values = priors.varied(name, factor.dim, factor.levels, given, np.ones(count))
        return values[model[self._index]]


class _ByFormula:
    """A linear model, with any random effects."""

    def __init__(
        self,
        name: str,
        text: str,
        table: Table,
        recipe: TableRecipe,
        response: list[str],
        for_mean: bool,
    ) -> None:
        text, terms = split_group_terms(text)
        groups = [column for term in terms for column in term.columns]
        formula = linear_terms(text, table, response, recipe.origin, groups)
        if any(variable.function == "offset" for variable in formula.variables):
            raise FormulaError(f"The formula of {name!r} takes no offset(). Add it to {name} in f.")
        self._design = Design(formula, recipe.origin, recipe.has_known_errors)
        self._recipe, self._dim = recipe, recipe.name(f"{name}_term")
        self._data = recipe.add(f"{name}_design", self._design, for_mean=for_mean)
        self._groups = random_effects(terms, table, recipe, response)

    def declare(self, model: pm.Model, priors: Priors, name: str, given: object) -> TensorVariable:
        design = self._design
        unit = design.unit_coefficients(self._recipe.rows.arrays[self._data])
        beta = priors.varied(name, self._dim, design.terms, given, unit)
        # Weak priors are scaled to the response, which does not tell a parameter's units.
        effects = (each.declare(model, priors, None, name) for each in self._groups)
        return sum(effects, design.product(model[self._data], beta))
