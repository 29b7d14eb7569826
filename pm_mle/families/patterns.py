"""The small pieces of algebra by which a family recognises itself in a graph."""

import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import equal_computations
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape

from pm_mle.autodiff.expressions import distribution, literal, reached, substitute
from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.program import REARRANGING

# The power of each input of an operation.
_POWERS: dict[type, list[float | None]] = {
    ps.TrueDiv: [1.0, -1.0],
    ps.Reciprocal: [-1.0],
    ps.Sqr: [2.0],
    ps.Sqrt: [0.5],
}


def unwrapped(graph: TensorVariable) -> TensorVariable:
    """A graph without the operations that only name it or state its shape."""
    while graph.owner and (
        isinstance(graph.owner.op, TypeCastingOp | SpecifyShape)
        or isinstance(scalar_op(graph.owner.op), ps.Identity)
    ):
        graph = graph.owner.inputs[0]
    return graph


def unpadded(graph: TensorVariable) -> TensorVariable:
    """The same, and without the leading axes of length one that broadcasting would add again."""
    graph = unwrapped(graph)
    if graph.owner and isinstance(op := graph.owner.op, DimShuffle) and op.is_left_expand_dims:
        return unpadded(graph.owner.inputs[0])
    return graph


def operands(graph: TensorVariable, kind: type) -> list[TensorVariable]:
    """The inputs of an elementwise operation of some kind; none if the graph is something else."""
    node = unpadded(graph).owner
    return list(map(unpadded, node.inputs)) if node and isinstance(scalar_op(node.op), kind) else []


def alike(first: TensorVariable, second: TensorVariable) -> bool:
    """Whether two graphs are the same computation, apart from broadcasting and numbers' types."""
    first, second = unpadded(first), unpadded(second)
    if first is second:
        return True
    ours, theirs = first.owner, second.owner
    if ours and theirs and isinstance(ours.op, Elemwise) and isinstance(theirs.op, Elemwise):
        same = ours.op == theirs.op and len(ours.inputs) == len(theirs.inputs)
        if same and len(ours.inputs) == 2 and isinstance(ours.op.scalar_op, ps.Sub):
            return all(map(alike, ours.inputs, theirs.inputs))
    return bool(equal_computations([first], [second], strict_dtype=False))


@dataclass(frozen=True)
class Context:
    """What a match may ask of the model that a graph belongs to."""

    # The variables that the solver moves.
    inputs: Collection[TensorVariable]
    shape: Callable[[TensorVariable], tuple[int, ...]]

    def varies(self, graph: TensorVariable) -> bool:
        return bool(reached([graph], self.inputs))

    def length(self, graph: TensorVariable, axis: int) -> int:
        """The length of one axis. Working out a shape is slow, so its type is asked first."""
        known: int | None = graph.type.shape[axis]
        return self.shape(graph)[axis] if known is None else known

    def log(self, graph: TensorVariable) -> tuple[TensorVariable, bool]:
        """The logarithm of a product, and whether it took none of anything that varies.

        So exposure * exp(η) gives η + log(exposure), and α / (α / exp(η)) gives η.
        """
        parts, known = [], {}
        for factor, power in factors_of(graph).items():
            node = factor.owner
            if exponent := operands(factor, ps.Exp):
                part = exponent[0]
            elif not self.varies(factor):
                known[factor] = power
                continue
            elif node and isinstance(node.op, REARRANGING) and len(node.outputs) == 1:
                inner, direct = self.log(node.inputs[0])
                if not direct or inner.type.shape != node.inputs[0].type.shape:
                    return pt.log(graph), False
                part = node.op(inner, *node.inputs[1:])
            else:
                return pt.log(graph), False
            parts.append(part if power == 1 else power * part)
        if parts and known:
            parts.append(pt.log(product_of({f.astype("float64"): p for f, p in known.items()})))
        return (sum(parts[1:], parts[0]), True) if parts else (pt.log(graph), False)

    def pick(self, graph: TensorVariable, axis: int, index: int) -> TensorVariable:
        """One slice of a graph, computed from only what that slice needs.

        So a column of X @ B is X times a column of B, and has that design and no wider one.
        """
        graph = unwrapped(graph)
        node, axis = graph.owner, axis % graph.ndim
        op, index = node and node.op, 0 if graph.type.broadcastable[axis] else index
        if isinstance(op, MakeVector):
            return node.inputs[index]
        if isinstance(op, Elemwise) and len(node.outputs) == 1:
            if isinstance(op.scalar_op, ps.Second) and not self.varies(node.inputs[1]):
                return self.pick(node.inputs[1], axis, index)
            return op(*(self.pick(source, axis, index) for source in node.inputs))
        if isinstance(op, Alloc) and not node.inputs[0].ndim:
            return node.inputs[0]
        if isinstance(op, DimShuffle) and not op.drop:
            order, source = list(op.new_order), node.inputs[0]
            if (inner := order.pop(axis)) == "x":
                return source if order == list(range(source.ndim)) else source.dimshuffle(order)
            picked = _with_axes(self.pick(source, inner, index), source.ndim - 1)
            return picked.dimshuffle([k if k == "x" else k - (k > inner) for k in order])
        if node and is_dot(op) and graph.ndim == 2 and axis == 1:
            column = self.pick(node.inputs[1], 1, index)
            return pt.dot(node.inputs[0], column) if column.ndim else _times(node.inputs[0], column)
        if isinstance(op, Join) and op.axis % graph.ndim == axis:
            ends = list(accumulate(self.length(source, axis) for source in node.inputs))
            place = next(place for place, end in enumerate(ends) if index < end)
            return self.pick(node.inputs[place], axis, index - [0, *ends][place])
        return graph[(slice(None),) * axis + (index,)]


