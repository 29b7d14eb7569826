"""A flat prior that carries its starting value and its bounds.

PyMC's ``initval`` would do for the start, but ``pm.do``, ``pm.compute_log_likelihood`` and
``Model.copy`` refuse a model that has one.
"""

from typing import NoReturn

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import Continuous
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorLike
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.variable import TensorConstant, TensorVariable

from pm_mle.autodiff.expressions import distribution
from pm_mle.autodiff.program import evaluate
from pm_mle.core.arrays import Array

# The attribute of a vector's tag that says which of its elements have flat priors.
FLAT_TAG = "pm_mle_flat"


class FlatPriorRV(RandomVariable):  # type: ignore[misc]
    """The operation behind `FlatPrior`."""

    name = "flat_prior"
    signature = "(),(),()->()"
    dtype = "floatX"
    _print_name = ("Flat", "\\operatorname{Flat}")

    @classmethod
    def rng_fn(cls, *arguments: object) -> NoReturn:
        raise NotImplementedError("Cannot sample from a flat prior")


class FlatPrior(Continuous):  # type: ignore[misc]
    """Constant density between ``lower`` and ``upper``, with its support point at ``start``."""

    rv_op = FlatPriorRV()

    @classmethod
    def dist(
        cls,
        start: TensorLike,
        lower: TensorLike = -np.inf,
        upper: TensorLike = np.inf,
        **kwargs: object,
    ) -> TensorVariable:
        return super().dist(
            [pt.as_tensor(x, dtype="float64") for x in (start, lower, upper)], **kwargs
        )

    def support_point(
        rv: TensorVariable,
        size: Variable,
        start: TensorVariable,
        lower: TensorVariable,
        upper: TensorVariable,
    ) -> TensorVariable:
        return start if rv_size_is_none(size) else pt.full(size, start)

    def logp(
        value: TensorVariable, start: TensorVariable, lower: TensorVariable, upper: TensorVariable
    ) -> TensorVariable:
        return pt.switch((value >= lower) & (value <= upper), pt.zeros_like(value), -np.inf)


class MixedInterval(IntervalTransform):  # type: ignore[misc]
    """An interval transform whose gradient stays finite where only some elements are bounded."""

    def backward(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        lower, upper = map(pt.as_tensor, self.get_a_and_b(inputs)[:2])
        below, above = ~pt.isinf(lower), ~pt.isinf(upper)
        lower, upper = pt.switch(below, lower, 0), pt.switch(above, upper, 0)
        gap = pt.exp(pt.switch(below ^ above, value, 0))
        between = lower + (upper - lower) * pt.sigmoid(value)
        return pt.switch(
            below, pt.switch(above, between, lower + gap), pt.switch(above, upper - gap, value)
        )


class VectorInterval(MixedInterval):
    """The same for a distribution of whole vectors, which has one density for each."""

    def log_jac_det(self, value: TensorVariable, *inputs: Variable) -> TensorVariable:
        return super().log_jac_det(value, *inputs).sum(axis=-1)


def constant_bounds(
    lower: ArrayLike, upper: ArrayLike, *inputs: Variable
) -> tuple[TensorConstant, TensorConstant]:
    """With its first two arguments given, the bounds of an interval transform."""
    return pt.constant(lower), pt.constant(upper)


def _own_bounds(*inputs: Variable) -> tuple[Variable, Variable]:
    return inputs[-2], inputs[-1]


OWN_INTERVAL = MixedInterval(_own_bounds)


@_default_transform.register(FlatPriorRV)  # type: ignore[untyped-decorator]
def _interval_if_bounded(op: FlatPriorRV, rv: TensorVariable) -> MixedInterval | None:
    ends = list(rv.owner.inputs[-2:])
    if not all(isinstance(source, Constant) for source in graph_inputs(ends)):
        return OWN_INTERVAL
    values = evaluate(ends) if any(end.owner for end in ends) else [end.data for end in ends]
    return None if all(np.isinf(end).all() for end in values) else OWN_INTERVAL


def is_flat(rv: Variable) -> bool:
    """Whether a variable's density is constant by declaration."""
    return isinstance(distribution(rv)[0], FlatRV | HalfFlatRV | FlatPriorRV)


def flat_elements(rv: Variable, size: int) -> Array:
    """Which of a variable's elements have flat priors; a builder's vector may have some."""
    return np.broadcast_to(getattr(rv.tag, FLAT_TAG, False) | np.bool_(is_flat(rv)), size)
