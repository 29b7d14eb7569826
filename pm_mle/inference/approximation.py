"""An estimate's normal approximation as plain numbers, which is all that Wald inference needs."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.parameters import Parameters
from pm_mle.core.structured import masked, row_squares
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.information import Information
from pm_mle.inference.sigma import SigmaInterval, modelled_sigma
from pm_mle.solver import Box

# A sandwich that misses this share of a variance understates the error by 2.5%. One that sees
# less than the second share has only rounding error to go by.
UNSEEN_SHARE, _NONE_SEEN = 0.05, 1e-12


@dataclass(frozen=True)
class Approximation:
    """Where a name is also one of `Estimate`'s, it has the same meaning."""

    parameters: Parameters
    values: Array
    # See covariance_root.
    root: Array
    support: Box
    own_scales: Array
    sigma: SigmaInterval | None
    df: float
    dispersion: float
    robust: bool
    # These are in the solver's coordinates.
    spread: Array | None
    model_spread: Array | None
    information: Information | None
    unreplicated: Array | None = None
    # Which values are not coefficients, but scales, shapes, probabilities or correlations. A file
    # of format version 1 may lack it.
    auxiliary: Array | None = None
    # The centres of Wald intervals: the values, with σ at the residual standard error.
    centres: Array | None = None
    changes: Array | None = None

    def determines(self, gradients: Array, tolerance: float = 0.0) -> Array:
        if self.information is None:
            return np.ones(len(gradients), dtype=bool)
        return self.information.determines(gradients, tolerance)


# What Wald inference starts from.
type Fitted = Estimate | Approximation


def approximate(fitted: Fitted) -> Approximation:
    if isinstance(fitted, Approximation):
        return fitted
    problem = fitted.problem
    return Approximation(
        problem.parameters,
        fitted.values,
        covariance_root(fitted),
        problem.coordinates.support,
        problem.own_scales,
        modelled_sigma(fitted),
        fitted.df,
        fitted.dispersion,
        fitted.robust,
        fitted.spread,
        fitted.model_spread,
        fitted.information,
        fitted.unreplicated,
        problem.auxiliary,
        problem.coordinates.natural(fitted.unbiased_point) if fitted.robust else None,
        fitted.changes,
    )


def coefficients(fitted: Fitted) -> Array:
    """Which values have a meaningful exponential."""
    if isinstance(fitted, Estimate):
        return ~fitted.problem.auxiliary
    if fitted.auxiliary is not None:
        return ~fitted.auxiliary
    return np.asarray((fitted.own_scales == "") & (fitted.support.lower != -1))


def replicated(fitted: Fitted, gradients: Array) -> Array:
    """Which functions, given as rows of gradients, have a variance that a sandwich can see."""
    if fitted.unreplicated is None:
        return np.ones(len(gradients), dtype=bool)
    unseen, seen, whole = (
        row_squares(gradients @ root)
        for root in (fitted.unreplicated, fitted.spread, fitted.model_spread)
    )
    return np.asarray((unseen <= UNSEEN_SHARE * whole) & (seen >= _NONE_SEEN * whole))


def covariance_root(fitted: Fitted) -> Array:
    """A root of the natural values' covariance, with NaN rows for those that have no error."""
    if isinstance(fitted, Approximation):
        return fitted.root
    if fitted.spread is None:
        return np.full((len(fitted.values), 1), np.nan)
    root = fitted.problem.coordinates.carry(fitted.point, fitted.spread)
    root = root if root.size else np.zeros((len(root), 1))
    known = fitted.has_error
    if fitted.unreplicated is not None:
        known = known & replicated(fitted, fitted.gradients)
    found: Array = masked(root, known)
    return found
