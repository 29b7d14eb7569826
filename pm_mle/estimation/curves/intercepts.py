"""A curve whose parameters have formulas, made searchable by keeping only their intercepts."""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.analysis.curves import Anatomy
from pm_mle.autodiff.expressions import substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.estimation.curves.curve import Curve


def at_intercepts(curve: Curve) -> Curve | None:
    """The curve with its other coefficients at zero, if that can be searched. It only proposes."""
    function, simpler = curve.function, dict[TensorVariable, TensorVariable]()
    constants: list[Any] = function.program.constants
    data = curve.anatomy.data
    for step in function.program.steps:
        node, moves = step.node, curve.anatomy.depends.get(step.outputs[0], frozenset())
        if not moves & curve.anatomy.nonlinear or len(step.inputs) != 2:
            continue
        first, second = step.inputs
        if is_dot(node.op) and first in data and np.ndim(design := constants[first]) == 2:
            if len(ones := np.flatnonzero((design == 1).all(axis=0))):
                simpler[node.outputs[0]] = node.inputs[1][ones[0] : ones[0] + 1]
        elif (
            second in data
            and isinstance(scalar_op(node.op), ps.Add)
            and not constants[second].any()
        ):
            # Without its groups, a model adds zeros in the place of their effects.
            simpler[node.outputs[0]] = node.inputs[0]
    if not simpler:
        return None
    outputs = function.outputs
    for old, new in reversed(simpler.items()):
        outputs = substitute(outputs, {old: new})
    function = Function(function.inputs, outputs, function.data, function.shapes)
    anatomy = Anatomy(function, curve.box.movable)
    found = replace(curve, function=function, anatomy=anatomy, is_objective=False)
    return found if anatomy.nonlinear and anatomy.data and found.is_searchable else None
