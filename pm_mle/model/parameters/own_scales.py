"""Finds the parameters that are a distribution's own scale or probability, and not coefficients."""

import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.xtensor.indexing import Index
from pytensor.xtensor.shape import Broadcast, ExpandDims, Transpose

from pm_mle.autodiff.analysis.structure import MULTIPLICATIVE
from pm_mle.autodiff.expressions import distribution
from pm_mle.autodiff.kernels import is_dot
from pm_mle.autodiff.program import REARRANGING
from pm_mle.families.catalogue import PROBABILITIES, SCALES
from pm_mle.model.roles import Roles, parents

_COPYING = (*REARRANGING, TypeCastingOp, SpecifyShape, Index, Transpose, ExpandDims, Broadcast)


def own_scales(roles: Roles) -> dict[str, str]:
    """``"log"`` for each variable that is a scale, and ``"logit"`` for each probability."""
    free = list(roles.model.free_RVs)
    found = {}
    # Censored, truncated and mixture distributions hold their components as inner variables.
    for variable in ancestors(roles.observed, blockers=free):
        op = variable.owner.op if variable.owner else None
        if variable in free or not isinstance(op, RNGConsumerOp) or not hasattr(variable, "dtype"):
            continue
        op, parameters = distribution(variable)
        for scale, table in (("log", SCALES), ("logit", PROBABILITIES)):
            if (index := table.get(getattr(op, "name", ""))) is not None:
                rvs = _factors(roles, parameters[index], products=scale == "log")
                others = [other for other in parameters if other is not parameters[index]]
                if rvs and len(rvs) == 1 and rvs.isdisjoint(parents(roles.model, others)):
                    found[rvs.pop().name] = scale
    return found


def _factors(roles: Roles, variable: Variable, products: bool) -> set[Variable] | None:
    """The free variables of which this is a copy or a product of powers; None if it is neither."""
    if variable in roles.parameters:
        return {variable}
    if not parents(roles.model, [variable]):
        return set()
    node = variable.owner
    op = getattr(node.op, "scalar_op", None)
    power = isinstance(op, ps.Pow) and not parents(roles.model, node.inputs[1:])
    if isinstance(node.op, _COPYING) or (products and power):
        return _factors(roles, node.inputs[0], products)
    if not (products and isinstance(op, MULTIPLICATIVE) and hasattr(node.op, "scalar_op")):
        return None
    parts = [_factors(roles, source, products) for source in node.inputs]
    return None if None in parts else set().union(*filter(None, parts))


def enters_as_coefficient(roles: Roles, rv: Variable) -> bool:
    """Whether a variable is only ever multiplied by data, and then added or put through a link."""
    linear = {rv}
    for node in toposort(roles.observed, blockers=roles.model.free_RVs):
        if linear.isdisjoint(node.inputs) or isinstance(node.op, Shape | Shape_i):
            continue
        op = getattr(node.op, "scalar_op", None)
        if isinstance(node.op, _COPYING) or isinstance(op, ps.Mul | ps.Neg):
            linear.update(node.outputs)
        elif not (is_dot(node.op) or isinstance(op, ps.Add | ps.Sub | ps.Exp | ps.Sigmoid)):
            return False
    return True
