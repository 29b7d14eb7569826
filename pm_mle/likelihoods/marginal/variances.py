"""A linear mixed model's variances, ψ = (Ψ, s), as a function of some points (rows)."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.memo import LastCall
from pm_mle.likelihoods.predictors import Differentiable, Many, affine_columns, many
from pm_mle.solver import Box

_STEP = 1e-6


@dataclass(frozen=True)
class _Numbers:
    """A small function at some points, in a batch if there are several and it has that form."""

    function: Differentiable
    # The places of its coordinates among all those of the variances.
    places: Array
    size: int

    @cached_property
    def _batch(self) -> Many | None:
        return many(self.function, None)

    @cached_property
    def _curved(self) -> list[tuple[int, int]]:
        """The place and the index of each coordinate outside a set in which φ is affine."""
        columns, affine = self.function.columns, affine_columns(self.function)
        return [*zip(self.places[~affine].tolist(), columns[~affine].tolist(), strict=True)]

    def values(self, points: Array) -> Array:
        if len(points) == 1 or self._batch is None:
            return np.array([*map(self.function, points)])
        values = self._batch.values(points)
        return np.broadcast_to(values, (len(points), values.shape[1]))

    def slopes(self, points: Array) -> Array:
        """By coordinate, point and number."""
        if len(points) == 1 or self._batch is None:
            own = np.array([*map(self.function.jacobian, points)]).mT
        else:
            own = self._batch.at(points)[1]
        found = np.zeros((self.size, len(points), own.shape[2]))
        found[self.places] = own.swapaxes(0, 1)
        return found

    def bends(self, points: Array, box: Box, values: Array, slopes: Array, form: Array) -> Array:
        """By point, the Hessian of φᵀAφ, where φ is the numbers and A the symmetric ``form``.

        Its differences stay in the box. They are of the whole, which is often a polynomial of low
        degree where φ is not, as for the root of a variance.
        """
        found = np.asarray(2 * (own := slopes.swapaxes(0, 1)) @ form @ own.mT)
        if not self._curved:
            return found
        here = np.vecdot(slopes, np.matvec(form, values))
        width = box.upper - box.lower
        sizes = np.where(np.abs(points) > 1e-50, np.abs(points), 1)
        sizes = np.where((width > 0) & (width < np.inf), np.minimum(width, sizes.clip(1)), sizes)
        steps = _STEP * np.where(points + 2 * _STEP * sizes < box.upper, sizes, -sizes)
        for place, index in self._curved:
            moved = points.copy()
            moved[:, index] += steps[:, index]
            changes = np.vecdot(self.slopes(moved), np.matvec(form, self.values(moved))) - here
            found[:, place] = found[..., place] = (2 * changes / (moved - points)[:, index]).T
        return found


@dataclass(frozen=True)
class Variances:
    """The effects' root is Λ = ``mixing`` φ, for the ``numbers`` φ. Ψ is ΛΛᵀ, and s is σ²."""

    numbers: Differentiable
    mixing: Array
    # None if the rows' variances are known, and so are in W.
    sigma: Differentiable | None

    @cached_property
    def columns(self) -> Array:
        own = self.sigma.columns if self.sigma else np.zeros(0, dtype=int)
        return np.union1d(self.numbers.columns, own)

    @cached_property
    def parts(self) -> list[_Numbers]:
        """φ, and any σ."""
        functions = [self.numbers, *([self.sigma] if self.sigma else [])]
        columns = self.columns
        return [_Numbers(f, np.searchsorted(columns, f.columns), len(columns)) for f in functions]

    def at(self, points: Array) -> "VariancesAt":
        """The last single point is remembered, since a start, ML and REML often share one."""
        return self._at_one(points[0]) if len(points) == 1 else VariancesAt(self, points)

    @cached_property
    def _at_one(self) -> "LastCall[VariancesAt]":
        return LastCall(lambda point: VariancesAt(self, point[None].copy()))

    def __reduce__(self) -> tuple[object, ...]:
        return Variances, (self.numbers, self.mixing, self.sigma)


class VariancesAt:
    """ψ at some points. Λ and Ψ are by point, row and column; slopes have a coordinate first."""

    def __init__(self, variances: Variances, points: Array) -> None:
        self._variances, self._points = variances, points
        numbers, *sigma = self._values = [part.values(points) for part in variances.parts]
        self.root = self._mixed(numbers)
        self._sigma = sigma[0][:, 0] if sigma else np.ones(len(points))
        self.noise = self._sigma**2

    def _mixed(self, numbers: Array) -> Array:
        mixing = self._variances.mixing
        flat = numbers @ mixing.reshape(-1, mixing.shape[2]).T
        return np.asarray(flat.reshape(*numbers.shape[:-1], *mixing.shape[:2]))

    @cached_property
    def _own_slopes(self) -> list[Array]:
        return [part.slopes(self._points) for part in self._variances.parts]

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        """Those of Ψ and of s."""
        numbers, *sigma = self._own_slopes
        of_root, of_sigma = self._mixed(numbers), sigma[0][..., 0] if sigma else 0 * numbers[..., 0]
        half = of_root @ self.root.mT
        return half + half.mT, 2 * self._sigma * of_sigma

    def bends(self, box: Box, on_spread: Array, on_noise: Array) -> Array:
        """By point, the Hessian of a sum of Ψ's entries and s, with these weights."""
        parts, mixing = self._variances.parts, self._variances.mixing
        forms = np.einsum("nab,akl,bkm->nlm", on_spread, mixing, mixing), on_noise[:, None, None]
        each = zip(parts, self._values, self._own_slopes, forms, strict=False)
        return np.asarray(sum(part.bends(self._points, box, *own) for part, *own in each))


class Entries:
    """Some ψ as `VariancesAt` gives them, in coordinates in which they are linear.

    Those are the lower triangle of the symmetric E in Ψ + ΛEΛᵀ, and then any e in s (1 + e). So
    they do not depend on the units or the origin of Z's columns.
    """

    def __init__(self, root: Array, noise: Array, *, has_sigma: bool) -> None:
        self.root, self.noise = root, noise
        rows, columns = lower_triangle(root.shape[1])
        by_column = root.transpose(2, 0, 1)
        half = np.zeros((len(rows) + has_sigma, *root.shape))
        half[: len(rows)] = by_column[rows, :, :, None] * by_column[columns, :, None]
        self.slopes = half + half.mT, noise * (np.arange(len(half)) >= len(rows))[:, None]

    def bends(self, box: Box, on_spread: Array, on_noise: Array) -> Array:
        return np.zeros(1)

    def after(self, steps: Array) -> tuple[Array, Array]:
        """Ψ and s at the end of some steps (rows)."""
        of_spread, of_noise = self.slopes
        spread = self.root @ self.root.mT + np.einsum("jnab,nj->nab", of_spread, steps)
        return spread, self.noise + np.vecdot(steps, of_noise.T)


lower_triangle = cache(np.tril_indices)
