"""A function and its derivatives at a batch of points, each of which may have rows of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pm_mle.autodiff.adjoints import Adjoints
from pm_mle.autodiff.analysis.structure import linear_inputs
from pm_mle.autodiff.batches import batch_kernel, has_loops
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import is_dot
from pm_mle.autodiff.performers import Kernel
from pm_mle.autodiff.program import Program, Step
from pm_mle.autodiff.tangents import Differentiator, Operands, Rule, Tangents
from pm_mle.core.arrays import Array, broadcast


def is_batchable(function: Function) -> bool:
    """Whether each step has a derivative that takes a batch axis."""
    if function.adjoints is not None:
        return True
    program = function.program

    def known(step: Step) -> bool:
        op, count = step.node.op, linear_inputs(step.node)
        linear = count and program.varying.isdisjoint(step.inputs[count:])
        plain = isinstance(op, Elemwise | DimShuffle | CheckAndRaise) or is_dot(op)
        return len(step.outputs) == 1 and bool(plain or linear)

    unusual = program.elastic or function.inputs.extras or has_loops(program)
    return not unusual and all(map(known, program.steps))


class _Differentiator(Differentiator):
    """Each group is one coordinate, so its tangents need only the batch's own leading axis."""

    def __init__(self, program: Program, batched: set[int]) -> None:
        super().__init__(program)
        self._batched = batched

    @cached_property
    def kernels(self) -> list[tuple[Step, Kernel]]:
        """Each step with the function that runs it on a batch."""
        return [
            (step, batch_kernel(step, [slot in self._batched for slot in step.inputs]))
            for step in self.program.steps
        ]

    def _rule(self, step: Step, values: list[Any], absorbing: bool) -> Rule:
        if isinstance(step.node.op, Elemwise):
            return super()._rule(step, values, absorbing)
        operands, count = [values[slot] for slot in step.inputs], linear_inputs(step.node)
        batched = [slot in self._batched for slot in step.inputs]
        shapes = [np.shape(v)[many:] for v, many in zip(operands, batched, strict=True)]

        def along(tangents: Operands, places: Sequence[int]) -> Array:
            given, flags = list(operands), list(batched)
            for place in places:
                flags[place], tangent = True, tangents[place]
                given[place] = np.zeros(1) if tangent is None else tangent
            members = max(len(v) for v, many in zip(given, flags, strict=True) if many)
            for place in places:
                given[place] = broadcast(given[place], (members, *shapes[place]))
            return np.asarray(batch_kernel(step, flags)(*given))

        def rule(tangents: Operands) -> Array | None:
            if not count:
                return sum(along(tangents, [k]) for k in (0, 1) if tangents[k] is not None)  # type: ignore[return-value]
            found = along(tangents, range(count))
            return found if len(found) > 1 or found.any() else None

        return rule


def _are_final(slopes: Array, output: Array) -> bool:
    """Whether no slope needs mending as in `Function.jacobian`. An undefined value has none."""
    return not np.isfinite(output[np.isnan(slopes.sum(axis=(1, 2)))].sum(axis=1)).any()


