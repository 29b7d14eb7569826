"""Expressions of a model as functions of the solver's point, with their derivatives."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.scalar.math import GammaLn

from pm_mle.core.arrays import Array
from pm_mle.core.joining import side_by_side
from pm_mle.core.memo import LastCall, Memo
from pm_mle.graph.kernels import broadcast, scalar_op
from pm_mle.graph.program import Data, Program, without_compiler
from pm_mle.graph.rowwise import is_rowwise, row_leaves, with_some_rows
from pm_mle.graph.structure import is_affine, used_elements
from pm_mle.graph.tangents import (
    Differentiator,
    Tangents,
    symbolic_gradients,
)
from pm_mle.likelihoods.predictors import Linear, widened

# The most numbers in one intermediate tangent; more directions than fit are taken in turns.
_TANGENT_CELLS = 1_000_000
_SMALL_WORK = 50_000
# Beyond this, each row's log density has a rounding error of more than 1e-4.
_MAX_LOG_GAMMA = 5e11

# The tangents of the inputs, and the number of directions in each of their groups.
type Seeds = tuple[dict[int, Tangents], dict[int, int]]


@dataclass(frozen=True)
class Inputs:
    """The symbolic variables that the solver's flat point is cut into."""

    variables: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]
    example: Array
    # Further inputs with their values, which can be changed without reading the graph again.
    extras: Mapping[Any, Any] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        sizes = [int(np.prod(shape)) for shape in self.shapes]
        return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

    def split(self, point: Array) -> list[Array]:
        return [
            point[span].reshape(shape) for span, shape in zip(self.spans, self.shapes, strict=True)
        ]

    def examples(self) -> dict[Any, Array]:
        return dict(zip(self.variables, self.split(self.example), strict=True)) | dict(self.extras)


