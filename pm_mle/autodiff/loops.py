"""Opens a ``scan`` into the part that has to go step by step, and the parts that need not.

What does not read an earlier state is worked out for all steps at once, before the loop. What no
later step reads is worked out likewise, after it. Only the `Recursion` of the states is left.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FrozenFunctionGraph, FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type
from pytensor.scan.op import Scan
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.type import TensorType

from pm_mle.autodiff.black_box import is_black_box
from pm_mle.autodiff.performers import kind

# The slopes of each step's m numbers in those of the K steps before take m² (K + 1) cells. With
# more in one step, or in all, a loop stays as PyTensor wrote it.
_STEP_CELLS, _ALL_CELLS = 200_000, 20_000_000
# How many loops keep the graphs and programs that were made for them.
KEPT_LOOPS = 32


class Graph(NamedTuple):
    """Expressions in some placeholders."""

    inputs: list[Variable]
    outputs: list[Variable]


class Recursion(Op):  # type: ignore[misc]
    """States h with h[t] = body(h[t - lag] for some lags, sequences[t], constants).

    Its inputs are the number of steps, each state's first values, the sequences and the constants.
    Its outputs are the states' histories, which begin with those first values.
    """

    __props__ = ("body", "lags", "sequences")

    def __init__(
        self, body: FrozenFunctionGraph, lags: tuple[tuple[int, ...], ...], sequences: int
    ) -> None:
        self.body, self.lags, self.sequences = body, lags, sequences

    def make_node(self, *inputs: Variable) -> Apply:
        firsts = inputs[1 : 1 + len(self.lags)]
        outputs = [pt.tensor(dtype="float64", shape=(None, *v.type.shape[1:])) for v in firsts]
        return Apply(self, list(inputs), outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        raise NotImplementedError("A recursion is run by a Program.")

    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], slopes: Sequence[Variable]
    ) -> list[Variable]:
        raise NotImplementedError("The derivatives of a recursion are in loop_slopes.")

    def parts[T](self, inputs: Sequence[T]) -> tuple[T, Sequence[T], Sequence[T]]:
        """The number of steps, the first values, and the sequences with the constants."""
        return inputs[0], inputs[1 : 1 + len(self.lags)], inputs[1 + len(self.lags) :]

    @property
    def taps(self) -> list[tuple[int, int]]:
        """The state and the lag of each earlier value that the body reads."""
        return [(state, lag) for state, lags in enumerate(self.lags) for lag in lags]

    def tapped(self, histories: Sequence[Any]) -> list[Any]:
        """Those values at every step."""
        return _tapped(self.lags, histories)


def _tapped(lags: Sequence[Sequence[int]], histories: Sequence[Any]) -> list[Any]:
    pairs = zip(histories, lags, strict=True)
    return [history[max(own) - lag : -lag] for history, own in pairs for lag in own]


def _at_every_step(
    outputs: Sequence[Variable], given: dict[Variable, Variable], like: Variable
) -> list[Variable]:
    """Some of a body's values, from inputs that have an axis of steps, as ``like`` has."""
    found = vectorize_graph(list(outputs), given) if outputs else []
    return [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (like.shape[0], *new.shape))
        for old, new in zip(outputs, found, strict=True)
    ]


@lru_cache(KEPT_LOOPS)
def all_steps(op: Recursion) -> Graph:
    """The body for all steps at once: from the taps, sequences and constants to the states."""
    body, stepped = op.body.unfreeze(), len(op.taps) + op.sequences
    inputs = [
        pt.tensor(dtype=v.type.dtype, shape=(None, *v.type.shape)) if place < stepped else v.type()
        for place, v in enumerate(body.inputs)
    ]
    given = dict(zip(body.inputs, inputs, strict=True))
    return Graph(inputs, _at_every_step(body.outputs, given, inputs[0]))


def suits(op: Scan, operands: Sequence[Any]) -> bool:
    """Whether a loop keeps its whole history at these values, and has few enough states."""
    info, steps = op.info, int(operands[0])
    if info.n_mit_mot or info.n_untraced_sit_sot or info.as_while or steps < 1:
        return False
    buffers = [*op.outer_mitsot(operands), *op.outer_sitsot(operands)]
    depths = [-min(taps) for taps in info.tap_array]
    cells = sum(np.size(buffer[0]) for buffer in buffers) ** 2 * (max(depths, default=0) + 1)
    return (
        all(len(sequence) >= steps for sequence in op.outer_seqs(operands))
        and all(len(b) == depth + steps for b, depth in zip(buffers, depths, strict=True))
        and all(length == steps for length in op.outer_nitsot(operands))
        and cells <= min(_STEP_CELLS, _ALL_CELLS / steps)
    )


