"""The solver's coordinates for one variable.

Wherever a support can be written as bounds it is, so that an estimate on its edge lands exactly
there. PyMC's own transforms, which put the edge at infinity, serve for the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import takewhile

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import WaldRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import VonMisesRV
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.expressions import distribution, distribution_name, has_dims, like, placeholder
from pm_mle.autodiff.performers import kind
from pm_mle.autodiff.program import Data, evaluate
from pm_mle.core.errors import ModelError, listing
from pm_mle.model.parameters.flat_prior import MixedInterval
from pm_mle.model.parameters.supports import Bound, Support, Supports
from pm_mle.model.parameters.transforms import (
    Limit,
    default_steps,
    image,
    is_interval,
    known_name,
    limits,
    steps_of,
)
from pm_mle.model.roles import Roles, parents

# Transforms that reach a whole simplex, and more.
_WIDER = (["sumto1"], ["logodds"], ["log"])
_PERIODIC = (ps.Sin, ps.Cos, ps.Tan, ps.Mod, ps.Floor, ps.IntDiv, ps.RoundHalfToEven)
_CIRCULAR = (VonMisesRV, CustomDistRV, CustomSymbolicDistRV)


@dataclass(frozen=True)
class Chart:
    """One variable's coordinates. The two graphs may refer to the model's other variables."""

    coordinates: TensorVariable
    natural: Variable
    inverse: Variable
    # Bounds on the coordinates, to be broadcast, and on the natural values.
    box: tuple[Bound, Bound]
    support: tuple[Bound, Bound]
    # Whether each coordinate is simply one of the natural values.
    direct: bool = False
    # Builds the log of the volume by which the coordinates are stretched, unless that is constant.
    log_volume: Callable[[], Variable] | None = None
    # Whether every point of the box is known to lie in the support of the prior.
    proved: bool = True


def choose_chart(roles: Roles, rv: Variable, shape: tuple[int, ...], data: Data) -> Chart:
    """Coordinates for the values that both a variable's distribution and its transform allow."""
    supports, defaults = Supports(roles.observations, data), default_steps(rv)
    own = supports.of(rv)
    steps = _steps(roles, rv, defaults, own)
    intervals = list(takewhile(is_interval, steps))
    rest = [known_name(step) for step in steps[len(intervals) :]]
    # Bounds that follow a variable which is not estimated are taken at their widest.
    proved = own.known and not (own.moves and set(roles.parents(rv)) <= set(roles.parameters))
    support = own & supports.of_transform(steps[0], rv) if steps else own
    inner = _innermost(roles, supports, rv, intervals, rest == ["ordered"] and steps[-1].positive)
    support &= inner or Support()
    bounds, moving, chart = (support.lower, support.upper), moving_limits(roles, rv), None
    if rest == ["circular"] and not intervals:
        if _may_be_periodic(roles, rv):
            # It passes from π to -π, so these are no bounds to it or to its interval.
            bounds = -np.inf, np.inf
        else:
            rest = []
    if inner and not rest and any(moving):
        lower = reduce(pt.maximum, moving[0], pt.as_tensor(support.lower))
        upper = reduce(pt.minimum, moving[1], pt.as_tensor(support.upper))
        steps = [MixedInterval(lambda *inputs: (lower, upper))]
    elif inner and not rest:
        chart = _direct(rv, bounds)
    elif inner and not any(moving) and not has_dims(rv):
        if rest == ["ordered"]:
            chart = _ordered_within(supports, rv, shape, steps, support)
        elif rest in (["simplex"], ["sumto1"]) and not intervals and _holds_simplex(support):
            chart = _simplex(rv, shape)
        elif rest == ["cholesky-cov-packed"] and not intervals:
            # A factor's diagonal reaches zero where a scale does, or a correlation reaches ±1.
            diagonal = np.isin(np.arange(shape[-1]), evaluate([steps[0].diag_idxs], data)[0])
            chart = _direct(rv, (np.where(diagonal, 0.0, support.lower), support.upper))
    if chart is None:
        chart = _transformed(roles, rv, steps, bounds)
        proved &= list(map(type, steps)) == list(map(type, defaults)) and not intervals
    return replace(chart, proved=proved)


