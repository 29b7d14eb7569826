"""The slopes of an elementwise function of a few numbers, by one pass back from its output.

Most curves are such functions. No step mixes the rows, so each row's slope in a number is the
product of the steps' derivatives on the way to it, summed over the ways. Forward mode repeats the
shared part of those products for every number, and here each is worked out once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import Subtensor

from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.performers import is_continuous, kind
from pm_mle.autodiff.program import Program, Step
from pm_mle.autodiff.tangents import partial_factors
from pm_mle.core.arrays import Array

# A product of a factor that differs between rows, or None, and one that does not. Keeping them
# apart spares a pass over the rows for each sign, constant or parameter on the way.
type Adjoint = tuple[Array | None, Any]
# An input's place, its slot, and the step's derivative in it if that is 1 or -1.
type Edge = tuple[int, int, float | None]


@dataclass(frozen=True)
class Adjoints:
    """The steps in reverse, and the coordinate that each of the slots before them copies."""

    program: Program
    plan: list[tuple[Step, list[Edge]]]
    leaves: dict[int, int]
    # By the coordinates that are wanted, the part of the plan that leads to them.
    _plans: dict[bytes, list[tuple[Step, list[Edge]]]]

    @classmethod
    def of(cls, program: Program, coordinates: Sequence[Array]) -> "Adjoints | None":
        """``coordinates`` has those of each input. None if the function is of another form."""
        copies, plan = dict(enumerate(coordinates)), []
        if len(program.outputs) > 1 or program.elastic:
            return None
        for step in program.steps:
            op, (first, *others), output = step.node.op, step.inputs, step.outputs[0]
            indexes = isinstance(op, DimShuffle | Subtensor) and program.varying.isdisjoint(others)
            if indexes and first in copies:
                copies[output] = step.run(copies[first], *(program.constants[s] for s in others))
                continue
            if isinstance(op, DimShuffle):
                if not set(program.shapes[output]) <= {1}:
                    return None
            # The branch of a switch that is not taken may be undefined, and would spoil the sum.
            elif isinstance(scalar_op(op), ps.Switch | ps.Second | None) or len(step.outputs) > 1:
                return None
            if len(program.shapes[output]) > 1 or kind(step.node.out) == "c":
                return None
            if is_continuous(step.node.out):
                plan.append((step, _edges(step, program)))
        read = {slot for _, edges in plan for _, slot, _ in edges}.union(program.outputs)
        if any(copies[slot].size != 1 for slot in read & copies.keys()):
            return None
        return cls(program, plan[::-1], {s: copies[s].item() for s in read & copies.keys()}, {})

    def _towards(self, coordinates: Array) -> list[tuple[Step, list[Edge]]]:
        if (key := coordinates.tobytes()) not in self._plans:
            wanted, plan = set(coordinates.tolist()), []
            reached = {slot for slot, own in self.leaves.items() if own in wanted}
            for step, edges in reversed(self.plan):
                if own := [edge for edge in edges if edge[1] in reached]:
                    reached.add(step.outputs[0])
                    plan.append((step, own))
            self._plans[key] = plan[::-1]
        return self._plans[key]

    def fill(self, slopes: Array, values: list[Any], coordinates: Array) -> bool:
        """Write the slopes by member, coordinate and row, and say whether none is NaN or inf."""
        shapes = self.program.shapes
        adjoints: dict[int, Adjoint] = {self.program.outputs[0]: (None, 1.0)}
        for step, edges in self._towards(coordinates):
            if (own := adjoints.pop(output := step.outputs[0], None)) is None:
                continue
            operands, result = [values[slot] for slot in step.inputs], values[output]
            for place, slot, sign in edges:
                by_row, common = own
                common = -common if sign == -1 else common
                for given in () if sign else partial_factors(step, operands, result, place, False):
                    factor = np.asarray(given, dtype=float)
                    if not shapes[output]:
                        common = common * factor.reshape(-1, 1)
                    elif factor.shape[-1:] in ((), (1,)):
                        common = common * factor
                    else:
                        by_row = factor if by_row is None else by_row * factor
                adjoints[slot] = _sum(adjoints.get(slot), (by_row, common))
        totals: dict[int, Adjoint] = {}
        for slot, own in adjoints.items():
            totals[self.leaves.get(slot, -1)] = _sum(totals.get(self.leaves.get(slot, -1)), own)
        for place, coordinate in enumerate(coordinates.tolist()):
            by_row, common = totals.get(coordinate, (None, 0.0))
            np.multiply(1.0 if by_row is None else by_row, common, out=slopes[:, place])
        return bool(slopes.max(initial=0) < np.inf)


def _edges(step: Step, program: Program) -> list[Edge]:
    op = scalar_op(step.node.op)
    copies = op is None or isinstance(op, ps.Add | ps.Identity | ps.Cast)
    signs = {ps.Sub: [1.0, -1.0], ps.Neg: [-1.0]}.get(type(op), [None] * len(step.inputs))
    return [
        (place, slot, 1.0 if copies else signs[place])
        for place, (slot, variable) in enumerate(zip(step.inputs, step.node.inputs, strict=True))
        if slot in program.varying and is_continuous(variable)
    ]


def _sum(one: Adjoint | None, other: Adjoint) -> Adjoint:
    if one is None:
        return other
    if one[0] is other[0]:
        return one[0], one[1] + other[1]
    return _product(*one) + _product(*other), 1.0


def _product(by_row: Array | None, common: Any) -> Any:
    if by_row is None:
        return common
    return by_row if isinstance(common, float) and common == 1 else by_row * common
