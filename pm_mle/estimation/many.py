"""Fits one regression to many sets of its rows at once, and says which fits are plainly regular.

Any other has to be fitted alone, by `estimate`, which can name its trouble.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import doubtful, strong_patterns, weighted_residuals
from pm_mle.estimation.curves.exploration import Minima, explore
from pm_mle.estimation.curves.proposals import RIVAL, distinct, proposals
from pm_mle.estimation.diagnosis.pattern import pearson_curve
from pm_mle.estimation.diagnosis.runaway import curve_paths
from pm_mle.estimation.diagnosis.scatter import overdispersed
from pm_mle.estimation.scale import with_factors
from pm_mle.estimation.separation.limit import uncertain_rows
from pm_mle.estimation.starts.points import first_start
from pm_mle.estimation.target import Searched, Target
from pm_mle.likelihoods.batch import Regressions
from pm_mle.solver import Solutions, is_above, left_out, minimize_many, polish_many, whitenings

_ITERATIONS = 40
# A scaled curvature with an eigenvalue below this leaves a standard error under seven digits.
_LEAST_EIGENVALUE = 1e-7
# The Hessian of a plain maximum is at least this share of the expected information.
_LEAST_SHARE = 0.05
# A coordinate whose error is more than this many times its size may be on its way to infinity.
_ADRIFT = 1e4


class Estimates(NamedTuple):
    """By set of rows. The numbers of a fit that is not ``plain`` mean nothing."""

    plain: Array
    points: Array
    # By set, coordinate and direction: a root of the inverse information.
    whitenings: Array
    errors: Array
    logliks: Array


def can_be_batched(target: Target) -> bool:
    """Whether each set's likelihood is that of some of the table's rows, in a batch."""
    problem, regression = target.problem, target.regression
    if regression is None or target.max_iter is not None or not problem.coordinates.direct:
        return False
    if np.isfinite(regression.family.domain).any() or problem.coordinates.unproved:
        return False
    rowwise = all(function.is_rowwise for function in problem.observations.functions)
    return rowwise and Regressions.of(regression, 1, np.zeros((1, 1), dtype=int)) is not None


@dataclass(frozen=True)
class Sets:
    """Some sets of a target's rows, made equally long by rows that are not ``counted``."""

    target: Target
    curve: Curve | None
    batch: Regressions
    rows: Array
    # By member, the best points of its search, for those that have to go on alone.
    searched: dict[int, Searched] = field(default_factory=dict)

    @classmethod
    def of(cls, target: Target, curve: Curve | None, rows: Array, counted: Array | None) -> "Sets":
        assert target.regression is not None
        batch = Regressions.of(target.regression, len(rows), rows)
        assert batch is not None
        if counted is not None:
            batch = replace(batch, family=batch.family.weighted(1.0 * counted))
        return cls(target, curve and curve.on_sets(rows, counted), batch, rows)

    def estimates(self, random_seed: int | None) -> Estimates:
        target, curve, count = self.target, self.curve, len(self.rows)
        with np.errstate(all="ignore"):
            starts = np.tile(first_start(target), (count, 1))
            if curve is None or not curve.is_searchable:
                found = self._judged(self.batch, starts)
                return found._replace(plain=found.plain & (curve is None))
            if curve.is_unstarted:
                return self._without_patterns(self._searched(np.arange(count), starts, random_seed))
            found = self._judged(self.batch, starts)
            if len(others := np.flatnonzero(~found.plain | doubtful(curve, found.points))):
                searched = self._searched(others, found.points[others], random_seed)
                for whole, own in zip(found, searched, strict=True):
                    whole[others] = own
            return self._without_patterns(found)

    def _searched(self, members: Array, ends: Array, random_seed: int | None) -> Estimates:
        """The fits from the best points of a search. One that has a rival is not plain."""
        assert self.curve is not None
        curve = self.curve.select(members)
        seeds = [np.broadcast_to(curve.start, ends.shape), *[ends] * (not curve.is_unstarted)]
        minima = explore(curve, np.stack(seeds, axis=1), np.random.default_rng(random_seed))
        starts = np.where(curve.linear | curve.nonlinear, minima.points[:, 0], ends)
        found = self._judged(self.batch.select(members), starts)
        alone = distinct(curve, minima, RIVAL if curve.is_objective else 4 * RIVAL).sum(axis=1) == 1
        plain = found.plain & alone & minima.settled[:, 0]
        if len(others := np.flatnonzero(~plain)):
            prepared = _prepared(curve.select(others), Minima(*(each[others] for each in minima)))
            self.searched.update(zip(members[others].tolist(), prepared, strict=True))
        return found._replace(plain=plain)

    def _without_patterns(self, found: Estimates) -> Estimates:
        assert self.curve is not None
        curve, family = self.curve, self.target.problem.observations.family
        if curve.is_objective:
            residuals = weighted_residuals(curve, found.points)
        elif family is None or family.is_censored or family.has_levels:
            return found
        else:
            curve, residuals = pearson_curve(curve, self.target.problem.observations, found.points)
        return found._replace(plain=found.plain & np.isnan(strong_patterns(curve, residuals)))

    def _solved(self, batch: Regressions, starts: Array) -> Solutions:
        target = self.target
        assert target.regression is not None
        if target.regression.convex or (target.regression.affine and not batch.family.scoring):
            return minimize_many(batch, starts, target.box, _ITERATIONS)
        return polish_many(batch, starts, target.box, _ITERATIONS)

    def _judged(self, batch: Regressions, starts: Array) -> Estimates:
        target, box, solved = self.target, self.target.box, self._solved(batch, starts)
        points, local = solved.points, batch.expand(solved.points, expected=True)
        curvatures = local.curvatures
        if not (batch.family.scoring or (target.regression and target.regression.affine)):
            curvatures = curvatures + left_out(batch, points, local, box.movable, central=True)
        roots, lowest = whitenings(curvatures, box.movable)
        plain = solved.converged & (lowest > _LEAST_EIGENVALUE) & (batch.counts > target.width + 1)
        plain &= (box.inside(points) == box.movable).all(axis=1)
        # A saddle, a plateau or a separation leaves some direction with little true curvature.
        rest = uncertain_rows(batch, points, 0.0)
        for each in (solved.local.curvatures, *([rest.expand(points).curvatures] if rest else [])):
            plain &= is_above(roots.mT @ each @ roots, _LEAST_SHARE)
        errors, logliks = np.sqrt(np.vecdot(roots, roots)), -local.values - batch.constants
        plain &= ~overdispersed(batch, points, local.values, target.width)
        if target.one_scale is not None:
            points, errors, logliks, sound = self._with_sigma(
                batch, points, errors, local.values, plain
            )
            plain &= sound
        plain &= (errors < _ADRIFT * (np.abs(points) + np.abs(target.start))).all(axis=1) | (
            not self.curve
        )
        return Estimates(plain, points, roots, errors, logliks)

    def _with_sigma(
        self, batch: Regressions, points: Array, errors: Array, values: Array, plain: Array
    ) -> tuple[Array, Array, Array, Array]:
        """As in `estimate.complete`. The last result says where σ is positive and within bounds."""
        scale, box, counts = (
            self.target.one_scale,
            self.target.problem.coordinates.box,
            batch.counts,
        )
        assert scale is not None
        factors, points = np.sqrt(2 * values / counts), points.copy()
        sound = plain & (values > 1e-24 * np.square(batch.family.response).sum(axis=1))
        points[sound] = with_factors(scale, box, points[sound], factors[sound])
        errors = errors * np.sqrt(2 * values / (counts - self.target.width))[:, None]
        # The information about log σ is 2n.
        own = np.arange(points.shape[1]) == scale.coordinate
        steps = 1e-5 * (np.abs(points[:, own]) + (points[:, own] == 0))
        up, down = (np.log(scale.factors(points + side * steps * own)) for side in (1, -1))
        errors[:, scale.coordinate] = np.abs(2 * steps[:, 0] / (up - down)) / np.sqrt(2 * counts)
        sound &= np.abs((up + down) / 2 - np.log(factors)) < 1e-7
        return points, errors, -counts * (0.5 + np.log(factors)) - batch.constants, sound


def _prepared(curve: Curve, minima: Minima) -> list[Searched]:
    """For fits that go on alone, what can be done for them all at once."""
    found = [
        proposals(curve.select(slice(k, k + 1)), Minima(*(each[k : k + 1] for each in minima)))
        for k in range(curve.sets)
    ]
    adrift = [k for k, own in enumerate(found) if not own.settled[:1].all()]
    if adrift and curve.is_objective:
        some, points = (
            curve.select(np.array(adrift)),
            np.array([found[k].points[0] for k in adrift]),
        )
        units = np.square(weighted_residuals(some, points)).sum(axis=1) / some.counts
        for k, path in zip(adrift, curve_paths(some, points, units, curve.start), strict=True):
            found[k] = replace(found[k], path=path)
    return found
