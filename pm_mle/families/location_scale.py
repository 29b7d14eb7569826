"""Families in which a standardised response z has one fixed distribution."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.links import Link, Loss
from pm_mle.families.terms import Order, Terms


class Standardised(NamedTuple):
    """The standardised response z, and its derivatives in f and in the auxiliary parameter s."""

    z: Array
    by_location: Array
    by_auxiliary: Array
    # ∂²z/∂f∂s and ∂²z/∂s². It is linear in f.
    by_both: Array
    by_auxiliary_twice: Array | float

    def chained(self, loss: Loss, order: Order) -> Terms:
        """The terms of a loss g(z), given g, g′ and g″."""
        value, slope, curvature = loss
        if order is Order.VALUE:
            return Terms(value)
        slopes = [slope * self.by_location, slope * self.by_auxiliary]
        if order is Order.SLOPES:
            return Terms(value, slopes)
        along = curvature * self.by_auxiliary
        weights = [
            curvature * self.by_location**2,
            along * self.by_auxiliary + slope * self.by_auxiliary_twice,
        ]
        return Terms(
            value, slopes, weights, {(0, 1): along * self.by_location + slope * self.by_both}
        )


def by_scale(values: Array, location: Array, scale: Array) -> Standardised:
    """For z = (y - f) / σ."""
    inverse = 1 / scale
    z = (values - location) * inverse
    return Standardised(z, -inverse, -z * inverse, inverse**2, 2 * z * inverse**2)


def with_log(terms: Terms, value: Array, sign: float) -> Terms:
    """The terms of a loss that gains ± the log of the second predictor."""
    slopes, weights = list(terms.slopes), list(terms.weights)
    if slopes:
        slopes[1] = slopes[1] + sign / value
    if weights:
        weights[1] = terms.curvature(1, 1) - sign / value**2
    return Terms(terms.losses + sign * np.log(value), slopes, weights, terms.cross)


@dataclass(frozen=True, eq=False)
class LocationScale(Family):
    """Its tails are those of a binary link, and so are exact however far out they lie."""

    # The link whose probability is the distribution function of z.
    standard: ClassVar[Link]

    def standardised(self, predictors: Predictors) -> Standardised:
        raise NotImplementedError

    def tail(self, predictors: Predictors, order: Order, *, upper: bool) -> Terms:
        found = self.standardised(predictors)
        side = self.standard.failure if upper else self.standard.success
        return found.chained(side(found.z), order)

    def scales(self, predictors: Predictors) -> list[Array]:
        return [predictors[1], predictors[1]]
