"""Writes a model's latent variables in terms of independent standard normal effects."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.variable import TensorConstant, TensorVariable

from pm_mle.autodiff.expressions import (
    distribution,
    distribution_name,
    has_dims,
    like,
    literal,
    substitute,
)
from pm_mle.autodiff.functions import Inputs
from pm_mle.autodiff.kernels import is_dot
from pm_mle.autodiff.program import nothing
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.parameters.transforms import default_steps, steps_of
from pm_mle.model.roles import Roles


@dataclass(frozen=True)
class Standardised:
    """A model's coordinates, and its latent variables as expressions in them and in the effects."""

    coordinates: Coordinates
    # One array of effects for each latent variable, and the variable in terms of them.
    effects: Inputs
    values: dict[Variable, Variable]

    @cached_property
    def joint(self) -> Coordinates:
        """Coordinates whose point is followed by the effects. Only their graphs are of use."""
        own, effects = self.coordinates.inputs, self.effects
        inputs = Inputs(
            own.variables + effects.variables,
            own.shapes + effects.shapes,
            np.r_[own.example, effects.example],
        )
        return replace(self.coordinates, inputs=inputs, naturals=self._with(self.values.values()))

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
        return self.coordinates.naturals | dict(zip(self.values, values, strict=True))


def standardise(
    roles: Roles, coordinates: Coordinates, starts: dict[Variable, Array]
) -> Standardised:
    shapes = tuple(starts[rv].shape for rv in roles.latent)
    variables = tuple(pt.tensor(dtype="float64", shape=shape) for shape in shapes)
    values: dict[Variable, Variable] = {}
    for rv, effects in zip(roles.latent, variables, strict=True):
        declared = [step.name for step in steps_of(roles.model.rvs_to_transforms[rv])]
        if declared and declared != [step.name for step in default_steps(rv)]:
            raise ModelError(
                f"{rv.name!r} has a transform that constrains it, so it is not Gaussian and cannot "
                "be integrated out. Leave it out of latent= to make it a parameter."
            )
        known = coordinates.naturals | roles.observations | values
        (values[rv],) = substitute([_written(rv, effects)], known)
    size = sum(math.prod(shape) for shape in shapes)
    return Standardised(coordinates, Inputs(variables, shapes, np.zeros(size)), values)


def _written(rv: Variable, effects: TensorVariable) -> Variable:
    op, parameters = distribution(rv)
    if op.name in ("normal", "lognormal"):
        centre, scale = parameters[:2]
        value = like(rv, effects)
        value = value if literal(scale) == 1 else value * scale
        value = value if literal(centre) == 0 else value + centre
        return pt.exp(value) if op.name == "lognormal" else value
    if op.name == "multivariate_normal" and not has_dims(rv):
        return parameters[0] + (_root(parameters[1]) @ effects[..., None])[..., 0]
    if op.name == "ZeroSumNormal" and not has_dims(rv):
        for axis in range(-op.ndim_supp, 0):
            effects = effects - effects.mean(axis=axis, keepdims=True)
        return parameters[0] * effects
    raise ModelError(
        f"{rv.name!r} is {distribution_name(rv)}, and only Normal, LogNormal, MvNormal and "
        "ZeroSumNormal variables can be integrated out (of pymc.dims, only Normal). Leave it out "
        "of latent= to make it a parameter."
    )


def _unwrapped(variable: Variable) -> Variable:
    while (node := variable.owner) and (
        isinstance(node.op, TypeCastingOp | SpecifyShape)
        or (isinstance(node.op, DimShuffle) and node.op.is_left_expand_dims)
    ):
        variable = node.inputs[0]
    return variable


def _root(covariance: TensorVariable) -> TensorVariable:
    """The factor that a covariance was made from, which may be singular, or else Cholesky's."""
    node = _unwrapped(covariance).owner
    if node and is_dot(node.op):
        left, right = map(_unwrapped, node.inputs)
        turned = right.owner and getattr(right.owner.op, "is_matrix_transpose", False)
        if turned and _unwrapped(right.owner.inputs[0]) is left:
            return left
    return pt.linalg.cholesky(covariance)
