"""Fits bootstrap replicates: many at once where the model is a regression, else one by one."""

from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.core.errors import Error
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.scale import with_factors
from pm_mle.estimation.separation.limit import suspect_rows, uncertain_rows
from pm_mle.estimation.target import retarget
from pm_mle.inference.bootstrap.resampling import Resampler
from pm_mle.likelihoods.batch import Regressions
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box, Solutions, is_above, minimize_many

OK = "ok"
# The natural values of some replicates (rows), and each one's status.
type Refits = tuple[Array, list[str]]

_BATCH_CELLS = 16_000
_MAX_BATCH = 64
# The most rows of all the replicates that are solved together, and the most cells of their slopes.
_SOLVED_ROWS, _MAX_CELLS = 500_000, 20_000_000
_ITERATIONS = 40
# The squared distance, in standard errors, at which a last step is taken. Newton's method squares
# it, and Gauss-Newton's only makes it smaller.
_TOLERANCE = 1e-7
# A replicate that has less than this share of the fit's information in some direction goes alone.
_LEAST_INFORMATION = 1e-3


def batch_size(resampler: Resampler) -> int:
    """How many replicates share a seed. It depends on the data alone, not on the workers."""
    most = _MAX_BATCH if _Together.of(resampler) else 8
    return int(np.clip(_BATCH_CELLS // resampler.size, 1, most))


def batches_per_task(resampler: Resampler) -> int:
    """How many batches are worth solving at once."""
    if _together(resampler) is None:
        return 1
    rows = min(_SOLVED_ROWS, _MAX_CELLS // len(resampler.estimate.point) ** 2 * resampler.size)
    return max(rows // (resampler.size * batch_size(resampler)), 1)


def refit(resampler: Resampler, batches: list[tuple[int, np.random.SeedSequence]]) -> Refits:
    """Draw and fit some batches of replicates."""
    rows, statuses, together = [], [], _together(resampler)
    with np.errstate(all="ignore"):
        for some in batched(batches, batches_per_task(resampler)):
            replicates = np.vstack(
                [resampler.draw(count, np.random.default_rng(seed)) for count, seed in some]
            )
            values = np.empty((len(replicates), len(resampler.estimate.values)))
            found, solved = [OK] * len(replicates), np.zeros(len(replicates), dtype=bool)
            with single_threaded_blas():
                if together:
                    values, solved = together.fit(replicates)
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


def _together(resampler: Resampler) -> "_Together | _Mixed | None":
    return _Together.of(resampler) or _Mixed.of(resampler)


@dataclass(frozen=True)
class _Mixed:
    """Solves a linear mixed model's new responses as a batch, from their cross-products."""

    fitted: Estimate
    marginal: Marginal

    @classmethod
    def of(cls, resampler: Resampler) -> "_Mixed | None":
        fitted, marginal = resampler.estimate, resampler.estimate.target.objective
        plain = resampler.kind == "parametric" and resampler.rows is None and fitted.optimum.regular
        if not (plain and isinstance(marginal, Marginal) and marginal.sums):
            return None
        assert fitted.information is not None
        return None if fitted.information.bound.any() else cls(fitted, marginal)

    def fit(self, replicates: Array) -> tuple[Array, Array]:
        """The natural values, and which replicates they hold for."""
        fitted, batch = self.fitted, self.marginal.given_each(replicates)
        box, information = fitted.target.box, fitted.information
        assert information is not None
        found = minimize_many(batch, np.tile(fitted.point, (len(replicates), 1)), box, _ITERATIONS)
        curvatures = information.whitening.T @ found.local.curvatures @ information.whitening
        solved = found.converged & (batch.sums.noises > 0)
        solved &= (box.inside(found.points) | ~box.movable).all(axis=1)
        solved &= is_above(curvatures, _LEAST_INFORMATION)
        return fitted.problem.coordinates.naturals_at(found.points), solved


@dataclass(frozen=True)
class _Together:
    """Solves replicates as a batch. One whose maximum is not plainly regular is left unsolved."""

    resampler: Resampler
    regression: Regression
    # For linear predictors, the batch's coordinates are amounts of these directions from the fit,
    # along which its curvature is one. That keeps the digits of an ill-conditioned design.
    basis: Array | None

    @classmethod
    def of(cls, resampler: Resampler) -> "_Together | None":
        fitted = resampler.estimate
        regression, information = fitted.target.regression, fitted.information
        if regression is None or information is None or not fitted.optimum.regular:
            return None
        # The batch knows no edge and no corner.
        edged = np.isfinite(regression.family.domain).any() or information.bound.any()
        whitening, regression = information.whitening, resampler.unweighted(regression)
        cells = resampler.size * whitening.shape[1] * len(regression.predictors)
        if edged or fitted.optimum.solution.local.cornered or not 0 < cells <= _MAX_CELLS / 20:
            return None
        basis = whitening if regression.affine else None
        if basis is not None:
            regression = regression.along(fitted.point, basis)
        return None if Regressions.of(regression, 1) is None else cls(resampler, regression, basis)

    def _batch(self, replicates: Array, rows: Array | None = None) -> Regressions | None:
        """The replicates' regressions, on some of the rows if those can be worked out apart."""
        batch = Regressions.of(
            self.regression, len(replicates), None if rows is None else rows[None]
        )
        if batch is None:
            return None
        changed = "response" if self.resampler.kind == "parametric" else "weights"
        values = (replicates if rows is None else replicates[:, rows]).astype(float, copy=False)
        return replace(batch, family=replace(batch.family, **{changed: values}))

    def fit(self, replicates: Array) -> tuple[Array, Array]:
        """The natural values, and which replicates they hold for."""
        fitted, basis, count = self.resampler.estimate, self.basis, len(replicates)
        batch, box = self._batch(replicates), fitted.target.box
        assert batch is not None
        if basis is None:
            starts = np.tile(fitted.point, (count, 1))
            found = minimize_many(batch, starts, box, _ITERATIONS, tolerance=_TOLERANCE)
        else:
            starts, free = np.zeros((count, batch.size)), Box(*np.array([[-np.inf], [np.inf]]))
            found = minimize_many(batch, starts, free, _ITERATIONS, tolerance=_TOLERANCE)
        points = found.points if basis is None else fitted.point + found.points @ basis.T
        solved = found.converged & self._determined(batch, replicates, found)
        solved &= (box.inside(points) | ~box.movable).all(axis=1)
        if (scale := fitted.target.one_scale) is not None:
            variances = 2 * found.local.values / (batch.counts - fitted.target.width)
            solved &= variances > 1e-12 * fitted.dispersion
            box = fitted.problem.coordinates.box
            points[solved] = with_factors(scale, box, points[solved], np.sqrt(variances[solved]))
        return fitted.problem.coordinates.naturals_at(points), solved

    def _determined(self, batch: Regressions, replicates: Array, found: Solutions) -> Array:
        """Whether the rows that are far from certain determine every direction.

        If they do, nothing is separated or on a plateau.
        """
        information, curvatures = self.resampler.estimate.information, found.local.curvatures
        assert information is not None
        if len(rows := suspect_rows(batch, found.points, _TOLERANCE)):
            part = self._batch(replicates, rows) if 2 * len(rows) < batch.terms else None
            if (rest := uncertain_rows(part or batch, found.points, _TOLERANCE)) is not None:
                others = 0 if part is None else curvatures - part.expand(found.points).curvatures
                curvatures = others + rest.expand(found.points).curvatures
        if self.basis is None:
            curvatures = information.whitening.T @ curvatures @ information.whitening
        return is_above(curvatures, _LEAST_INFORMATION)
