"""Checks that a black box's slopes at the estimate hold over the distance of a standard error."""

from collections.abc import Iterator

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.estimation.information import BLACK_BOX_PROBE
from pm_mle.solver import is_far

# The factor between two values of a standard error that is worth a finding.
_DISAGREEMENT = 1.25
# The secants reach this many standard errors, since ripples can make those far too small.
_REACH = 4.0
# Noise below this fraction of the change along a secant cannot be the cause.
_NEGLIGIBLE = 0.01


def rough_curve(estimate: Estimate) -> Iterator[Finding]:
    """For least squares, compare the standard errors with those that secants would give."""
    solution, squares = estimate.optimum.solution, estimate.target.regression
    if not (solution.local.slope_error and estimate.optimum.regular):
        return
    if squares is None or not squares.least_squares:
        return
    assert estimate.information is not None
    point, box, whitening = solution.point, estimate.target.box, estimate.information.whitening
    error, roots = np.sqrt(solution.local.unit), np.sqrt(squares.terms(point).curvature(0, 0))

    def curves(length: float, directions: Array = whitening.T) -> Array:
        """Columns of f, a step along each direction; NaN where that step cannot be taken."""
        return np.transpose(
            [
                roots * squares.predictors[0](point + step)
                if (box.clip(point + step) == point + step).all() and not is_far(point, step)
                else np.full(squares.rows, np.nan)
                for step in length * directions
            ]
        ).reshape(squares.rows, -1)

    # These points cost no calls, since `examine` has probed them. Where f is straight, it moves by
    # the length of the probe on either side.
    probe, here = error * BLACK_BOX_PROBE, curves(0.0)
    moves = [np.linalg.norm(curves(side) - here, axis=0) / probe for side in (probe, -probe)]
    if not (np.abs(np.log(moves)) > np.log(_DISAGREEMENT) / 4).any():
        return
    reach = error * _REACH
    # If they equal the slopes, these columns are orthonormal.
    secants = (curves(reach) - curves(-reach)) / (2 * reach)
    if not np.isfinite(secants).all():
        return
    spread = estimate.gradients @ whitening
    own, other = (np.linalg.norm(s, axis=1) for s in (spread, spread @ np.linalg.pinv(secants)))
    doubtful = estimate.has_error & (np.abs(np.log(other / own)) > np.log(_DISAGREEMENT))
    if not doubtful.any():
        return
    # A smooth bend does that too, but leaves no sixth difference. Noise leaves 30 times itself.
    worst = whitening.T[np.abs(np.log(np.linalg.norm(secants, axis=0))).argmax()]
    sixth = np.diff(curves(reach, np.outer(np.linspace(-1, 1, 7), worst)), 6)
    if np.linalg.norm(sixth) / 30 > _NEGLIGIBLE * reach * np.linalg.norm(secants, axis=0).max():
        names = estimate.problem.parameters.named(doubtful)
        yield Finding(
            Kind.POOR_APPROXIMATION,
            names,
            f"f is too rough for the standard errors of {listing(names)} to be trusted: its slopes "
            "at the estimate do not hold nearby. If it calls a numerical solver, tighten the "
            "tolerance, as with solve_ivp(..., rtol=1e-8, atol=1e-10).",
        )
