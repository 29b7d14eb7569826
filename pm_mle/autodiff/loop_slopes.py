"""Exact derivatives of a recursion, with no loop over its steps.

Its histories h solve h = F(h, u), in which F is the body at all steps at once and u holds the other
inputs. A step reads only a few earlier ones, so A = I - ∂F/∂h is triangular and banded, and

    the tangents solve   A dh = ∂F/∂u du,
    the adjoints solve   Aᵀλ = c,  for a total's slopes c in h; its slopes in u are λᵀ ∂F/∂u.

The adjoints' own tangents, which a Hessian needs, solve Aᵀ dλ = dc + d(∂F/∂h)ᵀ λ.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from scipy.linalg import lapack

from pm_mle.autodiff.loops import KEPT_LOOPS, Graph, Recursion, all_steps, opened
from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import Program, Step
from pm_mle.autodiff.tangents import (
    Differentiator,
    Operands,
    Rule,
    has_series,
)
from pm_mle.core.arrays import Array, broadcast

# The most numbers in the tangents of one tap; more directions than fit are taken in turns.
_TANGENT_CELLS = 1_000_000


def with_adjoints(node: Apply, inputs: Sequence[Variable]) -> list[Variable] | None:
    """The outputs of a loop that suits opening, in a form that has a symbolic gradient."""
    graph = opened(node, _Differentiable)
    return None if graph is None else _bound(graph, inputs)


def _bound(graph: Graph, inputs: Sequence[Variable]) -> list[Variable]:
    given = dict(zip(graph.inputs, inputs, strict=True))
    return list(clone_replace(graph.outputs, given, rebuild_strict=False))


@lru_cache(KEPT_LOOPS)
def _pulled_back(op: Recursion) -> Graph:
    """From the inputs of F and the adjoints λ, the slopes of λᵀF in each of those inputs."""
    inputs, outputs = all_steps(op)
    adjoints = [output.type() for output in outputs]
    total = pt.add(*((a * output).sum() for a, output in zip(adjoints, outputs, strict=True)))
    real = list(filter(is_continuous, inputs))
    found = dict(zip(real, grad(total, real, disconnected_inputs="ignore"), strict=True))
    if has_series(list(found.values())):
        raise NotImplementedError("The slopes of this loop's body are series.")
    return Graph([*inputs, *adjoints], [found.get(v, pt.zeros_like(v, "float64")) for v in inputs])


@lru_cache(KEPT_LOOPS)
def _pulled_to_taps(op: Recursion) -> Graph:
    inputs, outputs = _pulled_back(op)
    return Graph(inputs, outputs[: len(op.taps)])


class _Differentiable(Recursion):
    def pullback(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], slopes: Sequence[Variable]
    ) -> list[Variable]:
        others = self.parts(inputs)[2]
        slopes = [
            pt.zeros_like(history) if isinstance(slope.type, DisconnectedType) else slope
            for history, slope in zip(outputs, slopes, strict=True)
        ]
        adjoints = _Adjoint(self)(*outputs, *slopes, *others, return_list=True)
        pairs = list(zip(adjoints, map(max, self.lags), strict=True))
        given = [*self.tapped(outputs), *others, *(each[depth:] for each, depth in pairs)]
        pulled = _bound(_pulled_back(self), given)[len(self.taps) :]
        return [DisconnectedType()(), *(each[:depth] for each, depth in pairs), *pulled]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[place > 0] * len(node.outputs) for place in range(len(node.inputs))]


class _Adjoint(Op):  # type: ignore[misc]
    """λ, from the histories, the slopes c in them, and the sequences and constants."""

    __props__ = ("recursion",)
    # A `Program` takes this to mean that the outputs' shapes follow from those of the inputs.
    gufunc_signature = None

    def __init__(self, recursion: Recursion) -> None:
        self.recursion = recursion

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [history.type() for history in self.parts(inputs)[0]])

    def parts[T](self, inputs: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        states = len(self.recursion.lags)
        return inputs[:states], inputs[states : 2 * states], inputs[2 * states :]

    def pushforward(self, *_: Any) -> list[Variable]:
        raise NotImplementedError("It is no black box, but only LoopDifferentiator has its rule.")

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        histories, slopes, others = self.parts(inputs)
        system = _System.at(self.recursion, histories, others)
        found = system.solve([slope[None] for slope in slopes], transposed=True)
        for cell, adjoint in zip(output_storage, found, strict=True):
            cell[0] = adjoint[0]


class _Evaluated:
    """A graph of a recursion at some values, through which tangents can be pushed."""

    def __init__(
        self, graph: Callable[[Recursion], Graph], op: Recursion, operands: Sequence[Any]
    ) -> None:
        kept = _kept(graph, op, tuple((each.shape, each.dtype) for each in operands))
        if not kept:
            inputs, outputs = graph(op)
            kept.append(Differentiator(Program(dict(zip(inputs, operands, strict=True)), outputs)))
        self._differentiator, self._operands = kept[0], operands
        self._values = self._differentiator.program.run(operands)

    def push(self, tangents: Operands, count: int) -> list[Array]:
        """The outputs' tangents, in full, from those of the first inputs in so many directions."""
        program, values = self._differentiator.program, self._values
        seeds = {slot: {0: tangent} for slot, tangent in enumerate(tangents) if tangent is not None}
        found = [each.get(0, 0.0) for each in self._differentiator.push(values, seeds, False)]
        if any(np.isnan(np.sum(each)) for each in found):
            values = program.run(self._operands, absorbing=True)
            found = [each.get(0, 0.0) for each in self._differentiator.push(values, seeds, True)]
        pairs = zip(found, program.outputs, strict=True)
        return [broadcast(each, (count, *values[slot].shape)) for each, slot in pairs]


