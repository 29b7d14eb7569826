"""The mean of a model's observed variable as a function of the point, on its own or other rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from pm_mle.core.arrays import Array
from pm_mle.core.errors import DataError, ModelError, listing
from pm_mle.graph.binding import bind, row_counts
from pm_mle.graph.expressions import distribution_name, reached, substitute
from pm_mle.graph.functions import Function
from pm_mle.graph.observations import drawn
from pm_mle.graph.problem import Problem
from pm_mle.graph.program import Data, evaluate


@dataclass(frozen=True)
class Predictor:
    """A regression's predictor before its link, or the mean of any other distribution."""

    # None if no row is complete.
    function: Function | None
    # The labels of the table's rows, and which of them the function's values belong to.
    index: Any
    kept: Array


def predictor(problem: Problem, table: Any = None) -> Predictor:
    """The predictor on a table's rows, or on those that were fitted."""
    observations, roles = problem.observations, problem.roles
    if len(roles.observed) != 1:
        raise ModelError(
            "Prediction needs one observed variable, and this model has "
            f"{listing(observations.responses) or 'none'}."
        )
    (fitted,) = observations.responses.values()
    if table is None and observations.regression is not None:
        function = observations.functions[0]
    else:
        expression = (
            observations.functions[0].outputs[0] if observations.regression else _mean(problem)
        )
        if table is not None:
            return _on_other_rows(problem, expression, table, fitted.shape)
        function = Function(problem.coordinates.inputs, [expression], problem.data)
        function.shapes = [np.broadcast_shapes(function.shapes[0], fitted.shape)]
    rows = (
        problem.rows.index[problem.rows.kept] if problem.rows else _own_index(problem, fitted.shape)
    )
    return Predictor(function, _by_element(rows, fitted.shape), np.ones(fitted.size, dtype=bool))


def _own_index(problem: Problem, shape: tuple[int, ...]) -> Any:
    model, (rv,) = problem.roles.model, problem.roles.observed
    if problem.roles.imputed and len(shape) == 1:
        picks = (s.owner for s in ancestors([model[rv.name.removesuffix("_observed")]]) if s.owner)
        for node in picks:
            if rv in node.inputs[1:2]:
                return pd.Index(np.flatnonzero(evaluate([node.inputs[2]])[0]))
    dims = model.named_vars_to_dims.get(rv.name) or [None]
    labels = model.coords.get(dims[0]) or ()
    length = shape[0] if shape else 1
    return pd.Index(labels) if len(labels) == length else pd.RangeIndex(length)


def _by_element(rows: Any, shape: tuple[int, ...]) -> Any:
    trailing = [range(length) for length in shape[1:]]
    return pd.MultiIndex.from_product([rows, *trailing]) if np.prod(shape[1:]) > 1 else rows


def _mean(problem: Problem) -> Any:
    (rv,) = problem.roles.observed
    variable = drawn(problem.roles, problem.coordinates, rv)
    node = variable.owner
    if isinstance(node.op, RandomVariable):
        # Without its size, which is that of the fitted rows.
        variable = node.op.make_node(node.inputs[0], None, *node.op.dist_params(node)).outputs[1]
    try:
        return mean(variable)
    except (NotImplementedError, UndefinedMomentException):
        raise ModelError(
            f"PyMC has no formula for the mean of {rv.name!r} ({distribution_name(rv)}), so there "
            "is no point prediction."
        ) from None


def _on_other_rows(
    problem: Problem, expression: Any, table: Any, shape: tuple[int, ...]
) -> Predictor:
    data, rows = bind(problem.roles, problem.data, table, [expression], to_fit=False)
    index, kept = (
        _by_element(rows.index, shape),
        np.repeat(rows.kept, np.prod(shape[1:], dtype=int)),
    )
    if not kept.any():
        return Predictor(None, index, kept)
    if problem.roles.recipe is None:
        expression = _with_fitted_summaries(problem, expression, problem.data)
    wanted = (int(rows.kept.sum()), *shape[1:])
    try:
        function = Function(problem.coordinates.inputs, [expression], data)
        function.shapes = [np.broadcast_shapes(function.shapes[0], wanted)]
    except (ValueError, IndexError, AssertionError) as error:
        raise DataError(f"The model cannot be evaluated on the new data: {error}") from error
    if function.shapes != [wanted]:
        raise DataError(f"The model gives shape {function.shapes[0]} for {wanted[0]} new row(s).")
    return Predictor(function, index, kept)


def _with_fitted_summaries(problem: Problem, expression: Any, data: Data) -> Any:
    """Keep summaries of the rows, such as the mean in ``x - x.mean()``, at their fitted values."""
    inputs, counts = problem.coordinates.inputs.variables, row_counts(problem.roles, data)
    frozen, todo = {}, [expression]
    seen = set()
    while todo:
        variable = todo.pop()
        if (
            variable in seen
            or variable.owner is None
            or isinstance(variable.owner.op, Shape | Shape_i)
        ):
            continue
        seen.add(variable)
        if getattr(variable.type, "dtype", "").startswith("float") and not reached(
            [variable], inputs
        ):
            (value,) = evaluate([variable], data)
            if counts.isdisjoint(value.shape):
                frozen[variable] = pt.constant(value)
                continue
        todo.extend(variable.owner.inputs)
    return substitute([expression], frozen)[0]