class Function:
    """Expressions, flattened and laid end to end."""

    def __init__(
        self,
        inputs: Inputs,
        outputs: Sequence[Any],
        data: Data,
        shapes: list[tuple[int, ...]] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.data = inputs, outputs, data
        self.program = Program(inputs.examples(), outputs, data, sketch=True)
        self.program.require_real_function()
        # What the outputs are broadcast to.
        self.shapes = shapes or [self.program.shapes[slot] for slot in self.program.outputs]
        self._differentiator = Differentiator(self.program)
        self._run = LastCall(self._values)

    def _values(self, point: Array, absorbing: bool = False) -> list[Any]:
        values = [*self.inputs.split(point.copy()), *self.inputs.extras.values()]
        return self.program.run(values, absorbing=absorbing)

    def given(self, extras: Mapping[Any, Any]) -> "Function":
        """The same function with other values of some extra inputs."""
        other = object.__new__(Function)
        vars(other).update(vars(self))
        other.inputs = replace(
            self.inputs, extras={v: extras.get(v, old) for v, old in self.inputs.extras.items()}
        )
        other._run = LastCall(other._values)
        return other

    @cached_property
    def _row_leaves(self) -> dict[Any, Array] | None:
        rows = self.shapes[0][0] if [len(shape) for shape in self.shapes] == [1] else 0
        if not rows or self.inputs.extras or not is_rowwise(self.outputs, self.data, rows):
            return None
        leaves = row_leaves(self.outputs, self.data, rows)
        # Rows that come from no data, as those of arange(n) do, cannot be picked.
        return leaves if leaves or self.program.shapes[self.program.outputs[0]] != (rows,) else None

    def on_rows(self, some: Array | slice) -> "Function | None":
        """A function that works out only some of the rows; None unless they are independent."""
        if self._row_leaves is None:
            return None
        rows = self.shapes[0][0]
        data = with_some_rows(self.data, self._row_leaves, rows, some)
        count = len(range(rows)[some]) if isinstance(some, slice) else len(some)
        part = Function(self.inputs, self.outputs, data, [(count,)])
        # Its Jacobian keeps the columns that only other rows use.
        part._used = self._used
        return part

    def forget(self) -> None:
        """Free the values of the last call, so that the next block reuses their memory."""
        self._run.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        # Kernels hold PyTensor's thunks, which do not pickle; the graph does.
        return Function, (self.inputs, self.outputs, self.data, self.shapes)

    @cached_property
    def _used(self) -> list[Array]:
        return [used_elements(self.program, slot) for slot in range(len(self.inputs.variables))]

    @cached_property
    def columns(self) -> Array:
        """The coordinates that the outputs depend on."""
        parts = [
            span.start + used for span, used in zip(self.inputs.spans, self._used, strict=True)
        ]
        return np.concatenate([np.zeros(0, dtype=int), *parts])

    def largest_log_gamma(self, point: Array) -> float:
        """The largest log-gamma inside the outputs. Densities subtract these from each other."""
        values, steps = self._run(point), self.program.steps
        slots = (step.outputs[0] for step in steps if isinstance(scalar_op(step.node.op), GammaLn))
        return max(
            (
                float(np.max(values[slot], initial=0, where=np.isfinite(values[slot])))
                for slot in slots
            ),
            default=0.0,
        )

    @cached_property
    def work(self) -> int:
        """How many numbers one evaluation computes."""
        shapes = self.program.shapes
        return sum(int(np.prod(shapes[step.outputs[0]])) for step in self.program.steps)

    def parts(self, point: Array, *, absorbing: bool = False) -> list[Array]:
        """Each output, flattened."""
        values = self._values(point, True) if absorbing else self._run(point)
        return [
            broadcast(np.asarray(values[slot], dtype=float), shape).reshape(-1)
            for slot, shape in zip(self.program.outputs, self.shapes, strict=True)
        ]

    def __call__(self, point: Array) -> Array:
        parts = self.parts(point)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def full_jacobian(self, point: Array) -> Array:
        """Derivatives in every coordinate."""
        return widened(self.jacobian(point), self.columns, len(point))

    def jacobian(self, point: Array, directions: Array | None = None) -> Array:
        """Derivatives in each of ``columns``, or along each column of ``directions``."""
        with np.errstate(all="ignore"):
            jacobian = self._push(self._run(point), directions, absorbing=False)
            if np.isnan(jacobian.sum()):
                return self._push(self._values(point, True), directions, absorbing=True)
        return jacobian

    def _push(self, values: list[Any], directions: Array | None, absorbing: bool) -> Array:
        columns: list[Array] = []
        turns = self._unit_seeds if directions is None else None
        for seeds, counts in turns or self._seeds(directions, self._turn):
            outputs = self._differentiator.push(values, seeds, absorbing)
            for group, count in counts.items():
                parts = [
                    broadcast(tangents.get(group, 0.0), (count, *shape)).reshape(count, -1)
                    for tangents, shape in zip(outputs, self.shapes, strict=True)
                ]
                columns.append(parts[0] if len(parts) == 1 else np.hstack(parts))
        if len(columns) == 1:
            return columns[0].T
        rows = sum(int(np.prod(shape)) for shape in self.shapes)
        return side_by_side([each.T for each in columns], rows)

    @cached_property
    def _turn(self) -> int:
        if self.is_affine:
            return len(self.inputs.example)
        largest = max(int(np.prod(self.program.shapes[slot])) for slot in self.program.varying)
        return max(_TANGENT_CELLS // max(largest, 1), 16 if largest < 20 * _TANGENT_CELLS else 1)

    @cached_property
    def _unit_seeds(self) -> list[Seeds] | None:
        """For a small function, every coordinate in one group: calls then cost more than sums."""
        if self.is_affine or self.work * len(self.columns) > _SMALL_WORK:
            return None
        return list(self._seeds(np.eye(len(self.inputs.example))[:, self.columns], self._turn))

    def _seeds(self, directions: Array | None, turn: int) -> Iterator[Seeds]:
        """Seeds for some directions, or for every coordinate, turn by turn."""
        spans, shapes = self.inputs.spans, self.inputs.shapes
        if directions is not None:
            for first in range(0, directions.shape[1], turn):
                some = directions[:, first : first + turn].T
                yield (
                    {
                        slot: {0: some[:, span].reshape(len(some), *shape)}
                        for slot, (span, shape) in enumerate(zip(spans, shapes, strict=True))
                    },
                    {0: len(some)},
                )
            return
        # One group for each variable, so that a term meets only the parameters that it holds.
        seeds: dict[int, dict[int, Array]] = {}
        counts: dict[int, int] = {}
        for slot, (used, shape) in enumerate(zip(self._used, shapes, strict=True)):
            for first in range(0, len(used), turn):
                chosen = used[first : first + turn]
                if sum(counts.values()) + len(chosen) > turn:
                    yield seeds, counts
                    seeds, counts = {}, {}
                units = chosen[:, None] == np.arange(int(np.prod(shape)))
                seeds[slot] = {slot: units.astype(float).reshape(len(chosen), *shape)}
                counts[slot] = len(chosen)
        yield seeds, counts

    @cached_property
    def _reverse(self) -> Program | None:
        weights = [pt.tensor(dtype="float64", shape=shape) for shape in self.shapes]
        pairs = zip(weights, self.outputs, strict=True)
        gradients = symbolic_gradients(
            pt.add(*((w * output).sum() for w, output in pairs)), self.inputs.variables
        )
        examples = self.inputs.examples() | {w: np.zeros(w.type.shape) for w in weights}
        return None if gradients is None else Program(examples, gradients, self.data, sketch=True)

    def pullback(self, point: Array, weights: Array) -> Array:
        """``weights @ jacobian``, in one reverse pass."""
        if (reverse := self._reverse) is not None:
            parts = np.split(
                weights, np.cumsum([np.prod(s, dtype=int) for s in self.shapes[:-1]], dtype=int)
            )
            given = [
                *self.inputs.split(point),
                *self.inputs.extras.values(),
                *map(np.reshape, parts, self.shapes),
            ]
            for absorbing in (False, True):
                values = reverse.run(given, absorbing=absorbing, keep=False)
                gradient = np.concatenate([np.ravel(values[slot]) for slot in reverse.outputs])
                if not np.isnan(gradient[self.columns]).any():
                    return gradient[self.columns]
        return np.asarray(weights @ self.jacobian(point))

    @cached_property
    def is_affine(self) -> bool:
        return is_affine(self.program, range(len(self.inputs.variables)))

    def linear_coordinates(self) -> Array:
        """Coordinates in which the outputs are jointly affine while the others are held."""
        chosen: list[int] = []
        mask = np.zeros(len(self.inputs.example), dtype=bool)
        for slot, span in enumerate(self.inputs.spans):
            if len(self._used[slot]) and is_affine(self.program, [*chosen, slot]):
                chosen.append(slot)
                mask[span] = True
        return mask

    def as_predictor(self) -> "Function | Linear":
        """A design matrix and offset if that is all this is, else the function itself."""
        if not self.is_affine:
            return self
        values = self._values(np.zeros_like(self.inputs.example))
        offset = np.broadcast_to(values[self.program.outputs[0]], self.shapes[0]).reshape(-1)
        with np.errstate(all="ignore"):
            design = self._push(values, None, absorbing=False)
        if 0 in design.strides:
            design = side_by_side([design], len(design))
        return Linear(design, self.columns, offset.astype(float) if offset.any() else None)


class LogDensity:
    """The sum of some log-density terms."""

    def __init__(
        self, inputs: Inputs, terms: Sequence[Any], data: Data, memo: Memo | None = None
    ) -> None:
        self._terms, self._memo = terms, Memo() if memo is None else memo
        self.function = Function(inputs, [self._memo("total", self._total)], data)
        self._size = len(inputs.example)

    def _total(self) -> Any:
        with without_compiler():
            # Without PyMC's rewrites, log(sigmoid(x)) and the like underflow.
            return rewrite_pregrad(pt.add(0.0, *(term.sum() for term in self._terms)))

    @cached_property
    def _slopes(self) -> Function | None:
        function = self.function
        gradients = self._memo(
            "slopes", lambda: symbolic_gradients(function.outputs[0], function.inputs.variables)
        )
        if gradients is None:
            return None
        return Function(function.inputs, [*function.outputs, *gradients], function.data)

    @cached_property
    def _row_leaves(self) -> tuple[int, dict[Any, Array]] | None:
        """The number of rows and the arrays that have them, if the sum can be taken in parts."""
        inputs, data = self.function.inputs, self.function.data
        shapes = set(Function(inputs, self._terms, data).shapes)
        if inputs.extras or [len(shape) for shape in shapes] != [1] or self._slopes is None:
            return None
        ((rows,),) = shapes
        if not is_rowwise(self._terms, data, rows):
            return None
        leaves = row_leaves(self._slopes.outputs, data, rows)
        # The proof is of the terms. Rewriting their sum may have put the number of rows into it.
        halves = (slice(rows // 3), slice(rows // 3, None))
        point = inputs.example + 1e-3 * (np.abs(inputs.example) + 1)
        try:
            parts = [
                self._with(with_some_rows(data, leaves, rows, h)).gradient(point) for h in halves
            ]
        except (ValueError, IndexError, AssertionError):
            return None
        whole, summed = np.r_[*self.gradient(point)], np.r_[*parts[0]] + np.r_[*parts[1]]
        sizes = np.abs(np.r_[*parts[0]]) + np.abs(np.r_[*parts[1]])
        return (rows, leaves) if (np.abs(whole - summed) <= 1e-9 * sizes).all() else None

    def _with(self, data: Data) -> "LogDensity":
        return LogDensity(self.function.inputs, self._terms, data, self._memo)

    def on_rows(self, some: Array | slice) -> "LogDensity | None":
        """The density of only some of the rows; None unless they are independent."""
        if self._row_leaves is None:
            return None
        rows, leaves = self._row_leaves
        return self._with(with_some_rows(self.function.data, leaves, rows, some))

    def forget(self) -> None:
        for function in filter(None, (self.function, vars(self).get("_slopes"))):
            function.forget()

    def given(self, extras: Mapping[Any, Any]) -> "LogDensity":
        """The same density with other values of some extra inputs."""
        other = copy(self)
        other.function = self.function.given(extras)
        other._slopes = self._slopes and self._slopes.given(extras)
        return other

    def __call__(self, point: Array) -> float:
        return self._trusted(self.function, point)

    @staticmethod
    def _trusted(function: Function, point: Array) -> float:
        """The density; NaN where it is rounding error, as Student's t is at ν = 1e16."""
        return (
            float(function.parts(point)[0][0])
            if function.largest_log_gamma(point) < _MAX_LOG_GAMMA
            else np.nan
        )

    def gradient(self, point: Array) -> tuple[float, Array]:
        if self._slopes is None:
            return self(point), self.function.full_jacobian(point)[0]
        value, gradient = np.split(self._slopes(point), [1])
        if np.isnan(gradient).any() and np.isfinite(value[0]):
            gradient = np.concatenate(self._slopes.parts(point, absorbing=True)[1:])
        return self._trusted(self._slopes, point), gradient

    def hessian(self, point: Array, directions: Array | None = None) -> Array:
        if self._slopes is None:
            hessian = self._differenced_hessian(point)
            return hessian if directions is None else hessian @ directions
        if directions is None:
            return self._slopes.full_jacobian(point)[1:]
        return self._slopes.jacobian(point, directions)[1:]

    def _differenced_hessian(self, point: Array) -> Array:
        """Difference the gradient: once to learn each coordinate's scale, then at that scale."""
        here = self.gradient(point)[1]

        def column(index: int, width: float) -> Array:
            shift = width * (np.arange(self._size) == index)
            (up_value, up), (down_value, down) = (self.gradient(point + s) for s in (shift, -shift))
            if np.isfinite(up_value) and np.isfinite(down_value):
                return np.asarray((up - down) / (2 * width))
            return np.asarray((up - here if np.isfinite(up_value) else here - down) / width)

        columns = []
        for index, width in enumerate(1e-4 * np.where(point == 0, 1, np.abs(point))):
            found = column(index, width)
            fraction = width * np.sqrt(abs(found[index]))
            poor = 0 < fraction < 1e-4 or 1e-2 < fraction < np.inf
            columns.append(column(index, 1e-3 * width / fraction) if poor else found)
        return np.array(columns).T
