"""Proves that each row of some graphs depends on its own row of the data and on no other."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile import SharedVariable
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import All
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.program import Data, Program, leaf_key, leaf_value
from pm_mle.core.arrays import Array

# In the place of an axis: a check that holds for all rows if it holds for each part of them.
_CHECK = -1


def row_leaves(graphs: Sequence[Any], data: Data, rows: int) -> dict[Any, Array]:
    """The constants and data that have an axis of so many rows."""
    leaves = (v for v in graph_inputs(graphs) if isinstance(v, Constant | SharedVariable))
    values = {leaf: leaf_value(leaf, data) for leaf in leaves}
    return {leaf: value for leaf, value in values.items() if rows in getattr(value, "shape", ())}


def with_some_rows(data: Data, leaves: dict[Any, Array], rows: int, some: Array | slice) -> Data:
    """The data with only some rows of each of `row_leaves`."""
    return {
        **data,
        **{
            leaf_key(leaf): value[(slice(None),) * value.shape.index(rows) + (some,)]
            for leaf, value in leaves.items()
        },
    }


def is_rowwise(graphs: Sequence[Any], data: Data, rows: int, lengths: Collection[Any] = ()) -> bool:
    """Whether the graphs, on any part of the rows, give that part of their values.

    ``lengths`` are the containers that hold the number of rows, which may then not be used.
    """
    leaves = row_leaves(graphs, data, rows)
    axes = {leaf: value.shape.index(rows) for leaf, value in leaves.items()}
    sources = list(graph_inputs(graphs))
    if (
        any(value.shape.count(rows) > 1 for value in leaves.values())
        or any(v not in leaves and rows in getattr(v.type, "shape", ()) for v in sources)
        or any(getattr(v, "container", None) in lengths for v in _used_values(graphs))
    ):
        return False
    for node in toposort(graphs):
        incoming = [axes.get(source) for source in node.inputs]
        if isinstance(node.op, CheckParameterValue) and incoming[0] is None:
            continue
        if any(axis is not None for axis in _valued(node, incoming)):
            if (axis := axis_after(node, incoming)) is None:
                return False
            axes.update(dict.fromkeys(node.outputs, axis))
    return all(axes.get(graph, 0) == 0 for graph in graphs)


def _valued(node: Any, inputs: list[Any]) -> list[Any]:
    """The inputs whose values matter, unlike those of a stated shape."""
    return inputs[:1] if isinstance(node.op, SpecifyShape) else inputs


def _used_values(graphs: Sequence[Any]) -> set[Any]:
    used = set(graphs)
    for node in reversed(list(toposort(graphs))):
        if not used.isdisjoint(node.outputs):
            used.update(_valued(node, node.inputs))
    return used


def axis_after(node: Any, incoming: list[int | None]) -> int | None:
    """The axis along which an operation's output has the rows; None if it mixes them."""
    op, first = node.op, incoming[0]
    axes = {axis for axis in _valued(node, incoming) if axis is not None}
    if isinstance(op, CheckParameterValue):
        return first if first != _CHECK else None
    if _CHECK in axes:
        joins = isinstance(op, All | MakeVector | ScalarFromTensor | DimShuffle)
        return _CHECK if joins or isinstance(scalar_op(op), ps.AND) else None
    if isinstance(op, TypeCastingOp | SpecifyShape):
        return first
    if isinstance(op, Elemwise | Join):
        axis = axes.pop()
        alike = all(
            own is not None or (isinstance(op, Elemwise) and source.type.broadcastable[axis])
            for source, own in zip(node.inputs, incoming, strict=True)
        )
        return axis if alike and not axes and getattr(op, "axis", None) != axis else None
    if isinstance(op, DimShuffle):
        return int(op.new_order.index(first)) if first in op.new_order else None
    if is_dot(op):
        last = node.outputs[0].type.ndim - 1
        return axes.pop() if incoming in ([last - 1, None], [None, last]) else None
    if isinstance(op, CAReduce) and first is not None:
        if op.axis is None or first in op.axis:
            return _CHECK if isinstance(op, All) else None
        return first - sum(axis < first for axis in op.axis)
    if isinstance(op, Subtensor) and first == 0 and axes == {0}:
        return 0 if op.idx_list[0] == slice(None) else None
    if isinstance(op, AdvancedSubtensor) and first is None and axes == {0}:
        return _after_gather(node, incoming)
    return None


def _after_gather(node: Any, incoming: list[int | None]) -> int | None:
    """For ``table[index]``, where each row looks up its own entry."""
    indices = list(zip(node.inputs[1:], incoming[1:], strict=True))
    places = np.flatnonzero([isinstance(place, int) for place in node.op.idx_list])
    plain = all(
        source.type.dtype != "bool" and source.type.ndim == (axis is not None)
        for source, axis in indices
        if hasattr(source.type, "ndim")
    )
    return int(places[0]) if plain and (np.diff(places) == 1).all() else None


def row_axes(program: Program, shape: tuple[int, ...]) -> dict[int, int] | None:
    """The axis of the rows in each slot that has one; None if some step mixes the rows."""
    if len(shape) != 1:
        return None
    (rows,), shapes = shape, program.shapes
    axes = {s: shapes[s].index(rows) for s in program.needed - program.varying if rows in shapes[s]}
    for step in program.steps:
        if not axes.keys().isdisjoint(step.inputs):
            if (axis := axis_after(step.node, [*map(axes.get, step.inputs)])) is None or axis < 0:
                return None
            axes.update(dict.fromkeys(step.outputs, axis))
    counts = ((shapes[slot].count(rows), slot in axes) for slot in program.needed)
    return axes if all(count == known for count, known in counts) else None
