"""Fits bootstrap replicates: many at once where the model is linear, else one by one."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.errors import Error
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import estimate
from pm_mle.estimation.linear import FIRM_SLOPE
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.target import retarget
from pm_mle.inference.bootstrap.resampling import Resampler
from pm_mle.likelihoods.families import Binomial
from pm_mle.likelihoods.regression import Regression

OK = "ok"
# The natural values of some replicates (rows), and each one's status.
type Refits = tuple[Array, list[str]]

_BATCH_CELLS = 16_000
_MAX_BATCH = 64
_MAX_PAIR_CELLS = 20_000_000
_NEWTON_STEPS = 12
# Newton's method squares this distance, in standard errors, in the step that follows it.
_NEAR = 1e-4


def batch_size(resampler: Resampler) -> int:
    """How many replicates share a seed. It depends on the data alone, not on the workers."""
    return int(
        np.clip(
            _BATCH_CELLS // resampler.estimate.problem.observations.count,
            1,
            _MAX_BATCH if _batchable(resampler) else 8,
        )
    )


def refit(resampler: Resampler, batches: list[tuple[int, np.random.SeedSequence]]) -> Refits:
    """Draw and fit some batches of replicates."""
    rows, statuses = [], []
    together = _Together(resampler) if _batchable(resampler) else None
    with np.errstate(all="ignore"), single_threaded_blas():
        for count, seed in batches:
            replicates = resampler.draw(count, np.random.default_rng(seed))
            values, solved = (
                together.fit(replicates)
                if together
                else (
                    np.empty((count, len(resampler.estimate.values))),
                    np.zeros(count, dtype=bool),
                )
            )
            found = [OK] * count
            for index in np.flatnonzero(~solved):
                values[index], found[index] = _alone(resampler, replicates[index])
            rows.append(values)
            statuses += found
    return np.vstack(rows), statuses


def _alone(resampler: Resampler, replicate: Array) -> tuple[Array, str]:
    original = resampler.estimate
    nothing = np.full(len(original.values), np.nan)
    try:
        found = estimate(
            retarget(original.target, resampler.observations(replicate), original.point)
        )
    except Error:
        return nothing, str(Kind.NOT_CONVERGED)
    trouble = found.optimum.trouble
    if found.information is None:
        return nothing, str(trouble)
    values = np.where(
        np.isfinite(found.values),
        original.problem.coordinates.natural(found.unbiased_point),
        found.values,
    )
    if trouble is Kind.UNBOUNDED:
        values = found.values
    if trouble is None and (np.isnan(values) & ~np.isnan(original.values)).any():
        trouble = Kind.NOT_IDENTIFIED
    return values, OK if trouble is None else str(trouble)


def _batchable(resampler: Resampler) -> bool:
    fitted = resampler.estimate
    regression, information = fitted.target.regression, fitted.information
    if (
        regression is None
        or not regression.convex
        or information is None
        or not fitted.optimum.regular
    ):
        return False
    edged = isinstance(regression.family, Binomial) and regression.family.link.has_edge
    small = regression.rows * regression.size**2 <= _MAX_PAIR_CELLS
    return small and not edged and not information.bound.any() and information.whitening.size > 0


class _Together:
    """Newton's method on a batch of linear replicates, in the fit's own whitened coordinates.

    It only proposes. A replicate whose maximum it cannot prove finite is fitted alone.
    """

    def __init__(self, resampler: Resampler) -> None:
        self._resampler, fitted = resampler, resampler.estimate
        assert fitted.information is not None
        assert fitted.target.regression is not None
        self._regression: Regression = fitted.target.regression
        linear = self._regression.linear
        assert linear is not None
        self._whitening = fitted.information.whitening
        self._design = linear.design @ self._whitening[linear.columns]
        self._upper = np.triu_indices(self._design.shape[1])
        self._pairs = self._design[:, self._upper[0]] * self._design[:, self._upper[1]]
        self._eta = linear(fitted.point)

    def _hessians(self, weights: Array) -> Array:
        hessians = np.empty((len(weights), *[self._design.shape[1]] * 2))
        hessians[:, *self._upper] = hessians[:, *self._upper[::-1]] = np.nan_to_num(
            weights @ self._pairs
        )
        return hessians

    def fit(self, replicates: Array) -> tuple[Array, Array]:
        """The natural values, and which replicates they hold for."""
        fitted, family = self._resampler.estimate, self._regression.family
        counts: Array | float = replicates.astype(float, copy=False)
        if self._resampler.kind == "parametric":
            family, counts = replace(family, response=replicates), 1.0
        shifts = np.zeros((len(replicates), self._design.shape[1]))
        identity = np.eye(shifts.shape[1])
        for iteration in range(_NEWTON_STEPS):
            # Every replicate starts from the same predictor, which one row can stand for.
            eta = self._eta + shifts @ self._design.T if iteration else self._eta[None]
            losses, (slopes,), (curvatures,) = family.terms([eta], slice(None))
            weights = np.broadcast_to(
                counts if curvatures is None else counts * curvatures, replicates.shape
            )
            hessians, gradients = (
                self._hessians(weights),
                np.nan_to_num(counts * slopes @ self._design),
            )
            # A little damping keeps a singular or diverged replicate from stopping the rest.
            damping = 1e-12 * (1 + np.einsum("ijj->i", hessians))[:, None, None] * identity
            steps = np.linalg.solve(hessians + damping, gradients[..., None])[..., 0]
            shifts -= steps
            distances = np.einsum("ij,ij->i", steps, gradients) / fitted.dispersion
            if iteration and (distances < _NEAR**2).all():
                break
        # If the rows that are far from certain determine every direction, none separates.
        firm = np.abs(slopes) > np.maximum(FIRM_SLOPE, 1e3 * distances[:, None])
        if isinstance(family, Binomial) and not firm.all():
            hessians = self._hessians(weights * firm)
        points, box = fitted.point + shifts @ self._whitening.T, fitted.problem.coordinates.box
        solved = (distances < _NEAR**2) & (np.linalg.eigvalsh(hessians)[:, 0] > 1e-3)
        solved &= (box.clip(points) == points).all(axis=1)
        if (scale := fitted.target.one_scale) is not None:
            df = np.broadcast_to(counts, losses.shape).sum(axis=1) - shifts.shape[1]
            variances = 2 * (losses * counts).sum(axis=1) / df
            solved &= variances > 1e-12 * fitted.dispersion
            for index in np.flatnonzero(solved):
                points[index] = with_factor(scale, box, points[index], np.sqrt(variances[index]))
        return np.array([fitted.problem.coordinates.natural(point) for point in points]), solved
