"""The trust-region iteration with a batch axis: many small problems, stepped at once.

The step and the rule for its radius are those of `minimize`. What that does for hard cases, such
as corners and curved valleys, is left out, so a member that does not converge here goes on alone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from pm_mle.core.arrays import EPS, Array, span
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
# From this decrement, a last step with the corrected curvature ends within 1e-8 standard errors.
_POLISHED = 1e-13


class Expansions(NamedTuple):
    """As `Quadratic`, with a leading axis over members."""

    values: Array
    gradients: Array
    curvatures: Array
    units: Array

    @property
    def finite(self) -> Array:
        total = self.values + np.einsum("mi->m", self.gradients)
        return np.asarray(np.isfinite(total + np.einsum("mij->m", self.curvatures)))

    def select(self, members: Array) -> "Expansions":
        return Expansions(*[each.take(members, 0) for each in self])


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
        self.keep(np.flatnonzero(finite := self.local.finite))
        found.local.values[~finite] = np.inf
        for iteration in range(max_iter + 1):
            if len(self.members):
                self.step(found, stop=iteration == max_iter, last_step=last_step)
        return found

    def keep(self, chosen: Array) -> None:
        if 0 < len(chosen) < len(self.members):
            self.batch = self.batch.select(chosen)
        self.box = Box(self.box.lower.take(chosen, 0), self.box.upper.take(chosen, 0))
        self.local, self.points = self.local.select(chosen), self.points.take(chosen, 0)
        self.members, self.finished = self.members[chosen], self.finished[chosen]
        self.scale, self.radius = self.scale.take(chosen, 0), self.radius[chosen]

    def step(self, found: Solutions, *, stop: bool, last_step: bool) -> None:
        """Record the members that have finished, and try a step for each of the others."""
        values, gradients, curvatures, units = self.local
        norms = np.sqrt(np.abs(np.einsum("mii->mi", curvatures)))
        self.scale = remembered_scale(self.scale, norms)
        if not (free := self.box.inside(self.points)).all(where=(curved := norms > 0)):
            free = ~self.box.blocks(self.points, -gradients)
        inverse = np.where(free & curved, 1 / self.scale, 0)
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
        if len(ending := (~self.finished & (arrived | stuck | stop)).nonzero()[0]):
            places = self.members[ending]
            # The last step doubles the correct digits, unless it is long since the value is level.
            small = (
                last_step & arrived & (np.vecdot(v := steps * norms, v) < 1e6 * self.wanted * units)
            )
            found.points[places] = np.where(small[:, None], trials, self.points).take(ending, 0)
            found.converged[places] = arrived[ending]
            for whole, own in zip(found.local, self.local, strict=True):
                whole[places] = own.take(ending, 0)
            self.finished[ending] = True
        lengths = np.sqrt(np.vecdot(v := steps * self.scale, v))
        endgame = decrements <= ENDGAME * units + 10 * noise
        if np.count_nonzero(self.finished) >= _FINISHED_SHARE * len(self.members):
            self.keep(going := (~self.finished).nonzero()[0])
            if not len(going):
                return
            trials, predicted, noise, damping, lengths, endgame = (
                each.take(going, 0)
                for each in (trials, predicted, noise, damping, lengths, endgame)
            )
        reached = self.batch.expand(trials)
        gains = np.where(reached.finite, self.local.values - reached.values, -np.inf)
        ratios = np.where(predicted > 0, gains / predicted, np.minimum(gains, 0))
        ratios[endgame & (np.abs(gains - predicted) <= noise + 1e-10 * self.local.units)] = 1
        self.radius = next_radius(self.radius, lengths, ratios, damping)
        if len(refused := (~(ratios > ACCEPTED)).nonzero()[0]):
            for new, old in zip((trials, *reached), (self.points, *self.local), strict=True):
                new[refused] = old.take(refused, 0)
        self.points, self.local = trials, reached


def _scaled(curvatures: Array, inverse: Array) -> Array:
    """D⁻¹HD⁻¹, with a one on the diagonal of each coordinate that is held."""
    scaled = curvatures * np.einsum("mi,mj->mij", inverse, inverse)
    diagonal = np.einsum("mii->mi", scaled)
    diagonal[...] = np.where(inverse > 0, diagonal * (1 + _FLOOR), 1)
    return np.asarray(scaled)


def _steps(
    curvatures: Array, gradients: Array, inverse: Array, radius: Array
) -> tuple[Array, Array, Array]:
    """Each member's step, damping and decrement. Only a damped step needs the eigenvalues."""
    # The systems leave out the coordinates that no member moves, such as a σ that is profiled.
    steps, moving = np.zeros(gradients.shape), (np.ones(len(inverse)) @ inverse).nonzero()[0]
    if not len(moving):
        return steps, np.zeros(len(steps)), np.zeros(len(steps))
    own = span(moving)
    inverse = inverse[:, own]
    scaled, slopes = _scaled(curvatures[:, own][:, :, own], inverse), gradients[:, own] * inverse
    try:
        weights = np.linalg.solve(scaled, slopes[..., None])[..., 0]
    except np.linalg.LinAlgError:
        weights = np.full_like(slopes, np.nan)
    decrements, damping = np.vecdot(weights, slopes), np.zeros(len(slopes))
    within = (decrements >= 0) & (np.vecdot(weights, weights) <= radius**2)
    if len(others := (~within).nonzero()[0]):
        values, vectors = np.linalg.eigh(_defined(scaled[others]))
        largest = np.maximum(values[:, -1:], 1e-30)
        negative = values < -NEGATIVE * largest
        values = np.where(negative, values, np.maximum(np.abs(values), _FLOOR * largest))
        along = np.vecmat(slopes[others], vectors)
        found, damped = within_radius(values, along, radius[others, None])
        weights[others], damping[others] = np.matvec(vectors, found), damped[:, 0]
        decrements[others] = np.where(negative[:, 0], np.inf, np.vecdot(along, along / values))
    steps[:, own] = -weights * inverse
    return steps, damping, decrements


