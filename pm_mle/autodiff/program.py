"""A PyTensor graph as a flat list of NumPy calls, with everything constant worked out once."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.link.basic import Container
from pytensor.raise_op import Assert, CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import (
    Alloc,
    ExtractDiag,
    Join,
    MakeVector,
    ScalarFromTensor,
    Split,
    TensorFromScalar,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Argmax
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
)
from pytensor.tensor.variable import TensorConstant

from pm_mle.autodiff.black_box import BlackBox, is_black_box, remembering
from pm_mle.autodiff.kernels import absorbing_kernel, checked, is_dot, is_lookup, kernel, scalar_op
from pm_mle.autodiff.loops import Recursion, opened, suits
from pm_mle.autodiff.matrices import matrix_op
from pm_mle.autodiff.performers import FLAGS_LOCK, Kernel, is_continuous, kind, widen
from pm_mle.autodiff.stepping import Stepper
from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.errors import ModelError

# A shared variable's storage, or any other leaf of a graph itself.
type LeafKey = Container | Variable
# Values of shared variables, by the storage that a variable has in common with its clones.
type Data = Mapping[LeafKey, Any]

_LONG = 5_000
# From this order on, a matrix is worth several threads.
_THREADED_ORDER = 1_000
# PyTensor would also note the Python stack in every variable that it makes, which is slow.
_FLAGS = {"cxx": "", "mode": "FAST_COMPILE", "traceback__limit": 0}
_NOTHING = "no effect"
TRANSPARENT = (TypeCastingOp, SpecifyShape, ScalarFromTensor, TensorFromScalar)
# Their outputs' shapes follow from those of their inputs, whatever the values.
_SHAPE_KEEPING = (Elemwise, CAReduce, CheckAndRaise, DimShuffle, MakeVector)
# Operations whose output only repeats or rearranges the elements of their first input.
REARRANGING = (
    DimShuffle,
    Subtensor,
    AdvancedSubtensor,
    Reshape,
    JoinDims,
    SplitDims,
    Alloc,
    Repeat,
    ExtractDiag,
    Split,
)
# Only the values of their integer inputs can change their outputs' shapes.
_INDEXED = (
    *REARRANGING,
    IncSubtensor,
    AdvancedIncSubtensor,
    Join,
    CumOp,
    Argmax,
    SortOp,
    ArgSortOp,
    Blockwise,
    RandomVariable,
    BlackBox,
    Recursion,
)


@contextmanager
def without_compiler() -> Iterator[None]:
    """A context in which PyTensor folds constants and runs inner graphs in Python."""
    with FLAGS_LOCK, pytensor.config.change_flags(**_FLAGS):
        yield


def nothing(shape: tuple[int, ...]) -> TensorConstant:
    """Zeros that wipe out whatever they multiply, so that a program leaves that out."""
    return TensorConstant(pt.TensorType("float64", shape), np.broadcast_to(0.0, shape), _NOTHING)


def leaf_key(leaf: Variable) -> LeafKey:
    """What `Data` holds a shared variable's value under, or another value for a constant."""
    return leaf.container if isinstance(leaf, SharedVariable) else leaf


def leaf_value(leaf: Variable, data: Data) -> Any:
    if not isinstance(leaf, SharedVariable | Constant):
        raise TypeError(f"{leaf} has no value")
    return data.get(
        leaf_key(leaf), leaf.data if isinstance(leaf, Constant) else leaf.container.value
    )


def _picked(node: Apply) -> Variable | None:
    """The element that an index takes from a stack of asserted values, if the node does that.

    PyTensor never evaluates the others, and PyMC's random walks of vectors rely on it.
    """
    stack = node.inputs[0].owner if isinstance(node.op, Subtensor) else None
    if stack is None or not isinstance(stack.op, MakeVector) or node.out.type.ndim:
        return None
    checked = any(each.owner and isinstance(each.owner.op, CheckAndRaise) for each in stack.inputs)
    index = node.inputs[1]
    return stack.inputs[int(index.data)] if checked and isinstance(index, Constant) else None


def _looked_up(table: Array, places: Array) -> tuple[int, ...]:
    """The shape of a lookup. Its furthest places raise the error that all of them would."""
    if places.dtype.kind != "i" or not places.size:
        return tuple(table[places.astype(int)].shape)
    return (*places.shape, *table[[places.min(), places.max()]].shape[1:])


