"""Finds the one linear predictor through which a series reaches rows of any distribution.

In stochastic volatility that is the log of the variance. The rows are then a regression on it, with
a family derived from their density, which is the form that expectation propagation needs.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.analysis.structure import curved_variables
from pm_mle.autodiff.expressions import distribution, placeholder, reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import evaluate
from pm_mle.core.memo import Memo
from pm_mle.families.from_pymc import Derived, derive
from pm_mle.families.patterns import Context
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.densities import own_log_density
from pm_mle.model.latent.standardised import Standardised
from pm_mle.model.matching import context_of
from pm_mle.model.observations import Observations, drawn
from pm_mle.model.predictors import as_predictors
from pm_mle.model.roles import Roles


def _last_affine(
    graphs: list[TensorVariable], effects: tuple[TensorVariable, ...]
) -> list[TensorVariable]:
    """The values that are affine in the effects, and that no later such value is made from."""
    moving, curved, nodes = set(effects), set[TensorVariable](), list(toposort(graphs))
    for node in nodes:
        if not moving.isdisjoint(node.inputs) and "float" in getattr(
            node.outputs[0].type, "dtype", ""
        ):
            moving.update(node.outputs)
    curved_variables(nodes, moving, curved)
    used = [v for node in nodes if not curved.isdisjoint(node.outputs) for v in node.inputs]
    return [v for v in dict.fromkeys([*used, *graphs]) if v in moving and v not in curved]


def through_one_predictor(
    roles: Roles, standardised: Standardised, pooled: Observations
) -> tuple[Regression, Function] | None:
    """The regression with no effects, and its first predictor with them; None if there is none."""
    if len(roles.observed) > 1 or roles.likelihood_potentials:
        return None
    (rv,), (values,), joint = roles.observed, pooled.responses.values(), standardised.joint
    variable, effects = drawn(roles, joint, rv), standardised.effects
    found = _last_affine(distribution(variable)[1], effects.variables)
    if values.ndim != 1 or len(found) != 1 or found[0].ndim != 1:
        return None
    place, value = pt.tensor(dtype="float64", shape=found[0].type.shape), placeholder(rv)
    # What is left of the effects can only give shapes, or else it shows in the predictors below.
    (variable,) = substitute([variable], {found[0]: place})
    if (density := own_log_density(variable, value)) is None:
        return None
    mean = Function(joint.inputs, found, joint.data, [values.shape])
    examples = {value: values.astype(value.dtype), place: np.ones(values.shape)}
    context = Context((*joint.inputs.variables, place), context_of(joint, examples).shape)
    cut = derive(density, value, context, first=place)
    if cut is None or reached([*cut.predictors[1:], *cut.data], [place, *effects.variables]):
        return None
    coordinates, at_zero = (
        standardised.coordinates,
        substitute(found, standardised.held(effects.example)),
    )
    graphs = [pt.atleast_1d(graph) for graph in (*at_zero, *cut.predictors[1:])]
    functions = [Function(coordinates.inputs, [g], joint.data, [values.shape]) for g in graphs]
    family = Derived(
        values,
        data=tuple(np.ravel(each) for each in evaluate(cut.data, joint.data)),
        discrete="float" not in rv.type.dtype,
        loss=cut.loss,
        weights=None
        if pooled.weights is None
        else pooled.weights.by_element(rv.name, values.shape),
    )
    predictors = as_predictors(functions, Memo(), first_by_row=True)
    return Regression(family, predictors, len(coordinates.start)), mean
