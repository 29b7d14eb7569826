"""Exact derivatives of a program in many directions at once (forward mode).

PyTensor supplies each operation's derivative. Chaining them on numbers here, instead of in a
new graph, takes microseconds to set up where a symbolic Jacobian takes tens of milliseconds.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import (
    DisconnectedGrad,
    GradClip,
    GradScale,
    NullTypeGradError,
    ZeroGrad,
    grad,
    pushforward,
)
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import applys_between, toposort
from pytensor.graph.utils import MethodNotDefined
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.loop import ScalarLoop
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Max, Min, Sum
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff import matrices
from pm_mle.autodiff.analysis.structure import linear_inputs, only_copies, sources
from pm_mle.autodiff.differences import Differences, relative_noise
from pm_mle.autodiff.kernels import (
    absorbing_product,
    is_dot,
    reduced,
    scalar_op,
    sets_part,
    shuffler,
    with_part,
)
from pm_mle.autodiff.loops import Recursion
from pm_mle.autodiff.performers import Kernel, is_continuous, kind
from pm_mle.autodiff.program import Program, Step, without_compiler
from pm_mle.core.arrays import EPS, Array, broadcast

# Tangents of one value, by group of directions. Each has a leading axis over its group, and
# broadcasts to the value's shape in the others. A group that has no effect is left out.
type Tangents = dict[int, Array]
type Operands = list[Array | None]
type Rule = Callable[[Operands], Any]

NO_DERIVATIVE = (NullTypeGradError, NotImplementedError, MethodNotDefined)
_ALTERING = (ZeroGrad, DisconnectedGrad, GradClip, GradScale)
# The relative step that balances truncation and rounding in a central difference.
_DIFFERENCE_STEP = EPS ** (1 / 3)
_FEW_VALUES = 4
# A linear step with up to so many values keeps its rule, which costs more to make than to use.
_KEPT_ORIGINS = 10_000


def has_series(outputs: list[Variable]) -> bool:
    """Whether a graph sums a series term by term, which is too slow without a compiler."""
    return any(isinstance(scalar_op(node.op), ScalarLoop) for node in applys_between([], outputs))


def has_true_gradient(outputs: list[Variable], inputs: Iterable[Variable]) -> bool:
    """Whether PyTensor's symbolic gradient, if there is one, is the outputs' derivative.

    It is not through complex values, nor through operations whose purpose is to alter it.
    """
    varying = set(inputs)
    for node in toposort(outputs):
        if varying.isdisjoint(node.inputs):
            continue
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, _ALTERING) or any(kind(v) == "c" for v in (*node.inputs, *node.outputs)):
            return False
        if isinstance(op, OpFromGraph | Scan) and not has_true_gradient(
            list(op.inner_outputs), op.inner_inputs
        ):
            return False
        varying.update(node.outputs)
    return True


def symbolic_gradients(
    total: TensorVariable, inputs: Sequence[TensorVariable]
) -> list[TensorVariable] | None:
    """Symbolic gradients, or None if PyTensor has none that is right and runs fast enough."""
    if not has_true_gradient([total], inputs):
        return None
    try:
        with without_compiler():
            gradients = grad(total, list(inputs), disconnected_inputs="ignore")
    except NO_DERIVATIVE:
        return None
    return None if has_series(gradients) else gradients


@cache
def partial_program(op: ps.ScalarOp, continuous: tuple[bool, ...], index: int) -> Program | None:
    """A scalar operation's derivative in one input, given its inputs and its output."""
    inputs, output = [pt.dscalar() if each else pt.lscalar() for each in continuous], pt.dscalar()
    try:
        derivative = Elemwise(op).pullback(inputs, [output], [pt.constant(1.0)])[index]
    except NO_DERIVATIVE:
        return None
    if not isinstance(derivative.type, pt.TensorType) or has_series([derivative]):
        return None
    return Program(dict.fromkeys([*inputs, output], np.array(0.5)), [derivative])


def partial_factors(
    step: Step, operands: list[Any], output: Any, index: int, absorbing: bool
) -> list[Any]:
    """The factors of an elementwise step's derivative in one of its inputs."""
    op = step.node.op.scalar_op
    # The commonest operations go without a program of their own, for speed.
    if (which := type(op)) is ps.Mul:
        return operands[:index] + operands[index + 1 :]
    if which is ps.Exp:
        return [output]
    if which is ps.TrueDiv and (not absorbing or np.iscomplexobj(output)):
        return [np.float64(-1), output / operands[1]] if index else [1 / operands[1]]
    if which is ps.Pow and not index and np.size(operands[1]) == 1 and operands[1] == 2:
        return [np.float64(2), operands[0]]
    if which is ps.Pow and not absorbing and np.isrealobj(output) and (operands[0] > 0).all():
        return [output, np.log(operands[0]) if index else operands[1] / operands[0]]
    numbers = [np.asarray(operand, dtype=float) for operand in operands]
    program = partial_program(op, tuple(map(is_continuous, step.node.inputs)), index)
    if program is None:
        return [_slope(step, operands, index)]
    return [program.run([*numbers, output], absorbing=absorbing)[program.outputs[0]]]


