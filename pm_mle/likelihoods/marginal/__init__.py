"""A likelihood with standard normal effects integrated out."""

from pm_mle.likelihoods.marginal.conditional import Affine, Curved
from pm_mle.likelihoods.marginal.objective import Marginal
from pm_mle.likelihoods.marginal.slots import Slots

__all__ = ["Affine", "Curved", "Marginal", "Slots"]
