"""Reads a model into a problem, and keeps the graphs for a refit to other rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph.basic import Variable

from pm_mle.autodiff.expressions import shared_values
from pm_mle.autodiff.program import Data, leaf_value
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError, require_count
from pm_mle.core.memo import Memo
from pm_mle.core.options import plain
from pm_mle.core.recipe import Rows
from pm_mle.likelihoods.marginal.quadrature import MAX_HERMITE
from pm_mle.model.binding import kept_rows_of, likelihood_graphs, reader, with_rows
from pm_mle.model.latent.detection import find_latent
from pm_mle.model.latent.marginal import read_marginal
from pm_mle.model.latent.standardised import standardise
from pm_mle.model.matching import read_observations
from pm_mle.model.ownership import with_own_arrays
from pm_mle.model.parameters.coordinates import Coordinates, build_coordinates
from pm_mle.model.parameters.initial import label_parameters, starting_values
from pm_mle.model.problem import Problem
from pm_mle.model.roles import PotentialRoles, Roles, current_model, read_roles
from pm_mle.model.subsample_model import ONLY_A_SAMPLE, holds_subsample, unguarded
from pm_mle.model.weights import Weighting, Weights


@dataclass(frozen=True)
class Template:
    """A problem without its rows. No graph is rewritten or differentiated to give it others."""

    roles: Roles
    # Their data are the model's own.
    coordinates: Coordinates
    starts: dict[Any, Array]
    read: Callable[[Any], Rows]
    memo: Memo
    weighting: Weighting | None = None

    def on(self, rows: Rows, weights: Weights | None = None) -> Problem:
        """The problem for rows that ``read`` gave, and their weights if those were read before."""
        data = with_rows(self.roles, self.coordinates.data, rows)
        coordinates = replace(self.coordinates, data=data)
        weights = weights or _weights(self.weighting, self.roles, data, rows)
        with _blaming_the_shapes():
            observations = read_observations(
                self.roles, coordinates, self.starts, weights, self.memo
            )
        return Problem(self.roles, coordinates, observations, self.starts, rows)


# For each model, its last template, with the arguments and the state that it was made from.
_TEMPLATES: WeakKeyDictionary[Any, tuple[Any, list[Any], Template]] = WeakKeyDictionary()


def read_problem(
    model: Any,
    *,
    data: Any = None,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    potentials: PotentialRoles = None,
    latent: Iterable[str] | None = None,
    quadrature_points: int | None = None,
    weighting: Weighting | None = None,
) -> Problem:
    """Read a model. The arguments are those of ``fit``."""
    arguments = initvals, fixed, potentials, latent, quadrature_points, weighting
    return read_template(model, data, *arguments)[0]


def read_template(
    model: Any,
    data: Any,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    potentials: PotentialRoles = None,
    latent: Iterable[str] | None = None,
    quadrature_points: int | None = None,
    weighting: Weighting | None = None,
) -> tuple[Problem, Template | None]:
    """A problem, and its template if other rows would change nothing but its data."""
    if quadrature_points is not None:
        require_count("quadrature_points", quadrature_points)
    if (quadrature_points or 1) > MAX_HERMITE:
        raise ArgumentError(
            f"quadrature_points is {quadrature_points:,}, and the limit is {MAX_HERMITE}."
        )
    model = current_model(model).root
    latent = list(latent) if isinstance(latent, Iterator) else latent
    arguments = initvals, fixed, potentials, latent, quadrature_points
    if data is None:
        if holds_subsample(model):
            raise ModelError(ONLY_A_SAMPLE)
        return _read(model, None, *arguments, weighting)
    options = [plain(each) for each in arguments]
    state, last = _state(model), _TEMPLATES.get(model)
    if (
        weighting is None
        and last
        and last[0] == options
        and list(map(id, last[1])) == list(map(id, state))
    ):
        return last[2].on(last[2].read(data)), last[2]
    problem, template = _read(unguarded(model), data, *arguments, weighting)
    if template is not None and weighting is None:
        _TEMPLATES[model] = options, state, template
    return problem, template


def own_data(roles: Roles) -> Data:
    """The values that a model holds."""
    model = roles.model
    values = shared_values(
        [*model.named_vars.values(), *roles.observations.values(), *model.dim_lengths.values()]
    )
    # pm.Data copies its array, but pytensor.shared may only borrow it.
    named = {getattr(variable, "container", None) for variable in model.data_vars}
    return {
        key: value.copy() if key not in named and getattr(value, "ndim", 0) > 0 else value
        for key, value in values.items()
    }


def _state(model: Any) -> list[Any]:
    """Objects of which any edit of a model replaces one."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    graphs = [*model.named_vars.values(), *observed, *model.dim_lengths.values()]
    return [
        *model.named_vars.values(),
        *model.rvs_to_initial_values.values(),
        *model.rvs_to_transforms.values(),
        *model.coords.values(),
        *shared_values(graphs).values(),
    ]