def _slope(step: Step, operands: list[Any], index: int, direction: complex = 1) -> Any:
    """The central difference of an elementwise step in one input."""
    value = operands[index]
    width = _DIFFERENCE_STEP * np.where(value == 0, 1, np.abs(value))
    up, down = (
        step.run(*operands[:index], value + shift * direction, *operands[index + 1 :])
        for shift in (width, -width)
    )
    return (up - down) / (2 * width)


def _in_the_plane(step: Step, operands: list[Any], product: Kernel) -> Rule:
    """For complex values. Functions such as abs and conj have a slope for each of their parts."""
    slope = cache(partial(_slope, step, operands))

    def chain(tangents: Operands) -> Array | None:
        parts = []
        for index, tangent in enumerate(tangents):
            if tangent is not None:
                parts.append(product(slope(index), tangent.real))
                if np.iscomplexobj(tangent):
                    parts.append(product(slope(index, 1j), tangent.imag))
        return _total(parts)

    return chain


def _total(parts: list[Array]) -> Array | None:
    return reduce(np.add, parts) if parts else None


def _sum(tangents: Operands) -> Array | None:
    return _total([tangent for tangent in tangents if tangent is not None])


def _difference(tangents: Operands) -> Array | None:
    return _total([-t if place else t for place, t in enumerate(tangents) if t is not None])


def _fixed_rule(step: Step) -> Rule | None:
    """A step's rule, if it is the same at all values."""
    op, scalar = step.node.op, scalar_op(step.node.op)
    if isinstance(op, DimShuffle):
        shuffled = shuffler(op, 1)
        return lambda tangents: shuffled(tangents[0])
    if isinstance(op, CheckAndRaise):
        return itemgetter(0)
    return _FIXED_RULES.get(type(scalar)) if isinstance(op, Elemwise) else None


_FIXED_RULES: dict[type, Rule] = {
    ps.Add: _sum,
    ps.Identity: _sum,
    ps.Cast: _sum,
    ps.Sub: _difference,
    ps.Neg: lambda tangents: _difference([None, *tangents]),
    ps.Second: itemgetter(1),
}


def _elementwise(
    step: Step, operands: list[Any], output: Array | np.generic, absorbing: bool
) -> Rule:
    op = step.node.op.scalar_op
    if isinstance(op, ps.Switch):
        return lambda tangents: (
            None
            if tangents[1] is None and tangents[2] is None
            else np.where(operands[0], *(0.0 if t is None else t for t in tangents[1:]))
        )
    product = absorbing_product if absorbing else np.multiply
    planar = "c" in [x.dtype.kind for x in (output, *operands)]
    if planar and type(op) not in (ps.Mul, ps.TrueDiv, ps.Exp):
        return _in_the_plane(step, operands, product)
    partials: dict[int, Any] = {}

    def chain(tangents: Operands) -> Array | None:
        parts = []
        for index, tangent in enumerate(tangents):
            if tangent is not None:
                if index not in partials:
                    factors = partial_factors(step, operands, output, index, absorbing)
                    partials[index] = reduce(product, factors)
                parts.append(product(partials[index], tangent))
        return _total(parts)

    return chain


def _full(tangent: Array, value: ArrayLike) -> Array:
    return broadcast(tangent, (len(tangent), *np.shape(value)))


def _filled(tangents: Operands, operands: list[Any]) -> list[Array]:
    count = next(len(tangent) for tangent in tangents if tangent is not None)
    return [
        np.zeros((count, *np.shape(operand))) if tangent is None else _full(tangent, operand)
        for tangent, operand in zip(tangents, operands, strict=False)
    ]


def _dot(tangents: Operands, left: Array, right: Array) -> Array | None:
    parts = []
    if tangents[0] is not None:
        parts.append(_full(tangents[0], left) @ right)
    if tangents[1] is not None:
        tangent = _full(tangents[1], right)
        if right.ndim > 2 or right.shape[1] > 1:
            parts.append(left @ tangent)
        elif len(tangent) == len(right) and np.array_equal(tangent[:, :, 0], np.eye(len(right))):
            # The Jacobian of X @ b is X itself: no copy of a large design is made.
            parts.append(left.T[:, :, None])
        else:
            parts.append((tangent[:, :, 0] @ left.T)[:, :, None])
    return _total(parts)


