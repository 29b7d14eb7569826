"""Builds a graph by copying an earlier one whose inputs had the same types.

PyTensor works out the type of each new node, and rewrites a graph to find a random variable's
shape. That takes longer than a small fit.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.random.type import RandomType

from pm_mle.autodiff.expressions import copied
from pm_mle.model.parameters.transforms import default_steps


def replayed(
    build: Callable[..., TensorVariable], *given: Variable, **settings: Hashable
) -> TensorVariable:
    """What ``build(*given, **settings)`` returns, if that depends only on the variables' types."""
    types = tuple(each.type for each in given)
    inputs, generators, nodes, result = _prototype(build, types, pytensor.config.floatX, **settings)
    copies = dict(zip(inputs, given, strict=True))
    copies.update((old, pt.random.shared_rng(seed=None)) for old in generators)
    for node in nodes:
        new = copied(node, [copies.get(each, each) for each in node.inputs])
        copies.update(zip(node.outputs, new.outputs, strict=True))
    return copies.get(result, result)


@lru_cache(maxsize=256)
def _prototype(
    build: Callable[..., TensorVariable],
    types: tuple[TensorType, ...],
    _precision: str,
    **settings: Hashable,
) -> tuple[list[Variable], list[Variable], list[Apply], TensorVariable]:
    """The places of the inputs, the generators, the nodes, and the result."""
    inputs = [each() for each in types]
    result = build(*inputs, **settings)
    generators = [each for each in graph_inputs([result]) if isinstance(each.type, RandomType)]
    return inputs, generators, list(toposort([result])), result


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
        # A length that is known shows in the variable's type, and so belongs to the prototype.
        known = [int(each.data) if isinstance(each, Constant) else each for each in shape or ()]
        given += [each for each in known if isinstance(each, Variable)]
        lengths = tuple(None if isinstance(each, Variable) else each for each in known)
        shape = None if shape is None else lengths
        return replayed(_drawn, *given, of=of, names=tuple(parameters), lengths=shape)


def _drawn(
    *given: Variable, of: Any, names: tuple[str, ...], lengths: tuple[int | None, ...] | None
) -> TensorVariable:
    """The parameters come first, and then the lengths that are None."""
    unknown = iter(given[len(names) :])
    shape = lengths and tuple(next(unknown) if each is None else each for each in lengths)
    return of.dist(shape=shape, **dict(zip(names, given, strict=False)))


class CopiedInterval(IntervalTransform):  # type: ignore[misc]
    """A uniform variable's transform. PyMC applies it to each new one, only to learn a type."""

    def __init__(self) -> None:
        super().__init__(_uniform_transform().args_fn)

    def forward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return replayed(_uniform_transform().forward, value, *inputs)


@cache
def _uniform_transform() -> IntervalTransform:
    return default_steps(pm.Uniform.dist())[0]
