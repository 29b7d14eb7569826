"""The finding that rows scatter more than a family with no free variance allows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from pm_mle.core.arrays import Array
from pm_mle.core.findings import Finding, Kind
from pm_mle.estimation.estimate import Estimate
from pm_mle.likelihoods.batch import Regressions
from pm_mle.likelihoods.regression import Regression

_LACK_OF_FIT = 1e-4


def _p_values[T: (float, Array)](statistic: T, mean: T, variance: T, unfitted: T) -> Array:
    """By the scaled χ² with these two moments, which for known σ is exact.

    ``unfitted`` is the share of the rows that the parameters leave.
    """
    with np.errstate(all="ignore"):
        shape, rate = np.divide(unfitted * mean**2, variance), np.divide(mean, variance)
    return np.asarray(special.gammaincc(shape, statistic * rate) + (shape <= 0))


def overdispersed(batch: Regressions, points: Array, values: Array, rank: int) -> Array:
    """Which members of a batch would have this finding."""
    family, counts = batch.family, batch.counts * np.ones(batch.members)
    if family.overdispersion is None:
        return np.zeros(batch.members, dtype=bool)
    found = np.array([2 * values, counts, 2 * counts])
    if not batch.least_squares:
        fitted = np.broadcast_arrays(family.response, *(p.at(points)[0] for p in batch.predictors))
        for member in range(batch.members):
            found[:, member] = family.select(member).scatter([v[member] for v in fitted[1:]])
    return np.asarray(_p_values(found[0], found[1], found[2], 1 - rank / counts) < _LACK_OF_FIT)


def _scatter(point: Array, regression: Regression) -> tuple[float, ...]:
    return tuple(regression.family.scatter(regression.values(point)))


def overdispersion(estimate: Estimate) -> Iterator[Finding]:
    problem, rest = estimate.problem, estimate.optimum.remainder
    # Rows that a separation makes certain test nothing, and use up the runaway parameters.
    whole: Any = rest.objective if rest else problem.observations.likelihood
    few = getattr(whole, "subsample", None)
    # A sandwich allows for the scatter.
    if few is None or few.family.overdispersion is None or estimate.robust or not whole.count:
        return
    if estimate.optimum.trouble not in (None, Kind.SEPARATION):
        return
    if few.least_squares:
        # With known σ, each row's squared residual is χ² on one degree of freedom.
        statistic, mean = -2 * (estimate.loglik + whole.constant), whole.count
        variance = 2 * mean
    else:
        statistic, mean, variance = whole.fold(partial(_scatter, estimate.point))
    rank = found.whitening.shape[1] if rest and (found := estimate.information) else estimate.rank
    if (p_value := _p_values(statistic, mean, variance, 1 - rank / whole.count)) < _LACK_OF_FIT:
        mean *= 1 - rank / whole.count
        cause, remedy = few.family.overdispersion
        yield Finding(
            Kind.LACK_OF_FIT,
            problem.parameters.named(estimate.has_error),
            f"The residuals scatter {np.sqrt(statistic / mean):.3g} times as much as {cause} "
            f"would (p {'< 1e-300' if p_value < 1e-300 else f'= {p_value:.1e}'}), so the standard "
            f"errors are too small. Check the form of f, or {remedy}.",
        )
