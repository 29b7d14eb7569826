"""Expectation propagation (Minka, 2001), for effects that do not fall into independent groups.

Like Laplace's method, this puts a parabola q_i in the place of row i's loss ℓ_i(η_i), which makes
the effects normal. But q_i is not the tangent at the mode. It is chosen so that putting ℓ_i back
would change neither the mean nor the variance of η_i. Then

    value = z̄ᵀQz̄/2 + ½ log det H - ½ log det Q - Σ_i log E[exp(q_i - ℓ_i)],

where z̄ and H⁻¹ are the effects' mean and covariance, and each q_i is zero at the mean. The value is
stationary in the parabolas, so its gradient holds them (Seeger, 2005).
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array, map_blocks
from pm_mle.families.terms import Order, Terms
from pm_mle.likelihoods.marginal.conditional import (
    AffineAt,
    AffineRows,
    Conditional,
    Parabolas,
    Weighed,
)
from pm_mle.likelihoods.marginal.integral import Factoriser, Laplace, Mode, NoMode
from pm_mle.likelihoods.marginal.quadrature import rule

_MAX_SWEEPS = 80
# The most that one sweep multiplies a row's precision by, and the least share of a step to take.
_LONGEST, _LEAST_SHARE = 4.0, 0.01
# The mean squared change in the rows' moments, in their own standard deviations, that is none; and
# one that is rounding error once it has stopped falling.
_SETTLED, _ROUNDING = 1e-22, 1e-16
# Below this change the sweeps are nearly linear, and so many of the last are extrapolated.
_LINEAR, _REMEMBERED = 1e-3, 6
# A row whose parabola has less than this share of its predictor's precision keeps its tangent.
_NO_SAY = 1e-9


class _Adjoints(NamedTuple):
    """Stands for `AffineRows` in a `Weighed` sum whose slopes are already known."""

    found: list[Array]

    def adjoints(self, *_: object) -> list[Array]:
        return self.found


def _extrapolated(history: list[tuple[Array, Array]]) -> Array:
    """From some iterates and their scaled steps, the blend with the least step (Anderson, 1965)."""
    ends, steps = (np.reshape(each, (len(history), -1)) for each in zip(*history, strict=True))
    changes = steps[:-1] - steps[-1]
    units = np.sqrt(np.vecdot(changes, changes)).clip(1e-300)
    products = changes @ changes.T / units / units[:, None]
    weights = np.linalg.lstsq(products, changes @ steps[-1] / units, rcond=1e-10)[0] / units
    return np.asarray(ends[-1] - weights @ (ends[:-1] - ends[-1])).reshape(2, -1)


class Propagation(Laplace):
    """``effects``, ``local`` and ``factor`` remain those of Laplace's method."""

    rows: AffineAt
    local: AffineRows

    def __init__(
        self,
        conditional: Conditional,
        factorise: Factoriser,
        point: Array,
        start: Mode | None,
        points: int,
    ) -> None:
        super().__init__(conditional, factorise, point, start)
        self._nodes, log_weights = rule(points, 1)
        self._log_weights = log_weights[:, None] - self._nodes**2 / 2
        self._centres = self.local.predictors[0]
        # By row, q's slope at the mode and its curvature. Their gaps from ℓ's change slowly.
        tangents = np.array([self.local.residual_slopes, self.local.weights])
        gaps = 0 if start is None or start.gaps is None else start.gaps
        self.mode = self.mode._replace(gaps=self._settled(factorise, tangents + gaps) - tangents)

    def _settled(self, factorise: Factoriser, parabolas: Array) -> Array:
        """Match all the rows' moments at once, with shorter steps if that overshoots."""
        previous, share, history = np.inf, 1.0, list[tuple[Array, Array]]()
        last, moves = parabolas, np.zeros(1)
        for _ in range(_MAX_SWEEPS):
            steps = self._mismatches(factorise, parabolas)
            change = np.inf if steps is None else np.vdot(steps, steps) / steps.shape[1]
            if change < _SETTLED or previous < change < _ROUNDING:
                return parabolas
            if steps is None or not change < 4 * max(previous, _LINEAR):
                if (share := share / 2) < _LEAST_SHARE or not moves.any():
                    break
                parabolas, history = last + share * moves, []
                continue
            spreads = np.where(steps.any(axis=0), self._spreads, 1)
            bend = steps[1] / spreads**2
            moves = np.array([steps[0] / spreads - bend * self._shifts, bend])
            share = share / 2 if change > max(previous, _LINEAR) else share
            previous, last, parabolas = change, parabolas, parabolas + share * moves
            history = [*history[-_REMEMBERED:], (parabolas, steps)] if change < _LINEAR else []
            parabolas = _extrapolated(history) if history[1:] else parabolas
        raise NoMode

    def _mismatches(self, factorise: Factoriser, parabolas: Array) -> Array | None:
        """What each row's parabola lacks in slope and in curvature, in its predictor's own SDs."""
        try:
            self._take_normal(factorise, parabolas)
        except np.linalg.LinAlgError:
            return None
        means, squares = self._moments()
        widths = (squares - means**2).clip(1 / _LONGEST)
        acts = np.abs(parabolas[1]) * self._spreads**2 > _NO_SAY
        return np.where(acts, [-means / widths, 1 / widths - 1], 0)

    def _take_normal(self, factorise: Factoriser, parabolas: Array) -> None:
        """The normal law that some parabolas give the effects, and so each row's predictor."""
        slots, at, (slopes, weights) = self._conditional.slots, self.rows, parabolas
        self._own = factorise(Parabolas(at.loadings, weights, weights * at.pairs), self.precision)
        gradient = slots.scatter(slopes * at.loadings) + self.precision.times(self.effects)
        step = -self._own.solve(gradient[:, None])[:, 0]
        self._means, self._shares = self.effects + step, slots.shares(self._own.inverse())
        self._shifts = np.einsum("ki,ki->i", at.loadings, slots.gather(step))
        self._spreads = np.sqrt(2 * np.einsum("pi,pi->i", self._shares, at.pairs).clip(0))
        self._slopes, self._weights = slopes + weights * self._shifts, weights

    def _at_nodes(self, rows: slice, order: Order) -> tuple[Terms, Array, Array]:
        """By node and row, the terms and each node's share of E[exp(q - ℓ)]; and its log."""
        at, nodes, spreads = self.rows, self._nodes, self._spreads[rows]
        eta = nodes * spreads + (self._centres[rows] + self._shifts[rows])
        others = [own if len(own) == 1 else own[rows] for own in at.predictors[1:]]
        terms = at.model.pooled.family.take(rows).terms([eta, *others], order)
        own = self._slopes[rows] * spreads, self._weights[rows] * spreads**2 / 2
        logs = np.hstack([nodes, nodes**2]) @ own + self._log_weights - terms.losses
        logs[np.isnan(logs)] = -np.inf
        logs -= (highest := logs.max(axis=0))
        totals = np.exp(logs, out=logs).sum(axis=0)
        return terms, np.divide(logs, totals, out=logs), np.log(totals) + highest

    def _moments(self) -> Array:
        """With ℓ in the place of q, the first two moments of η, in the normal law's own units."""
        powers = np.hstack([self._nodes, self._nodes**2]).T

        def work(rows: slice) -> Array:
            _, masses, logs = self._at_nodes(rows, Order.VALUE)
            return np.vstack([powers @ masses, logs])

        found = np.hstack(map_blocks(work, len(self._centres), 4 * len(self._nodes)))
        self._logs = float(found[2].sum())
        return found[:2]

    @cached_property
    def value(self) -> float:
        volumes = self._own.log_determinant - self.precision.log_determinant
        return float((self._means @ self.precision.times(self._means) + volumes) / 2 - self._logs)

    @cached_property
    def gradient(self) -> Array:
        slots, found = self._conditional.slots, self._conditional.gradient(self.point, self.parts())
        if slots.prior.is_standard:
            return found
        inverse = self._own.inverse()[slots.link_places]
        return np.asarray(found + self.precision.gradient(self._means / 2, self._means, inverse))

    def parts(self) -> Iterator[Weighed]:
        """Each slope is its mean over η. For f and the loadings, q's mean is the same as ℓ's."""
        on_loadings = self._slopes * self._conditional.slots.gather(self._means)
        on_loadings += self._weights * self.local.paired(self._shares)[1]
        others = self.rows.model.pooled.predictors[1:]
        on_others = np.zeros((len(others), 1))

        def work(rows: slice) -> Array:
            terms, masses, _ = self._at_nodes(rows, Order.SLOPES)
            return np.array([np.sum(masses * s, 0, where=masses > 0) for s in terms.slopes[1:]])

        if any(len(each.columns) for each in others):
            on_others = np.hstack(map_blocks(work, len(self._centres), 4 * len(self._nodes)))
        yield Weighed(_Adjoints([on_loadings, self._slopes, *on_others]), 1.0)
