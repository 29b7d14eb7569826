"""Finds the one linear predictor through which a series reaches rows of any distribution.

In stochastic volatility that is the log of the variance. The rows are then a regression on it, with
a family derived from their density, which is the form that expectation propagation needs.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RNGConsumerOp

from pm_mle.autodiff.analysis.structure import curved_variables
from pm_mle.autodiff.expressions import placeholder, reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.performers import is_continuous
from pm_mle.autodiff.program import REARRANGING, TRANSPARENT, evaluate
from pm_mle.core.arrays import Array, numbered
from pm_mle.core.memo import Memo
from pm_mle.families.from_pymc import Derived, derive
from pm_mle.families.patterns import Context
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.densities import own_log_density
from pm_mle.model.latent.standardised import Standardised
from pm_mle.model.matching import by_element, context_of
from pm_mle.model.observations import Observations, drawn
from pm_mle.model.predictors import as_predictors
from pm_mle.model.roles import Roles


class _Other(Exception):
    """The rows depend on the effects in some other way."""


class _ByRow:
    """Writes parameters so that only elementwise steps follow the one affine predictor.

    So exp(h)[time] becomes exp(u), where u = h[time] has a value for each row.
    """

    def __init__(self, variable: TensorVariable, standardised: Standardised) -> None:
        self._joint, nodes = standardised.joint, list(toposort([variable]))
        self._moving, self._curved = set(standardised.effects.variables), set[TensorVariable]()
        for node in nodes:
            if not self._moving.isdisjoint(node.inputs):
                self._moving.update(filter(is_continuous, node.outputs))
        curved_variables(nodes, self._moving, self._curved)
        draws = [node for node in nodes if isinstance(node.op, RNGConsumerOp)]
        random = {v for node in draws for v in node.outputs}
        sources = (v for node in draws for v in node.inputs if v in self._moving)
        self.parameters = [v for v in dict.fromkeys(sources) if not reached([v], random)]
        # The predictor, each row's element of it, and what stands for those.
        self.found: tuple[TensorVariable, Array, TensorVariable] | None = None

    def shape(self, graph: TensorVariable) -> tuple[int, ...]:
        return context_of(self._joint, {}).shape(graph)

    def written(self, graph: TensorVariable, places: Array) -> TensorVariable:
        """A graph's elements at some flat places."""
        node = graph.owner
        if graph not in self._moving:
            single = all(graph.type.broadcastable)
            return graph.reshape((1,) * places.ndim) if single else graph.ravel()[places]
        if graph not in self._curved:
            if self.found is None:
                self.found = graph, places, pt.tensor(dtype="float64", shape=(None,) * places.ndim)
            if self.found[0] is not graph or not np.array_equal(self.found[1], places):
                raise _Other
            return self.found[2]
        if isinstance(node.op, TRANSPARENT):
            return self.written(node.inputs[0], places)
        if isinstance(node.op, REARRANGING):
            numbers = pt.constant(1.0 * numbered(self.shape(node.inputs[0])))
            moved = node.op(numbers, *node.inputs[1:])
            (origins,) = evaluate([moved], self._joint.data, self._joint.inputs.examples())
            return self.written(node.inputs[0], origins.ravel().astype(int)[places])
        if not isinstance(node.op, Elemwise) or len(node.outputs) > 1:
            raise _Other
        shape = self.shape(graph)
        return node.op(*(self.spread(source, shape, places) for source in node.inputs))

    def spread(self, graph: TensorVariable, onto: tuple[int, ...], places: Array) -> TensorVariable:
        """The same, once the graph has been broadcast to a shape."""
        own = () if all(graph.type.broadcastable) else self.shape(graph)
        if len(own) > len(onto) or np.broadcast_shapes(own, onto) != onto:
            raise _Other
        return self.written(graph, numbered(own, onto).ravel()[places])


def through_one_predictor(
    roles: Roles, standardised: Standardised, pooled: Observations
) -> tuple[Regression, Function] | None:
    """The regression with no effects, and its first predictor with them; None if there is none."""
    if len(roles.observed) > 1 or roles.likelihood_potentials:
        return None
    (rv,), (values,), joint = roles.observed, pooled.responses.values(), standardised.joint
    variable, effects, value = drawn(roles, joint, rv), standardised.effects, placeholder(rv)
    rows, shape = _ByRow(variable, standardised), values.shape
    try:
        changes = {graph: rows.spread(graph, shape, numbered(shape)) for graph in rows.parameters}
    except (_Other, ValueError):
        return None
    if rows.found is None:
        return None
    (whole, places, place), (variable,) = rows.found, substitute([variable], changes)
    if (density := own_log_density(variable, value)) is None:
        return None
    examples = {value: values.astype(value.dtype), place: np.ones(shape)}
    context = Context((*joint.inputs.variables, place), context_of(joint, examples).shape)
    cut = derive(density, value, context, first=place)
    if cut is None or reached([*cut.predictors[1:], *cut.data], [place, *effects.variables]):
        return None
    predictor, coordinates = whole.ravel()[places], standardised.coordinates
    graphs = [*substitute([predictor], standardised.held(effects.example)), *cut.predictors[1:]]
    functions = [
        Function(coordinates.inputs, [pt.atleast_Nd(graph, n=len(shape))], joint.data, [shape])
        for graph in graphs
    ]
    family = Derived(
        values.ravel(),
        data=tuple(by_element(each, shape) for each in evaluate(cut.data, joint.data)),
        discrete="float" not in rv.type.dtype,
        loss=cut.loss,
        weights=None if pooled.weights is None else pooled.weights.by_element(rv.name, shape),
    )
    predictors = as_predictors(functions, Memo(), first_by_row=True)
    mean = Function(joint.inputs, [predictor], joint.data, [shape])
    return Regression(family, predictors, len(coordinates.start)), mean
