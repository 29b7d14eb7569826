"""PyMC's own log densities, in the solver's coordinates and with no Jacobian."""

from collections.abc import Mapping
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.abstract import _logprob_helper
from pymc.logprob.basic import conditional_logp
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pm_mle.autodiff.expressions import substitute
from pm_mle.autodiff.program import without_compiler
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.model.parameters.coordinates import Coordinates
from pm_mle.model.roles import Roles


def log_densities(
    roles: Roles,
    coordinates: Coordinates,
    starts: Mapping[Any, Array],
    terms: list[Any],
    responses: Mapping[Any, Any] | None = None,
) -> list[Any]:
    """The log density of each of some random variables and Potentials.

    ``responses`` replaces the observed values.
    """
    model = roles.model
    needed = {source.owner for source in ancestors(terms)}
    symbols = {rv: rv.type(name=rv.name) for rv in model.basic_RVs if rv.owner in needed}
    try:
        with without_compiler():
            # PyMC's rewrites have nothing to derive for priors with fixed parameters.
            if all(term in symbols and _stands_alone(term) for term in terms):
                densities = {symbols[rv]: _logprob_helper(rv, symbols[rv]) for rv in terms}
            else:
                densities = conditional_logp(symbols, warn_rvs=False)
    except (NotImplementedError, RuntimeError) as error:
        raise ModelError(f"PyMC cannot derive this model's log density: {error}") from error
    except TypeError as error:
        if "logcdf expects a scalar" not in str(error):
            raise
        raise ModelError(
            f"PyMC has this distribution's tails for one value at a time only ({error}), so it "
            "cannot censor or truncate rows. Use pm.CustomDist, with a logp that sums the "
            "probabilities of the values in the tail."
        ) from None
    # A variable that the likelihood does not use may still shape a graph, as imputed rows do.
    values = {rv: pt.constant(start) for rv, start in starts.items()}
    values |= coordinates.naturals | dict(responses or roles.observations)
    graphs = [densities[symbols[term]] if term in symbols else term for term in terms]
    return substitute(graphs, values | {symbol: values[rv] for rv, symbol in symbols.items()})


def _stands_alone(rv: TensorVariable) -> bool:
    """Whether it has a basic distribution of single numbers, with no random parameter."""
    if not isinstance(op := rv.owner.op, RandomVariable) or any(op.ndims_params):
        return False
    sources = ancestors([op.size_param(rv.owner), *op.dist_params(rv.owner)])
    return not any(isinstance(source.type, RandomType) for source in sources)


def own_log_density(variable: TensorVariable, value: TensorVariable) -> TensorVariable | None:
    """The log density that a distribution states; None if PyMC has to derive it from a graph.

    This spares the rewrites of `log_densities`, which read every constant of the model.
    """
    # A variable with missing values has one density for its observed and imputed parts together.
    if isinstance(variable.owner.op, PartialObservedRV):
        return None
    try:
        with without_compiler():
            return _logprob_helper(variable, value)
    except NotImplementedError:
        return None
