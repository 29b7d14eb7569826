"""Reads a predictor's dependence on the effects as Z Λ z, by following them through its steps.

Most hierarchies only scale their effects, look them up by group, multiply them by data and add
them. Each value is then a sum of a few terms, which takes no symbolic derivative to find, and
which shows where the parameters end and the rows begin.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum

from pm_mle.autodiff.expressions import reached
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.kernels import is_dot, is_lookup, scalar_op
from pm_mle.autodiff.program import REARRANGING, Program, Step
from pm_mle.core.arrays import Array, numbered
from pm_mle.likelihoods.marginal.loadings import Loadings
from pm_mle.likelihoods.marginal.slots import Slots
from pm_mle.model.predictors import Nonlinear

_MAX_TERMS = 100


class _Other(Exception):
    """The predictor has some other form."""


class _Term(NamedTuple):
    """In each element: one effect, times a known number, times one element of each factor.

    The arrays have all the axes of the value, and broadcast to its shape.
    """

    effects: Array
    known: Array
    # Graphs of the parameters alone, each with its flat places.
    factors: tuple[tuple[TensorVariable, Array], ...] = ()

    def mapped(self, function: Callable[[Array], Array]) -> "_Term":
        factors = tuple((graph, function(places)) for graph, places in self.factors)
        return _Term(function(self.effects), function(self.known), factors)


def read_loadings(mean: Function, inputs: Inputs) -> tuple[Loadings, Slots] | None:
    """For a function of ``inputs`` and then of the effects; None unless it has this form."""
    try:
        terms = _Follower(mean, len(inputs.variables)).terms()
        return _gathered(terms, mean, inputs)
    except _Other:
        return None


class _Follower:
    def __init__(self, mean: Function, first: int) -> None:
        self._program: Program = mean.program
        # These leave out the inner graphs of operations, which have inputs of their own.
        self._graphs = set(ancestors(mean.outputs))
        spans, shapes = mean.inputs.spans, mean.inputs.shapes
        self._live: dict[int, list[_Term]] = {}
        for slot in range(first, len(spans)):
            effects = np.arange(spans[slot].start, spans[slot].stop) - spans[first].start
            self._live[slot] = [_Term(effects.reshape(shapes[slot]), _one(len(shapes[slot])))]
        # Lookups, by the slot of their index and their table. Terms often share one.
        self._lookups: dict[tuple[object, ...], Array] = {}

    def terms(self) -> list[_Term]:
        for step in self._program.steps:
            if not self._live.keys().isdisjoint(step.inputs):
                if len(step.outputs) > 1 or len(terms := self._after(step)) > _MAX_TERMS:
                    raise _Other
                self._live[step.outputs[0]] = terms
        return self._live.get(self._program.outputs[0], [])

    def _after(self, step: Step) -> list[_Term]:
        op, scalar, program = step.node.op, scalar_op(step.node.op), self._program
        incoming = [self._live.get(slot, []) for slot in step.inputs]
        shapes = [program.shapes[slot] for slot in step.inputs]
        if isinstance(scalar, ps.Sub | ps.Neg):
            *added, taken = incoming
            return [*(added[0] if added else []), *(t._replace(known=-t.known) for t in taken)]
        if isinstance(scalar, ps.Add | ps.Identity | ps.Cast):
            return [term for terms in incoming for term in terms]
        if isinstance(scalar, ps.Mul | ps.TrueDiv) or is_dot(op):
            return self._product(step, incoming)
        if isinstance(op, DimShuffle):
            return [term.mapped(step.run) for term in incoming[0]]
        if isinstance(op, REARRANGING) and program.varying.isdisjoint(step.inputs[1:]):
            return [term.mapped(partial(self._moved, step)) for term in incoming[0]]
        if isinstance(op, Sum):
            terms = incoming[0]
            for axis in sorted(range(len(shapes[0])) if op.axis is None else op.axis, reverse=True):
                terms = list(_along(terms, axis, shapes[0][axis]))
            return terms
        raise _Other

    def _product(self, step: Step, incoming: list[list[_Term]]) -> list[_Term]:
        program, dot = self._program, is_dot(step.node.op)
        (side,) = (place for place, terms in enumerate(incoming) if terms)
        terms = incoming[side]
        # A matrix product is an elementwise one with a further axis, which is then summed.
        axes: list[tuple[int, ...]] = [(-1,), (-3,)] if dot else [(), ()]
        if dot:
            terms = [term.mapped(partial(np.expand_dims, axis=axes[side])) for term in terms]
        for place, (slot, graph) in enumerate(zip(step.inputs, step.node.inputs, strict=True)):
            if place == side:
                continue
            divides, shape = isinstance(scalar_op(step.node.op), ps.TrueDiv), program.shapes[slot]
            if slot in program.varying:
                if graph not in self._graphs:
                    raise _Other
                places = numbered(shape)
                factor = 1 / graph if divides else graph, np.expand_dims(places, axes[place > 0])
                terms = [term._replace(factors=(*term.factors, factor)) for term in terms]
            elif dot:
                # Its zeros cut rows off from effects, which `read_slots` makes use of.
                raise _Other
            else:
                values = np.asarray(program.constants[slot], dtype=float)
                values = 1 / values if divides else values
                terms = [term._replace(known=_times(term.known, values)) for term in terms]
        return list(_along(terms, -2, list(program.shapes[step.inputs[0]])[-1])) if dot else terms

    def _moved(self, step: Step, values: Array) -> Array:
        """An array of a term, after a step that only rearranges its input."""
        program = self._program
        if values.size == 1:
            return values.reshape([1] * len(program.shapes[step.outputs[0]]))
        whole = np.broadcast_to(values, program.shapes[step.inputs[0]])
        indices = [program.constants[slot] for slot in step.inputs[1:]]
        if not is_lookup(step.node):
            moved = np.asarray(step.run(whole, *indices), dtype=values.dtype)
            return moved[tuple(slice(None if stride else 1) for stride in moved.strides)]
        if len(values) == 1:
            return np.expand_dims(values[0], tuple(range(len(program.shapes[step.inputs[1]]))))
        if (
            key := (step.inputs[1], values.shape, values.dtype, values.tobytes())
        ) not in self._lookups:
            self._lookups[key] = step.run(values, *indices)
        return self._lookups[key]


def _one(axes: int) -> Array:
    return np.ones([1] * axes)


def _times(known: Array, values: Array) -> Array:
    return values if known.size == 1 and known.item() == 1 else known * values


def _along(terms: list[_Term], axis: int, length: int) -> Iterator[_Term]:
    """The terms of a sum over an axis."""
    if len(terms) * length > _MAX_TERMS:
        raise _Other
    for place in range(length):
        for term in terms:
            yield term.mapped(partial(_at, place, axis))


def _at(place: int, axis: int, values: Array) -> Array:
    return np.asarray(values.take(place % values.shape[axis], axis))


def _place(known: list[Array], values: Array) -> int:
    """An array's place among the distinct ones so far, which it joins if it is new."""
    for place, each in enumerate(known):
        if each is values or (each.flat[0] == values.flat[0] and np.array_equal(each, values)):
            return place
    known.append(values)
    return len(known) - 1