@dataclass(frozen=True, eq=False)
class Batched:
    """Implements `pm_mle.likelihoods.predictors.Many`."""

    function: Function
    # The program's constants, of which those in ``own`` have a leading axis over members.
    constants: list[Any]
    own: frozenset[int]
    length: int
    differentiator: _Differentiator

    @classmethod
    def of(cls, function: Function, rows: Array | None = None) -> "Batched | None":
        """``rows`` has some rows for each member, or for all of them if it has one row itself."""
        program = function.program
        if not is_batchable(function):
            return None
        whole = _Differentiator(program, program.varying)
        found = cls(function, program.constants, frozenset(), math.prod(function.shapes[0]), whole)
        if rows is None:
            return found
        axes = function.row_axes
        return None if axes is None else found.on_rows(rows, axes)

    def on_rows(self, rows: Array, axes: dict[int, int]) -> "Batched":
        """Of a batch that has all the rows, one that has some. ``axes`` are `Function.row_axes`."""
        program, constants = self.function.program, list(self.constants)
        slots = axes.keys() - program.varying
        for slot in slots:
            taken = np.moveaxis(constants[slot].take(rows, axes[slot]), axes[slot], 0)
            constants[slot] = taken if len(rows) > 1 else taken[0]
        own = frozenset(slots if len(rows) > 1 else ())
        differentiator = _Differentiator(program, program.varying | own)
        return Batched(self.function, constants, own, rows.shape[1], differentiator)

    @property
    def columns(self) -> Array:
        return self.function.columns

    def select(self, members: Array | slice) -> "Batched":
        if not self.own:
            return self
        constants = [v[members] if s in self.own else v for s, v in enumerate(self.constants)]
        return Batched(self.function, constants, self.own, self.length, self.differentiator)

    def run(
        self, points: Array, before: list[Any] | None = None, changed: Array | None = None
    ) -> list[Any]:
        """Every slot's values. After a run ``before``, only some coordinates may have changed."""
        inputs, count = self.function.inputs, len(points)
        values, stale = list(before or self.constants), set[int]()
        for slot, (span, shape) in enumerate(zip(inputs.spans, inputs.shapes, strict=True)):
            if changed is None or changed[span].any():
                values[slot] = points[:, span].reshape(count, *shape)
                stale.add(slot)
        for (_, _, reads, (writes,)), run in self.differentiator.kernels:
            if before is None or not stale.isdisjoint(reads):
                values[writes] = run(*[values[slot] for slot in reads])
                stale.add(writes)
        return values

    def _flat(self, values: Array) -> Array:
        """By member and row, with the axes of a response that is a matrix laid end to end."""
        if len(shape := self.function.shapes[0]) > 1:
            values = broadcast(values, (len(values), *shape))
        return values.reshape(len(values), -1)

    def output(self, values: list[Any]) -> Array:
        return self._flat(values[self.function.program.outputs[0]])

    def slopes(self, values: list[Any], coordinates: Array) -> Array:
        """The output's derivatives in some coordinates, by member, coordinate and row."""
        output, adjoints = self.output(values), self.function.adjoints
        found = np.empty((len(output), len(coordinates), self.length))
        if adjoints and (
            adjoints.fill(found.swapaxes(0, 1), adjoints.padded(values), coordinates)
            or _are_final(found, output)
        ):
            return found
        inputs, seeds = self.function.inputs, dict[int, Tangents]()
        for slot, (span, shape) in enumerate(zip(inputs.spans, inputs.shapes, strict=True)):
            for index in coordinates[(coordinates >= span.start) & (coordinates < span.stop)]:
                unit = np.arange(span.start, span.stop) == index
                seeds.setdefault(slot, {})[index] = unit.astype(float).reshape(1, *shape)
        for absorbing in (True,) if adjoints else (False, True):
            (tangents,) = self.differentiator.push(values, seeds, absorbing)
            for place, index in enumerate(coordinates):
                found[:, place] = self._flat(tangents[index]) if index in tangents else 0
            if absorbing or not np.isnan(found.sum()) or _are_final(found, output):
                break
        return found

    @property
    def _taped(self) -> Adjoints | None:
        """The function's own passes, if this batch has all its rows."""
        program = self.function.program
        whole = self.constants is program.constants and program.outputs[0] in program.varying
        return self.function.adjoints if whole else None

    def values(self, points: Array) -> Array:
        if taped := self._taped:
            return np.asarray(taped.values(points.T[:, :, None])[taped.output])
        return self.output(self.run(points))

    def at(self, points: Array) -> tuple[Array, Array]:
        # A bootstrap's replicates all start from one point, which can stand for them.
        if not self.own and points[-1].tobytes() == points[0].tobytes():
            points = points[:1] if (points == points[0]).all() else points
        if taped := self._taped:
            values = taped.values(points.T[:, :, None])
            slopes = np.empty((len(points), len(self.columns), self.length))
            if taped.fill(slopes.swapaxes(0, 1), values, self.columns):
                return values[taped.output], slopes
        values = self.run(points)
        return self.output(values), self.slopes(values, self.columns)
