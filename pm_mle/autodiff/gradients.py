"""Symbolic gradients of a total, taken after its graph is put into a form that suits them."""

from collections.abc import Sequence
from typing import NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular

from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.autodiff.loop_slopes import with_adjoints
from pm_mle.autodiff.program import Program, without_compiler
from pm_mle.autodiff.tangents import has_true_gradient, symbolic_gradients

# How many of a function's first arguments have a series for their derivative. A gradient with one
# would be turned down, after a tenth of a second spent on building it.
_SERIES = {ps.BetaInc: 2, ps.GammaInc: 1, ps.GammaIncC: 1, ps.Hyp2F1: 3}


class Gradients(NamedTuple):
    """A total, in the form that shares its steps with its slopes in each input."""

    total: Variable
    slopes: list[Variable]


def gradients(total: Variable, inputs: Sequence[Variable], program: Program) -> Gradients | None:
    """None where `symbolic_gradients` is. ``program`` computes the terms of the total."""
    for step in program.steps:
        arguments = _SERIES.get(type(scalar_op(step.node.op)), 0)
        if not program.varying.isdisjoint(step.inputs[:arguments]):
            return None
    blockwise = any(_is_blockwise(step.node) for step in program.steps)
    if (program.opened or blockwise) and has_true_gradient([total], inputs):
        copies: dict[Variable, Variable] = {}
        with without_compiler():
            for node in toposort([total]):
                given = [copies.get(variable, variable) for variable in node.inputs]
                if node.op in program.opened:
                    made = with_adjoints(node, given)
                else:
                    made = _unbatched(node, given) if _is_blockwise(node) else None
                if made is None and given != node.inputs:
                    made = node.clone_with_new_inputs(given, strict=False).outputs
                copies.update(zip(node.outputs, made or node.outputs, strict=True))
        total = copies.get(total, total)
    slopes = symbolic_gradients(total, inputs)
    return None if slopes is None else Gradients(total, slopes)


def _is_blockwise(node: Apply) -> bool:
    return isinstance(node.op, Blockwise) and not is_dot(node.op)


def _unbatched(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """A batch of one matrix as that matrix, whose gradient is far quicker to build and to run."""
    op, axes = node.op.core_op, tuple(range(node.op.batch_ndim(node)))
    single = [all(each.type.broadcastable[: len(axes)]) for each in inputs]
    if all(single):
        made = op.make_node(*(each.squeeze(axes) for each in inputs)).outputs
        return [pt.expand_dims(each, axes) for each in made]
    if isinstance(op, SolveTriangular) and op.b_ndim == 1 and single[0] and len(axes) == 1:
        # The rows of a multivariate normal, which would each have a gradient in the whole matrix.
        whole = SolveTriangular(lower=op.lower, unit_diagonal=op.unit_diagonal, b_ndim=2)
        return [whole(inputs[0].squeeze(0), inputs[1].T).T]
    return None
