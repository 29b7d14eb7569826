"""Checks what is only approximate: the integral over random effects, and a black box's values."""

from collections.abc import Iterator

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.likelihoods.marginal.ladder import rungs
from pm_mle.likelihoods.marginal.nesting import Nesting
from pm_mle.solver import minimize

# In standard errors: a shift that leaves a 95% interval with a coverage of 83%.
_TOO_FAR = 1.0
# With up to this many rows, the better fit is looked for even if no slope leads to it.
_FEW_ROWS = 5_000
# Rules of about so many nodes check Laplace's method.
_CHECKING = {1: 15, 2: 5}
# In standard errors: how far the noise of a black box may move an estimate without a finding.
_TOO_NOISY = 0.5
_NO_RULE = "No better rule is at hand, but mle.sample needs no integral."


def poor_approximation(estimate: Estimate) -> Iterator[Finding]:
    marginal = estimate.problem.observations.likelihood
    if (
        not isinstance(marginal, Marginal)
        or marginal.conditional.exact
        or not estimate.has_error.any()
    ):
        return
    for better, base, advice in _checks(marginal):
        if better.propagates and not np.isfinite(better.value(estimate.point)):
            yield Finding(
                Kind.POOR_APPROXIMATION,
                estimate.problem.parameters.named(estimate.has_error),
                "The integral over the latent values could not be checked, and may be rough, as "
                f"it is if a row leaves them with two modes. {_NO_RULE}",
            )
            return
        if _is_plainly_enough(estimate, better, base):
            continue
        shifts = _shifts(estimate, better, base)
        if names := estimate.problem.parameters.named(shifts > _TOO_FAR):
            yield Finding(
                Kind.POOR_APPROXIMATION,
                names,
                "The integral over the random effects is rough, as it is if groups have little "
                f"information: another rule moves {listing(names)} by up to {shifts.max():.2g} "
                f"standard errors. {advice}",
            )
            return


def _checks(marginal: Marginal) -> Iterator[tuple[Marginal, Marginal, str]]:
    """Pairs of rules whose difference is about the fit's error, and what would mend that."""
    slots, ladder, points = marginal.conditional.slots, marginal.rungs, marginal.points
    if marginal.correction is None and ladder:
        finer = [
            own
            for own in ladder
            if own >= max(points + 1, _CHECKING.get(len(marginal.nesting.inner), 1))
        ]
        other = finer[0] if finer else max((own for own in ladder if own != points), default=1)
        advice = _NO_RULE if marginal.automatic or not finer else "Leave out quadrature_points=."
        yield marginal.with_points(other), marginal, advice
    # Each other grouping's error is taken to be what it would be with the rest held.
    for inner in slots.groupings[1:]:
        if own := rungs(marginal.conditional, nesting := Nesting(slots, inner, holds_others=True)):
            yield marginal.with_points(own[0], nesting), marginal.with_points(1, nesting), _NO_RULE


def _is_plainly_enough(estimate: Estimate, better: Marginal, base: Marginal) -> bool:
    """Whether, for many rows, the first rung shows that Laplace's error cannot matter."""
    if base.points > 1 or estimate.problem.observations.count <= _FEW_ROWS:
        return False
    first = better.rungs[0]
    cheaper = first < better.points and better.with_points(first)
    return bool(cheaper and _shifts(estimate, cheaper, base).max() < _TOO_FAR / 4)


def _shifts(estimate: Estimate, better: Marginal, base: Marginal) -> Array:
    """How far the difference between two rules moves each value, in the standard errors there."""
    target, point, spread = estimate.target, estimate.point, estimate.model_spread
    assert spread is not None
    # The fit's own rule has no slope at its maximum.
    level = base is target.objective and estimate.optimum.regular
    slopes = better.gradient(point)[1] - (0 if level else base.gradient(point)[1])
    step = -spread @ (slopes @ spread)
    own = base is target.objective and estimate.problem.observations.count <= _FEW_ROWS
    if own and abs(better.value(point) - base.value(point)) > 1:
        found = minimize(better, point, target.box, 15, tolerance=1e-2)
        step = found.point - point
        if found.converged:
            spread = found.local.curvature.spectrum(target.box.inside(found.point)).whitening
    errors = np.linalg.norm(estimate.gradients @ spread, axis=1)
    return np.nan_to_num(
        np.where(estimate.has_error, np.abs(estimate.gradients @ step) / errors, 0)
    )


def rough_curve(estimate: Estimate) -> Iterator[Finding]:
    if (noise := estimate.optimum.noise) > _TOO_NOISY:
        yield Finding(
            Kind.POOR_APPROXIMATION,
            estimate.problem.parameters.named(estimate.has_error),
            f"f is rough: its own noise may move the estimates by {noise:.1f} standard errors or "
            "more, and those errors are approximate. If it calls a numerical solver, tighten the "
            "tolerance, as with solve_ivp(..., rtol=1e-8, atol=1e-10).",
        )
