"""A start for a mixture, whose likelihood has a maximum for each way to share out the rows."""

from collections.abc import Iterator

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.progress import staged
from pm_mle.estimation.starts.points import Restarts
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