def _gathered(terms: list[_Term], mean: Function, inputs: Inputs) -> tuple[Loadings, Slots]:
    (shape,), size = mean.shapes, len(mean.inputs.example) - len(inputs.example)
    graphs = list(dict.fromkeys(tuple(graph for graph, _ in term.factors) for term in terms))
    factors = [graph for each in graphs for graph in each]
    if not factors or reached(factors, mean.inputs.variables[len(inputs.variables) :]):
        raise _Other
    numbers, firsts, sizes = _numbers(graphs, mean, inputs)
    indices, columns, entries = list[Array](), list[Array](), []
    for term in sorted(terms, key=lambda term: term.effects.flat[0]):
        if any((places != places.flat[0]).any() for _, places in term.factors):
            raise _Other
        key = tuple(graph for graph, _ in term.factors)
        number = np.ravel_multi_index([0, *(p.flat[0] for _, p in term.factors)], sizes[key])
        place = _place(columns, term.known), _place(indices, term.effects), firsts[key] + number
        entries.append(place)
    mixing = np.zeros((len(columns), len(indices), len(numbers(inputs.example))))
    np.add.at(mixing, tuple(np.transpose(entries)), 1)
    rows, colours = [np.broadcast_to(each, shape).ravel() for each in indices], []
    index = np.array(rows) if rows[1:] else rows[0][None]
    for row in index:
        colours.append(np.zeros(size, dtype=bool))
        colours[-1][row] = True
    if np.sum(colours, axis=0).max() > 1:
        raise _Other
    design = [c.ravel() if c.size == 1 else np.broadcast_to(c, shape).reshape(-1) for c in columns]
    loadings = Loadings(design, mixing, Nonlinear(numbers), index.shape[1])
    return loadings, Slots(np.argmax(colours, axis=0), index)


type _Key = tuple[TensorVariable, ...]


def _numbers(
    products: list[_Key], mean: Function, inputs: Inputs
) -> tuple[Function, dict[_Key, int], dict[_Key, list[int]]]:
    """φ, which has every product of the elements of each set of factors; and where those are."""
    factors = list(dict.fromkeys(graph for graphs in products for graph in graphs))
    each = Function(inputs, factors, mean.data)
    counts = {g: int(np.prod(shape)) for g, shape in zip(factors, each.shapes, strict=True)}
    sizes = {graphs: [1, *(counts[graph] for graph in graphs)] for graphs in products}
    if (totals := np.cumsum([0, *map(np.prod, sizes.values())]))[-1] > _MAX_TERMS**2:
        raise _Other
    if products != [(factors[0],)]:
        parts = (reduce(pt.outer, graphs or [pt.constant(np.ones(1))]) for graphs in products)
        each = Function(inputs, [pt.concatenate([part.ravel() for part in parts])], mean.data)
    return each, dict(zip(products, totals.tolist(), strict=False)), sizes
