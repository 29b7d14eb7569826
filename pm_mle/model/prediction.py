"""A model's observed variable as functions of the point, on the fitted rows or on others."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor

from pm_mle.autodiff.expressions import distribution
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import Data, without_compiler
from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, ModelError, listing
from pm_mle.core.recipe import Rows
from pm_mle.families.base import Family
from pm_mle.families.catalogue import COUNTS
from pm_mle.families.expectation import Expectation, mean_of, uncensored
from pm_mle.families.links import LINKS, Link
from pm_mle.families.registry import display_name
from pm_mle.model.binding import kept_rows_of, reader, with_rows
from pm_mle.model.distributions import Sampler
from pm_mle.model.latent.new_groups import Unseen, unseen_groups, without_groups
from pm_mle.model.matching import read_variable
from pm_mle.model.observations import drawn
from pm_mle.model.parameters.transforms import default_steps
from pm_mle.model.problem import Problem
from pm_mle.model.summaries import outline

_MEAN_LINKS = {"log": LINKS["log"], "logodds": LINKS["logit"], "simplex": LINKS["logit"]}


@dataclass(frozen=True)
class OnRows:
    """Expressions with a value for each complete row of a table; none if no row is complete."""

    functions: list[Function]
    # The labels of all the table's rows, and which of them are complete.
    index: Any
    kept: Array
    unseen: list[Unseen] = field(default_factory=list)


class Expressions:
    """The parts of a model's observed variable, in the solver's coordinates."""

    def __init__(
        self,
        problem: Problem,
        *,
        with_effects: bool = False,
        with_groups: bool = True,
        name: str | None = None,
    ) -> None:
        """``with_effects`` takes latent variables, whose effects then follow the point.

        Without ``with_groups`` a table's groups are not read, and all its rows count as new.
        ``name`` picks one of several observed variables.
        """
        self._hierarchy, self._with_groups = problem.hierarchy, with_groups
        problem = problem.joint if with_effects and problem.hierarchy else problem
        problem.require_independent_rows()
        if name is None and len(problem.roles.observed) != 1:
            raise ModelError(
                "This needs a model with one observed variable, and this one has "
                f"{listing(problem.observations.responses) or 'none'}."
            )
        self._problem, self._own = problem, problem.observations
        self._rv = problem.roles.observed[0] if name is None else problem.roles.model[name]
        values = problem.observations.responses[self._rv.name]
        if name is not None:
            reading = problem.roles, problem.coordinates, problem.starts
            self._own = read_variable(*reading, self._rv, values)
        self._shape, self.match = values.shape, self._own.match
        self._count = pytensor.shared(np.int64(self._shape[0] if self._shape else 1))

    @cached_property
    def _variable(self) -> Any:
        """The variable before any censoring, with as many rows as the shared ``_count`` says."""
        variable = uncensored(drawn(self._problem.roles, self._problem.coordinates, self._rv))
        batch = self._shape[: len(self._shape) - getattr(variable.owner.op, "ndim_supp", 0)]
        try:
            return change_dist_size(variable, (self._count, *batch[1:])) if batch else variable
        except NotImplementedError:
            return variable

    @cached_property
    def family(self) -> Family:
        """The variable's family, or one that knows only its mean."""
        if (family := self._own.family) is not None:
            return family
        rv = uncensored(self._rv)
        links = (_MEAN_LINKS.get(step.name) for step in default_steps(rv))
        link = LINKS["log"] if distribution(rv)[0].name in COUNTS else next(links, None)
        return Expectation(np.zeros(0), link)

    @property
    def is_discrete(self) -> bool:
        return self.family.discrete or "float" not in uncensored(self._rv).dtype

    @property
    def link(self) -> Link | None:
        """The link on whose scale the intervals of means are symmetric."""
        return self.family.link

    @cached_property
    def predictors(self) -> list[TensorVariable]:
        """The graphs of all the family's predictors."""
        if functions := self._own.predictors:
            return [function.outputs[0] for function in functions]
        try:
            return [mean_of(self._variable)]
        except (NotImplementedError, UndefinedMomentException):
            raise ModelError(
                f"PyMC has no formula for the mean of {self._rv.name!r} "
                f"({display_name(self._rv)}). Pass a Deterministic to `derived` instead."
            ) from None

    @property
    def of_means(self) -> list[TensorVariable]:
        """The predictors that the means depend on."""
        return self.predictors[: self.family.mean_predictors]

    @property
    def levels(self) -> list[Hashable] | None:
        """For a response that is one of some levels, their names, or else their numbers."""
        recipe = self._problem.roles.recipe
        if not self.family.has_levels:
            return None
        return list(recipe.levels if recipe else range(self.family.locations))

    @property
    def f_is_the_mean(self) -> bool:
        """Whether a builder was given the identity link, where the family's own is another."""
        recipe, link = self._problem.roles.recipe, self.link
        if recipe is not None and recipe.link is None:
            raise ModelError(
                'scale="link" is not available for this family and link of Bambi\'s. Use '
                'scale="response".'
            )
        # A probability is matched with whichever link f was written with, which is its scale.
        if self.family.predicts_probabilities:
            return False
        return bool(recipe and link and recipe.link == "identity" != link.name)

    @property
    def trials(self) -> list[TensorVariable]:
        """The graph of the number of trials, if there is one."""
        match = self.match
        return [match.known["trials"]] if match and "trials" in match.known else []

    def quantile(self, level: float) -> TensorVariable:
        """PyMC's own graph of a quantile, for a variable that has no family."""
        try:
            with without_compiler():
                return pm.icdf(self._variable, pt.constant(level, dtype="float64"), warn_rvs=False)
        except (NotImplementedError, TypeError):
            raise ModelError(
                f"PyMC has no quantile function for {self._rv.name!r} ({display_name(self._rv)})."
            ) from None

    def on_rows(self, expressions: list[Any], table: Any = None) -> OnRows:
        """Expressions on a table's rows, or on those that were fitted."""
        problem = self._problem
        if table is None:
            known = {function.outputs[0]: function for function in self._own.predictors}
            functions = [
                known.get(e) or self._function(e, problem.data, self._shape) for e in expressions
            ]
            return OnRows(
                functions,
                _index_of(problem, self._rv.name, self._shape),
                np.ones(np.prod(self._shape, dtype=int), dtype=bool),
                self._placed(expressions, problem.data)[1] if not self._with_groups else [],
            )
        expressions, data, rows = self._bound(expressions, table)
        shape, unseen = (int(rows.kept.sum()), *self._shape[1:]), list[Unseen]()
        if shape[0]:
            data, unseen = self._placed(expressions, data)
        functions = [self._function(e, data, shape) for e in expressions if shape[0]]
        kept = np.repeat(rows.kept, np.prod(shape[1:], dtype=int))
        return OnRows(functions, _by_element(rows.index, shape), kept, unseen)

    def _placed(self, expressions: list[Any], data: Data) -> tuple[Data, list[Unseen]]:
        """The data with any new group in the place of a fitted one, and what is new."""
        if self._hierarchy is None:
            return data, []
        standardised = self._hierarchy.standardised
        data, unseen = unseen_groups(standardised, expressions, data)
        everything = Unseen(np.ones(1, bool), np.ones(len(standardised.effects.example), bool))
        return data, unseen if self._with_groups else [everything]

    def sampler(
        self, table: Any = None, changed: Callable[[list[Any]], list[Any]] = list
    ) -> tuple[Sampler, list[Unseen]]:
        """Draws of the observed variable for a table's complete rows, or for the fitted ones."""
        variables, data = changed([self._variable]), self._problem.data
        if table is not None:
            variables, data, _ = self._bound(variables, table)
        data, unseen = self._placed(variables, data)
        return Sampler(self._problem.coordinates.inputs, variables, data), unseen

    def _bound(self, expressions: list[Any], table: Any) -> tuple[list[Any], Data, Rows]:
        """Expressions made fit for other rows, and the data that go with them."""
        problem = self._problem
        roles, data = problem.roles, problem.data
        parts = outline(problem, list(map(self._unmasked, expressions)), self._count)
        if self._hierarchy is not None and not self._with_groups:
            changes = without_groups(
                self._hierarchy.standardised,
                parts.expressions,
                data,
                problem.row_counts,
                self._count,
            )
            parts = replace(parts, expressions=changes)
        read = reader(
            roles,
            data,
            parts.expressions,
            to_fit=False,
            fitted=problem.rows,
            counts=problem.row_counts,
        )
        rows = read(table)
        count = {self._count.container: np.array(rows.kept.sum())}
        return parts.filled(), {**with_rows(roles, data, rows), **parts.data, **count}, rows

    def _unmasked(self, expression: Any) -> Any:
        """Without PyMC's selection of the rows whose response is not missing."""
        if not self._problem.roles.imputed or (kept := kept_rows(self._problem)) is None:
            return expression
        nodes = (node for node in toposort([expression]) if isinstance(node.op, AdvancedSubtensor))
        picks = [
            node for node in nodes if np.array_equal(getattr(node.inputs[1], "data", ()), kept)
        ]
        copies = {node.outputs[0]: node.inputs[0] for node in picks}
        # The lengths change, so each node has to work out its types afresh.
        for node in toposort([expression]) if copies else ():
            if node.outputs[0] not in copies and any(source in copies for source in node.inputs):
                remade = node.op.make_node(*(copies.get(source, source) for source in node.inputs))
                copies |= dict(zip(node.outputs, remade.outputs, strict=True))
        return copies.get(expression, expression)

    def _function(self, expression: Any, data: Data, shape: tuple[int, ...]) -> Function:
        try:
            function = Function(self._problem.coordinates.inputs, [expression], data, [shape])
            np.broadcast_to(function.program.example_outputs[0], shape)
        except (ValueError, IndexError, AssertionError) as error:
            raise DataError(f"The model cannot be evaluated on these rows: {error}") from error
        return function


