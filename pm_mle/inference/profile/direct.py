"""Heads straight for the end of an interval, with one gradient for each step and no Hessian.

The end solves two sets of equations: the point is on the ridge, and the drop is at the threshold
(Venzon and Moolgavkar, 1988). A `Walk` solves the first set at each node, with a Hessian for each
iteration. Here each step is Newton's for both sets at once. Its curvature starts as the fit's own,
and learns from each change in the gradient, by BFGS's formula.
"""

import numpy as np

from pm_mle.core.arrays import Array, widened
from pm_mle.core.progress import iterated
from pm_mle.inference.profile.ridge import ProfilePoint, Ridge
from pm_mle.inference.profile.walk import CLOSE, GROWTH

# Most ends take four to eight steps. A setback is a step that had to be shortened.
_MAX_STEPS, _MAX_SETBACKS = 25, 4
# The squared distance from the ridge at which to stop, in standard errors. The drop is then
# corrected by one Newton step, which leaves only the share of this by which the curvature is out.
_TOLERANCE = 2e-8
# For a rough node: the miss in the root of the deviance, and that squared distance.
_ROUGH = 0.1, 3e-4
# A step is halved if it ends so far from the ridge, since it may be nearer to another branch.
_ASTRAY = 6.0
# A step goes at most this share of the way to a bound.
_SHORT = 0.7
# On a profile that levels off, the inverse curvature grows with each step. Beyond this, rounding
# soon swamps its other directions, and with them the distance from the ridge.
_FLATTEST = 1e10


def direct_node(
    ridge: Ridge, whitening: Array, direction: int, threshold: float, *, rough: bool = False
) -> ProfilePoint | None:
    """The node at the threshold, or None at any difficulty.

    The point moves only along the columns of ``whitening``, in which the fit's curvature is one.
    A ``rough`` node is only somewhere near the threshold, and its drop is good enough to draw.
    """
    objective, box, base = ridge.target.objective, ridge.target.box, ridge.base
    axes, goal = whitening * np.sqrt(ridge.unit), np.sqrt(2 * threshold)
    moves, (close, tolerance) = axes.any(axis=1), _ROUGH if rough else (CLOSE / 2, _TOLERANCE)

    def outwards(point: Array) -> Array:
        """The quantity's slopes along the axes, with the sign that leads to this end."""
        if isinstance(quantity := ridge.quantity, int):
            return np.asarray(direction * axes[quantity])
        normal = widened(quantity.jacobian(point), quantity.columns, len(point))[0]
        return np.asarray(direction * normal @ axes)

    point, normal, setbacks = base.point, outwards(base.point), 0
    slopes, inverse, rise = np.zeros(len(normal)), np.eye(len(normal)), 0.0
    step = goal * normal / np.linalg.norm(normal)
    for _ in range(_MAX_STEPS):
        change = axes @ step
        room = np.where(change > 0, box.upper - point, point - box.lower) / np.abs(change)
        if (share := _SHORT * room[change != 0].min(initial=np.inf)) < 1:
            step, change, setbacks = share * step, share * change, setbacks + 1
        if setbacks > _MAX_SETBACKS or not np.isfinite(change).all():
            return None
        iterated()
        loss, gradient = objective.gradient(trial := point + change)
        found, turned = gradient[moves] @ axes[moves] / ridge.unit, outwards(trial)
        if not np.isfinite(loss + found.sum() + turned.sum()):
            step, setbacks = step / 2, setbacks + 1
            continue
        # The curvature that counts is the Lagrangian's, whose multiplier is the profile's slope.
        try:
            inverse = _updated(inverse, step, found - slopes - rise * (turned - normal))
        except np.linalg.LinAlgError:
            return None
        if not inverse.trace() < _FLATTEST:
            return None
        # As in `Ridge`: the tangent, the slope along it, and the way back to the ridge.
        tangent = inverse @ turned / (turned @ inverse @ turned)
        across = found - (found @ tangent) * turned
        back = -inverse @ across
        if (distance := -across @ back) > _ASTRAY:
            step, setbacks = step / 2, setbacks + 1
            continue
        point, slopes, normal, rise = trial, found, turned, found @ tangent
        node = ridge.node(
            ridge.value_at(point),
            loss - ridge.unit * distance / 2,
            direction * ridge.unit * rise,
            point,
            direction * axes @ tangent,
        )
        reached, miss = direction * (node.value - base.value), goal - node.root
        forward = 0.0
        if reached > 0 and rise > 0 and node.root > 0:
            if abs(miss) < close + ridge.noise and distance < tolerance:
                return node
            newton = reached + miss * node.root / abs(node.slope)
            forward = min(max(newton, reached / GROWTH), reached * GROWTH) - reached
        elif distance < 1e-3:
            # This is on the ridge, where the likelihood is level or rises again.
            return None
        step = back + forward * tangent
    return None


def _updated(inverse: Array, step: Array, change: Array) -> Array:
    """The inverse curvature for which a step makes this change in the slopes.

    Where the profile is concave the change is blended with the expected one, as Powell (1978) does,
    which keeps the curvature positive.
    """
    expected = np.linalg.solve(inverse, step)
    known, seen = step @ expected, step @ change
    if seen < 0.2 * known:
        share = 0.8 * known / (known - seen)
        change, seen = share * change + (1 - share) * expected, 0.2 * known
    moved = inverse @ change / seen
    own = (1 + change @ moved) / seen * step / 2 - moved
    return np.asarray(inverse + np.outer(own, step) + np.outer(step, own)) if seen > 0 else inverse
