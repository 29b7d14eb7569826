"""Whether a likelihood is a sum over hidden alternatives: components, regimes or change points."""

import pytensor.scalar as ps
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.special import LogAddExp, LogSumExp

from pm_mle.autodiff.expressions import distribution, placeholder
from pm_mle.families.patterns import factors_of, operands, unpadded
from pm_mle.model.densities import own_log_density
from pm_mle.model.roles import Roles, parents


def is_mixture(roles: Roles) -> bool:
    """Whether parameters decide which alternative explains each row, so that maxima abound.

    Zero inflation is no such case: its other alternative has no parameters.
    """
    densities = list(roles.likelihood_potentials)
    for rv in roles.observed:
        op, parameters = distribution(rv)
        if isinstance(op, MixtureRV):
            components = [c for c in parameters[1:] if not isinstance(c.owner.op, DiracDeltaRV)]
            several = len(components) > 1 or len(parameters) == 2
            if several and parents(roles.model, components):
                return True
        elif isinstance(rv.owner.op, CustomDistRV):
            density = own_log_density(rv, placeholder(rv))
            densities += [] if density is None else [density]
    return any(map(_is_log_of_sum, ancestors(densities)))


def _is_log_of_sum(graph: TensorVariable) -> bool:
    """Whether it is log(e^a + e^b + …), as one operation or written out with any weights."""
    if graph.owner and isinstance(graph.owner.op, LogSumExp | LogAddExp):
        return True
    for total in operands(graph, ps.Log) if graph.owner else ():
        if total.owner and isinstance(total.owner.op, Sum):
            return _has_exponential(unpadded(total.owner.inputs[0]))
        return sum(map(_has_exponential, _terms(total))) > 1
    return False


def _terms(total: TensorVariable) -> list[TensorVariable]:
    return [term for part in operands(total, ps.Add) for term in _terms(part)] or [total]


def _has_exponential(product: TensorVariable) -> bool:
    return any(operands(factor, ps.Exp) for factor in factors_of(product))
