"""The trust-region iteration with a batch axis: many small problems, stepped at once.

The step and the rule for its radius are those of `minimize`. What that does for hard cases, such
as corners and curved valleys, is left out, so a member that does not converge here goes on alone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from pm_mle.core.arrays import EPS, Array
from pm_mle.solver.curvature import NEGATIVE
from pm_mle.solver.objective import Box
from pm_mle.solver.subproblem import (
    ACCEPTED,
    ENDGAME,
    TOLERANCE_PER_TERM,
    next_radius,
    remembered_scale,
    within_radius,
)

# Finished members are carried along until they are this share, since leaving them out has a cost.
_FINISHED_SHARE = 0.25
# Beside the largest, an eigenvalue below this is rounding error.
_FLOOR = 1e-14
# Where the approximate curvature is corrected, as a decrement; and the step of the differences that
# do so, in standard errors.
_NEAR, _STEP = 1e-4, 1e-5


class Expansions(NamedTuple):
    """As `Quadratic`, with a leading axis over members."""

    values: Array
    gradients: Array
    curvatures: Array
    units: Array

    @property
    def finite(self) -> Array:
        total = self.values + self.gradients.sum(axis=1) + self.curvatures.sum(axis=(1, 2))
        return np.asarray(np.isfinite(total))

    def select(self, members: Array) -> "Expansions":
        return Expansions(*(each[members] for each in self))


class Batch(Protocol):
    """Functions to minimise, each of a point of the same length."""

    @property
    def terms(self) -> int:
        """The number of terms in each value."""

    def expand(self, points: Array) -> Expansions:
        """Each member's expansion at its own point (a row)."""

    def select(self, members: Array) -> "Batch":
        """Some of the members, which may repeat."""


class Solutions(NamedTuple):
    """Where the members stopped. ``local`` is the expansion there, or one small step before."""

    points: Array
    local: Expansions
    converged: Array


def minimize_many(
    batch: Batch, starts: Array, box: Box, max_iter: int, *, tolerance: float = 0.0
) -> Solutions:
    """Minimise each member from its start. The box may have a row for each; see `minimize`."""
    with np.errstate(all="ignore"):
        points = box.clip(starts)
        return _Search(batch, box, points, batch.expand(points), tolerance).run(max_iter)


class _Search:
    def __init__(
        self, batch: Batch, box: Box, points: Array, local: Expansions, tolerance: float
    ) -> None:
        self.batch, self.points, self.local = batch, points, local
        self.box = Box(*np.broadcast_arrays(box.lower, box.upper, points)[:2])
        self.wanted = max(TOLERANCE_PER_TERM * batch.terms, tolerance)
        self.members, self.finished = np.arange(len(points)), np.zeros(len(points), dtype=bool)
        self.scale = np.zeros_like(points)
        # A step of a sum of squares cannot sensibly move the terms by more than their own size.
        self.radius = 2 * np.sqrt(batch.terms * local.units)

    def run(self, max_iter: int, *, last_step: bool = True) -> Solutions:
        found = Solutions(self.points, self.local, np.zeros(len(self.points), dtype=bool))
        self.keep(finite := self.local.finite)
        found.local.values[~finite] = np.inf
        for iteration in range(max_iter + 1):
            if len(self.members):
                self.step(found, stop=iteration == max_iter, last_step=last_step)
        return found

    def keep(self, chosen: Array) -> None:
        if chosen.any() and not chosen.all():
            self.batch = self.batch.select(np.flatnonzero(chosen))
        self.box = Box(self.box.lower[chosen], self.box.upper[chosen])
        self.local, self.points = self.local.select(chosen), self.points[chosen]
        self.members, self.finished = self.members[chosen], self.finished[chosen]
        self.scale, self.radius = self.scale[chosen], self.radius[chosen]

    def step(self, found: Solutions, *, stop: bool, last_step: bool) -> None:
        """Record the members that have finished, and try a step for each of the others."""
        values, gradients, curvatures, units = self.local
        norms = np.sqrt(np.abs(np.einsum("mii->mi", curvatures)))
        self.scale = remembered_scale(self.scale, norms)
        free = ~self.box.blocks(self.points, -gradients) & (norms > 0)
        inverse = np.where(free, 1 / self.scale, 0)
        steps, damping, decrements = _steps(curvatures, gradients, inverse, self.radius)
        trials = self.box.clip(self.points + steps)
        steps = trials - self.points
        predicted = -np.vecdot(steps, gradients + np.einsum("mij,mj->mi", curvatures, steps) / 2)
        # As `Quadratic.resolution` and `Quadratic.noise`.
        resolution = np.minimum(EPS * np.vecdot(norms, np.abs(self.points)), 1e-4 * np.sqrt(units))
        noise = 4 * (EPS * np.abs(values) + resolution * np.sqrt(self.batch.terms * units))
        arrived = decrements <= self.wanted * units + (8 * resolution) ** 2
        stuck = (damping > 0) & (
            self.radius * np.sqrt(np.vecdot(v := gradients * inverse, v)) < noise
        )
        if (ending := ~self.finished & (arrived | stuck | stop)).any():
            places = self.members[ending]
            # The last step doubles the correct digits, unless it is long since the value is level.
            small = (
                last_step & arrived & (np.vecdot(v := steps * norms, v) < 1e6 * self.wanted * units)
            )
            found.points[places] = np.where(small[:, None], trials, self.points)[ending]
            found.converged[places] = arrived[ending]
            for whole, own in zip(found.local, self.local, strict=True):
                whole[places] = own[ending]
            self.finished |= ending
        lengths = np.sqrt(np.vecdot(v := steps * self.scale, v))
        endgame = decrements <= ENDGAME * units + 10 * noise
        if self.finished.mean() >= _FINISHED_SHARE:
            going = ~self.finished
            self.keep(going)
            if not going.any():
                return
            trials, predicted, noise, damping, lengths, endgame = (
                each[going] for each in (trials, predicted, noise, damping, lengths, endgame)
            )
        reached = self.batch.expand(trials)
        gains = np.where(reached.finite, self.local.values - reached.values, -np.inf)
        ratios = np.where(predicted > 0, gains / predicted, np.minimum(gains, 0))
        ratios[endgame & (np.abs(gains - predicted) <= noise + 1e-10 * self.local.units)] = 1
        self.radius = next_radius(self.radius, lengths, ratios, damping)
        refused = ~(ratios > ACCEPTED)
        for new, old in zip((trials, *reached), (self.points, *self.local), strict=True):
            new[refused] = old[refused]
        self.points, self.local = trials, reached


