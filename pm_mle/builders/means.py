"""The three ways to write f: a linear formula, an arithmetic formula, and a callable."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable

from pm_mle.builders.formula.arithmetic import CONSTANTS, signed_names, to_graph
from pm_mle.builders.formula.design import Design
from pm_mle.builders.formula.formula_text import linear_terms, without_offsets
from pm_mle.builders.formula.packing import Moments
from pm_mle.builders.formula.syntax import parse, value_names
from pm_mle.builders.groups.effects import random_effects
from pm_mle.builders.groups.terms import split_group_terms
from pm_mle.builders.params import Params
from pm_mle.builders.priors import Priors, Typical, by_rows, weak_reach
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
        # A dot stands for the other columns, which the groups and the totals are not among.
        spoken_for = [*totals, *(name for term in terms for name in term.columns)]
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
        self._groups = random_effects(terms, table, recipe, exclude)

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
            start = None
            if typical.from_centre:
                matrix = self._recipe.rows.arrays[self._data]
                start = typical.centre * self._design.unit_coefficients(matrix)
            beta = priors.coefficients(
                self._name,
                self._dim,
                labels,
                self._moments,
                typical,
                len(levels),
                start,
                bare=self._is_f,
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
    vectors_only: bool = field(compare=False)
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
        params: Params,
        table: Table,
        recipe: TableRecipe,
        vectors_only: bool,
        *,
        for_mean: bool = True,
        squared: Collection[str] = (),
    ) -> None:
        for name in names:
            if name not in params and name not in table.names:
                hint = suggestion(name, [*table.names, *params])
                raise DataError(f"{name!r} is neither a column of the data nor in params. {hint}")
        self._all_params, self._params = params, params.use(names, squared, for_mean=for_mean)
        self._arguments = {
            name: _Argument([name], vectors_only) for name in names if name not in params
        }
        self._data = {
            name: recipe.add(name, piece, for_mean=for_mean)
            for name, piece in self._arguments.items()
        }

    reach = 0.0

    def declare(
        self, model: pm.Model, priors: Priors, typical: Typical, levels: Sequence[str] = ("",)
    ) -> list[TensorVariable]:
        return [self._declared(model, priors, level, {}) for level in levels]

    def _declared(
        self, model: pm.Model, priors: Priors, level: str, others: dict[str, TensorVariable]
    ) -> TensorVariable:
        params, rows = self._all_params, next(iter(model.dim_lengths.values()))
        own = {name: params.declare(model, priors, name, level) for name in self._params}
        # A callable is tried near each parameter's start, which only a random variable has.
        by_row = {name: by_rows(params[name], rows) for name in own if name in params.vary}
        columns = {column: model[name] for column, name in self._data.items()}
        graph = self._graph(model, own | by_row | columns | others)
        pairs = {variable: own[name] for name, variable in by_row.items()}
        return graph_replace(graph, pairs, strict=False) if pairs else graph

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        raise NotImplementedError


class ArithmeticMean(_NonlinearMean):
    """A formula in columns and scalar parameters."""

    def __init__(
        self,
        text: str,
        params: Params,
        table: Table,
        recipe: TableRecipe,
        mean: str | None = None,
    ) -> None:
        """For an auxiliary parameter's formula, ``mean`` is the name that the mean has in it."""
        known = {*table.names, *params}
        self._tree, self._as_r, self._mean = parse(text, known), recipe.origin.as_r, mean
        names = [name for name in value_names(self._tree) if name in known or name not in CONSTANTS]
        self.uses_mean = mean in names
        names = [name for name in names if name != mean]
        squared = () if mean is None else set(names) - signed_names(self._tree)
        super().__init__(names, params, table, recipe, True, for_mean=mean is None, squared=squared)

    def at_mean(self, model: pm.Model, priors: Priors, mean: TensorVariable) -> TensorVariable:
        """Declare an auxiliary parameter's formula."""
        assert self._mean is not None
        return self._declared(model, priors, "", {self._mean: mean})

    def _graph(self, model: pm.Model, tensors: dict[str, TensorVariable]) -> TensorVariable:
        if arrays := [name for name, start in self._params.items() if np.ndim(start)]:
            raise ArgumentError(
                f"A formula's parameters are scalars, unlike {listing(arrays)}. Use a callable, or "
                "vary= for a value in each group."
            )
        return to_graph(self._tree, tensors, self._data if self._as_r else ())
