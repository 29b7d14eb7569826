"""Finishes a least-squares fit whose f ripples, as an adaptive solver's result can.

Its slopes at a point are then those of a ripple, and so is the minimum that they lead to. Secants
over some standard errors span the noise, and give better steps and a better information.

Lengths are in standard errors here, and values of f in residual standard deviations.
"""

from dataclasses import dataclass, replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.estimation.information import BLACK_BOX_PROBE, examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box, Curvature, Solution, is_far, is_slight

# The most that a secant reaches on each side.
_REACH = 4.0
# If f moves by what its slopes predict to within this share, they are kept.
_STRAIGHT = 0.1
# Less noise than this is taken for a trace of f's smooth bend.
_NEGLIGIBLE = 0.01
# A distance from the minimum at which only noise ends a search.
_STOPPED = 0.3
# Residuals below this many times their rounding error are an exact fit's, and set no scale.
_EXACT = 1e6
_ROUNDS = 6


@dataclass(frozen=True)
class _Place:
    squares: Regression
    box: Box
    point: Array
    # The residual standard deviation.
    sigma: float

    def residuals(self, length: float, directions: Array) -> Array:
        """After a step along each column; NaN if one of them cannot be taken."""
        steps, point = self.sigma * length * directions.T, self.point
        if any((self.box.clip(point + s) != point + s).any() or is_far(point, s) for s in steps):
            return np.full((self.squares.rows, len(steps)), np.nan)
        roots = np.sqrt(self.squares.terms(point).curvature(0, 0)) / self.sigma
        f, response = self.squares.predictors[0], self.squares.family.response
        return np.transpose([roots * (f(point + step) - response) for step in steps])

    def noise(self, reach: float, direction: Array) -> float:
        """The norm of f's noise along a line, or zero if it is smooth there.

        Differences of a smooth function fall from one order to the next. Those of noise grow, and
        the sixth is 30 times the noise itself.
        """
        line = self.residuals(reach / 3, np.outer(direction, np.arange(-3, 4)))
        fifth, sixth = (np.linalg.norm(np.diff(line, order), axis=0).mean() for order in (5, 6))
        return float(sixth / 30) if sixth > fifth else 0.0


def by_secants(target: Target, solution: Solution) -> Optimum | None:
    """None unless f is a black box that is seen to be rough."""
    squares, local, box = target.regression, solution.local, target.box
    if not local.slope_error or squares is None or not squares.least_squares:
        return None
    place, free = (
        _Place(squares, box, solution.point, np.sqrt(local.unit)),
        box.inside(solution.point),
    )
    spectrum = local.curvature.spectrum(free)
    if not (free.any() and spectrum.positive.all() and place.sigma > _EXACT * local.rounding):
        return None
    whitening, probe = spectrum.whitening, BLACK_BOX_PROBE
    if not is_slight(place.point, place.sigma * np.linalg.norm(whitening, axis=1)):
        return None
    # These are the points that `examine` probes, so a straight f costs no further calls.
    moves = (place.residuals(s, whitening) - place.residuals(0, whitening) for s in (probe, -probe))
    misses = np.abs([np.linalg.norm(move, axis=0) / probe - 1 for move in moves]).max(axis=0)
    stopped = np.linalg.norm(local.gradient @ whitening) > _STOPPED * place.sigma
    if not (stopped or misses.max() > _STRAIGHT):
        return None
    noise = place.noise(3 * probe, whitening[:, misses.argmax()])
    if not (stopped or noise > _NEGLIGIBLE):
        return None
    # Longer secants than the noise calls for would only take in more of f's bend.
    reach = _REACH if stopped else float(np.clip(30 * noise, probe, _REACH))
    for turn in range(_ROUNDS):
        slopes = (
            (place.residuals(reach, whitening) - place.residuals(-reach, whitening)) / 2 / reach
        )
        if not np.isfinite(slopes).all():
            break
        left, sizes, right = np.linalg.svd(slopes, full_matrices=False)
        if not sizes.min() > 1e-3:
            break
        if turn:
            noise = max(noise, place.noise(reach, whitening[:, -1]))
        whitening = whitening @ right.T / sizes
        step = -left.T @ place.residuals(0, whitening[:, :1])[:, 0]
        trial = place.point + place.sigma * whitening @ step
        possible = np.isfinite(place.residuals(1, whitening @ step[:, None])).all()
        if gains := possible and squares.value(trial) < local.value:
            value = squares.value(trial)
            local = replace(local, value=value, unit=squares.unit(value))
            place = _Place(squares, box, trial, np.sqrt(local.unit))
        root = np.diag(local.curvature.norms)
        root[np.ix_(free, free)] = np.linalg.inv(whitening[free])
        local = replace(local, curvature=Curvature(root=root))
        # If the standard errors have grown much, the secants were too short.
        if sizes.min() > 0.5 and not (gains and np.linalg.norm(step) > reach):
            break
        reach = _REACH
    if local is solution.local:
        return None
    solution = replace(solution, point=place.point, local=local)
    # The secants have shown that f moves along every direction, so no probes are needed.
    information = examine(squares, box, solution, local.curvature, np.arange(len(free)))
    return Optimum(solution, information, noise=noise * (1 if target.one_scale else place.sigma))
