"""Keeps the design of an affine predictor sparse where it looks coefficients up by level."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import pushforward
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor
from scipy import sparse

from pm_mle.autodiff.expressions import reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import evaluate, nothing, without_compiler
from pm_mle.autodiff.tangents import has_true_gradient
from pm_mle.likelihoods.factored import Factored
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
    if len(shape) != 1 or len(columns) < _LEAST_COLUMNS or len(columns) * shape[0] < _LEAST_CELLS:
        return None
    inputs, data = function.inputs, function.data
    plain = function.is_affine and has_true_gradient([output], inputs.variables)
    if not (plain and (lookups := _lookups(function))):
        return None
    rest = substitute([output], {lookup: nothing(shape) for lookup in lookups})
    linear = dense_predictor(Function(inputs, rest, data, [shape]))
    origin, offset = np.zeros_like(inputs.example), linear.offset
    at_origin = dict(zip(inputs.variables, inputs.split(origin), strict=True))
    matrix = sparse.csr_array((shape[0], len(columns)))
    for lookup in lookups:
        source, *indices = lookup.owner.inputs
        table = Function(inputs, [source], data)
        numbered = pt.arange(source.size).reshape(source.shape)
        with without_compiler():
            slope = pushforward(output, lookup, pt.ones_like(lookup))
        picks, weights = evaluate([lookup.owner.op(numbered, *indices), slope], data, at_origin)
        entries = sparse.csr_array(table.full_jacobian(origin)[:, columns])[picks]
        entries.data *= np.repeat(weights, np.diff(entries.indptr))
        matrix = entries + matrix if matrix.nnz else entries
        # This is NaN in any row whose weight is not finite, as it is for a dense design.
        if (shift := table(origin)[picks] * weights).any():
            offset = shift if offset is None else offset + shift
    design = Factored(linear.design, np.searchsorted(columns, linear.columns), matrix)
    return Linear(design, columns, offset)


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
