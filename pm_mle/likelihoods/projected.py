"""A batch of sums of squares whose linear coordinates are solved for, as in variable projection.

For f = f₀(θ) + Φ(θ)β, the best β at each θ is a linear least-squares problem. What is left is a
function of θ alone, with far wider basins (Golub and Pereyra, 1973). Its curvature is Kaufman's
(1975): that of the slopes in θ, less what Φ explains of them.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from pm_mle.core.arrays import EPS, Array, quietly
from pm_mle.likelihoods.batch import joined, member_blocks
from pm_mle.solver import Box, Expansions

# Added to the scaled cross-products of Φ, so that equal columns share their coefficient.
_RIDGE = 1e-14


class Separable(Protocol):
    """A function of rows at a batch of points; see `pm_mle.autodiff.batched.Batched`."""

    def run(
        self, points: Array, before: list[Any] | None = None, changed: Array | None = None
    ) -> list[Any]: ...

    def output(self, values: list[Any]) -> Array: ...

    def slopes(self, values: list[Any], coordinates: Array) -> Array: ...

    def select(self, members: Array | slice) -> "Separable": ...


class Solved(NamedTuple):
    """By member: the point with its best β, half its sum of squares, and its weighted residuals."""

    points: Array
    values: Array
    residuals: Array


@dataclass(frozen=True, eq=False)
class Projected:
    """Implements `pm_mle.solver.Batch`. The values of β in a point are ignored."""

    function: Separable
    # By member and row, or one row for all members: the responses, and the roots of their weights.
    wanted: Array
    roots: Array | None
    # Masks of the coordinates β and θ.
    linear: Array
    nonlinear: Array
    # It has a row for each member, or one for all.
    box: Box
    members: int

    @property
    def terms(self) -> int:
        return int(self.wanted.shape[1])

    def select(self, members: Array | slice) -> "Projected":
        def own(values: Array) -> Array:
            return values if len(values) == 1 else values[members]

        return replace(
            self,
            function=self.function.select(members),
            wanted=own(self.wanted),
            roots=None if self.roots is None else own(self.roots),
            box=Box(own(self.box.lower), own(self.box.upper)),
            members=len(np.arange(self.members)[members]),
        )

    @cached_property
    def _blocks(self) -> list[tuple[slice, "Projected"]]:
        blocks = member_blocks(self.members, self.terms)
        return [(block, self.select(block) if len(blocks) > 1 else self) for block in blocks]

    @cached_property
    def _least_value(self) -> Array:
        weighted = self.wanted if self.roots is None else self.wanted * self.roots
        return np.asarray((100 * EPS) ** 2 * np.vecdot(weighted, weighted) + 1e-290)

    def solved(self, points: Array) -> Solved:
        """The best β at each point's θ."""
        parts = quietly(lambda pair: pair[1].project(points[pair[0]])[0], self._blocks)
        return Solved(*map(np.concatenate, zip(*parts, strict=True)))

    def expand(self, points: Array) -> Expansions:
        return joined(quietly(lambda pair: pair[1].expand_block(points[pair[0]]), self._blocks))

    def project(self, points: Array) -> tuple[Solved, list[Any], Array, Array]:
        """Also the run at β = 0, the weighted Φ without columns on a bound, and its products."""
        points = np.where(self.linear, 0, points)
        values = self.function.run(points)
        residuals = self.wanted - self.function.output(values)
        basis = gram = np.zeros(0)
        if self.roots is not None:
            residuals = residuals * self.roots
        if self.linear.any():
            basis = self.function.slopes(values, np.flatnonzero(self.linear))
            if self.roots is not None:
                basis *= self.roots[:, None]
            box = Box(self.box.lower[:, self.linear], self.box.upper[:, self.linear])
            points[:, self.linear], residuals, basis, gram = _bounded(basis, residuals, box)
        squares = np.nan_to_num(np.vecdot(residuals, residuals) / 2, nan=np.inf, posinf=np.inf)
        return Solved(points, squares, residuals), values, basis, gram

    def extremes(self, points: Array, highest: float) -> Array:
        """At each θ, the points where each β is least and greatest with the value at ``highest``.

        The value is a parabola in β with the curvature G = ΦΦᵀ, so they lie along the columns of
        G⁻¹. Those of a θ that cannot come so low are left out.
        """
        (points, squares, _), _, _, gram = self.project(points)
        if not gram.size:
            return points[squares < highest]
        inverse = _solve(gram, np.broadcast_to(np.eye(gram.shape[1]), gram.shape))
        lengths = np.sqrt(2 * (highest - squares)[:, None] / np.einsum("mii->mi", inverse))
        steps = np.zeros((*lengths.shape, points.shape[1]))
        steps[..., self.linear] = inverse * lengths[..., None]
        found = np.vstack([*(points[:, None] - steps), *(points[:, None] + steps)])
        return np.asarray(found[np.isfinite(found).all(axis=1)])

    def expand_block(self, points: Array) -> Expansions:
        (points, squares, residuals), values, basis, gram = self.project(points)
        if basis.size:
            values = self.function.run(points, values, self.linear)
            # Huge coefficients that cancel can fit the rounding error in Φ, which f does not share.
            direct = self.wanted - self.function.output(values)
            direct = direct if self.roots is None else direct * self.roots
            allowed = 1e-6 * squares + 10 * np.sqrt(self._least_value * squares) + self._least_value
            squares = np.where(
                np.abs(np.vecdot(direct, direct) / 2 - squares) <= allowed, squares, np.inf
            )
        own = np.flatnonzero(self.nonlinear)
        slopes = self.function.slopes(values, own)
        if self.roots is not None:
            slopes *= self.roots[:, None]
        if basis.size:
            slopes -= _solve(gram, basis @ slopes.mT).mT @ basis
        gradients, curvatures = np.zeros(points.shape), np.zeros((*points.shape, points.shape[1]))
        gradients[:, own] = -np.vecdot(slopes, residuals[:, None])
        curvatures[:, own[:, None], own] = slopes @ slopes.mT
        units = 2 * np.maximum(squares, self._least_value) / self.terms
        return Expansions(squares, gradients, curvatures, units)


