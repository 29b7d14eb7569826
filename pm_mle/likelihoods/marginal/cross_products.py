"""A linear mixed model with one grouping, from each group's cross-products alone.

Group g's rows have the covariance s W⁻¹ + Z Ψ Zᵀ, where Z has m columns. Write W^½ Z = Q R. Then
c = Qᵀ W^½ (y - Xβ) has the covariance V = s I + R Ψ Rᵀ, and what is left of the rows is noise of
variance s, whose squares sum to e. So, with n rows in G groups,

    value = Σ_g (cᵀV⁻¹c + log det V) / 2 + e / 2s + (n - Gm)/2 log s.

V is linear in ψ = (Ψ, s), which gives the derivatives in closed form (Harville, 1977). An iteration
costs groups, and no rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array, widened
from pm_mle.families.terms import Order
from pm_mle.likelihoods.marginal.conditional import Affine
from pm_mle.likelihoods.marginal.nesting import Nesting
from pm_mle.likelihoods.predictors import Differentiable, Linear, Shared
from pm_mle.solver import Box, whitenings

_MAX_COLUMNS = 8
# Scaled cross-products with a smaller eigenvalue have too few digits.
_LEAST_EIGENVALUE = 1e-7
# What is left of a column within a group is rounding error below this share of its squares.
_DEPENDENT = 1e-12
_STEP = 1e-6
_nothing = partial(np.zeros, 0)


@dataclass(frozen=True)
class _Variances:
    """ψ as a function of the point. The effects' root is Λ = ``mixing`` φ, and Ψ = ΛΛᵀ."""

    numbers: Differentiable
    mixing: Array
    # None if the rows' variances are known, and so are in W.
    sigma: Differentiable | None

    @cached_property
    def columns(self) -> Array:
        return np.union1d(self.numbers.columns, self.sigma.columns if self.sigma else []).astype(
            int
        )

    def __call__(self, point: Array) -> tuple[Array, float]:
        root = self.mixing @ self.numbers(point)
        return root @ root.T, float(self.sigma(point)[0]) ** 2 if self.sigma else 1.0

    def slopes(self, point: Array) -> tuple[Array, Array]:
        """Those of Ψ and of s, with ``columns`` as the first axis."""
        numbers, sigma, size = self.numbers, self.sigma, len(point)
        own = widened(numbers.jacobian(point), numbers.columns, size)[:, self.columns]
        half = np.einsum("akn,nj,bk->jab", self.mixing, own, self.mixing @ numbers(point))
        if sigma is None:
            return half + half.mT, np.zeros(len(half))
        own = widened(sigma.jacobian(point), sigma.columns, size)[0, self.columns]
        return half + half.mT, 2 * sigma(point)[0] * own


@dataclass(frozen=True)
class _Combined:
    """Implements `Differentiable`: a matrix times a function."""

    matrix: Array
    function: Differentiable

    @property
    def columns(self) -> Array:
        return self.function.columns

    def __call__(self, point: Array) -> Array:
        return np.asarray(self.matrix @ self.function(point))

    def jacobian(self, point: Array) -> Array:
        return np.asarray(self.matrix @ self.function.jacobian(point))

    def vjp(self, point: Array, weights: Array) -> Array:
        return np.asarray(weights @ self.jacobian(point))


