"""The Jacobian of an affine function as a sparse matrix, with no pass for each coordinate."""

import math
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse

from pm_mle.autodiff.analysis.structure import linear_inputs, only_copies, sources
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import TRANSPARENT, Step
from pm_mle.core.arrays import numbered


def sparse_jacobian(function: Function) -> Any:
    """Of an affine function with one output, the derivatives in every coordinate, in CSR format."""
    program, inputs = function.program, function.inputs
    origin = np.zeros_like(inputs.example)
    values = program.run([*inputs.split(origin), *inputs.extras.values()])
    identity = sparse.eye_array(len(origin), format="csr")
    slopes = {slot: identity[span] for slot, span in enumerate(inputs.spans)}
    for step in program.steps:
        if not slopes.keys().isdisjoint(step.inputs):
            operands = [values[slot] for slot in step.inputs]
            found = _after(step, operands, [slopes.get(slot) for slot in step.inputs], len(origin))
            if found is None:
                return sparse.csr_array(function.full_jacobian(origin))
            slopes[step.outputs[0]] = found
    (output,) = program.outputs
    return slopes.get(output, sparse.csr_array((math.prod(program.shapes[output]), len(origin))))


def _after(step: Step, operands: list[Any], slopes: list[Any], size: int) -> Any:
    """The Jacobian of a step's result from those of its operands; None if it mixes elements."""
    op = step.node.op
    if isinstance(op, TRANSPARENT):
        return slopes[0]
    if only_copies(op) and len(step.outputs) == 1:
        copied = [
            sparse.csr_array((np.size(operand), size)) if own is None else own
            for operand, own in zip(operands[: linear_inputs(step.node)], slopes, strict=False)
        ]
        return sparse.vstack(copied, format="csr")[sources(step, operands)[0].ravel()]
    if not isinstance(op, Elemwise) or len(step.outputs) > 1:
        return None
    # An affine step's slope in an operand is the change as that goes from zero to one.
    # The constant in a sum would only cost that change its digits.
    adds = isinstance(op.scalar_op, ps.Add | ps.Sub)
    pairs = zip(operands, slopes, strict=True)
    zeros = [value if own is None and not adds else np.zeros_like(value) for value, own in pairs]
    base = np.asarray(step.run(*zeros))
    total = sparse.csr_array((base.size, size))
    for place, own in enumerate(slopes):
        if own is not None:
            slope = step.run(*zeros[:place], np.ones_like(zeros[place]), *zeros[place + 1 :]) - base
            spread = own[numbered(np.shape(operands[place]), base.shape).ravel()]
            total = total + sparse.diags_array(np.ravel(slope)) @ spread
    return total
