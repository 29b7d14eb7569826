"""Leverages for a factor of many levels, from each row's information about its predictors."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.structured import Structured
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
from pm_mle.families.terms import Order
from pm_mle.inference.moments import exponential_family_variances
from pm_mle.inference.prediction.linked import DIFFERENCE_ERROR, slopes_of, unlinked
from pm_mle.likelihoods.gram import curvature_of, reweighted
from pm_mle.likelihoods.regression import Regression

type Weights = Callable[[int, int], Array]


def by_level(
    estimate: Estimate, rows: Regression, family: Family, values: list[Array]
) -> tuple[Array, Array | None]:
    """As in `influence`, each row's leverage, given the fitted family and its predictors.

    For a generalised linear model, also its squared Pearson residual over the rank.
    """
    assert estimate.information is not None
    counts = np.ones(1) if rows.weights is None else rows.weights
    free = (estimate.optimum.remainder or estimate.target).box.movable & ~estimate.information.bound
    linked, *others = family.linked_means(values)
    means = unlinked(family, linked)
    if others or not np.isfinite(means[np.broadcast_to(counts > 0, rows.rows)]).all():
        # Scales and shapes are taken as known.
        places = estimate.problem.coordinates.positions
        free &= ~((places >= 0) & estimate.problem.auxiliary[places])
        return _hat(estimate, rows, _expected(estimate, rows, family, values), free)[0], None
    found = slopes_of(family, family.linked_means, values)
    slopes = found[0] if found else [np.ones(1), *[np.zeros(1)] * (len(values) - 1)]
    stretch = 1 if family.link is None else family.link.slope(linked)
    slopes = [np.where(counts > 0, each * stretch, 0) for each in slopes]
    # One direction in the mean's own parameters shows whether it is such a model.
    moving = [rows.predictors[j].columns for j, each in enumerate(slopes) if each.any()]
    free &= np.isin(np.arange(len(free)), np.concatenate(moving))
    probes = estimate.information.whitening
    probes = free[:, None] * (probes @ np.random.default_rng(0).normal(size=(probes.shape[1], 2)))
    changes = rows.changes(estimate.point, probes).items()
    exact = exponential_family_variances(
        estimate, probes, np.asarray(sum(slopes[j][:, None] * change for j, change in changes))
    )
    precisions = counts / (family.excess(values)[1] if exact is None else exact)
    precisions = np.nan_to_num(precisions, posinf=0)
    leverage, rank = _hat(estimate, rows, lambda j, m: slopes[j] * slopes[m] * precisions, free)
    return leverage, None if exact is None else (family.response - means) ** 2 * precisions / rank


def _hat(estimate: Estimate, rows: Regression, weights: Weights, free: Array) -> tuple[Array, int]:
    """Each row's share of an information over some coordinates, and the rank of that."""
    weighted = reweighted(rows, estimate.point, weights)
    curvature = curvature_of(weighted)
    whitening = curvature.spectrum(free & (curvature.norms > 0)).whitening
    if isinstance(whitening, Structured):
        # A Weibull's shape moves the mean as the intercept does, but for the slopes' own errors.
        border = np.asarray(whitening[:, (places := whitening.dense_columns)])
        sizes = np.diag(estimate.optimum.solution.local.curvature.between(border, border))
        idle = places[sizes > DIFFERENCE_ERROR**-2]
        whitening = whitening[:, np.delete(np.arange(whitening.shape[1]), idle)]
    return weighted.information_shares(estimate.point, whitening), whitening.shape[1]


def _expected(estimate: Estimate, rows: Regression, family: Family, values: list[Array]) -> Weights:
    """Each row's expected information, as the mean of its slopes' products over its outcomes."""
    pairs = combinations_with_replacement(range(len(values)), 2)
    totals, own = {pair: np.zeros(rows.rows) for pair in pairs}, rows.values(estimate.point)
    for responses, chances in family.outcomes(values):
        other = replace(rows.family, response=np.ravel(responses).astype(float), weights=None)
        slopes = other.terms(own, Order.SLOPES).slopes
        for (j, m), total in totals.items():
            total += np.nan_to_num(chances * slopes[j] * slopes[m], posinf=0, neginf=0)
    return lambda j, m: totals[j, m] * (1 if rows.weights is None else rows.weights)
