"""The posterior in coordinates that have no bounds, with its mode and curvature there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pm_mle.bayes.density import Density
from pm_mle.bayes.mode import has_other_modes
from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.batches import at_points, has_loops
from pm_mle.graph.functions import Function, LogDensity
from pm_mle.graph.problem import Problem
from pm_mle.inference.latent import marginal_of
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.penalties import Likelihood, Penalised
from pm_mle.solver import Box, Curvature, Objective, Quadratic, minimize

_IRREGULAR = "the posterior's mode is not regular"


class Unsuitable(Exception):
    """A sampler that relies on the mode cannot be trusted here. The message says why."""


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
        slope, growth, bend = self.opening.slopes(point)
        local = self.inner.quadratic(inside)
        own = local.curvature
        carried = (
            Curvature(own.matrix * np.outer(slope, slope))
            if own.root is None
            else Curvature(root=own.root * slope)
        )
        extra = np.maximum(local.gradient * slope * growth - bend, 0)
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
        self.density, self._mode = Density(mode), mode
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
        return self._mode.problem

    def values(self, free: Array) -> Array:
        """The natural values of draws, by chain and draw."""
        shape, free = free.shape[:2], free.reshape(-1, free.shape[-1])
        coordinates, points = self._mode.problem.coordinates, self._opening.points(free)[0]
        parts = at_points(coordinates.function, points)
        return np.hstack([part.reshape(len(points), -1) for part in parts]).reshape(*shape, -1)

    def latent(self, free: Array, rng: np.random.Generator) -> dict[str, Array]:
        """For draws by chain and draw, a draw of each latent variable given them."""
        marginal, hierarchy = marginal_of(self._mode), self.problem.hierarchy
        if marginal is None or hierarchy is None:
            return {}
        points = self._opening.points(free.reshape(-1, free.shape[-1]))[0]
        with single_threaded_blas():
            effects = np.array([marginal.draw_effects(point, rng) for point in points])
        values, joint = hierarchy.standardised.values, hierarchy.standardised.joint
        function = Function(joint.inputs, list(values.values()), joint.data)
        found = at_points(function, np.hstack([points, effects]))
        pairs = zip(values, found, strict=True)
        return {rv.name: each.reshape(*free.shape[:2], *each.shape[1:]) for rv, each in pairs}

    def normal_approximation(self) -> tuple[Array, Array]:
        """The mode and a root of the inverse curvature."""
        mode, coordinates = self._mode, self._mode.problem.coordinates
        box, size = coordinates.box, len(mode.point)
        everywhere = Box(np.full(size, -np.inf), np.full(size, np.inf))
        with np.errstate(all="ignore"):
            start = self._opening.inverse(mode.point)
            start = np.where(
                box.inside(mode.point), start, self._opening.inverse(coordinates.start)
            )
            start = np.where(np.isfinite(start), start, 0)
            found = minimize(self.objective, start, everywhere, 100, tolerance=1e-2)
        spectrum = found.local.curvature.spectrum(everywhere.movable) if found.converged else None
        if spectrum is None or not spectrum.firm.all():
            raise Unsuitable(_IRREGULAR)
        return found.point, spectrum.whitening


def _is_whole(mode: Estimate) -> bool:
    """Whether the model's other variables, if any, can be drawn exactly given its parameters."""
    roles, marginal = mode.problem.roles, marginal_of(mode)
    exact = marginal is None or marginal.conditional.exact
    return exact and len(roles.parameters) + len(roles.latent) == len(roles.model.free_RVs)


def unbounded(mode: Estimate | None) -> Unbounded:
    """The posterior with this mode, if its curvature there can guide a sampler."""
    if mode is None or not _is_whole(mode):
        raise Unsuitable("the model has latent, discrete or imputed variables")
    if not mode.optimum.regular:
        raise Unsuitable(_IRREGULAR)
    if has_other_modes(mode):
        raise Unsuitable("the posterior has more than one mode")
    target = Unbounded(mode)
    if any(has_loops(function.program) for function in target.density.functions):
        raise Unsuitable("the model has a loop, which is faster compiled")
    return target
