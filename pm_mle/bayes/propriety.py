"""Refuses a posterior that flat priors leave improper."""

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError, listing
from pm_mle.core.findings import Kind
from pm_mle.estimation.checks import find
from pm_mle.estimation.estimate import Estimate
from pm_mle.graph.flat_prior import flat_elements
from pm_mle.inference.latent import marginal_of
from pm_mle.inference.profiler import MAX_PROFILED, Profiler
from pm_mle.inference.walk import Side

_LEVELLING = (Kind.SEPARATION, Kind.NO_FINITE_MLE, Kind.NOT_IDENTIFIED, Kind.UNBOUNDED)
# A sampler can be expected to cross the edge of a confidence region of this level.
_REACHABLE = 1 - 1e-4


def refuse_improper(mode: Estimate) -> None:
    """Raise if the posterior with this mode levels off along a parameter with no proper prior."""
    problem, coordinates = mode.problem, mode.problem.coordinates
    flat = [flat_elements(rv, problem.starts[rv].size) for rv in problem.roles.parameters]
    unconfined = np.isinf(coordinates.support.upper - coordinates.support.lower)
    endless = np.concatenate(flat) & unconfined & np.isnan(coordinates.fixed)
    if not endless.any():
        return
    if (
        causes := _by_findings(mode, endless)
        or _by_groups(mode, endless)
        or _by_profiles(mode, endless)
    ):
        raise ModelError(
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


def _by_groups(mode: Estimate, endless: Array) -> dict[str, str]:
    """Scales whose posterior falls no faster than 1/τ, with flat coefficients integrated out."""
    marginal, problem = marginal_of(mode), mode.problem
    if marginal is None or (linear := marginal.conditional.linear) is None:
        return {}
    positions, causes = problem.coordinates.positions, {}
    flat = endless[positions[linear.columns]]

    def height(point: Array) -> float:
        if not np.isfinite(value := marginal.value(point)):
            return np.nan
        information = marginal.linear_information(point)[np.ix_(flat, flat)]
        return float(value + np.linalg.slogdet(information)[1] / 2)

    for index in np.flatnonzero(endless & problem.group_scales):
        size = 1e3 * max(mode.values[index], np.abs(mode.point).max())
        with np.errstate(all="ignore"):
            near, far = (
                height(np.where(positions == index, s, mode.point)) for s in (size, 10 * size)
            )
        if far - near < 1.25 * np.log(10):
            causes[problem.parameters.labels[index]] = "too few groups"
    return causes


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
    profiler = Profiler(mode)
    with np.errstate(all="ignore"):
        return {
            profiler.labels[index]: "the likelihood levels off"
            for index in map(int, np.flatnonzero(endless))
            if any(end.side is Side.INFINITE for end in profiler.ends(index, _REACHABLE))
        }
