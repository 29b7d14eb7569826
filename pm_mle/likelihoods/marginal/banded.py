"""Factorises the curvature of a series or a field: a band, once ordered, with a few full rows.

The full rows are those of effects that many others meet, such as a walk's first value.
"""

import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.factors import SMALL, Dense, Factor, Plan, Product, plan
from pm_mle.likelihoods.marginal.patterns import Pattern

# A map of n areas has a band of about √n. One several times as wide comes from crossed groups.
_WIDEST = 6.0


def linked_plan(pattern: Pattern, colours: Array) -> Plan:
    """As `plan`, for effects that their own distribution links."""
    if (size := len(colours)) <= SMALL:
        return Dense(size)
    degrees = np.diff(pattern.starts)
    levels = np.unique(degrees)
    # The border is tried wherever the number of a row's entries doubles.
    limits = levels[np.append(levels[1:] >= 2 * levels[:-1], True)]
    borders = [degrees > limit for limit in limits if (degrees > limit).sum() < size / 2]
    orderings = (_ordered(pattern, border) for border in borders)
    width, order = min(orderings, key=lambda each: each[0] - len(each[1]))
    if width + size - len(order) > _WIDEST * np.sqrt(size):
        return plan(pattern, colours)
    return Banded(pattern, order, max(width, 1))


def _ordered(pattern: Pattern, border: Array) -> tuple[int, Array]:
    """The half-width of the band that the other rows make, and their order in it."""
    inner = pattern.matrix()[~border][:, ~border]
    order = reverse_cuthill_mckee(inner, symmetric_mode=True)
    ranks, entries = np.argsort(order), inner.tocoo()
    return int((ranks[entries.row] - ranks[entries.col]).max()), np.flatnonzero(~border)[order]


class Banded:
    """A band A, coupled by B to the border C, which leaves S = C - BᵀY with Y = A⁻¹B."""

    def __init__(self, pattern: Pattern, order: Array, width: int) -> None:
        self.pattern, self._order, self._width = pattern, order, width
        size, count = pattern.shape[0], len(order)
        self._border = np.setdiff1d(np.arange(size), order)
        ranks = np.argsort(np.r_[order, self._border])
        rows, columns = ranks[pattern.rows], ranks[pattern.columns]
        rows, columns = np.maximum(rows, columns), np.minimum(rows, columns)
        # Each entry's place in one array: the band, column by column, and then the border's rows.
        self._split = count * (width + 1)
        self._places = np.where(
            rows < count,
            columns * (width + 1) + rows - columns,
            self._split + (rows - count) * size + columns,
        )

    def factor(self, values: Array, times: Product | None = None) -> Factor:
        """``times`` multiplies columns by the matrix, from the squares that it is a sum of."""
        order, border, width = self._order, self._border, self._width
        count, size = len(order), self.pattern.shape[0]
        packed = np.zeros(self._split + len(border) * size)
        packed[self._places] = values
        band, edge = packed[: self._split].reshape(count, -1), packed[self._split :]
        coupling, corner = np.hsplit(edge.reshape(-1, size), [count])
        root = scipy.linalg.cholesky_banded(band.T, True, lower=True, check_finite=False)

        def in_band(right: Array) -> Array:
            return np.asarray(scipy.linalg.cho_solve_banded((root, True), right, False, False))

        solved = in_band(coupling.T)
        if times is None or not len(border):
            schur = corner - coupling @ solved
        else:
            # The band undoes nearly all that a first value does, so the difference that gives S
            # would lose most of its digits. XᵀHX, for X = (-Y, I), squares only what is left.
            columns = np.empty((size, len(border)))
            columns[order], columns[border] = -solved, np.eye(len(border))
            product = times(columns)
            schur, solved = columns.T @ product, solved + in_band(product[order])
        # Only the lower triangle is read.
        last = np.linalg.cholesky(schur)
        half = np.linalg.inv(last)
        pivots = np.r_[root[0], np.diag(last)]

        def solve(right: Array) -> Array:
            own, answer = right[order], np.empty_like(right)
            answer[border] = others = half.T @ (half @ (right[border] - solved.T @ own))
            answer[order] = in_band(own) - solved @ others
            return answer

        def inverse() -> Array:
            """A⁻¹ + YS⁻¹Yᵀ in the band, -S⁻¹Yᵀ beside it, and S⁻¹ in the corner."""
            own, spread = _band_of_inverse(root.T), solved @ half.T
            for lag in range(width + 1 if len(border) else 0):
                own[: count - lag, lag] += np.einsum(
                    "ik,ik->i", spread[lag:], spread[: count - lag]
                )
            rest = half.T @ np.hstack([-spread.T, half])
            return np.asarray(np.r_[own.ravel(), rest.ravel()][self._places])

        return Factor(2 * np.log(pivots).sum(), solve, inverse)


def _band_of_inverse(root: Array) -> Array:
    """The band of Σ = (LLᵀ)⁻¹, where ``root[j, d]`` is L's entry d places below the diagonal.

    In square blocks as wide as the band, L has D_k on the diagonal and E_k below it. With
    G_k = -E_k D_k⁻¹, Takahashi's recursion is

        Σ_k = D_k⁻ᵀD_k⁻¹ + G_kᵀ Σ_k+1 G_k,    and the block below Σ_k is Σ_k+1 G_k.
    """
    count, width = len(root), root.shape[1] - 1
    padded = np.zeros((count + -count % width, width + 1))
    padded[:count], padded[count:, 0] = root, 1
    columns = np.arange(width)[:, None]
    within = slice(None), columns + np.arange(width + 1), columns
    blocks = np.zeros((len(padded) // width, 2 * width, width))
    blocks[within] = padded.reshape(-1, width, width + 1)
    inverses = np.zeros((len(blocks), width, width))
    for k, unit in enumerate(np.eye(width)):
        known = np.einsum("gj,gjc->gc", blocks[:, k, :k], inverses[:, :k])
        inverses[:, k] = (unit - known) / blocks[:, k, k, None]
    gains = -blocks[:, width:] @ inverses
    blocks[:, :width] = own = _recursion(inverses.mT @ inverses, gains)
    blocks[:-1, width:] = own[1:] @ gains[:-1]
    return np.asarray(blocks[within].reshape(-1, width + 1)[:count])


def _recursion(terms: Array, gains: Array) -> Array:
    """Solve X_k = T_k + G_kᵀ X_k+1 G_k from the last backwards, by halving and not by a loop.

    Two steps make one of the same form, which gives the even X. The odd ones follow from those.
    """
    if len(terms) == 1:
        return terms
    pairs, found = len(terms) // 2, terms.copy()
    even, odd, joined = gains[: 2 * pairs : 2], gains[1::2], gains[::2].copy()
    found[: 2 * pairs : 2] += even.mT @ terms[1::2] @ even
    joined[:pairs] = odd @ even
    found[::2] = _recursion(found[::2], joined)
    odd = odd[: len(joined) - 1]
    found[1:-1:2] += odd.mT @ found[2::2] @ odd
    return found
