"""Keeps summaries of the rows, as in ``x - x.mean()``, at their fitted values on other rows."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from pymc.distributions.truncated import TruncatedRV
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Unique
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp

from pm_mle.autodiff.analysis.rowwise import axis_after, is_rowwise, row_leaves
from pm_mle.autodiff.analysis.structure import linear_inputs
from pm_mle.autodiff.black_box import BlackBox
from pm_mle.autodiff.expressions import distribution, substitute
from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import TRANSPARENT, Data, Program, leaf_key, leaf_value
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.model.problem import Problem

_RANKING = (SortOp, ArgSortOp, Unique)


class _Kind(Enum):
    """How a value depends on the rows."""

    # Its shape follows their number.
    ROWS = auto()
    # It is worked out from their number alone, and may serve as a shape.
    LENGTH = auto()
    # It has a shape of its own, and is worked out from their values.
    SUMMARY = auto()


@dataclass(frozen=True)
class Outline:
    """Expressions with a placeholder for each summary, and what goes in its place."""

    expressions: list[Variable]
    # These read the fitted rows from containers of their own, whose values are in ``data``.
    summaries: dict[Variable, Variable]
    data: Data

    def filled(self) -> list[Variable]:
        return substitute(self.expressions, self.summaries) if self.summaries else self.expressions


def outline(problem: Problem, expressions: list[Variable], count: Variable) -> Outline:
    """Separate the summaries from some expressions. ``count`` holds the number of rows."""
    return _Reader(problem, expressions, count).outline()


class _Reader:
    def __init__(self, problem: Problem, expressions: list[Variable], count: Variable) -> None:
        self._expressions, self._data = expressions, problem.data
        self._examples = problem.coordinates.inputs.examples()
        self._coordinates, self._counts = problem.coordinates, problem.row_counts
        self._arrays = {
            leaf: value
            for rows in self._counts
            for leaf, value in row_leaves(expressions, self._data, rows).items()
            if len(value) == rows and (rows > 1 or isinstance(leaf, SharedVariable))
        }
        lengths = {leaf_key(v) for v in (count, *problem.roles.model.dim_lengths.values())}
        self._lengths = [
            leaf
            for leaf in graph_inputs(expressions)
            if leaf_key(leaf) in lengths and int(leaf_value(leaf, self._data)) in self._counts
        ]

    def outline(self) -> Outline:
        lengths = [leaf_key(length) for length in self._lengths]
        if all(is_rowwise(self._expressions, self._data, n, lengths) for n in self._counts):
            return Outline(self._expressions, {}, {})
        graphs = _inlined(self._expressions)
        kinds = self._kinds(graphs)
        symbols: dict[Variable, Variable] = {}
        copies: dict[Variable, Variable] = {}

        def copy(variable: Variable, is_value: bool) -> Variable:
            kind = kinds.get(variable)
            if kind is _Kind.SUMMARY or (kind is _Kind.LENGTH and is_value):
                return symbols.setdefault(variable, variable.type())
            return copies.get(variable, variable)

        for node in toposort(graphs):
            if all(kinds.get(output) in (None, _Kind.SUMMARY) for output in node.outputs):
                continue
            values = _values(node) if kinds[node.outputs[0]] is _Kind.ROWS else ()
            inputs = [copy(source, place in values) for place, source in enumerate(node.inputs)]
            if inputs != node.inputs:
                remade = node.clone_with_new_inputs(inputs)
                copies.update(zip(node.outputs, remade.outputs, strict=True))
        graphs = [copy(graph, True) for graph in graphs]
        if any(isinstance(v.owner.op, _RANKING) for v in kinds if v.owner):
            rows = (v for v in kinds if kinds[v] is _Kind.ROWS)
            self._refuse_ranks(graphs, {copies.get(v, v): v for v in rows})
        read = {*self._arrays, *self._lengths}.intersection(graph_inputs(symbols))
        shared = [v for v in read if isinstance(v, SharedVariable)]
        own = {v: type(v)(type=v.type, value=v.container.value, strict=True) for v in shared}
        fitted = substitute(list(symbols), own)
        data = {leaf_key(own[v]): leaf_value(v, self._data) for v in shared}
        found = Outline(graphs, dict(zip(symbols.values(), fitted, strict=True)), data)
        self._require_reproduced(found)
        return found

    def _require_reproduced(self, found: Outline) -> None:
        """The first fitted rows, passed as new ones, have to get their fitted values.

        They do under a lag or a cumulative sum, but not under a decomposition of the design.
        """
        rows, box, inputs = max(self._counts), self._coordinates.box, self._coordinates.inputs
        random = any(isinstance(v.type, RandomType) for v in graph_inputs(self._expressions))
        # A black box is called on new rows as they are, and its noise would fail this test.
        boxed = any(isinstance(node.op, BlackBox) for node in toposort(self._expressions))
        if random or boxed or rows < 3:
            return
        # At the model's own start, a coefficient of zero could hide a term.
        point = box.clip(inputs.example + 0.01 * np.sin(1 + np.arange(len(inputs.example))))
        examples, count = replace(inputs, example=point).examples(), rows // 3 + 1
        first = {leaf_key(leaf): values[:count] for leaf, values in self._arrays.items()}
        first |= {leaf_key(length): np.array(count) for length in self._lengths}
        try:
            whole = Program(examples, self._expressions, self._data).example_outputs
            parts = Program(examples, found.filled(), {**self._data, **first, **found.data})
        except (ValueError, IndexError, AssertionError):
            # It fits only some numbers of rows, so others will be refused.
            return
        for fitted, part in zip(whole, parts.example_outputs, strict=True):
            comparable = np.shape(fitted)[:1] == (rows,) and np.shape(part) == fitted[:count].shape
            if comparable and not _agree(part, fitted[:count]):
                raise ModelError(
                    "In this model each row depends on the other rows, as through a decomposition "
                    "or a comparison of all pairs, so new rows would mean something else. Compute "
                    "that part as a column, and wrap it in pm.Data."
                )

    def _kinds(self, graphs: list[Variable]) -> dict[Variable, _Kind]:
        """The kind of each value that depends on the rows."""
        kinds = dict.fromkeys(self._arrays, _Kind.ROWS) | dict.fromkeys(self._lengths, _Kind.LENGTH)
        # Where the axis of the rows can be followed, no shape has to be worked out.
        axes = dict.fromkeys(self._arrays, 0)
        for node in toposort(graphs):
            if not (incoming := {kinds[source] for source in node.inputs if source in kinds}):
                continue
            op, places = node.op, [axes.get(source) for source in node.inputs]
            traced = all(v in axes or kinds.get(v) is not _Kind.ROWS for v in node.inputs)
            if traced and _Kind.ROWS in incoming:
                if isinstance(op, CAReduce) and (op.axis is None or places[0] in op.axis):
                    kinds[node.out] = _Kind.SUMMARY
                    continue
                if not isinstance(op, CheckAndRaise | SpecifyShape) and (
                    (axis := axis_after(node, places)) is not None
                ):
                    axes.update(dict.fromkeys(node.outputs, axis))
            for output in node.outputs:
                follows = output in axes or self._follows(output, incoming, kinds)
                kinds[output] = _Kind.ROWS if follows else _fixed_kind(output, incoming)
        return kinds

    def _shape(self, variable: Variable, data: Data) -> tuple[int, ...]:
        program = Program(self._examples, [variable], data, sketch=True)
        return tuple(np.shape(program.example_outputs[0]))

    @cached_property
    def _doubled(self) -> Data:
        """The data with every row twice."""
        arrays = {leaf_key(leaf): np.concatenate([v, v]) for leaf, v in self._arrays.items()}
        lengths = {leaf_key(v): 2 * np.asarray(leaf_value(v, self._data)) for v in self._lengths}
        return {**self._data, **arrays, **lengths}

    def _follows(
        self, variable: Variable, incoming: set[_Kind], kinds: dict[Variable, _Kind]
    ) -> bool:
        """Whether a value grows by an element or more for each row, as x[::5] does not."""
        node = variable.owner
        spreads = isinstance(node.op, Alloc) and kinds.get(node.inputs[0]) is _Kind.ROWS
        if spreads or isinstance(node.op, RNGConsumerOp):
            return True
        if isinstance(node.op, (Elemwise, DimShuffle, *TRANSPARENT)):
            return _Kind.ROWS in incoming
        if (declared := getattr(variable.type, "shape", None)) is None:
            return not isinstance(variable.type, ScalarType)
        if None not in declared and (self._counts - {1}).isdisjoint(declared):
            return False
        try:
            own, doubled = (np.prod(self._shape(variable, d)) for d in (self._data, self._doubled))
            return bool(doubled - own >= min(self._counts))
        except (ValueError, IndexError, AssertionError):
            # It fits only the fitted number of rows, so others will be refused.
            return True

    def _refuse_ranks(self, graphs: list[Variable], originals: dict[Variable, Variable]) -> None:
        """A row's place among the fitted rows is not its place among others."""
        for node in toposort(graphs):
            if isinstance(node.op, _RANKING) and node.inputs[0] in originals:
                old, new = (
                    self._shape(originals[node.inputs[0]], d) for d in (self._data, self._doubled)
                )
                if node.op.axis is None or old[node.op.axis] != new[node.op.axis]:
                    raise ModelError(
                        "The model sorts, ranks or numbers its rows, which would mean something "
                        "else among other rows. Compute that as a column, and wrap it in pm.Data."
                    )


