"""Reads a model into what estimation needs: a likelihood over coordinates, and their labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError
from pm_mle.core.parameters import Parameters
from pm_mle.core.recipe import Rows
from pm_mle.graph.binding import bind
from pm_mle.graph.coordinates import Coordinates, build_coordinates
from pm_mle.graph.expressions import distribution, shared_values
from pm_mle.graph.initial import label_parameters, starting_values
from pm_mle.graph.latent import refuse_latent
from pm_mle.graph.laws import Laws
from pm_mle.graph.observations import Observations, read_observations
from pm_mle.graph.own_scales import own_scales
from pm_mle.graph.program import Data
from pm_mle.graph.roles import PotentialRoles, Roles, read_roles


@dataclass(frozen=True)
class Problem:
    """A model and its data, ready to fit."""

    roles: Roles
    coordinates: Coordinates
    observations: Observations
    # The model's starting value for every free variable, used or not.
    starts: dict[Any, Array]
    # The table behind the data, if they came from one.
    rows: Rows | None

    @property
    def parameters(self) -> Parameters:
        return self.coordinates.parameters

    @property
    def data(self) -> Data:
        return self.coordinates.data

    @cached_property
    def laws(self) -> Laws:
        return Laws(self.roles, self.coordinates, self.starts, self.observations.responses)

    @cached_property
    def own_scales(self) -> Array:
        """For each parameter, "log" if it is a scale, "logit" if a probability, or else ""."""
        scales = own_scales(self.roles)
        variables = self.parameters.variables
        return np.array([scales.get(v.name, "") for v in variables for _ in v.labels])


def read_problem(
    model: Any,
    *,
    data: Any = None,
    initvals: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    potentials: PotentialRoles = None,
    latent: Iterable[str] | None = None,
) -> Problem:
    """Read a model. The arguments are those of ``fit``."""
    roles = read_roles(model, potentials)
    model = roles.model
    values: Data = shared_values(
        [*model.named_vars.values(), *roles.observations.values(), *model.dim_lengths.values()]
    )
    if data is None:
        rows = roles.recipe.rows if roles.recipe and _is_current(roles, values) else None
    else:
        sources = [source for rv in roles.observed for source in distribution(rv)[1]]
        graphs = [*sources, *roles.observations.values(), *roles.likelihood_potentials]
        values, rows = bind(roles, values, data, graphs, to_fit=True)
    try:
        starts = starting_values(roles, values)
        parameters = label_parameters(roles, starts)
        held = parameters.flatten(_used(roles, fixed), "fixed")
        whole = [
            rv for rv in roles.parameters if not np.isnan(held[parameters.spans[rv.name]]).any()
        ]
        refuse_latent(roles, starts, values, latent, whole)
        # Holding a variable that the likelihood does not use is a mistake; starting one is not.
        parameters.flatten({} if fixed is None else fixed, "fixed")
        given = parameters.flatten(_used(roles, initvals), "initvals")
        own = np.concatenate([np.zeros(0), *(starts[rv].ravel() for rv in roles.parameters)])
        coordinates = build_coordinates(
            roles, parameters, np.where(np.isnan(given), own, given), held, values
        )
        _require_supported(coordinates, held, "fixed")
        _require_supported(coordinates, given, "initvals")
        observations = read_observations(roles, coordinates, starts)
    except (ArgumentError, DataError, ModelError):
        raise
    except (ValueError, IndexError, AssertionError) as error:
        raise ModelError(
            f"The model cannot be evaluated on its data; check their shapes and indices. {error}"
        ) from error
    return Problem(roles, coordinates, observations, starts, rows)


def _is_current(roles: Roles, values: Data) -> bool:
    """Whether a builder's model still holds the table that it was built from."""
    assert roles.recipe is not None
    pairs = (
        (values[roles.model[name].container], built)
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