def _each(results: list[Any], several: bool) -> Array | list[Array]:
    return [np.array(part) for part in zip(*results, strict=True)] if several else np.array(results)


def _linear(step: Step, operands: list[Any]) -> Rule:
    count, several = linear_inputs(step.node), len(step.outputs) > 1
    if not only_copies(step.node.op):
        return lambda tangents: _each(
            [
                step.run(*one, *operands[count:])
                for one in zip(*_filled(tangents[:count], operands), strict=True)
            ],
            several,
        )
    origins = sources(step, operands)

    def gather(tangents: Operands) -> Array | list[Array]:
        parts = [t.reshape(len(t), -1) for t in _filled(tangents[:count], operands)]
        flat = parts[0] if count == 1 else np.concatenate(parts, axis=1)
        gathered = [flat.take(origin, axis=1) for origin in origins]
        return gathered if several else gathered[0]

    return gather


def _flat(values: Iterable[ArrayLike]) -> Array:
    return np.asarray(1.0 * np.concatenate([np.ravel(value) for value in values]))


def _shifted(step: Step, operands: list[Any], places: list[int], size: int, shift: Array) -> Array:
    """A step's outputs end to end, once the operands in some places, end to end, have moved."""
    moved = list(operands)
    for place in places:
        own, shift = np.split(shift, [np.size(operands[place])])
        moved[place] = operands[place] + own.reshape(np.shape(operands[place]))
    try:
        result = step.run(*moved)
    except (ValueError, ArithmeticError):
        return np.full(size, np.nan)
    flat = _flat(result if len(step.outputs) > 1 else [result])
    return flat if len(flat) == size else np.full(size, np.nan)


def _differenced(
    step: Step, values: list[Any], index: int, tangent: Array, noise: float | None
) -> list[Array]:
    """Each output's tangent from that of one input. Only a black box has a ``noise``."""
    operands, outputs = ([values[slot] for slot in slots] for slots in (step.inputs, step.outputs))
    here, value, directions = (
        _flat(outputs),
        np.ravel(operands[index]),
        tangent.reshape(len(tangent), -1),
    )
    # The slope of a few values may vanish, and leave a forward difference nothing but its error.
    differences = Differences(here, noise or EPS, central=not noise or len(here) <= _FEW_VALUES)
    slope = partial(differences.slope, partial(_shifted, step, operands, [index], len(here)), value)
    slopes = np.zeros((len(tangent), len(here)), here.dtype)
    if len(moving := np.flatnonzero(directions.any(axis=1))):
        # Along each element or along each direction, whichever are fewer.
        used = np.flatnonzero(directions.any(axis=0))
        if len(used) <= len(moving) and not np.iscomplexobj(directions):
            units = (1.0 * (np.arange(len(value)) == element) for element in used)
            slopes[moving] = directions[np.ix_(moving, used)] @ np.array([*map(slope, units)])
        else:
            slopes[moving] = [*map(slope, directions[moving])]
    parts = np.split(slopes, np.cumsum([np.size(output) for output in outputs[:-1]], dtype=int), 1)
    return [part.reshape(len(part), *np.shape(v)) for part, v in zip(parts, outputs, strict=True)]


