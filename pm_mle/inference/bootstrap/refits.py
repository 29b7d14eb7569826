"""Fits bootstrap replicates: many at once where the model is linear, else one by one."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.errors import Error
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import estimate
from pm_mle.estimation.scale import with_factor
from pm_mle.estimation.separation.limit import least_slope
from pm_mle.estimation.target import retarget
from pm_mle.families.terms import Terms, shifted
from pm_mle.inference.bootstrap.resampling import Resampler
from pm_mle.likelihoods.predictors import Linear

OK = "ok"
# The natural values of some replicates (rows), and each one's status.
type Refits = tuple[Array, list[str]]

_BATCH_CELLS = 16_000
_MAX_BATCH = 64
_MAX_PAIR_CELLS = 20_000_000
_NEWTON_STEPS = 16
# Newton's method squares this distance, in standard errors, in the step that follows it.
_NEAR = 1e-4


def batch_size(resampler: Resampler) -> int:
    """How many replicates share a seed. It depends on the data alone, not on the workers."""
    return int(
        np.clip(
            _BATCH_CELLS // resampler.size,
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
        or information is None
        or not (regression.affine and fitted.optimum.regular)
    ):
        return False
    family, local = regression.family, fitted.optimum.solution.local
    # The batch knows no edge and no corner, and takes a scoring family's curvature for exact.
    plain = (
        np.isinf(family.domain).all()
        and not local.cornered
        and (regression.convex or not family.scoring)
    )
    by_row = sum(isinstance(p, Linear) and len(p.columns) > 0 for p in regression.predictors)
    small = resampler.size * (by_row * regression.size) ** 2 <= _MAX_PAIR_CELLS
    return bool(small and plain and not information.bound.any() and information.whitening.size)


class _Together:
    """Newton's method on a batch of linear replicates, in the fit's own whitened coordinates.

    It only proposes. A replicate whose maximum it cannot prove finite is fitted alone.
    """

    def __init__(self, resampler: Resampler) -> None:
        self._resampler, fitted = resampler, resampler.estimate
        assert fitted.information is not None
        assert fitted.target.regression is not None
        regression = resampler.unweighted(fitted.target.regression)
        self._family, self._whitening = regression.family, fitted.information.whitening
        self._values = regression.values(fitted.point)
        # Each predictor's change in each row, or in all, along each direction.
        self._designs = designs = regression.changes(fitted.point, self._whitening)
        self._upper = first, second = np.triu_indices(self._whitening.shape[1])
        # With these products, one matrix product gives a whole batch of Hessians.
        self._pairs = {}
        for j, m in combinations_with_replacement(designs, 2):
            pairs = designs[j][:, first] * designs[m][:, second]
            self._pairs[j, m] = (
                pairs if j == m else pairs + designs[m][:, first] * designs[j][:, second]
            )

    def _hessians(self, terms: Terms, counts: Array) -> Array:
        upper = sum(_summed(terms.curvature(*pair), counts, v) for pair, v in self._pairs.items())
        hessians = np.empty((len(counts), *[self._whitening.shape[1]] * 2))
        hessians[:, *self._upper] = hessians[:, *self._upper[::-1]] = np.nan_to_num(upper)
        return hessians

    def fit(self, replicates: Array) -> tuple[Array, Array]:
        """The natural values, and which replicates they hold for."""
        fitted, family = self._resampler.estimate, self._family
        counts = replicates.astype(float, copy=False)
        if self._resampler.kind == "parametric":
            family, counts = (
                replace(family, response=replicates),
                np.broadcast_to(1.0, replicates.shape),
            )
        shifts, steps = np.zeros((2, len(replicates), self._whitening.shape[1]))
        identity, lowest = np.eye(shifts.shape[1]), np.full(len(replicates), np.inf)
        for iteration in range(_NEWTON_STEPS):
            # Every replicate starts from the same predictors, which one row can stand for.
            changes = {j: shifts @ design.T for j, design in self._designs.items() if iteration}
            terms = family.terms(shifted([v[None] for v in self._values], changes))
            losses = _summed(terms.losses, counts, np.ones((1, 1)))[:, 0]
            hessians = self._hessians(terms, counts)
            gradients = sum(_summed(terms.slopes[j], counts, v) for j, v in self._designs.items())
            # A little damping keeps a singular or diverged replicate from stopping the rest.
            damping = 1e-12 * (1 + np.abs(np.einsum("ijj->i", hessians)))[:, None, None] * identity
            newton = np.linalg.solve(hessians + damping, np.nan_to_num(gradients)[..., None])[
                ..., 0
            ]
            distances = np.einsum("ij,ij->i", newton, gradients) / fitted.dispersion
            # A step that made matters worse is halved, and one that leads uphill is turned.
            worse = ~(losses <= lowest + _NEAR * fitted.dispersion)
            steps = np.where(worse[:, None], steps / 2, newton * np.sign(distances)[:, None])
            shifts += np.where(worse[:, None], steps, -steps)
            lowest, distances = (
                np.where(worse, lowest, losses),
                np.where(worse, np.inf, np.abs(distances)),
            )
            if iteration and (distances < _NEAR**2).all():
                break
        if not family.least_squares and family.locations:
            # If the rows that are far from certain determine every direction, none separates.
            slopes, least = np.abs(family.form_slopes(terms)), least_slope(distances)[:, None]
            sides = family.sides().reshape(len(slopes), -1, slopes.shape[-1])
            if (doubtful := ((slopes <= least) & (sides != 0)).any(axis=0)).any():
                hessians = self._hessians(terms, counts * ~doubtful)
        points, box = fitted.point + shifts @ self._whitening.T, fitted.problem.coordinates.box
        solved = (distances < _NEAR**2) & (np.linalg.eigvalsh(hessians)[:, 0] > 1e-3)
        solved &= (box.clip(points) == points).all(axis=1)
        if (scale := fitted.target.one_scale) is not None:
            variances = 2 * losses / (counts.sum(axis=1) - shifts.shape[1])
            solved &= variances > 1e-12 * fitted.dispersion
            for index in np.flatnonzero(solved):
                points[index] = with_factor(scale, box, points[index], np.sqrt(variances[index]))
        return np.array([fitted.problem.coordinates.natural(point) for point in points]), solved


def _summed(values: Array, counts: Array, design: Array) -> Array:
    """For each replicate, the sum of a value times the design, which may be one row for all."""
    values = np.broadcast_to(values, counts.shape) if 0 in counts.strides else values * counts
    return np.asarray(values @ design if len(design) > 1 else values.sum(axis=1)[:, None] * design)
