"""The solver's coordinates for each parameter.

Wherever a support can be written as bounds it is, so that an estimate on its edge lands exactly
there. PyMC's own transforms, which put the edge at infinity, serve for the rest.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing
from pm_mle.core.parameters import Parameters
from pm_mle.graph.expressions import distribution_name, has_dims, like, placeholder, substitute
from pm_mle.graph.functions import Function, Inputs
from pm_mle.graph.program import Data, evaluate
from pm_mle.graph.roles import Roles, parents
from pm_mle.graph.supports import (
    chained_limits,
    default_steps,
    is_interval,
    limits,
    steps_of,
    unstated_limits,
)
from pm_mle.solver import Box


@dataclass(frozen=True)
class _Chart:
    """One variable's coordinates. The two graphs may refer to the model's other variables."""

    coordinates: Any
    natural: Any
    inverse: Any
    # Bounds on the coordinates, to be broadcast, and on the natural values.
    box: tuple[Any, Any]
    support: tuple[Any, Any]
    # Whether each coordinate is simply one of the natural values.
    direct: bool = False
    # Builds the log of the volume by which the coordinates are stretched, unless that is constant.
    log_volume: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Coordinates:
    """The map between the solver's point and the parameters on their natural scale."""

    inputs: Inputs
    box: Box
    # Each parameter's variable in terms of the inputs.
    naturals: dict[Any, Any]
    support: Box
    # Values that the user holds; NaN for those that are estimated.
    fixed: Array
    # For each coordinate, the variable that it belongs to, and the value that it is (else -1).
    owners: Array
    positions: Array
    parameters: Parameters
    data: Data
    inverses: list[Any]
    volumes: list[Callable[[], Any]]

    @property
    def start(self) -> Array:
        return self.inputs.example

    @cached_property
    def direct(self) -> bool:
        return bool((self.positions >= 0).all())

    @cached_property
    def function(self) -> Function:
        """The natural values as a function of the point."""
        return Function(self.inputs, list(self.naturals.values()), self.data)

    def natural(self, point: Array) -> Array:
        if not self.direct:
            return self.function(point)
        values = self.fixed.copy()
        values[self.positions] = point
        return values

    def carry(self, point: Array, directions: Array) -> Array:
        """How the natural values change along each column of ``directions``."""
        if not self.direct and directions.size:
            return self.function.jacobian(point, directions)
        changes = np.zeros((len(self.fixed), directions.shape[1]))
        changes[self.positions] = directions
        return changes

    def log_volumes(self) -> list[Any]:
        """What a log density of the natural values gains as one of the point: its Jacobian."""
        return substitute([build() for build in self.volumes], self.naturals)

    def point_at(self, values: Array) -> Array:
        """The coordinates of some natural values."""
        if self.direct:
            return np.asarray(values[self.positions])
        given = dict(zip(self.naturals, self.parameters.unflatten(values).values(), strict=True))
        return np.concatenate([part.ravel() for part in _at(self.inverses, given, self.data)])


def _at(graphs: list[Any], values: Mapping[Any, Array], data: Data) -> list[Array]:
    stand_ins = {rv: placeholder(rv) for rv in values}
    given = {stand_ins[rv]: value for rv, value in values.items()}
    return evaluate(substitute(graphs, stand_ins), data, given)


