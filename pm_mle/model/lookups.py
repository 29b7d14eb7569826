"""Keeps the design of an affine predictor sparse where it looks coefficients up by level."""

import math
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import pushforward
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import sparse

from pm_mle.autodiff.expressions import reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import evaluate, nothing, without_compiler
from pm_mle.autodiff.sparse_jacobian import sparse_jacobian
from pm_mle.autodiff.tangents import has_true_gradient
from pm_mle.core.arrays import Array
from pm_mle.core.structured import axes
from pm_mle.likelihoods.factored import Factored, Lookup
from pm_mle.likelihoods.predictors import Linear

# A smaller design is as fast dense, and can then be factorised by QR, which keeps more digits.
_LEAST_COLUMNS, _LEAST_CELLS = 64, 1_000_000


def dense_predictor(function: Function) -> Linear:
    """An affine function as a design matrix and an offset."""
    design, offset = function.affine_parts()
    return Linear(design, function.columns, offset)


def sparse_predictor(function: Function) -> Linear | None:
    """The predictor with a sparse design; None if it is small, curved, or has no lookups."""
    (output,), (shape,), columns = function.outputs, function.shapes, function.columns
    if len(shape) != 1 or len(columns) < _LEAST_COLUMNS or _cells(function) < _LEAST_CELLS:
        return None
    inputs, data = function.inputs, function.data
    plain = function.is_affine and has_true_gradient([output], inputs.variables)
    if not (plain and (lookups := _lookups(function))):
        return None
    rest = substitute([output], {lookup: nothing(shape) for lookup in lookups})
    linear = _narrow_predictor(Function(inputs, rest, data, [shape]))
    found, offset = list[Lookup](), linear.offset
    for lookup in lookups:
        own, shift = _read(function, lookup)
        found.append(own)
        offset = offset if shift is None else shift if offset is None else offset + shift
    places = np.searchsorted(columns, linear.columns)
    return Linear(Factored(linear.design, places, tuple(found), len(columns)), columns, offset)


def _read(function: Function, lookup: Any) -> tuple[Lookup, Array | None]:
    """One lookup's part of the design, and of the offset if it has one."""
    (output,), inputs, data = function.outputs, function.inputs, function.data
    (source, *indices), origin = lookup.owner.inputs, np.zeros_like(inputs.example)
    at_origin = dict(zip(inputs.variables, inputs.split(origin), strict=True))
    table = Function(inputs, [source], data)
    numbered = pt.arange(source.size, dtype="int32").reshape(source.shape)
    with without_compiler():
        slope = pushforward(output, lookup, pt.ones_like(lookup))
    # One at a time, since each holds a few numbers for every row.
    (picks,) = evaluate([lookup.owner.op(numbered, *indices)], data, at_origin)
    (weights,) = evaluate([slope], data, at_origin)
    constants, shift = table(origin), None
    # This is NaN in any row whose weight is not finite, as it is for a dense design.
    if constants.any() or not np.isfinite(weights.sum()):
        shift = constants[picks] * weights
    return _lookup(picks, weights, sparse_jacobian(table)[:, function.columns]), shift


def _narrow_predictor(function: Function) -> Linear:
    """As `dense_predictor`, without the coordinates that it only seems to use.

    A few elements that are picked from a rearranged vector seem to use the whole of it.
    """
    if len(function.columns) < _LEAST_COLUMNS:
        return dense_predictor(function)
    inputs, origin = function.inputs, np.zeros_like(function.inputs.example)
    picks = [
        node.outputs[0]
        for node in toposort(function.outputs)
        if isinstance(node.op, Subtensor | AdvancedSubtensor)
        and reached(node.inputs[:1], inputs.variables)
    ]
    tables = (Function(inputs, [each], function.data) for each in picks)
    few = [each for each in tables if math.prod(each.shapes[0]) < len(function.columns) / 2]
    stops = [each.outputs[0] for each in few]
    met = set(ancestors(function.outputs, blockers=stops))
    used = [sparse_jacobian(each).indices for each in few if each.outputs[0] in met]
    for variable, span in zip(inputs.variables, inputs.spans, strict=True):
        used.append(np.arange(span.start, span.stop if variable in met else span.start))
    columns = np.intersect1d(np.concatenate(used), function.columns)
    if not 0 < len(columns) < len(function.columns):
        return dense_predictor(function)
    design = function.jacobian(origin, np.asarray(axes(columns, len(origin))))
    offset = function(origin)
    return Linear(np.asfortranarray(design), columns, offset if offset.any() else None)


def _cells(function: Function) -> int:
    """The numbers in a dense Jacobian, or in the unit vectors that it is made from if more."""
    return len(function.columns) * max(function.shapes[0][0], len(function.columns))


def design_of(function: Function, point: Array) -> Factored:
    """Each row's gradient in all the coordinates, kept sparse where it can be."""
    linear = sparse_predictor(function) if isinstance(function, Function) else None
    design = function.jacobian(point) if linear is None else linear.design
    return Factored.of(design).widened(function.columns, len(point))


def _lookup(picks: Array, weights: Array, table: Any) -> Lookup:
    """A lookup with no more of a table than its rows use, and no values if they are 0 or 1."""
    low, high = int(picks.min()), int(picks.max())
    levels, table = np.subtract(picks, low, dtype=np.int32), table[low : high + 1]
    others = np.flatnonzero(weights != 1)
    if weights[others].any():
        return Lookup(levels, weights, table)
    if len(others):
        # The rows of a reference level get a level of their own, whose row of the table is zero.
        levels[others] = table.shape[0]
        table = sparse.vstack([table, sparse.csr_array((1, table.shape[1]))], format="csr")
    return Lookup(levels, None, table)


def _lookups(function: Function) -> list[Any]:
    """Values by row that are picked from a smaller table, and then only scaled and added."""
    (output,), ((rows,),) = function.outputs, function.shapes
    nodes, elementwise = list(toposort([output])), {output}
    mixed: set[Any] = set()
    for node in reversed(nodes):
        plain = isinstance(node.op, Elemwise | SpecifyShape | TypeCastingOp)
        keeps = plain and node.outputs[0] in elementwise and node.outputs[0] not in mixed
        (elementwise if keeps else mixed).update(node.inputs)
    candidates = [
        node.outputs[0]
        for node in nodes
        if isinstance(node.op, AdvancedSubtensor)
        and node.outputs[0] in elementwise - mixed
        and reached(node.inputs[:1], function.inputs.variables)
    ]
    graphs = [each for lookup in candidates for each in (lookup, lookup.owner.inputs[0])]
    shapes = Function(function.inputs, graphs, function.data).shapes
    return [
        lookup
        for lookup, own, source in zip(candidates, shapes[::2], shapes[1::2], strict=True)
        if own == (rows,) and np.prod(source) <= 2 * len(function.inputs.example)
    ]
