"""The posterior in coordinates that have no bounds, with its mode and curvature there."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_mle.autodiff.batches import at_points, has_loops
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.log_density import LogDensity
from pm_mle.bayes.density import Density, draw_effects
from pm_mle.bayes.effects_chain import EffectsChain, can_carry
from pm_mle.bayes.propriety import REACH, endless_values
from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.latent import marginal_of
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.penalties import Penalised
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.model.problem import Problem
from pm_mle.solver import Box, Curvature, Objective, Quadratic, Status, minimize

# A loop that PyTensor runs in Python costs about this many times what its size suggests.
_LOOP_COST = 30
# What a point costs apart from its rows.
_ROWS_PER_POINT = 20
_VALLEY_POINTS, _VALLEY = 25, 0.5
# The curvature is of no use if the true width is under this share of what it gives.
_MISLEADING = 0.3
_LADDER = np.geomspace(1e-8, 1e8, 65)
LATENT = "the model has latent, discrete or imputed variables"


class Unsuitable(Exception):
    """A sampler that relies on the mode cannot be trusted here. The message says why."""


class Peak(NamedTuple):
    """A local maximum, with the normal law that has its curvature."""

    point: Array
    # Times its transpose, this is the law's covariance.
    root: Array
    # The objective: the negative log density, less a constant.
    value: float
    # False if the curvature was of no use, as at a corner, and the widths were measured.
    smooth: bool = True

    @property
    def log_mass(self) -> float:
        """By Laplace's method, less a constant."""
        return float(np.linalg.slogdet(self.root)[1]) - self.value

    @property
    def spreads(self) -> Array:
        """Each coordinate's standard deviation."""
        return np.asarray(np.linalg.norm(self.root, axis=1))

    def distance(self, point: Array) -> float:
        """In standard deviations."""
        return float(np.linalg.norm(np.linalg.solve(self.root, point - self.point)))


@dataclass(frozen=True)
class _Opening:
    """Maps all numbers into a box: by the exponential for one bound, and the logistic for two."""

    box: Box

    @cached_property
    def _kinds(self) -> tuple[Array, Array, Array, Array]:
        """Which coordinates have one bound and which two, and each one's origin and extent."""
        lower, upper = self.box.lower, self.box.upper
        below, above = np.isfinite(lower), np.isfinite(upper)
        size = np.where(below, np.where(above, upper - lower, 1), -1)
        return below ^ above, below & above, np.where(below, lower, upper), size

    def points(self, free: Array) -> tuple[Array, Array]:
        """The points in the box, and the log of the volume by which the map stretches each."""
        one, two, origin, size = self._kinds
        points, inner = free.copy(), free[..., two]
        points[..., one] = origin[one] + size[one] * np.exp(free[..., one])
        points[..., two] = origin[two] + size[two] * special.expit(inner)
        squeeze = special.log_expit(inner) + special.log_expit(-inner)
        return points, free[..., one].sum(axis=-1) + squeeze.sum(axis=-1)

    def inverse(self, point: Array) -> Array:
        one, two, origin, size = self._kinds
        share = (point - origin) / size
        return np.where(one, np.log(share), np.where(two, special.logit(share), point))

    def slopes(self, free: Array) -> tuple[Array, Array, Array]:
        """The map's derivative, and the first and second derivatives of the log of that."""
        one, two, _, size = self._kinds
        up, down = special.expit(free), special.expit(-free)
        return (
            np.select([one, two], [size * np.exp(free), size * up * down], 1.0),
            np.select([one, two], [1.0, down - up], 0.0),
            -2 * up * down * two,
        )


