"""Factorises the effects' sparse curvature, for its determinant, solves and selected inverse.

The grouping with the most levels is a matrix of small blocks, and is eliminated first, all blocks
at once. What is left of a nested design has the same form. What is left of a crossed one goes to
SuperLU or, if it has filled in, to LAPACK.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from pm_mle.core.arrays import Array
from pm_mle.likelihoods.marginal.patterns import Full, Pattern

# The factor of a matrix with more than this share of entries has nearly all of them.
_FILLED = 0.02
SMALL = 60
_CHUNK_CELLS = 1_000_000

# A matrix, as the function that multiplies columns by it.
type Product = Callable[[Array], Array]


class Factor(NamedTuple):
    """A positive definite matrix, factorised."""

    log_determinant: float
    # Takes and returns columns.
    solve: Callable[[Array], Array]
    # The inverse's values in the matrix's own pattern.
    inverse: Callable[[], Array]


class Plan(Protocol):
    """A way to factorise the matrices of one pattern."""

    @property
    def pattern(self) -> Pattern | Full: ...

    def factor(self, values: Array) -> Factor:
        """Raise ``LinAlgError`` unless the matrix is positive definite."""


def plan(pattern: Pattern, colours: Array) -> Plan:
    """The plan for a symmetric pattern, each of whose rows has a colour."""
    size, chosen, blocks = len(colours), list[int](), None
    for colour in np.argsort(-np.bincount(colours), kind="stable")[: len(np.unique(colours))]:
        trial = _blocks(pattern, colours, [*chosen, colour])
        if trial is not None:
            chosen, blocks = [*chosen, colour], trial
        elif not chosen:
            break
    if blocks is not None and (size > SMALL or (blocks >= 0).all()):
        return _Elimination(pattern, colours, chosen, blocks)
    return Dense(size) if size <= SMALL or len(pattern) > _FILLED * size**2 else _Sparse(pattern)


def dense_order(chosen: Plan) -> int:
    """The order of the dense matrix that a plan has to factorise, if any."""
    if isinstance(chosen, _Elimination):
        return 0 if chosen._rest is None else dense_order(chosen._rest)
    return chosen.pattern.shape[0] if isinstance(chosen, Dense) else 0


def _blocks(pattern: Pattern, colours: Array, chosen: list[int]) -> Array | None:
    """Each row's block, or -1, if those of the chosen colours form blocks with one of each."""
    inside = np.isin(colours, chosen)
    count, labels = connected_components(pattern.matrix()[inside][:, inside], directed=False)
    if np.bincount(labels + count * colours[inside]).max() > 1:
        return None
    blocks = np.full(len(colours), -1)
    blocks[inside] = labels
    return blocks


