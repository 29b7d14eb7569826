"""A proposal with a part for each region of the posterior."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pm_mle.bayes.proposal import Proposal
from pm_mle.bayes.unbounded import Peak
from pm_mle.core.arrays import Array

_MAX_PARTS = 100
# This share of the proposals is spread evenly, so that a part that was underrated is still tried.
_EVEN = 0.15
# A part is reshaped only by this many effective draws for each of its coordinates.
_DRAWS_PER_COORDINATE = 15
_BATCH = 8192


def _floored(shares: Array) -> Array:
    return np.asarray((1 - _EVEN) * shares / shares.sum() + _EVEN / len(shares))


@dataclass(frozen=True)
class Mixture:
    """It acts as a `Proposal` does, with draws that are already in their place."""

    parts: list[Proposal]
    shares: Array

    @classmethod
    def over(cls, laws: list[Peak]) -> "Mixture":
        laws = sorted(laws, key=lambda law: -law.log_mass)[:_MAX_PARTS]
        parts = [Proposal(law.point, law.root, 6.0 + len(law.point)) for law in laws]
        return cls(parts, _floored(special.softmax([law.log_mass for law in laws])))

    def _terms(self, points: Array) -> Array:
        """Each part's share times its density, by part and point."""
        logs = [part.log_density(points) for part in self.parts]
        return np.asarray(np.array(logs) + np.log(self.shares)[:, None])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points, and their log densities."""
        counts = zip(self.parts, rng.multinomial(count, self.shares), strict=True)
        points = rng.permutation(np.vstack([p.place(p.standard(n, rng)) for p, n in counts]))
        batches = np.split(points, range(_BATCH, count, _BATCH))
        return points, np.concatenate([special.logsumexp(self._terms(b), axis=0) for b in batches])

    def place(self, points: Array) -> Array:
        return points

    def improved(self, points: Array, log_target: Array, log_weights: Array) -> "Mixture":
        """One step of weighted EM (Cappé et al., 2008): each part learns from its own draws."""
        memberships = special.log_softmax(self._terms(points), axis=0)
        masses = np.exp(memberships + special.log_softmax(log_weights))
        parts = []
        for part, membership, mass in zip(self.parts, memberships, masses, strict=True):
            own = mass > 1e-3 * mass.mean()
            if mass.sum() ** 2 > _DRAWS_PER_COORDINATE * (1 + points.shape[1]) * (mass @ mass):
                logs = (log_target + membership)[own], (log_weights + membership)[own]
                part = part.improved(part.standardised(points[own]), *logs)
            parts.append(part)
        return Mixture(parts, _floored(masses.sum(axis=1)))
