"""The solver's coordinates for all of a model's parameters."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable
from scipy import sparse

from pm_mle.autodiff.batches import at_points
from pm_mle.autodiff.expressions import distribution_name, like, placeholder, substitute
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.program import Data, evaluate
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing
from pm_mle.core.parameters import Parameters
from pm_mle.core.structured import Matrix, Structured, axes, placed, structured
from pm_mle.model.parameters.charts import Chart, choose_chart
from pm_mle.model.roles import Roles
from pm_mle.solver import Box


@dataclass(frozen=True)
class Coordinates:
    """The map between the solver's point and the parameters on their natural scale."""

    inputs: Inputs
    box: Box
    # Each parameter's variable in terms of the inputs.
    naturals: dict[Variable, Variable]
    support: Box
    # Values that the user holds; NaN for those that are estimated.
    fixed: Array
    # For each coordinate, the variable that it belongs to, and the value that it is (else -1).
    owners: Array
    positions: Array
    parameters: Parameters
    data: Data
    inverses: list[Variable]
    volumes: list[Callable[[], Variable]]
    # The variables whose coordinates may reach values that their priors rule out.
    unproved: list[Variable]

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

    def naturals_at(self, points: Array) -> Array:
        """The natural values at each of some points (rows)."""
        if not self.direct:
            parts = at_points(self.function, points)
            return np.hstack([part.reshape(len(points), -1) for part in parts])
        values = np.tile(self.fixed, (len(points), 1))
        values[:, self.positions] = points
        return values

    def carry(self, point: Array, directions: Matrix) -> Matrix:
        """How the natural values change along each column of ``directions``."""
        if self.direct or not directions.size:
            return placed(directions, self.positions, len(self.fixed))
        if isinstance(directions, Structured):
            return structured(self._sparse_slopes(point)) @ directions
        return self.function.jacobian(point, directions)

    def _sparse_slopes(self, point: Array) -> Any:
        """The Jacobian of the natural values, in which only those of other charts take a pass."""
        plain, others = np.flatnonzero(self.positions >= 0), np.flatnonzero(self.positions < 0)
        shape = len(self.fixed), len(point)
        own = sparse.csr_array((np.ones(len(plain)), (self.positions[plain], plain)), shape)
        picked = axes(others, len(point))
        charted = sparse.csr_array(self.function.jacobian(point, np.asarray(picked)))
        return own + charted @ picked.entries.T

    def log_volumes(self) -> list[Variable]:
        """What a log density of the natural values gains as one of the point: its Jacobian."""
        return substitute([build() for build in self.volumes], self.naturals)

    def point_at(self, values: Array) -> Array:
        """The coordinates of some natural values."""
        if self.direct:
            return np.asarray(values[self.positions])
        given = dict(zip(self.naturals, self.parameters.unflatten(values).values(), strict=True))
        return np.concatenate([part.ravel() for part in _at(self.inverses, given, self.data)])


def _at(graphs: list[Variable], values: Mapping[Variable, Array], data: Data) -> list[Array]:
    symbols = {rv: placeholder(rv) for rv in values}
    given = {symbols[rv]: value for rv, value in values.items()}
    return evaluate(substitute(graphs, symbols), data, given)


def build_coordinates(
    roles: Roles, parameters: Parameters, start: Array, fixed: Array, data: Data
) -> Coordinates:
    """Choose coordinates for a model's parameters, given natural starting and fixed values."""
    start = np.where(np.isnan(fixed), start, fixed)
    values = dict(zip(roles.parameters, parameters.unflatten(start).values(), strict=True))
    support = Box(np.empty_like(start), np.empty_like(start))
    naturals, charts, unproved = {}, [], []
    for index, (rv, value) in enumerate(values.items()):
        span = parameters.spans[rv.name]
        held = ~np.isnan(fixed[span])
        chart = choose_chart(roles, rv, value.shape, data)
        support.lower[span], support.upper[span] = (
            np.broadcast_to(end, value.shape).ravel() for end in chart.support
        )
        if held.all():
            naturals[rv] = like(placeholder(rv), pt.constant(value))
            continue
        _require_estimable(rv, chart, held)
        if held.any():
            chart = _partly_held(chart, rv, value, held)
        (naturals[rv],) = substitute([chart.natural], naturals | roles.observations)
        if not chart.proved:
            unproved.append(rv)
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

    def joined(parts: Iterable[ArrayLike]) -> Array:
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
        unproved,
    )


def _require_estimable(rv: Variable, chart: Chart, held: Array) -> None:
    if not rv.type.dtype.startswith("float"):
        raise ModelError(
            f"The observations depend on {rv.name!r}, which is discrete ({distribution_name(rv)}), "
            "so the likelihood has no slope in it. Sum it out, as pm.Mixture does, or compare fits "
            f"with fixed={{{rv.name!r}: value}}."
        )
    if np.any(chart.support[0] >= chart.support[1]) and not held.any():
        raise ModelError(
            f"The prior of {rv.name!r} ({distribution_name(rv)}) and its transform leave it no "
            f"range of values to estimate. Widen them, or pass fixed={{{rv.name!r}: value}}."
        )
    if held.any() and not chart.direct:
        raise ArgumentError(
            f"The elements of {listing([rv.name])} constrain each other, so `fixed` must hold all "
            "of them or none."
        )


def _interior(first: Array, chart: Chart) -> Array:
    """Replace what a start on the edge gives, such as the tied default of an ordered vector."""
    lower, upper = (np.broadcast_to(end, first.shape) for end in chart.box)
    middle = np.where(np.isfinite(upper), 0.5, np.where(np.isfinite(lower), 1.0, 0.0))
    return np.where((first > lower) & (first < upper), first, middle)


def _partly_held(chart: Chart, rv: Variable, value: Array, held: Array) -> Chart:
    free = np.flatnonzero(~held)
    coordinates = pt.TensorType("float64", (len(free),))(rv.name)
    natural = pt.constant(value.ravel())[free].set(coordinates).reshape(value.shape)
    lower, upper = (np.broadcast_to(end, value.shape).ravel()[free] for end in chart.box)
    inverse = chart.inverse.ravel()[free]
    return replace(
        chart, coordinates=coordinates, natural=natural, inverse=inverse, box=(lower, upper)
    )