def _steps(roles: Roles, rv: Variable, defaults: list[Transform], own: Support) -> list[Transform]:
    """A variable's transform. It has to keep any constraint among the distribution's elements."""
    steps = steps_of(roles.model.rvs_to_transforms[rv]) or defaults
    if not own.tied:
        return steps
    if defaults and known_name(defaults[0]) == "simplex" and list(map(known_name, steps)) in _WIDER:
        return defaults
    if type(steps[0]) is type(defaults[0]) if defaults else not all(map(is_interval, steps)):
        return steps
    raise ModelError(
        f"The elements of {rv.name!r} ({distribution_name(rv)}) constrain each other, and its "
        "transform drops that constraint. Leave out default_transform, or pass one that keeps "
        "it, such as pm.distributions.transforms.simplex."
    )


def _innermost(
    roles: Roles, supports: Supports, rv: Variable, intervals: list[Transform], positive: bool
) -> Support | None:
    """The bounds that a transform sets from inside others; None if they are not constant.

    With a log inside a log, exp(exp(v)) is above one.
    """
    outer = intervals if positive else intervals[:-1]
    if not outer:
        return Support(0.0) if positive else Support()
    if has_dims(rv) or parents(roles.model, _ends(intervals, rv)):
        return None
    ends = image(outer, rv, (0.0, np.inf) if positive else limits(intervals[-1], rv))
    first, last = (supports.of_parameter(end).lower for end in ends)
    return Support(np.minimum(first, last), np.maximum(first, last))


def _may_be_periodic(roles: Roles, rv: Variable) -> bool:
    """Whether an angle reaches the likelihood only through things that may wrap it around."""
    terms = [*roles.observed, *roles.likelihood_potentials]
    wrapping = [
        variable
        for variable in ancestors(terms)
        if variable.owner
        and (
            isinstance(getattr(variable.owner.op, "scalar_op", None), _PERIODIC)
            or isinstance(getattr(variable.owner.op, "core_op", variable.owner.op), _CIRCULAR)
            or kind(variable) == "c"
        )
    ]
    return rv not in ancestors(terms, blockers=wrapping)


def _ends(intervals: list[Transform], rv: Variable) -> list[Variable]:
    return [end for step in intervals for end in limits(step, rv) if hasattr(end, "owner")]


def moving_limits(roles: Roles, rv: Variable) -> tuple[list[Variable], list[Variable]]:
    """A variable's lower and upper limits that are functions of the parameters."""
    op, parameters = distribution(rv)
    steps = [*steps_of(roles.model.rvs_to_transforms[rv])[:1], *default_steps(rv)]
    pairs = [limits(step, rv) for step in steps if is_interval(step)]
    if isinstance(op, CensoredRV | WaldRV) and not has_dims(rv):
        pairs.append((parameters[2], np.inf) if isinstance(op, WaldRV) else tuple(parameters[1:]))

    def moves(end: Limit) -> bool:
        causes = parents(roles.model, [end]) if getattr(end, "owner", None) else []
        return bool(causes) and set(causes) <= set(roles.parameters)

    return [a for a, _ in pairs if moves(a)], [b for _, b in pairs if moves(b)]


def _ordered_within(
    supports: Supports,
    rv: TensorVariable,
    shape: tuple[int, ...],
    steps: list[Transform],
    support: Support,
) -> Chart | None:
    """An ordered vector inside interval transforms; None unless its elements fare alike."""
    whole, turns = support.hull(), np.zeros((), int)
    for step in steps[:-1]:
        # With only an upper bound the map is upper - exp(v), which reverses the order.
        lower, upper = map(supports.of_parameter, limits(step, rv))
        turns = turns + (np.isneginf(lower.upper) & ~np.isposinf(upper.lower))
    if np.ptp(turns) or not support.equals(whole.lower, whole.upper):
        return None
    ascending = steps[-1].ascending == (turns.max() % 2 == 0)
    return _ordered(rv, shape, ascending, float(whole.lower), float(whole.upper))


def _holds_simplex(support: Support) -> bool:
    """Whether the values within these bounds that sum to one are a whole simplex."""
    return bool(np.all(support.lower == 0) and np.all(support.upper >= 1))


