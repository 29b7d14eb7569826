"""The estimate of a problem: values on the natural scale, their spread, and what was found."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.executors import pickled_fields
from pm_mle.core.findings import Kind
from pm_mle.core.structured import Matrix, axes, beside, row_norms
from pm_mle.estimation.diagnosis.unusable import refuse_edge_values, unusable_start
from pm_mle.estimation.information import Information
from pm_mle.estimation.integration import with_enough_points
from pm_mle.estimation.linear import solve_linear
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.scale import collapsed_limit, with_factor
from pm_mle.estimation.search import first_point, search
from pm_mle.estimation.separation.groups import limit_with_groups
from pm_mle.estimation.separation.limit import separated_limit
from pm_mle.estimation.target import Target
from pm_mle.model.problem import Problem
from pm_mle.model.scale_factor import LogFactor
from pm_mle.solver import Status


@dataclass(frozen=True)
class Residual:
    """What a least-squares fit says about its one σ."""

    sum_of_squares: float
    df: int

    @property
    def variance(self) -> float:
        return self.sum_of_squares / self.df if self.df > 0 else np.nan


@dataclass(frozen=True)
class Covariance:
    """A covariance of the coordinates other than the default one."""

    kind: str
    root: Array
    df: float
    # Whether it is a sandwich, which allows for a model that is partly wrong.
    robust: bool = False
    # For each independent term, its cluster, counting from 0.
    clusters: Array | None = None
    # For a sandwich, the part of the default spread that a single cluster or row determines. The
    # scores there are zero whatever the noise, so the sandwich misses that variance.
    unreplicated: Array | None = None
    # For Satterthwaite's degrees of freedom: how the covariance of the root's first columns changes
    # with one standard error of each independent combination of the variances.
    changes: Array | None = None


@dataclass(frozen=True)
class Estimate:
    """An optimum, completed with σ and carried to the natural scale."""

    target: Target
    optimum: Optimum
    # A finite point of the solver that attains the fit, or stands in for its limit.
    point: Array
    loglik: float
    # Set if inference uses the residual variance, with t and F.
    residual: Residual | None = None
    # What the objective's inverse curvature is multiplied by to give the covariance.
    dispersion: float = 1.0
    covariance: Covariance | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return pickled_fields(self)

    @property
    def problem(self) -> Problem:
        return self.target.problem

    @property
    def information(self) -> Information | None:
        return self.optimum.information

    @property
    def df(self) -> float:
        """The degrees of freedom of Wald statistics; infinite for the normal distribution."""
        if self.covariance is not None:
            return self.covariance.df
        return np.inf if self.residual is None else self.residual.df

    @property
    def robust(self) -> bool:
        return self.covariance is not None and self.covariance.robust

    @property
    def unreplicated(self) -> Array | None:
        return None if self.covariance is None else self.covariance.unreplicated

    @property
    def changes(self) -> Array | None:
        return None if self.covariance is None else self.covariance.changes

    @cached_property
    def unbiased_point(self) -> Array:
        """The point with σ at the residual standard error, which inference uses, not at its MLE."""
        scale, residual = self.target.one_scale, self.residual
        if scale is None or residual is None or not residual.variance > 0:
            return self.point
        return with_factor(
            scale, self.problem.coordinates.box, self.point, np.sqrt(residual.variance)
        )

    @cached_property
    def unbiased_stretch(self) -> Array:
        """What each coordinate's spread is multiplied by for a test at `unbiased_point`.

        The error of log σ stays as it is, but that it has n - p degrees of freedom and not n.
        """
        stretch, scale = np.ones(len(self.point)), self.target.one_scale
        if scale is not None and self.residual is not None and self.residual.variance > 0:
            here, there = (
                LogFactor(scale).jacobian(p)[0, 0] for p in (self.point, self.unbiased_point)
            )
            fewer = 1.0 if self.robust else np.sqrt(scale.squares.count / self.residual.df)
            stretch[scale.coordinate] = fewer * here / there
        return stretch

    @cached_property
    def gradients(self) -> Matrix:
        """The derivatives of the natural values (rows) in the solver's coordinates."""
        size, few = len(self.point), self.target.regression or self.problem.observations.regression
        identity = axes(np.arange(size), size) if few and few.is_sparse else np.eye(size)
        return self.problem.coordinates.carry(self.point, identity)

    def determines(self, gradients: Array, tolerance: float = 0.0) -> Array:
        """Which functions, given as rows of gradients, are the same at every maximum."""
        if self.information is None:
            return np.ones(len(gradients), dtype=bool)
        return self.information.determines(gradients, tolerance)

    @cached_property
    def determined(self) -> Array:
        """Which natural values are finite and the same at every maximum."""
        determined = np.ones(len(self.problem.parameters.labels), dtype=bool)
        if self.information is not None and not self.information.regular:
            determined = self.determines(self.gradients)
        limits = self.optimum.limits
        return determined if limits is None else determined & ~np.isinf(limits)

    @property
    def on_sample(self) -> "Estimate":
        """The estimate with rows that are at hand, for what needs the model's graphs and no row."""
        return (
            self
            if self.problem.partitioning is None
            else replace(self, target=self.target.on_subsample)
        )

    @cached_property
    def values(self) -> Array:
        """The estimates: ±inf for those that run away, and NaN for those that have no one value."""
        values = np.where(self.determined, self.problem.coordinates.natural(self.point), np.nan)
        limits, separation = self.optimum.limits, self.optimum.separation
        if separation is not None:
            values[~self.determined] = separation.limits(
                self.gradients[~self.determined][:, separation.columns]
            )
            values[~self.determined & (values == 0)] = np.nan
        return values if limits is None else np.where(np.isnan(limits), values, limits)

    @property
    def spread(self) -> Array | None:
        """A root of the coordinates' covariance: times its transpose, it is that covariance."""
        return self.model_spread if self.covariance is None else self.covariance.root

    @cached_property
    def model_spread(self) -> Matrix | None:
        """The spread from the default information. A one σ has the last column to itself."""
        if self.information is None:
            return None
        spread: Array = self.information.whitening * np.sqrt(self.dispersion)
        scale = self.target.one_scale
        if scale is None or self.residual is None or not self.residual.sum_of_squares:
            return spread
        # The information about log σ is 2n, and σ is orthogonal to the mean.
        own = np.zeros((len(self.point), 1))
        own[scale.coordinate] = 1 / (
            np.sqrt(2 * scale.squares.count) * LogFactor(scale).jacobian(self.point)[0, 0]
        )
        return beside([spread, own])

    @cached_property
    def has_error(self) -> Array:
        """Which natural values have a standard error, being neither held nor undetermined."""
        if self.information is None:
            return np.zeros_like(self.determined)
        coordinates, whitening = self.problem.coordinates, self.information.whitening
        errors = row_norms(coordinates.carry(self.point, whitening))
        # What each error would be if no coordinate were held.
        unheld = row_norms(self.gradients / self.information.scale)
        moves = errors > (1e-7 * unheld if self.optimum.edge_rows else 0)
        if (
            self.target.one_scale is not None
            and self.residual is not None
            and self.residual.sum_of_squares
        ):
            moves |= self.gradients[:, self.target.one_scale.coordinate] != 0
        return np.asarray(moves & self.determined)

    @property
    def rank(self) -> int:
        """The number of parameters that the data determine, those on a bound included."""
        return _rank(self.target, self.optimum) + (self.target.one_scale is not None)