@contextmanager
def _blaming_the_shapes() -> Iterator[None]:
    try:
        yield
    except (ArgumentError, DataError, ModelError):
        raise
    except (ValueError, IndexError, AssertionError) as error:
        raise ModelError(
            f"The model cannot be evaluated on its data; check their shapes and indices. {error}"
        ) from error


def _read(
    model: Any,
    table: Any,
    initvals: Mapping[str, Any] | None,
    fixed: Mapping[str, Any] | None,
    potentials: PotentialRoles,
    latent: Iterable[str] | None,
    points: int | None,
    weighting: Weighting | None,
) -> tuple[Problem, Template | None]:
    roles = read_roles(with_own_arrays(model), potentials)
    model, read = roles.model, None
    own = own_data(roles)
    if table is None:
        data, rows = own, roles.recipe.rows if roles.recipe and is_current(roles, own) else None
    else:
        read = reader(roles, own, likelihood_graphs(roles), to_fit=True)
        data = with_rows(roles, own, rows := read(table))
        model.coords.update({dim: groups.labels for dim, groups in rows.groups.items()})
    weights = _weights(weighting, roles, data, rows)
    with _blaming_the_shapes():
        starts = starting_values(roles, data)
        names = [getattr(key, "name", key) for key in fixed] if isinstance(fixed, Mapping) else []
        roles = find_latent(roles, starts, data, latent, names)
        coordinates = _coordinates(roles, starts, data, initvals, fixed)
        if roles.latent:
            standardised = standardise(roles, coordinates, starts)
            observations, hierarchy = read_marginal(roles, standardised, starts, points, weights)
            return Problem(roles, coordinates, observations, starts, rows, hierarchy), None
        if (points or 1) > 1:
            raise ArgumentError("quadrature_points is for latent variables, and this fit has none.")
        if read is not None and rows is not None and not _priors_see_rows(roles, own, data):
            template = Template(
                roles, replace(coordinates, data=own), starts, read, Memo(), weighting
            )
            return template.on(rows), template
        observations = read_observations(roles, coordinates, starts, weights)
        return Problem(roles, coordinates, observations, starts, rows), None


def _weights(
    weighting: Weighting | None, roles: Roles, data: Data, rows: Rows | None
) -> Weights | None:
    if weighting is None:
        return None
    held = {variable.name: leaf_value(variable, data) for variable in roles.model.data_vars}
    return weighting.read(rows, kept_rows_of(roles, rows), held)


def _priors_see_rows(roles: Roles, own: Data, data: Data) -> bool:
    """Whether a free variable's shape, support or start may change with the rows."""
    initial = [v for v in roles.model.rvs_to_initial_values.values() if isinstance(v, Variable)]
    seen = shared_values([*roles.model.free_RVs, *initial])
    return any(data[storage] is not own.get(storage) for storage in seen if storage in data)


def _coordinates(
    roles: Roles,
    starts: dict[Any, Array],
    data: Data,
    initvals: Mapping[str, Any] | None,
    fixed: Mapping[str, Any] | None,
) -> Coordinates:
    parameters = label_parameters(roles, starts)
    # Holding a variable that the likelihood does not use is a mistake; starting one is not.
    held = parameters.flatten({} if fixed is None else fixed, "fixed")
    given = parameters.flatten(_used(roles, initvals), "initvals")
    own = np.concatenate([np.zeros(0), *(starts[rv].ravel() for rv in roles.parameters)])
    start = np.where(np.isnan(given), own, given)
    coordinates = build_coordinates(roles, parameters, start, held, data)
    _require_supported(coordinates, held, "fixed")
    _require_supported(coordinates, given, "initvals")
    return coordinates


def is_current(roles: Roles, values: Data) -> bool:
    """Whether a builder's model still holds the table that it was built from."""
    assert roles.recipe is not None
    pairs = (
        (leaf_value(roles.model[name], values), built)
        for name, built in roles.recipe.rows.arrays.items()
        if name in roles.model.named_vars
    )
    return all(held is built or np.array_equal(held, built) for held, built in pairs)


def _used(roles: Roles, initvals: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Values without those of unused variables."""
    if not isinstance(initvals, Mapping):
        return {} if initvals is None else initvals
    unused = {rv.name for rv in roles.model.free_RVs if rv not in roles.parameters}
    return {
        key: value for key, value in initvals.items() if getattr(key, "name", key) not in unused
    }


def _require_supported(coordinates: Coordinates, values: Array, argument: str) -> None:
    support = coordinates.support
    for index in np.flatnonzero((values < support.lower) | (values > support.upper)):
        raise ArgumentError(
            f"{argument} sets {coordinates.parameters.labels[index]!r} to {values[index]:g}, "
            f"outside the support of its prior, [{support.lower[index]:g}, "
            f"{support.upper[index]:g}]."
        )
