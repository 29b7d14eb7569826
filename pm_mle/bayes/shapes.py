"""What the graph proves about the shape of a posterior, which spares a search of it."""

import re

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp

from pm_mle.bayes.density import linear_squares
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.penalties import Penalised
from pm_mle.model.parameters.flat_prior import FLAT_TAG
from pm_mle.model.problem import Problem

_MAY_HAVE_PEAKS = re.compile("Mixture|Custom|Interpolated")
_LOG_CONCAVE = re.compile(
    "(Flat|HalfFlat|FlatPrior|Uniform|Normal|HalfNormal|TruncatedNormal|MvNormal|ZeroSumNormal"
    "|Exponential|Laplace|Logistic)RV"
)
# Their densities are bounded, and about highest at the model's start.
_HEAVY_TAILED = re.compile("(Half)?(Cauchy|StudentT)RV")
# In units of log density.
_CONFLICT = 2.0


def _laws(rv: Variable) -> list[type]:
    """The distributions in a variable's prior. A builder's vector has one for each element."""
    parts = ancestors(rv.owner.op.inner_outputs) if hasattr(rv.tag, FLAT_TAG) else [rv]
    return [type(p.owner.op) for p in parts if p.owner and isinstance(p.owner.op, RNGConsumerOp)]


def priors_have_one_peak(problem: Problem) -> bool:
    """False for a mixture, and for any prior that the user wrote as a density."""
    roles = problem.roles
    names = [base.__name__ for rv in roles.parameters for law in _laws(rv) for base in law.__mro__]
    return not (roles.prior_potentials or any(map(_MAY_HAVE_PEAKS.search, names)))


def has_one_region(mode: Estimate) -> bool:
    """Whether the density is known to fall steadily on every side of this mode.

    So it does if it is log-concave. With heavy-tailed priors, or a linear Gaussian model's unknown
    σ, there can be a second mode, but only where the priors conflict with the data.
    """
    problem = mode.problem
    observations, roles, coordinates = problem.observations, problem.roles, problem.coordinates
    regression, scale = observations.regression, observations.one_scale
    if regression is None or not (mode.optimum.regular and coordinates.direct):
        return False
    if not priors_have_one_peak(problem) or any(map(roles.parents, roles.parameters)):
        return False
    others = list(roles.parameters)
    if scale is not None and linear_squares(observations) is not None:
        # The likelihood vanishes at both ends of a true scale, so its prior does not matter.
        if problem.own_scales[coordinates.positions[scale.coordinate]] != "log":
            return False
        del others[coordinates.owners[scale.coordinate]]
    elif not regression.convex:
        return False
    rest = [law.__name__ for rv in others for law in _laws(rv)]
    rest = [name for name in rest if not _LOG_CONCAVE.fullmatch(name)]
    if not all(map(_HEAVY_TAILED.fullmatch, rest)):
        return False
    return not ((rest or scale) and _in_conflict(mode))


def _in_conflict(mode: Estimate) -> bool:
    """Whether the prior or the one-peaked likelihood is far higher elsewhere than at the mode."""
    if not isinstance(objective := mode.target.objective, Penalised):
        return False
    prior, local = objective.penalty, objective.base.quadratic(mode.point)
    whitening = local.curvature.spectrum(mode.target.box.inside(mode.point)).whitening
    gains = (
        prior.value(mode.point) - prior.value(mode.target.start),
        np.square(local.gradient @ whitening).sum() / 2,
    )
    return bool(max(gains) > _CONFLICT + len(mode.point) / 2)


def is_linear(problem: Problem) -> bool:
    """Whether f is linear, and the likelihood log-concave in it."""
    regression = problem.observations.regression
    return regression is not None and regression.family.log_concave and regression.has_linear_f


def may_have_several_modes(mode: Estimate) -> bool:
    """Whether other starts are worth their cost: a linear predictor needs a reason for them."""
    problem = mode.problem
    if problem.hierarchy is not None:
        return False
    if not is_linear(problem):
        return True
    return mode.optimum.regular and (not priors_have_one_peak(problem) or _in_conflict(mode))
