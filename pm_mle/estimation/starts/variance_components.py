"""Starts for a linear mixed model, by Fisher scoring in its variances Ψ and s themselves.

One step is Rao's (1971) MINQUE. It is consistent from any start, and for balanced data it is the
maximum itself. In scales and correlations, the same distance takes several steps.

Every maximum is a fixed point of that step. There are several if the slopes within and between the
groups disagree, or if a few groups hold most of the information. Steps from no effects, from
moderate ones and from huge ones then end far apart.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.cross_products import CrossProducts
from pm_mle.likelihoods.marginal.expansion import Expansion
from pm_mle.likelihoods.marginal.variances import Entries, Variances, VariancesAt, lower_triangle
from pm_mle.solver import Box

_MAX_STEPS = 8
# A gap in the logs of the variances and in the correlations that no fit would notice.
_REACHED = 1e-9
# Ψ counts as nothing and as huge at these multiples of the noise in the best known group's effects,
# and in one row.
_NOTHING, _HUGE = 1e-2, 1e6
# Within this factor in every direction, two variances weigh the groups alike.
_ALIKE = 2.0
# The wider search takes so many steps from so many variances, or fewer if there are many groups,
# and proposes the best few that differ.
_ROUNDS, _MEMBERS, _MEMBER_CELLS, _PROPOSED = 6, 40, 100_000, 3


class _Members(NamedTuple):
    """Some coefficients, Ψ and s, along a first axis."""

    coefficients: Array
    spreads: Array
    noises: Array


@dataclass(frozen=True)
class Scoring:
    """For a model whose one grouping may have any covariance, from a point inside its box."""

    sums: CrossProducts
    basis: Array | None
    box: Box
    point: Array

    @classmethod
    def of(cls, marginal: Marginal, box: Box, point: Array) -> "Scoring | None":
        if (sums := marginal.sums) is None or not box.inside(point).all():
            return None
        size, colours, _ = sums.variances.mixing.shape
        count = size * (size + 1) // 2 + (sums.variances.sigma is not None)
        fits = size == colours and len(sums.variances.columns) == count
        if not (fits and count + len(sums.total) == len(point)):
            return None
        return cls(sums, marginal.integrated, box, point)

    def from_point(self) -> Array | None:
        """The step from the point's own variances, if it leads to some that the model can have."""
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            here = self.sums.variances.at(self.point[None])
            return self._placed(self._step(here.root, here.noise)[0], 0)
        return None

    def agreed(self) -> Array | None:
        """The step from effects as large as the noise, if those from the extremes end near it."""
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            roots = np.sqrt([1, _NOTHING * self._least, _HUGE])[:, None, None] * self._unit
            found, _ = self._step(roots * np.sqrt(self._noise), np.full(3, self._noise))
            return self._placed(found, 0) if self._alike(found, 0).all() else None
        return None

    def rivals(self) -> list[Array]:
        """Points near the highest maxima that steps from all sorts of variances lead to."""
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            roots = self._scattered()
            noises = np.full(len(roots), self._noise)
            lowest, best = np.full(len(roots), np.inf), None
            for _ in range(_ROUNDS):
                moved, values = self._step(roots, noises)
                here = _Members(moved.coefficients, roots @ roots.mT, noises)
                best, better = best or here, values < lowest
                for kept, own in zip(best, here, strict=True):
                    kept[better] = own[better]
                lowest = np.minimum(lowest, values)
                noises = np.fmax(moved.noises, self._noise / 2)
                roots = self._positive_roots(moved.spreads, noises)
            assert best is not None
            points, left = list[Array](), np.isfinite(lowest)
            while left.any() and len(points) < _PROPOSED:
                place = int(np.argmin(np.where(left, lowest, np.inf)))
                left &= ~self._alike(best, place) & (np.arange(len(left)) != place)
                points += [] if (point := self._placed(best, place)) is None else [point]
            return points
        return []

    @property
    def _noise(self) -> float:
        return 1.0 if self.sums.variances.sigma is None else float(self.sums.noises[0])

    @cached_property
    def _unit(self) -> Array:
        """A root of the Ψ/s at which each effect moves an average row as much as the noise does."""
        triangles = self.sums.triangles
        squares = (triangles @ triangles.mT).sum(axis=0) / len(self.sums.bases.groups)
        return np.linalg.inv(np.linalg.cholesky(squares)).T

    @cached_property
    def _least(self) -> float:
        """In that unit, the noise in the effects of the group that has the most information."""
        turned = self._unit.T @ self.sums.triangles
        return float(1 / np.einsum("abg,abg->g", turned, turned).max())

    def _whitened(self, spreads: Array, noises: Array) -> Array:
        """Ψ/s in that unit."""
        inverse = np.linalg.inv(self._unit)
        return np.asarray(inverse @ spreads @ inverse.T / noises[:, None, None])

    def _alike(self, members: _Members, place: int) -> Array:
        """Which members weigh even the best known group as one of them does."""
        totals = self._whitened(*members[1:]) + self._least * np.eye(len(self._unit))
        turn = np.linalg.inv(np.linalg.cholesky(totals[place]))
        ratios = np.linalg.eigvalsh(turn @ totals @ turn.T)
        return np.asarray((ratios[:, 0] > 1 / _ALIKE) & (ratios[:, -1] < _ALIKE))

    def _scattered(self) -> Array:
        """Roots of Ψ: a ladder from nothing to huge, and then others of every shape."""
        size, groups = self.sums.triangles.shape[1:]
        count = int(np.clip(_MEMBER_CELLS // groups, 3, _MEMBERS))
        rungs, rng = count if size == 1 else max(count // 3, 3), np.random.default_rng(0)
        low, high = np.log([_NOTHING * self._least, _HUGE]) / 2
        logs = rng.uniform(low, high, (count, 1, size))
        logs[:rungs] = np.linspace(low, high, rungs)[:, None, None]
        turns = np.linalg.qr(rng.standard_normal((count, size, size)))[0]
        return np.asarray(self._unit @ turns * np.exp(logs) * np.sqrt(self._noise))

    def _positive_roots(self, spreads: Array, noises: Array) -> Array:
        """Roots of some Ψ, with next to nothing in any direction in which they are negative."""
        values, vectors = np.linalg.eigh(np.nan_to_num(self._whitened(spreads, noises)))
        # A correlation that rounds to ±1 would lie on its bound.
        floors = np.maximum(_NOTHING * self._least, 1e-8 * values[:, -1:])
        sizes = np.sqrt(np.maximum(values, floors) * noises[:, None])
        return np.asarray(self._unit @ vectors * sizes[:, None])

    def _step(self, roots: Array, noises: Array) -> tuple[_Members, Array]:
        """Where a step from each of some variances ends, and the values where they began."""
        entries = Entries(roots, noises, has_sigma=self.sums.variances.sigma is not None)
        found = Expansion(self.sums, self.point[None], self.basis, entries)
        return _Members(found.coefficients, *entries.after(found.scoring_steps())), found.values

    def _placed(self, members: _Members, place: int) -> Array | None:
        coefficients, spread, noise = (each[place] for each in members)
        point, variances = self.point.copy(), self.sums.variances
        point[self.sums.linear.columns] = coefficients
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(spread)
            here = variances.at(self.point[None])
            return _with_variances(variances, here, self.box, point, spread, noise)
        return None


def _with_variances(
    variances: Variances, here: VariancesAt, box: Box, point: Array, spread: Array, noise: float
) -> Array | None:
    """The point whose Ψ and s are these, by Newton's method from ``here``.

    It solves for the logs of the variances and for the correlations, in the logs of any scales. The
    usual model is linear in those.
    """
    own, lower = variances.columns, box.lower[variances.columns]
    scales = np.isfinite(lower) & np.isinf(box.upper[own])
    rows, columns = lower_triangle(len(spread), -1)

    def described(spread: Array, noise: float) -> tuple[Array, Array]:
        diagonal = spread.diagonal()
        norms = np.sqrt(diagonal[rows] * diagonal[columns])
        return np.concatenate([spread[rows, columns] / norms, np.log([*diagonal, noise])]), norms

    wanted = described(spread, noise)[0]
    for _ in range(_MAX_STEPS):
        spread = here.root[0] @ here.root[0].T
        reached, norms = described(spread, here.noise[0])
        if np.abs(gaps := wanted - reached).max() < _REACHED:
            return point
        of_spread, of_noise = (each[:, 0] for each in here.slopes)
        of_logs = np.einsum("jaa->ja", of_spread) / spread.diagonal()
        shares = reached[: len(rows)] * (of_logs[:, rows] + of_logs[:, columns]) / 2
        of_correlations = of_spread[:, rows, columns] / norms - shares
        slopes = np.column_stack([of_correlations, of_logs, of_noise / here.noise])[:, : len(own)]
        sizes = np.where(scales, point[own] - lower, 1)
        step = np.linalg.solve(slopes.T * sizes, gaps[: len(own)])
        point[own] += np.where(scales, sizes * np.expm1(step), step)
        if not box.inside(point).all():
            break
        here = variances.at(point[None])
    return None
