"""Refuses a likelihood that is not a sum over rows, each of which needs no other."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Alloc, ARange
from pytensor.tensor.math import Sum
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.special import LogSoftmax, LogSumExp, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.analysis.rowwise import is_rowwise
from pm_mle.autodiff.program import evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.recipe import Rows
from pm_mle.families.patterns import inlined
from pm_mle.model.binding import with_rows
from pm_mle.model.densities import log_densities
from pm_mle.model.problem import Problem

# Gives a graph's value on the trial rows.
type _Evaluator = Callable[[Variable], Array]

# A prime, so that no other axis of a model is likely to be taken for its rows.
_ROWS = 1_013


def require_sum_over_rows(problem: Problem) -> None:
    """Raise unless the likelihood of any table is the sum of those of its parts."""
    roles, rows = problem.roles, problem.rows
    assert rows is not None
    if roles.recipe is not None:
        roles.recipe.require_rowwise(rows)
        if roles.recipe.coefficients is not None:
            return
    repeated = np.arange(_ROWS) % int(rows.kept.sum())
    arrays = {name: values[repeated] for name, values in rows.arrays.items()}
    data = with_rows(roles, problem.data, Rows(arrays, None, repeated >= 0))
    lengths = [k for k, v in data.items() if v is not problem.data.get(k) and not np.ndim(v)]
    terms, given = (
        [*roles.observed, *roles.likelihood_potentials],
        problem.coordinates.inputs.examples(),
    )

    def value(graph: Variable) -> Array:
        return evaluate([graph], data, given)[0]

    densities = log_densities(roles, problem.coordinates, problem.starts, terms)
    for term, density in zip(terms, densities, strict=True):
        while density.owner and isinstance(density.owner.op, Sum):
            (density,) = density.owner.inputs
        if not is_rowwise([_without_lengths(density, value)], data, _ROWS, lengths):
            raise ModelError(
                f"In {term.name!r}, a row's density may depend on other rows or on their number, "
                "as it does with x - x.mean(), a lag or a cumulative sum. Each partition of a Dask "
                "frame would then get another model. Compute such a term as a column first."
            )
        if value(density).shape[:1] != (_ROWS,):
            raise ModelError(
                f"{term.name!r} has no value for each row, so it would count once for each "
                "partition of a Dask frame. If it is a Potential, make it part of the prior with "
                'potentials=, and keep it with penalty="prior".'
            )


def _without_lengths(graph: Variable, value: _Evaluator) -> Variable:
    """A graph with the same dependence among rows, without harmless uses of their number."""
    copies: dict[Variable, Variable] = {}
    for node in toposort([graph]):
        inputs = [copies.get(source, source) for source in node.inputs]
        if (simpler := _simpler(node, inputs, value)) is not None:
            copies[node.outputs[0]] = simpler
        elif inputs != node.inputs:
            outputs = node.clone_with_new_inputs(inputs, strict=False).outputs
            copies.update(zip(node.outputs, outputs, strict=True))
    return copies.get(graph, graph)


def _simpler(node: Apply, inputs: list[Variable], value: _Evaluator) -> Variable | None:
    op, output = node.op, node.outputs[0]
    if isinstance(op, Alloc):
        # Broadcasting repeats a value, as adding zeros does.
        return inputs[0] + pt.constant(np.zeros(value(output).shape, output.dtype))
    if isinstance(op, LogSumExp | Softmax | LogSoftmax):
        # These mix the values that a sum along the same axes does.
        total = inputs[0].sum(axis=op.axis, keepdims=not isinstance(op, LogSumExp))
        return total if isinstance(op, LogSumExp) else inputs[0] - total
    if isinstance(op, OpFromGraph) and len(node.outputs) == 1:
        return _without_lengths(inlined(output), value)
    if (measured := _measured(node)) is not None and _ROWS in value(measured).shape:
        lengths = value(output)
        return None if _ROWS in lengths.ravel() else pt.constant(lengths)
    if isinstance(op, AdvancedSubtensor) and len(inputs) - 1 == inputs[0].ndim > 1:
        return _picked(node, inputs, value)
    return None


def _measured(node: Apply) -> Variable | None:
    """The array of whose shape an operation gives a part, if it does."""
    source = node.inputs[0].owner if isinstance(node.op, Subtensor) else None
    if source is not None and isinstance(source.op, Shape):
        plain = all(isinstance(index, Constant) for index in node.inputs[1:])
        return source.inputs[0] if plain else None
    return node.inputs[0] if isinstance(node.op, Shape_i) else None


def _picked(node: Apply, inputs: list[Variable], value: _Evaluator) -> TensorVariable | None:
    """For a categorical response, which picks from its own row of a table, or from the only one."""
    table, first, *others = inputs
    if not any(v.owner and isinstance(v.owner.op, ARange) for v in ancestors([first])):
        return None
    shape, places = value(node.inputs[0]).shape, value(node.inputs[1])
    if shape[0] not in (1, _ROWS) or not np.array_equal(places.ravel(), np.arange(shape[0])):
        return None
    rows = table.sum(axis=list(range(1, table.ndim)) if shape[0] == _ROWS else None)
    return pt.add(pt.shape_padright(rows, first.ndim - 1), *others).astype(node.outputs[0].dtype)
