"""Refuses a posterior that flat priors leave improper."""

from typing import Any

import numpy as np
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.multivariate import ICARRV
from scipy import special

from pm_mle.autodiff.functions import Function
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.core.findings import Kind
from pm_mle.estimation.diagnosis.checks import find
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.links import LINKS, Link
from pm_mle.inference.latent import marginal_of
from pm_mle.inference.profile.profiler import MAX_PROFILED, Profiler
from pm_mle.inference.profile.walk import Side
from pm_mle.model.parameters.flat_prior import flat_elements
from pm_mle.model.parameters.transforms import narrows_support
from pm_mle.model.problem import Problem
from pm_mle.model.roles import parents

_LEVELLING = (Kind.SEPARATION, Kind.NO_FINITE_MLE, Kind.NOT_IDENTIFIED, Kind.UNBOUNDED)
# A sampler can be expected to cross the edge of a confidence region of this level.
_REACHABLE = 1 - 1e-4
# The fall in log density at that edge.
REACH = float(special.chdtri(1, 1 - _REACHABLE) / 2)
# Pairs of distances on the scale of an auxiliary parameter's link, and the change in log density
# within one that counts as none. A single row that confines the parameter changes it by about 1.
_FAR, _LEVEL = np.array([[20.0, 22.0], [40.0, 42.0]]), 0.05
_NUDGE = 1e-6
_LEVELS_OFF = "the likelihood levels off"


def endless_values(problem: Problem) -> Array:
    """Which estimated values have a flat prior over an infinite range."""
    coordinates = problem.coordinates
    flat = [flat_elements(rv, problem.starts[rv].size) for rv in problem.roles.parameters]
    unconfined = np.isinf(coordinates.support.upper - coordinates.support.lower)
    return np.asarray(np.concatenate(flat) & unconfined & np.isnan(coordinates.fixed))


def refuse_improper(mode: Estimate) -> None:
    """Raise if the posterior with this mode levels off along a parameter with no proper prior."""
    problem, endless = mode.problem, endless_values(mode.problem)
    model = problem.roles.model
    used = set(
        parents(model, [*model.potentials, *(s for rv in model.basic_RVs for s in rv.owner.inputs)])
    )
    if idle := [rv.name for rv in model.free_RVs if rv not in used and _is_endless(model, rv)]:
        raise _improper(dict.fromkeys(idle, "nothing depends on it"))
    if not endless.any():
        return
    if (
        causes := _by_findings(mode, endless)
        or _by_limits(mode, endless)
        or _by_tails(mode, endless)
        or _by_profiles(mode, endless)
    ):
        raise _improper(causes)


def refuse_unnormalised(model: Any) -> None:
    """Raise if PyMC's log density lacks a term that depends on a free variable."""
    for rv in model.free_RVs:
        if isinstance(op := rv.owner.op, ICARRV) and parents(model, op.dist_params(rv.owner)[1:2]):
            raise ModelError(
                f"PyMC's density of {rv.name!r} leaves out the normalising term of its sigma, so "
                "NUTS would make that scale far too large. Multiply the field by it instead, as "
                f"in sigma * pm.ICAR({rv.name!r}, W)."
            )


def _is_endless(model: Any, rv: Any) -> bool:
    return isinstance(rv.owner.op, FlatRV | HalfFlatRV) and not narrows_support(
        rv, model.rvs_to_transforms[rv]
    )


def _improper(causes: dict[str, str]) -> ModelError:
    return ModelError(
        f"The posterior is improper: with flat priors, nothing confines {listing(causes)} "
        f"({', '.join(dict.fromkeys(causes.values()))}). Give these a proper prior, for "
        'example with priors="weak".'
    )


def _by_findings(mode: Estimate, endless: Array) -> dict[str, str]:
    parameters, scale = mode.problem.parameters, mode.target.one_scale
    causes: dict[str, str] = {}
    if scale is not None and mode.residual is not None and mode.residual.df < 2:
        own = endless & (mode.gradients[:, scale.coordinate] != 0)
        causes |= dict.fromkeys(parameters.named(own), "too few rows")
    for finding in find(mode):
        if finding.kind in _LEVELLING:
            named = (label for label in parameters.named(endless) if label in finding.parameters)
            if finding.kind is Kind.NOT_IDENTIFIED and _can_profile(mode):
                # The level stretch may be short, as between a Laplace sample's two middle values.
                named = (label for label in named if not _closes(mode, label))
            causes |= dict.fromkeys(named, finding.kind)
    return causes


