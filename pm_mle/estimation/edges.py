"""Linear regressions whose link lets a finite predictor leave the range of the mean."""

from dataclasses import replace

import numpy as np
import scipy.optimize

from pm_mle.core.arrays import Array, widened
from pm_mle.estimation.information import examine
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.points import from_least_squares
from pm_mle.estimation.target import Target
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.solver import Box, Curvature, Solution, Status, minimize

# A predictor this near an edge is on it.
_EDGE = 1e-6
# A fit that stays inside takes fewer iterations than this.
_REGULAR_ITERATIONS = 15


def _interior(linear: Linear, domain: tuple[float, float], box: Box, fallback: Array) -> Array:
    """A point whose predictors all lie well inside a link's domain, by a linear program."""
    low, high = domain
    sizes = np.abs(linear.design).max(axis=0).clip(1e-300)
    design, offset = linear.design / sizes, 0 if linear.offset is None else linear.offset
    ones = np.ones((len(design), 1))
    walls = [(design, high - offset), (-design, offset - low)][: 1 + np.isfinite(low)]
    bounds = [
        *zip(box.lower[linear.columns] * sizes, box.upper[linear.columns] * sizes, strict=True),
        (0, 0.3),
    ]
    found = scipy.optimize.linprog(
        -np.eye(len(bounds))[-1],
        np.vstack([np.hstack([rows, ones]) for rows, _ in walls]),
        np.concatenate([room * ones[:, 0] for _, room in walls]),
        bounds=bounds,
    )
    point = fallback.copy()
    if found.success:
        point[linear.columns] = found.x[:-1] / sizes
    return box.clip(point)


def within_edges(target: Target, regression: Regression) -> Optimum | Solution:
    """The optimum if some rows are on an edge; otherwise where the solver got to.

    A little of each outcome in every row makes a barrier, which is then let down.
    """
    family, linear = regression.family, regression.linear
    assert linear is not None
    linear = replace(linear, design=np.asarray(linear.design))
    regression = replace(regression, predictors=[linear])
    point = min(from_least_squares(target, regression), target.start, key=regression.value)
    margins = np.abs(linear(point)[:, None] - family.domain)
    if not (np.isfinite(regression.value(point)) and margins.min() > _EDGE):
        point = _interior(linear, family.domain, target.box, point)
    solution = minimize(regression, point, target.box, min(target.iterations, _REGULAR_ITERATIONS))
    if solution.converged or solution.status is Status.INVALID_START:
        return solution
    for share in np.logspace(-1, -10, 10):
        padded = replace(regression, family=family.padded(share))
        barrier = minimize(padded, point, target.box, target.iterations)
        point = barrier.point
    solution = minimize(regression, point, target.box, target.iterations)
    if solution.converged or not barrier.converged:
        return solution
    eta, ends = linear(point), np.array(family.domain)
    nearest = ends[np.abs(eta[:, None] - ends).argmin(axis=1)]
    on_edge = np.abs(eta - nearest) < _EDGE
    inner = regression.take(~on_edge)
    constraints = widened(linear.design[on_edge], linear.columns, regression.size)
    curvature = inner.quadratic(point, expected=True).curvature + Curvature(root=constraints)
    solution = replace(barrier, local=replace(barrier.local, value=regression.value(point)))
    information = examine(regression, target.box, solution, curvature)
    whitening = information.whitening
    landed = (
        point
        + whitening
        @ np.linalg.lstsq(constraints @ whitening, (nearest - eta)[on_edge], rcond=1e-9)[0]
    )
    return Optimum(
        replace(solution, point=landed),
        information.holding(constraints),
        edge_rows=int(on_edge.sum()),
    )
