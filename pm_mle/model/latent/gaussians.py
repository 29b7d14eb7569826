"""Writes a Gaussian variable in terms of independent standard normal effects."""

import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.expressions import distribution, has_dims, like, literal
from pm_mle.autodiff.kernels import is_dot


def is_gaussian(rv: Variable) -> bool:
    """Whether `written` can write it."""
    joint = () if has_dims(rv) else ("multivariate_normal", "ZeroSumNormal")
    return distribution(rv)[0].name in ("normal", "lognormal", *joint)


def written(rv: Variable, effects: TensorVariable) -> TensorVariable:
    op, parameters = distribution(rv)
    if op.name == "ZeroSumNormal":
        for axis in range(-op.ndim_supp, 0):
            effects = effects - effects.mean(axis=axis, keepdims=True)
        return parameters[0] * effects
    value = scaled(rv, like(rv, effects))
    value = value if literal(parameters[0]) == 0 else value + parameters[0]
    return pt.exp(value) if op.name == "lognormal" else value


def scaled(rv: Variable, effects: TensorVariable) -> TensorVariable:
    """A Normal or an MvNormal variable, less its mean."""
    op, (_, spread) = distribution(rv)
    if op.name == "multivariate_normal":
        return (_root(spread) @ effects[..., None])[..., 0]
    return effects if literal(spread) == 1 else effects * spread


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
