"""Writes a model's latent variables in terms of normal effects that have no mean and no scale."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.variable import TensorConstant, TensorVariable

from pm_mle.autodiff.expressions import as_declared, distribution_name, reached, substitute
from pm_mle.autodiff.functions import Function, Inputs
from pm_mle.autodiff.program import nothing
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.likelihoods.marginal.linked import Linked, Part
from pm_mle.likelihoods.marginal.priors import Prior, Standard
from pm_mle.model.latent.gaussians import is_gaussian, written
from pm_mle.model.latent.processes import Reader, is_process, process_obstacle, read_process
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.parameters.transforms import default_steps, steps_of
from pm_mle.model.roles import Roles
from pm_mle.solver import Box

# For the distributions of a variable and of the observations, that of the observations alone.
_COMPOUNDS = {
    ("Beta", "Binomial"): "BetaBinomial",
    ("Dirichlet", "Multinomial"): "DirichletMultinomial",
    ("Gamma", "Poisson"): "NegativeBinomial",
    ("Exponential", "Poisson"): "NegativeBinomial",
}


@dataclass(frozen=True)
class Standardised:
    """A model's coordinates, and its latent variables as expressions in them and in the effects."""

    coordinates: Coordinates
    # One array of effects for each latent variable, and the variable in terms of them.
    effects: Inputs
    values: dict[Variable, Variable]
    prior: Prior

    @cached_property
    def joint(self) -> Coordinates:
        """Coordinates whose point is followed by the effects. Only their graphs are of use."""
        own, effects = self.coordinates.inputs, self.effects
        inputs = Inputs(
            own.variables + effects.variables,
            own.shapes + effects.shapes,
            np.r_[own.example, effects.example],
        )
        ends, box = np.full(len(effects.example), np.inf), self.coordinates.box
        return replace(
            self.coordinates,
            inputs=inputs,
            box=Box(np.r_[box.lower, -ends], np.r_[box.upper, ends]),
            naturals=self._with(self.values.values()),
        )

    @property
    def generic_point(self) -> Array:
        """A point near the start at which no coordinate is zero or on a bound."""
        start, box = self.coordinates.start, self.coordinates.box
        shares = np.random.default_rng(0).uniform(0.01, 0.02, len(start))
        room = np.where(box.upper > start, box.upper, box.lower) - start
        return np.asarray(start + shares * room.clip(-1, 1))

    def given(self, effects: Array) -> Coordinates:
        """The model's coordinates, with the effects held at some values."""
        values = substitute(list(self.values.values()), self.held(effects))
        return replace(self.coordinates, naturals=self._with(values))

    def held(self, effects: Array) -> dict[TensorVariable, TensorConstant]:
        """A constant for each array of effects."""
        pairs = zip(self.effects.variables, self.effects.split(effects), strict=True)
        return {z: pt.constant(v.copy()) if v.any() else nothing(v.shape) for z, v in pairs}

    def _with(self, values: Iterable[Variable]) -> dict[Variable, Variable]:
        pairs = zip(self.values, values, strict=True)
        return self.coordinates.naturals | {rv: as_declared(rv, value) for rv, value in pairs}


def standardise(
    roles: Roles, coordinates: Coordinates, starts: dict[Variable, Array]
) -> Standardised:
    shapes = tuple(starts[rv].shape for rv in roles.latent)
    variables = tuple(pt.tensor(dtype="float64", shape=shape) for shape in shapes)
    values: dict[Variable, Variable] = {}
    size, parts = sum(math.prod(shape) for shape in shapes), []
    inputs = Inputs(variables, shapes, np.zeros(size))
    for rv, effects, span in zip(roles.latent, variables, inputs.spans, strict=True):
        if reason := obstacle(roles, rv):
            raise ModelError(f"{reason} Leave it out of latent= to make it a parameter.")
        known = coordinates.naturals | roles.observations | values
        if not is_process(rv):
            (values[rv],) = substitute([written(rv, effects)], known)
            continue
        process = read_process(rv, effects, Reader(starts, coordinates.data))
        values[rv], coefficients = substitute([process.value, process.coefficients], known)
        if reached([coefficients], variables):
            raise ModelError(
                f"{rv.name!r} cannot be integrated out, since its autocorrelation depends on a "
                "latent variable. Leave that one out of latent= to make it a parameter."
            )
        function = Function(coordinates.inputs, [coefficients], coordinates.data)
        parts.append(Part(span, process.squares, function))
    return Standardised(coordinates, inputs, values, Linked(parts) if parts else Standard())


def obstacle(roles: Roles, rv: Variable) -> str | None:
    """Why a variable's distribution cannot be integrated out, and what may do instead."""
    if is_process(rv):
        return process_obstacle(rv) or _constraint(roles, rv)
    if is_gaussian(rv):
        return _constraint(roles, rv)
    name = distribution_name(rv)
    return f"{rv.name!r} is {name}, so it cannot be integrated out. {_instead(roles, rv)}"


def _constraint(roles: Roles, rv: Variable) -> str | None:
    declared = [step.name for step in steps_of(roles.model.rvs_to_transforms[rv])]
    if declared and declared != [step.name for step in default_steps(rv)]:
        return (
            f"{rv.name!r} has a transform that constrains it, so it is not Gaussian and cannot be "
            "integrated out."
        )
    return None


def _instead(roles: Roles, rv: Variable) -> str:
    for observed in roles.observed:
        compound = _COMPOUNDS.get((distribution_name(rv), distribution_name(observed)))
        if compound and rv in roles.parents(observed):
            return (
                f"If each observation of {observed.name!r} has its own value of it, the integral "
                f"is pm.{compound}: give {observed.name!r} that distribution, and drop "
                f"{rv.name!r}. If groups of them share one, use a Normal effect on the scale of "
                "the link."
            )
    return (
        "Normal, LogNormal, MvNormal, ZeroSumNormal, GaussianRandomWalk, AR, CAR and ICAR "
        "variables can be (of pymc.dims, only Normal)."
    )