def _bounded(basis: Array, wanted: Array, box: Box) -> tuple[Array, Array, Array, Array]:
    """Least squares in which a coefficient that crosses its bound is held there.

    It gives the coefficients, the residuals, the columns that are not held, and their products.
    """
    held = np.broadcast_to(~box.movable, basis.shape[:2])
    found, newly = box.clip(np.zeros(held.shape)), held
    while True:
        if newly.any():
            wanted = wanted - ((found * newly)[:, None] @ basis)[:, 0]
            basis = basis * ~newly[..., None]
        gram = basis @ basis.mT
        free = _solve(gram, np.vecdot(basis, wanted[:, None])[..., None])[..., 0]
        found = np.where(held, found, box.clip(free))
        if not (newly := ~held & ((free < box.lower) | (free > box.upper))).any():
            return found, wanted - (free[:, None] @ basis)[:, 0], basis, gram
        held = held | newly


def _solve(gram: Array, right: Array) -> Array:
    """G⁻¹R, scaled so that the units of the columns do not matter. A column of zeros gets zero."""
    norms = np.sqrt(np.einsum("mii->mi", gram))[..., None]
    inverse = np.where(norms > 1e-150, 1 / norms, 0)
    if gram.shape[1] == 1:
        return np.asarray(right * inverse * inverse)
    scaled = gram * inverse * inverse.mT
    scaled[~np.isfinite(scaled)] = 0
    np.einsum("mii->mi", scaled)[...] = 1 + _RIDGE
    return np.asarray(np.linalg.solve(scaled, right * inverse) * inverse)