def _scaled(curvatures: Array, inverse: Array) -> Array:
    """D⁻¹HD⁻¹, with a one on the diagonal of each coordinate that is held."""
    scaled = curvatures * inverse[:, :, None] * inverse[:, None, :]
    diagonal = np.einsum("mii->mi", scaled)
    diagonal[...] = np.where(inverse > 0, diagonal * (1 + _FLOOR), 1)
    return np.asarray(scaled)


def _steps(
    curvatures: Array, gradients: Array, inverse: Array, radius: Array
) -> tuple[Array, Array, Array]:
    """Each member's step, damping and decrement. Only a damped step needs the eigenvalues."""
    scaled, slopes = _scaled(curvatures, inverse), gradients * inverse
    try:
        weights = np.linalg.solve(scaled, slopes[..., None])[..., 0]
    except np.linalg.LinAlgError:
        weights = np.full_like(slopes, np.nan)
    decrements, damping = np.vecdot(weights, slopes), np.zeros(len(slopes))
    if (others := ~((decrements >= 0) & (np.vecdot(weights, weights) <= radius**2))).any():
        values, vectors = np.linalg.eigh(np.nan_to_num(scaled[others], posinf=0, neginf=0))
        largest = values[:, -1:].clip(1e-30)
        negative = values < -NEGATIVE * largest
        values = np.where(negative, values, np.maximum(np.abs(values), _FLOOR * largest))
        along = np.einsum("mi,mij->mj", slopes[others], vectors)
        own, damped = within_radius(values, along, radius[others, None])
        weights[others], damping[others] = np.einsum("mij,mj->mi", vectors, own), damped[:, 0]
        decrements[others] = np.where(negative[:, 0], np.inf, np.vecdot(along, along / values))
    return -weights * inverse, damping, decrements


def newton_steps(curvatures: Array, gradients: Array, free: Array) -> Array:
    """For each member, -H⁻¹g in the coordinates that are free."""
    norms = np.sqrt(np.abs(np.einsum("mii->mi", curvatures)))
    inverse = np.where(free & (norms > 0), 1 / norms, 0)
    return _steps(curvatures, gradients, inverse, np.full(len(norms), np.inf))[0]


def whitenings(curvatures: Array, free: Array) -> tuple[Array, Array]:
    """For each member, W with WᵀHW = I over the free coordinates, and H's least scaled eigenvalue.

    W has no meaning unless that eigenvalue is positive.
    """
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.abs(np.einsum("mii->mi", curvatures)))[:, free]
        scaled = curvatures[:, free][:, :, free] / norms[:, :, None] / norms[:, None, :]
        values, vectors = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
        found = np.zeros((len(norms), len(free), norms.shape[1]))
        found[:, free] = vectors / norms[:, :, None] / np.sqrt(values)[:, None, :]
    return found, values[:, 0]


