"""An elementwise function of a few numbers, and its slopes by one pass back from its output.

Most curves are such functions. No step mixes the rows, so each row's slope in a number is the
product of the steps' derivatives on the way to it, summed over the ways. Forward mode repeats the
shared part of those products for every number, and here each is worked out once. Both passes are
written on a `Tape`, since on a few rows it costs more to choose an operation than to run it.
"""

import math
import operator
from collections.abc import Sequence
from copy import copy
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import Subtensor

from pm_mle.autodiff.kernels import is_vectorised, scalar_op
from pm_mle.autodiff.performers import Kernel, is_continuous, kind
from pm_mle.autodiff.program import Program, Step
from pm_mle.autodiff.tangents import partial_factors, partial_program
from pm_mle.autodiff.tape import Tape
from pm_mle.core.arrays import Array

# On single numbers, Python's operators take a tenth of the time of NumPy's functions.
_OPERATORS: dict[type, Kernel] = {
    ps.Add: operator.add,
    ps.Sub: operator.sub,
    ps.Mul: operator.mul,
    ps.TrueDiv: operator.truediv,
    ps.Neg: operator.neg,
}
_AS_FLOAT = partial(np.asarray, dtype=float)


class Adjoints:
    """The two passes over a program. ``leaves`` has a slot that holds each coordinate."""

    def __init__(self, program: Program, steps: list[Step], leaves: dict[int, int], output: int):
        self._steps, self._leaves, self.output = steps, leaves, output
        self._shapes = program.shapes
        # A batch holds these as one number for each member, with no axis for the rows.
        made = (*leaves.values(), *(step.outputs[0] for step in steps))
        self._unpadded = [slot for slot in made if not program.shapes[slot]]
        self._read(program)
        self._forward = Tape(len(program.shapes))
        for step in steps:
            _record(self._forward, step, self._constants)
        self._forward.finish(())
        # By the coordinates that are wanted, a pass and the two factors of each one's slopes.
        self._backward: dict[bytes, tuple[Tape, list[tuple[int, int]]]] = {}

    @classmethod
    def of(cls, program: Program, coordinates: Sequence[Array]) -> "Adjoints | None":
        """``coordinates`` has those of each input. None if the function is of another form."""
        if len(program.outputs) > 1 or program.elastic:
            return None
        copies, steps = dict(enumerate(coordinates)), []
        leaves: dict[int, int] = {}
        padded: dict[int, int] = {}

        def source(slot: int) -> int:
            """The one slot that stands for all copies of a number, or -1 for several numbers."""
            if (own := copies.get(slot)) is None:
                return padded.get(slot, slot)
            return leaves.setdefault(own.item(), slot) if own.size == 1 else -1

        for step in program.steps:
            op, (first, *others), output = step.node.op, step.inputs, step.outputs[0]
            indexes = isinstance(op, DimShuffle | Subtensor) and program.varying.isdisjoint(others)
            shape = program.shapes[output]
            if indexes and first in copies:
                copies[output] = step.run(copies[first], *(program.constants[s] for s in others))
            elif isinstance(op, DimShuffle) and shape in ((), (1,)):
                padded[output] = source(first)
            elif _is_plain(step) and len(shape) <= 1:
                steps.append(step._replace(inputs=tuple(map(source, step.inputs))))
            else:
                return None
        output = source(program.outputs[0])
        if output < 0 or any(-1 in step.inputs for step in steps):
            return None
        return cls(program, steps, leaves, output)

    def _read(self, program: Program) -> None:
        # NumPy broadcasts an array with no axes faster than one with an axis of length one.
        self._constants = [
            value.reshape(()) if shape == (1,) and value is not None else value
            for value, shape in zip(program.constants, program.shapes, strict=True)
        ]

    def on(self, program: Program) -> "Adjoints":
        """The same passes for what `Program.on` gave."""
        other = copy(self)
        other._read(program)
        return other

    @np.errstate(all="ignore")
    def values(self, point: Array) -> list[Any]:
        """The values of ``output`` and of the slots that `fill` reads.

        For a batch, ``point`` has a column of values for each coordinate.
        """
        values = self._constants.copy()
        for coordinate, slot in self._leaves.items():
            values[slot] = point[coordinate]
        return self._forward(values)

    def padded(self, values: list[Any]) -> list[Any]:
        """The same, from every slot's values at a batch of points."""
        values = values.copy()
        for slot in self._unpadded:
            values[slot] = values[slot].reshape(-1, 1)
        return values

    def fill(self, slopes: Array, values: list[Any], coordinates: Array) -> bool:
        """Write the slopes by coordinate, any member and row; say whether none is NaN or inf."""
        if (key := coordinates.tobytes()) not in self._backward:
            backward = _Backward(self._shapes, self._constants)
            leaves = [self._leaves.get(coordinate, -1) for coordinate in coordinates.tolist()]
            self._backward[key] = backward.tape, backward.record(self._steps, leaves, self.output)
        tape, pairs = self._backward[key]
        values = tape(values)
        for place, (by_row, common) in enumerate(pairs):
            np.multiply(values[by_row], values[common], slopes[place])
        return bool(slopes.max(initial=0) < np.inf)


