"""The posterior's log density at many points at once, in the solver's coordinates."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.scalar.math import GammaLn

from pm_mle.autodiff.batches import at_points, at_rows
from pm_mle.autodiff.functions import Function
from pm_mle.autodiff.kernels import scalar_op
from pm_mle.core.arrays import EPS, Array, in_threads, single_threaded_blas
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.terms import Order
from pm_mle.likelihoods.general import General
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.expansion import Expansion
from pm_mle.likelihoods.penalties import Penalised
from pm_mle.likelihoods.predictors import Differentiable, Linear, Shared
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import InMemory, Summed
from pm_mle.model.observations import Observations, OneScale
from pm_mle.model.predictors import Nonlinear

type Losses = Callable[[Array], Array]

# A tile of rows by points stays in the cache, and its factors' product seldom overflows.
_TILE = 256
_CELLS = 60_000
# What a point costs, in rows, if it cannot be batched with others.
_ROWS_PER_CALL = 50_000
# How many numbers the density of an ordinary row computes.
_WORK_PER_ROW = 10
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
        if isinstance(likelihood, General) or any(f.program.opened for f in self.functions):
            # One row may be a whole series, or have a covariance matrix.
            self.rows = max(self.rows, sum(f.work for f in self.functions) // _WORK_PER_ROW)
        if isinstance(likelihood, Marginal):
            sums = likelihood.sums
            self.rows = sums.triangles.size if sums else self.rows + _ROWS_PER_CALL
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
    squares = observations.squares
    return squares if squares is not None and squares.convex else None


def _likelihood_losses(observations: Observations, centre: Array) -> Losses:
    likelihood, scale = observations.likelihood, observations.one_scale
    if isinstance(likelihood, Marginal):
        if sums := likelihood.sums:
            return lambda points: _in_parts(
                lambda some: Expansion(sums, some).values, points, sums.triangles.size
            )
        return single_threaded_blas()(lambda points: np.array([*map(likelihood.value, points)]))
    if isinstance(likelihood, Summed):
        assert isinstance(likelihood.parts, InMemory)
        each = likelihood.fold(_of_regression, list)
        return lambda points: np.asarray(sum(losses(points) for losses in each))
    if not isinstance(likelihood, Regression):
        return _general(observations.functions[0], observations.count)
    if (squares := linear_squares(observations)) is not None:
        parabola = _parabola(squares, centre)
        return parabola if scale is None else partial(_with_scale, parabola, scale, likelihood)
    return _of_regression(likelihood)


def draw_effects(marginal: Marginal, points: Array, rng: np.random.Generator) -> Array:
    """For each point (a row), a draw of a linear Gaussian model's effects given the data."""
    if (sums := marginal.sums) is None:
        with single_threaded_blas():
            return np.array([marginal.draw_effects(point, rng) for point in points])
    # An effect that no row has keeps its own distribution. The last place is for no effect.
    effects = rng.standard_normal((len(points), marginal.conditional.slots.size + 1))
    size = max(_CELLS // sums.triangles.size, 1)
    for first in range(0, len(points), size):
        some = slice(first, first + size)
        effects[some, marginal.nesting.seats] = np.moveaxis(
            Expansion(sums, points[some]).effects(rng), 0, 2
        )
    return effects[:, :-1]


def _of_regression(regression: Regression) -> Losses:
    if regression.linear is not None and (signs := regression.family.logistic_signs) is not None:
        return _logistic(regression.linear, signs)
    return lambda points: _in_parts(partial(_by_rows, regression), points, regression.rows)


def _general(function: Function, rows: int) -> Losses:
    """The losses of any density, which are infinite where they would be rounding error.

    Log-gammas that should cancel do not once they are huge: at a ν of 10¹⁶, Student's t comes out
    far more likely than any true value is.
    """
    outer = set(ancestors(function.outputs))
    sizes = {
        step.node.outputs[0]: math.prod(function.program.shapes[step.outputs[0]])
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
    return np.asarray(squares(points) / factors**2 + whole.count * np.log(factors) + weighting)


def _first(function: Function, points: Array) -> Array:
    return at_points(function, points)[0].reshape(len(points), -1)[:, 0].copy()


def _at(predictor: Differentiable, points: Array) -> Array:
    """A predictor's rows at each point."""
    if isinstance(predictor, Shared):
        return _at(predictor.single, points)
    if isinstance(predictor, Nonlinear):
        return at_rows(predictor.function, points)
    assert isinstance(predictor, Linear)
    design, own = predictor.design, points[:, predictor.columns]
    values = (design @ own.T).T if predictor.is_sparse else own @ design.T
    return np.asarray(values if predictor.offset is None else values + predictor.offset)


def _by_rows(regression: Regression, points: Array) -> Array:
    predictors = [_at(predictor, points) for predictor in regression.predictors]
    return np.asarray(regression.family.terms(predictors, Order.VALUE).losses.sum(axis=1))


def _parabola(squares: Regression, centre: Array) -> Losses:
    """A linear least-squares loss equals its expansion, which needs no pass over the rows."""
    local = squares.quadratic(centre)
    root = local.curvature.root

    def losses(points: Array) -> Array:
        steps = points - centre
        curvatures = (
            steps @ local.curvature.matrix * steps if root is None else (steps @ root.T) ** 2
        )
        return np.asarray(local.value + steps @ local.gradient + curvatures.sum(axis=1) / 2)

    return losses


def _logistic(linear: Linear, sides: Array) -> Losses:
    """Sum log(1 + exp(∓η)) as the log of a product, which spares all but one logarithm a tile."""
    offset = np.zeros(len(sides)) if linear.offset is None else linear.offset
    signs = -sides[:, None]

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
        blocks = [slice(first, first + _TILE) for first in range(0, len(sides), _TILE)]
        return np.asarray(sum(in_threads(partial(over, tiles), blocks)))

    return losses
