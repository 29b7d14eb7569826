"""Recognises the link in the graph of a probability, however it was spelt."""

from collections.abc import Callable

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.math import invprobit
from pytensor.compile.ops import TypeCastingOp
from pytensor.tensor import TensorVariable
from pytensor.tensor.shape import SpecifyShape

from pm_mle.autodiff.expressions import literal
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.autodiff.program import REARRANGING

INVERSE_LINKS: dict[str, Callable[[TensorVariable], TensorVariable]] = {
    "logit": pt.sigmoid,
    "probit": invprobit,
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
    "log": pt.exp,
    "identity": lambda eta: eta,
}
_WRAPPERS = (TypeCastingOp, SpecifyShape)


def _unwrapped(variable: TensorVariable) -> TensorVariable:
    while variable.owner and isinstance(variable.owner.op, _WRAPPERS):
        variable = variable.owner.inputs[0]
    return variable


def _operation(variable: TensorVariable) -> tuple[object, list[TensorVariable]]:
    node = _unwrapped(variable).owner
    return (
        (scalar_op(node.op), [_unwrapped(source) for source in node.inputs]) if node else (None, [])
    )


def _peeled(variable: TensorVariable) -> tuple[float, float, TensorVariable]:
    """``shift``, ``factor`` and ``core`` such that the variable is ``shift + factor * core``."""
    op, operands = _operation(variable)
    if isinstance(op, ps.Neg):
        shift, factor, core = _peeled(operands[0])
        return -shift, -factor, core
    if isinstance(op, ps.Add | ps.Sub | ps.Mul | ps.TrueDiv) and len(operands) == 2:
        left, right = map(literal, operands)
        number = right if left is None else left
        if number and (left is None or (right is None and not isinstance(op, ps.TrueDiv))):
            shift, factor, core = _peeled(operands[left is not None])
            if isinstance(op, ps.Add):
                return shift + number, factor, core
            if isinstance(op, ps.Sub):
                return (
                    (shift - number, factor, core)
                    if left is None
                    else (number - shift, -factor, core)
                )
            number = number if isinstance(op, ps.Mul) else 1 / number
            return shift * number, factor * number, core
    return 0.0, 1.0, _unwrapped(variable)


def _exponent(variable: TensorVariable, shift: float, factor: float) -> TensorVariable | None:
    """``u``, if the variable is ``shift + factor * exp(u)``."""
    *numbers, core = _peeled(variable)
    op, operands = _operation(core)
    return operands[0] if isinstance(op, ps.Exp) and numbers == [shift, factor] else None


def _logit_of(core: TensorVariable) -> TensorVariable | None:
    op, operands = _operation(core)
    if isinstance(op, ps.Sigmoid):
        return operands[0]
    if not isinstance(op, ps.TrueDiv | ps.Reciprocal):
        return None
    below = _exponent(operands[-1], 1, 1)
    if below is None:
        return None
    if isinstance(op, ps.Reciprocal) or literal(operands[0]) == 1:
        return -below
    return below if _exponent(operands[0], 0, 1) is below else None


def _match(probability: TensorVariable) -> tuple[str, TensorVariable] | None:
    shift, factor, core = _peeled(probability)
    op, operands = _operation(core)
    line = (shift, factor)
    if line in ((0, 1), (1, -1)) and (eta := _logit_of(core)) is not None:
        return "logit", eta if factor > 0 else -eta
    if isinstance(op, ps.Erfc) and line in ((0, 0.5), (1, -0.5)):
        return "probit", operands[0] * (-2 * np.sqrt(2) * factor)
    if isinstance(op, ps.Erf) and line in ((0.5, 0.5), (0.5, -0.5)):
        return "probit", operands[0] * (2 * np.sqrt(2) * factor)
    complement = (isinstance(op, ps.Exp) and line == (1, -1)) or (
        isinstance(op, ps.Expm1) and line == (0, -1)
    )
    if complement and (eta := _exponent(operands[0], 0, -1)) is not None:
        return "cloglog", eta
    return ("log", operands[0]) if isinstance(op, ps.Exp) and line == (0, 1) else None


def split_link(probability: TensorVariable) -> tuple[str, TensorVariable]:
    """The link's name and the predictor. TensorVariablething unrecognised is its own predictor."""
    node = probability.owner
    if node and isinstance(node.op, (*REARRANGING, *_WRAPPERS)) and len(node.outputs) == 1:
        link, eta = split_link(node.inputs[0])
        if link != "identity" and not isinstance(node.op, _WRAPPERS):
            return link, node.op(eta, *node.inputs[1:])
        if link != "identity":
            return link, eta
    return _match(probability) or ("identity", probability)
