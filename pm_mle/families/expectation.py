"""What predictions know of a distribution that has no family: its mean, from PyMC's graph."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.moments.means import mean
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor import TensorVariable

from pm_mle.autodiff.expressions import distribution, literal
from pm_mle.autodiff.program import without_compiler
from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.catalogue import FROM_ZERO
from pm_mle.families.links import Link


@dataclass(frozen=True, eq=False)
class Expectation(Family):
    """Its one predictor is the mean itself. The link only keeps intervals within the support."""

    link: Link | None = None

    def linked_means(self, predictors: Predictors) -> list[Array]:
        return [predictors[0] if self.link is None else self.link.inverse(predictors[0])]

    def linked_locations(self, predictors: Predictors) -> list[Array]:
        return self.linked_means(predictors)

    def scales(self, predictors: Predictors) -> list[Array]:
        (mean,) = predictors
        return [np.ones(1) if self.link is None else self.link.slope(self.link.inverse(mean))]


def mean_of(variable: TensorVariable) -> TensorVariable:
    """PyMC's formula for a mean, or ours for a hurdle or a truncation, which it lacks."""
    op, parameters = distribution(variable)
    if isinstance(op, _HurdleRV):
        weights, _, beyond = parameters
        return weights[..., 1] * mean_of(beyond)
    if isinstance(op, TruncatedNormalRV):
        # μ + σ²·(p(lower) - p(upper)), where p is the truncated density itself.
        mu, sigma, *ends = parameters
        lower, upper = (
            pt.switch(pt.isinf(end), 0, _density(variable, pt.switch(pt.isinf(end), other, end)))
            for end, other in zip(ends, ends[::-1], strict=True)
        )
        return mu + sigma**2 * (lower - upper)
    if isinstance(op, TruncatedRV):
        *inputs, lower, upper = variable.owner.inputs
        base = op.base_rv_op.make_node(*inputs).default_output()
        if base.owner.op.name in FROM_ZERO and (literal(lower), literal(upper)) == (1, np.inf):
            # Leaving out the zeros takes nothing from the sum of k·p(k).
            with without_compiler():
                return mean(base) / -pt.expm1(pm.logp(base, 0, warn_rvs=False))
    return mean(variable)


def _density(variable: TensorVariable, value: TensorVariable) -> TensorVariable:
    with without_compiler():
        return pt.exp(pm.logp(variable, value, warn_rvs=False))


def uncensored(variable: TensorVariable) -> TensorVariable:
    op, parameters = distribution(variable)
    return parameters[0] if isinstance(op, CensoredRV) else variable


def censoring_limits(variable: TensorVariable) -> list[TensorVariable]:
    """The lower and the upper limit of a censored variable; none for any other."""
    op, parameters = distribution(variable)
    return parameters[1:] if isinstance(op, CensoredRV) else []