class Differentiator:
    """Pushes tangents through a program."""

    def __init__(self, program: Program, examples: Sequence[Array] = ()) -> None:
        self.program, self._examples = program, examples
        self._pushforwards: dict[tuple[tuple[int, ...], int], Program | None] = {}
        self._linear_rules: dict[tuple[int, ...], Rule] = {}

    @cached_property
    def noises(self) -> dict[tuple[int, ...], float]:
        """The relative noise of each black box, by its output slots.

        It is measured at the examples, so that no derivative depends on which were taken before.
        """
        program, noises = self.program, {}
        for step in program.black_boxes if self._examples else ():
            values = program.run(self._examples)
            operands = [values[slot] for slot in step.inputs]
            pairs = enumerate(zip(step.node.inputs, step.inputs, strict=True))
            places = [i for i, (v, slot) in pairs if slot in program.varying and is_continuous(v)]
            size = sum(np.size(values[slot]) for slot in step.outputs)
            with np.errstate(all="ignore"):
                noises[step.outputs] = relative_noise(
                    partial(_shifted, step, operands, places, size),
                    _flat([[], *(operands[place] for place in places)]),
                )
        return noises

    @cached_property
    def _plan(self) -> list[tuple[Step, bool, Rule | None, list[int]]]:
        """Each step, whether it has a slope, its fixed rule, and the slots spent after it."""
        return [
            (step, any(map(is_continuous, step.node.outputs)), _fixed_rule(step), spent)
            for step, spent in zip(self.program.steps, self.program.spent, strict=True)
        ]

    def push(
        self, values: list[Any], seeds: dict[int, Tangents], absorbing: bool
    ) -> list[Tangents]:
        """The tangents of the outputs, from those of the inputs and the values of all slots."""
        live = dict(seeds)
        nothing: Tangents = {}
        for step, continuous, fixed, finished in self._plan:
            incoming = [live.get(slot, nothing) for slot in step.inputs]
            if continuous and any(incoming):
                rule, several = fixed or self._rule(step, values, absorbing), len(step.outputs) > 1
                for group in {group for tangents in incoming for group in tangents}:
                    result = rule([tangents.get(group) for tangents in incoming])
                    for slot, tangent in zip(
                        step.outputs, result if several else [result], strict=True
                    ):
                        if tangent is not None and values[slot].dtype.kind in "fc":
                            live.setdefault(slot, {})[group] = tangent
            for slot in finished:
                live.pop(slot, None)
        return [live.get(slot, nothing) for slot in self.program.outputs]

    def _rule(self, step: Step, values: list[Any], absorbing: bool) -> Rule:
        op, operands = step.node.op, [values[slot] for slot in step.inputs]
        output = values[step.outputs[0]]
        if isinstance(op, Elemwise) and len(step.outputs) == 1:
            return _elementwise(step, operands, output, absorbing)
        if is_dot(op):
            return lambda tangents: _dot(tangents, *operands)
        if (of_matrices := matrices.matrix_op(step.node)) is not None:
            return partial(matrices.tangent, of_matrices, operands, output)
        if isinstance(op, Sum | Max | Min):
            axes = tuple(range(np.ndim(operands[0])) if op.axis is None else op.axis)
            shifted = tuple(axis + 1 for axis in axes)
            if isinstance(op, Sum):
                return lambda tangents: reduced(np.add, shifted, _filled(tangents, operands)[0])
            winners = operands[0] == np.expand_dims(output, axes)
            ties = reduced(np.add, axes, 1.0 * winners)
            return lambda tangents: (
                reduced(np.add, shifted, np.where(winners, _filled(tangents, operands)[0], 0))
                / ties
            )
        if sets_part(step.node):
            return lambda tangents: with_part(
                step.node, 1, *_filled(tangents[:2], operands), *operands[2:]
            )
        if count := linear_inputs(step.node):
            program = self.program
            fixed = program.varying.isdisjoint(step.inputs[count:]) and not program.elastic
            if not (fixed and np.size(output) <= _KEPT_ORIGINS):
                return _linear(step, operands)
            if step.outputs not in self._linear_rules:
                self._linear_rules[step.outputs] = _linear(step, operands)
            return self._linear_rules[step.outputs]
        return lambda tangents: self._one_by_one(step, values, tangents)

    def _one_by_one(self, step: Step, values: list[Any], tangents: Operands) -> Array | list[Array]:
        """Use the operation's own derivative or, if it has none, differences.

        Inputs move one at a time: given several, PyTensor's ``pushforward`` of ``solve`` drops one.
        """
        several, parts = len(step.outputs) > 1, []
        operands = [values[slot] for slot in step.inputs]
        for index, tangent in enumerate(tangents):
            if tangent is None:
                continue
            if (key := (step.outputs, index)) not in self._pushforwards:
                self._pushforwards[key] = _pushforward(step.node, operands, index)
            whole = _full(tangent, operands[index])
            if program := self._pushforwards[key]:
                parts.append(_each([program(*operands, one) for one in whole], several=True))
            else:
                parts.append(
                    _differenced(step, values, index, whole, self.noises.get(step.outputs))
                )
        totals = [reduce(np.add, each) for each in zip(*parts, strict=True)]
        return totals if several else totals[0]


def _pushforward(node: Apply, operands: list[Any], index: int) -> Program | None:
    # The derivative of a loop takes far longer to build and run than two more passes of it.
    if isinstance(node.op, Scan | Recursion) or isinstance(scalar_op(node.op), ScalarLoop):
        return None
    inputs = [variable.type() for variable in node.inputs]
    direction = inputs[index].type()
    outputs = list(node.clone_with_new_inputs(inputs).outputs)
    if not has_true_gradient(outputs, inputs):
        return None
    examples = dict(zip([*inputs, direction], [*operands, operands[index]], strict=True))
    try:
        pushed = pushforward(outputs, inputs[index], direction, disconnected_outputs="ignore")
    except NO_DERIVATIVE:
        return None
    return Program(examples, pushed)
