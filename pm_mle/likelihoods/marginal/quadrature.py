"""Adaptive Gauss-Hermite quadrature over each group's effects (Liu and Pierce, 1994).

Group g has the nodes u_gk = û_g + R_g x_k, where û is the mode of Laplace's method, and RRᵀ is the
inverse of the group's curvature there. Given any other effects v, minus the log of the integral is

    A(v) = -Σ_g log Σ_k ω_k exp(-Σ_i ℓ_i(u_gk, v) - |u_gk|²/2) - Σ_g log det R_g.

Laplace's method then integrates v out of A, which is far nearer to a parabola than the rows are:

    value = A(v̂) + |v̂|²/2 + ½ log det S,    S = I + Σ_g (E[C_g] - Cov[s_g]).

There s and C are the rows' slopes and curvatures in v, and the moments are over a group's nodes,
with their shares p_gk of its sum. The gradient follows the nodes and v̂ as they move.
"""

from collections.abc import Iterator
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy import sparse, special

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.conditional import Conditional, Local, Weighed
from pm_mle.likelihoods.marginal.factors import Factor
from pm_mle.likelihoods.marginal.integral import Factoriser, Laplace, Mode, NoMode
from pm_mle.likelihoods.marginal.nesting import Nesting, Outer, summed

# Nodes are taken together up to so many rows in all, and their rows are kept up to so many.
_CHUNK_ROWS, _KEPT_ROWS = 60_000, 3_000_000
# A node of a product rule whose weight is below this share of the largest is left out.
_NEGLIGIBLE = 1e-14
# A rule with more points than this is the trapezoid rule, out to sinh 5 = 74 standard deviations.
MAX_HERMITE, _REACH = 100, 5.0
# Squared distances to v̂, for each effect, as in Laplace's method.
_MAX_STEPS, _AT_MODE, _NEAR_MODE = 50, 1e-24, 1e-9


@cache
def rule(points: int, size: int) -> tuple[Array, Array]:
    """The nodes x_k (rows) in so many dimensions, and log ω_k, which undoes the normal density."""
    if points > MAX_HERMITE:
        # Under a huge scale, a group of all zeros leaves a normal density, cut off by a step.
        # The trapezoid rule in t, with x = sinh t, has close nodes for the step and far ones for
        # the tail, which is wide beside the curvature at the mode.
        t, step = np.linspace(-_REACH, _REACH, points, retstep=True)
        return np.sinh(t)[:, None], np.log(step * np.cosh(t) / np.sqrt(2 * np.pi))
    nodes, weights = special.roots_hermitenorm(points)
    nodes = np.array([*product(nodes, repeat=size)])
    weights = np.prod([*product(weights / weights.sum(), repeat=size)], axis=1)
    kept = (weights > _NEGLIGIBLE * weights.max()) | (size == 1)
    return nodes[kept], np.log(weights[kept]) + np.vecdot(nodes, nodes)[kept] / 2


