"""The family of any other distribution, derived from PyMC's log density.

That graph is cut where its elementwise operations end. What lies below the cut is a predictor if
the solver moves it, and otherwise data. What lies above is one row's loss, whose derivatives are
worked out once and kept, since they do not depend on the model's data or on its predictors.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum
from pytensor.tensor.special import LogSumExp
from pytensor.tensor.subtensor import Subtensor

from pm_mle.autodiff.analysis.structure import curved_variables
from pm_mle.autodiff.expressions import literal, substitute
from pm_mle.autodiff.kernels import is_vectorised, scalar_op
from pm_mle.autodiff.log_density import MAX_LOG_GAMMA
from pm_mle.autodiff.program import TRANSPARENT, Program, without_compiler
from pm_mle.autodiff.tangents import Differentiator, has_true_gradient, symbolic_gradients
from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.patterns import Context, alike, inlined, unpadded
from pm_mle.families.terms import Order, Terms

# The curvature has k² entries for each row. Beyond this k, the general path is as fast.
_MAX_PREDICTORS = 10


class _Unsuitable(Exception):
    """The graph is not one of elementwise operations on each row."""


class RowLoss:
    """One row's loss, as programs that take arrays of any shapes that broadcast."""

    def __init__(
        self, loss: TensorVariable, predictors: list[TensorVariable], data: list[TensorVariable]
    ) -> None:
        self._graph = loss, predictors, data
        with without_compiler():
            # Without PyMC's rewrites, log(sigmoid(x)) and the like underflow.
            loss = _without_broadcasts(rewrite_pregrad(loss))
        if (slopes := symbolic_gradients(loss.sum(), predictors)) is None:
            raise _Unsuitable
        outputs = [_trusted(loss, predictors), *map(_without_broadcasts, slopes)]
        moving = _descendants(outputs, predictors)
        nodes = [node for node in toposort(outputs) if node.outputs[0] in moving]
        # What depends on the data alone, such as log y!, is worked out once for each set of rows.
        rowwise = _descendants(outputs, data) - moving
        sources = [*outputs, *(source for node in nodes for source in node.inputs)]
        prepared = [source for source in dict.fromkeys(sources) if source in rowwise]
        inputs = _examples([*predictors, *prepared])
        self.prepare = Program(_examples(data), prepared)
        self.value, self.sloped = Program(inputs, outputs[:1]), Program(inputs, outputs)
        steps = [*self.prepare.steps, *self.sloped.steps]
        if not all(is_vectorised(step.node) for step in steps):
            raise _Unsuitable
        self.differentiator = Differentiator(self.sloped)

    def __reduce__(self) -> tuple[object, ...]:
        # Programs hold kernels, which do not pickle; the graph does.
        return row_loss, self._graph


@dataclass(frozen=True)
class _Structure:
    """A graph that equals any other with the same operations, whatever its inputs are called."""

    key: Hashable
    graph: tuple[TensorVariable, list[TensorVariable], list[TensorVariable]] = field(compare=False)


@lru_cache(maxsize=128)
def _derived(structure: _Structure) -> RowLoss | None:
    try:
        return RowLoss(*structure.graph)
    except _Unsuitable:
        return None


def row_loss(
    loss: TensorVariable, predictors: list[TensorVariable], data: list[TensorVariable]
) -> RowLoss | None:
    names: dict[TensorVariable, Hashable] = {v: k for k, v in enumerate([*predictors, *data])}
    key: list[Hashable] = [len(predictors), *(v.type for v in names)]
    for node in toposort([loss]):
        constants = (v for v in node.inputs if isinstance(v, Constant))
        names |= {v: (v.dtype, v.data.tobytes()) for v in constants}
        key.append((node.op, *(names[source] for source in node.inputs)))
        names[node.out] = -len(key)
    return _derived(_Structure(tuple(key), (loss, predictors, data)))


