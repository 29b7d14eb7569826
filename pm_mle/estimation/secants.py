"""The information of a least-squares fit whose f ripples, as an adaptive solver's result can.

Its slopes at a point are then those of a ripple. Secants over some standard errors span the noise.
"""

from dataclasses import dataclass

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.information import BLACK_BOX_PROBE
from pm_mle.estimation.target import Target
from pm_mle.solver import Curvature, Solution, is_far

# A secant reaches this many standard errors on each side.
_REACH = 4.0
# If f moves by what its slopes predict to within this share, they are kept.
_STRAIGHT = 0.1
# Noise below this many standard errors is taken for a trace of f's smooth bend.
_NEGLIGIBLE = 0.04
# In standard errors, a distance from the minimum at which no smooth search ends.
_STOPPED = 0.3
_ROUNDS = 3


@dataclass(frozen=True)
class Secants:
    curvature: Curvature
    # The norm of f's noise in residual standard deviations: how many errors it may move a result.
    noise: float


def secants(target: Target, solution: Solution, curvature: Curvature) -> Secants | None:
    """None unless f is a black box that is seen to be rough."""
    squares, point, box = target.regression, solution.point, target.box
    if not solution.local.slope_error or squares is None or not squares.least_squares:
        return None
    free, error = box.inside(point), np.sqrt(solution.local.unit)
    spectrum, roots = curvature.spectrum(free), np.sqrt(squares.terms(point).curvature(0, 0))
    if not (free.any() and spectrum.positive.all()):
        return None

    def curves(length: float, directions: Array) -> Array:
        """F after a step along each column, in standard errors; NaN where it cannot be taken."""
        steps = error * length * directions.T
        if any((box.clip(point + s) != point + s).any() or is_far(point, s) for s in steps):
            return np.full((squares.rows, len(steps)), np.nan)
        return np.transpose([roots * squares.predictors[0](point + s) for s in steps]) / error

    def roughness(direction: Array) -> list[float]:
        """The sixth and fifth differences along a secant, over 30: noise's factor in the sixth."""
        line = curves(_REACH, np.outer(direction, np.linspace(-1, 1, 7)))
        return [float(np.linalg.norm(np.diff(line, order)[:, 0])) / 30 for order in (6, 5)]

    # These are the points that `examine` probes, so a smooth f costs no further calls.
    whitening = spectrum.whitening
    here = curves(0.0, whitening)
    sides = (curves(side, whitening) - here for side in (BLACK_BOX_PROBE, -BLACK_BOX_PROBE))
    misses = np.abs([np.linalg.norm(side, axis=0) / BLACK_BOX_PROBE - 1 for side in sides]).max(0)
    # Only noise stops a search where a slope is left.
    stopped = np.linalg.norm(solution.local.gradient @ whitening) > _STOPPED * error
    if not (stopped or misses.max() > _STRAIGHT):
        return None
    # A smooth bend does that too, but its differences fall from one order to the next.
    noise, bend = roughness(whitening[:, misses.argmax()])
    if not (stopped or noise > max(_NEGLIGIBLE, bend / 2)):
        return None
    found = None
    for _ in range(_ROUNDS):
        slopes = (curves(_REACH, whitening) - curves(-_REACH, whitening)) / (2 * _REACH)
        if not np.isfinite(slopes).all():
            break
        _, sizes, turn = np.linalg.svd(slopes, full_matrices=False)
        if not sizes.min() > 1e-3:
            break
        if found is not None:
            # Longer secants pass over larger ripples.
            noise = max(noise, roughness(whitening[:, -1])[0])
        whitening = whitening @ turn.T / sizes
        root = np.diag(curvature.norms)
        root[np.ix_(free, free)] = np.linalg.inv(whitening[free])
        found = Secants(Curvature(root=root), noise)
        # If the standard errors have grown much, the secants were too short.
        if sizes.min() > 0.5:
            break
    return found
