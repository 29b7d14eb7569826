"""Small-sample inference for a linear mixed model's coefficients (Giesbrecht and Burns, 1985).

Their covariance is C = (XᵀV⁻¹X)⁻¹ at REML's variances, which allow for the coefficients that were
estimated. How much C changes within the variances' own errors gives the degrees of freedom.
"""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, ModelError, listing
from pm_mle.core.findings import Kind
from pm_mle.estimation.estimate import Covariance, Estimate, complete, estimate
from pm_mle.estimation.optimum import Optimum
from pm_mle.estimation.starts.variance_components import Scoring
from pm_mle.estimation.target import Target, with_likelihood
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.restricted import Restricted, is_linear_mixed
from pm_mle.model.kernels import find_kernels
from pm_mle.model.problem import Problem
from pm_mle.solver import is_above

KIND = "satterthwaite"
# The step of differences, in standard errors; and the error of a variance that is not determined.
_STEP, _UNKNOWN = 1e-3, 1e6
# A change in the log-likelihood that is rounding error.
_NO_CHANGE = 1e-7
# REML is much like ML within this squared distance in standard errors, if it is reached in so many
# steps, and has this share of ML's information in every direction.
_NEAR, _FEW_STEPS, _ALIKE = 4.0, 10, 0.25


def is_restricted(problem: Problem) -> bool:
    return isinstance(problem.observations.likelihood, Restricted)


def restricted(target: Target) -> Target:
    """The target of REML."""
    marginal = target.objective
    if target.penalty is not None:
        raise ArgumentError("reml= and penalty= cannot be combined. Leave one out.")
    if not (isinstance(marginal, Marginal) and is_linear_mixed(marginal)):
        raise ArgumentError(
            "reml= needs a Gaussian model with random effects, whose mean is linear in them and in "
            "its coefficients. Leave it out. Without random effects, least squares already takes "
            "its errors from RSS / (n - p)."
        )
    return with_likelihood(target, Restricted.of(marginal))


def with_satterthwaite(fitted: Estimate) -> Estimate:
    """The fit with this covariance, if it is a linear mixed model with a maximum."""
    marginal = fitted.target.objective
    if not (isinstance(marginal, Marginal) and is_linear_mixed(marginal)):
        return fitted
    if isinstance(marginal, Restricted) and fitted.optimum.trouble is Kind.NOT_CONVERGED:
        _refuse_absorbed(fitted, marginal)
    # A series or a Gaussian process has no groups to count. Its mean may have under one degree of
    # freedom, and then REML sends its length to infinity.
    grouped = marginal.conditional.slots.prior.is_standard and not find_kernels(fitted.problem)
    if (spread := fitted.model_spread) is None or not grouped:
        return fitted
    assert fitted.information is not None
    columns = fitted.problem.row_model.predictors[0].columns
    usable = fitted.optimum.trouble is None and not fitted.information.bound[columns].any()
    if not (usable and fitted.target.box.movable[columns].any()):
        return fitted
    with np.errstate(all="ignore"):
        own = fitted if isinstance(marginal, Restricted) else _by_reml(fitted)
        if own.optimum.trouble is not None or own.information is None:
            return fitted
        root, changes = _coefficients(own, columns)
    # The variances keep the fit's own errors. In expectation they are independent of the rest.
    others = np.where(np.isin(np.arange(len(spread)), columns)[:, None], 0, spread)
    others = np.linalg.qr(others.T, mode="r").T
    root = np.hstack([root, others[:, others.any(axis=0)]])
    return replace(fitted, covariance=Covariance("satterthwaite", root, np.inf, changes=changes))