@dataclass(frozen=True)
class CrossProducts:
    """The groups are the last axis. The columns of ``between`` and ``within`` are X and then y."""

    linear: Linear
    variances: _Variances
    box: Box
    # W^½, and the sparse matrix whose rows are the groups' columns of Q.
    roots: Array
    projector: sparse.csc_array
    triangles: Array
    # n - Gm, and the part of the value that known variances give.
    spare: float
    shift: float
    # The least-squares coefficients. They are taken out of y, which keeps its digits.
    origin: Array = field(default_factory=_nothing)
    between: Array = field(default_factory=_nothing)
    within: Array = field(default_factory=_nothing)
    # The variance of the rows within groups, about their own best coefficients.
    noise: float = 1.0

    @classmethod
    def of(cls, rows: Affine, nesting: Nesting, box: Box) -> "CrossProducts | None":
        """None unless the model has this form, and its design is well conditioned."""
        family, (mean, *others), linear = rows.pooled.family, rows.pooled.predictors, rows.linear
        if linear is None or len(linear.columns) != len(mean.columns) or not linear.columns.size:
            return None
        sigma = next((own for own in others if len(own.columns)), None)
        plain = sigma is None or (isinstance(sigma, Shared) and sigma.offset is None)
        alone = len(nesting.inner) == len(rows.slots.index) and rows.slots.prior.is_standard
        groups, count = nesting.groups, len(nesting.seats)
        if not (plain and alone) or (split := _split(rows, count)) is None:
            return None
        numbers, columns, mixing = split
        known = [
            own(box.clip(np.ones(len(box.lower)))) if sigma is None else np.ones(1)
            for own in others
        ]
        terms = family.terms([family.response, *known], Order.EXPECTED)
        roots = np.sqrt(terms.curvature(0, 0) * np.ones(len(groups)))
        spare = rows.pooled.count - count * len(columns)
        if spare <= len(linear.columns):
            return None
        projector, triangles = _orthonormal([roots * each for each in columns], groups, count)
        assert isinstance(mean, Linear)
        variances, shift = _Variances(numbers, mixing, sigma), terms.losses.sum()
        found = cls(mean, variances, box, roots, projector, triangles, spare, shift)
        return found.given(family.response)

    def given(self, response: Array) -> "CrossProducts | None":
        linear, size = self.linear, len(self.triangles)
        both = np.empty((len(response), len(linear.columns) + 1))
        both[:, :-1], both[:, -1] = (
            linear.design,
            response - (0 if linear.offset is None else linear.offset),
        )
        both *= self.roots[:, None]
        total = both.T @ both
        (whitening,), (least,) = whitenings(total[None, :-1, :-1], np.ones(len(total) - 1, bool))
        if not least > _LEAST_EIGENVALUE:
            return None
        origin = whitening @ (total[-1, :-1] @ whitening)
        both[:, -1] = both @ np.r_[-origin, 1]
        squares, between = both[:, -1] @ both[:, -1], self.projector @ both
        both -= self.projector.T @ between
        within = both.T @ both
        # If the effects fit the rows exactly, σ collapses, which the rows themselves must show.
        own = whitening.T @ within[:-1, :-1] @ whitening, within[-1, :-1] @ whitening
        values, vectors = np.linalg.eigh(own[0])
        left = within[-1, -1] - np.sum((own[1] @ vectors) ** 2 / values, where=values > _DEPENDENT)
        if not left > _DEPENDENT * squares:
            return None
        between = np.ascontiguousarray(between.reshape(size, -1, len(total)).mT)
        return replace(self, origin=origin, between=between, within=within, noise=left / self.spare)

    @cached_property
    def loadings(self) -> Differentiable:
        """A few rows of loadings, by colour, that have the cross-products of all the rows'."""
        root = np.linalg.qr(
            self.triangles.mT.transpose(1, 0, 2).reshape(-1, len(self.triangles)), mode="r"
        )
        mixing = np.einsum("ab,bkn->kan", root, self.variances.mixing)
        return _Combined(mixing.reshape(-1, mixing.shape[2]), self.variances.numbers)

    def scores(self, point: Array) -> tuple[Array, Array]:
        """By colour and group, the slope and the curvature in an effect, with all at zero."""
        root, noise = (
            self.variances.mixing @ self.variances.numbers(point),
            self.variances(point)[1],
        )
        own = np.einsum("abg,bk->kag", self.triangles, root)
        residuals = np.append(self.origin - point[self.linear.columns], 1) @ self.between
        return (own * residuals).sum(axis=1) / noise, (own * own).sum(axis=1) / noise

    def at(self, point: Array, basis: Array | None = None) -> "Expansion":
        """With a ``basis`` of the coefficients that are integrated out, it is REML's."""
        return Expansion(self, point, basis)