class _Mixture:
    """The rows at every node, for one value of the outer effects."""

    def __init__(self, whole: "Quadrature", others: Array) -> None:
        self._whole, nesting = whole, whole.nesting
        self.others, count = others, len(whole.places)
        self._effects = np.tile(np.append(whole.effects, 0), (count, 1))
        self._effects[:, nesting.seats] = whole.places
        if nesting.outer:
            self._effects[:, nesting.outer.effects] = others
        step = max(_CHUNK_ROWS // len(nesting.groups), 1)
        self._chunks = [slice(first, first + step) for first in range(0, count, step)]
        self._kept: dict[int, Local] = {}
        losses = np.empty((count, len(nesting.seats)))
        for nodes, local in self.chunks():
            losses[nodes] = summed(nesting.by_group, local.losses)
            if not nesting.outer:
                local.keep_only_slopes()
        logs = whole.log_weights[:, None] - losses - np.vecdot(whole.places, whole.places) / 2
        logs[np.isnan(logs)] = -np.inf
        highest = logs.max(axis=0)
        self.masses = np.exp(logs - highest)
        totals = self.masses.sum(axis=0)
        self.masses /= totals
        self.height = float(others @ others / 2 - (np.log(totals) + highest).sum())
        if not np.isfinite(logs).all():
            # Far out, a row's loss may overflow where its group has no mass.
            usable = np.where(self.masses[..., None] > 0, whole.places, whole.centres)
            self._effects[:, nesting.seats], self._kept = usable, {}

    def chunks(self) -> Iterator[tuple[slice, Local]]:
        keep = len(self._effects) * len(self._whole.nesting.groups) <= _KEPT_ROWS
        for place, nodes in enumerate(self._chunks):
            local = self._kept.get(place) or self._whole.rows(self._effects[nodes, :-1])
            if keep:
                self._kept[place] = local
            yield nodes, local

    def by_row(self, values: Array) -> Array:
        """Values by node and group, as values by node and row."""
        return np.asarray(values.take(self._whole.nesting.groups, axis=1))

    def expand(self, outer: Outer) -> tuple[Array, Array, Array]:
        """The gradient in v, the values of S, and by node and link the slopes less their mean."""
        links, meetings, length = outer.links, outer.meetings, len(outer.plan.pattern)
        slopes, curvatures = np.empty((len(self.masses), len(links))), np.zeros(1)
        for nodes, local in self.chunks():
            slopes[nodes] = summed(outer.by_link, local.slopes[:, outer.colours])
            masses = self.by_row(self.masses[nodes])
            curvatures = curvatures + np.einsum(
                "ni,npi->pi", masses, local.curvatures[:, outer.pairs]
            )
        masses = self.masses[:, links.rows]
        slopes -= (means := np.einsum("nm,nm->m", masses, slopes))
        values = np.bincount(outer.row_places.ravel(), np.tile(curvatures.ravel(), 2), length + 1)
        spread = sum(
            w[meetings.row] * s[meetings.col] for w, s in zip(masses * slopes, slopes, strict=True)
        )
        values = values[:-1] - np.bincount(outer.meeting_places, spread, length)
        values[outer.diagonal] += 1
        return np.bincount(links.columns, means, len(self.others)) + self.others, values, slopes


class Quadrature(Laplace):
    """``effects``, ``local`` and ``factor`` remain those of Laplace's method."""

    def __init__(
        self,
        conditional: Conditional,
        factorise: Factoriser,
        point: Array,
        start: Mode | None,
        nesting: Nesting,
        points: int,
    ) -> None:
        super().__init__(conditional, factorise, point, start)
        self.nesting, size = nesting, len(nesting.inner)
        self._nodes, self.log_weights = rule(points, size)
        self._present = (nesting.seats < nesting.slots.size).all(axis=1)
        own = self.local.curvatures[nesting.inner_pairs.ravel()]
        blocks = summed(nesting.by_group, own).T.reshape(-1, size, size)
        blocks = np.eye(size) + blocks * self._present[:, None, None]
        self._roots = blocks**-0.5 if size == 1 else np.linalg.inv(np.linalg.cholesky(blocks)).mT
        self.centres = np.append(self.effects, 0)[nesting.seats]
        # By node, group and inner colour.
        self.places = self.centres + np.einsum("gij,nj->ngi", self._roots, self._nodes)
        self._mixture = _Mixture(self, self.effects[nesting.outer.effects if nesting.outer else []])
        self._outer = None if nesting.outer is None else self._outer_mode(nesting.outer)

    def _outer_mode(self, outer: Outer) -> tuple[Factor, Array]:
        """Move v to v̂, by Newton's method. The results are S and the centred slopes there."""
        previous = np.inf
        for _ in range(_MAX_STEPS):
            here = self._mixture
            gradient, values, slopes = here.expand(outer)
            if not np.isfinite(values).all():
                raise NoMode
            try:
                factor = outer.plan.factor(values)
            except np.linalg.LinAlgError:
                raise NoMode from None
            step = -factor.solve(gradient[:, None])[:, 0]
            distance = -gradient @ step / len(step)
            if distance < _AT_MODE or previous / 100 < distance < _NEAR_MODE:
                return factor, slopes
            for share in 0.5 ** np.arange(20):
                self._mixture = _Mixture(self, here.others + share * step)
                if self._mixture.height < here.height or distance < 1e-5:
                    break
            previous = distance
        raise NoMode

    @cached_property
    def value(self) -> float:
        volumes = np.log(np.einsum("gii->gi", self._roots)).sum()
        rest = self._outer[0].log_determinant / 2 if self._outer else 0.0
        return float(self._mixture.height - volumes + rest)

    def parts(self) -> Iterator[Weighed]:
        nesting, mixture, slots = self.nesting, self._mixture, self.nesting.slots
        masses, along, shares = mixture.masses, None, None
        if nesting.outer:
            masses, along, shares = self._of_determinant(nesting.outer)
        # The slopes of the value in the nodes' places.
        moves = masses[..., None] * self.places
        on_centres = np.zeros(slots.size + 1)
        for nodes, part in self._weighed(masses, along, shares):
            yield part
            slopes = part.effect_slopes(slots)
            if nesting.holds_others:
                on_centres[:-1] += slots.scatter(slopes.sum(axis=0))
            slopes = slopes[:, nesting.inner]
            own = summed(nesting.by_group, slopes.reshape(-1, slopes.shape[-1]))
            moves[nodes] += own.reshape(*slopes.shape[:2], -1).mT
        moves *= self._present[:, None]
        on_centres[nesting.seats] = moves.sum(axis=0)
        # R is the inverse of a Cholesky factor's transpose. If its slopes are M, those in the
        # group's curvature are -R Φ Rᵀ, where Φ is the upper triangle of RᵀM, made symmetric and
        # halved. The term -log det R takes I from RᵀM.
        size, roots = len(nesting.inner), self._roots
        inner = np.triu(roots.mT @ np.einsum("ngi,nj->gij", moves, self._nodes)) - np.eye(size)
        on_blocks = (
            -roots @ (inner + np.triu(inner, 1).mT) @ roots.mT * self._present[:, None, None]
        )
        shares = np.zeros((len(slots.pairs), len(nesting.groups)))
        for k, j in zip(*np.tril_indices(size), strict=True):
            shares[nesting.inner_pairs[k, j]] = on_blocks[nesting.groups, k, j] / (1 + (k == j))
        yield self.following(0.0, on_centres[:-1], shares)

    def _weighed(
        self, masses: Array, along: Array | None, shares: Array | None
    ) -> Iterator[tuple[slice, Weighed]]:
        """The rows at each chunk of nodes. ``along`` is by node and link; p weighs the last two."""
        mixture, outer = self._mixture, self.nesting.outer
        for nodes, local in mixture.chunks():
            part = Weighed(local, mixture.by_row(masses[nodes]))
            if outer and along is not None and shares is not None:
                own = mixture.by_row(mixture.masses[nodes])[:, None]
                spread = np.zeros((len(own), *self.nesting.slots.index.shape))
                spread[:, outer.colours] = np.pad(along[nodes], ((0, 0), (0, 1)))[
                    :, outer.row_links
                ]
                part = part._replace(along=own * spread, shares=own * shares)
            yield nodes, part

    def _of_determinant(self, outer: Outer) -> tuple[Array, Array, Array]:
        """What each node's losses, slopes and curvatures count, once ½ log det S is added.

        With Σ = S⁻¹ held, that term changes as Σ p r does, where r = tr(ΣC)/2 - bᵀΣb/2 and b is
        the centred slopes. A share p changes by -p times its losses' change, less the mean of that.
        """
        assert self._outer is not None
        nesting, mixture, (factor, centred) = self.nesting, self._mixture, self._outer
        inverse, meetings, slots = np.append(factor.inverse(), 0), outer.meetings, nesting.slots
        shares = np.zeros((len(slots.pairs), len(nesting.groups)))
        shares[outer.pairs] = inverse[outer.row_places].sum(axis=0) / 2
        among = sparse.csr_array((inverse[outer.meeting_places], (meetings.row, meetings.col)))
        along = -summed(among, centred)
        own = [np.einsum("npi,pi->ni", local.curvatures, shares) for _, local in mixture.chunks()]
        rises = summed(nesting.by_group, np.vstack(own))
        rises += summed(outer.links_by_group, along * centred) / 2

        def changes() -> Array:
            return np.asarray(-mixture.masses * (rises - (mixture.masses * rises).sum(axis=0)))

        # As in `Laplace.following`, v̂ moves by -Σ times the change in its gradient.
        parts = self._weighed(changes(), along, shares)
        slope = np.sum([slots.scatter(p.effect_slopes(slots).sum(axis=0)) for _, p in parts], 0)
        answer = factor.solve(slope[outer.effects, None])[outer.links.columns, 0]
        rises -= summed(outer.links_by_group, answer * centred)
        return mixture.masses + changes(), along - answer, shares