def _form(leaf: Variable, value: object, data: Data) -> tuple[object, ...]:
    """The shape and type of a leaf's value, or nothing if it is written into the graph."""
    if isinstance(leaf, Constant) and leaf not in data:
        return ()
    return getattr(value, "shape", None), getattr(value, "dtype", None)


class Step(NamedTuple):
    """One operation, reading and writing numbered slots."""

    node: Apply
    run: Kernel
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Program:
    """Computes ``outputs`` from the values of the variables in ``examples``.

    The examples fix every shape. Shared variables are read once, from ``data`` where it has
    them, so that a later ``pm.set_data`` changes nothing. Inputs take the first slots. With
    ``sketch``, only the shapes of ``example_outputs`` mean anything, which saves time and memory.
    """

    def __init__(
        self,
        examples: Mapping[Variable, Any],
        outputs: Sequence[Variable],
        data: Data | None = None,
        *,
        sketch: bool = False,
    ) -> None:
        self._data, self._sketch = data or {}, sketch
        self._values: list[Any] = list(examples.values())
        self._known: dict[tuple[Op | int, ...], tuple[int, ...]] = {}
        # Slots whose shape can change with the inputs, as that of x[x > c] does.
        self.elastic: set[int] = set()
        self._wiping: set[int] = set()
        # Slots that hold a draw from one of the graph's own generators, or depend on one.
        self._drawn: set[int] = set()
        self.varying = set(range(len(examples)))
        self.steps: list[Step] = []
        # How the constants came about: from leaves, from shapes alone, and by steps.
        self._leaves: dict[int, tuple[Variable, Any]] = {}
        self._of_shapes: dict[int, Any] = {}
        self._folded: list[Step] = []
        # The loops that were taken apart.
        self.opened: set[Op] = set()
        with without_compiler(), np.errstate(all="ignore"):
            self.outputs = self._add_graph(outputs, {v: i for i, v in enumerate(examples)})
        self._is_random = not self._drawn.isdisjoint(self.outputs)
        self.example_outputs = [self._values[slot] for slot in self.outputs]
        self.shapes = [getattr(value, "shape", ()) for value in self._values]
        self._prune()

    def _add_graph(self, outputs: Sequence[Variable], slots: dict[Variable, int]) -> list[int]:
        nodes = list(toposort(outputs, blockers=list(slots)))
        if picks := {node.out: pick for node in nodes if (pick := _picked(node)) is not None}:
            for variable, pick in picks.items():
                (slots[variable],) = self._add_graph([pick], slots)
            nodes = list(toposort(outputs, blockers=list(slots)))
        for node in nodes:
            inputs = tuple(self._slot(variable, slots) for variable in node.inputs)
            for variable, slot in zip(node.outputs, self._add_node(node, inputs), strict=True):
                slots.setdefault(variable, slot)
        return [self._slot(variable, slots) for variable in outputs]

    def _slot(self, variable: Variable, slots: dict[Variable, int]) -> int:
        if variable not in slots:
            slots[variable] = self._store(value := widen(leaf_value(variable, self._data)))
            self._leaves[slots[variable]] = variable, _form(variable, value, self._data)
            if variable.name == _NOTHING and isinstance(variable, Constant):
                self._wiping.add(slots[variable])
            if isinstance(variable.type, RandomType):
                self._drawn.add(slots[variable])
        return slots[variable]

    def _store(self, value: object) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _add_node(self, node: Apply, inputs: tuple[int, ...]) -> Sequence[int]:
        op = node.op
        if isinstance(op, TRANSPARENT):
            return inputs[:1]
        if (
            isinstance(op, Blockwise)
            and isinstance(op.core_op, OpFromGraph)
            and not op.batch_ndim(node)
        ):
            op = op.core_op
        if isinstance(op, OpFromGraph):
            inner = op.fgraph.unfreeze()
            return self._add_graph(inner.outputs, dict(zip(inner.inputs, inputs, strict=True)))
        if isinstance(op, Scan) and self._may_open(op, inputs) and (graph := opened(node)):
            self.opened.add(op)
            return self._add_graph(graph.outputs, dict(zip(graph.inputs, inputs, strict=True)))
        if (
            isinstance(scalar_op(op), ps.Second)
            and (inputs[0] in self.varying or inputs[0] in self._drawn)
            and inputs[0] not in self.elastic
        ):
            # Only the first input's shape matters, so the result does not depend on it.
            shape = np.shape(self._values[inputs[0]])
            inputs = (self._store(np.broadcast_to(0.0, shape)), inputs[1])
            self._of_shapes[inputs[0]] = self._values[inputs[0]]
        if not self._wiping.isdisjoint(inputs) and (left := self._without_nothing(node, inputs)):
            return left
        key = (op, *inputs)
        if key not in self._known:
            self._known[key] = self._add_step(node, inputs)
        return self._known[key]

    def _may_open(self, op: Scan, inputs: tuple[int, ...]) -> bool:
        fixed = inputs[0] not in self.varying and self.elastic.isdisjoint(inputs)
        return fixed and suits(op, [self._values[slot] for slot in inputs])

    def _stepper(self, op: Recursion, inputs: tuple[int, ...]) -> Kernel:
        steps, firsts, others = op.parts([self._values[slot] for slot in inputs])
        examples = [firsts[state][-lag] for state, lag in op.taps]
        examples += [*(each[0] for each in others[: op.sequences]), *others[op.sequences :]]
        body = op.body.unfreeze()
        program = Program(dict(zip(body.inputs, examples, strict=True)), body.outputs)
        stepper = Stepper(op, program, int(steps))
        return stepper.interpreted if self.varying.isdisjoint(inputs) else stepper

    def _without_nothing(self, node: Apply, inputs: tuple[int, ...]) -> list[int]:
        """The slot of a sum, a product or a lookup of `nothing`, which needs no pass over rows."""
        op, values = scalar_op(node.op), [self._values[slot] for slot in inputs]
        if kind(node.outputs[0]) != "f" or not self.elastic.isdisjoint(inputs):
            return []
        if is_lookup(node):
            shape = _looked_up(*values)
        elif isinstance(op, ps.Add | ps.Mul):
            shape = np.broadcast_shapes(*map(np.shape, values))
        else:
            return []
        rest = [slot for slot in inputs if slot not in self._wiping]
        if isinstance(op, ps.Add) and rest:
            own = self._values[rest[0]]
            return rest if len(rest) == 1 and own.shape == shape and own.dtype == float else []
        self._wiping.add(slot := self._store(np.broadcast_to(0.0, shape)))
        return [slot]

    def _add_step(self, node: Apply, inputs: tuple[int, ...]) -> tuple[int, ...]:
        run = self._stepper(node.op, inputs) if isinstance(node.op, Recursion) else kernel(node)
        if not self.varying.isdisjoint(inputs) and is_black_box(node):
            run = remembering(run, [i for i, slot in enumerate(inputs) if slot in self.varying])
        result = self._example(node, run, inputs)
        outputs = tuple(map(self._store, result if len(node.outputs) > 1 else [result]))
        if self._wiping and self._is_wiped(node, inputs, result):
            self._values[outputs[0]] = np.zeros_like(result)
            self._wiping.update(outputs)
            return outputs
        elastic = not self.elastic.isdisjoint(inputs)
        shape_only = isinstance(node.op, Shape | Shape_i)
        if not (shape_only or self._drawn.isdisjoint(inputs)):
            self._drawn.update(outputs)
        if self.varying.isdisjoint(inputs[1:] if shape_only and not elastic else inputs):
            if self.varying.isdisjoint(inputs):
                self._folded.append(Step(node, run, inputs, outputs))
            else:
                self._of_shapes[outputs[0]] = result
            return outputs
        if elastic or (not isinstance(node.op, _SHAPE_KEEPING) and self._steers(node, inputs)):
            self.elastic.update(outputs)
        if isinstance(node.op, Assert) and is_continuous(node.out):
            # It has held at the examples.
            run = partial(checked, np.nan)
        self.varying.update(outputs)
        self.steps.append(Step(node, run, inputs, outputs))
        return outputs

    def _example(self, node: Apply, run: Kernel, inputs: tuple[int, ...]) -> Any:
        operands = [self._values[slot] for slot in inputs]
        if isinstance(run, Stepper):
            # One pass does not pay for compiling.
            return run.interpreted(*operands)
        op, made = scalar_op(node.op), node.outputs[0].type
        shape: tuple[int, ...] = (0,)
        if self._sketch and not self.varying.isdisjoint(inputs) and len(node.outputs) == 1:
            if isinstance(node.op, BlackBox):
                return np.broadcast_to(0.5, node.op.output_shape(operands))
            if op is not None and not isinstance(op, ps.Second) and made.ndim == 1:
                shape = np.broadcast_shapes(*map(np.shape, operands))
            elif is_dot(node.op) and made.ndim == 2 and operands[0].shape[1] == len(operands[1]):
                shape = (len(operands[0]), operands[1].shape[1])
            elif is_lookup(node) and inputs[1] not in self.varying and operands[1].ndim:
                shape = _looked_up(*operands)
        long = shape[0] >= _LONG and made.dtype == "float64"
        return np.broadcast_to(0.5, shape) if long else run(*operands)

    def _is_wiped(self, node: Apply, inputs: tuple[int, ...], result: Any) -> bool:
        if self._wiping.isdisjoint(inputs) or getattr(result, "dtype", None) != np.float64:
            return False
        op = scalar_op(node.op)
        if isinstance(op, ps.Mul) or is_dot(node.op):
            return True
        if isinstance(op, ps.TrueDiv):
            return inputs[0] in self._wiping
        return self.varying.isdisjoint(inputs) and not result.any()

    def _steers(self, node: Apply, inputs: tuple[int, ...]) -> bool:
        """Whether the values of a step's varying inputs may change its outputs' shapes."""
        op = node.op
        if all(None not in getattr(output.type, "shape", ()) for output in node.outputs):
            return False
        loop = isinstance(op, Scan) and not op.info.as_while
        # A core operation with a signature has lengths that follow from those of its inputs.
        known = isinstance(op, _INDEXED) or loop or hasattr(op, "gufunc_signature") or is_dot(op)
        pairs = zip(node.inputs, inputs, strict=True)
        return not known or any(s in self.varying and not is_continuous(v) for v, s in pairs)

    def _prune(self) -> None:
        needed, steps = set(self.outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        self.steps, self.needed = steps[::-1], needed
        self.constants = [
            value if slot in needed and slot not in self.varying else None
            for slot, value in enumerate(self._values)
        ]
        del self._values, self._known, self._data

    @cached_property
    def _reading_data(self) -> list[int] | None:
        """The constants that come from data; None if their values may matter to the structure."""
        if self.elastic or self._wiping or self._drawn or self.opened or self.black_boxes:
            return None
        reached = {slot for slot, (_, form) in self._leaves.items() if form}
        for step in self._folded:
            reached.update(() if reached.isdisjoint(step.inputs) else step.outputs)
        constants = sorted(reached & self.needed)
        for node, _, inputs, outputs in self.steps:
            if not reached.isdisjoint(inputs):
                if not (isinstance(node.op, Elemwise | DimShuffle | CAReduce) or is_dot(node.op)):
                    return None
                reached.update(outputs)
        return constants

    @property
    def reads_data(self) -> bool:
        """Whether other data might change its outputs."""
        return self._reading_data != []

    @np.errstate(all="ignore")
    def on(self, data: Data) -> "Program | None":
        """The same steps with other data, which spares reading the graph again.

        It is None unless every proof about the steps still holds. The data must have the same
        types, may meet the inputs only in arithmetic, and must give any single number, such as an
        exponent, the same value. Only the examples of constant outputs are new.
        """
        if (changed := self._reading_data) is None:
            return None
        if not any(form for _, form in self._leaves.values()):
            return self
        values, reshaped = dict(self._of_shapes), False
        for slot, (leaf, form) in self._leaves.items():
            values[slot] = widen(leaf_value(leaf, data))
            if (found := _form(leaf, values[slot], data))[1:] != form[1:]:
                return None
            reshaped |= found != form
        if reshaped and self._of_shapes:
            return None
        for _, run, reads, writes in self._folded:
            result = run(*[values[slot] for slot in reads])
            values.update(zip(writes, result if len(writes) > 1 else [result], strict=True))
        other, resized = copy(self), dict[int, tuple[int, ...]]()
        other.constants = self.constants.copy()
        for slot in changed:
            new = other.constants[slot] = values[slot]
            if np.shape(new) != self.shapes[slot]:
                resized[slot] = np.shape(new)
            elif np.size(new) == 1 and new != self.constants[slot]:
                return None
        if resized and not self._spread(resized):
            return None
        other.shapes = [resized.get(slot, shape) for slot, shape in enumerate(self.shapes)]
        other.example_outputs = [
            values.get(slot, np.zeros_like(old, shape=resized[slot]) if slot in resized else old)
            for slot, old in zip(self.outputs, self.example_outputs, strict=True)
        ]
        return other

    def _spread(self, resized: dict[int, tuple[int, ...]]) -> bool:
        """To some constants' new shapes, add those that follow.

        False unless they are columns of one length that meet only each other and single numbers,
        and nothing else is so long that it might be taken for a column.
        """
        changes = {(self.shapes[slot], new) for slot, new in resized.items()}
        old, new = changes.pop()
        if changes or len(old) != 1 or len(new) != 1:
            return False
        for node, _, inputs, outputs in self.steps:
            if not resized.keys().isdisjoint(inputs):
                fits = all(slot in resized or self.shapes[slot] in ((), (1,)) for slot in inputs)
                if not (fits and isinstance(node.op, Elemwise)):
                    return False
                resized.update(dict.fromkeys(outputs, new))
        others = (math.prod(self.shapes[slot]) for slot in self.needed - resized.keys())
        return max(others, default=1) < min(*old, *new)

    def require_real_function(self) -> None:
        """Refuse outputs that are random or complex."""
        if self._is_random:
            raise ModelError(
                "The model computes with a random variable that has no name, such as "
                "pm.Normal.dist(), so each evaluation would give another value. Name it, as in "
                'pm.Normal("a"), to make it a parameter. If the body of a scan uses a parameter, '
                "pass that in non_sequences."
            )
        if any(map(np.iscomplexobj, self.example_outputs)):
            raise ModelError(
                "The model gives a complex number where a real one is needed. Take pt.real, "
                "pt.imag or abs of it."
            )

    @cached_property
    def black_boxes(self) -> list[Step]:
        """The steps that have no derivative of their own."""
        return [step for step in self.steps if is_black_box(step.node)]

    @cached_property
    def blas(self) -> Callable[[], AbstractContextManager[None]]:
        """Makes the context to run in. Between small factorisations, BLAS's threads only spin."""
        sizes = [
            max(self.shapes[step.inputs[0]][-1:]) for step in self.steps if matrix_op(step.node)
        ]
        return single_threaded_blas if 0 < max(sizes, default=0) < _THREADED_ORDER else nullcontext

    @cached_property
    def spent(self) -> list[list[int]]:
        """For each step, the slots that no later one reads and that are not outputs."""
        last = {slot: index for index, step in enumerate(self.steps) for slot in step.inputs}
        return [
            [slot for slot in set(step.inputs) if last[slot] == index and slot not in self.outputs]
            for index, step in enumerate(self.steps)
        ]

    def run(
        self, inputs: Sequence[Any], *, absorbing: bool = False, keep: bool = True
    ) -> list[Any]:
        """The value of every slot; without ``keep``, of the outputs' slots alone.

        With ``absorbing``, zero times anything is zero.
        """
        values = [*inputs, *self.constants[len(inputs) :]]
        with np.errstate(all="ignore"), self.blas():
            for index, (node, run, reads, writes) in enumerate(self.steps):
                if absorbing:
                    run = absorbing_kernel(node.op) or run
                result = run(*[values[slot] for slot in reads])
                if len(writes) == 1:
                    values[writes[0]] = result
                else:
                    for slot, value in zip(writes, result, strict=True):
                        values[slot] = value
                for slot in () if keep else self.spent[index]:
                    values[slot] = None
        return values

    def __call__(self, *inputs: Any) -> list[Any]:
        values = self.run(inputs, keep=False)
        return [values[slot] for slot in self.outputs]


def evaluate(
    outputs: Sequence[Variable],
    data: Data | None = None,
    given: Mapping[Variable, Any] | None = None,
) -> list[Array]:
    """The values of some expressions, computed once."""
    if not given and all(isinstance(output, SharedVariable | Constant) for output in outputs):
        return [np.asarray(widen(leaf_value(output, data or {}))) for output in outputs]
    return [np.asarray(value) for value in Program(given or {}, outputs, data).example_outputs]


def numbers(result: object) -> Array:
    """What a user's function returned, as an array, even if it computed with tensors."""
    return evaluate([result])[0] if isinstance(result, Variable) else np.asarray(result)
