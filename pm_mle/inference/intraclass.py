"""The adjusted intraclass correlation (Nakagawa, Johnson and Schielzeth, 2017)."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
from pm_mle.inference.latent import marginal_of
from pm_mle.likelihoods.marginal import Affine

# Values of f over which the error of a latent response is summed.
_REACH, _STEP = 60, 0.1


def intraclass_correlation(estimate: Estimate) -> tuple[float, str] | None:
    """The groups' share of the variance that the covariates leave, and the scale that it is on.

    With random slopes, the groups' variance is its mean over the rows. It is None unless the
    effects are independent, add to f alone, and have a residual variance to be set against.
    """
    marginal, point = marginal_of(estimate), estimate.point
    if marginal is None or not isinstance(model := marginal.conditional, Affine):
        return None
    slots, family, problem = model.slots, model.pooled.family, estimate.problem
    unknown = ~np.isfinite(estimate.values[problem.group_scales]).all()
    if not slots.prior.is_standard or estimate.information is None or unknown:
        return None
    weights = np.ones(len(family.response)) if family.weights is None else family.weights
    squares = np.square(model.loadings(point).reshape(slots.index.shape))
    # An effect that each observation has to itself is part of the residual.
    shared = slots.gather(slots.scatter(weights + 0 * squares)).max(axis=1) > 1
    variances = squares @ (weights / weights.sum())
    predictors = [predictor(point) for predictor in model.pooled.predictors]
    with np.errstate(all="ignore"):
        found = _residual(family, predictors, squares.sum(axis=0), weights / weights.sum())
    if found is None or not shared.any() or not 0 < found[0] < np.inf:
        return None
    return float(variances[shared].sum() / (variances.sum() + found[0])), found[1]


def _residual(
    family: Family, predictors: list[Array], spreads: Array, shares: Array
) -> tuple[float, str] | None:
    """The variance of a response given its effects, on the scale of f; and that scale's name."""
    (eta, *others), link = predictors, family.link
    if not family.locations:
        # It came from PyMC's log density, which does not say what f is the mean of.
        return None
    if link is None:
        return float((shares * family.law(predictors).var()).sum()), ""
    if family.predicts_probabilities:
        if not (family.discrete and family.ordered):
            return None
        # As f moves, an outcome's chance traces the distribution function of the latent error.
        # Its variance is π²/3 for the logit, 1 for the probit and π²/6 for the cloglog.
        edges = np.arange(-_REACH, _REACH, _STEP)
        linked = family.linked_means([edges, *(values[:1] for values in others)])[0]
        masses, middles = np.abs(np.diff(link.probability(linked))), edges[1:] - _STEP / 2
        # The last term is Sheppard's correction for the grid.
        return float(masses @ middles**2 - (masses @ middles) ** 2 - _STEP**2 / 12), "latent"
    # The lognormal approximation, log(1 + variance / mean²), at the population's mean.
    law = family.law([np.log((shares * np.exp(eta + spreads / 2)).sum(keepdims=True)), *others])
    return float((shares * np.log1p(law.var() / law.mean() ** 2)).sum()), link.name
