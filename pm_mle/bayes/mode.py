"""The posterior's mode, with no Jacobian."""

from dataclasses import replace

import numpy as np

from pm_mle.core.errors import ModelError
from pm_mle.estimation.attempt import ties
from pm_mle.estimation.estimate import Estimate, estimate
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.target import make_target
from pm_mle.graph.problem import Problem
from pm_mle.likelihoods.penalties import Penalised

_STARTS = 12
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


def searched_mode(problem: Problem) -> Estimate | None:
    """The best mode, after a search for others where there may be some and that is cheap."""
    observations = problem.observations
    cheap = make_target(problem).iteration_cost <= _MAX_SEARCHED_COST
    if problem.hierarchy is not None:
        return posterior_mode(problem)
    if observations.regression is None or not observations.functions[0].is_affine:
        return posterior_mode(problem, starts=_STARTS if cheap else None)
    mode = posterior_mode(problem)
    if mode is None or not isinstance(objective := mode.target.objective, Penalised):
        return mode
    if not (mode.optimum.regular and _in_conflict(objective, mode)):
        return mode
    mode = posterior_mode(problem, starts=_STARTS if cheap else 3) or mode
    likeliest = estimate(make_target(problem))
    other = estimate(replace(mode.target, warm=likeliest.point))
    if not other.optimum.regular or ties(mode.target, other.optimum.solution, _value(mode.optimum)):
        return mode
    best, rival = sorted((mode, other), key=lambda each: _value(each.optimum))
    rivals = (*mode.optimum.rivals, rival.optimum)
    return replace(best, optimum=replace(best.optimum, rivals=rivals))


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
