"""A family's rows, for effects that enter several predictors or enter one in a curved way."""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.base import Family
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods.marginal.conditional import Joint


@dataclass(frozen=True)
class FamilyRows:
    """Implements `Joint`: each row's loss ℓ, and for each colour c its slope Σ_j s_j L_cj.

    s_j is the loss's slope in the predictor η_j, and L_cj that of η_j in the row's effect of that
    colour.
    """

    family: Family
    # Of a point followed by the effects: the η_j, and then the L_cj colour by colour.
    inner: Joint
    count: int

    @property
    def columns(self) -> Array:
        return self.inner.columns

    def given(self, response: Array) -> "FamilyRows":
        return replace(self, family=replace(self.family, response=response.ravel()))

    def _split(self, values: Array) -> tuple[Array, Array]:
        stacked = values.reshape(-1, self.count, len(self.family.response))
        return stacked[0], stacked[1:]

    def _terms(self, point: Array, order: Order) -> tuple[Terms, Array, Array]:
        predictors, loadings = self._split(self.inner(point))
        terms = self.family.terms(list(predictors), order)
        return terms, np.array(np.broadcast_arrays(*terms.slopes)), loadings

    def _curved(self, terms: Terms, changes: Array) -> Array:
        """Σ_m W_jm δ_m, for each j."""
        places = range(self.count)
        return np.array([sum(terms.curvature(j, m) * changes[m] for m in places) for j in places])

    def __call__(self, point: Array) -> Array:
        terms, slopes, loadings = self._terms(point, Order.SLOPES)
        return np.concatenate([terms.losses, (loadings * slopes).sum(axis=1).ravel()])

    def jacobian(self, point: Array, directions: Array | None = None) -> Array:
        (terms, slopes, loadings), columns = self._terms(point, Order.OBSERVED), []
        for changes, of_loadings in map(self._split, self.inner.jacobian(point, directions).T):
            of_slopes = loadings * self._curved(terms, changes) + of_loadings * slopes
            columns.append(np.r_[(slopes * changes).sum(axis=0), of_slopes.sum(axis=1).ravel()])
        return np.transpose(columns)

    def vjp(self, point: Array, weights: Array) -> Array:
        terms, slopes, loadings = self._terms(point, Order.OBSERVED)
        on_loss, *rest = weights.reshape(-1, len(self.family.response))
        on_slopes = np.array(rest)[:, None]
        on_predictors = on_loss * slopes + self._curved(terms, (on_slopes * loadings).sum(axis=0))
        return self.inner.vjp(point, np.r_[on_predictors.ravel(), (on_slopes * slopes).ravel()])
