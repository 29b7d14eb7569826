"""What each parameter of a curve does, as its graph shows: which are linear, and what the rest are.

A curve is f = f₀(θ) + Σ_k β_k φ_k(θ). The coordinates β enter linearly. Each θ has a role, which
comes from where it first meets the data: m in x - m is a location, and w in x / w is a scale.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import combinations, islice

import numpy as np
import pytensor.scalar as ps
from pytensor.scalar.math import Sigmoid, Softplus

from pm_mle.autodiff.analysis.structure import degree_after, linear_inputs, only_copies, sources
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.program import Step
from pm_mle.core.arrays import Array

type Coordinates = frozenset[int]
# A step, and the place among its inputs by which a parameter arrives.
type Link = tuple[Step, int]

_SUMS = (ps.Add, ps.Sub)
_COMPARISONS = (*_SUMS, ps.Maximum, ps.Minimum, ps.Clip, ps.LogicalComparison)
_PERIODIC = (ps.Sin, ps.Cos, ps.Tan)
_POWERS = (ps.Sqr, ps.Sqrt, ps.Abs, ps.Reciprocal)
_PRODUCTS = (ps.Mul, ps.TrueDiv, ps.Neg, ps.Cast, ps.Identity)
# Functions of a parameter alone that can be undone, as the exp in exp(log_k) * x can.
_INVERTIBLE = (*_SUMS, *_PRODUCTS, *_POWERS, ps.Pow, ps.Exp, ps.Log, ps.Log10, Sigmoid, Softplus)
_MAX_PATHS = 24


class Role(Enum):
    """In the order in which a parameter that has several is drawn by one."""

    # w in sin(w x).
    FREQUENCY = auto()
    # K in K / (1 + ...): it has the units of the response.
    SIZE = auto()
    # m in x - m, and K in K + x.
    LOCATION = auto()
    # h in x^h, and r in r^x.
    EXPONENT = auto()
    BASE = auto()
    # k in exp(k x), and b in 1 + b x.
    SCALE = auto()


@dataclass(frozen=True)
class Use:
    """One way in which a parameter enters: the steps from its slot to where that shows."""

    role: Role
    leaf: int
    links: tuple[Link, ...]
    # How many of the links come before the parameter meets the data.
    alone: int
    # The step that gives the role, if it is not the output itself.
    decided: Link | None

    def slot(self, count: int) -> int:
        """The slot that so many of the links lead to."""
        return self.links[count - 1][0].outputs[0] if count else self.leaf


class Anatomy:
    """The parts of a function with a value for each row, over the coordinates that may move."""

    def __init__(self, function: Function, movable: Array) -> None:
        self.program = program = function.program
        inputs, rows = function.inputs, math.prod(function.shapes[0])
        self.rows = rows
        # For each slot that only copies coordinates, which one each of its elements is.
        self.copies = {
            slot: np.arange(span.start, span.stop).reshape(shape)
            for slot, (span, shape) in enumerate(zip(inputs.spans, inputs.shapes, strict=True))
        }
        constants = program.needed - program.varying
        self.data = {
            s
            for s in constants
            if math.prod(program.shapes[s]) >= max(rows, 2) or rows in program.shapes[s]
        }
        self.has_data, self.readers = set(self.data), defaultdict[int, list[Link]](list)
        self.steps: list[Step] = []
        for step in program.steps:
            if not self._copied(step):
                self.steps.append(step)
                for place, slot in enumerate(step.inputs):
                    self.readers[slot].append((step, place))
                if not self.has_data.isdisjoint(step.inputs):
                    self.has_data.update(step.outputs)
        free = frozenset(np.flatnonzero(movable).tolist())
        # The copies that other steps read, with their coordinates.
        self.leaves = {
            slot: own
            for slot, copied in self.copies.items()
            if (slot in self.readers or slot in program.outputs)
            and (own := free & set(copied.ravel().tolist()))
        }
        self.depends: dict[int, Coordinates] = dict(self.leaves)
        for step in self.steps:
            found = frozenset[int]().union(*(self.depends.get(slot, ()) for slot in step.inputs))
            self.depends.update(dict.fromkeys(step.outputs, found))
        self.linear: Coordinates = frozenset()
        for own in sorted(set(self.leaves.values()), key=min):
            self.linear |= own if self._is_affine(self.linear | own) else frozenset()
        self.nonlinear: Coordinates = frozenset[int]().union(*self.leaves.values()) - self.linear

    def _copied(self, step: Step) -> bool:
        constants, count = self.program.constants, linear_inputs(step.node)
        own, others = step.inputs[:count], step.inputs[count:]
        if not only_copies(step.node.op) or not self.program.varying.isdisjoint(others):
            return False
        # Values that the user holds are constants among the coordinates.
        if not all(s in self.copies or s not in self.program.varying | self.data for s in own):
            return False
        parts = [self.copies.get(s, np.full(self.program.shapes[s], -1)) for s in own]
        flat = np.concatenate([part.ravel() for part in parts])
        origins = sources(step, [*parts, *(constants[slot] for slot in others)])
        self.copies.update(zip(step.outputs, map(flat.take, origins), strict=True))
        return True

    def _is_affine(self, chosen: Coordinates) -> bool:
        degrees = {slot: 1 for slot, own in self.leaves.items() if own & chosen}
        for step in self.steps:
            if found := degree_after(step.node, [degrees.get(slot, 0) for slot in step.inputs]):
                degrees.update(dict.fromkeys(step.outputs, found))
        return degrees.get(self.program.outputs[0], 0) < 2

    @cached_property
    def _components(self) -> dict[int, int]:
        """The place of each coordinate in a vector that every row reads whole, as one of peaks."""
        vectors = (self.copies[slot] for slot in self.leaves)
        return {
            int(k): place
            for vector in vectors
            if vector.size > 1 and self.rows not in vector.shape
            for place, k in enumerate(vector.ravel())
        }

    def _apart(self, own: Coordinates) -> list[Coordinates]:
        """A vector's coordinates one by one. Those that are looked up by row stay together."""
        return [frozenset([k]) for k in sorted(own)] if min(own) in self._components else [own]

    @cached_property
    def bases(self) -> dict[Coordinates, Coordinates]:
        """For the linear coordinates of each slot, the θ that their φ depends on."""
        found = {}
        for own in {own for own in self.leaves.values() if own <= self.linear}:
            carried = {slot: frozenset[int]() for slot, each in self.leaves.items() if each & own}
            for step in (step for step in self.steps if not carried.keys().isdisjoint(step.inputs)):
                adds = isinstance(scalar_op(step.node.op), _SUMS) or linear_inputs(step.node)
                parts = (
                    carried[s] if s in carried else () if adds else self.depends.get(s, ())
                    for s in step.inputs
                )
                carried.update(dict.fromkeys(step.outputs, frozenset[int]().union(*parts)))
            shaping = carried.get(self.program.outputs[0], frozenset()) & self.nonlinear
            for part in self._apart(own):
                place = self._components.get(min(part))
                like = (k for k in shaping if self._components.get(k, place) == place)
                found[part] = shaping if place is None else frozenset(like)
        return found

    @cached_property
    def terms(self) -> list[Coordinates]:
        """The sets of θ that shape one term each, such as a peak's centre and width."""
        found = set(filter(None, self.bases.values()))
        rest = self.nonlinear.difference(*found)
        return sorted(filter(None, {*found, rest}), key=sorted)

    @cached_property
    def periodic(self) -> list[int]:
        """The slots of the angles that some θ moves."""
        steps = (s for s in self.steps if isinstance(scalar_op(s.node.op), _PERIODIC))
        return [
            s.inputs[0]
            for s in steps
            if self.depends.get(s.inputs[0]) and s.inputs[0] in self.has_data
        ]

    @property
    def covariates(self) -> list[Array]:
        """The columns that are read together with some θ, and then the other columns."""
        columns = (self.program.constants[slot] for slot in self._data_in_order)
        return [c.ravel() for c in columns if isinstance(c, np.ndarray) and c.size == self.rows]

    @cached_property
    def _data_in_order(self) -> list[int]:
        return sorted(self.data, key=lambda slot: not self._beside_nonlinear(slot))

    def _beside_nonlinear(self, slot: int) -> bool:
        return any(
            self.depends[s.outputs[0]] & self.nonlinear for s, _ in self.readers.get(slot, ())
        )

    @cached_property
    def is_plain(self) -> bool:
        """Whether each θ is one number or is looked up by row, unlike the weights of a network."""
        return not any(
            is_dot(step.node.op) and self.depends[step.outputs[0]] & self.nonlinear
            for step in self.steps
        )

    @cached_property
    def uses(self) -> dict[Coordinates, Use | None]:
        """For the θ of each slot, the use that says most of its size, in the order of drawing."""
        order = {step.outputs[0]: place for place, step in enumerate(self.steps)}

        def met(use: Use | None) -> int:
            if use is None or use.role is Role.SIZE:
                return -1
            link = use.links[use.alone] if use.alone < len(use.links) else use.decided
            return order[link[0].outputs[0]] if link else -1

        every: dict[Coordinates, list[Use]] = {}
        for slot, own in self.leaves.items():
            if own <= self.nonlinear:
                every.setdefault(own, []).extend(islice(self._walk(slot, (), None), _MAX_PATHS))
        best = {
            part: min(uses, key=lambda use: (use.role.value, met(use)), default=None)
            for own, uses in every.items()
            for part in self._apart(own)
        }
        return dict(sorted(best.items(), key=lambda pair: met(pair[1])))

    @cached_property
    def roles(self) -> dict[int, Role | None]:
        """Each θ's role, in the order of drawing."""
        return {k: use.role if use else None for own, use in self.uses.items() for k in sorted(own)}

    @cached_property
    def like_terms(self) -> list[tuple[list[int], list[int]]]:
        """Pairs of terms whose own θ have the same roles, as those of two peaks do."""
        roles = self.roles
        pairs = (
            ([k for k in roles if k in one - other], [k for k in roles if k in other - one])
            for one, other in combinations(self.terms, 2)
        )
        return [(a, b) for a, b in pairs if a and [*map(roles.get, a)] == [*map(roles.get, b)]]

    def _walk(self, leaf: int, links: tuple[Link, ...], alone: int | None) -> Iterator[Use]:
        """Follow a parameter towards the output, until some step shows what it is."""
        slot = links[-1][0].outputs[0] if links else leaf

        def use(role: Role, link: Link | None) -> Use:
            return Use(role, leaf, links, len(links) if alone is None else alone, link)

        if slot in self.program.outputs and not self._is_scaled(links):
            yield use(Role.SIZE, None)
        for link in self.readers.get(slot, ()):
            step, place = link
            op, output = scalar_op(step.node.op), step.outputs[0]
            meets = alone is None and output in self.has_data
            passes = only_copies(step.node.op) or (isinstance(op, ps.Switch | ps.Second) and place)
            if passes or (alone is None and not meets and isinstance(op, _INVERTIBLE)):
                yield from self._walk(leaf, (*links, link), len(links) if meets else alone)
            elif isinstance(op, _SUMS) and self._only_added(output):
                yield from [use(Role.SIZE, None)] * (not self._is_scaled(links))
            elif meets and isinstance(op, _COMPARISONS):
                yield use(Role.LOCATION, link)
            elif meets and isinstance(op, ps.Pow):
                yield use(Role.EXPONENT if place else Role.BASE, link)
            elif isinstance(op, (*_PRODUCTS, *_POWERS)) or self._is_fixed_power(link):
                yield from self._walk(leaf, (*links, link), len(links) if meets else alone)
            elif alone is not None:
                yield use(Role.FREQUENCY if self._is_angle(slot) else Role.SCALE, link)

    def _is_fixed_power(self, link: Link) -> bool:
        step, place = link
        fixed = not place and not self.depends.get(step.inputs[-1])
        return isinstance(scalar_op(step.node.op), ps.Pow) and fixed

    def _is_scaled(self, links: tuple[Link, ...]) -> bool:
        """Whether a linear coordinate multiplies it, and so takes up any size that it has."""
        return bool(links and self.depends[links[-1][0].outputs[0]] & self.linear)

    def _only_added(self, slot: int) -> bool:
        return slot in self.program.outputs or any(
            isinstance(scalar_op(step.node.op), (*_SUMS, ps.Neg))
            and self._only_added(step.outputs[0])
            for step, _ in self.readers.get(slot, ())
        )

    def _is_angle(self, slot: int) -> bool:
        return slot in self.periodic or any(
            isinstance(scalar_op(step.node.op), (*_SUMS, *_PRODUCTS))
            and self._is_angle(step.outputs[0])
            for step, _ in self.readers.get(slot, ())
        )

    def kin(self, own: Coordinates) -> list[int]:
        """Coordinates that some θ are added to, and so share their units with, as in K - n."""
        slots = (slot for slot, each in self.leaves.items() if each == own)
        sums = (
            s
            for slot in slots
            for s, _ in self.readers[slot]
            if isinstance(scalar_op(s.node.op), _SUMS)
        )
        others = (self.leaves.get(slot, own) for step in sums for slot in step.inputs)
        return [min(each) for each in others if each != own and each <= self.nonlinear]

    def must_keep_its_sign(self, slot: int) -> bool:
        """Whether a value is a denominator, or has its log or a root taken."""
        for step, place in self.readers.get(slot, ()):
            op = scalar_op(step.node.op)
            if isinstance(op, ps.Log | ps.Sqrt | ps.Reciprocal) or (
                isinstance(op, ps.TrueDiv) and place
            ):
                return True
            if isinstance(op, ps.Add | ps.Mul) and self.must_keep_its_sign(step.outputs[0]):
                return True
        return False


def anatomy_of(function: Function, movable: Array) -> Anatomy:
    """A function's `Anatomy`, worked out once for its search, its checks and its refits."""
    program, shape = function.program, function.shapes[0]
    # Unless the function is broadcast, its rows follow those of its program.
    key = Anatomy, movable.tobytes(), shape == program.shapes[program.outputs[0]] or shape
    if (known := function.analyses.get(key)) is None:
        known = function.analyses[key] = Anatomy(function, movable)
    elif known.program is not program:
        known = copy(known)
        known.program, known.rows = program, math.prod(shape)
        function.analyses[key] = known
    found: Anatomy = known
    return found
