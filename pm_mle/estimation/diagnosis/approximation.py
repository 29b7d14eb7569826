"""Checks what is only approximate: the Laplace integral, and the values of a black box."""

from collections.abc import Iterator

import numpy as np

from pm_mle.core.errors import listing
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.marginal import Marginal
from pm_mle.solver import minimize

_POINTS = 11
# In standard errors: a shift that puts the better estimate outside the interval.
_TOO_FAR = 2.0
# With up to this many rows, the better fit is looked for even if no slope leads to it.
_FEW_ROWS = 5_000
# In standard errors: how far the noise of a black box may move an estimate without a finding.
_TOO_NOISY = 0.5


def poor_approximation(estimate: Estimate) -> Iterator[Finding]:
    marginal, spread, point = estimate.target.objective, estimate.spread, estimate.point
    if (
        not isinstance(marginal, Marginal)
        or marginal.conditional.exact
        or marginal.points > 1
        or len(marginal.conditional.slots.index) > 1
        or spread is None
        or not estimate.optimum.regular
    ):
        return
    box, rows = estimate.target.box, estimate.problem.observations.count
    better = marginal.with_points(_POINTS)
    if abs(better.value(point) - estimate.optimum.solution.value) < 1:
        return
    step = -spread @ (better.gradient(point)[1] @ spread)
    if rows <= _FEW_ROWS:
        step = minimize(better, point, box, 15, tolerance=1e-2).point - point
    errors = np.linalg.norm(estimate.gradients @ spread, axis=1)
    shifts = np.where(estimate.has_error, np.abs(estimate.gradients @ step) / errors, 0)
    if names := estimate.problem.parameters.named(shifts > _TOO_FAR):
        yield Finding(
            Kind.POOR_APPROXIMATION,
            names,
            "The Laplace approximation is poor here, as it is if each group has little "
            f"information: a more exact integral moves {listing(names)} by up to "
            f"{shifts.max():.2g} standard errors. Fit again with quadrature_points=25.",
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
