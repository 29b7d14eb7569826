"""A builder's call as plain data, from which the model can be built again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from pm_mle.builders import bernoulli, gaussian, regression
from pm_mle.builders.origin import rebuilding
from pm_mle.core.errors import ModelError, listing
from pm_mle.core.recipe import Origin, Rows
from pm_mle.model.problem import Problem
from pm_mle.storage.priors import Prior, prior_of
from pm_mle.tables.table import Column

_BUILDERS: dict[str, Callable[..., pm.Model]] = {
    f.__name__: f for f in (gaussian, bernoulli, regression)
}


@dataclass(frozen=True)
class Formula:
    """A builder, its arguments and its table. Levels follow from the table."""

    builder: str
    arguments: dict[str, Any]
    columns: dict[str, Column]
    # As in Origin. Knots and centres may rest on rows that were left out, which are not saved.
    as_r: bool = False
    learnt: tuple[Any, ...] = ()

    def build(self) -> pm.Model:
        if self.builder not in _BUILDERS:
            raise ModelError(f"There is no builder named {self.builder!r}.")
        arguments = {name: _live(value) for name, value in self.arguments.items()}
        with rebuilding(Origin(self.as_r, _from_pairs(self.learnt))):
            return _BUILDERS[self.builder](data=self.columns, **arguments)


def formula_of(problem: Problem) -> Formula:
    """The call that made a problem's model. An Error says why there is none."""
    model, recipe = problem.roles.model, problem.roles.recipe
    if recipe is None or recipe.call is None:
        raise ModelError("Its model is written in Python, and a file holds no code.")
    if problem.rows is None:
        raise ModelError("pm.set_data had replaced its formula's columns.")
    if added := [name for name in model.named_vars if name not in recipe.variables]:
        raise ModelError(f"Its model has {listing(added)}, which the formula did not write.")
    recipe.require_listed_terms()
    arguments = {name: _plain(value, name) for name, value in recipe.call.arguments.items()}
    origin, columns = recipe.call.origin, used_columns(recipe.rows)
    return Formula(recipe.call.builder, arguments, columns, origin.as_r, _pairs(origin.learnt))


def used_columns(rows: Rows) -> dict[str, Column]:
    """The complete rows of the columns that a model reads, in the table's order, as ``.`` needs."""
    columns = rows.columns or rows.arrays
    return {name: columns[name] for name in rows.source.names if name in columns}


def _pairs(value: Any) -> Any:
    """Nested dicts as tuples of pairs, since JSON would turn poly's integer keys into text."""
    return tuple((k, _pairs(v)) for k, v in value.items()) if isinstance(value, dict) else value


def _from_pairs(value: Any) -> Any:
    return {k: _from_pairs(v) for k, v in value} if isinstance(value, tuple) else value


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(each, key) for key, each in value.items()}
    if isinstance(value, Variable):
        return prior_of(value, name)
    if isinstance(value, Real) and not isinstance(value, Integral):
        return float(value)
    if not isinstance(value, list | tuple | np.ndarray) and np.ndim(value):
        # Such as a Series, which would be kept as it prints.
        return np.asarray(value)
    return value.item() if isinstance(value, np.ndarray) and not value.ndim else value


def _live(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _live(each) for key, each in value.items()}
    return value.dist() if isinstance(value, Prior) else value
