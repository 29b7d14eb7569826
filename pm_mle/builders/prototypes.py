"""Declares a random variable by copying the graph of an earlier one of the same types.

PyTensor rewrites a graph to find each new variable's shape. That takes longer than a small fit.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.type import RandomType

from pm_mle.autodiff.expressions import copied


class Copied(Distribution):  # type: ignore[misc]
    """``Copied(name, of=pm.Normal, mu=...)`` declares what ``pm.Normal(name, mu=...)`` does.

    The distribution must not look into its parameters' graphs, as `pm.Censored` does.
    """

    @classmethod
    def dist(
        cls, of: Any, shape: Sequence[Variable | int] | None = None, **parameters: Any
    ) -> TensorVariable:
        given = [
            each if isinstance(each, Variable) else pt.constant(each, dtype="float64")
            for each in parameters.values()
        ]
        types = tuple(each.type for each in given)
        # A length that is known shows in the variable's type, and so belongs to the prototype.
        known = [int(each.data) if isinstance(each, Constant) else each for each in shape or ()]
        given += [each for each in known if isinstance(each, Variable)]
        lengths = None if shape is None else tuple(getattr(each, "type", each) for each in known)
        inputs, generators, nodes, rv = _prototype(
            of, tuple(parameters), types, lengths, pytensor.config.floatX
        )
        copies = dict(zip(inputs, given, strict=True))
        copies.update((old, pt.random.shared_rng(seed=None)) for old in generators)
        for node in nodes:
            new = copied(node, [copies.get(each, each) for each in node.inputs])
            copies.update(zip(node.outputs, new.outputs, strict=True))
        return copies[rv]


@lru_cache(maxsize=256)
def _prototype(
    distribution: Any,
    names: tuple[str, ...],
    types: tuple[TensorType, ...],
    lengths: tuple[TensorType | int, ...] | None,
    _precision: str,
) -> tuple[list[Variable], list[Variable], list[Apply], TensorVariable]:
    """The places of the parameters and the lengths, the generators, the nodes, and the result."""
    parameters = {name: each() for name, each in zip(names, types, strict=True)}
    shape = lengths and tuple(each() if isinstance(each, TensorType) else each for each in lengths)
    rv = distribution.dist(shape=shape, **parameters)
    inputs = [*parameters.values(), *(each for each in shape or () if isinstance(each, Variable))]
    generators = [each for each in graph_inputs([rv]) if isinstance(each.type, RandomType)]
    return inputs, generators, list(toposort([rv])), rv
