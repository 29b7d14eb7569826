"""The χ² interval of a least-squares fit's σ, on whatever scale the model declares it."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline

from pm_mle.core.arrays import Array
from pm_mle.estimation.estimate import Estimate, Residual
from pm_mle.estimation.scale import with_factor

# A curve starts from the ends at these levels, and is refined until it is this close or this long.
_LEVELS = (0.5, 0.9, 0.95, 0.99, 1 - 1e-6, 1 - 1e-15)
_CLOSE_ENOUGH = 1e-9
_MAX_NODES = 400


class SigmaInterval(Protocol):
    """The interval of σ, carried to the natural values that depend on σ."""

    @property
    def places(self) -> Array: ...

    def ends(self, ci_prob: float) -> Array:
        """Those values (columns) at each end of the interval."""


@dataclass(frozen=True)
class ModelledSigma:
    """A `SigmaInterval` that asks the model."""

    estimate: Estimate
    places: Array

    def ends(self, ci_prob: float) -> Array:
        return self._naturals(sigma_points(self.estimate, ci_prob))

    def _naturals(self, points: list[Array]) -> Array:
        natural = self.estimate.problem.coordinates.natural
        return np.array([natural(point)[self.places] for point in points])

    def _reached(self, log_factors: Array) -> tuple[Array, Array]:
        """The nearest log factors that σ's support allows, in order, and the values there."""
        scale, points = self.estimate.target.one_scale, _at(self.estimate, np.exp(log_factors))
        assert scale is not None
        reached, first = np.unique(np.log([scale.factor(p) for p in points]), return_index=True)
        return reached, self._naturals(points)[first]

    def tabulated(self) -> "TabulatedSigma":
        """The same interval, in a form that needs no model."""
        residual = self.estimate.residual
        assert residual is not None
        wanted = np.log([interval_factors(residual, level) for level in _LEVELS])
        nodes, values = self._reached(wanted.ravel())
        curves = [
            TabulatedSigma(self.places, residual, nodes, values, log) for log in (True, False)
        ]
        doubtful = nodes
        while True:
            # Halve each gap next to a node that the last spline missed.
            beside = np.isin(nodes, doubtful)
            added, exact = self._reached(
                (nodes[:-1] + np.diff(nodes) / 2)[beside[:-1] | beside[1:]]
            )
            errors, curve = min(
                ((_errors(curve.at(added), exact), curve) for curve in curves),
                key=lambda pair: pair[0].max(),
            )
            count, doubtful = len(nodes), added[errors > _CLOSE_ENOUGH]
            nodes, first = np.unique(np.concatenate([nodes, added]), return_index=True)
            values = np.concatenate([values, exact])[first]
            curves = [replace(curve, log_factors=nodes, values=values)]
            if not doubtful.size or not count < len(nodes) < _MAX_NODES:
                return curves[0]


@dataclass(frozen=True)
class TabulatedSigma:
    """A `SigmaInterval` by a spline, which is exact for an SD, a variance, a precision or a log."""

    places: Array
    residual: Residual
    log_factors: Array
    values: Array
    # Whether the spline runs through the logs of the values.
    logarithmic: bool

    def ends(self, ci_prob: float) -> Array:
        return self.at(np.log(interval_factors(self.residual, ci_prob)))

    def at(self, log_factors: Array) -> Array:
        # A curve ends early where σ's support does.
        log_factors = log_factors.clip(*self.log_factors[[0, -1]])
        if not self.logarithmic:
            return np.asarray(CubicSpline(self.log_factors, self.values)(log_factors))
        if not (self.values > 0).all():
            return np.full((len(log_factors), len(self.places)), np.nan)
        return np.asarray(np.exp(CubicSpline(self.log_factors, np.log(self.values))(log_factors)))


def modelled_sigma(estimate: Estimate) -> ModelledSigma | None:
    """The interval of a fit's σ; None if Wald's applies to it."""
    scale, residual = estimate.target.one_scale, estimate.residual
    if not (scale and residual and residual.variance > 0) or estimate.robust:
        return None
    own = (estimate.gradients[:, scale.coordinate] != 0) & estimate.has_error
    return ModelledSigma(estimate, np.flatnonzero(own)) if own.any() else None


def sigma_points(estimate: Estimate, ci_prob: float) -> list[Array]:
    """The points at which a least-squares fit's σ is at the ends of its χ² interval."""
    assert estimate.residual is not None
    return _at(estimate, interval_factors(estimate.residual, ci_prob))


def _errors(found: Array, exact: Array) -> Array:
    """The worst relative error in each row."""
    errors = np.abs(found - exact) / np.abs(exact).clip(1e-300)
    return np.asarray(np.nan_to_num(errors, nan=np.inf).max(axis=1))


def interval_factors(residual: Residual, ci_prob: float) -> Array:
    """The ends of the χ² interval of σ's factor."""
    tail = (1 - ci_prob) / 2
    quantiles = special.chdtri(residual.df, [tail, 1 - tail])
    return np.asarray(np.sqrt(residual.sum_of_squares / quantiles))


def _at(estimate: Estimate, factors: Array) -> list[Array]:
    scale, box = estimate.target.one_scale, estimate.problem.coordinates.box
    assert scale is not None
    return [with_factor(scale, box, estimate.point, factor) for factor in factors]
