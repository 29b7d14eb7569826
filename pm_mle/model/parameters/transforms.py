"""What PyMC's transforms do. One that is not named here is only ever applied, never read."""

import warnings

import numpy as np
import pytensor.tensor as pt
from pymc.dims.distributions import transforms as labelled
from pymc.distributions import transforms as plain
from pymc.distributions.continuous import pos_cont_transform, unit_cont_transform
from pymc.distributions.mixture import MixtureTransformWarning, _BaseMixtureRV
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable

from pm_mle.autodiff.expressions import distribution, has_dims
from pm_mle.core.arrays import Array
from pm_mle.model.parameters.flat_prior import MixedInterval

# One end of an interval: numbers, or a graph.
type Limit = float | Array | Variable

_RANGES = {"log": (0.0, np.inf), "log_exp_m1": (0.0, np.inf), "logodds": (0.0, 1.0)}
# A transform is known by its map, since a subclass may keep the name and change the map.
_KNOWN = {
    known.backward: known.name
    for known in (
        plain.LogTransform,
        plain.LogExpM1,
        plain.LogOddsTransform,
        plain.IntervalTransform,
        plain.Ordered,
        plain.SimplexTransform,
        plain.SumTo1,
        plain.CircularTransform,
        plain.CholeskyCovPacked,
        labelled.LogTransform,
        labelled.LogOddsTransform,
        labelled.IntervalTransform,
        labelled.CircularTransform,
        MixedInterval,
    )
}


def known_name(step: Transform) -> str | None:
    """The name of a transform whose map is known."""
    return _KNOWN.get(type(step).backward)


def steps_of(transform: Transform | None) -> list[Transform]:
    """A transform as a list, from the natural scale inwards."""
    if isinstance(transform, plain.ChainedTransform):
        return [step for part in transform.transform_list for step in steps_of(part)]
    return [] if transform is None else [transform]


def default_steps(rv: Variable) -> list[Transform]:
    """The transform that a distribution has by default."""
    op = distribution(rv)[0]
    if has_dims(rv):
        # The bounds of other defaults are found among a plain variable's inputs.
        constant = _default_transform.dispatch(type(op)) in (
            pos_cont_transform,
            unit_cont_transform,
        )
        return steps_of(_default_transform(op, rv)) if constant else []
    if not isinstance(op, _BaseMixtureRV):
        return steps_of(_default_transform(op, rv))
    with warnings.catch_warnings(action="ignore", category=MixtureTransformWarning):
        return steps_of(_default_transform(op, rv))


def is_interval(step: Transform) -> bool:
    """Whether a transform only confines each element to an interval."""
    return known_name(step) in (*_RANGES, "interval")


def limits(step: Transform, rv: Variable) -> tuple[Limit, Limit]:
    """The ends of the interval that a transform confines a variable to, as numbers or graphs."""
    if (name := known_name(step)) in _RANGES:
        return _RANGES[name]
    if hasattr(step, "get_a_and_b"):
        return tuple(step.get_a_and_b(rv.owner.inputs)[:2])
    return tuple(
        end.expand_dims([d for d in rv.dims if d not in end.dims]).transpose(*rv.dims)
        for end in (step.lower, step.upper)
    )


def image(steps: list[Transform], rv: Variable, ends: tuple[Limit, Limit]) -> tuple[Limit, Limit]:
    """Where some interval transforms, one inside the other, take two values."""
    for step in reversed(steps):
        ends = tuple(step.backward(pt.as_tensor(end), *rv.owner.inputs) for end in ends)
    return ends


def narrows_support(rv: Variable, transform: Transform | None) -> bool:
    """Whether a user's transform confines a variable more than its distribution does."""
    steps, defaults = steps_of(transform), default_steps(rv)
    if has_dims(rv) and not defaults and distribution(rv)[0].name != "normal":
        return len(steps) > 1
    if len(steps) == len(defaults) == 1 and steps[0].name == defaults[0].name == "interval":
        return bool(steps[0].args_fn.__code__ is not defaults[0].args_fn.__code__)
    chosen, usual = ([_RANGES.get(s.name, s.name) for s in each] for each in (steps, defaults))
    return any(map(is_interval, steps)) and chosen != usual
