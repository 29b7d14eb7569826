"""The finding that a curve leaves a strong pattern in its residuals."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pm_mle.autodiff.batched import Batched
from pm_mle.core.arrays import Array
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.curves.curve import Curve
from pm_mle.estimation.curves.doubts import strong_patterns, weighted_residuals
from pm_mle.estimation.estimate import Estimate
from pm_mle.model.observations import Observations


def pattern(estimate: Estimate) -> Iterator[Finding]:
    """It stands beside a sandwich too, since that allows for scatter and not for a wrong f."""
    observations = estimate.problem.observations
    family = observations.family
    if not estimate.optimum.regular or family is None or family.is_censored or family.has_levels:
        return
    if estimate.information is None or estimate.information.bound.any():
        # The bound may be what keeps f from the data, and it has its own finding.
        return
    if (curve := Curve.of(estimate.target)) is None:
        return
    if curve.is_objective:
        residuals = weighted_residuals(curve, estimate.point[None])
    else:
        curve, residuals = pearson_curve(curve, observations, estimate.point[None])
    if (correlation := strong_patterns(curve, residuals)[0]) > 0:
        yield Finding(
            Kind.LACK_OF_FIT,
            estimate.problem.parameters.named(estimate.has_error),
            f"The residuals follow a pattern: neighbouring ones have a correlation of "
            f"{correlation:.2f}. Either f misses a feature of the data, or the errors are not "
            "independent, and in both cases the standard errors are too small. Look at "
            "plot_fit, and add what f lacks. If its form is right, try other initvals= or starts=.",
        )


def pearson_curve(curve: Curve, observations: Observations, points: Array) -> tuple[Curve, Array]:
    """The curve with the family's own responses and weights, and Pearson's residuals."""
    family, rows = (
        observations.family,
        np.arange(curve.length)[None] if curve.rows is None else curve.rows,
    )
    assert family is not None
    # A set's rows are worked out alone where that can be done, and are otherwise picked from all.
    predictors = [
        own.output(own.run(points))
        if (own := Batched.of(function, rows))
        else function(points[0])[rows]
        for function in observations.predictors
    ]
    family = family.take(rows)
    excess, variance = family.excess(predictors)
    weights = (1 if family.weights is None else family.weights) * (
        True if curve.roots is None else curve.roots > 0
    )
    roots = np.sqrt(weights / np.where(np.isfinite(variance), variance, 1)) * np.ones(rows.shape)
    return replace(curve, wanted=family.response, roots=roots), excess * roots