def _by_limits(mode: Estimate, endless: Array) -> dict[str, str]:
    """Auxiliary parameters, and their formulas' coefficients, that have another law as a limit.

    A negative binomial tends to a Poisson as its shape grows. However badly that fits, a flat
    prior gives it infinite mass.
    """
    problem, rows = mode.problem, mode.problem.row_model
    if rows.family is None or rows.family.has_levels or mode.target.one_scale:
        return {}
    positions, objective = problem.coordinates.positions, mode.target.objective
    flat, causes = endless[positions] & (positions >= 0), {}
    for own, function in zip(rows.family.auxiliary.values(), rows.predictors[1:], strict=True):
        for index in function.columns[flat[function.columns]][:MAX_PROFILED]:
            with np.errstate(all="ignore"):
                for points in _far_points(mode, function, LINKS[own.link], index):
                    near, far = map(objective.value, points)
                    if abs(far - near) < _LEVEL:
                        causes[problem.parameters.labels[positions[index]]] = _LEVELS_OFF
    return causes


def _far_points(mode: Estimate, auxiliary: Function, link: Link, index: int) -> list[Array]:
    """On each open side of a coordinate, pairs of points with an auxiliary parameter far out."""
    box, axis = mode.problem.coordinates.box, np.arange(len(mode.point)) == index
    if np.isfinite(box.upper[index]):
        return []
    if np.isfinite(box.lower[index]):
        steps = [np.exp(_FAR) * max(abs(mode.point[index]), 1)]
    else:
        here, there = (link.inverse(auxiliary(mode.point + s * axis)) for s in (0, _NUDGE))
        slope = np.abs(there - here).max() / _NUDGE
        steps = [_FAR / slope, -_FAR / slope] if 0 < slope < np.inf else []
    return [mode.point + np.outer(each, axis) for side in steps for each in side]


def _by_tails(mode: Estimate, endless: Array) -> dict[str, str]:
    """Scales whose posterior falls no faster than 1/σ, with flat coefficients integrated out."""
    problem, objective = mode.problem, mode.target.objective
    positions, box, causes = problem.coordinates.positions, problem.coordinates.box, {}
    flat = endless[positions] & (positions >= 0)
    locations = flat & np.isinf(box.lower) & np.isinf(box.upper) & _linear(mode)
    if not mode.optimum.regular or mode.target.one_scale:
        return {}

    def height(point: Array) -> float:
        if not locations.any():
            return objective.value(point)
        local = objective.quadratic(point)
        sign, size = np.linalg.slogdet(local.curvature.matrix[np.ix_(locations, locations)])
        return float(local.value + size / 2) if sign > 0 else np.nan

    # Far beyond every estimate and every standard error.
    norms = mode.optimum.solution.local.curvature.norms
    size = 1e3 * np.abs([*mode.point, *(1 / norms[norms > 0])]).max(initial=1e-3)
    for index in np.flatnonzero(flat & (box.lower == 0))[:MAX_PROFILED]:
        own = np.arange(len(mode.point)) == index
        with np.errstate(all="ignore"):
            near, far = (height(np.where(own, value, mode.point)) for value in (size, 10 * size))
        if far - near < 1.02 * np.log(10):
            few = "groups" if problem.group_scales[positions[index]] else "rows"
            causes[problem.parameters.labels[positions[index]]] = f"too few {few}"
    return causes


def _linear(mode: Estimate) -> Array:
    """The coordinates of a linear f."""
    regression, chosen = mode.problem.row_model.regression, np.zeros(len(mode.point), dtype=bool)
    if regression is not None and regression.has_linear_f:
        chosen[regression.location_columns] = True
    return chosen


def _can_profile(mode: Estimate) -> bool:
    """Whether profiles are affordable, and can show more than the curvature does."""
    regression = mode.problem.observations.regression
    convex = (regression and regression.convex) or mode.target.objective.convex
    return not convex and len(mode.point) <= MAX_PROFILED


def _closes(mode: Estimate, label: str) -> bool:
    profiler = Profiler(mode)
    with np.errstate(all="ignore"):
        ends = profiler.ends(profiler.labels.index(label), _REACHABLE)
    return all(np.isfinite(end.value) for end in ends)


def _by_profiles(mode: Estimate, endless: Array) -> dict[str, str]:
    if not (mode.optimum.regular and _can_profile(mode)):
        return {}
    profiler, endless = Profiler(mode), endless.copy()
    rows = marginal.conditional if (marginal := marginal_of(mode)) else None
    if rows and rows.exact and rows.linear:
        # As such a coefficient grows, so does either rᵀV⁻¹r or log det V, without limit.
        positions = mode.problem.coordinates.positions[rows.linear.columns]
        endless[positions[positions >= 0]] = False
    with np.errstate(all="ignore"):
        return {
            profiler.labels[index]: _LEVELS_OFF
            for index in map(int, np.flatnonzero(endless))
            if any(end.side is Side.INFINITE for end in profiler.ends(index, _REACHABLE))
        }
