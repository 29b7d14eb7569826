"""The starting values that a model supplies, and the labels of its parameters."""

import itertools
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.initial_point import make_initial_point_expression
from pymc.model.core import BaseModel
from pytensor.graph.basic import Variable as GraphVariable
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import HalfNormalRV, NormalRV, UniformRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.variable import TensorVariable

from pm_mle.autodiff.expressions import distribution, literal, substitute
from pm_mle.autodiff.program import Data, evaluate, without_compiler
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.core.parameters import Parameters, Variable
from pm_mle.model.centring import centred_intercepts
from pm_mle.model.parameters.flat_prior import FlatPriorRV, is_flat
from pm_mle.model.roles import Roles

# Numbers, a graph, the name of a strategy such as "prior", or None for PyMC's default.
type _Initval = ArrayLike | GraphVariable | str | None

# For the commonest priors, the places of the parameters at whose mean PyMC starts them.
_CENTRES = {NormalRV: (0,), HalfNormalRV: (1,), UniformRV: (0, 1)}


def _reseeded(data: Data, rng: np.random.Generator) -> Data:
    return {
        storage: rng.spawn(1)[0] if isinstance(value, np.random.Generator) else value
        for storage, value in data.items()
    }


def _values(
    roles: Roles, strategies: dict[GraphVariable, _Initval], data: Data, rng: np.random.Generator
) -> dict[GraphVariable, Array]:
    free = list(roles.model.free_RVs)
    with without_compiler(), warnings.catch_warnings():
        # Without a support point PyMC draws from the prior, and warns about tuning a sampler.
        warnings.filterwarnings("ignore", "Support point not defined")
        graphs = make_initial_point_expression(
            free_rvs=free, rvs_to_transforms={}, initval_strategies=strategies
        )
    return dict(zip(free, evaluate(substitute(graphs, {}), _reseeded(data, rng)), strict=True))


def starting_values(roles: Roles, data: Data) -> dict[GraphVariable, Array]:
    """Each free variable's ``initval``, or else the centre of its prior."""
    given = roles.model.rvs_to_initial_values
    stated = {rv: _stated_start(rv, given[rv], data) for rv in roles.model.free_RVs}
    found = {rv: start for rv, start in stated.items() if start is not None}
    # PyMC's general way builds and rewrites a graph, a large share of a small fit's time.
    if len(found) == len(stated):
        return found
    try:
        return _values(roles, given, data, np.random.default_rng(0))
    except NotImplementedError as error:
        raise ModelError(
            f"PyMC cannot work out this model's starting values: {error}. If that is the init_dist "
            "of a series, make it a wide Normal."
        ) from error


def _stated_start(rv: GraphVariable, initval: _Initval, data: Data) -> Array | None:
    """A start that can simply be read off."""
    op, parameters = distribution(rv)
    if initval is None and (centre := _centre(op, parameters)) is not None:
        if None not in rv.type.shape:
            return np.full(rv.type.shape, centre)
        if isinstance(op, RandomVariable) and not rv_size_is_none(size := op.size_param(rv.owner)):
            # The lengths of dimensions are data, but a size may come from other variables too.
            plain = not any(isinstance(each.type, RandomType) for each in graph_inputs([size]))
            return np.full(evaluate(substitute([size], {}), data)[0], centre) if plain else None
    if rv.type.ndim or isinstance(initval, str | TensorVariable):
        return None
    if initval is None and isinstance(op, FlatPriorRV):
        initval = getattr(parameters[0], "data", None)
    return None if initval is None else np.asarray(initval)


def _centre(op: Op, parameters: list[GraphVariable]) -> float | None:
    """Where PyMC starts every element of one of the commonest priors."""
    if isinstance(op, FlatRV | HalfFlatRV):
        return 1.0 * isinstance(op, HalfFlatRV)
    values = [literal(parameters[place]) for place in _CENTRES.get(type(op), ())]
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if values and known == values else None


def prior_draw(roles: Roles, data: Data, rng: np.random.Generator) -> Array:
    """Natural values drawn from the priors; NaN where a prior cannot be drawn from."""
    proper = [rv for rv in roles.parameters if not is_flat(rv)]
    try:
        values = _values(roles, dict.fromkeys(proper, "prior"), data, rng)
    except NotImplementedError:
        values, proper = starting_values(roles, data), []
    return np.concatenate(
        [
            values[rv].ravel() if rv in proper else np.full(values[rv].size, np.nan)
            for rv in roles.parameters
        ]
    )


def label_parameters(roles: Roles, starts: dict[GraphVariable, Array]) -> Parameters:
    """Label every element as ArviZ does, and a linear formula's coefficients by their columns."""
    variables = [label_variable(roles.model, rv.name, starts[rv].shape) for rv in roles.parameters]
    coefficients = roles.recipe.coefficients if roles.recipe else None
    taken = Counter(label for v in variables for label in {v.name, *v.labels})
    centred = centred_intercepts(roles)
    for index, variable in enumerate(variables):
        if variable.name in centred:
            marked = tuple(f"{label} (centred)" for label in variable.labels)
            variables[index] = replace(variable, labels=marked)
        if variable.name == coefficients:
            (terms,) = variable.coords.values()
            labels = (
                full if taken[term] else term
                for term, full in zip(terms, variable.labels, strict=True)
            )
            variables[index] = Variable(
                variable.name, variable.coords, tuple(labels), variable.labels
            )
    return Parameters(tuple(variables))


def label_variable(model: BaseModel, name: str, shape: tuple[int, ...]) -> Variable:
    """Label the elements of a named array by the model's coordinates, or else by position."""
    coords: dict[str, tuple[Any, ...]] = {}
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    for axis, (dim, length) in enumerate(zip(dims, shape, strict=True)):
        values = model.coords.get(dim) or ()
        own = f"{name}_dim_{axis}" if dim is None or dim in coords else dim
        coords[own] = values if len(values) == length else tuple(range(length))
    texts = [[str(value) for value in values] for values in coords.values()]
    # Repeated coordinate values would give two parameters one label.
    texts = [t if len(set(t)) == len(t) else list(map(str, range(len(t)))) for t in texts]
    labels = tuple(f"{name}[{', '.join(i)}]" if shape else name for i in itertools.product(*texts))
    return Variable(name, coords, labels, labels)
