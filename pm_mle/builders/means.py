"""The three ways to write f: a linear formula, an arithmetic formula, and a callable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_mle.builders.formula.arithmetic import CONSTANTS, to_graph
from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.formula_text import linear_terms, without_offsets
from pm_mle.builders.formula.packing import Moments
from pm_mle.builders.formula.syntax import parse, value_names
from pm_mle.builders.groups.effects import RandomEffects
from pm_mle.builders.groups.terms import split_group_terms
from pm_mle.builders.priors import Priors, Typical, declare_parameter, weak_reach
from pm_mle.builders.recipe import TableRecipe
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, listing, suggestion
from pm_mle.tables.table import Table


class Mean(Protocol):
    """A predictor whose data the recipe already knows."""

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        """Declare the parameters, once for each of some levels, and return the predictors."""

    @property
    def reach(self) -> float:
        """How far from zero weak priors let it lie, if it has no intercept."""


def _at_level(name: str, level: str) -> str:
    return f"{name}[{level}]" if level else name


class LinearMean:
    """A design matrix times one vector of coefficients, for f or for an auxiliary parameter."""

    def __init__(
        self,
        text: str,
        table: Table,
        recipe: TableRecipe,
        exclude: list[str],
        totals: Sequence[str] = (),
        *,
        auxiliary: tuple[str, str] | None = None,
        intercept: bool = True,
    ) -> None:
        """``auxiliary`` has that parameter's name and the name of its coefficients.

        Without ``intercept``, factors are coded as if there were one, and it is left out.
        """
        prefix, name = (f"{auxiliary[0]}_", auxiliary[1]) if auxiliary else ("", "beta")
        text, terms = (text, []) if auxiliary else split_group_terms(text)
        groupings = dict.fromkeys(term.columns for term in terms)
        # A dot stands for the other columns, which the groups and the totals are not among.
        spoken_for = [*totals, *(name for columns in groupings for name in columns)]
        formula = linear_terms(text, table, exclude, recipe.origin, spoken_for)
        # The arithmetic in each offset() of the mean's formula.
        self.offsets: list[str] = []
        if not auxiliary:
            formula, self.offsets = without_offsets(formula)
        if not intercept:
            formula = replace(formula, intercept=True)
        self._design = Design(formula, recipe.origin, recipe.has_known_errors)
        self._recipe, self._is_f, self._skipped = recipe, not auxiliary, int(not intercept)
        self._name, self._dim = recipe.name(name), recipe.name(f"{prefix}term")
        self._data = recipe.add(f"{prefix}design", self._design, for_mean=self._is_f)
        if self._is_f:
            recipe.coefficients = self._name
        self._groups = [
            RandomEffects(
                [term for term in terms if term.columns == columns], table, recipe, exclude
            )
            for columns in groupings
        ]

    def _moments(self) -> Moments:
        whole = self._design.moments(self._recipe.rows.arrays[self._data])
        return Moments(*(each[self._skipped :] for each in whole))

    @property
    def reach(self) -> float:
        return weak_reach(self._moments())

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        design, skipped, terms = (
            model[self._data],
            self._skipped,
            self._design.terms[self._skipped :],
        )
        firsts = len(terms) * np.arange(len(levels))
        if self._is_f and (skipped or levels[0]):
            self._recipe.places = [()] * skipped + [tuple(firsts + k) for k in range(len(terms))]
        if not terms:
            products = [pt.zeros_like(design[:, 0])] * len(levels)
        else:
            labels = [_at_level(term, level) for level in levels for term in terms]
            beta = priors.coefficients(
                self._name, self._dim, labels, self._moments, typical, len(levels), bare=self._is_f
            )
            parts = [beta[first : first + len(terms)] for first in firsts] if levels[1:] else [beta]
            products = [self._design.product(design, part, skipped) for part in parts]
        return [
            sum(
                (each.declare(model, priors, typical.spread, level) for each in self._groups),
                product,
            )
            for level, product in zip(levels, products, strict=True)
        ]


@dataclass
class _Argument:
    """A column as an argument of a nonlinear f."""

    columns: list[str]
    vectors_only: bool
    as_index: bool | None = None

    def uses_levels(self, name: str) -> bool:
        return bool(self.as_index)

    def __call__(self, table: Table) -> Array:
        values = table.numbers(self.columns[0], ndim=1 if self.vectors_only else None)
        if self.as_index:
            valid = (values >= 0) & (values == np.rint(values))
            table.require(
                valid, values, f"Column {self.columns[0]!r} is an index, so it must count from 0"
            )
        return np.array(values, dtype=float)


class _NonlinearMean:
    def __init__(
        self,
        names: list[str],
        params: Mapping[str, Any],
        table: Table,
        recipe: TableRecipe,
        vectors_only: bool,
    ) -> None:
        for name in names:
            if name not in params and name not in table.names:
                hint = suggestion(name, [*table.names, *params])
                raise DataError(f"{name!r} is neither a column of the data nor in params. {hint}")
        if unused := [name for name in params if name not in names]:
            raise ArgumentError(f"params has {listing(unused)}, which f does not use.")
        self._params = params
        self._arguments = {
            name: _Argument([name], vectors_only) for name in names if name not in params
        }
        self._data = {
            name: recipe.add(name, piece, for_mean=True) for name, piece in self._arguments.items()
        }

    reach = 0.0

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        columns, graphs = {column: model[name] for column, name in self._data.items()}, []
        for level in levels:
            names = {name: _at_level(name, level).replace("/", "_") for name in self._params}
            own = {
                name: declare_parameter(names[name], given) for name, given in self._params.items()
            }
            graphs.append(self._graph(model, own | columns))
        return graphs

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        raise NotImplementedError


class ArithmeticMean(_NonlinearMean):
    """A formula in columns and scalar parameters."""

    def __init__(
        self, text: str, params: Mapping[str, Any], table: Table, recipe: TableRecipe
    ) -> None:
        known = {*table.names, *params}
        self._tree, self._as_r = parse(text, known), recipe.origin.as_r
        names = [name for name in value_names(self._tree) if name in known or name not in CONSTANTS]
        super().__init__(names, params, table, recipe, vectors_only=True)

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        if arrays := [name for name in self._params if tensors[name].ndim]:
            raise ArgumentError(
                f"A formula's parameters are scalars, unlike {listing(arrays)}. Use a callable."
            )
        return to_graph(self._tree, tensors, self._data if self._as_r else ())
