"""Edited copies of a model: with flat priors, with a fit's data and fixed values, or weighted."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.dims.distributions.scalar import Flat as LabelledFlat
from pymc.dims.distributions.transforms import IntervalTransform as LabelledInterval
from pymc.logprob.transforms import ChainedTransform, Transform
from pymc.model.fgraph import (
    ModelVar,
    fgraph_from_model,
    model_deterministic,
    model_free_rv,
    model_from_fgraph,
    model_potential,
)
from pymc.pytensorf import toposort_replace
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace
from pytensor.tensor import TensorVariable
from pytensor.xtensor import as_xtensor

from pm_mle.autodiff.expressions import has_dims, like, reached, substitute
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.model.parameters.charts import moving_limits
from pm_mle.model.parameters.flat_prior import (
    OWN_INTERVAL,
    FlatPrior,
    MixedInterval,
    constant_bounds,
)
from pm_mle.model.parameters.supports import Support, Supports
from pm_mle.model.parameters.transforms import (
    default_steps,
    is_interval,
    known_name,
    limits,
    steps_of,
)
from pm_mle.model.problem import Problem
from pm_mle.model.reading import read_problem
from pm_mle.model.roles import PotentialRoles, parents, shallow_copy
from pm_mle.model.weights import Weights

# The copy of each variable and node of a model.
type _Copies = dict[Variable | Apply, Variable | Apply]


def with_flat_priors(
    model: pm.Model | None = None,
    *,
    potentials: PotentialRoles = None,
    latent: Iterable[str] | None = None,
) -> pm.Model:
    """Copy a model with every prior made flat, so that ``pm.find_MAP`` aims at the MLE.

    Each parameter keeps its support, its constraints and its starting value. Prior Potentials, and
    variables that no observation depends on, are left out.

    Parameters
    ----------
    model
        Any PyMC model; by default that of the enclosing ``with`` block. It is not changed.
    potentials, latent
        As in `fit`.

    Returns
    -------
    pymc.Model
    """
    problem = read_problem(model, potentials=potentials, latent=latent)
    roles, coordinates = problem.roles, problem.coordinates
    if roles.latent:
        raise ModelError(
            f"pm.find_MAP cannot integrate out {listing(rv.name for rv in roles.latent)}, and "
            "their joint mode with the parameters is not the MLE. Use mle.fit, or latent=[] to "
            "make them ordinary parameters."
        )
    starts = problem.parameters.unflatten(coordinates.natural(coordinates.start))
    unused = [rv for rv in roles.model.free_RVs if rv not in roles.parameters]
    derived = [
        d for d in roles.model.deterministics if set(parents(roles.model, [d])) & set(unused)
    ]

    def edit(fgraph: FunctionGraph, copies: _Copies) -> None:
        flats = [
            (copies[rv], _flattened(problem, rv, copies[rv], starts[rv.name]))
            for rv in roles.parameters
        ]
        held = [(copies[rv], like(rv, pt.constant(problem.starts[rv]))) for rv in unused]
        for left_out in (*unused, *derived, *roles.prior_potentials):
            fgraph.remove_output(fgraph.outputs.index(copies[left_out]))
        toposort_replace(
            fgraph, [pair for pair in flats + held if pair[0] in fgraph.variables], reverse=True
        )

    flat = _edited(problem, edit)
    for rv in filter(has_dims, roles.parameters):
        flat.set_initval(flat[rv.name], starts[rv.name])
    return flat


def _flattened(problem: Problem, rv: Variable, copy: Variable, start: Array) -> Variable:
    original = copy.owner.inputs[0]
    transform = copy.owner.op.transform
    span, support = problem.parameters.spans[rv.name], problem.coordinates.support
    ends = [end[span].reshape(start.shape) for end in (support.lower, support.upper)]
    if has_dims(rv):
        flat = LabelledFlat.dist(dim_lengths=dict(zip(rv.dims, start.shape, strict=True)))
        steps = steps_of(transform)
        if all(map(is_interval, steps)) and not _states(steps, rv, ends):
            transform = LabelledInterval(*(as_xtensor(end, dims=rv.dims) for end in ends))
    else:
        steps = steps_of(transform) or default_steps(rv)
        if len(steps) <= 1 and all(map(is_interval, steps)):
            steps = _flat_interval(problem, rv, original, steps, ends)
        else:
            steps = [_detached(problem, rv, step) for step in steps]
        transform = ChainedTransform(steps) if len(steps) > 1 else next(iter(steps), None)
        flat = FlatPrior.dist(start, *ends)
    return _free(rv.name, like(original, flat), transform, copy.owner.op.dims)


def _flat_interval(
    problem: Problem, rv: Variable, original: Variable, steps: list[Transform], ends: list[Any]
) -> list[Transform]:
    """The transform of a flat prior between some ends, which are given any moving limits."""
    moving = moving_limits(problem.roles, rv)
    if any(moving):
        # The same limits, in the copy of the model.
        pairs = zip(rv.owner.inputs, original.owner.inputs, strict=True)
        copies = {old: new for old, new in pairs if hasattr(old.type, "dtype")}
        for side, tighter in enumerate((pt.maximum, pt.minimum)):
            ends[side] = reduce(tighter, substitute(moving[side], copies), ends[side])
        return [OWN_INTERVAL]
    return steps if _states(steps, rv, ends) else [OWN_INTERVAL]


def _states(steps: list[Transform], rv: Variable, ends: list[Any]) -> bool:
    """Whether some interval transforms have just these ends, whatever the distribution."""
    if len(steps) > 1 or any(known_name(step) == "interval" for step in steps):
        return False
    return Support(*ends).equals(*(limits(steps[0], rv) if steps else (-np.inf, np.inf)))


def _detached(problem: Problem, rv: Variable, step: Transform) -> Transform:
    """A transform that no longer looks among the inputs of the distribution that it was for."""
    if known_name(step) == "interval":
        ends = Supports(problem.roles.observations, problem.data).of_transform(step, rv)
        if not any(moving_limits(problem.roles, rv)):
            return MixedInterval(partial(constant_bounds, ends.lower, ends.upper))
    else:
        inputs = [source.type() for source in rv.owner.inputs]
        if not reached([step.forward(rv.type(), *inputs)], inputs):
            return step
    raise ModelError(
        f"The transform of {rv.name!r} reads the parameters of its prior, so that prior cannot be "
        "replaced by a flat one. Use mle.fit on the model as it is."
    )


def _free(
    name: str, rv: Variable, transform: Transform | None, dims: tuple[str, ...] = ()
) -> Variable:
    value = rv.type() if transform is None else transform.forward(rv, *rv.owner.inputs).type()
    value.name = name if transform is None else f"{name}_{transform.name}__"
    return model_free_rv(rv, value, transform, name, *dims)


def as_fitted(problem: Problem) -> pm.Model:
    """A copy of the model with the problem's data in it, and its fixed values held."""
    coordinates = problem.coordinates

    def edit(fgraph: FunctionGraph, copies: _Copies) -> None:
        changes, added = [], []
        for rv in problem.roles.parameters:
            span, copy = problem.parameters.spans[rv.name], copies[rv]
            values = coordinates.fixed[span]
            if np.isnan(values).all():
                continue
            free = np.flatnonzero(np.isnan(values))
            whole = pt.constant(np.nan_to_num(values))
            if free.size:
                start = coordinates.natural(coordinates.start)[span]
                ends = (
                    end[span][free]
                    for end in (coordinates.support.lower, coordinates.support.upper)
                )
                rest = FlatPrior.dist(start[free], *ends)
                rest = _free(f"{rv.name}_free", rest, next(iter(default_steps(rest)), None))
                whole = whole[free].set(rest)
            whole = like(copy, whole.reshape(problem.starts[rv].shape))
            if free.size:
                # The prior of the rest, given the elements that are held.
                added += [
                    rest,
                    model_potential(pm.logp(copy.owner.inputs[0], whole), f"{rv.name}_prior"),
                ]
            changes.append((copy, model_deterministic(whole, rv.name, *copy.owner.op.dims)))
        for variable in added:
            fgraph.add_output(variable, import_missing=True)
        toposort_replace(fgraph, changes, reverse=True)

    return _starting_as(problem.roles.model, _edited(problem, edit))


