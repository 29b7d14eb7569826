"""Cross-products of a regression's rows with other weights than its own curvature's."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.base import Family, Predictors
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods.predictors import Differentiable, Linear, Shared, is_affine
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Curvature


@dataclass(frozen=True, eq=False)
class _Given(Family):
    """Rows that have only a curvature, which holds a row of numbers for each pair of predictors."""

    curvatures: Array | None = None

    def density(self, predictors: Predictors, order: Order) -> Terms:
        assert self.curvatures is not None
        places = range(len(predictors))
        cross = dict(zip(combinations_with_replacement(places, 2), self.curvatures, strict=True))
        weights = [cross.pop((j, j)) for j in places]
        return Terms(np.zeros(len(self.response)), [np.zeros(1)] * len(places), weights, cross)


def reweighted(
    regression: Regression, point: Array, weights: Callable[[int, int], Array], count: int = 0
) -> Regression:
    """The regression whose curvature is Σ_jm J_jᵀ W_jm J_m, with the Jacobians at a point.

    ``weights(j, m)`` gives W_jm, for the first ``count`` predictors or for all.
    """
    predictors = [_linearised(each, point) for each in regression.predictors[: count or None]]
    pairs = combinations_with_replacement(range(len(predictors)), 2)
    found = [np.broadcast_to(weights(*pair), regression.rows) for pair in pairs]
    curvatures = found[0][None] if len(found) == 1 else np.array(found)
    return Regression(_Given(regression.family.response, curvatures), predictors, regression.size)


def curvature_of(rows: Regression) -> Curvature:
    """The curvature of such a regression, with the digits that standard errors need."""
    origin = np.zeros(rows.size)
    return rows.information(origin, rows.quadratic(origin, refine=False))


def _linearised(predictor: Differentiable, point: Array) -> Differentiable:
    if is_affine(predictor):
        return predictor
    linear = Linear(predictor.jacobian(point), predictor.columns)
    return Shared(linear) if len(linear.design) == 1 else linear
