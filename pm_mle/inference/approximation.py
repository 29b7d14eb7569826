"""An estimate's normal approximation as plain numbers, which is all that Wald inference needs."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.parameters import Parameters
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.information import Information
from pm_mle.inference.sigma import SigmaInterval, modelled_sigma
from pm_mle.solver import Box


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
    )


def covariance_root(fitted: Fitted) -> Array:
    """A root of the natural values' covariance, with NaN rows for those that have no error."""
    if isinstance(fitted, Approximation):
        return fitted.root
    if fitted.spread is None:
        return np.full((len(fitted.values), 1), np.nan)
    root = fitted.problem.coordinates.carry(fitted.point, fitted.spread)
    root = root if root.size else np.zeros((len(root), 1))
    return np.where(fitted.has_error[:, None], root, np.nan)
