"""The posterior's mode, with no Jacobian."""

import re
from dataclasses import replace

import numpy as np
from pytensor.graph.traversal import ancestors

from pm_mle.core.errors import ModelError
from pm_mle.estimation.attempt import ties
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import make_target
from pm_mle.graph.flat_prior import FLAT_TAG
from pm_mle.graph.initial import prior_draw
from pm_mle.graph.problem import Problem
from pm_mle.likelihoods.penalties import Penalised

_STARTS = 16
_MAY_HAVE_PEAKS = re.compile("Mixture|Custom|Interpolated")
# In the units of Target.iteration_cost, and of log density.
_MAX_SEARCHED_COST = 0.01
_CLOSE_MODE, _CONFLICT = 7.0, 2.0


def posterior_mode(
    problem: Problem, near: Estimate | None = None, starts: int | None = None
) -> Estimate | None:
    """The MAP under the model's priors; None if their joint mode would be degenerate.

    Latent variables are integrated out. Of equal modes, such as mirror images, it is the one
    next to the estimate ``near``.
    """
    try:
        target = make_target(problem, "prior")
        if near is not None and target.regression is not None:
            # Every prior is flat.
            return near
        found = estimate(target, starts)
        if near is None or not near.optimum.regular:
            return found
        beside = estimate(replace(target, warm=near.point))
    except ModelError:
        return None
    solution = found.optimum.solution
    return (
        beside
        if beside.optimum.solution.value <= solution.value + 1e-6 * solution.local.unit
        else found
    )


def searched_mode(problem: Problem, fitted: Estimate | None = None) -> Estimate | None:
    """The best mode, after a search for others where there may be some and that is cheap.

    ``fitted`` is the MLE, if it is at hand.
    """
    if problem.hierarchy is not None:
        return posterior_mode(problem)
    observations, plain = problem.observations, make_target(problem)
    starts = _STARTS if plain.iteration_cost <= _MAX_SEARCHED_COST else None
    if observations.regression is not None and observations.functions[0].is_affine:
        mode = posterior_mode(problem)
        if mode is None or not mode.optimum.regular or not _may_have_more(mode):
            return mode
        starts = starts or 3
    if (mode := posterior_mode(problem, starts=starts)) is None or not mode.optimum.regular:
        return mode
    # A narrow peak of the likelihood, or of the prior, is easily missed by starts at random.
    rng, points = np.random.default_rng(0), [(fitted or estimate(plain)).point]
    if starts and not _priors_have_one_peak(problem):
        drawn = (prior_draw(problem.roles, problem.data, rng) for _ in range(_STARTS))
        points += [
            problem.coordinates.point_at(np.where(np.isnan(d), mode.values, d)) for d in drawn
        ]
    for point in points:
        mode = _merged(mode, estimate(replace(mode.target, warm=point)))
    return mode


def _merged(mode: Estimate, other: Estimate) -> Estimate:
    """The higher of two modes, which then knows of the lower."""
    own, found = mode.optimum, other.optimum
    if not found.regular:
        return mode
    if ties(mode.target, found.solution, _value(own)):
        local = own.solution.local
        apart = local.curvature.along(found.solution.point - own.solution.point) > local.unit
        return replace(mode, optimum=replace(own, mirrored=own.mirrored or bool(apart)))
    best, rival = sorted((mode, other), key=lambda each: _value(each.optimum))
    return replace(best, optimum=replace(best.optimum, rivals=(*own.rivals, rival.optimum)))


def _priors_have_one_peak(problem: Problem) -> bool:
    """False for a mixture, and for any prior that the user wrote as a density."""
    roles = problem.roles
    laws = [rv for rv in roles.parameters if not hasattr(rv.tag, FLAT_TAG)]
    # A builder's vector of independent priors.
    laws += [
        p for rv in roles.parameters if rv not in laws for p in ancestors(rv.owner.op.inner_outputs)
    ]
    kinds = (type(law.owner.op) for law in laws if law.owner)
    names = [base.__name__ for kind in kinds for base in kind.__mro__]
    return not (roles.prior_potentials or any(map(_MAY_HAVE_PEAKS.search, names)))


def _may_have_more(mode: Estimate) -> bool:
    objective = mode.target.objective
    return isinstance(objective, Penalised) and (
        _in_conflict(objective, mode) or not _priors_have_one_peak(mode.problem)
    )


def _value(optimum: Optimum) -> float:
    return optimum.solution.value


def _in_conflict(objective: Penalised, mode: Estimate) -> bool:
    """Whether the prior or the one-peaked likelihood is far higher elsewhere than at the mode."""
    prior, local = objective.penalty, objective.base.quadratic(mode.point)
    whitening = local.curvature.spectrum(mode.target.box.inside(mode.point)).whitening
    gains = (
        prior.value(mode.point) - prior.value(mode.target.start),
        np.square(local.gradient @ whitening).sum() / 2,
    )
    return bool(max(gains) > _CONFLICT + len(mode.point) / 2)


def has_other_modes(mode: Estimate) -> bool:
    """Whether the search found a mirror image, or a mode that holds enough mass to matter."""

    def log_volume(optimum: Optimum) -> float:
        assert optimum.information is not None
        whitening = optimum.information.whitening
        return float(np.linalg.slogdet(whitening.T @ whitening)[1] / 2)

    def matters(rival: Optimum) -> bool:
        # A low mode that is broad can hold more than a high one that is narrow.
        breadth = log_volume(rival) - log_volume(best) if best.information else 0
        return mode.target.gap(_value(rival), _value(best)) - max(breadth, 0) < _CLOSE_MODE

    best = mode.optimum
    return best.mirrored or any(rival.regular and matters(rival) for rival in best.rivals)
