"""Structure proved from a program's operations, never guessed from its values."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Join, MakeVector
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Max, Min, Sum
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)

from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.performers import is_continuous, kind
from pm_mle.autodiff.program import REARRANGING, TRANSPARENT, Program, Step
from pm_mle.core.arrays import Array

# Scalar operations under which a product of factors stays a product of factors.
MULTIPLICATIVE = (ps.Mul, ps.TrueDiv, ps.Reciprocal, ps.Sqrt, ps.Sqr, ps.Abs, ps.Sign, ps.Cast)

_CONSTANT, _AFFINE, _CURVED = 0, 1, 2


def linear_inputs(node: Any) -> int:
    """In how many of its leading inputs a non-elementwise operation is jointly linear."""
    op = node.op
    if isinstance(op, (*REARRANGING, Sum)) or (isinstance(op, CumOp) and op.mode == "add"):
        return 1
    if isinstance(op, IncSubtensor | AdvancedIncSubtensor):
        return 2
    return len(node.inputs) if isinstance(op, Join | MakeVector) else 0


def only_copies(op: Any) -> bool:
    """Whether each output element is a copy of one input element."""
    return isinstance(op, (*REARRANGING, Join, MakeVector)) or getattr(
        op, "set_instead_of_inc", False
    )


def degree_after(node: Any, degrees: list[int]) -> int:
    """Whether a result is constant (0), affine (1) or curved (more), given that of each input."""
    op = scalar_op(node.op)
    if max(degrees) == _CONSTANT:
        return _CONSTANT
    if kind(node.outputs[0]) != "f":
        return _CURVED
    if isinstance(op, ps.Mul) or is_dot(node.op):
        return sum(degrees)
    if isinstance(op, ps.Second):
        return degrees[1]
    if isinstance(op, ps.Switch):
        return max(degrees) if degrees[0] == _CONSTANT else _CURVED
    if isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Identity | ps.Cast):
        return max(degrees)
    linear = 1 if isinstance(op, ps.TrueDiv) else linear_inputs(node)
    return _CURVED if any(degrees[linear:]) else max(degrees)


def curved_variables(nodes: Iterable[Apply], moving: set[Variable], curved: set[Variable]) -> None:
    """Add to ``curved`` the outputs of some nodes, in their order, that move but are not affine."""
    for node in nodes:
        degrees = [(source in moving) + (source in curved) for source in node.inputs] or [0]
        degree = degrees[0] if isinstance(node.op, TRANSPARENT) else degree_after(node, degrees)
        if degree >= _CURVED:
            curved.update(node.outputs)


def is_affine(program: Program, inputs: Iterable[int]) -> bool:
    """Whether the outputs are affine in these inputs together, with the others held."""
    degree = dict.fromkeys(inputs, _AFFINE)
    for step in program.steps:
        found = degree_after(step.node, [degree.get(slot, _CONSTANT) for slot in step.inputs])
        degree.update(dict.fromkeys(step.outputs, min(found, _CURVED)))
    return all(degree.get(slot, _CONSTANT) < _CURVED for slot in program.outputs)


def is_scalar_multiple(program: Program) -> bool:
    """Whether the output is a constant array times one number that depends on the inputs."""
    proved: set[int] = set()

    def separable(slot: int) -> bool:
        return slot in proved or slot not in program.varying or math.prod(program.shapes[slot]) == 1

    for node, _, inputs, outputs in program.steps:
        op = scalar_op(node.op)
        rest_constant = program.varying.isdisjoint(inputs[1:])
        uniform_power = isinstance(op, ps.Pow) and math.prod(program.shapes[inputs[1]]) == 1
        if isinstance(op, MULTIPLICATIVE):
            holds = is_continuous(node.out) and all(map(separable, inputs))
        elif isinstance(op, ps.Second):
            holds = separable(inputs[1])
        else:
            keeps = uniform_power or isinstance(node.op, REARRANGING)
            holds = keeps and rest_constant and separable(inputs[0])
        if holds:
            proved.update(outputs)
    return separable(program.outputs[0])


def has_corners(program: Program) -> bool:
    """Whether the inputs choose, row by row, between pieces that have different slopes."""
    for node, _, inputs, _ in program.steps:
        op = scalar_op(node.op)
        by_row = math.prod(program.shapes[inputs[0]]) > 1
        chosen = isinstance(op, ps.Switch) and inputs[0] in program.varying and by_row
        folded = isinstance(op, ps.Abs | ps.Sign | ps.LogicalComparison) and by_row
        if (
            chosen
            or folded
            or isinstance(op, ps.Maximum | ps.Minimum | ps.Clip)
            or isinstance(node.op, Max | Min)
        ):
            return True
    return False


def sources(step: Step, operands: list[Any]) -> list[Array]:
    """For a copying step, the origin of each output element among its inputs laid end to end."""
    count, first = linear_inputs(step.node), 0
    numbered = []
    for operand in operands[:count]:
        size = np.size(operand)
        numbered.append(np.arange(first, first + size, dtype=float).reshape(np.shape(operand)))
        first += size
    result = step.run(*numbered, *operands[count:])
    return [
        np.asarray(part).real.astype(np.intp)
        for part in (result if len(step.outputs) > 1 else [result])
    ]


def used_elements(program: Program, slot: int) -> Array:
    """The flat positions in an input that can reach the outputs."""
    shape = program.shapes[slot]
    used = np.full(math.prod(shape), slot in program.outputs)
    for step in program.steps:
        if slot in step.inputs:
            picks = isinstance(step.node.op, Subtensor | AdvancedSubtensor)
            if not (picks and program.varying.isdisjoint(step.inputs[1:])):
                return np.arange(len(used))
            indices = [program.constants[index] for index in step.inputs[1:]]
            used[sources(step, [np.empty(shape), *indices])[0]] = True
    return np.flatnonzero(used)
