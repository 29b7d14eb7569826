"""The posterior's log density at many points at once, in the solver's coordinates."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.scalar.math import GammaLn

from pm_mle.autodiff.batches import at_points
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.core.arrays import EPS, Array, in_threads, single_threaded_blas
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.families import Binomial, Squares
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.penalties import Penalised
from pm_mle.likelihoods.predictors import Linear
from pm_mle.likelihoods.regression import Regression
from pm_mle.model.observations import Observations, OneScale

type Losses = Callable[[Array], Array]

# A tile of rows by points stays in the cache, and its factors' product seldom overflows.
_TILE = 256
_CELLS = 60_000
# What a point costs, in rows, if it cannot be batched with others.
_ROWS_PER_CALL = 50_000
# The most rounding error in a log density that is still taken at its word.
_MAX_ROUNDING = 1.0


class Density:
    """Prior times likelihood, on the natural scale: there is no Jacobian."""

    def __init__(self, mode: Estimate) -> None:
        observations, objective = mode.problem.observations, mode.target.objective
        prior = objective.penalty if isinstance(objective, Penalised) else None
        likelihood = observations.likelihood
        self.objective = likelihood if prior is None else Penalised(likelihood, prior)
        self.functions = [*observations.functions, *([] if prior is None else [_sum_of(prior)])]
        squares = linear_squares(observations)
        # How many rows one point takes a pass over.
        self.rows = observations.count if squares is None else 0
        self.rows += _ROWS_PER_CALL * isinstance(likelihood, Marginal)
        self._parts = [_likelihood_losses(observations, mode.point)]
        if prior is not None:
            self._parts.append(partial(_negated, _sum_of(prior)))

    def __call__(self, points: Array) -> Array:
        """The log density of each row of ``points``."""
        with np.errstate(all="ignore"):
            losses = sum((part(points) for part in self._parts), self.objective.constant)
        return np.where(np.isnan(losses), -np.inf, np.negative(losses))


def _sum_of(general: object) -> Function:
    assert isinstance(general, General)
    function: Function = general.density.function  # type: ignore[attr-defined]
    return function


def _negated(function: Function, points: Array) -> Array:
    return np.asarray(-at_points(function, points)[0])


def linear_squares(observations: Observations) -> Regression | None:
    """The linear least-squares problem that the likelihood is, apart from any one σ."""
    regression = (
        observations.one_scale.squares if observations.one_scale else observations.regression
    )
    linear = regression is not None and regression.convex and isinstance(regression.family, Squares)
    return regression if linear else None


def _likelihood_losses(observations: Observations, centre: Array) -> Losses:
    regression, scale = observations.regression, observations.one_scale
    if isinstance(marginal := observations.likelihood, Marginal):
        return single_threaded_blas()(lambda points: np.array([*map(marginal.value, points)]))
    if regression is None:
        return _general(observations.functions[0], observations.count)
    if (squares := linear_squares(observations)) is not None:
        parabola = _parabola(squares, centre)
        return parabola if scale is None else partial(_with_scale, parabola, scale, regression)
    family, linear = regression.family, regression.linear
    single = isinstance(family, Binomial) and family.trials is None and family.link.name == "logit"
    if linear is not None and single:
        return _logistic(linear, family.response)
    by_rows = partial(_by_rows, regression, observations.functions)
    return lambda points: _in_parts(by_rows, points, regression.rows)


def _general(function: Function, rows: int) -> Losses:
    """The losses of any density, which are infinite where they would be rounding error.

    Log-gammas that should cancel do not once they are huge: at a ν of 10¹⁶, Student's t comes out
    far more likely than any true value is.
    """
    outer = set(ancestors(function.outputs))
    sizes = {
        step.node.outputs[0]: np.prod(function.program.shapes[step.outputs[0]])
        for step in function.program.steps
        if isinstance(scalar_op(step.node.op), GammaLn) and step.node.outputs[0] in outer
    }
    if not sizes:
        return partial(_negated, function)
    # A huge shape parameter is in all of them, so the cheapest will show it.
    least = min(sizes.values())
    gammas = Function(function.inputs, [g for g in sizes if sizes[g] == least], function.data)

    def losses(points: Array) -> Array:
        largest = np.hstack([g.reshape(len(points), -1) for g in at_points(gammas, points)]).max(1)
        return np.where(largest * EPS * rows > _MAX_ROUNDING, np.inf, _negated(function, points))

    return losses


def _in_parts(work: Losses, points: Array, cells: int) -> Array:
    """Apply ``work`` to as many points at a time as the cache holds ``cells`` numbers for."""
    size = max(_CELLS // max(cells, 1), 1)
    return np.concatenate(in_threads(work, np.split(points, range(size, len(points), size))))


def _with_scale(squares: Losses, scale: OneScale, whole: Regression, points: Array) -> Array:
    factors = scale.ratio * _in_parts(partial(_first, scale.sigma), points, scale.sigma.work)
    weighting = scale.squares.constant - whole.constant
    return np.asarray(squares(points) / factors**2 + whole.rows * np.log(factors) + weighting)


def _first(function: Function, points: Array) -> Array:
    return at_points(function, points)[0].reshape(len(points), -1)[:, 0].copy()


def _by_rows(regression: Regression, functions: list[Function], points: Array) -> Array:
    count = len(points)
    predictors = [
        np.broadcast_to(at_points(f, points)[0], (count, *f.shapes[0])).reshape(count, -1)
        for f in functions[: len(regression.predictors)]
    ]
    return np.asarray(regression.family.terms(predictors, slice(None)).losses.sum(axis=1))


def _parabola(squares: Regression, centre: Array) -> Losses:
    """A linear least-squares loss equals its expansion, which needs no pass over the rows."""
    local = squares.quadratic(centre)
    root = local.curvature.root

    def losses(points: Array) -> Array:
        steps = points - centre
        bends = steps @ local.curvature.matrix * steps if root is None else (steps @ root.T) ** 2
        return np.asarray(local.value + steps @ local.gradient + bends.sum(axis=1) / 2)

    return losses


def _logistic(linear: Linear, response: Array) -> Losses:
    """Sum log(1 + exp(∓η)) as the log of a product, which spares all but one logarithm a tile."""
    offset = np.zeros(len(response)) if linear.offset is None else linear.offset
    signs = (1 - 2 * response)[:, None]

    def over(coefficients: list[Array], rows: slice) -> Array:
        design = np.column_stack([np.asarray(linear.design[rows]), offset[rows]]) * signs[rows]
        sums = []
        for some in coefficients:
            factors = design @ some
            np.exp(factors, out=factors)
            factors += 1
            found = np.log(factors.prod(axis=0))
            if (overflowed := np.isinf(found)).any():
                found[overflowed] = np.logaddexp(0, design @ some[:, overflowed]).sum(axis=0)
            sums.append(found)
        return np.concatenate(sums)

    def losses(points: Array) -> Array:
        columns = np.vstack([points[:, linear.columns].T, np.ones(len(points))])
        tiles = [columns[:, first : first + _TILE].copy() for first in range(0, len(points), _TILE)]
        blocks = [slice(first, first + _TILE) for first in range(0, len(response), _TILE)]
        return np.asarray(sum(in_threads(partial(over, tiles), blocks)))

    return losses