@dataclass(frozen=True, eq=False)
class Derived(Family):
    """It has terms and no more. Means, tails and draws come from the model's own graph."""

    loss: RowLoss = field(kw_only=True)
    # Each has a value for each row, or one for all.
    data: tuple[Array, ...] = ()
    discrete: bool = False  # type: ignore[misc]

    log_concave = smooth = False
    locations = 0

    @cached_property
    def _prepared(self) -> list[Array]:
        response = self.response.astype(np.int64) if self.discrete else self.response
        return self.loss.prepare(response, *self.data)

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        data = tuple(values if values.size == 1 else change(values) for values in self.data)
        return replace(super().mapped(change), data=data)

    def density(self, predictors: Predictors, order: Order) -> Terms:
        inputs, program, count = [*predictors, *self._prepared], self.loss.sloped, len(predictors)
        shape = np.broadcast_shapes(self.response.shape, *map(np.shape, predictors))
        if order is Order.VALUE:
            return Terms(np.broadcast_to(self.loss.value(*inputs)[0], shape))
        for absorbing in (False, True):
            values = program.run(inputs, absorbing=absorbing, keep=order > Order.SLOPES)
            losses, *slopes = (values[slot] for slot in program.outputs)
            weights, cross = [], {}
            if order > Order.SLOPES:
                seeds = {j: {j: np.ones(1)} for j in range(count)}
                with np.errstate(all="ignore"):
                    _, *rows = self.loss.differentiator.push(values, seeds, absorbing)
                weights = [row.get(j, np.zeros(1)) for j, row in enumerate(rows)]
                cross = {
                    (j, m): rows[j][m] for j, m in combinations(range(count), 2) if m in rows[j]
                }
            # A branch that is not taken may have an infinite slope, which zero has to absorb.
            if not np.isnan(sum(each.sum() for each in (*slopes, *weights, *cross.values()))):
                break
        return Terms(np.broadcast_to(losses, shape), slopes, weights, cross)


class Derivation(NamedTuple):
    """A family, and the graphs whose values it needs."""

    loss: RowLoss
    predictors: list[TensorVariable]
    data: list[TensorVariable]


def derive(
    log_density: TensorVariable,
    value: TensorVariable,
    context: Context,
    first: TensorVariable | None = None,
) -> Derivation | None:
    """The family behind a log density of ``value``; None unless each row has its own.

    ``first`` is an input that is to be the first predictor.
    """
    if log_density.ndim != value.ndim or not has_true_gradient([log_density], context.inputs):
        return None
    cut = _Cut(value, context)
    if first is not None:
        cut.row(first)
    try:
        loss = -cut.row(log_density)
    except _Unsuitable:
        return None
    if not 0 < len(cut.predictors) <= _MAX_PREDICTORS:
        return None
    found = row_loss(loss, list(cut.predictors.values()), [cut.response, *cut.data.values()])
    return None if found is None else Derivation(found, list(cut.predictors), list(cut.data))