def _split(rows: Affine, groups: int) -> tuple[Differentiable, list[Array], Array] | None:
    """φ, Z's columns, and the array that takes φ to Λ, where the loadings are ZΛ."""
    split: Callable[[int], tuple[Differentiable, Differentiable] | None] | None
    split = getattr(rows.loadings, "split", None)
    if split is None or (found := split(groups)) is None:
        return None
    (numbers, spread), colours = found, len(rows.slots.index)
    size = len(numbers(np.ones(rows.pooled.size)))
    if size > _MAX_COLUMNS**2 or spread(np.zeros(size)).any():
        return None
    columns, mixing = list[Array](), np.zeros((_MAX_COLUMNS + 1, colours, size))
    for number, unit in enumerate(np.eye(size)):
        for colour, column in enumerate(spread(unit).reshape(colours, -1)):
            if column.any():
                known = (k for k, each in enumerate(columns) if np.array_equal(each, column))
                if (place := next(known, len(columns))) == len(columns):
                    columns.append(column)
                if len(columns) > _MAX_COLUMNS:
                    return None
                mixing[place, colour, number] = 1
    return (numbers, columns, mixing[: len(columns)]) if columns else None


def _orthonormal(columns: list[Array], groups: Array, count: int) -> tuple[sparse.csc_array, Array]:
    """Q and R, by Gram-Schmidt within every group at once."""
    size = len(columns)
    triangles, units = np.zeros((size, size, count)), np.empty((len(groups), size))
    for j, column in enumerate(columns):
        left = whole = np.bincount(groups, column * column, count)
        for k in range(j):
            triangles[k, j] = np.bincount(groups, units[:, k] * column, count)
            column = column - triangles[k, j][groups] * units[:, k]
            left = np.bincount(groups, column * column, count)
        kept = left > _DEPENDENT**2 * whole
        triangles[j, j] = np.sqrt(left) * kept
        units[:, j] = column * (kept / np.where(kept, triangles[j, j], 1))[groups]
    places, starts = groups[:, None] + count * np.arange(size), size * np.arange(len(groups) + 1)
    return sparse.csc_array(
        (units.ravel(), places.ravel(), starts), (size * count, len(groups))
    ), triangles


