"""Which values a function of the parameters can take. It may be a black box, so it is probed."""

from collections.abc import Callable

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.solver import Box

_RAYS = 6
# Steps along a ray grow fourfold from the first, in standard errors, to the least reach or to a
# hundred times the distance that the slope forecasts.
_FIRST, _LEAST_REACH, _GREATEST_REACH = 1e-3, 300.0, 1e15


def can_take(
    function: Callable[[Array], Array],
    gradients: Array,
    point: Array,
    spread: Array,
    box: Box,
    goals: Array,
) -> Array:
    """Whether each element (a column) passes through each of its goals, along rays from a point.

    It has to come out on the other side, which exp(b), b² and a scale do not at zero; and it has
    to be on its way there, which 1 / b is not when it changes sign.
    """
    first, slopes = function(point) - goals, np.nan_to_num(gradients @ spread, posinf=0, neginf=0)
    errors = np.linalg.norm(slopes, axis=1)
    taken, wanted = first == 0, np.isfinite(first) & (errors > 0)
    forecast = np.abs(first / errors)[wanted].max(initial=0)
    reach = np.clip(100 * forecast, _LEAST_REACH, _GREATEST_REACH)
    radii = _FIRST * 4.0 ** np.arange(np.log(reach / _FIRST) / np.log(4) + 1)
    used = int(gradients.any(axis=0).sum())
    others = np.random.default_rng(0).normal(size=(min(_RAYS, max(used - 1, 0)), spread.shape[1]))
    rays = np.vstack([slopes[errors > 0][:_RAYS], others])
    for ray in np.vstack([rays, -rays]):
        step, before, nearing = spread @ ray / np.linalg.norm(ray), first, np.ones_like(taken)
        for radius in radii:
            if taken[wanted].all():
                return np.asarray(taken)
            try:
                gap = function(box.clip(point + radius * step)) - goals
            except (ValueError, ArithmeticError):
                break
            taken |= nearing & (np.sign(gap) * np.sign(before) < 0)
            before, nearing = np.where(gap == 0, before, gap), np.abs(gap) <= np.abs(before)
    return np.asarray(taken)