@lru_cache(4 * KEPT_LOOPS)
def _kept(*key: object) -> list[Any]:
    """A place for what was made under a key."""
    return []


class _System:
    """The matrix A at some histories. Its order is by step, then by state and element."""

    def __init__(self, op: Recursion, histories: Sequence[Array], others: Sequence[Any]) -> None:
        self.histories, self._depths = histories, [max(lags) for lags in op.lags]
        self.body = _Evaluated(all_steps, op, [*op.tapped(histories), *others])
        self._edges = np.cumsum([0, *(math.prod(history.shape[1:]) for history in histories)])
        width, depth, steps = (
            self._edges[-1],
            max(self._depths),
            len(histories[0]) - self._depths[0],
        )
        # One direction for each element of each tap, which moves it at every step at once.
        taps = [(lag, *self._edges[state : state + 2]) for state, lag in op.taps]
        elements = [(lag, column) for lag, first, last in taps for column in range(first, last)]
        seeds = np.split(np.eye(len(elements)), np.cumsum([b - a for _, a, b in taps[:-1]]), axis=1)
        shapes = [histories[state].shape[1:] for state, _ in op.taps]
        # LAPACK holds the element (i, j) at [i - j, j], in Fortran's order.
        band = np.zeros((depth + steps, width, (depth + 1) * width))
        turn = max(_TANGENT_CELLS // (steps * width), 1)
        for first in range(0, len(elements), turn):
            some, count = slice(first, first + turn), len(elements[first : first + turn])
            units = [s[some].reshape(count, 1, *own) for s, own in zip(seeds, shapes, strict=True)]
            found = [each.reshape(count, steps, -1) for each in self.body.push([*units], count)]
            for (lag, column), slopes in zip(elements[some], np.dstack(found), strict=True):
                offset = lag * width - column
                band[depth - lag : -lag, column, offset : offset + width] = -slopes
        self._band = band.reshape(-1, band.shape[-1]).T

    @classmethod
    def at(cls, op: Recursion, histories: Sequence[Array], others: Sequence[Any]) -> "_System":
        """A gradient and its tangents are taken at the very same arrays, and share one system."""
        last = _kept(op)
        found: _System | None = last[0] if last else None
        if found is None or found.histories[0] is not histories[0]:
            last[:] = [found := cls(op, histories, others)]
        return found

    def solve(self, sides: Sequence[Array], *, transposed: bool = False) -> list[Array]:
        """For right-hand sides that are shaped as the histories, after an axis of directions."""
        count, width, deepest = len(sides[0]), self._edges[-1], max(self._depths)
        whole = np.zeros((count, self._band.shape[1] // width, width))
        places = [
            np.s_[:, deepest - depth :, first:last]
            for depth, first, last in zip(self._depths, self._edges, self._edges[1:], strict=False)
        ]
        for place, side in zip(places, sides, strict=True):
            whole[place] = side.reshape(count, side.shape[1], -1)
        flat = whole.reshape(count, -1).T
        whole = lapack.dtbtrs(self._band, flat, "L", "NT"[transposed], "U")[0].T.reshape(
            whole.shape
        )
        return [whole[place].reshape(side.shape) for place, side in zip(places, sides, strict=True)]


def _sides(tangents: Sequence[Array | None], like: Sequence[Array], count: int) -> list[Array]:
    """Tangents in full, as arrays that may be added to."""
    pairs = zip(tangents, like, strict=True)
    return [np.zeros((count, *value.shape)) + (0 if t is None else t) for t, value in pairs]


def _of_histories(
    op: Recursion, operands: list[Any], histories: list[Array], tangents: Operands, count: int
) -> list[Array]:
    (_, firsts, others), (_, of_firsts, of_others) = op.parts(operands), op.parts(tangents)
    system = _System.at(op, histories, others)
    later = system.body.push([*[None] * len(op.taps), *of_others], count)
    pairs = zip(_sides(of_firsts, firsts, count), later, strict=True)
    return system.solve([np.concatenate(pair, axis=1) for pair in pairs])


def _of_adjoints(
    adjoint: _Adjoint, operands: list[Any], adjoints: list[Array], tangents: Operands, count: int
) -> list[Array]:
    op, (histories, _, others) = adjoint.recursion, adjoint.parts(operands)
    of_histories, of_slopes, of_others = adjoint.parts(tangents)
    later = [each[max(lags) :] for each, lags in zip(adjoints, op.lags, strict=True)]
    pulled = _Evaluated(_pulled_to_taps, op, [*op.tapped(histories), *others, *later])

    def tapped(arrays: list[Array]) -> list[Array]:
        return [tap.swapaxes(0, 1) for tap in op.tapped([each.swapaxes(0, 1) for each in arrays])]

    sides, of_taps = _sides(of_slopes, histories, count), _sides(of_histories, histories, count)
    for side, part in zip(
        tapped(sides), pulled.push([*tapped(of_taps), *of_others], count), strict=True
    ):
        side += part
    return _System.at(op, histories, others).solve(sides, transposed=True)


class LoopDifferentiator(Differentiator):
    """Also pushes tangents through recursions and their adjoints."""

    def _rule(self, step: Step, values: list[Any], absorbing: bool) -> Rule:
        op = step.node.op
        if not isinstance(op, Recursion | _Adjoint):
            return super()._rule(step, values, absorbing)
        operands, outputs = ([values[s] for s in slots] for slots in (step.inputs, step.outputs))
        exact = (
            partial(_of_adjoints, op) if isinstance(op, _Adjoint) else partial(_of_histories, op)
        )

        def rule(tangents: Operands) -> Any:
            count = next(len(tangent) for tangent in tangents if tangent is not None)
            found = exact(operands, outputs, tangents, count)
            if absorbing and any(np.isnan(each).any() for each in found):
                # A state that rests where the body's slope is infinite, as that of √h is at zero.
                return self._one_by_one(step, values, tangents)
            return found if len(found) > 1 else found[0]

        return rule
