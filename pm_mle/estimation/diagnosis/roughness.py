"""Checks that a black box's slopes at the estimate hold over the distance of a standard error."""

from collections.abc import Iterator

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.information import BLACK_BOX_PROBE

# The factor between two values of a standard error that is worth a finding.
_DISAGREEMENT = 1.25
# Noise below this fraction of the change over a probe cannot be the cause.
_NEGLIGIBLE = 0.01


def rough_curve(estimate: Estimate) -> Iterator[Finding]:
    """For least squares, compare the standard errors with those that secants would give.

    The secants join the points that `examine` has probed, whose values are remembered.
    """
    solution, squares = estimate.optimum.solution, estimate.target.regression
    if not (solution.local.slope_error and estimate.optimum.regular):
        return
    if squares is None or not squares.least_squares:
        return
    assert estimate.information is not None
    point, box, whitening = solution.point, estimate.target.box, estimate.information.whitening
    length = np.sqrt(solution.local.unit) * BLACK_BOX_PROBE
    steps, roots = length * whitening.T, np.sqrt(squares.terms(point).curvature(0, 0))
    if not len(steps) or any((box.clip(end) != end).any() for end in point + np.r_[steps, -steps]):
        return

    def curve(step: Array) -> Array:
        return np.asarray(roots * squares.predictors[0](point + step))

    # If they equal the slopes, these columns are orthonormal.
    secants = np.transpose([curve(step) - curve(-step) for step in steps]) / (2 * length)
    if not np.isfinite(secants).all():
        return
    spread = estimate.gradients @ whitening
    ratios = np.linalg.norm(spread @ np.linalg.pinv(secants), axis=1) / np.linalg.norm(
        spread, axis=1
    )
    doubtful = estimate.has_error & (np.abs(np.log(ratios)) > np.log(_DISAGREEMENT))
    if not doubtful.any():
        return
    # A smooth bend does that too, but leaves no sixth difference. Noise leaves 30 times itself.
    worst = steps[np.abs(secants.T @ secants - np.eye(len(steps))).diagonal().argmax()]
    sixth = np.diff([curve(share * worst) for share in np.linspace(-1, 1, 7)], 6, axis=0)
    if np.linalg.norm(sixth) / 30 > _NEGLIGIBLE * length:
        names = estimate.problem.parameters.named(doubtful)
        yield Finding(
            Kind.POOR_APPROXIMATION,
            names,
            f"f is too rough for the standard errors of {listing(names)} to be trusted: its slopes "
            "at the estimate do not hold over half a standard error. If it calls a numerical "
            "solver, tighten the tolerance, as with solve_ivp(..., rtol=1e-8, atol=1e-10).",
        )