def _is_plain(step: Step) -> bool:
    """Whether it is a real function that NumPy applies to each element."""
    # The branch of a switch that is not taken may be undefined, and would spoil the sum.
    chooses = isinstance(scalar_op(step.node.op), ps.Switch | ps.Second)
    single = len(step.outputs) == 1 and kind(step.node.out) != "c"
    return single and not chooses and is_vectorised(step.node)


def _is_square(step: Step, constants: list[Any]) -> bool:
    power = constants[step.inputs[-1]] if type(scalar_op(step.node.op)) is ps.Pow else None
    return power is not None and np.size(power) == 1 and power == 2


def _log_of_base(step: Step, constants: list[Any]) -> float | None:
    """The log of b in b^x, if b is one known number above 1."""
    base = constants[step.inputs[0]] if type(scalar_op(step.node.op)) is ps.Pow else None
    if base is None or np.size(base) != 1 or kind(step.node.inputs[1]) != "f":
        return None
    return math.log(base.item()) if 1 < base < np.inf else None


def _record(tape: Tape, step: Step, constants: list[Any]) -> int:
    """Write an elementwise step on a tape."""
    reads, (into,) = step.inputs, step.outputs
    if (log := _log_of_base(step, constants)) is not None:
        # NumPy has no vector kernel for one base, and its exp is five times faster.
        scaled = tape.call(operator.mul, reads[1], tape.number(np.array(log)))
        return tape.call(np.exp, scaled, into=into)
    floats = [kind(variable) == "f" for variable in step.node.inputs]
    if floats[0] and _is_square(step, constants):
        return tape.call(operator.mul, reads[0], reads[0], into=into)
    # With a float among the first two operands, every partial result is one.
    if not (any(floats[:2]) and (run := _OPERATORS.get(type(scalar_op(step.node.op))))):
        return tape.call(step.run, *reads, into=into)
    if len(reads) > 2:
        reads = reduce(partial(tape.call, run), reads[:-1]), reads[-1]
    return tape.call(run, *reads, into=into)


class _Product(NamedTuple):
    """The slots of a factor that differs between rows and of one that does not, and a number.

    Keeping them apart spares a pass over the rows for each sign, constant or parameter on the way.
    """

    by_row: int | None = None
    common: int | None = None
    number: float = 1.0