class _Cut:
    """Writes a graph again for one row, with a new input for each predictor and piece of data."""

    def __init__(self, value: TensorVariable, context: Context) -> None:
        self._value, self._context = value, context
        self.response = _vector("float64" if "float" in value.dtype else "int64")
        self.predictors: dict[TensorVariable, TensorVariable] = {}
        self.data: dict[TensorVariable, TensorVariable] = {}
        self._written: dict[tuple[TensorVariable, int | None], TensorVariable] = {}
        self._known: set[TensorVariable] = set()
        self._moving, self._observed = set(context.inputs), {value}
        self._curved: set[TensorVariable] = set()

    def row(self, graph: TensorVariable, part: int | None = None) -> TensorVariable:
        """A graph for one row. If its last axis is over a mixture's parts, that of one part."""
        if (graph, part) not in self._written:
            if graph not in self._known:
                self._classify(graph)
            self._written[graph, part] = self._write(graph, part)
        return self._written[graph, part]

    def _classify(self, graph: TensorVariable) -> None:
        nodes = list(toposort([graph], blockers=self._known))
        for node in nodes:
            self._known.update(node.outputs)
            for reached in (self._moving, self._observed):
                if not reached.isdisjoint(node.inputs):
                    reached.update(node.outputs)
        curved_variables(nodes, self._moving, self._curved)

    def _write(self, graph: TensorVariable, part: int | None) -> TensorVariable:
        node, moving, observed = graph.owner, graph in self._moving, graph in self._observed
        if graph is self._value and part is None:
            return self.response
        if node is not None and isinstance(node.op, (*TRANSPARENT, Alloc)):
            inner = node.inputs[0]
            return self.row(inner, part if inner.ndim else None)
        if part is not None and not observed and not _is_check(node):
            return self.row(self._context.pick(graph, -1, part))
        if not (moving or observed):
            return self._datum(unpadded(graph))
        if node is not None and (written := self._operation(node, graph, part)) is not None:
            return written
        if observed or "float" not in graph.dtype:
            raise _Unsuitable
        return _input(self.predictors, unpadded(graph), "float64")

    def _datum(self, graph: TensorVariable) -> TensorVariable:
        if isinstance(graph, Constant) and graph.data.size == 1:
            return pt.constant(np.reshape(graph.data, 1))
        return _input(self.data, graph, graph.dtype)

    def _operation(
        self, node: Apply, graph: TensorVariable, part: int | None
    ) -> TensorVariable | None:
        op, first = node.op, node.inputs[0]
        if isinstance(op, CheckParameterValue):
            holds = reduce(pt.and_, map(self._holds, node.inputs[1:]))
            return pt.switch(holds, self.row(first, part), -np.inf)
        if isinstance(op, Elemwise):
            # A sum of terms that are linear in the parameters is one predictor.
            several = sum(source in self._moving for source in node.inputs) > 1
            linear = graph not in self._observed and graph not in self._curved
            if len(node.outputs) > 1 or (linear and several and not all(graph.type.broadcastable)):
                return None
            if isinstance(op.scalar_op, ps.BetaInc) and _filling(node.inputs[1]) == 1:
                # I_x(a, 1) = xᵃ is a negative binomial's chance of zero, which a hurdle leaves out.
                # PyTensor's slope in a would be a loop for each row.
                return pt.exp(self.row(first, part) * pt.log(self.row(node.inputs[2], part)))
            return op(*(self.row(source, part) for source in node.inputs))
        if isinstance(op, DimShuffle):
            order = op.new_order
            if part is not None and order[-1] == "x":
                order, part = order[:-1], None
            padded = order == ("x",) * (len(order) - first.ndim) + tuple(range(first.ndim))
            return self.row(first, part) if padded else None
        if isinstance(op, Join) and part is not None and op.axis % graph.ndim == graph.ndim - 1:
            single = all(source.type.broadcastable[-1] for source in node.inputs)
            return self.row(node.inputs[part], 0) if single else None
        if isinstance(op, Subtensor) and part is None and graph not in self._observed:
            *leading, last = op.idx_list
            whole = len(op.idx_list) == first.ndim and all(each == slice(None) for each in leading)
            stacked = first.owner is not None and isinstance(first.owner.op, Join | MakeVector)
            if whole and stacked and isinstance(last, int) and isinstance(node.inputs[1], Constant):
                return self.row(first, int(node.inputs[1].data) % self._context.length(first, -1))
        if isinstance(op, LogSumExp | Sum) and part is None and self._is_over_parts(node):
            parts = [self.row(first, k) for k in range(self._context.length(first, -1))]
            if isinstance(op, Sum):
                return sum(parts[1:], parts[0])
            top = reduce(pt.maximum, parts)
            total = pt.log(sum(pt.exp(each - top) for each in parts)) + top
            return pt.switch(pt.isinf(top), top, total)
        if isinstance(op, OpFromGraph) and graph in self._observed:
            return self.row(inlined(graph), part)
        return None

    def _is_over_parts(self, node: Apply) -> bool:
        """Whether a reduction is over a short last axis that the response does not have."""
        (source,), axes = node.inputs, node.op.axis
        if source not in self._observed or source.ndim != self._value.ndim + 1:
            return False
        return bool(
            axes == (source.ndim - 1,) and self._context.length(source, -1) <= _MAX_PREDICTORS
        )

    def _holds(self, condition: TensorVariable) -> TensorVariable:
        """A check of all rows, as that of one. The whole fails in either form if any row does."""
        node = condition.owner
        if node is not None and isinstance(node.op, (*TRANSPARENT, MakeVector)):
            sources = node.inputs if isinstance(node.op, MakeVector) else node.inputs[:1]
            return reduce(pt.and_, map(self._holds, sources))
        if node is not None and isinstance(node.op, All):
            return self._holds(node.inputs[0])
        if all(condition.type.broadcastable):
            return self.row(condition)
        own, rows = self._context.shape(condition), self._context.shape(self._value)
        if len(own) <= len(rows) and all(
            k in (1, n) for k, n in zip(own[::-1], rows[::-1], strict=False)
        ):
            return self.row(condition)
        if own[-1] > _MAX_PREDICTORS:
            raise _Unsuitable
        return reduce(pt.and_, (self.row(condition, part) for part in range(own[-1])))


