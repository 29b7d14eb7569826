"""The restricted likelihood (REML) of a linear Gaussian model with random effects.

Integrating the p coefficients out under a flat prior adds ½ log det(XᵀV⁻¹X) - (p/2) log 2π to the
negative log-likelihood at their best values (Harville, 1974). That term has only the variances in
it, so the coefficients stay among the coordinates, and their optimum is generalised least squares.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.memo import LastCall
from pm_mle.families.special import LOG_ROOT_2PI
from pm_mle.likelihoods.marginal.conditional import Affine, AffineRows
from pm_mle.likelihoods.marginal.objective import Absorbed, Marginal
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import matching
from pm_mle.solver import Box, Curvature, Objective


def is_linear_mixed(marginal: Marginal) -> bool:
    """Whether the rows are Gaussian, with a mean that is linear in coefficients and in effects."""
    rows = marginal.conditional
    if not (isinstance(rows, Affine) and rows.exact and rows.linear is not None):
        return False
    return len(rows.linear.columns) == len(rows.pooled.predictors[0].columns)


class Restricted(Marginal):
    """A `Marginal` that `is_linear_mixed`, with REML's term."""

    conditional: Affine

    def __init__(self, conditional: Affine, pooled: Objective, box: Box) -> None:
        super().__init__(conditional, pooled, box)
        self._absorbed = LastCall(self._absorb)

    @classmethod
    def of(cls, marginal: Marginal) -> "Restricted":
        assert isinstance(marginal.conditional, Affine)
        found = cls(marginal.conditional, marginal.pooled, marginal.box)
        found.sums = marginal.sums
        return found

    def __reduce__(self) -> tuple[object, ...]:
        return Restricted, (self.conditional, self.pooled, self.box)

    def given(self, responses: Mapping[str, Array], rows: Array | None = None) -> "Restricted":
        return Restricted.of(super().given(responses, rows))

    @property
    def linear(self) -> Linear:
        assert self.conditional.linear is not None
        return self.conditional.linear

    @cached_property
    def _whitened(self) -> tuple[Array, float]:
        """B, for which XB has orthonormal columns, and ½ log det XᵀX.

        It leaves out the coefficients that are held, and any combination that X does not determine.
        """
        linear, size = self.linear, len(self.box.lower)
        if self.sums and len(self.sums.roots) == 1:
            total = np.zeros((size, size))
            total[np.ix_(linear.columns, linear.columns)] = self.sums.total / self.sums.roots**2
            curvature = Curvature(total)
        else:
            squares = matching(self.conditional.pooled.family.response, linear, size)
            if (weights := self.conditional.pooled.weights) is not None:
                squares = squares.weighted(weights)
            curvature = squares.quadratic(np.zeros(size)).curvature
        basis = curvature.spectrum(self.box.movable & (curvature.norms > 0)).whitening[
            linear.columns
        ]
        return basis, -float(np.log(np.abs(np.diag(np.linalg.qr(basis, mode="r")))).sum())

    @property
    def basis(self) -> Array:
        return self._whitened[0]

    @cached_property
    def design(self) -> Array:
        """XB."""
        return np.asarray((self.basis.T @ self.linear.design.T).T)

    @property
    def constant(self) -> float:
        return float(super().constant + self._whitened[1] - self.basis.shape[1] * LOG_ROOT_2PI)

    def gradients(self, point: Array, labels: Array) -> Array:
        """REML's term belongs to no one set of rows, so they share it equally."""
        own = super().gradients(point, labels)
        return np.asarray(own + (self.gradient(point)[1] - own.sum(axis=0)) / len(own))

    def has_mean_of(self, other: "Restricted") -> bool:
        """Whether two designs have the same span and the same volume."""
        ours, theirs = self.design, other.design
        if ours.shape != theirs.shape or not np.isclose(self._whitened[1], other._whitened[1]):
            return False
        return np.allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-7)

    @property
    def integrated(self) -> Array:
        return self.basis

    def _absorb(self, point: Array) -> Absorbed:
        return self.absorbed(point, self.design)

    def coefficient_information(self, point: Array) -> Array:
        """BᵀXᵀV⁻¹XB."""
        if self.sums:
            return np.asarray(self.basis.T @ self.expansion(point).informations[0] @ self.basis)
        return self._absorbed(point).information

    def value(self, point: Array) -> float:
        if not np.isfinite(value := super().value(point)) or self.sums:
            return value
        sign, size = np.linalg.slogdet(self.coefficient_information(point))
        return float(value + size / 2) if sign > 0 else np.inf

    @single_threaded_blas()
    def gradient(self, point: Array) -> tuple[float, Array]:
        if self.sums:
            return super().gradient(point)
        if not np.isfinite(value := self.value(point)):
            return np.inf, np.full(len(point), np.nan)
        if not self.basis.shape[1]:
            return super().gradient(point)
        # With the columns x of X made orthonormal under V⁻¹, the term changes as Σ xᵀV⁻¹x / 2. Each
        # of those is the least of Σ w (x - La)² + aᵀQa, so its own effects a may be held.
        effects, left, information = self._absorbed(point)
        turn = np.linalg.inv(np.linalg.cholesky(information))
        effects, left, found = effects @ turn.T, turn @ left.T, self.integral(point)
        assert found is not None
        local, slots = found.local, self.conditional.slots
        assert isinstance(local, AffineRows)
        on_loadings = -local.weights * sum(
            r * slots.gather(a) for r, a in zip(left, effects.T, strict=True)
        )
        squares = np.einsum("ji,ji->i", left, left) / 2
        adjoints = [on_loadings, None, *(squares * slope for slope in local.weight_slopes[1:])]
        with np.errstate(all="ignore"):
            own = self.conditional.pulled(found.point, adjoints)
            own += slots.prior.at(found.point, slots.size).vjp(effects)
        return value, super().gradient(point)[1] + own
