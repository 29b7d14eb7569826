"""A regression's separation, as constraints on the directions of its coordinates.

Each of a family's forms is linear in the coordinates. For each row that it matters to, it gives a
vector a and a side s. A direction d separates if s·aᵀd ≥ 0 for all of them, with aᵀd = 0 where s
is 0, and if some s·aᵀd > 0.
"""

from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.limits import require_dense
from pm_mle.likelihoods.gram import reweighted
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Curvature


class Constraints(NamedTuple):
    """The vectors (rows) and their sides, form by form."""

    vectors: Array
    sides: Array
    # By form and row, those that are among them.
    relevant: Array

    def by_row(self, moved: Array) -> Array:
        """By form and row, the side of each constraint that is moved, and 0 for the others."""
        sides = np.zeros(self.relevant.shape)
        sides[self.relevant] = self.sides * moved
        return sides


def constraints(
    regression: Regression, columns: Array, directions: Array | None = None
) -> Constraints:
    """The constraints on some coordinates, or on the amounts of some directions in them."""
    family, point = regression.family, np.zeros(regression.size)
    sides, own = family.sides(), regression.predictors[: family.locations]
    relevant = ~np.isnan(sides)
    if len(own) == 1 and directions is None and np.array_equal(own[0].columns, columns):
        design = np.asarray(own[0].jacobian(point))
        return Constraints(
            design if relevant.all() else design[relevant[0]], sides[relevant], relevant
        )
    directions = np.eye(len(columns)) if directions is None else directions
    require_dense(int(relevant.sum()), directions.shape[1])
    vectors, first = np.zeros((relevant.sum(), directions.shape[1]), order="F"), 0
    for form, rows in zip(family.forms, map(np.flatnonzero, relevant), strict=True):
        for weight, predictor in zip(form, own, strict=True):
            if weight and len(predictor.columns) and len(rows):
                design = predictor.jacobian(point)
                along = weight * directions[np.searchsorted(columns, predictor.columns)]
                whole = len(design) == 1 or len(rows) == len(design)
                vectors[first : first + len(rows)] += (design if whole else design[rows]) @ along
        first += len(rows)
    return Constraints(vectors, sides[relevant], relevant)


def gram(regression: Regression, chosen: Array) -> Curvature:
    """Σ aaᵀ over some constraints, chosen by form and row, without forming their vectors."""
    family, origin = regression.family, np.zeros(regression.size)
    forms = family.forms

    def weights(j: int, m: int) -> Array:
        return np.asarray((forms[:, j] * forms[:, m]) @ chosen)

    return reweighted(regression, origin, weights, family.locations).quadratic(origin).curvature