def _defined(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def newton_steps(curvatures: Array, gradients: Array, free: Array) -> Array:
    """For each member, -H⁻¹g in the coordinates that are free."""
    norms = np.sqrt(np.abs(np.einsum("mii->mi", curvatures)))
    inverse = np.where(free & (norms > 0), 1 / norms, 0)
    return _steps(curvatures, gradients, inverse, np.full(len(norms), np.inf))[0]


def whitenings(curvatures: Array, free: Array) -> tuple[Array, Array]:
    """For each member, W with WᵀHW = I over the free coordinates; NaN unless H is positive there.

    The second result is 1 / trace(H⁻¹) once H is scaled to a unit diagonal. That is at most its
    least eigenvalue, and close to it when that is small.
    """
    size = np.count_nonzero(free)
    # Cholesky's column operations take H to its root, and so take I, stacked below it, to W. The
    # members are the last axis, since LAPACK would spend far longer on each call than in it.
    both = np.zeros((2 * size, size, len(curvatures)))
    both[:size], both[size:] = curvatures.T[free][:, free], np.eye(size)[..., None]
    squares = np.einsum("iim->im", both[:size]).copy()
    with np.errstate(all="ignore"):
        for k in range(size):
            both[:, k] /= np.sqrt(both[k, k])
            both[:, k + 1 :] -= both[:, k, None] * both[k + 1 : size, k]
        found = np.zeros((len(curvatures), len(free), size))
        found[:, free] = np.moveaxis(both[size:], 2, 0)
        return found, 1 / np.einsum("ikm,ikm,im->m", both[size:], both[size:], squares)


def is_above(matrices: Array, least: float) -> Array:
    """Which symmetric matrices have all their eigenvalues above a value."""
    # By Gershgorin's theorem most need no decomposition, since they are nearly diagonal.
    diagonal = np.einsum("mii->mi", matrices)
    found = (diagonal + np.abs(diagonal) - np.abs(matrices).sum(axis=2) > least).all(axis=1)
    if not found.all():
        found[~found] = np.linalg.eigvalsh(_defined(matrices[~found]))[:, 0] > least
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
        basis = _defined(whitenings(local.curvatures, free)[0])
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
    """Minimise closely a batch whose curvature is approximate.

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
        corrected = _Search(_Corrected(batch, corrections), box, points, local, _POLISHED)
        found = corrected.run(max_iter // 4)
    for whole, own in zip(
        (near.points, near.converged, *near.local),
        (found.points, found.converged, *found.local),
        strict=True,
    ):
        whole[members] = own
    return near
