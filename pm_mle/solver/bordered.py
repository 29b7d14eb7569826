"""A curvature with a large diagonal block, which is eliminated instead of being decomposed.

No row of data has two levels of one factor, so their block D of the curvature is diagonal. With the
*inner* coordinates of that block first, and then the *border*,

    H = [ D   B ]  =  Lᵀ [ D  0 ] L,    L = [ I  C ],    C = D⁻¹B,    S = A - BᵀC.
        [ Bᵀ  A ]        [ 0  S ]           [ 0  I ]

Only the Schur complement S is decomposed. A step u in the border, together with -Cu in the inner
coordinates, has the curvature uᵀSu and is conjugate to every inner axis.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pm_mle.core.arrays import Array
from pm_mle.core.limits import require_dense
from pm_mle.core.structured import Matrix, Structured, placed
from pm_mle.solver.curvature import Curvature, Spectrum, floor_of


@dataclass(frozen=True)
class Blocks:
    """D, B and A, which are sums over rows."""

    diagonal: Array
    across: Array
    corner: Array

    def __add__(self, other: "Blocks") -> "Blocks":
        return Blocks(
            self.diagonal + other.diagonal, self.across + other.across, self.corner + other.corner
        )


class Bordered(Curvature):
    """Its spectrum has vectors that are conjugate under H, and only nearly orthogonal."""

    def __init__(self, inner: Array, diagonal: Array, ratios: Array, complement: Curvature) -> None:
        super().__init__()
        # Which coordinates are inner; and D, C and S.
        self.inner, self.diagonal, self.ratios, self.complement = (
            inner,
            diagonal,
            ratios,
            complement,
        )

    @classmethod
    def of(cls, inner: Array, blocks: Blocks) -> "Bordered":
        diagonal, across = blocks.diagonal, blocks.across
        with np.errstate(all="ignore"):
            # A level with no curvature has no row that counts, and so nothing in B either.
            ratios = across / np.where(diagonal == 0, np.inf, diagonal)[:, None]
            explained = across.T @ ratios
            complement = Curvature(blocks.corner - (explained + explained.T) / 2)
        return cls(inner, diagonal, ratios, complement)

    @cached_property
    def matrix(self) -> Array:
        require_dense(len(self.inner), len(self.inner))
        inner, border = np.flatnonzero(self.inner), np.flatnonzero(~self.inner)
        whole, across = np.zeros((len(self.inner),) * 2), self.ratios * self.diagonal[:, None]
        whole[inner, inner] = self.diagonal
        whole[np.ix_(inner, border)], whole[np.ix_(border, inner)] = across, across.T
        whole[np.ix_(border, border)] = self.complement.matrix + across.T @ self.ratios
        return whole

    @cached_property
    def norms(self) -> Array:
        own = np.empty(len(self.inner))
        explained = np.einsum("i,ij,ij->j", self.diagonal, self.ratios, self.ratios)
        own[self.inner], own[~self.inner] = (
            self.diagonal,
            np.diag(self.complement.matrix) + explained,
        )
        return np.asarray(np.sqrt(np.abs(own)))

    @cached_property
    def finite(self) -> bool:
        return bool(self.complement.finite and np.isfinite(self.norms).all())

    @property
    def precise(self) -> bool:
        return self.complement.precise

    def along(self, step: Array) -> float:
        return float(self.between(step, step))

    def between(self, directions: Matrix, step: Array) -> Array:
        step = np.asarray(step)
        if isinstance(directions, Structured):
            return np.asarray(directions.T @ self._times(step))
        first, second = (v[self.inner] + self.ratios @ v[~self.inner] for v in (directions, step))
        own = self.complement.between(directions[~self.inner], step[~self.inner])
        return np.asarray((first.T * self.diagonal) @ second + own)

    def _times(self, step: Array) -> Array:
        """H times a step, or times some columns."""
        whole, border = np.empty_like(step), step[~self.inner]
        whole[self.inner] = own = ((step[self.inner] + self.ratios @ border).T * self.diagonal).T
        whole[~self.inner] = self.ratios.T @ own + self.complement.between(
            np.eye(len(border)), border
        )
        return whole

    def lifted(self, steps: Array) -> Array:
        """Some steps (columns) in the border, with the inner steps that cost the least."""
        whole = np.empty((len(self.inner), steps.shape[1]))
        whole[self.inner], whole[~self.inner] = -self.ratios @ steps, steps
        return whole

    def factor(self, scale: Array | None = None) -> Matrix:
        inner, roots = np.flatnonzero(self.inner), np.sqrt(self.diagonal.clip(0))
        left = np.vstack(
            [self.ratios * roots[:, None], self.complement.factor(self.norms[~self.inner])]
        )
        entries = sparse.csr_array(
            (roots, (np.arange(len(inner)), inner)), (len(left), len(self.inner))
        )
        border = placed(np.eye(left.shape[1]), np.flatnonzero(~self.inner), len(self.inner))
        return Structured(entries, left, border)

    def refined(
        self, product: Callable[[Array], Array], condition: float, scale: Array | None = None
    ) -> Curvature:
        if self.precise or not self.finite:
            return self

        def of_complement(steps: Array) -> Array:
            whole = product(self.lifted(steps))
            return np.asarray(whole[~self.inner] - self.ratios.T @ whole[self.inner])

        # S is a difference, so its rounding error is in proportion to A and not to itself.
        complement = self.complement.refined(of_complement, condition, self.norms[~self.inner])
        if complement is self.complement:
            return self
        other = copy(self)
        other.complement, other._last = complement, None
        return other

    def _decompose(self, free: Array, scale: Array) -> Spectrum:
        moving, complement = free[self.inner], self.complement
        if (held := ~moving & (self.diagonal != 0)).any():
            # A level that is held does not follow the border, and so gives back its part of A.
            own, sizes = self.ratios[held], self.diagonal[held]
            complement = complement + (
                Curvature(root=np.linalg.qr(own * np.sqrt(sizes)[:, None], mode="r"))
                if (sizes > 0).all()
                else Curvature((own.T * sizes) @ own)
            )
        border = complement.spectrum(free[~self.inner], scale[~self.inner])
        left = self.lifted(border.directions) * np.where(free, scale, 0)[:, None]
        places = np.flatnonzero(self.inner & free)
        values = np.concatenate([self.diagonal[moving] / scale[places] ** 2, border.values])
        floor = floor_of(values, border.rooted)
        if (flat := np.abs(border.values) <= floor).any():
            left[:, flat] = np.linalg.qr(left[:, flat])[0]
        count, shape = len(places), (len(free), len(values))
        entries = sparse.csr_array((np.ones(count), (places, np.arange(count))), shape)
        right = np.eye(len(values), len(flat), -count)
        vectors: Matrix = Structured(entries, left, right)
        return Spectrum(values, vectors, scale, floor, border.rooted)
