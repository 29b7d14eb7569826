"""The likelihood of `cross_products` about each of some points, with its exact derivatives.

V is linear in ψ = (Ψ, s), which gives the derivatives in closed form (Harville, 1977). Each group
is turned so that its V is the identity. In the subscripts, a, b and c count Z's columns, p and q
those of X, j the variances' coordinates, n the points and g the groups.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.cross_products import CrossProducts
from pm_mle.likelihoods.marginal.variances import Entries
from pm_mle.solver import Box, Expansions, whitenings


def _turns(matrices: Array) -> Array:
    """For matrices V along the first two axes, the lower triangular T with TVTᵀ = I."""
    left, turns = matrices.copy(), np.zeros_like(matrices)
    for k in range(len(left)):
        turns[k, k] = 1
        turns[k, : k + 1] *= (inverse := 1 / np.sqrt(left[k, k]))
        if k + 1 < len(left):
            column = left[k + 1 :, k] * inverse
            turns[k + 1 :, : k + 1] -= column[:, None] * turns[k, : k + 1]
            left[k + 1 :, k + 1 :] -= column[:, None] * column
    return turns


class Expansion:
    """With a ``basis`` of the coefficients that are integrated out, it is REML's.

    With ``entries``, those take the place of the points' own variances and of their coordinates,
    and the coefficients are the best for them.
    """

    def __init__(
        self,
        sums: CrossProducts,
        points: Array,
        basis: Array | None = None,
        entries: Entries | None = None,
    ) -> None:
        self._sums, self._points, self._basis = sums, points, basis
        self.variances = entries or sums.variances.at(points)
        self._noise = noise = self.variances.noise
        # RΛ.
        self._loadings = own = np.einsum("abg,nbk->akng", sums.triangles, self.variances.root)
        covariances = np.einsum("akng,bkng->abng", own, own)
        np.einsum("aang->ang", covariances)[...] += noise[:, None]
        self._turns = _turns(covariances)
        self._set(points[:, sums.linear.columns])
        if entries:
            steps = np.linalg.solve(self.informations, self._coefficient_scores()[..., None])
            self._set(self.coefficients + steps[..., 0])

    def _set(self, coefficients: Array) -> None:
        self.coefficients, sums = coefficients, self._sums
        excess = sums.origins - coefficients
        # c, before and after it is turned; and within groups, Xᵀ times the residuals, and e.
        self._sums_of_residuals = sums.projections + excess @ sums.between
        self._residuals = self._turned(self._sums_of_residuals)
        self._products = sums.products + excess @ sums.within
        self._squares = sums.squares + np.vecdot(sums.products + self._products, excess)

    def _turned(self, columns: Array) -> Array:
        return np.asarray(np.einsum("abng,bng->ang", self._turns, columns))

    def _turned_back(self, columns: Array) -> Array:
        return np.asarray(np.einsum("abng,...ang->...bng", self._turns, columns))

    @cached_property
    def _design(self) -> Array:
        """The turned QᵀW^½X."""
        return np.asarray(np.einsum("abng,bpg->anpg", self._turns, self._sums.between))

    @cached_property
    def informations(self) -> Array:
        """XᵀV⁻¹X."""
        between = (self._design @ self._design.mT).sum(axis=0)
        return np.asarray(between + self._sums.within / self._noise[:, None, None])

    @cached_property
    def _restriction(self) -> tuple[Array, Array]:
        """For REML, combinations of X's columns that are orthonormal under V⁻¹; and its term."""
        basis = self._basis
        assert basis is not None
        own = whitenings(basis.T @ self.informations @ basis, np.ones(basis.shape[1], bool))[0]
        return basis @ own, -np.log(np.einsum("npp->np", own)).sum(axis=1)

    @cached_property
    def values(self) -> Array:
        sums, noise = self._sums, self._noise
        total = np.vecdot(self._residuals, self._residuals).sum(axis=0) + self._squares / noise
        total = (total + sums.spare * np.log(noise)) / 2 + sums.shift
        total -= np.log(np.einsum("aang->ang", self._turns)).sum(axis=(0, 2))
        if self._basis is not None:
            total += self._restriction[1]
        return np.where(np.isfinite(total), total, np.inf)

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array, Array]:
        """The turned R and V⁻¹; D = UUᵀ, for U the residuals and REML's columns; and their e."""
        scatter, squares = self._restricted_parts
        return (
            np.einsum("abng,bcg->acng", self._turns, self._sums.triangles),
            np.einsum("abng,cbng->acng", self._turns, self._turns),
            scatter + self._residuals[:, None] * self._residuals,
            squares + self._squares,
        )

    @cached_property
    def _restricted_parts(self) -> tuple[Array, Array]:
        """What REML's columns add to D and to e."""
        if self._basis is None:
            return np.zeros((*self._turns.shape[:2], 1, 1)), np.zeros(1)
        turn = self._restriction[0]
        return (
            np.einsum("anpg,bnpg->abng", self._columns, self._columns),
            np.sum(turn * (self._sums.within @ turn), axis=(1, 2)),
        )

    @cached_property
    def _columns(self) -> Array:
        return np.asarray(self._restriction[0].mT @ self._design)

    @cached_property
    def _in_variances(self) -> tuple[Array, Array]:
        """The slopes in Ψ and in s: Σ tr((I - D) dV) / 2, and the noise's own."""
        (triangles, inverses, scatter, squares), noise = self._parts, self._noise
        left = np.eye(len(scatter))[..., None, None] - scatter
        weighed = np.einsum("abng,bcng->acng", left, triangles)
        own = np.vecdot(left, inverses).sum(axis=(0, 1))
        return (
            np.einsum("abng,acng->nbc", triangles, weighed) / 2,
            (own + (self._sums.spare - squares / noise) / noise) / 2,
        )

    def _with_design(self, columns: Array) -> Array:
        """Σ_g (the turned X)ᵀ times some columns, by point."""
        return np.asarray((self._turned_back(columns) @ self._sums.between.mT).sum(axis=-3))

    def _coefficient_scores(self) -> Array:
        return np.asarray(
            self._with_design(self._residuals) + self._products / self._noise[:, None]
        )

    @cached_property
    def _in_coordinates(self) -> Array:
        """The slopes in the variances' coordinates, by point."""
        (in_spread, in_noise), (of_spread, of_noise) = self._in_variances, self.variances.slopes
        return np.asarray((np.einsum("jnab,nab->jn", of_spread, in_spread) + of_noise * in_noise).T)

    @cached_property
    def gradients(self) -> Array:
        sums, found = self._sums, np.zeros(self._points.shape)
        found[:, sums.linear.columns] = -self._coefficient_scores()
        found[:, sums.variances.columns] += self._in_coordinates
        return found

    @cached_property
    def _changes(self) -> Array:
        """The turned dV, along each coordinate of the variances."""
        (triangles, inverses, _, _), (of_spread, of_noise) = self._parts, self.variances.slopes
        half = np.einsum("jnbc,abng->jacng", of_spread, triangles)
        changes = np.einsum("jabng,cbng->jacng", half, triangles)
        changes += of_noise[:, None, None, :, None] * inverses
        return np.asarray(changes)

    @cached_property
    def information_slopes(self) -> Array:
        """For REML, minus the slopes of XᵀV⁻¹X in the combinations that make it the identity."""
        turn, columns, of_noise = self._restriction[0], self._columns, self.variances.slopes[1]
        # For each pair of Z's columns, the products of X's, by group.
        moved = np.zeros((*of_noise.shape, turn.shape[2], turn.shape[2]))
        for a, b in zip(*np.triu_indices(len(columns)), strict=True):
            own = (self._changes[:, a, b, :, None] * columns[a]) @ columns[b].mT
            moved += own if a == b else own + own.mT
        within = turn.mT @ self._sums.within @ turn
        return np.asarray(moved + (of_noise / self._noise**2)[..., None, None] * within)

    def _second_order(self, scatter: Array, squares: Array) -> Array:
        """Σ tr((D - I/2) dV dV) and the noise's own, less REML's term, for some D and e."""
        changes, noise, of_noise = self._changes, self._noise, self.variances.slopes[1]
        halved = scatter - np.eye(len(scatter))[..., None, None] / 2
        weighed = np.einsum("abng,jbcng->acnjg", halved, changes)
        own = (weighed @ changes.transpose(1, 2, 3, 4, 0)).sum(axis=(0, 1))
        by_noise = of_noise.T * ((squares / noise - self._sums.spare / 2) / noise**2)[:, None]
        own += by_noise[:, None] * of_noise.T[..., None]
        if self._basis is not None:
            own -= np.einsum("jnpq,inpq->nji", *[self.information_slopes] * 2) / 2
        return np.asarray(own)

    def scoring_steps(self) -> Array:
        """Fisher's steps in the variances, which take the expected information for the Hessian."""
        # With C and c for REML's parts of D and e, the information is Σ tr((I/2 - C) dV dV) plus
        # REML's term, and so is minus the Hessian's form at D = C and e = c.
        negated = self._second_order(*self._restricted_parts)
        return np.asarray(np.linalg.solve(negated, self._in_coordinates[..., None])[..., 0])

    @cached_property
    def hessians(self) -> Array:
        changes, sums, noise = self._changes, self._sums, self._noise
        of_noise = self.variances.slopes[1]
        # The last term is the slopes in ψ times ψ's second derivatives.
        own = self._second_order(*self._parts[2:])
        own += self.variances.bends(sums.box, *self._in_variances)
        across = self._with_design(np.einsum("jabng,bng->jang", changes, self._residuals))
        across += (of_noise / noise**2)[..., None] * self._products
        found = np.zeros((*self._points.shape, self._points.shape[1]))
        first, second = sums.linear.columns, sums.variances.columns
        found[:, second[:, None], first] = 2 * across.swapaxes(0, 1)
        found[:, first[:, None], first] += self.informations
        found[:, second[:, None], second] += own
        return np.asarray((found + found.mT) / 2)

    def scores(self) -> tuple[Array, Array]:
        """By colour, point and group, the slope and the curvature in an effect, at zero."""
        own, noise = self._loadings, self._noise[:, None]
        slopes = (own * self._sums_of_residuals[:, None]).sum(axis=0)
        return slopes / noise, (own * own).sum(axis=0) / noise

    def effects(self, rng: np.random.Generator | None = None) -> Array:
        """The mean of z given the data, or else a draw; by colour, point and group.

        If z₀ and c₀ are drawn from the model, z₀ + (RΛ)ᵀV⁻¹(c - c₀) has that distribution.
        """
        gaps, drawn = self._sums_of_residuals, np.zeros(1)
        if rng is not None:
            drawn = rng.standard_normal(self._loadings.shape[1:])
            gaps = gaps - np.einsum("akng,kng->ang", self._loadings, drawn)
            gaps -= np.sqrt(self._noise)[:, None] * rng.standard_normal(gaps.shape)
        solved = self._turned_back(self._turned(gaps))
        return np.asarray(drawn + np.einsum("akng,ang->kng", self._loadings, solved))

    def explained(self) -> Array:
        """RΛz at the effects' mean, by column of Q, point and group."""
        return np.asarray(np.einsum("akng,kng->ang", self._loadings, self.effects()))


@dataclass(frozen=True)
class Members:
    """Implements `pm_mle.solver.Batch`, for cross-products with several members."""

    sums: CrossProducts
    # The box in which the variances have finite slopes.
    inner: Box
    terms: int
    basis: Array | None = None

    def expand(self, points: Array) -> Expansions:
        found = Expansion(self.sums, self.inner.clip(points), self.basis)
        return Expansions(found.values, found.gradients, found.hessians, np.ones(len(points)))

    def select(self, members: Array) -> "Members":
        return Members(self.sums.select(members), self.inner, self.terms, self.basis)
