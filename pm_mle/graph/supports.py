"""What a variable's distribution and transform say about the values that it may take."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import ChainedTransform

from pm_mle.graph.expressions import distribution, has_dims
from pm_mle.graph.program import without_compiler

_RANGES = {"log": (0.0, np.inf), "log_exp_m1": (0.0, np.inf), "logodds": (0.0, 1.0)}


def steps_of(transform: Any) -> list[Any]:
    """A transform as a list, from the natural scale inwards."""
    if isinstance(transform, ChainedTransform):
        return [step for part in transform.transform_list for step in steps_of(part)]
    return [] if transform is None else [transform]


def default_steps(rv: Any) -> list[Any]:
    """The transform that a distribution has by default, which states its support."""
    if not has_dims(rv):
        return steps_of(_default_transform(rv.owner.op, rv))
    # The bounds of other defaults are found among a plain variable's inputs.
    steps = steps_of(_default_transform(distribution(rv)[0], rv)) if _is_simple(rv) else []
    return [step for step in steps if step.name in _RANGES]


def _is_simple(rv: Any) -> bool:
    return distribution(rv)[0].name in {"halfnormal", "half_flat", "exponential", "gamma", "beta"}


def is_interval(step: Any) -> bool:
    """Whether a transform only confines each element to an interval."""
    return step.name in _RANGES or step.name == "interval"


def limits(step: Any, rv: Any) -> tuple[Any, Any]:
    """The ends of the interval that a transform confines a variable to, as numbers or graphs."""
    if step.name in _RANGES:
        return _RANGES[step.name]
    if hasattr(step, "get_a_and_b"):
        return tuple(step.get_a_and_b(rv.owner.inputs)[:2])
    return tuple(
        end.expand_dims([d for d in rv.dims if d not in end.dims]).transpose(*rv.dims)
        for end in (step.lower, step.upper)
    )


def chained_limits(steps: list[Any], rv: Any) -> tuple[Any, Any]:
    """The limits of several interval transforms, one inside the other."""
    ends = limits(steps[-1], rv)
    for step in reversed(steps[:-1]):
        ends = tuple(step.backward(pt.as_tensor(end), *rv.owner.inputs) for end in ends)
    return ends


def unstated_limits(rv: Any) -> tuple[Any, Any] | None:
    """A support that the distribution's default transform does not state, where it is known."""
    op, parameters = distribution(rv)
    if has_dims(rv):
        return None
    if op.name == "logit_normal":
        return 0.0, 1.0
    if op.name in ("wald", "censored"):
        return (parameters[2], np.inf) if op.name == "wald" else (parameters[1], parameters[2])
    if isinstance(op, CustomSymbolicDistRV) and op.ndim_supp == 0:
        with suppress(NotImplementedError), without_compiler():
            return pm.icdf(rv, 0.0, warn_rvs=False), pm.icdf(rv, 1.0, warn_rvs=False)
    return None


def narrows_support(rv: Any, transform: Any) -> bool:
    """Whether a user's transform confines a variable more than its distribution does."""
    steps, defaults = steps_of(transform), default_steps(rv)
    if has_dims(rv) and not defaults and distribution(rv)[0].name != "normal":
        return len(steps) > 1
    if len(steps) == len(defaults) == 1 and steps[0].name == defaults[0].name == "interval":
        return bool(steps[0].args_fn.__code__ is not defaults[0].args_fn.__code__)
    chosen, usual = ([_RANGES.get(s.name, s.name) for s in each] for each in (steps, defaults))
    return any(map(is_interval, steps)) and chosen != usual