def build_coordinates(
    roles: Roles, parameters: Parameters, start: Array, fixed: Array, data: Data
) -> Coordinates:
    """Choose coordinates for a model's parameters, given natural starting and fixed values."""
    start = np.where(np.isnan(fixed), start, fixed)
    values = dict(zip(roles.parameters, parameters.unflatten(start).values(), strict=True))
    support = Box(np.empty_like(start), np.empty_like(start))
    naturals, charts = {}, []
    for index, (rv, value) in enumerate(values.items()):
        span = parameters.spans[rv.name]
        held = ~np.isnan(fixed[span])
        chart = _chart(roles, rv, value, data)
        support.lower[span], support.upper[span] = (
            np.broadcast_to(end, value.shape).ravel() for end in chart.support
        )
        if held.all():
            naturals[rv] = like(placeholder(rv), pt.constant(value))
            continue
        _require_estimable(rv, chart, held)
        if held.any():
            chart = _partly_held(chart, rv, value, held)
        (naturals[rv],) = substitute([chart.natural], naturals)
        places = np.arange(span.start, span.stop)[~held]
        first = start[places].reshape((-1,) if held.any() else value.shape)
        if not chart.direct:
            first = _interior(_at([chart.inverse], values, data)[0], chart)
            places = np.full(first.size, -1)
        charts.append((chart, first, np.full(first.size, index), places))
    if not charts:
        raise ModelError(
            "There is nothing to estimate: the observations depend on no free variable"
            + (" that `fixed` leaves free." if values else ".")
        )
    chosen, firsts, owners, positions = zip(*charts, strict=True)

    def joined(parts: Any) -> Array:
        pairs = zip(parts, firsts, strict=True)
        return np.concatenate([np.broadcast_to(part, first.shape).ravel() for part, first in pairs])

    box = Box(*(joined(chart.box[side] for chart in chosen).astype(float) for side in (0, 1)))
    variables = tuple(chart.coordinates for chart in chosen)
    inputs = Inputs(variables, tuple(first.shape for first in firsts), joined(firsts))
    return Coordinates(
        inputs,
        box,
        naturals,
        support,
        fixed,
        np.concatenate(owners),
        np.concatenate(positions),
        parameters,
        data,
        [chart.inverse for chart in chosen],
        [chart.log_volume for chart in chosen if chart.log_volume],
    )


def _require_estimable(rv: Any, chart: _Chart, held: Array) -> None:
    if not rv.type.dtype.startswith("float"):
        raise ModelError(
            f"The observations depend on {rv.name!r}, which is discrete ({distribution_name(rv)}), "
            "so the likelihood has no slope in it. Sum it out, as pm.Mixture does, or compare fits "
            f"with fixed={{{rv.name!r}: value}}."
        )
    if held.any() and not chart.direct:
        raise ArgumentError(
            f"The elements of {listing([rv.name])} constrain each other, so `fixed` must hold all "
            "of them or none."
        )


def _interior(first: Array, chart: _Chart) -> Array:
    """Replace what a start on the edge gives, such as the tied default of an ordered vector."""
    lower, upper = (np.broadcast_to(end, first.shape) for end in chart.box)
    middle = np.where(np.isfinite(upper), 0.5, np.where(np.isfinite(lower), 1.0, 0.0))
    return np.where((first > lower) & (first < upper), first, middle)


def _partly_held(chart: _Chart, rv: Any, value: Array, held: Array) -> _Chart:
    free = np.flatnonzero(~held)
    coordinates = pt.TensorType("float64", (len(free),))(rv.name)
    natural = pt.constant(value.ravel())[free].set(coordinates).reshape(value.shape)
    lower, upper = (np.broadcast_to(end, value.shape).ravel()[free] for end in chart.box)
    inverse = chart.inverse.ravel()[free]
    return replace(
        chart, coordinates=coordinates, natural=natural, inverse=inverse, box=(lower, upper)
    )


