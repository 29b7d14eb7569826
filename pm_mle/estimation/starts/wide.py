"""A start for models too wide for many exact iterations, such as neural networks."""

import numpy as np
import scipy.optimize

from pm_mle.core.arrays import Array, single_threaded_blas
from pm_mle.estimation.target import Target

# In the units of Target.evaluation_cost.
_BUDGET = 1.2


def untie(target: Target, start: Array, rng: np.random.Generator) -> Array:
    """Scatter arrays that start with equal elements, if the likelihood cannot tell them apart."""
    with np.errstate(all="ignore"):
        gradient = target.objective.gradient(start)[1]
    inputs, point = target.problem.coordinates.inputs, start.copy()
    tied = [
        (span, shape)
        for span, shape in zip(inputs.spans, inputs.shapes, strict=True)
        if span.stop - span.start > 1 and np.ptp(start[span]) == 0
    ]
    if any(len(np.unique(gradient[span])) <= (span.stop - span.start) / 2 for span, _ in tied):
        for span, shape in tied:
            # The variance of one over the fan-in keeps a layer's outputs of ordinary size.
            point[span] += rng.normal(0, shape[0] ** -0.5, span.stop - span.start)
    return np.where(target.box.inside(point), point, start)


def propose(target: Target, start: Array) -> tuple[Array, int, bool]:
    """Descend by L-BFGS. Returns the point, the iterations, and whether it had settled."""
    limit = target.max_iter or int(np.clip(_BUDGET / target.evaluation_cost, 300, 3000))
    box, objective, regression = target.box, target.objective, target.regression
    first = objective.value(start)
    unit = regression.unit(first) if regression else 1.0

    def scaled(point: Array) -> tuple[float, Array]:
        value, gradient = objective.gradient(point)
        if np.isfinite(value) and np.isfinite(gradient).all():
            return value / unit, gradient / unit
        # The line search can back away from a large value, but not from an infinite one.
        return (first + abs(first)) / unit + 1, np.zeros_like(point)

    with np.errstate(all="ignore"), single_threaded_blas():
        found = scipy.optimize.minimize(
            scaled,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(box.lower, box.upper),
            options={"maxiter": limit, "maxfun": 2 * limit, "ftol": 1e-13, "gtol": 0},
        )
    return found.x, int(found.nit), found.nit < limit
