"""Lets the σ of Gaussian rows reach zero, where a series or a field alone explains them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.conditional import Affine
from pm_mle.likelihoods.predictors import Differentiable

# The nugget's share of a step's variance. The slope in σ² has an error of ε over its square.
_NUGGET = 1e-6
# A variance that only a scale on its bound of zero gives.
_NONE = 1e-100
# From this value of σ² / 2f on, the nugget is below rounding error.
_FADED = 50.0


def with_nugget(model: Affine) -> Affine:
    """The same model, with a likelihood that can be computed at σ = 0 if it is finite there.

    It is if each row has an effect to itself, although the rows' losses and the curvature are both
    infinite. The nugget shrinks with that effect's scale, so an exact fit is still unbounded.
    """
    slots, (mean, *others) = model.slots, model.pooled.predictors
    if slots.prior.is_standard or not model.exact or not any(len(p.columns) for p in others):
        return model
    own = np.array([np.bincount(row)[: slots.size].max() == 1 for row in slots.index])
    if not own.any():
        return model
    sigma = _Floored(others[0], model.loadings, _NUGGET * own / slots.index.shape[1])
    return replace(model, pooled=replace(model.pooled, predictors=[mean, sigma]))


@dataclass(frozen=True, eq=False)
class _Floored:
    """The root of σ² + f·exp(-σ² / 2f), where f is the nugget. From σ = 10√f on, that is σ."""

    sigma: Differentiable
    loadings: Differentiable
    # For each colour, f's multiple of the sum of its squared loadings.
    shares: Array

    @cached_property
    def columns(self) -> Array:
        return np.union1d(self.sigma.columns, self.loadings.columns)

    def _at(self, point: Array) -> tuple[Array, Array, Array, Array]:
        """The value, its slopes in σ and in f, and those of f in the loadings."""
        sigma, loadings = self.sigma(point), self.loadings(point)
        halves = (self.shares[:, None] * loadings.reshape(len(self.shares), -1)).ravel()
        nugget = halves @ loadings
        with np.errstate(all="ignore"):
            ratio = np.minimum(sigma**2 / nugget / 2, _FADED)
            left = np.exp(-ratio) * (ratio < _FADED)
            variance = sigma**2 + nugget * left
            root = np.where((sigma >= 0) & (variance > _NONE), np.sqrt(variance), np.nan)
        return root, sigma * (1 - left / 2) / root, left * (1 + ratio) / 2 / root, 2 * halves

    def __call__(self, point: Array) -> Array:
        return self._at(point)[0]

    def jacobian(self, point: Array) -> Array:
        _, on_sigma, on_nugget, slopes = self._at(point)
        found = np.zeros((len(on_sigma), len(point)))
        found[:, self.sigma.columns] = on_sigma[:, None] * self.sigma.jacobian(point)
        found[:, self.loadings.columns] += np.outer(on_nugget, self.loadings.vjp(point, slopes))
        return found[:, self.columns]

    def vjp(self, point: Array, weights: Array) -> Array:
        (_, on_sigma, on_nugget, slopes), found = self._at(point), np.zeros(len(point))
        found[self.sigma.columns] = self.sigma.vjp(point, weights * on_sigma)
        if total := (weights * on_nugget).sum():
            found[self.loadings.columns] += self.loadings.vjp(point, total * slopes)
        return found[self.columns]