def _agree(found: Array, expected: Array) -> bool:
    size = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return bool(np.allclose(found, expected, 1e-9, 1e-9 * size, equal_nan=True))


def _fixed_kind(variable: Variable, incoming: set[_Kind]) -> _Kind:
    """The kind of a value whose shape does not follow the rows."""
    if isinstance(variable.owner.op, Shape | Shape_i):
        return _Kind.SUMMARY if incoming == {_Kind.SUMMARY} else _Kind.LENGTH
    # A shape may have the length of a summary in it, beside that of the rows.
    shape = incoming == {_Kind.LENGTH, _Kind.SUMMARY} and not is_continuous(variable)
    return _Kind.LENGTH if shape or incoming == {_Kind.LENGTH} else _Kind.SUMMARY


def _values(node: Apply) -> range | list[int]:
    """The places of the inputs that an operation computes with, and that are no shape or index."""
    if isinstance(node.op, Elemwise):
        return range(len(node.inputs))
    if isinstance(node.op, RNGConsumerOp):
        parameters = distribution(node.default_output())[1]
        if isinstance(node.op, TruncatedRV):
            # It has no signature to tell its size from its parameters.
            base = node.op.base_rv_op.make_node(*node.inputs[:-2]).default_output()
            parameters = [*distribution(base)[1], *node.inputs[-2:]]
        return [place for place, source in enumerate(node.inputs) if source in parameters]
    continuous = [place for place, source in enumerate(node.inputs) if is_continuous(source)]
    return [*range(linear_inputs(node)), *continuous]


def _inlined(graphs: list[Variable]) -> list[Variable]:
    """The graphs with compound operations spelt out, since softmax and its kin hold summaries."""
    for node in toposort(graphs):
        if isinstance(node.op, OpFromGraph) and not isinstance(node.op, RNGConsumerOp):
            inner = dict(zip(node.outputs, inline_ofg_node(node), strict=True))
            return _inlined(substitute(graphs, inner))
    return graphs
