"""Finds points of a curve's likelihood region that lie far from the estimate.

A profile that walks outwards stops where it first crosses its cut-off. Beyond that the likelihood
may rise again, as that of a broken stick's knot does between any two rows.
"""

from dataclasses import replace

import numpy as np

from pm_mle.autodiff.analysis.curves import Role
from pm_mle.core.arrays import Array
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import weighted_residuals
from pm_mle.estimation.curves.exploration import varied
from pm_mle.estimation.curves.images import nearest_images
from pm_mle.solver import Box

# Of the candidates, so many are polished with one θ held, and as many with none.
_POLISHED, _ITERATIONS, _TOLERANCE = 16, 8, 1e-3
_BETWEEN = 400


def beyond(curve: Curve, point: Array, known: Box, highest: float) -> Array:
    """Points (rows) with half a sum of squares under ``highest``, outside some known intervals."""
    rng, residuals = np.random.default_rng(0), weighted_residuals(curve, point[None])
    (drawn,) = varied(curve, point[None, None], residuals, rng)
    ends = np.vstack([known.lower, known.upper])
    outside = ~known.inside(drawn) & curve.nonlinear
    drawn, outside = drawn[outside.any(axis=1)], outside[outside.any(axis=1)]
    if not len(drawn):
        return np.asarray(drawn)
    screened = curve.projected(np.zeros(len(drawn), dtype=int)).solved(drawn)
    best = np.argsort(screened.values, kind="stable")[:_POLISHED]
    held = (
        np.arange(len(point))
        == (outside[best] * rng.random(outside[best].shape)).argmax(axis=1)[:, None]
    )
    # Each known end is held too, with the others drawn anew, which may find a higher branch there.
    sides, owners = np.nonzero(np.isfinite(ends) & (curve.linear | curve.nonlinear))
    at_ends = owners[:, None] == np.arange(len(point))
    others = np.where(at_ends, ends[sides], drawn[np.resize(best, len(owners))])
    starts = np.vstack([drawn[best], drawn[best], others])
    box = curve.box.pin(np.vstack([held, held & False, at_ends]), starts)
    polished, _ = curve.descend(starts, box, _ITERATIONS, _TOLERANCE)
    points, values = (np.concatenate(each) for each in zip(screened[:2], polished[:2], strict=True))
    # At a known end, only a point that is well inside the region says anything.
    inside = values < highest - 1e-3 * (highest - np.vecdot(residuals, residuals)[0] / 2)
    points = points[inside & ~(known.inside(points) | ~curve.box.movable).all(axis=1)]
    if not len(points):
        return np.asarray(points)
    # A mirror image, such as a width's negative, is the same curve and no other value.
    copies = replace(curve, start=point).repeated(len(points))
    points = nearest_images(copies, points[:, None])
    # With the other sign, a rate or an exponent gives another kind of curve, as growth is to decay.
    # It keeps its own, unless its interval reaches zero.
    signed = [k for k, role in curve.anatomy.roles.items() if role in (Role.SCALE, Role.EXPONENT)]
    kept = ((points * point > 0) | (known.lower * known.upper <= 0))[:, signed]
    return np.asarray(points[kept.all(axis=1)])


def between(curve: Curve, points: Array, highest: float) -> Array:
    """The outermost points of the region among the θ that lie between those of some of its points.

    With corners, the θ that suits a coefficient's end may lie in any gap between two rows.
    """
    rng = np.random.default_rng(0)
    first, second = points[rng.integers(len(points), size=(2, _BETWEEN))]
    # The ends of each θ's own interval are paired more often than chance would have it.
    for place, own in enumerate(np.flatnonzero(curve.nonlinear)):
        some = slice(place, _BETWEEN // 2, curve.nonlinear.sum())
        first[some], second[some] = points[points[:, own].argmin()], points[points[:, own].argmax()]
    drawn = first + rng.random((_BETWEEN, 1)) * (second - first)
    found = curve.projected(np.zeros(_BETWEEN, dtype=int)).extremes(drawn, highest)
    allowed = (curve.box.clip(found) == found)[:, curve.linear].all(axis=1)
    found = np.vstack([points, found[allowed]])
    return np.asarray(found[np.unique([found.argmin(axis=0), found.argmax(axis=0)])])


def is_mirrored(curve: Curve, estimate: Array, point: Array) -> bool:
    """Whether a point has an image that is nearer to the estimate, as with two terms swapped."""
    (image,) = nearest_images(replace(curve, start=estimate), point[None, None])
    return not np.allclose(image[curve.nonlinear], point[curve.nonlinear], rtol=1e-6, atol=0)
