"""A linear mixed model with one grouping, at many points at once.

In the symbols of `cross_products`, group g has c = RΛz + noise, where z is its standardised
effects, and so c has the covariance V = s I + (RΛ)(RΛ)ᵀ. Points and groups are the last two axes.
"""

from typing import NamedTuple

import numpy as np

from pm_mle.autodiff.batches import at_points
from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.cross_products import CrossProducts
from pm_mle.solver import whitenings


class Groups(NamedTuple):
    """The groups at some points."""

    sums: CrossProducts
    # RΛ and s.
    loadings: Array
    noise: Array
    # What multiplies X's columns and y to give the residuals, by point; and c.
    excess: Array
    residuals: Array
    # A triangular T with TᵀVT = I, transposed.
    turns: Array

    @classmethod
    def at(cls, sums: CrossProducts, points: Array, sigmas: Array) -> "Groups":
        function = sums.variances.numbers
        assert isinstance(function, Function)
        numbers = np.hstack([each.reshape(len(points), -1) for each in at_points(function, points)])
        loadings = (sums.variances.mixing @ numbers.T).transpose(1, 2, 0) @ sums.triangles[:, None]
        size, noise = len(loadings), sigmas**2
        own = np.einsum("akpg,bkpg->abpg", loadings, loadings)
        own[range(size), range(size)] += noise[:, None]
        turns = whitenings(own.reshape(size, size, -1).T, np.ones(size, bool))[0].T
        excess = np.c_[sums.origin - points[:, sums.linear.columns], np.ones(len(points))]
        turns = np.ascontiguousarray(turns).reshape(own.shape)
        return cls(sums, loadings, noise, excess, excess @ sums.between, turns)

    def _turned(self, columns: Array) -> Array:
        return np.asarray(np.einsum("abpg,bpg->apg", self.turns, columns))

    def losses(self) -> Array:
        """Σ_g (cᵀV⁻¹c + log det V) / 2 + e / 2s + (n - Gm)/2 log s, by point."""
        sums, excess, noise = self.sums, self.excess, self.noise
        total = np.square(self._turned(self.residuals)).sum(axis=(0, 2))
        total -= 2 * np.log(np.einsum("aapg->apg", self.turns)).sum(axis=(0, 2))
        total += (excess @ sums.within * excess).sum(axis=1) / noise + sums.spare * np.log(noise)
        return np.asarray(total / 2 + sums.shift)

    def effects(self, rng: np.random.Generator) -> Array:
        """A draw of z given the data, by colour, point and group.

        If z₀ and c₀ are drawn from the model, z₀ + (RΛ)ᵀV⁻¹(c - c₀) has that distribution.
        """
        drawn = rng.standard_normal(self.loadings.shape[1:])
        gaps = self.residuals - np.einsum("akpg,kpg->apg", self.loadings, drawn)
        gaps -= np.sqrt(self.noise)[:, None] * rng.standard_normal(gaps.shape)
        solved = np.einsum("abpg,apg->bpg", self.turns, self._turned(gaps))
        return np.asarray(drawn + np.einsum("akpg,apg->kpg", self.loadings, solved))
