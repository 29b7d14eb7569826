"""Terms added to a likelihood: priors, Firth's penalty, and pulls towards a point or a value."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_mle.core.arrays import Array, map_blocks, widened
from pm_mle.likelihoods.predictors import Differentiable
from pm_mle.likelihoods.protocol import Likelihood
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Batch, Curvature, Expansions, Quadratic


@dataclass(frozen=True)
class Penalised:
    """A likelihood plus a penalty."""

    base: Likelihood
    penalty: Likelihood
    convex = False

    @property
    def constant(self) -> float:
        return self.base.constant

    def value(self, point: Array) -> float:
        return self.base.value(point) + self.penalty.value(point)

    def gradient(self, point: Array) -> tuple[float, Array]:
        (value, gradient), (extra, push) = self.base.gradient(point), self.penalty.gradient(point)
        return value + extra, gradient + push

    def quadratic(self, point: Array) -> Quadratic:
        base, penalty = self.base.quadratic(point), self.penalty.quadratic(point)
        return replace(
            base,
            value=base.value + penalty.value,
            gradient=base.gradient + penalty.gradient,
            curvature=base.curvature + penalty.curvature,
            exact=base.exact and penalty.exact,
        )

    def information(self, point: Array, local: Quadratic) -> Curvature:
        own = replace(self.base.quadratic(point), cornered=local.cornered)
        penalty = self.penalty.information(point, self.penalty.quadratic(point))
        return self.base.information(point, own) + penalty


class _Penalty:
    """A penalty that is given by its gradient, and adds nothing to the information."""

    convex = False
    constant = 0.0

    def gradient(self, point: Array) -> tuple[float, Array]:
        raise NotImplementedError

    def value(self, point: Array) -> float:
        return self.gradient(point)[0]

    def quadratic(self, point: Array) -> Quadratic:
        nothing = Curvature(root=np.zeros((0, len(point))))
        return Quadratic(*self.gradient(point), nothing, terms=1, exact=False)

    def information(self, point: Array, local: Quadratic) -> Curvature:
        return Curvature(root=np.zeros((0, len(point))))


@dataclass(frozen=True)
class LogDistancePenalty(_Penalty):
    """A pull towards ``anchor`` that grows only as the squared logarithm of the distance.

    So ``scale`` hardly matters, and a weak penalty holds only what the likelihood does not.
    """

    anchor: Array
    # For a batch, these two have a row for each member.
    scale: Array
    strength: Any

    def parts(self, point: Array) -> tuple[Array, Array]:
        """The terms whose squares it sums, and their slopes."""
        distance = (point - self.anchor) / self.scale
        return np.arcsinh(distance), 1 / (self.scale * np.hypot(1, distance))

    def gradient(self, point: Array) -> tuple[float, Array]:
        stretch, slope = self.parts(point)
        return float(self.strength * stretch @ stretch / 2), self.strength * stretch * slope

    def quadratic(self, point: Array) -> Quadratic:
        root = np.diag(np.sqrt(self.strength) * self.parts(point)[1])
        return Quadratic(*self.gradient(point), Curvature(root=root), terms=1, exact=False)


@dataclass(frozen=True)
class PenalisedBatch:
    """Implements `pm_mle.solver.Batch`: every member gains one `LogDistancePenalty`."""

    base: Batch
    penalty: LogDistancePenalty

    @property
    def terms(self) -> int:
        return self.base.terms

    def select(self, members: Array) -> "PenalisedBatch":
        own = self.penalty
        penalty = replace(own, scale=own.scale[members], strength=own.strength[members])
        return PenalisedBatch(self.base.select(members), penalty)

    def expand(self, points: Array) -> Expansions:
        (stretch, slope), strength = self.penalty.parts(points), self.penalty.strength
        values, gradients, curvatures, units = self.base.expand(points)
        np.einsum("mii->mi", curvatures)[...] += strength * slope**2
        values = values + np.vecdot(strength * stretch, stretch) / 2
        return Expansions(values, gradients + strength * stretch * slope, curvatures, units)


@dataclass(frozen=True)
class Spring(_Penalty):
    """Draws a function with one value towards ``goal``. Missing it by ``give`` costs one half."""

    quantity: Differentiable
    goal: float
    give: float

    def normal(self, point: Array) -> Array:
        return np.asarray(
            widened(self.quantity.jacobian(point), self.quantity.columns, len(point))[0]
        )

    def value(self, point: Array) -> float:
        stretch = (self.quantity(point)[0] - self.goal) / self.give
        return float(np.nan_to_num(stretch * stretch / 2, nan=np.inf, posinf=np.inf))

    def gradient(self, point: Array) -> tuple[float, Array]:
        quadratic = self.quadratic(point)
        return quadratic.value, quadratic.gradient

    def quadratic(self, point: Array) -> Quadratic:
        root = self.normal(point) / self.give
        gradient = root * (self.quantity(point)[0] - self.goal) / self.give
        return Quadratic(
            self.value(point), gradient, Curvature(root=root[None]), terms=1, exact=False
        )


@dataclass(frozen=True)
class Jeffreys(_Penalty):
    """Firth's (1993) penalty for a linear binomial regression: -½ log det(information).

    ``basis`` spans the identified directions, so that redundant columns do no harm.
    """

    regression: Regression
    basis: Array

    def gradient(self, point: Array) -> tuple[float, Array]:
        family, linear = self.regression.family, self.regression.linear
        link, trials = family.link, family.counts
        assert link is not None
        assert trials is not None
        assert linear is not None
        basis = self.basis[linear.columns]
        eta = linear(point)
        (_, up, up_curvature), (_, down, down_curvature) = link.success(eta), link.failure(eta)
        weight = trials * link.information(eta) * (1 if family.weights is None else family.weights)
        log_weight_slope = np.where(weight > 0, up_curvature / up + down_curvature / down, 0)

        def whitened(rows: slice, directions: Array) -> Array:
            return np.asarray(linear.design[rows] @ directions * np.sqrt(weight[rows])[:, None])

        def gram(rows: slice) -> Array:
            part = whitened(rows, basis)
            return np.asarray(part.T @ part)

        gradient = np.zeros(len(point))
        try:
            factor = np.linalg.cholesky(sum(map_blocks(gram, *linear.design.shape)))
        except np.linalg.LinAlgError:
            return np.inf, gradient
        whitening = np.linalg.solve(factor, basis.T).T

        def push(rows: slice) -> Array:
            leverage = np.square(whitened(rows, whitening)).sum(axis=1)
            return np.asarray(leverage * log_weight_slope[rows] @ linear.design[rows])

        gradient[linear.columns] = -0.5 * sum(map_blocks(push, *linear.design.shape))
        return -float(np.log(np.diag(factor)).sum()), gradient
