"""Finds the intercepts of Bambi's own PyMC model, which are those of centred predictors."""

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort

from pm_mle.autodiff.kernels import is_dot, scalar_op
from pm_mle.model.roles import Roles, parents


def centred_intercepts(roles: Roles) -> set[str]:
    """The variables to which Bambi adds Xβ, where each column of X has a mean of zero."""
    model, found = roles.model, set[str]()
    if roles.recipe is not None or "__obs__" not in model.coords:
        return found
    for node in toposort(roles.observed, blockers=model.free_RVs):
        if isinstance(scalar_op(node.op), ps.Add) and len(node.inputs) == 2:
            before, added = node.inputs
            if len(own := parents(model, [before])) == 1 and _is_centred_product(roles, added):
                found.add(own[0].name)
    return found


def _is_centred_product(roles: Roles, graph: Variable) -> bool:
    nodes = (each.owner for each in ancestors([graph], roles.model.free_RVs) if each.owner)
    matrices = (node.inputs[0] for node in nodes if is_dot(node.op))
    return any(
        (np.abs(matrix.data.mean(axis=0)) <= 1e-6 * matrix.data.std(axis=0)).all()
        for matrix in matrices
        if isinstance(matrix, Constant)
    )
