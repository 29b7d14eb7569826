"""Starting values for the scales of random effects, in the data's own units."""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.families import Squares
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.likelihoods.marginal.conditional import AffineRows
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import minimize

# A scale that starts at zero has no slope, so groups are taken to add this much to chance.
_LEAST_EXCESS = 0.3


def with_group_scales(target: Target, point: Array) -> Array:
    """From the fit without groups, a point whose scales match the scatter of the groups' means."""
    marginal, hierarchy = target.problem.observations.likelihood, target.problem.hierarchy
    assert isinstance(marginal, Marginal)
    assert hierarchy is not None
    if not isinstance(model := marginal.conditional, Affine):
        return point
    slots, box = model.slots, target.box
    local = model.at(point)(np.zeros(slots.size))
    scores = slots.scatter(local.slopes)
    informations = slots.scatter(local.weights * local.loadings**2)
    seen = informations > 0
    squares, counts, total = (
        np.bincount(slots.colours[seen], values[seen], len(slots.index))
        for values in (scores**2 / informations, np.ones(slots.size), informations)
    )
    sizes = _LogSizes(model.loadings, len(slots.index))
    goal = sizes(point) + np.log(np.maximum(squares - counts, _LEAST_EXCESS * counts) / total) / 2
    # Correlations stay as they are, unless the scales have no bounds to tell them by.
    scales = hierarchy.spreading & np.isfinite(box.lower) & np.isinf(box.upper)
    held = ~(scales if scales.any() else hierarchy.spreading)
    match = Regression(Squares(goal, None), [sizes], len(point))
    point = minimize(match, point, box.pin(held, point), 40, tolerance=1.0).point
    scale, found = hierarchy.pooled.one_scale, marginal.integral(point)
    if scale is None or found is None or not isinstance(found.local, AffineRows):
        return point
    local = found.local
    rows = len(local.losses)
    left = (local.residual_slopes**2 / local.weights).sum() / max(rows - slots.size, rows / 2)
    return with_factor(scale, box, point, scale.factor(point) * np.sqrt(left))


@dataclass(frozen=True)
class _LogSizes:
    """The log of the root mean square of each of a function's equal parts."""

    function: Differentiable
    count: int

    @property
    def columns(self) -> Array:
        return self.function.columns

    def __call__(self, point: Array) -> Array:
        squares = np.square(self.function(point)).reshape(self.count, -1)
        return np.asarray(np.log(squares.mean(axis=1)) / 2)

    def jacobian(self, point: Array) -> Array:
        values = self.function(point).reshape(self.count, -1)
        slopes = self.function.jacobian(point).reshape(*values.shape, -1)
        shares = values / np.square(values).sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("ki,kic->kc", shares, slopes))

    def pullback(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.jacobian(point))