def _with_axes(graph: TensorVariable, count: int) -> TensorVariable:
    return pt.shape_padleft(graph, count - graph.ndim) if graph.ndim < count else graph


def _times(matrix: TensorVariable, number: TensorVariable) -> TensorVariable:
    """A matrix times a vector that repeats one number, which is most often a baseline's zero."""
    return number if literal(number) == 0 else matrix.sum(axis=1) * number


def factors_of(graph: TensorVariable) -> dict[TensorVariable, float]:
    """What a product, a quotient or a power is made of, each with its power."""
    graph = unpadded(graph)
    op, inputs = (scalar_op(graph.owner.op), graph.owner.inputs) if graph.owner else (None, [])
    own: list[float | None] | None = _POWERS.get(type(op))
    if isinstance(op, ps.Mul):
        own = [1.0] * len(inputs)
    elif isinstance(op, ps.Pow):
        own = [literal(inputs[1])]
    if own is None or None in own:
        return {graph: 1.0}
    powers: dict[TensorVariable, float] = {}
    for source, outer in zip(inputs, own, strict=False):
        assert outer is not None
        inner = factors_of(source)
        if outer % 1 and not all(operands(factor, ps.Exp) for factor in inner):
            # The root of a product is not that of its factors, if they may be negative.
            return {graph: 1.0}
        for factor, power in inner.items():
            factor = next((known for known in powers if alike(known, factor)), factor)
            powers[factor] = powers.get(factor, 0) + outer * power
    return {factor: power for factor, power in powers.items() if power}


def product_of(powers: dict[TensorVariable, float]) -> TensorVariable:
    factors = [factor if power == 1 else factor**power for factor, power in powers.items()]
    return reduce(operator.mul, factors) if factors else pt.constant(1.0, dtype="float64")


def zero_inflation(
    op: Op, parameters: list[TensorVariable], context: Context
) -> tuple[TensorVariable, tuple[Op, list[TensorVariable]]] | None:
    """For a mixture of zero and one other distribution, that one's weight and parameters."""
    if not isinstance(op, MixtureRV) or len(parameters) != 3:
        return None
    weights, zero, other = parameters
    point, values = distribution(zero)
    if not isinstance(point, DiracDeltaRV) or literal(values[0]) != 0:
        return None
    rest, psi = (context.pick(weights, -1, place) for place in (0, 1))
    return (psi, distribution(other)) if alike(rest, 1 - psi) or alike(psi, 1 - rest) else None


def inlined(graph: TensorVariable) -> TensorVariable:
    """The output of an operation that has an inner graph, written as that graph."""
    inner = graph.owner.op.fgraph.unfreeze()
    given = dict(zip(inner.inputs, graph.owner.inputs, strict=True))
    return substitute([inner.outputs[graph.index]], given)[0]
