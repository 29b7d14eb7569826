"""Draws a truncated distribution that has no quantile function, such as a hurdle's counts.

PyMC's own loop sets aside an array for each of up to 10,000 rounds, where a few are needed.
"""

from typing import Any

import numpy as np
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pm_mle.autodiff.expressions import substitute
from pm_mle.core.errors import ModelError


class _Rejection(Op):  # type: ignore[misc]
    """Takes the inputs of a `TruncatedRV`, and draws again each value outside the limits."""

    def __init__(self, truncated: Variable) -> None:
        op = truncated.owner.op
        self._base, self._rounds, self._type = op.base_rv_op, op.max_n_steps, truncated.type

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [self._type()])

    def perform(self, node: Apply, inputs: list[Any], outputs: list[Any]) -> None:
        rng, size, *others = inputs
        *parameters, lower, upper = (np.broadcast_to(each, size).ravel() for each in others)
        values, left = np.empty(len(lower), self._type.dtype), np.arange(len(lower))
        for _ in range(self._rounds):
            values[left] = self._base.rng_fn(rng, *(p[left] for p in parameters), left.shape)
            left = left[(values[left] < lower[left]) | (values[left] > upper[left])]
            if not len(left):
                outputs[0][0] = values.reshape(size)
                return
        raise ModelError(
            f"{self._rounds:,} draws of a truncated distribution all fell outside its limits. "
            "Give it a larger max_n_steps."
        )


def with_quick_rejection(graphs: list[Variable]) -> list[Variable]:
    for node in toposort(graphs):
        if _rejects(node.op):
            truncated = node.default_output()
            quick = _Rejection(truncated)(*node.inputs)
            return with_quick_rejection(substitute(graphs, {truncated: quick}))
    return graphs


def _rejects(op: Op) -> bool:
    if not (isinstance(op, TruncatedRV) and isinstance(op.base_rv_op, RandomVariable)):
        return False
    loops = any(isinstance(node.op, Scan) for node in op.fgraph.apply_nodes)
    return loops and not any(op.base_rv_op.ndims_params)
