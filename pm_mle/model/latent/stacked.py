"""Takes several observed variables of one family as one regression, with their rows end to end.

A league's home and away scores are often two variables. As one, they need no symbolic derivative
for each pair of effects that meet in a row.
"""

import numpy as np
import pytensor.tensor as pt

from pm_mle.autodiff.expressions import reached, substitute
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.program import evaluate
from pm_mle.core.memo import Memo
from pm_mle.families.registry import match
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.latent.standardised import Standardised
from pm_mle.model.matching import context_of
from pm_mle.model.observations import Observations, drawn
from pm_mle.model.predictors import as_predictors
from pm_mle.model.roles import Roles


def stacked(
    roles: Roles, standardised: Standardised, pooled: Observations
) -> tuple[Regression, list[Function], list[Function]] | None:
    """The regression with no effects, its predictors, and the same with the effects."""
    if len(roles.observed) < 2 or roles.likelihood_potentials or pooled.weights is not None:
        return None
    joint, coordinates = standardised.joint, standardised.coordinates
    found = [match(drawn(roles, joint, rv), context_of(joint, {})) for rv in roles.observed]
    matches = [each for each in found if each is not None and each.direct]
    kinds = {(each.description, len(each.predictors), *each.known) for each in matches}
    if len(matches) < len(found) or len(kinds) > 1:
        return None
    responses = list(pooled.responses.values())

    def joined(graphs: list[pt.TensorVariable]) -> pt.TensorVariable:
        pairs = zip(graphs, responses, strict=True)
        return pt.concatenate([pt.broadcast_to(graph, y.shape).ravel() for graph, y in pairs])

    known = {name: joined([each.known[name] for each in matches]) for name in matches[0].known}
    if reached(list(known.values()), joint.inputs.variables):
        return None
    values = dict(zip(known, evaluate(list(known.values()), joint.data), strict=True))
    response = np.concatenate([y.ravel() for y in responses])
    family = matches[0].family(response, weights=None, **{n: 1.0 * v for n, v in values.items()})
    # Gaussian rows would make it a linear mixed model, whose inference expects one variable.
    if family.least_squares or not all(holds.all() for _, holds in family.demands()):
        return None
    graphs = [joined([*each]) for each in zip(*(m.predictors for m in matches), strict=True)]
    without = substitute(graphs, standardised.held(standardised.effects.example))
    functions = [Function(coordinates.inputs, [g], joint.data, [response.shape]) for g in without]
    predictors = as_predictors(functions, Memo(), first_by_row=True)
    whole = [Function(joint.inputs, [graph], joint.data, [response.shape]) for graph in graphs]
    return Regression(family, predictors, len(coordinates.start)), functions, whole