def columns_of_inverse(
    solve: Callable[[Array], Array], size: int, rows: Array, columns: Array
) -> Array:
    """Any entries of an inverse, from a few of its columns at a time."""
    wanted, which = np.unique(columns, return_inverse=True)
    values, step = np.empty(len(rows)), max(_CHUNK_CELLS // size, 1)
    for first in range(0, len(wanted), step):
        solved = solve(1.0 * (np.arange(size)[:, None] == wanted[first : first + step]))
        here = (which >= first) & (which < first + step)
        values[here] = solved[rows[here], which[here] - first]
    return values


def updated(factor: Factor, pattern: Pattern | Full, vectors: Array, weights: Array) -> Factor:
    """The factor of A + U diag(c) Uᵀ, from that of A, by Woodbury's identity.

    With Y = A⁻¹U and M = diag(1 / c) + UᵀY, the inverse is A⁻¹ - YM⁻¹Yᵀ.
    """
    solved = factor.solve(vectors)
    middle = np.diag(1 / weights) + vectors.T @ solved
    sizes = np.abs(middle).max(axis=0) ** -0.5
    roots, axes = np.linalg.eigh(middle * sizes * sizes[:, None])
    # By Sylvester's law of inertia, the sum is positive definite just if M has the signs of c.
    if not np.array_equal(np.sign(roots), np.sort(np.sign(weights))):
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    left = (solved * sizes) @ axes
    right = left / roots

    def inverse() -> Array:
        change = np.einsum("ek,ek->e", left[pattern.rows], right[pattern.columns])
        return np.asarray(factor.inverse() - change)

    return Factor(
        factor.log_determinant + np.log(np.abs(roots * weights) / sizes**2).sum(),
        lambda columns: factor.solve(columns) - left @ (right.T @ columns),
        inverse,
    )


class Dense:
    """Implements `Plan` for a matrix that is small or has filled in."""

    def __init__(self, size: int) -> None:
        self.pattern = Full(size)

    def factor(self, values: Array) -> Factor:
        root = scipy.linalg.cholesky(self.pattern.matrix(values).T, lower=True, check_finite=False)

        def inverse() -> Array:
            half = scipy.linalg.lapack.dpotri(root, lower=True)[0]
            return np.asarray(half.T + np.tril(half, -1)).ravel()

        return Factor(
            2 * np.log(np.diag(root)).sum(),
            lambda right: scipy.linalg.cho_solve((root, True), right, check_finite=False),
            inverse,
        )


class _Sparse:
    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern

    def factor(self, values: Array) -> Factor:
        pattern, options = self.pattern, {"SymmetricMode": True}
        try:
            found = splu(pattern.matrix(values).T, "MMD_AT_PLUS_A", 0.0, options=options)
        except RuntimeError as error:
            raise np.linalg.LinAlgError(str(error)) from error
        if not ((pivots := found.U.diagonal()) > 0).all():
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        return Factor(
            np.log(pivots).sum(),
            found.solve,
            lambda: columns_of_inverse(found.solve, len(pivots), pattern.rows, pattern.columns),
        )


class _Elimination:
    """Small diagonal blocks D, coupled by B to the rest C, which leaves C - BᵀD⁻¹B."""

    def __init__(self, pattern: Pattern, colours: Array, chosen: list[int], blocks: Array) -> None:
        self.pattern = pattern
        self._first = first = blocks >= 0
        count = blocks.max() + 1
        self._shape = count, len(chosen)
        seats = (colours[:, None] == chosen).argmax(axis=1)
        self._seats = blocks[first], seats[first]
        rows, columns, later = pattern.rows, pattern.columns, np.cumsum(~first) - 1
        self._within = within = np.flatnonzero(first[rows] & first[columns])
        self._in_blocks = blocks[rows[within]], seats[rows[within]], seats[columns[within]]
        self._rest: Plan | None = None
        if first.all():
            return
        self._across = across = np.flatnonzero(first[rows] != first[columns])
        ends = rows[across], columns[across]
        own, other = np.where(first[ends[0]], ends, ends[::-1])
        size = int(later[-1]) + 1
        self._coupling = coupling = Pattern(blocks[own], later[other], (count, size))
        self._in_coupling = seats[own], coupling.places(blocks[own], later[other])
        self._beyond = beyond = np.flatnonzero(~first[rows] & ~first[columns])
        kept = later[rows[beyond]], later[columns[beyond]]
        filled = (coupling.matrix().T @ coupling.matrix()).tocoo()
        whole = Pattern(np.r_[kept[0], filled.row], np.r_[kept[1], filled.col], (size, size))
        self._rest = plan(whole, colours[~first])
        self._in_rest = self._rest.pattern.places(*kept)

    def factor(self, values: Array) -> Factor:
        count, width = self._shape
        blocks = np.tile(np.eye(width), (count, 1, 1))
        blocks[self._in_blocks] = values[self._within]
        log_determinant, inverses = _invert(blocks)
        rest, coupled, solved = None, [], []
        if self._rest is not None:
            coupling = np.zeros((width, len(self._coupling)))
            coupling[self._in_coupling] = values[self._across]
            weights = np.einsum("mkl,lm->km", inverses[self._coupling.rows], coupling)
            coupled, solved = ([*map(self._coupling.matrix, part)] for part in (coupling, weights))
            schur = -self._rest.pattern.sample(
                sum(b.T @ y for b, y in zip(coupled, solved, strict=True))
            )
            schur[self._in_rest] += values[self._beyond]
            rest = self._rest.factor(schur)
            log_determinant += rest.log_determinant

        def solve(right: Array) -> Array:
            own, answer = np.zeros((count, width, right.shape[1])), np.empty_like(right)
            own[self._seats] = right[self._first]
            found = np.einsum("gkl,glc->gkc", inverses, own)
            if rest is not None:
                reduced = right[~self._first] - sum(y.T @ own[:, k] for k, y in enumerate(solved))
                answer[~self._first] = others = rest.solve(reduced)
                found -= np.stack([y @ others for y in solved], axis=1)
            answer[self._first] = found[self._seats]
            return answer

        def inverse() -> Array:
            entries, own = np.empty(len(values)), inverses.copy()
            if rest is not None and self._rest is not None:
                inner = rest.inverse()
                entries[self._beyond] = inner[self._in_rest]
                matrix = self._rest.pattern.matrix(inner)
                across = -np.array([self._coupled_part(y, matrix) for y in solved])
                entries[self._across] = across[self._in_coupling]
                for k, j in np.ndindex(width, width):
                    own[:, k, j] -= np.bincount(self._coupling.rows, across[k] * weights[j], count)
            entries[self._within] = own[self._in_blocks]
            return entries

        return Factor(log_determinant, solve, inverse)

    def _coupled_part(self, left: Array, right: Array) -> Array:
        """A product's values where the blocks are coupled, a few of its rows at a time."""
        coupling, parts = self._coupling, []
        count, size = coupling.shape
        filling = size if isinstance(right, np.ndarray) else int(np.diff(right.indptr).max())
        step = max(_CHUNK_CELLS // filling, 1)
        for first in range(0, count, step):
            span = slice(*coupling.starts[[first, min(first + step, count)]])
            if span.start < span.stop:
                product = left[first : first + step] @ right
                parts.append(product[coupling.rows[span] - first, coupling.columns[span]])
        return np.concatenate([np.zeros(0), *parts])


def _invert(blocks: Array) -> tuple[float, Array]:
    """The total log determinant and the inverses, by Gauss-Jordan steps on all blocks at once."""
    swept, total = blocks.transpose(1, 2, 0).copy(), 0.0
    for index in range(len(swept)):
        pivot, column = swept[index, index].copy(), swept[:, index].copy()
        if not (pivot > 0).all():
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        total += np.log(pivot).sum()
        swept -= column[:, None] * (column / pivot)
        swept[index] = swept[:, index] = column / pivot
        swept[index, index] = -1 / pivot
    return float(total), -swept.transpose(2, 0, 1)
