"""Solves the ends of every parameter's interval at once, as one batch.

Each member is one side of one coordinate. It takes Newton's steps on the root of the deviance, as
a `Walk` does, but gives up at any difficulty, and a walk then finds that end.
"""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.profile.ridge import ProfilePoint
from pm_mle.inference.profile.walk import CLOSE, GROWTH, SURPRISE, End, solved_end
from pm_mle.likelihoods.batch import Regressions
from pm_mle.solver import minimize_many, newton_steps

_MAX_STEPS, _ITERATIONS = 14, 12
# The most rows of all members, beyond which one end at a time is as fast.
_MAX_ROWS = 100_000
# The solver's tolerance at a node. The node's value is then corrected by one Newton step.
_TOLERANCE = 1e-5


@dataclass
class _Nodes:
    """As `ProfilePoint`, for each member. ``rates`` are the slopes of the roots."""

    points: Array
    tangents: Array
    roots: Array
    rates: Array


def ends_together(
    estimate: Estimate, curve: Curve | None, threshold: float
) -> dict[tuple[int, int], End]:
    """By coordinate and direction, the ends that are plain to find."""
    target, regression, spread = estimate.target, estimate.target.regression, estimate.model_spread
    if regression is None or spread is None or regression.affine or target.has_corners:
        return {}
    owners = np.repeat(np.flatnonzero(target.box.inside(estimate.point)), 2)
    regular = estimate.optimum.regular and len(owners) == 2 * target.width
    if not regular or len(owners) * regression.rows > _MAX_ROWS or not estimate.df > 0:
        return {}
    if (batch := Regressions.of(regression, len(owners))) is None:
        return {}
    return _Ends(estimate, batch, curve, owners, threshold).solve()


class _Ends:
    def __init__(
        self,
        estimate: Estimate,
        batch: Regressions,
        curve: Curve | None,
        owners: Array,
        threshold: float,
    ) -> None:
        self.estimate, self.batch, self.curve = estimate, batch, curve
        self.owners, self.threshold = owners, threshold
        self.own = owners[:, None] == np.arange(len(estimate.point))
        self.directions = np.resize([-1, 1], len(owners))

    def solve(self) -> dict[tuple[int, int], End]:
        point, spread, box = (
            self.estimate.point,
            self.estimate.model_spread,
            self.estimate.target.box,
        )
        assert spread is not None
        owners, directions, goal = self.owners, self.directions, np.sqrt(2 * self.threshold)
        covariances = spread[owners] @ spread.T
        variances, count = covariances[self.own], len(owners)
        near = _Nodes(
            np.tile(point, (count, 1)),
            covariances / variances[:, None],
            np.zeros(count),
            variances**-0.5,
        )
        # Distances from the estimate: of the last node, the next guess, and the nearest refusal.
        reached, guesses = np.zeros(count), goal * np.sqrt(variances)
        limits = np.abs(
            np.where(directions > 0, box.upper[owners], box.lower[owners]) - point[owners]
        )
        going, found = np.arange(count), {}
        noise = self.estimate.optimum.solution.local.noise(point) / self.estimate.dispersion
        for _ in range(_MAX_STEPS):
            guesses = np.where(guesses < limits, guesses, (reached + limits) / 2)
            steps = (guesses - reached)[going]
            starts = (
                near.points[going] + near.tangents[going] * (directions[going] * steps)[:, None]
            )
            nodes, converged = self._at(starts, going)
            forecasts = near.roots[going] + near.rates[going] * steps
            credible = (
                converged
                & (nodes.rates > 0)
                & (nodes.roots < np.maximum(goal, forecasts + SURPRISE))
            )
            taken, refused = going[credible], going[~credible]
            for old, new in zip(vars(near).values(), vars(nodes).values(), strict=True):
                old[taken] = new[credible]
            reached[taken] = guesses[taken]
            guesses[refused] = (guesses + reached)[refused] / 2
            newton = reached + (goal - near.roots) / near.rates
            guesses[taken] = np.clip(newton, reached / GROWTH, reached * GROWTH)[taken]
            arrived = credible & (np.abs(nodes.roots - goal) < CLOSE + min(noise, 0.01))
            for member in going[arrived]:
                node = ProfilePoint(
                    float(near.points[member, owners[member]]),
                    near.roots[member] ** 2 / 2,
                    directions[member] * near.roots[member] * near.rates[member],
                    near.points[member],
                    near.tangents[member],
                )
                key = int(owners[member]), int(directions[member])
                found[key] = solved_end(node, reached[member], self.threshold)
            if not len(going := going[~arrived]):
                break
        return found

    def _at(self, starts: Array, members: Array) -> tuple[_Nodes, Array]:
        """The nodes at the values that some starts have, and whether they were reached."""
        target, own, lowest = (
            self.estimate.target,
            self.own[members],
            self.estimate.optimum.solution.local.value,
        )
        batch, box = self.batch.select(members), target.box.pin(own, starts)
        if self.curve is None:
            ends = minimize_many(batch, starts, box, _ITERATIONS, tolerance=_TOLERANCE)
            points, converged = ends.points, ends.converged
        else:
            (points, _, _), converged = self.curve.descend(starts, box, _ITERATIONS, _TOLERANCE)
        # As in `Ridge`, the tangent is -H_ff⁻¹ H_fq, and one more step would gain gᵀH⁻¹g / 2.
        values, gradients, curvatures, _ = batch.expand(points)
        free = box.inside(points)
        tangents = own + newton_steps(curvatures, curvatures[own], free)
        values = values + np.vecdot(gradients, newton_steps(curvatures, gradients, free)) / 2
        slopes = np.vecdot(gradients, tangents) * self.directions[members]
        if self.estimate.residual is None:
            drops, slopes = (each / self.estimate.dispersion for each in (values - lowest, slopes))
        else:
            drops, slopes = (
                batch.counts / 2 * np.log(values / lowest),
                slopes * batch.counts / (2 * values),
            )
        roots = np.sqrt(2 * drops)
        return _Nodes(points, tangents, roots, slopes / roots), converged & (
            free | ~box.movable
        ).all(axis=1)