def _chart(roles: Roles, rv: Any, value: Array, data: Data) -> _Chart:
    declared, defaults = steps_of(roles.model.rvs_to_transforms[rv]), default_steps(rv)
    steps = declared or defaults
    tensor = rv.values if has_dims(rv) else rv

    def numeric(ends: tuple[Any, Any]) -> tuple[Any, ...]:
        """An end that depends on another variable sets no constant bound."""
        return tuple(
            end
            if isinstance(end, float | int | np.ndarray)
            else infinite
            if parents(roles.model, [end])
            else evaluate(substitute([end], {}), data)[0]
            for end, infinite in zip(ends, (-np.inf, np.inf), strict=True)
        )

    lower, upper = numeric(unstated_limits(rv) or (-np.inf, np.inf))
    support: tuple[Any, Any] = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
    for step in (*steps[:1], *defaults[:1]):
        if is_interval(step) or step.name in ("simplex", "sumto1"):
            lower, upper = numeric(limits(step, rv)) if is_interval(step) else (0.0, 1.0)
            support = np.maximum(support[0], lower), np.minimum(support[1], upper)
    if all(map(is_interval, steps)):
        ends = chained_limits(steps, rv) if steps else support
        moving = parents(roles.model, [end for end in ends if hasattr(end, "owner")])
        if not moving or not set(moving) <= set(roles.parameters):
            lower, upper = numeric(ends)
            support = np.maximum(support[0], lower), np.minimum(support[1], upper)
            coordinates = placeholder(rv)
            return _Chart(coordinates, coordinates, tensor, support, support, direct=True)
    if [step.name for step in steps] == ["cholesky-cov-packed"]:
        # A factor's diagonal reaches zero where a scale does, or a correlation reaches ±1.
        diagonal = np.isin(np.arange(value.shape[-1]), evaluate([steps[0].diag_idxs])[0])
        support, coordinates = (np.where(diagonal, 0.0, -np.inf), np.inf), placeholder(rv)
        return _Chart(coordinates, coordinates, tensor, support, support, direct=True)
    confining = all(map(is_interval, steps[:-1])) and all(
        np.ptp(np.nan_to_num(end)) == 0 for end in support
    )
    if steps[-1].name == "ordered" and confining and not has_dims(rv):
        lower, upper = (float(np.ravel(end)[0]) for end in support)
        return _ordered(
            rv, value.shape, steps[-1], max(lower, 0) if steps[-1].positive else lower, upper
        )
    if steps[-1].name in ("simplex", "sumto1") and not has_dims(rv):
        coordinates, natural = _sticks(value.shape)
        volume = partial(_sticks_volume, coordinates)
        return _Chart(coordinates, natural, _shares(rv), (0.0, 1.0), support, log_volume=volume)
    inverse = rv
    for step in steps:
        inverse = step.forward(inverse, *rv.owner.inputs)
    coordinates = placeholder(inverse)
    stages = [like(inverse, coordinates)]
    for step in reversed(steps):
        stages.append(step.backward(stages[-1], *rv.owner.inputs))

    def log_volume() -> Any:
        pairs = zip(reversed(steps), stages, strict=False)
        return sum(step.log_jac_det(stage, *rv.owner.inputs).sum() for step, stage in pairs)

    box = (-np.inf, np.inf)
    return _Chart(coordinates, stages[-1], inverse, box, support, log_volume=log_volume)


def _sticks(shape: tuple[int, ...]) -> tuple[Any, Any]:
    """Coordinates and their simplex: each is the share that an element takes of what is left."""
    coordinates = pt.tensor(dtype="float64", shape=(*shape[:-1], shape[-1] - 1))
    left, pieces = pt.ones(shape[:-1]), []
    for index in range(shape[-1] - 1):
        pieces.append(left * coordinates[..., index])
        left = left * (1 - coordinates[..., index])
    return coordinates, pt.stack([*pieces, left], axis=-1)


def _sticks_volume(coordinates: Any) -> Any:
    """Each share scales all those after it by what it leaves."""
    count = coordinates.type.shape[-1]
    return (pt.log1p(-coordinates[..., :-1]) * np.arange(count - 1, 0, -1.0)).sum()


def _shares(simplex: Any) -> Any:
    remaining = pt.cumsum(simplex[..., ::-1], axis=-1)[..., ::-1]
    return pt.switch(remaining > 0, simplex / remaining, 0.5)[..., :-1]


def _ordered(rv: Any, shape: tuple[int, ...], step: Any, lower: float, upper: float) -> _Chart:
    """An ordered vector by its gaps, counted from whichever end is bounded."""
    sign = -1 if np.isinf(lower) and np.isfinite(upper) else 1
    order = slice(None, None, sign * (1 if step.ascending else -1))
    least, rising = lower if sign > 0 else -upper, sign * rv[..., order]
    gaps = pt.concatenate(
        [rising[..., :1] - np.nan_to_num(least, neginf=0), pt.diff(rising, axis=-1)], axis=-1
    )
    if np.isfinite([lower, upper]).all():
        coordinates, pieces = _sticks((*shape[:-1], shape[-1] + 1))
        natural = lower + (upper - lower) * pt.cumsum(pieces[..., :-1], axis=-1)
        inverse = _shares(pt.concatenate([gaps, upper - rising[..., -1:]], axis=-1))
        chart = _Chart(coordinates, natural[..., order], inverse, (0.0, 1.0), (lower, upper))
        return replace(chart, log_volume=partial(_sticks_volume, coordinates))
    coordinates = pt.tensor(dtype="float64", shape=shape)
    natural = sign * (np.nan_to_num(least, neginf=0) + pt.cumsum(coordinates, axis=-1))
    floors = np.where((np.arange(shape[-1]) == 0) & np.isinf(least), -np.inf, 0.0)
    return _Chart(coordinates, natural[..., order], gaps, (floors, np.inf), (lower, upper))
