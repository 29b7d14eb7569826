"""What estimation needs of a model: a likelihood over coordinates, and their labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pm_mle.autodiff.expressions import distribution_name
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import Data, leaf_value
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.core.parameters import Parameters
from pm_mle.core.partitions import needs_all_rows
from pm_mle.core.recipe import Rows
from pm_mle.core.tally import Tally
from pm_mle.model.binding import row_counts
from pm_mle.model.densities import log_densities
from pm_mle.model.distributions import Distributions
from pm_mle.model.latent.marginal import Hierarchy
from pm_mle.model.matching import read_observations
from pm_mle.model.observations import Observations
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.parameters.own_scales import enters_as_coefficient, own_scales
from pm_mle.model.roles import Roles

_STATE_BOUNDS = (
    "State them with a transform, such as default_transform="
    "pm.distributions.transforms.Interval(0, 1), or use a prior such as pm.Uniform or pm.Flat."
)


def _is_copy(function: Function, start: Array) -> bool:
    """Whether an affine function of one coordinate is that coordinate."""
    return all(function(0 * start + value)[0] == value for value in (0.25, 0.5))


@dataclass(frozen=True)
class Partitioning:
    """Rows that lie in the partitions of a Dask frame."""

    # The same model on a few of the rows. It may propose a start and predict other rows.
    sample: "Problem"
    # A `shards.Shards`, and the `reading.Template` of the model.
    shards: Any
    tally: Tally
    template: Any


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
    hierarchy: Hierarchy | None = None
    partitioning: Partitioning | None = None

    @property
    def parameters(self) -> Parameters:
        return self.coordinates.parameters

    @property
    def data(self) -> Data:
        return self.coordinates.data

    @property
    def named_data(self) -> dict[str, Array]:
        """The values of the model's ``pm.Data``, frozen or not."""
        return {v.name: leaf_value(v, self.data) for v in self.roles.model.data_vars}

    @property
    def at_hand(self) -> "Problem":
        """The problem itself, or for rows in partitions that of a subsample of them."""
        return self.partitioning.sample if self.partitioning else self

    @property
    def row_model(self) -> Observations:
        """The likelihood of the rows themselves, without the integral over any random effects."""
        return self.hierarchy.pooled if self.hierarchy else self.observations

    @property
    def first_coefficient(self) -> int:
        """The place among the parameters from which those of a linear formula's terms count."""
        recipe = self.roles.recipe
        # Coefficients that are not one vector are the first parameters.
        return self.parameters.spans[name].start if recipe and (name := recipe.coefficients) else 0

    def require_rows_in_memory(self, what: str = "This") -> None:
        if self.partitioning is not None:
            raise needs_all_rows(what)

    def require_independent_rows(self) -> None:
        self.require_rows_in_memory()
        if self.hierarchy is not None:
            raise ModelError(
                "This needs rows that are independent, and the rows of a group share "
                f"{listing(rv.name for rv in self.roles.latent)}, which the fit integrates out. "
                "Profiles, likelihood-ratio tests and the parametric bootstrap allow for that."
            )

    def require_in_support(self, point: Array) -> None:
        """Refuse an estimate that a prior rules out, where its bounds could not be read."""
        coordinates = self.coordinates
        # On its edge a support may be open, so a point just inside will do.
        points = [point, point + 1e-9 * (coordinates.start - point)]
        for rv in coordinates.unproved:
            try:
                terms = log_densities(self.roles, coordinates, self.starts, [rv])
                density = Function(coordinates.inputs, terms, self.data)
            except ModelError as error:
                if self.roles.model.rvs_to_transforms[rv] is not None:
                    continue
                raise ModelError(
                    f"The prior of {rv.name!r} ({distribution_name(rv)}) has neither bounds nor a "
                    f"density to say which values it allows. {_STATE_BOUNDS}"
                ) from error
            if not any((density(each) > -np.inf).all() for each in points):
                value = coordinates.natural(point)[self.parameters.spans[rv.name]]
                raise ModelError(
                    f"The likelihood is highest at {rv.name} = "
                    f"{', '.join(f'{v:g}' for v in value[:8])}, where its prior "
                    f"({distribution_name(rv)}) has no density, and the bounds of that prior "
                    f"cannot be read. {_STATE_BOUNDS}"
                )

    def given(self, effects: Array) -> "Problem":
        """A problem with latent variables, as it is if their standardised values are known."""
        assert self.hierarchy is not None
        roles, coordinates = (
            replace(self.roles, latent=()),
            self.hierarchy.standardised.given(effects),
        )
        observations = read_observations(roles, coordinates, self.starts, self.observations.weights)
        return Problem(roles, coordinates, observations, self.starts, self.rows)

    @cached_property
    def joint(self) -> "Problem":
        """A problem with latent variables, for graphs in its point followed by its effects."""
        hierarchy = self.hierarchy
        assert hierarchy is not None
        observations = replace(hierarchy.pooled, predictors=hierarchy.predictors, one_scale=None)
        roles = replace(self.roles, latent=())
        return Problem(roles, hierarchy.standardised.joint, observations, self.starts, self.rows)

    @cached_property
    def row_counts(self) -> set[int]:
        """The lengths of the observed variables, missing rows included."""
        return row_counts(self.roles, self.data)

    @cached_property
    def distributions(self) -> Distributions:
        self.require_independent_rows()
        return Distributions(self.roles, self.coordinates, self.starts, self.observations.responses)

    @cached_property
    def own_scales(self) -> Array:
        """For each parameter, "log" if it is a scale, "logit" if a probability, or else ""."""
        scales = own_scales(self.roles)
        variables = self.parameters.variables
        found = np.array([scales.get(v.name, "") for v in variables for _ in v.labels], "U5")
        found[self.group_scales] = "log"
        rows, coordinates = self.at_hand.row_model, self.coordinates
        if (family := rows.family) is not None and not family.has_levels:
            for own, function in zip(family.auxiliary.values(), rows.predictors[1:], strict=True):
                # An auxiliary parameter that is one of the model's own.
                alone = len(function.columns) == 1 and function.is_affine
                place = coordinates.positions[function.columns[0]] if alone else -1
                if place >= 0 and coordinates.support.lower[place] == 0 and not found[place]:
                    apart = function.columns[0] not in rows.predictors[0].columns
                    found[place] = own.link * (apart and _is_copy(function, coordinates.start))
        return found

    @cached_property
    def auxiliary(self) -> Array:
        """Which parameters are scales, shapes, probabilities or correlations: not coefficients."""
        coordinates, found = self.coordinates, self.own_scales != ""
        bounded = np.isfinite([coordinates.support.lower, coordinates.support.upper]).any(axis=0)
        regression = self.at_hand.row_model.regression
        if regression is not None and not regression.family.locations:
            regression = None
        if regression is None or regression.linear is None:
            found |= (coordinates.support.lower >= -1) & (coordinates.support.upper <= 1)
        for index, rv in enumerate(self.roles.parameters):
            own, span = coordinates.owners == index, self.parameters.spans[rv.name]
            if self.hierarchy is not None and self.hierarchy.spreading[own].any():
                found[span] = True
            elif bounded[span].any() and regression is not None:
                found[span] |= not own[regression.location_columns].any()
            elif bounded[span].any():
                found[span] |= not enters_as_coefficient(self.roles, rv)
        return np.asarray(found)

    @cached_property
    def group_scales(self) -> Array:
        """Which parameters are standard deviations or variances of latent variables."""
        coordinates = self.coordinates
        chosen = np.zeros(len(coordinates.fixed), dtype=bool)
        if self.hierarchy is not None:
            chosen[
                coordinates.positions[self.hierarchy.spreading & (coordinates.positions >= 0)]
            ] = True
        return np.asarray(chosen & (coordinates.support.lower == 0))