def opened(node: Apply, recursion: Callable[..., Recursion] = Recursion) -> Graph | None:
    """A loop that `suits`, as a graph without it. None unless its body is plain arithmetic."""
    return _opened(node.op, tuple(variable.type for variable in node.inputs), recursion)


@lru_cache(KEPT_LOOPS)
def _opened(op: Scan, types: tuple[Type, ...], recursion: Callable[..., Recursion]) -> Graph | None:
    body, lags = _unpacked(op), tuple(tuple(-t for t in own) for own in op.info.tap_array)
    updates, extras = body.outputs[: len(lags)], body.outputs[len(lags) :]
    if (
        not all(
            isinstance(v.type, TensorType) and not hasattr(v.type, "format") for v in body.inputs
        )
        or any(update.type.dtype != "float64" for update in updates)
        or any(kind(variable) == "c" for variable in body.variables)
        or any(
            isinstance(node.op, Scan | IfElse) or is_black_box(node) for node in body.apply_nodes
        )
    ):
        return None
    inputs = [each() for each in types]
    steps, sequences = inputs[0], op.inner_seqs(body.inputs)
    taps = body.inputs[len(sequences) : len(sequences) + sum(map(len, lags))]
    given = {
        inner: outer[:steps] for inner, outer in zip(sequences, op.outer_seqs(inputs), strict=True)
    } | dict(zip(op.inner_non_seqs(body.inputs), op.outer_non_seqs(inputs), strict=True))
    histories: list[Variable] = []
    try:
        if lags:
            buffers = [*op.outer_mitsot(inputs), *op.outer_sitsot(inputs)]
            firsts = [buffer[: max(own)] for buffer, own in zip(buffers, lags, strict=True)]
            core, stepped, constants = _core(updates, taps, given)
            made = recursion(core, lags, len(stepped))
            histories = made(steps, *firsts, *stepped, *constants, return_list=True)
            given |= dict(zip(taps, _tapped(lags, histories), strict=True))
            all_steps(made)
        return Graph(inputs, [*histories, *_at_every_step(extras, given, pt.arange(steps))])
    except (NotImplementedError, TypeError, ValueError):
        # PyTensor cannot give every operation a further axis.
        return None


def _unpacked(op: Scan) -> FunctionGraph:
    """A loop's body without the wrappers that PyTensor would run once for each step."""
    body, wrappers = op.fgraph.unfreeze(), (OpFromGraph, ViewOp, CheckParameterValue)
    while found := [node for node in body.toposort() if isinstance(node.op, wrappers)]:
        for node in found:
            value, *conditions = node.inputs
            if isinstance(node.op, OpFromGraph):
                plain = node.op.fgraph.bind(node.inputs)
            else:
                holds = pt.all([_as_tensor(each) for each in conditions]) if conditions else None
                plain = [value if holds is None else pt.switch(holds, value, -np.inf)]
            body.replace_all(list(zip(node.outputs, plain, strict=True)))
    return body


def _as_tensor(condition: Variable) -> Variable:
    node = condition.owner
    return (
        node.inputs[0]
        if node and isinstance(node.op, ScalarFromTensor)
        else pt.as_tensor(condition)
    )


def _is_literal(variable: Variable) -> bool:
    """Whether it may stay in a body, whose programs outlive the data that they were made for."""
    return isinstance(variable, Constant) and (np.size(variable.data) == 1 or kind(variable) != "f")


def _core(
    updates: list[Variable], taps: list[Variable], given: dict[Variable, Variable]
) -> tuple[FrozenFunctionGraph, list[Variable], list[Variable]]:
    """The part of a body that reads the taps, with the sequences and constants that it needs."""
    inside, read = set(taps), list(updates)
    for node in toposort(updates):
        # An index is no tensor, so it cannot be passed in.
        is_index = not isinstance(node.outputs[0].type, TensorType)
        if is_index or any(v in inside and isinstance(v.type, TensorType) for v in node.inputs):
            inside.update(node.outputs)
    for node in reversed(list(toposort(updates))):
        if not inside.isdisjoint(set(node.outputs).intersection(read)):
            read += node.inputs
    before = [v for v in dict.fromkeys(read) if v not in inside and not _is_literal(v)]
    outer = dict(zip(before, vectorize_graph(before, given) if before else [], strict=True))
    stepped = [v for v in before if outer[v].ndim > v.ndim]
    constants = [v for v in before if outer[v].ndim == v.ndim]
    fresh = {v: v.type() for v in (*taps, *stepped, *constants)}
    core = FrozenFunctionGraph.from_io(list(fresh.values()), clone_replace(updates, fresh))
    return core, [outer[v] for v in stepped], [outer[v] for v in constants]