def with_weights(model: pm.Model, weights: Weights) -> pm.Model:
    """A copy for a compiled sampler, with a weighted Potential for each observed variable."""

    def edit(fgraph: FunctionGraph, copies: _Copies) -> None:
        changes = []
        for rv in model.observed_RVs:
            drawn, value = copies[rv].owner.inputs[:2]
            terms = _log_density(fgraph, drawn, value)
            total = weighted_sum(terms.values if has_dims(terms) else terms, weights)
            fgraph.add_output(model_potential(total, rv.name), import_missing=True)
            fgraph.remove_output(fgraph.outputs.index(copies[rv]))
            changes.append((copies[rv], value))
        toposort_replace(fgraph, [pair for pair in changes if pair[0] in fgraph.variables])

    return _starting_as(model, _copy(model, edit))


def _log_density(fgraph: FunctionGraph, drawn: Variable, value: Variable) -> Variable:
    """``pm.logp`` in a model's graph, whose own variables it must not copy."""
    own = {
        n.outputs[0]: n.outputs[0].type() for n in fgraph.toposort() if isinstance(n.op, ModelVar)
    }
    detached = graph_replace([drawn, value], own, strict=False)
    return graph_replace(pm.logp(*detached), {new: old for old, new in own.items()}, strict=False)


def weighted_sum(terms: TensorVariable, weights: Weights) -> TensorVariable:
    """The sum of log densities whose first axis is the rows. A row of no weight may be -inf."""
    counted = np.flatnonzero(weights.values)
    return (pt.shape_padright(weights.values[counted], terms.ndim - 1) * terms[counted]).sum()


def _starting_as(source: pm.Model, copy: pm.Model) -> pm.Model:
    for rv in copy.free_RVs:
        if rv.name in source.named_vars:
            copy.set_initval(rv, source.rvs_to_initial_values[source[rv.name]])
    return copy


def _copy(original: pm.Model, edit: Callable[[FunctionGraph, _Copies], None]) -> pm.Model:
    source = shallow_copy(original)
    source.rvs_to_initial_values = dict.fromkeys(source.free_RVs)
    fgraph, copies = fgraph_from_model(source)
    edit(fgraph, copies)
    model = model_from_fgraph(fgraph, mutate_fgraph=True)
    order = [rv.name for rv in source.free_RVs]
    model.free_RVs.sort(key=lambda rv: order.index(rv.name) if rv.name in order else len(order))
    return model


def _edited(problem: Problem, edit: Callable[[FunctionGraph, _Copies], None]) -> pm.Model:
    """An edited copy of a problem's model, which holds the problem's data."""
    source = problem.roles.model
    model = _copy(source, edit)
    for variable in source.data_vars:
        if isinstance(variable, SharedVariable):
            model[variable.name].set_value(
                np.asarray(problem.data[variable.container], variable.dtype), borrow=True
            )
    for dim, length in source.dim_lengths.items():
        if isinstance(length, SharedVariable):
            size = int(problem.data[length.container])
            model.dim_lengths[dim].set_value(size)
            if len(model.coords[dim] or ()) not in (0, size):
                model.coords[dim] = tuple(range(size))
    return model