def _direct(rv: Variable, bounds: tuple[Bound, Bound]) -> Chart:
    coordinates, tensor = placeholder(rv), rv.values if has_dims(rv) else rv
    return Chart(coordinates, coordinates, tensor, bounds, bounds, direct=True)


def _transformed(
    roles: Roles, rv: Variable, steps: list[Transform], bounds: tuple[Bound, Bound]
) -> Chart:
    """PyMC's own coordinates."""
    inverse = rv
    for step in steps:
        inverse = step.forward(inverse, *rv.owner.inputs)
    coordinates = placeholder(inverse)
    stages = [like(inverse, coordinates)]
    for step in reversed(steps):
        stages.append(step.backward(stages[-1], *rv.owner.inputs))
    if others := [v.name for v in parents(roles.model, stages[-1:]) if v not in roles.parameters]:
        raise ModelError(
            f"The transform of {rv.name!r} depends on {listing(others)}, which the likelihood does "
            "not estimate. Give it constant bounds."
        )

    def log_volume() -> Variable:
        pairs = zip(reversed(steps), stages, strict=False)
        return sum(step.log_jac_det(stage, *rv.owner.inputs).sum() for step, stage in pairs)

    return Chart(coordinates, stages[-1], inverse, (-np.inf, np.inf), bounds, False, log_volume)


def _simplex(rv: TensorVariable, shape: tuple[int, ...]) -> Chart:
    coordinates, natural = _sticks(shape)
    volume = partial(_sticks_volume, coordinates)
    return Chart(coordinates, natural, _shares(rv), (0.0, 1.0), (0.0, 1.0), log_volume=volume)


def _sticks(shape: tuple[int, ...]) -> tuple[TensorVariable, TensorVariable]:
    """Coordinates and their simplex: each is the share that an element takes of what is left."""
    coordinates = pt.tensor(dtype="float64", shape=(*shape[:-1], shape[-1] - 1))
    left, pieces = pt.ones(shape[:-1]), []
    for index in range(shape[-1] - 1):
        pieces.append(left * coordinates[..., index])
        left = left * (1 - coordinates[..., index])
    return coordinates, pt.stack([*pieces, left], axis=-1)


def _sticks_volume(coordinates: TensorVariable) -> TensorVariable:
    """Each share scales all those after it by what it leaves."""
    count = coordinates.type.shape[-1]
    return (pt.log1p(-coordinates[..., :-1]) * np.arange(count - 1, 0, -1.0)).sum()


def _shares(simplex: TensorVariable) -> TensorVariable:
    remaining = pt.cumsum(simplex[..., ::-1], axis=-1)[..., ::-1]
    return pt.switch(remaining > 0, simplex / remaining, 0.5)[..., :-1]


def _ordered(
    rv: TensorVariable, shape: tuple[int, ...], ascending: bool, lower: float, upper: float
) -> Chart:
    """An ordered vector by its gaps, counted from whichever end is bounded."""
    sign = -1 if np.isinf(lower) and np.isfinite(upper) else 1
    order = slice(None, None, sign * (1 if ascending else -1))
    least, rising = lower if sign > 0 else -upper, sign * rv[..., order]
    gaps = pt.concatenate(
        [rising[..., :1] - np.nan_to_num(least, neginf=0), pt.diff(rising, axis=-1)], axis=-1
    )
    if np.isfinite([lower, upper]).all():
        coordinates, pieces = _sticks((*shape[:-1], shape[-1] + 1))
        natural = lower + (upper - lower) * pt.cumsum(pieces[..., :-1], axis=-1)
        inverse = _shares(pt.concatenate([gaps, upper - rising[..., -1:]], axis=-1))
        chart = Chart(coordinates, natural[..., order], inverse, (0.0, 1.0), (lower, upper))
        return replace(chart, log_volume=partial(_sticks_volume, coordinates))
    coordinates = pt.tensor(dtype="float64", shape=shape)
    natural = sign * (np.nan_to_num(least, neginf=0) + pt.cumsum(coordinates, axis=-1))
    floors = np.where((np.arange(shape[-1]) == 0) & np.isinf(least), -np.inf, 0.0)
    return Chart(coordinates, natural[..., order], gaps, (floors, np.inf), (lower, upper))