def _rank(target: Target, optimum: Optimum) -> int:
    if optimum.separation is not None:
        return target.width - int(optimum.separation.flat.shape[1])
    running = optimum.trouble in (Kind.NO_FINITE_MLE, Kind.SEPARATION)
    if optimum.information is None or running or optimum.singular:
        return target.width
    return target.width - int(optimum.information.flat.shape[1])


def estimate(
    target: Target,
    starts: int | None = None,
    random_seed: int | None = 0,
    *,
    executor: Executor | None = None,
) -> Estimate:
    """Maximise a target."""
    few = target.structure
    with np.errstate(all="ignore"):
        if few is not None and few.convex:
            optimum = solve_linear(target)
        else:
            rng = np.random.default_rng(random_seed)
            find = partial(search, starts=starts, rng=rng, executor=executor)
            limit = separated_limit(target, find) if few and few.has_linear_f else None
            rows = getattr(target.problem.observations.likelihood, "conditional", None)
            if rows is not None and not rows.exact and target.warm is None:
                solve = partial(with_enough_points, first=partial(first_point, rng=rng), find=find)
                target, limit = limit_with_groups(target, solve) or solve(target)
            optimum = limit or find(target)
        if optimum.solution.status is Status.INVALID_START:
            raise unusable_start(target)
        if optimum.information is None:
            refuse_edge_values(target)
        return complete(target, optimum)


def complete(target: Target, optimum: Optimum) -> Estimate:
    """Work out the log-likelihood of an optimum, and σ if it was left out."""
    solution, likelihood = optimum.solution, target.problem.observations.likelihood
    if target.one_scale is not None:
        return _with_sigma(target, optimum)
    value = solution.value if target.objective is likelihood else likelihood.value(solution.point)
    loglik = np.inf if optimum.trouble is Kind.UNBOUNDED else 0.0 - value - likelihood.constant
    return Estimate(target, optimum, solution.point, loglik)


def _with_sigma(target: Target, optimum: Optimum) -> Estimate:
    scale, solution, coordinates = target.one_scale, optimum.solution, target.problem.coordinates
    assert scale is not None
    rows, box = scale.squares.count, coordinates.box
    squares = 2 * solution.value
    df = round(rows) - _rank(target, optimum)
    exact = (
        np.sqrt(squares) <= 8 * solution.local.resolution(solution.point)
        and optimum.trouble is None
    )
    wanted = np.sqrt(scale.squares.unit(solution.value))
    point = with_factor(scale, box, solution.point, max(wanted, 1e-100))
    factor = scale.factor(point)
    reached = abs(factor / max(wanted, 1e-100) - 1) < 1e-7
    if exact and reached:
        own = np.arange(len(point)) == scale.coordinate
        changes = coordinates.carry(point, own[:, None] * 1.0)[:, 0] != 0
        limit = coordinates.natural(np.where(own, collapsed_limit(scale, box, point), point))
        collapsed = replace(
            optimum, trouble=Kind.UNBOUNDED, limits=np.where(changes, limit, np.nan)
        )
        residual = Residual(0.0, df)
        return Estimate(target, collapsed, point, np.inf, residual, residual.variance)
    loglik = -squares / (2 * factor**2) - rows * np.log(factor) - scale.squares.constant
    if reached:
        residual = Residual(squares, df)
        return Estimate(target, optimum, point, float(loglik), residual, residual.variance)
    # σ stops at the edge of its support, and the rest is conditional on that.
    if (information := optimum.information) is not None:
        bound = information.bound | (np.arange(len(point)) == scale.coordinate)
        optimum = replace(optimum, information=replace(information, bound=bound))
    return Estimate(target, optimum, point, float(loglik), None, factor**2)