class Expansion:
    """The likelihood about one point. Each group is turned so that its V is the identity."""

    def __init__(self, sums: CrossProducts, point: Array, basis: Array | None) -> None:
        self._sums, self._point, self._basis = sums, point, basis
        spread, self._noise = sums.variances(point)
        triangles, size = sums.triangles, len(spread)
        own = np.einsum("abg,cbg->acg", np.einsum("abg,bc->acg", triangles, spread), triangles)
        own += self._noise * np.eye(size)[..., None]
        self._turns = np.ascontiguousarray(whitenings(own.T, np.ones(size, bool))[0].T)
        self._between = np.einsum("abg,bpg->apg", self._turns, sums.between)
        self._excess = np.append(sums.origin - point[sums.linear.columns], 1)
        self._residuals = self._excess @ self._between

    @cached_property
    def information(self) -> Array:
        """XᵀV⁻¹X."""
        design = self._between[:, :-1]
        return np.asarray(
            (design @ design.mT).sum(axis=0) + self._sums.within[:-1, :-1] / self._noise
        )

    @cached_property
    def _turn(self) -> Array:
        """For REML, combinations of X's columns that are orthonormal under V⁻¹."""
        if (basis := self._basis) is None:
            return np.zeros((len(self._excess) - 1, 0))
        own = basis.T @ self.information @ basis
        return np.asarray(basis @ whitenings(own[None], np.ones(len(own), bool))[0][0])

    @cached_property
    def value(self) -> float:
        sums, noise, excess = self._sums, self._noise, self._excess
        total = np.square(self._residuals).sum() + excess @ sums.within @ excess / noise
        total += sums.spare * np.log(noise) - 2 * np.log(np.einsum("aag->ag", self._turns)).sum()
        if (basis := self._basis) is not None:
            total += np.linalg.slogdet(basis.T @ self.information @ basis)[1]
        return float(total / 2 + sums.shift) if np.isfinite(total) else np.inf

    @cached_property
    def _parts(self) -> tuple[Array, Array, Array, float]:
        """The turned R and V⁻¹; D = UUᵀ, for U the residuals and REML's columns; and their e."""
        own = np.zeros((len(self._excess), 1 + self._turn.shape[1]))
        own[:, 0], own[:-1, 1:] = self._excess, self._turn
        columns = own.T @ self._between
        return (
            np.einsum("abg,bcg->acg", self._turns, self._sums.triangles),
            np.einsum("abg,cbg->acg", self._turns, self._turns),
            np.einsum("apg,bpg->abg", columns, columns),
            float(np.sum(own * (self._sums.within @ own))),
        )

    @cached_property
    def _in_variances(self) -> tuple[Array, float]:
        """The slopes in Ψ and in s: Σ tr((I - D) dV) / 2, and the noise's own."""
        (triangles, inverses, scatter, squares), noise = self._parts, self._noise
        left = np.eye(len(scatter))[..., None] - scatter
        in_spread = np.einsum("abg,acg->bc", triangles, np.einsum("abg,bcg->acg", left, triangles))
        return in_spread / 2, (
            np.vdot(left, inverses) + (self._sums.spare - squares / noise) / noise
        ) / 2

    def _chained(self, slopes: tuple[Array, Array]) -> Array:
        in_spread, in_noise = self._in_variances
        return np.asarray(np.einsum("jab,ab->j", slopes[0], in_spread) + slopes[1] * in_noise)

    @cached_property
    def _slopes(self) -> tuple[Array, Array]:
        return self._sums.variances.slopes(self._point)

    @cached_property
    def gradient(self) -> Array:
        sums, found = self._sums, np.zeros(len(self._point))
        own = np.matvec(self._between[:, :-1], self._residuals).sum(axis=0)
        found[sums.linear.columns] = -own - sums.within[:-1] @ self._excess / self._noise
        found[sums.variances.columns] += self._chained(self._slopes)
        return found

    @cached_property
    def hessian(self) -> Array:
        (triangles, inverses, scatter, squares), (of_spread, of_noise) = self._parts, self._slopes
        sums, noise, design = self._sums, self._noise, self._between[:, :-1]
        changes = np.einsum("jabg,cbg->jacg", of_spread[:, None] @ triangles, triangles)
        changes += of_noise[:, None, None, None] * inverses
        # Σ tr((D - I/2) dV dV), the noise's own, and the slopes in ψ times ψ's second derivatives.
        weighed = np.einsum(
            "abg,jbcg->jacg", scatter - np.eye(len(scatter))[..., None] / 2, changes
        )
        own = weighed.reshape(len(changes), -1) @ changes.reshape(len(changes), -1).T
        own += np.outer(of_noise, of_noise) * (squares / noise - sums.spare / 2) / noise**2
        own += self._bends()
        if self._basis is not None:
            turn, columns = self._turn, self._turn.T @ design
            moved = (np.einsum("jabg,bpg->japg", changes, columns) @ columns.mT).sum(axis=1)
            moved += of_noise[:, None, None] * (turn.T @ sums.within[:-1, :-1] @ turn) / noise**2
            own -= np.einsum("jpq,kpq->jk", moved, moved) / 2
        across = np.matvec(design, np.einsum("jabg,bg->jag", changes, self._residuals)).sum(axis=1)
        across += np.outer(of_noise, sums.within[:-1] @ self._excess) / noise**2
        found = np.zeros((len(self._point),) * 2)
        first, second = sums.linear.columns, sums.variances.columns
        found[second[:, None], first] = 2 * across
        found[first[:, None], first] += self.information
        found[second[:, None], second] += own
        return (found + found.T) / 2

    def _bends(self) -> Array:
        """By differences that stay in the box. ψ is a polynomial of low degree in most models."""
        variances, box, point = self._sums.variances, self._sums.box, self._point
        found, here = np.zeros((len(variances.columns),) * 2), self._chained(self._slopes)
        sizes = np.where(np.abs(point) > 1e-50, np.abs(point), 1)
        sizes = np.where(
            np.isfinite(width := box.upper - box.lower) & (width > 0),
            np.minimum(width, np.maximum(sizes, 1)),
            sizes,
        )
        for row, index in zip(found, variances.columns.tolist(), strict=True):
            moved, step = point.copy(), _STEP * sizes[index]
            moved[index] += step if point[index] + 2 * step < box.upper[index] else -step
            row[:] = (self._chained(variances.slopes(moved)) - here) / (moved - point)[index]
        return found