class _Backward:
    """Writes the pass back."""

    def __init__(self, shapes: list[tuple[int, ...]], constants: list[Any]) -> None:
        self.tape, self._constants = Tape(len(shapes)), constants
        self._long = {slot for slot, shape in enumerate(shapes) if math.prod(shape) > 1}

    def record(self, steps: list[Step], leaves: list[int], output: int) -> list[tuple[int, int]]:
        """For each leaf, two slots whose product is the output's slope in it."""
        reached, plan = set(leaves), []
        for step in steps:
            places = [
                place
                for place, slot in enumerate(step.inputs)
                if slot in reached and is_continuous(step.node.inputs[place])
            ]
            if places and is_continuous(step.node.out):
                reached.add(step.outputs[0])
                plan.append((step, places))
        adjoints = {output: _Product()}
        for step, places in reversed(plan):
            for place in places if step.outputs[0] in adjoints else ():
                slot, own = (
                    step.inputs[place],
                    self._through(adjoints[step.outputs[0]], step, place),
                )
                adjoints[slot] = self._sum(adjoints[slot], own) if slot in adjoints else own
        found = [adjoints.get(leaf, _Product(number=0.0)) for leaf in leaves]
        pairs = [
            (self._slot(_Product(p.by_row)), self._slot(p._replace(by_row=None))) for p in found
        ]
        self.tape.finish({slot for pair in pairs for slot in pair})
        return pairs

    def _through(self, adjoint: _Product, step: Step, place: int) -> _Product:
        """An adjoint of a step's output, times the step's derivative in one input."""
        number, factors = self._derivative(step, place)
        by_row, common = adjoint[:2]
        for factor in factors:
            if factor in self._long:
                by_row = self._times(by_row, factor)
            else:
                common = self._times(common, factor)
        return _Product(by_row, common, adjoint.number * number)

    def _derivative(self, step: Step, place: int) -> tuple[float, list[int]]:
        """A number and the slots of some factors."""
        op, (output,) = step.node.op.scalar_op, step.outputs
        if isinstance(op, ps.Add | ps.Identity | ps.Cast | ps.Sub | ps.Neg):
            return -1.0 if isinstance(op, ps.Neg) or (isinstance(op, ps.Sub) and place) else 1.0, []
        if isinstance(op, ps.Sqr) or _is_square(step, self._constants):
            return 2.0, [step.inputs[0]]
        if isinstance(op, ps.Exp):
            return 1.0, [output]
        if (log := _log_of_base(step, self._constants)) is not None:
            return log, [output]
        continuous = tuple(map(is_continuous, step.node.inputs))
        reads = [
            slot if own else self._call(_AS_FLOAT, slot)
            for slot, own in zip(step.inputs, continuous, strict=True)
        ]
        if isinstance(op, ps.Mul):
            return 1.0, reads[:place] + reads[place + 1 :]
        if isinstance(op, ps.TrueDiv):
            inverse = self._call(_inverse, reads[1])
            return (-1.0, [inverse, output]) if place else (1.0, [inverse])
        # The quickest form of a power's slope depends on the sign of its base.
        program = None if isinstance(op, ps.Pow) else partial_program(op, continuous, place)
        if program is None:
            return 1.0, [self._call(partial(_slope, step, place), output, *reads)]
        slots = dict(enumerate([*reads, output]))
        for slot in program.needed - program.varying:
            slots[slot] = self.tape.number(program.constants[slot])
        for each in program.steps:
            slots[each.outputs[0]] = self._call(each.run, *(slots[slot] for slot in each.inputs))
        return 1.0, [slots[program.outputs[0]]]

    def _call(self, run: Kernel, *reads: int) -> int:
        slot = self.tape.call(run, *reads)
        if not self._long.isdisjoint(reads):
            self._long.add(slot)
        return slot

    def _times(self, one: int | None, other: int) -> int:
        return other if one is None else self._call(operator.mul, one, other)

    def _slot(self, product: _Product) -> int:
        """Multiply a product out."""
        factors = [slot for slot in (product.common, product.by_row) if slot is not None]
        if product.number != 1 or not factors:
            factors.insert(0, self.tape.number(np.float64(product.number)))
        return reduce(self._times, factors)

    def _sum(self, one: _Product, other: _Product) -> _Product:
        if one.by_row == other.by_row:
            parts = (self._slot(each._replace(by_row=None)) for each in (one, other))
            return _Product(one.by_row, self._call(operator.add, *parts))
        return _Product(self._call(operator.add, self._slot(one), self._slot(other)))


def _inverse(value: Array) -> Array:
    return 1.0 / value


def _slope(step: Step, place: int, output: Array, *operands: Array) -> Array:
    found: Array = reduce(operator.mul, partial_factors(step, list(operands), output, place, False))
    return found