def kept_rows(problem: Problem) -> Array | None:
    """Which of the user's rows were fitted, if some may have been left out."""
    return kept_rows_of(problem.roles, problem.rows)


def fitted_index(problem: Problem, shapes: list[tuple[int, ...]] | None = None) -> Any:
    """Labels for the fitted observations, or for terms of other shapes."""
    responses = problem.observations.responses
    each = zip(responses, shapes or [v.shape for v in responses.values()], strict=True)
    indexes = [_index_of(problem, name, shape) for name, shape in each]
    if len(indexes) == 1:
        return indexes[0]
    pairs = [
        (name, label) for name, index in zip(responses, indexes, strict=True) for label in index
    ]
    return pd.MultiIndex.from_tuples(pairs)


def _index_of(problem: Problem, name: str, shape: tuple[int, ...]) -> Any:
    kept, model = kept_rows(problem), problem.roles.model
    length = len(kept) if kept is not None else shape[0] if shape else 1
    whole = name.removesuffix("_observed") if kept is not None else name
    dims = model.named_vars_to_dims.get(whole) or [None]
    labels = problem.rows.index if problem.rows else pd.Index(model.coords.get(dims[0]) or ())
    labels = labels if len(labels) == length else pd.RangeIndex(length)
    return _by_element(labels if kept is None or kept.all() else labels[kept], shape)


def _by_element(rows: Any, shape: tuple[int, ...]) -> Any:
    trailing = [range(length) for length in shape[1:]]
    return pd.MultiIndex.from_product([rows, *trailing]) if np.prod(shape[1:]) > 1 else rows