def is_above(matrices: Array, least: float) -> Array:
    """Which symmetric matrices have all their eigenvalues above a value."""
    # By Gershgorin's theorem most need no decomposition, since they are nearly diagonal.
    diagonal = np.einsum("mii->mi", matrices)
    found = (diagonal + np.abs(diagonal) - np.abs(matrices).sum(axis=2) > least).all(axis=1)
    found[~found] = (
        np.linalg.eigvalsh(np.nan_to_num(matrices[~found], posinf=0, neginf=0))[:, 0] > least
    )
    return np.asarray(found)


@dataclass(frozen=True)
class _Corrected:
    """A batch whose curvatures gain the part of the Hessian that they leave out."""

    inner: Batch
    corrections: Array

    @property
    def terms(self) -> int:
        return self.inner.terms

    def expand(self, points: Array) -> Expansions:
        local = self.inner.expand(points)
        return local._replace(curvatures=local.curvatures + self.corrections)

    def select(self, members: Array) -> "_Corrected":
        return _Corrected(self.inner.select(members), self.corrections[members])


@dataclass(frozen=True)
class Differenced:
    """A batch whose curvature is the Hessian, by differences of its gradient at every point.

    On a plateau, an approximate curvature says nothing, not even of the size of a step. So the
    steps go by the size of each coordinate. A small batch takes them all in the time of one.
    """

    inner: Batch
    members: int
    # The coordinates that move.
    places: Array

    @property
    def terms(self) -> int:
        return self.inner.terms

    def select(self, members: Array) -> "Differenced":
        return Differenced(self.inner.select(members), len(members), self.places)

    @cached_property
    def _copies(self) -> Batch:
        return self.inner.select(np.tile(np.arange(self.members), len(self.places) + 1))

    def expand(self, points: Array) -> Expansions:
        places, count = self.places, len(points)
        steps = np.sqrt(EPS) * np.where(points == 0, 1, np.abs(points))[:, places].T
        moved = np.tile(points, (len(places) + 1, 1, 1))
        moved[np.arange(1, len(moved)), :, places] += steps
        every = self._copies.expand(moved.reshape(-1, points.shape[1]))
        gradients = every.gradients.reshape(moved.shape)[..., places]
        hessians = np.moveaxis((gradients[1:] - gradients[0]) / steps[..., None], 0, 1)
        local = Expansions(*(each[:count] for each in every))
        local.curvatures[:, places[:, None], places] = (hessians + hessians.mT) / 2
        return local


def left_out(
    batch: Batch, points: Array, local: Expansions, free: Array, *, central: bool = False
) -> Array:
    """The Hessian less the batch's own curvature, by differences of the gradient."""
    with np.errstate(all="ignore"):
        basis = np.nan_to_num(whitenings(local.curvatures, free)[0], posinf=0, neginf=0)
        steps = _STEP * np.sqrt(local.units)[:, None]
        shifts, copies = (
            steps * np.moveaxis(basis, 2, 0),
            np.tile(np.arange(len(points)), free.sum()),
        )
        moved = batch.select(copies)

        def gradients(side: int) -> Array:
            found = moved.expand((points + side * shifts).reshape(len(copies), -1)).gradients
            return found.reshape(shifts.shape)

        changes = (gradients(1) - gradients(-1)) / 2 if central else gradients(1) - local.gradients
        # With the curvature C and its whitening W, the Hessian is H = (HW)(CW)ᵀ.
        hessians = np.moveaxis(changes / steps, 0, 2) @ (local.curvatures @ basis).mT
        found = ((hessians + hessians.mT) / 2 - local.curvatures) * np.outer(free, free)
    return np.asarray(found)


def polish_many(batch: Batch, starts: Array, box: Box, max_iter: int) -> Solutions:
    """Minimise to every digit a batch whose curvature is approximate.

    Near the minimum it is corrected to the Hessian, so that few more steps are needed. The
    solutions have that Hessian.
    """
    with np.errstate(all="ignore"):
        points = box.clip(starts)
        near = _Search(batch, box, points, batch.expand(points), _NEAR).run(
            max_iter, last_step=False
        )
        if not len(members := np.flatnonzero(near.converged)):
            return near
        batch, points, local = (
            batch.select(members),
            near.points[members],
            near.local.select(members),
        )
        corrections = left_out(batch, points, local, box.movable)
        local = local._replace(curvatures=local.curvatures + corrections)
        found = _Search(_Corrected(batch, corrections), box, points, local, 0.0).run(max_iter // 4)
    for whole, own in zip(
        (near.points, near.converged, *near.local),
        (found.points, found.converged, *found.local),
        strict=True,
    ):
        whole[members] = own
    return near
