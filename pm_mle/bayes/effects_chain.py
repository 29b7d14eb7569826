"""Carries the effects along a chain whose density has them integrated out only approximately.

Given the parameters θ, let the effects be z = ẑ + δ. Here ẑ is their mode, and δ = H⁻¹u has the
inverse of their curvature H for its covariance, because u = Aᵀ W^½ e + e₀ has H = AᵀWA + I for its
own: A holds the loadings, W the rows' weights, and e and e₀ are standard normal. With q for that
normal law of z, and m for the approximate integral, put

    r = p(y, z | θ) / (q(z | θ) m(θ)).

If (θ, e, e₀) has the density p(θ) m(θ) N(e, e₀) r, then (θ, z) has the exact posterior, whatever
the error of m. A move of θ holds e and e₀, so that the effects follow it and r changes little.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.families.terms import Order
from pm_mle.likelihoods.marginal import Affine, Marginal
from pm_mle.likelihoods.marginal.conditional import AffineRows

# Updates of the effects before a chain starts, and the most after each proposal.
_SETTLING, _MAX_UPDATES = 100, 10


def can_carry(marginal: Marginal) -> bool:
    """Whether the effects are independent, enter linearly, and give no row a negative weight."""
    rows = marginal.conditional
    return (
        isinstance(rows, Affine) and rows.slots.prior.is_standard and rows.pooled.family.log_concave
    )


class _Normal:
    """The law q at one point."""

    def __init__(self, marginal: Marginal, point: Array) -> None:
        found, rows = marginal.integral(point), marginal.conditional
        assert found is not None
        assert isinstance(rows, Affine)
        assert isinstance(found.local, AffineRows)
        self._rows, self._factor, self.mode = rows, found.factor, found.effects
        self._loadings = found.local.loadings
        self._roots = np.sqrt(found.local.weights.clip(0)) * self._loadings
        self._predictors = [predictor(found.point) for predictor in rows.pooled.predictors]
        self._constant = found.value - found.factor.log_determinant / 2

    def shift(self, noise: Array) -> Array:
        """The rows u and δ, from e followed by e₀. Both are linear in those."""
        count = self._roots.shape[1]
        pull = self._rows.slots.scatter(self._roots * noise[:count]) + noise[count:]
        return np.array([pull, self._factor.solve(pull[:, None])[:, 0]])

    def log_ratio(self, shift: Array) -> float:
        """The log of r, in which δᵀHδ is uᵀδ."""
        effects, (mean, *others) = self.mode + shift[1], self._predictors
        eta = mean + (self._loadings * self._rows.slots.gather(effects)).sum(axis=0)
        with np.errstate(all="ignore"):
            loss = self._rows.pooled.family.terms([eta, *others], Order.VALUE).losses.sum()
        return float(self._constant - loss + (shift[0] @ shift[1] - effects @ effects) / 2)


class _State(NamedTuple):
    law: _Normal
    noise: Array
    shift: Array
    log_ratio: float


class EffectsChain:
    """The effects of one chain. ``kept`` gains them at every ``thinning``-th proposal."""

    def __init__(
        self,
        marginal: Marginal,
        start: Array,
        points: Array,
        thinning: int,
        rng: np.random.Generator,
    ) -> None:
        self._marginal, self._points, self._thinning, self._rng = marginal, points, thinning, rng
        slots = marginal.conditional.slots
        self._state = self._at(start, np.zeros(slots.index.shape[1] + slots.size))
        self.kept: list[Array] = []
        # The more r varies, the smaller the angles. So many updates leave a correlation of 1/e.
        renewed = 1 - np.mean([self._update() for _ in range(_SETTLING)][_SETTLING // 2 :])
        self._updates = min(ceil(1 / renewed), _MAX_UPDATES)

    def _at(self, point: Array, noise: Array) -> _State:
        shift = (law := _Normal(self._marginal, point)).shift(noise)
        return _State(law, noise, shift, law.log_ratio(shift))

    def __call__(self, index: int, passed: bool) -> bool:
        """Whether a proposal is accepted: it has to have ``passed`` by p(θ) m(θ), and then by r.

        Two such stages leave the product invariant (Christen and Fox, 2005).
        """
        if passed := passed and self._marginal.integral(self._points[index]) is not None:
            trial = self._at(self._points[index], self._state.noise)
            if passed := trial.log_ratio + self._rng.standard_exponential() > self._state.log_ratio:
                self._state = trial
        for _ in range(self._updates):
            self._update()
        if index % self._thinning == 0:
            self.kept.append(self._state.law.mode + self._state.shift[1])
        return passed

    def _update(self) -> float:
        """Elliptical slice sampling (Murray et al., 2010). Returns the share of old noise."""
        (law, noise, shift, log_ratio), rng = self._state, self._rng
        other = law.shift(fresh := rng.standard_normal(len(noise)))
        level = log_ratio - rng.standard_exponential()
        angle = rng.uniform(0, 2 * np.pi)
        low, high = angle - 2 * np.pi, angle
        while True:
            cos, sin = np.cos(angle), np.sin(angle)
            if (reached := law.log_ratio(moved := cos * shift + sin * other)) >= level:
                self._state = _State(law, cos * noise + sin * fresh, moved, reached)
                return float(cos)
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = rng.uniform(low, high)
