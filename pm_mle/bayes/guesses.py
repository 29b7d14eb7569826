"""Points at which a posterior may have further peaks, given some that it has."""

from itertools import combinations, islice

import numpy as np

from pm_mle.bayes.unbounded import Peak, Unbounded
from pm_mle.core.arrays import Array

# From one standard deviation to a million, in steps of a tenth.
_DISTANCES = np.geomspace(1, 1e6, 146)
# Even steps between a prior's two bounds.
_GRID = 1000


def images(target: Unbounded, peak: Peak, known: list[Peak], count: int) -> tuple[Array, Array]:
    """At most ``count`` images of a peak under the usual symmetries, and their log densities."""
    coordinates = target.problem.coordinates
    point, box = target.points(peak.point), coordinates.box
    # Signs, as in a², a·b and a·tanh(b + c·x).
    signed = np.flatnonzero((box.lower < 0) & (box.upper > 0)).tolist()
    groups = [signed, *([i] for i in signed), *islice(combinations(signed, 2), count)]
    found = [np.where(np.isin(np.arange(len(point)), group), -point, point) for group in groups]
    if len(known) > 1:
        found = [*_relabelled(target, point), *found]
        # The step between two peaks may lead from this one to another, as a period does.
        others = target.points(np.array([each.point for each in known]))
        found += [*(2 * point - others), *(point + others - others[0])]
    inside = [each for each in found if box.inside(each).all()][:count]
    points = target.opened(np.array([point, *inside]))
    return points, target(points)[0]


def _relabelled(target: Unbounded, point: Array) -> list[Array]:
    """The point with two neighbours swapped in every vector of one length, as in a mixture."""
    coordinates, parameters = target.problem.coordinates, target.problem.parameters
    values, found = coordinates.natural(point), []
    for length in sorted({v.shape[0] for v in parameters.variables if v.shape}):
        for first in range(length - 1):
            swapped = values.copy()
            for variable in (v for v in parameters.variables if v.shape[:1] == (length,)):
                rows = swapped[parameters.spans[variable.name]].reshape(length, -1)
                rows[[first, first + 1]] = rows[[first + 1, first]]
            found.append(coordinates.point_at(swapped))
    return found


def along_axes(target: Unbounded, peak: Peak, count: int) -> tuple[Array, Array]:
    """The local maxima, and their log densities, of a scan of each coordinate with the rest held.

    It finds peaks that are too narrow for a profile's long steps. At most ``count`` points are
    tried, or none if that is too few.
    """
    box, size = target.problem.coordinates.box, len(peak.point)
    scans, shares = [], (np.arange(_GRID) + 0.5) / _GRID
    for index, spread in enumerate(peak.spreads):
        if (count := count - 2 * len(_DISTANCES)) < 0:
            break
        places = peak.point[index] + spread * np.r_[-_DISTANCES, 0, _DISTANCES]
        if np.isfinite(box.upper[index] - box.lower[index]) and count > _GRID:
            places, count = np.append(places, np.log(shares / (1 - shares))), count - _GRID
        scans.append(np.where(np.arange(size) == index, np.sort(places)[:, None], peak.point))
    if not scans:
        return np.empty((0, size)), np.empty(0)
    points = np.vstack(scans)
    heights = target(points)[0]
    tops = 1 + np.flatnonzero((heights[1:-1] > heights[:-2]) & (heights[1:-1] > heights[2:]))
    return points[tops], heights[tops]
