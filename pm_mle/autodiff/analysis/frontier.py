"""Cuts a graph where the few numbers that come from the parameters meet the data."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import Data, leaf_value


def frontier(
    outputs: Sequence[Variable], inputs: Collection[Variable], data: Data, long: int
) -> list[Variable]:
    """The last values that depend on some inputs, and on no array of ``long`` numbers or more."""
    varying, wide, found = set(inputs), set[Variable](), list[Variable]()
    for node in toposort(outputs, blockers=inputs):
        leaves = (v for v in node.inputs if v.owner is None and v not in varying)
        wide.update(leaf for leaf in leaves if np.size(leaf_value(leaf, data)) >= long)
        if not wide.isdisjoint(node.inputs):
            found += [v for v in node.inputs if v in varying and v not in wide and is_continuous(v)]
            wide.update(node.outputs)
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return list(dict.fromkeys([*found, *(v for v in outputs if v in varying and v not in wide)]))
