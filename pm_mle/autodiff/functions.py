"""Expressions of a model as functions of the solver's point, with their derivatives."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.scalar.math import GammaLn
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.adjoints import Adjoints
from pm_mle.autodiff.analysis.rowwise import is_rowwise, row_axes, row_leaves, with_some_rows
from pm_mle.autodiff.analysis.structure import is_affine, used_elements
from pm_mle.autodiff.gradients import gradients
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.loop_slopes import LoopDifferentiator
from pm_mle.autodiff.program import Data, Program
from pm_mle.autodiff.stepping import Stepper
from pm_mle.autodiff.tangents import Tangents
from pm_mle.core.arrays import Array, broadcast, widened
from pm_mle.core.joining import side_by_side
from pm_mle.core.memo import LastCall

# The most numbers in one intermediate tangent; more directions than fit are taken in turns.
_TANGENT_CELLS = 1_000_000
_SMALL_WORK = 50_000
# What a call of a black box is taken to cost, in numbers: the few milliseconds of a small ODE.
_BLACK_BOX_WORK = 1_000_000

# What a function knows that holds for whatever data `Program.on` takes.
_STRUCTURE = ("inputs", "outputs", "_used", "columns", "is_affine", "slope_error", "analyses")

# The tangents of the inputs, and the number of directions in each of their groups.
type Seeds = tuple[dict[int, Tangents], dict[int, int]]


@dataclass(frozen=True)
class Inputs:
    """The symbolic variables that the solver's flat point is cut into."""

    variables: tuple[TensorVariable, ...]
    shapes: tuple[tuple[int, ...], ...]
    example: Array
    # Further inputs with their values, which can be changed without reading the graph again.
    extras: Mapping[Variable, Any] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        sizes = [math.prod(shape) for shape in self.shapes]
        return [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

    def split(self, point: Array) -> list[Array]:
        return [
            point[span].reshape(shape) for span, shape in zip(self.spans, self.shapes, strict=True)
        ]

    def examples(self) -> dict[Variable, Any]:
        return dict(zip(self.variables, self.split(self.example), strict=True)) | dict(self.extras)


class Function:
    """Expressions, flattened and laid end to end."""

    def __init__(
        self,
        inputs: Inputs,
        outputs: Sequence[Variable],
        data: Data,
        shapes: list[tuple[int, ...]] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.data = inputs, outputs, data
        self.program = Program(inputs.examples(), outputs, data, sketch=True)
        self.program.require_real_function()
        # What the outputs are broadcast to.
        self.shapes = shapes or [self.program.shapes[slot] for slot in self.program.outputs]
        self._differentiator = LoopDifferentiator(self.program, list(inputs.examples().values()))
        # What others have proved from its structure, by their own keys.
        self.analyses: dict[Any, Any] = {}
        self._start_remembering()

    def _start_remembering(self) -> None:
        self._run, self._taped = LastCall(self._values), LastCall(self._taped_values)

    def _taped_values(self, point: Array) -> list[Any]:
        assert self.adjoints is not None
        return self.adjoints.values(point)

    def _values(self, point: Array, absorbing: bool = False) -> list[Any]:
        values = [*self.inputs.split(point.copy()), *self.inputs.extras.values()]
        return self.program.run(values, absorbing=absorbing)

    def given(self, extras: Mapping[Variable, Any]) -> "Function":
        """The same function with other values of some extra inputs."""
        other = object.__new__(Function)
        vars(other).update(vars(self))
        other.inputs = (
            replace(
                self.inputs, extras={v: extras.get(v, old) for v, old in self.inputs.extras.items()}
            )
            if extras
            else self.inputs
        )
        other._start_remembering()
        return other

    def on(self, data: Data) -> "Function | None":
        """The function of other data, not yet broadcast, with what is known of its structure."""
        if (program := self.program.on(data)) is None:
            return None
        other, known = object.__new__(Function), vars(self)
        vars(other).update({name: known[name] for name in _STRUCTURE if name in known})
        other.data, other.program = data, program
        other.shapes = [program.shapes[slot] for slot in program.outputs]
        other.adjoints = self.adjoints and self.adjoints.on(program)
        other._differentiator = LoopDifferentiator(program)
        other._start_remembering()
        return other

    @cached_property
    def _row_leaves(self) -> dict[Variable, Array] | None:
        rows = self.shapes[0][0] if [len(shape) for shape in self.shapes] == [1] else 0
        if not rows or self.inputs.extras or not is_rowwise(self.outputs, self.data, rows):
            return None
        leaves = row_leaves(self.outputs, self.data, rows)
        # Rows that come from no data, as those of arange(n) do, cannot be picked.
        return leaves if leaves or self.program.shapes[self.program.outputs[0]] != (rows,) else None

    @property
    def is_rowwise(self) -> bool:
        """Whether, on any part of the data's rows, it would give that part of its values."""
        return self._row_leaves is not None

    @cached_property
    def row_axes(self) -> dict[int, int] | None:
        """The axis of the rows in each slot that has one; None if some step mixes the rows."""
        return row_axes(self.program, self.shapes[0])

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
        self._taped.forget()

    def __reduce__(self) -> tuple[object, ...]:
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
        own = sum(math.prod(shapes[step.outputs[0]]) for step in self.program.steps)
        own += sum(step.run.work for step in self.program.steps if isinstance(step.run, Stepper))
        return own + _BLACK_BOX_WORK * len(self.program.black_boxes)

    @property
    def has_black_box(self) -> bool:
        """Whether an operation has no derivative, so that each slope costs a call of it."""
        return bool(self.program.black_boxes)

    @cached_property
    def slope_error(self) -> float:
        """The relative error of differenced slopes, the root of the values' noise; else zero."""
        return math.sqrt(max(self._differentiator.noises.values(), default=0.0))

    def parts(self, point: Array, *, absorbing: bool = False) -> list[Array]:
        """Each output, flattened."""
        values = self._values(point, True) if absorbing else self._run(point)
        return [
            broadcast(np.asarray(values[slot], dtype=float), shape).reshape(-1)
            for slot, shape in zip(self.program.outputs, self.shapes, strict=True)
        ]

    def __call__(self, point: Array) -> Array:
        if (adjoints := self.adjoints) is not None:
            return broadcast(np.asarray(self._taped(point)[adjoints.output], float), self.shapes[0])
        parts = self.parts(point)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def full_jacobian(self, point: Array) -> Array:
        """Derivatives in every coordinate."""
        return widened(self.jacobian(point), self.columns, len(point))

    @np.errstate(all="ignore")
    def jacobian(self, point: Array, directions: Array | None = None) -> Array:
        """Derivatives in each of ``columns``, or along each column of ``directions``."""
        if directions is None and self.adjoints:
            slopes = np.empty((len(self.columns), *self.shapes[0]))
            if self.adjoints.fill(slopes, self._taped(point), self.columns):
                return slopes.T
            if np.isnan(slopes).any():
                return self._push(self._values(point, True), None, absorbing=True)
        jacobian = self._push(self._run(point), directions, absorbing=False)
        if np.isnan(jacobian.sum()):
            return self._push(self._values(point, True), directions, absorbing=True)
        return jacobian

    @cached_property
    def adjoints(self) -> Adjoints | None:
        """The quick way to its slopes, if it is an elementwise function of single numbers."""
        if self.inputs.extras or [len(shape) for shape in self.shapes] != [1]:
            return None
        return Adjoints.of(self.program, self.inputs.split(np.arange(len(self.inputs.example))))

    def _push(self, values: list[Any], directions: Array | None, absorbing: bool) -> Array:
        columns: list[Array] = []
        turns = self._unit_seeds if directions is None else None
        for seeds, counts in turns or self._seeds(directions, self._turn):
            with self.program.blas():
                outputs = self._differentiator.push(values, seeds, absorbing)
            for group, count in counts.items():
                parts = [
                    broadcast(tangents.get(group, 0.0), (count, *shape)).reshape(count, -1)
                    for tangents, shape in zip(outputs, self.shapes, strict=True)
                ]
                columns.append(parts[0] if len(parts) == 1 else np.hstack(parts))
        if len(columns) == 1:
            return columns[0].T
        rows = sum(math.prod(shape) for shape in self.shapes)
        return side_by_side([each.T for each in columns], rows)

    @cached_property
    def _turn(self) -> int:
        if self.is_affine:
            return len(self.inputs.example)
        largest = max(math.prod(self.program.shapes[slot]) for slot in self.program.varying)
        return max(_TANGENT_CELLS // max(largest, 1), 16 if largest < 20 * _TANGENT_CELLS else 1)

    @cached_property
    def _unit_seeds(self) -> list[Seeds] | None:
        """For a small function, every coordinate in one group: calls then cost more than sums."""
        if self.is_affine or self.work * len(self.columns) > _SMALL_WORK:
            return None
        units = 1.0 * (np.arange(len(self.inputs.example))[:, None] == self.columns)
        return list(self._seeds(units, self._turn))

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
                units = chosen[:, None] == np.arange(math.prod(shape))
                seeds[slot] = {slot: units.astype(float).reshape(len(chosen), *shape)}
                counts[slot] = len(chosen)
        yield seeds, counts

    @cached_property
    def _reverse(self) -> Program | None:
        weights = [pt.tensor(dtype="float64", shape=shape) for shape in self.shapes]
        pairs = zip(weights, self.outputs, strict=True)
        total = pt.add(*((w * output).sum() for w, output in pairs))
        found = gradients(total, self.inputs.variables, self.program)
        examples = self.inputs.examples() | {w: np.zeros(w.type.shape) for w in weights}
        return None if found is None else Program(examples, found.slopes, self.data, sketch=True)

    def vjp(self, point: Array, weights: Array) -> Array:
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

    def affine_parts(self) -> tuple[Array, Array | None]:
        """For an affine function, its design matrix, and its offset unless that is zero."""
        if self.program.reads_data or self.inputs.extras or math.prod(self.shapes[0]) > 1:
            return self._affine_parts()
        # One number, such as σ, is the same function in every refit.
        if (found := self.analyses.get("affine parts")) is None:
            found = self.analyses["affine parts"] = self._affine_parts()
        return found[0], found[1]

    def _affine_parts(self) -> tuple[Array, Array | None]:
        values = self._values(np.zeros_like(self.inputs.example))
        offset = np.broadcast_to(values[self.program.outputs[0]], self.shapes[0]).reshape(-1)
        with np.errstate(all="ignore"):
            design = self._push(values, None, absorbing=False)
        if 0 in design.strides:
            design = side_by_side([design], len(design))
        return design, offset.astype(float) if offset.any() else None
