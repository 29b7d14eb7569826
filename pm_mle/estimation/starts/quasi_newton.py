"""Approaches a large regression's optimum by gradients alone, which only proposes a start.

With p columns, a pass for the curvature costs about as much as 1 + p/20 for the gradient.
"""

import numpy as np

from pm_mle.core.arrays import EPS, Array
from pm_mle.estimation.target import Target
from pm_mle.solver import Curvature

_MAX_PASSES = 20
# From this decrement for each row, one more step is within the solver's own tolerance.
_NEAR = 2e-17
# From this many columns and cells, gradients are quicker even when they start from far away. The
# curvature is then taken anew after each round of so many passes.
_WIDE, _MANY_CELLS, _ROUNDS, _ROUND = 60, 500_000, 3, 10


def by_gradients(
    target: Target, curvature: Curvature, start: Array, passes: int = _MAX_PASSES
) -> tuple[Array, bool]:
    """BFGS steps from a borrowed curvature, and whether they have reached the optimum.

    They end at the first step that meets a bound or fails, which is for the solver to deal with.
    """
    box, regression = target.box, target.regression
    assert regression is not None
    # In these directions the inverse curvature starts as the identity, and stays well conditioned.
    whitening = curvature.spectrum(box.inside(start)).whitening
    point, inverse = start, np.eye(whitening.shape[1])
    value, gradient = regression.gradient(point)
    slopes = gradient @ whitening
    for done in range(min(passes, target.iterations) if np.isfinite(value) else 0):
        step = -inverse @ slopes
        trial = box.clip(wanted := point + whitening @ step)
        if -slopes @ step < _NEAR * regression.rows:
            return trial, True
        reached, gradient = regression.gradient(trial)
        if not reached <= value + 100 * EPS * (abs(value) + regression.rows):
            break
        change = gradient @ whitening - slopes
        point, value, slopes, bend = trial, reached, slopes + change, step @ change
        if (trial != wanted).any() or not bend > 0:
            break
        if not done:
            # The first step shows by what factor the curvature is off (Shanno and Phua, 1978).
            inverse *= bend / (change @ change)
        # For a step s and a change y, B becomes (I - syᵀ/sᵀy) B (I - ysᵀ/sᵀy) + ssᵀ/sᵀy.
        moved = inverse @ change / bend
        half = np.outer((1 / bend + change @ moved / bend) / 2 * step - moved, step)
        inverse += half + half.T
    return point, False


def from_afar(target: Target, start: Array) -> Array:
    """For a wide regression, a point near its optimum; otherwise the start."""
    whole = target.regression
    if whole is None or whole.is_sparse or whole.size < _WIDE:
        return start
    near = whole.rows * whole.size < _MANY_CELLS
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            if near or not (local := whole.quadratic(start, refine=False)).finite:
                break
            before, (start, near) = start, by_gradients(target, local.curvature, start, _ROUND)
            near = near or start is before
    return start