def _by_reml(fitted: Estimate) -> Estimate:
    """REML's fit. One that is much like a regular ML fit needs no checks of its own."""
    target, information = _posed_by_reml(fitted)[0], fitted.information
    assert information is not None
    if fitted.optimum.regular and not information.bound.any():
        box, marginal = target.box, target.objective
        assert isinstance(marginal, Restricted)
        scoring = Scoring.of(marginal, box, fitted.point)
        start = scoring.from_point() if scoring else None
        found = target.solve(fitted.point if start is None else start, limit=_FEW_STEPS)
        curvature, whitening = found.local.curvature, information.whitening
        if (
            found.converged
            and fitted.optimum.solution.local.curvature.along(found.point - fitted.point) < _NEAR
            and (box.inside(found.point) == box.movable).all()
            and is_above((whitening.T @ curvature.matrix @ whitening)[None], _ALIKE)[0]
        ):
            own = replace(information, whitening=curvature.spectrum(box.movable).whitening)
            return complete(target, Optimum(found, own))
    whole = estimate(target)
    # From a singular fit the search may stall, and one from the model's start has restarts.
    return whole if whole.optimum.trouble is None else estimate(replace(target, warm=None))


def _posed_by_reml(fitted: Estimate) -> tuple[Target, Array]:
    """REML's target from an ML fit, and the scales that it holds because it cannot see them.

    Coefficients that span a grouping's effects absorb them. ML puts their scale at zero, and the
    restricted likelihood is the same at any scale.
    """
    target, point = restricted(fitted.target), fitted.point
    box, norms = target.box, fitted.optimum.solution.local.curvature.norms
    edge = box.movable & (point == box.lower) & np.isinf(box.upper) & (norms > 0)
    absorbed, value = edge.copy(), target.objective.value
    for index in np.flatnonzero(edge):
        moved = point + (np.arange(len(point)) == index) * 3 / norms[index]
        absorbed[index] = abs(value(moved) - value(point)) < _NO_CHANGE
    # Any other scale of zero has no slope, so it starts inside, by a third of its standard error.
    warm = np.where(edge & ~absorbed, point + 0.3 / norms, point)
    return replace(target, box=box.pin(absorbed, point), warm=warm), absorbed


def _refuse_absorbed(fitted: Estimate, marginal: Restricted) -> None:
    plain = Marginal(marginal.conditional, marginal.pooled, marginal.box)
    with np.errstate(all="ignore"):
        by_ml = estimate(with_likelihood(fitted.target, plain))
        absorbed = _posed_by_reml(by_ml)[1]
    if names := fitted.problem.parameters.named(by_ml.gradients[:, absorbed].any(axis=1)):
        raise ModelError(
            f"REML cannot estimate {listing(names)}, because the coefficients already give each "
            "of its groups a value. Let that grouping be either fixed or random."
        )


def _coefficients(own: Estimate, columns: Array) -> tuple[Array, Array]:
    """A root of C with a row for each coordinate, and C's changes in terms of that root."""
    marginal, information, point = own.target.objective, own.information, own.point
    assert isinstance(marginal, Restricted)
    assert information is not None
    turn = np.linalg.inv(np.linalg.cholesky(marginal.coefficient_information(point))).T
    root = np.zeros((len(point), len(turn)))
    root[marginal.linear.columns] = marginal.basis @ turn
    variances = ~np.isin(np.arange(len(point)), columns)[:, None]
    directions = np.linalg.qr((information.whitening * variances).T, mode="r")
    steps = [(1.0, each) for each in directions if each.any()]
    if not own.optimum.singular:
        flat = (information.flat * variances).T
        steps += [
            (_UNKNOWN, each / information.scale) for each in flat if np.abs(each).max() > 0.01
        ]
    changes = np.zeros((max(len(steps), 1), len(turn), len(turn)))
    for change, (size, direction) in zip(changes, steps, strict=False):
        if sums := marginal.sums:
            slopes = marginal.expansion(point).information_slopes[:, 0]
            change[:] = np.tensordot(size * direction[sums.variances.columns], slopes, 1)
            continue
        room = np.minimum(point - own.target.box.lower, own.target.box.upper - point)
        step = min(
            _STEP, (room / np.abs(direction))[(direction != 0) & (room > 0)].min(initial=1) / 2
        )
        up, down = (marginal.coefficient_information(point + s * direction) for s in (step, -step))
        change[:] = turn.T @ (down - up) @ turn * size / (2 * step)
    return root, changes