@dataclass(frozen=True)
class _Opened:
    """A negative log density over a box, as one over all numbers."""

    inner: Likelihood
    opening: _Opening
    convex = False

    def value(self, point: Array) -> float:
        inside, volume = self.opening.points(point)
        return self.inner.value(inside) - float(volume)

    def gradient(self, point: Array) -> tuple[float, Array]:
        (inside, volume), (slope, growth, _) = (
            self.opening.points(point),
            self.opening.slopes(point),
        )
        value, gradient = self.inner.gradient(inside)
        return value - float(volume), gradient * slope - growth

    def quadratic(self, point: Array) -> Quadratic:
        inside, volume = self.opening.points(point)
        slope, growth, geodesic_gradient = self.opening.slopes(point)
        local = self.inner.quadratic(inside)
        own = local.curvature
        carried = (
            Curvature(own.matrix * np.outer(slope, slope))
            if own.root is None
            else Curvature(root=own.root * slope)
        )
        extra = np.maximum(local.gradient * slope * growth - geodesic_gradient, 0)
        return Quadratic(
            local.value - float(volume),
            local.gradient * slope - growth,
            carried + Curvature(root=np.diag(np.sqrt(extra))),
            local.terms,
            exact=False,
        )


class Unbounded:
    """A posterior over all real vectors. Its Jacobian keeps the mode away from any bound."""

    def __init__(self, mode: Estimate) -> None:
        self.density, self.mode = Density(mode), mode
        coordinates = mode.problem.coordinates
        self._opening, objective = _Opening(coordinates.box), self.density.objective
        self._volume = None
        if terms := coordinates.log_volumes():
            self._volume = LogDensity(coordinates.inputs, terms, coordinates.data)
            objective = Penalised(objective, General(self._volume, 1))
        bounded = np.isfinite([coordinates.box.lower, coordinates.box.upper]).any()
        self.objective: Objective = _Opened(objective, self._opening) if bounded else objective

    def __call__(self, free: Array) -> tuple[Array, Array]:
        """For each row, the log density here, and that on the natural scale."""
        with np.errstate(all="ignore"):
            points, volume = self._opening.points(free)
            if self._volume is not None:
                volume = volume + at_points(self._volume.function, points)[0]
            natural = self.density(points)
            # Rounding can put a far point exactly on a bound, where a density may be infinite.
            return np.where(np.isfinite(natural + volume), natural + volume, -np.inf), natural

    @property
    def problem(self) -> Problem:
        return self.mode.problem

    def values(self, free: Array) -> Array:
        """The natural values of draws, by chain and draw."""
        shape, free = free.shape[:2], free.reshape(-1, free.shape[-1])
        coordinates, points = self.mode.problem.coordinates, self._opening.points(free)[0]
        parts = at_points(coordinates.function, points)
        return np.hstack([part.reshape(len(points), -1) for part in parts]).reshape(*shape, -1)

    def effects_chain(
        self, start: Array, proposals: Array, thinning: int, rng: np.random.Generator
    ) -> EffectsChain | None:
        """What makes a chain through some proposals exact; None if this density is so itself."""
        if (marginal := marginal_of(self.mode)) is None or self.exact:
            return None
        return EffectsChain(marginal, self.points(start), self.points(proposals), thinning, rng)

    def latent(
        self, free: Array, effects: Array | None, rng: np.random.Generator
    ) -> dict[str, Array]:
        """The latent variables by chain and draw: at some standardised effects, or else drawn."""
        marginal, hierarchy = marginal_of(self.mode), self.problem.hierarchy
        if marginal is None or hierarchy is None:
            return {}
        points = self._opening.points(free.reshape(-1, free.shape[-1]))[0]
        effects = draw_effects(marginal, points, rng) if effects is None else np.vstack([*effects])
        values, joint = hierarchy.standardised.values, hierarchy.standardised.joint
        function = Function(joint.inputs, list(values.values()), joint.data)
        found = at_points(function, np.hstack([points, effects]))
        pairs = zip(values, found, strict=True)
        return {rv.name: each.reshape(*free.shape[:2], *each.shape[1:]) for rv, each in pairs}

    def points(self, free: Array) -> Array:
        """The solver's points."""
        with np.errstate(all="ignore"):
            return self._opening.points(free)[0]

    def opened(self, points: Array) -> Array:
        """The inverse of `points`. A coordinate on a bound takes the model's starting value."""
        with np.errstate(all="ignore"):
            free, start = map(self._opening.inverse, (points, self.problem.coordinates.start))
        return np.where(np.isfinite(free), free, np.where(np.isfinite(start), start, 0))

    def peak(self, start: Array) -> Peak | None:
        """The maximum that a start leads to; None if there is none, or it has no end."""
        everywhere = Box(np.full(len(start), -np.inf), np.full(len(start), np.inf))
        found = minimize(self.objective, start, everywhere, 100, tolerance=1e-2)
        cornered = self._has_corners and found.status is Status.STALLED
        if not (found.converged or cornered):
            return None
        spectrum = found.local.curvature.spectrum(everywhere.movable)
        positive = spectrum.positive.all()
        axes = spectrum.whitening if positive else np.eye(len(start))
        widths = np.ones(len(start))
        if self._has_corners or not positive:
            widths = self.widths(found.point, axes)
        # Many a graph with corners has none near its peak, as the widths then show.
        if positive and not (widths < _MISLEADING).any():
            return Peak(found.point, axes, found.value)
        if np.isinf(widths).any():
            return None
        return Peak(found.point, axes * widths, found.value, smooth=False)

    @cached_property
    def _has_corners(self) -> bool:
        return self.problem.observations.has_corners

    def has_valley(self, one: Peak, other: Peak, *, natural: bool = False) -> bool:
        """Whether the density, here or on the natural scale, dips between two peaks."""
        heights = self(np.linspace(one.point, other.point, _VALLEY_POINTS))[natural]
        return bool(heights.min() < heights[[0, -1]].min() - _VALLEY)

    def widths(self, point: Array, axes: Array) -> Array:
        """The standard deviation in units of each column, by how soon the density falls along it.

        At a corner, as of a Laplace likelihood, the curvature says nothing of the width.
        """
        steps = np.multiply.outer(np.outer([-1, 1], _LADDER), axes.T)
        heights = self(np.vstack([point, point + steps.reshape(-1, len(point))]))[0]
        # A normal law's log density falls by 2 in two standard deviations.
        fallen = (heights[0] - heights[1:] > 2).reshape(steps.shape[:-1])
        widths = _LADDER[fallen.argmax(axis=1)].mean(axis=0) / 2
        return np.where(fallen.any(axis=1).all(axis=0), widths, np.inf)

    @cached_property
    def endless(self) -> Array:
        """Which coordinates have a flat prior over an infinite range."""
        positions = self.problem.coordinates.positions
        return np.asarray(endless_values(self.problem)[positions] & (positions >= 0))

    def out_of_reach(self, point: Array, top: Array) -> bool:
        """Whether a point is so far below another that a flat prior is taken to have ended.

        Any curve that levels off has infinite mass out there, however low. `refuse_improper`
        lets that pass beyond this depth, and so does the search for mass.
        """
        high, low = self(np.array([top, point]))[1]
        return bool(high - low > REACH)

    @cached_property
    def has_loops(self) -> bool:
        return any(has_loops(function.program) for function in self.density.functions)

    @property
    def iteration_cost(self) -> float:
        """What one step of the solver costs, in the units of `Target.iteration_cost`."""
        return self.mode.target.iteration_cost * (_LOOP_COST if self.has_loops else 1)

    @property
    def point_cost(self) -> float:
        """What the density costs at one of many points, in rows."""
        rows = self.density.rows + _ROWS_PER_POINT
        return rows * _LOOP_COST**2 if self.has_loops else rows

    @property
    def exact(self) -> bool:
        """False if the density rests on an approximate integral over random effects."""
        marginal = marginal_of(self.mode)
        return marginal is None or marginal.conditional.exact

    @property
    def obstacle(self) -> str:
        """Why only a compiled sampler will do; empty if this density can be sampled itself."""
        roles, marginal = self.problem.roles, marginal_of(self.mode)
        if not (marginal is None or self.exact or can_carry(marginal)):
            return LATENT
        if len(roles.parameters) + len(roles.latent) < len(roles.model.free_RVs):
            return LATENT
        return "the model has a loop, which is faster compiled" * self.has_loops