def _filling(graph: TensorVariable) -> float | None:
    """The one number in an array that is made from constants, whatever gives it its shape."""
    fills = (node for node in toposort([graph]) if isinstance(scalar_op(node.op), ps.Second))
    return literal(substitute([graph], {node.out: node.inputs[1] for node in fills})[0])


def _is_check(node: Apply | None) -> bool:
    return node is not None and isinstance(node.op, CheckParameterValue)


def _vector(dtype: str) -> TensorVariable:
    # With no stated length, the gradient has no sum, and so is each row's own.
    return pt.TensorType(dtype, (None,)).make_variable()


def _input(
    known: dict[TensorVariable, TensorVariable], graph: TensorVariable, dtype: str
) -> TensorVariable:
    graph = next((other for other in known if alike(other, graph)), graph)
    if graph not in known:
        known[graph] = _vector(dtype)
    return known[graph]


def _examples(inputs: Sequence[TensorVariable]) -> dict[TensorVariable, Array]:
    kinds: dict[str, Callable[[int], object]] = {"f": float, "b": bool}
    return {v: np.full((1,) * v.ndim, kinds.get(v.dtype[0], int)(1)) for v in inputs}


def _descendants(graphs: list[TensorVariable], inputs: list[TensorVariable]) -> set[TensorVariable]:
    reached = set(inputs)
    for node in toposort(graphs):
        if not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _without_broadcasts(graph: TensorVariable) -> TensorVariable:
    """A graph that leaves broadcasting to NumPy, so that it holds no length."""
    copies: dict[TensorVariable, TensorVariable] = {}
    for node in toposort([graph]):
        inputs = [copies.get(source, source) for source in node.inputs]
        if isinstance(node.op, Alloc):
            copies[node.out] = pt.shape_padleft(inputs[0], node.out.ndim - inputs[0].ndim)
        elif inputs != node.inputs:
            copies.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return copies.get(graph, graph)


def _trusted(loss: TensorVariable, predictors: list[TensorVariable]) -> TensorVariable:
    """The loss; NaN where it is rounding error, being a difference of huge log-gammas."""
    for variable in _descendants([loss], predictors):
        if variable.owner and isinstance(scalar_op(variable.owner.op), ps.GammaLn):
            loss = pt.switch((variable > MAX_LOG_GAMMA) & (variable < np.inf), np.nan, loss)
    return loss
