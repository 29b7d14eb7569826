"""A start for a mixture, whose likelihood has a maximum for each way to share out the rows."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.vq import kmeans, vq

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.starts.points import Restarts, constant_arrays
from pm_mle.estimation.starts.subsample import subsample_target
from pm_mle.estimation.target import Target
from pm_mle.solver import minimize

# Of so many points, the best few are climbed from, for so many steps or to within a tenth of a
# standard error. A climb that takes longer is mostly on a plateau, or on its way up a spike.
_SCREENED, _CLIMBS, _STEPS, _ROUGH = 40, 4, 30, 1e-2
# Where climbs are costly, they get this much of `Target.iteration_cost`, but are two at least.
_BUDGET = 1.0
# The start keeps its own labelling of the components unless another maximum is higher by this.
_MARGIN = 0.1
_CLUSTERED_ROWS = 2_000


@staged("trying other ways to share out the rows")
def best_allocation(target: Target, start: Array, rng: np.random.Generator) -> Array:
    """The highest end of rough climbs from a start and from the most promising other points."""
    few = subsample_target(target) or target
    objective, box = few.objective, few.box
    with np.errstate(all="ignore"):
        spread = sorted(_spread_out(few, start, rng), key=objective.value)
        others = [point for _, point in sorted(Restarts(few, rng).points(_SCREENED), key=_first)]
        count = int(np.clip(_BUDGET / (_STEPS * target.iteration_cost), 2, _CLIMBS))
        points = [*spread[: count // 2], *others][:count]
        if clustered := list(_at_clusters(few, start, rng)):
            # Scales that are too small gain more from such values than centres do, but have bounds.
            bounded = np.isfinite(box.lower) | np.isfinite(box.upper)
            point, centres = min(
                clustered, key=lambda pair: (bounded[pair[1]].any(), objective.value(pair[0]))
            )
            # The scales come to the data's units first, or one component would take all the rows.
            held = box.pin(centres, point)
            points.append(minimize(objective, point, held, _STEPS, tolerance=_ROUGH).point)
        own, *ends = (
            minimize(objective, p, box, _STEPS, tolerance=_ROUGH) for p in [start, *points]
        )
    better = [end for end in ends if end.converged and end.value < own.value - _MARGIN]
    return min(better, key=lambda end: end.value, default=own).point


def _first(pair: tuple[float, Array]) -> float:
    return pair[0]


def _spread_out(target: Target, start: Array, rng: np.random.Generator) -> Iterator[Array]:
    """The start with one vector laid out along the responses, as if it held their centres."""
    problem = target.problem
    responses = np.concatenate([[], *map(np.ravel, problem.observations.responses.values())])
    for owner in np.unique(problem.coordinates.owners) if len(responses) else ():
        own = (problem.coordinates.owners == owner) & (problem.coordinates.positions >= 0)
        if (count := int(own.sum())) < 2:
            continue
        shares = (np.arange(count) + 0.5) / count
        evenly = responses.min() + shares * np.ptp(responses)
        drawn = np.sort(rng.choice(responses, (_CLIMBS, count)))
        for centres in (np.quantile(responses, shares), evenly, *drawn):
            point = start.copy()
            point[own] = centres
            if (target.box.inside(point) | ~own).all():
                yield point


def _at_clusters(
    target: Target, start: Array, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """The start with some coordinates at the centres of clusters of the responses, and which."""
    # A Potential, such as a hidden Markov model's, has its responses among its constants.
    arrays = list(target.problem.observations.responses.values())
    for responses in arrays or sorted(constant_arrays(target), key=np.size)[-_CLIMBS:]:
        for width in {1, *responses.shape[1:][-1:]}:
            rows = responses.reshape(-1, width)
            rows = rows[np.isfinite(rows).all(axis=1)].astype(float)
            for own in _possible_centres(target, width):
                if not 2 <= (count := int(own.sum()) // width) <= len(rows):
                    continue
                if (centres := _k_means(rows, count, rng)) is None:
                    continue
                point = start.copy()
                point[own] = centres.ravel()
                if (target.box.inside(point) | ~own).all():
                    yield point, own


def _possible_centres(target: Target, width: int) -> Iterator[Array]:
    """The coordinates of a variable, or of several alike, that could hold rows of some width."""
    coordinates, box = target.problem.coordinates, target.box
    alike: dict[object, Array] = {}
    for owner, variable in enumerate(coordinates.parameters.variables):
        own = (coordinates.owners == owner) & (coordinates.positions >= 0)
        if own.sum() != len(variable.labels) or (width > 1 and variable.shape[-1:] != (width,)):
            continue
        if own.sum() == width:
            key = box.lower[own].tobytes(), box.upper[own].tobytes()
            alike[key] = alike.get(key, False) | own
        else:
            yield own
    yield from alike.values()


def _k_means(rows: Array, count: int, rng: np.random.Generator) -> Array | None:
    """Rising centres, from a few runs on standardised columns; None if too few rows differ."""
    if len(rows) > _CLUSTERED_ROWS:
        rows = rng.choice(rows, _CLUSTERED_ROWS)
    scales = np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)
    scaled, runs = rows / scales, []
    for _ in range(_CLIMBS):
        centres = rng.choice(scaled, 1)
        # Each seed is drawn far from the earlier ones (Arthur and Vassilvitskii, 2007).
        while len(centres) < count and (gaps := vq(scaled, centres)[1] ** 2).any():
            centres = np.vstack([centres, rng.choice(scaled, p=gaps / gaps.sum())])
        if len(centres) < count:
            return None
        centres, distance = kmeans(scaled, centres, thresh=1e-3)
        if len(centres) == count:
            runs.append((distance, centres[np.argsort(centres[:, 0])] * scales))
    return min(runs, key=_first)[1] if runs else None
