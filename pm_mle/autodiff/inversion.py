"""Solves one elementwise step for one of its inputs."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pytensor.scalar as ps
from pytensor.scalar.math import Sigmoid, Softplus
from scipy import special

from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.program import Step
from pm_mle.core.arrays import Array

# Where only one sign has a solution, the size of what is wanted is kept. An even function takes
# the positive root.
_UNARY: dict[type, Callable[[Array], Array]] = {
    ps.Neg: np.negative,
    ps.Abs: np.abs,
    ps.Sqr: lambda v: np.sqrt(np.abs(v)),
    ps.Sqrt: np.square,
    ps.Reciprocal: np.reciprocal,
    ps.Exp: lambda v: np.log(np.abs(v)),
    ps.Log: np.exp,
    ps.Log10: lambda v: 10**v,
    Sigmoid: lambda v: special.logit(np.abs(v) / np.where(np.abs(v) < 1, 1, 1 + np.abs(v))),
    Softplus: lambda v: np.abs(v) + np.log(-np.expm1(-np.abs(v))),
}


def undone(step: Step, place: int, wanted: Array, operands: Sequence[Array]) -> Array:
    """The input at ``place`` that gives the output ``wanted``, if the other operands stay."""
    op, others = scalar_op(step.node.op), [*operands[:place], *operands[place + 1 :]]
    if isinstance(op, ps.Add):
        return np.asarray(wanted - sum(others))
    if isinstance(op, ps.Sub):
        return np.asarray(others[0] - wanted if place else wanted + others[0])
    if isinstance(op, ps.Mul):
        return np.asarray(wanted / reduce(np.multiply, others))
    if isinstance(op, ps.TrueDiv):
        return np.asarray(others[0] / wanted if place else wanted * others[0])
    if isinstance(op, ps.Pow) and place:
        return np.asarray(np.log(np.abs(wanted)) / np.log(np.abs(others[0])))
    if isinstance(op, ps.Pow):
        signs = np.where(others[0] % 2 == 1, np.sign(wanted), 1)
        return np.asarray(signs * np.abs(wanted) ** (1 / others[0]))
    # Any other step on the way only copies its input.
    return _UNARY.get(type(op), np.asarray)(wanted)
