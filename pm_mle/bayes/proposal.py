"""A heavy-tailed proposal distribution, and how it learns from weighted draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import special

from pm_mle.core.arrays import Array

# A share of proposals comes from a far wider law. It bounds the weights (Hesterberg, 1995), and
# looks where the mode's curvature would not.
_WIDE_SHARE, _WIDE_DF, _WIDE_SCALE = 0.04, 2.0, 1.5
_DFS = (3.0, 5.0, 10.0, 20.0, 50.0, 300.0)
_SCALES = (0.8, 0.9, 1.0, 1.1, 1.25)


def _log_t(squares: Array, size: int, df: float, scale: float = 1.0) -> Array:
    """The log density of a spherical Student t, at some squared distances from its centre."""
    constant = special.gammaln((df + size) / 2) - special.gammaln(df / 2)
    constant -= size / 2 * np.log(df * np.pi * scale**2)
    return np.asarray(constant - (df + size) / 2 * np.log1p(squares / (df * scale**2)))


@dataclass(frozen=True)
class Proposal:
    """``centre + root @ z``, where z is a mixture of two spherical Student t laws."""

    centre: Array
    root: Array
    df: float = _DFS[-1]

    def _log_density(self, squares: Array, scale: float = 1.0) -> Array:
        size = len(self.centre)
        return np.asarray(
            np.logaddexp(
                np.log1p(-_WIDE_SHARE) + _log_t(squares, size, self.df, scale),
                np.log(_WIDE_SHARE) + _log_t(squares, size, _WIDE_DF, _WIDE_SCALE * scale),
            )
        )

    def standard(self, count: int, rng: np.random.Generator) -> Array:
        """Values of z."""
        wide = rng.random(count) < _WIDE_SHARE
        df = np.where(wide, _WIDE_DF, self.df)
        stretch = np.where(wide, _WIDE_SCALE, 1) * np.sqrt(df / rng.chisquare(df))
        return np.asarray(rng.standard_normal((count, len(self.centre))) * stretch[:, None])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Values of z, and the log densities of the points that they give."""
        standard = self.standard(count, rng)
        return standard, self._log_density(np.vecdot(standard, standard)) - self._log_volume

    @cached_property
    def _log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    def standardised(self, points: Array) -> Array:
        """The inverse of `place`."""
        return np.asarray((points - self.centre) @ np.linalg.inv(self.root).T)

    def log_density(self, points: Array) -> Array:
        standard = self.standardised(points)
        return self._log_density(np.einsum("ij,ij->i", standard, standard)) - self._log_volume

    def place(self, standard: Array) -> Array:
        return np.asarray(self.centre + standard @ self.root.T)

    def heavier(self) -> "Proposal":
        """A wider proposal, by as much as its number of dimensions lets it be accepted still."""
        size = len(self.centre)
        return Proposal(self.centre, self.root * (1 + 0.2 / size**0.5), min(self.df, 2.0 + size))

    def improved(self, standard: Array, log_target: Array, log_weights: Array) -> "Proposal":
        """A proposal nearer to the target, from draws of this one."""
        size = len(self.centre)
        weights = special.softmax(log_weights)
        # One huge weight would otherwise decide everything (Ionides, 2008).
        weights = np.minimum(weights, len(weights) ** -0.5)
        weights /= weights.sum()
        noise = weights @ weights
        shift = weights @ standard
        scatter = (standard - shift).T * weights @ (standard - shift)
        level = np.trace(scatter) / size
        excess = scatter / level - np.eye(size)
        # In many dimensions, most of a moment's departure is sampling error.
        shift *= max(1 - size * noise * level / (shift @ shift), 0)
        excess *= max(1 - size * (size + 1) * noise / max(np.square(excess).sum(), 1e-300), 0.0)
        factor = np.linalg.cholesky(level * (0.99 * excess + np.eye(size)))
        squares = np.square(np.linalg.solve(factor, (standard - shift).T)).sum(axis=0)
        kept = weights > 0
        squares, log_masses = squares[kept], np.log(weights[kept]) + log_target[kept]

        def roughness(df: float, scale: float) -> float:
            """The log of the weights' second moment under another proposal, up to a constant."""
            logs = log_masses - replace(self, df=df)._log_density(squares, scale)
            return float(logs.max() + np.log(np.exp(logs - logs.max()).sum()))

        options = [(df, scale * np.sqrt(1 - 2 / (df + 2))) for df, scale in product(_DFS, _SCALES)]
        df, scale = min(options, key=lambda option: roughness(*option))
        return Proposal(self.place(shift), scale * self.root @ factor, df)
