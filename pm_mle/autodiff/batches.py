"""Runs a program at many points at once. Every value that varies gains a leading axis."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.scalar import Pow
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import AdvancedSubtensor

from pm_mle.autodiff.analysis.structure import linear_inputs, only_copies, sources
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import (
    is_dot,
    reduced,
    reduction,
    scalar_op,
    sets_part,
    shuffler,
    with_part,
)
from pm_mle.autodiff.matrices import matrix_op
from pm_mle.autodiff.performers import Kernel
from pm_mle.autodiff.program import Program, Step
from pm_mle.autodiff.stepping import Stepper, step_through, unfilled
from pm_mle.core.arrays import Array, broadcast, in_threads

# The most numbers in one intermediate value, so that a batch stays in the cache.
_BATCH_CELLS = 60_000


def has_loops(program: Program) -> bool:
    """Whether it holds a series, or a loop that was not opened, which PyTensor runs in Python."""
    ops = (step.node.op for step in program.steps)
    return any(isinstance(op, Scan) or isinstance(scalar_op(op), ScalarLoop) for op in ops)


def batch_size(program: Program) -> int:
    """How many points to run at once."""
    largest = max((math.prod(program.shapes[slot]) for slot in program.varying), default=1)
    return 1 if program.elastic else max(int(_BATCH_CELLS // max(largest, 1)), 1)


def run_many(program: Program, inputs: Sequence[Array]) -> list[Array]:
    """The outputs for each point, from inputs with a leading axis over points."""
    count, size = len(inputs[0]), batch_size(program)
    outputs = [
        np.empty((count, *np.shape(example)), np.asarray(example).dtype)
        for example in program.example_outputs
    ]

    def fill(points: slice) -> None:
        found = _run(program, [values[points] for values in inputs])
        for output, values in zip(outputs, found, strict=True):
            output[points] = values

    in_threads(fill, [slice(first, first + size) for first in range(0, count, size)])
    return outputs


def at_points(function: Function, points: Array) -> list[Array]:
    """A function's outputs at each row of ``points``, before they are broadcast to its shapes."""
    inputs, count = function.inputs, len(points)
    pairs = zip(inputs.spans, inputs.shapes, strict=True)
    extras = (np.broadcast_to(value, (count, *value.shape)) for value in inputs.extras.values())
    return run_many(
        function.program,
        [*(points[:, span].reshape(count, *shape) for span, shape in pairs), *extras],
    )


def at_rows(function: Function, points: Array) -> Array:
    """A function's one output, flattened, at each row of ``points``."""
    (values,), (shape,) = at_points(function, points), function.shapes
    values = values.reshape(len(points), *[1] * (len(shape) + 1 - values.ndim), *values.shape[1:])
    return np.broadcast_to(values, (len(points), *shape)).reshape(len(points), -1)


def _run(program: Program, inputs: list[Array]) -> list[Any]:
    if len(inputs[0]) == 1:
        return program(*(values[0, ...] for values in inputs))
    values = [*inputs, *program.constants[len(inputs) :]]
    for step in program.steps:
        batched = [slot in program.varying for slot in step.inputs]
        result = batch_kernel(step, batched)(*(values[slot] for slot in step.inputs))
        for slot, value in zip(
            step.outputs, result if len(step.outputs) > 1 else [result], strict=True
        ):
            values[slot] = value
    return [values[slot] for slot in program.outputs]


def batch_kernel(step: Step, batched: list[bool]) -> Kernel:
    """A step's function, where the operands that are ``batched`` have a leading axis."""
    op, scalar = step.node.op, scalar_op(step.node.op)
    if isinstance(scalar, Pow) and batched == [False, True]:
        return partial(_powers, step.run)
    # Operands have equal numbers of axes, so constants broadcast from the right.
    if scalar is not None and not isinstance(scalar, ScalarLoop):
        return step.run
    if isinstance(step.run, Stepper) and not step.run.compiles:
        return partial(_step_together, step.run, batched)
    if matrix_op(step.node) is not None:
        return step.run
    if isinstance(op, DimShuffle):
        return shuffler(op, 1)
    return partial(_apply, step, batched)


def _step_together(stepper: Stepper, batched: list[bool], *operands: Any) -> Any:
    """A recursion in which each step is taken for all the points at once."""
    op, body = stepper.op, stepper.body
    count = max(len(value) for value, many in zip(operands, batched, strict=True) if many)
    steps, firsts, others = op.parts(
        [
            value if many or not place else broadcast(value, (count, *value.shape))
            for place, (value, many) in enumerate(zip(operands, batched, strict=True))
        ]
    )
    calls = [
        (batch_kernel(step, [s in body.varying for s in step.inputs]), step.inputs, step.outputs)
        for step in body.steps
    ]
    # The axis of the steps comes before that of the points.
    histories = unfilled([first.swapaxes(0, 1) for first in firsts], int(steps))
    given = [v.swapaxes(0, 1) if k < op.sequences else v for k, v in enumerate(others)]
    found = [each.swapaxes(0, 1) for each in step_through(op, body, calls, histories, given)]
    return found if len(found) > 1 else found[0]


def _powers(general: Kernel, base: Array, power: Array) -> Any:
    """NumPy has no vector kernel for one base, as in 10^x, and its exp is five times faster."""
    if base.size == 1 and power.dtype == float and np.isrealobj(base) and 1 < base.item() < np.inf:
        return np.exp(scaled := power * math.log(base.item()), out=scaled)
    return general(base, power)


def _apply(step: Step, batched: list[bool], *given: Any) -> Any:
    operands = list(given)
    op, pairs = step.node.op, list(zip(operands, batched, strict=True))
    count = max(len(value) for value, many in pairs if many)
    if is_dot(op):
        left, right = operands
        if not batched[0] and left.ndim == 2 and right.shape[-1] == 1:
            return (right[..., 0] @ left.T)[..., None]
        return left @ right
    if (function := reduction(step.node)) is not None:
        axes = range(operands[0].ndim - 1) if op.axis is None else op.axis
        return reduced(function, tuple(axis + 1 for axis in axes), operands[0])
    wide = [v if many else np.broadcast_to(v, (count, *np.shape(v))) for v, many in pairs]
    if isinstance(op, CheckParameterValue):
        holds = np.all([each.reshape(count, -1).all(axis=1) for each in wide[1:]], axis=0)
        return np.where(holds, wide[0].T, -np.inf).T
    if sets_part(step.node) and not any(batched[2:]):
        return with_part(step.node, 1, *wide[:2], *operands[2:])
    if isinstance(op, AdvancedSubtensor) and batched == [True, True] and operands[0].ndim == 2:
        # Each point looks up its own values, for rows of its own.
        return np.take_along_axis(operands[0], operands[1], axis=1)
    copied = linear_inputs(step.node) if only_copies(op) else 0
    if copied and not any(batched[copied:]):
        flat = np.hstack([each.reshape(count, -1) for each in wide[:copied]])
        origins = sources(step, [each[0] for each in wide[:copied]] + operands[copied:])
        gathered = [flat.take(origin, axis=1) for origin in origins]
        return gathered if len(gathered) > 1 else gathered[0]
    results = [
        step.run(*(value[index, ...] if many else value for value, many in pairs))
        for index in range(count)
    ]
    if len(step.outputs) > 1:
        return [np.array(part) for part in zip(*results, strict=True)]
    return np.array(results)
