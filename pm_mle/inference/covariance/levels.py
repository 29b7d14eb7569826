"""The scores of a fit with a factor of many levels, without a number for each row and level."""

from dataclasses import replace

import numpy as np

from pm_mle.core.arrays import Array
from pm_mle.core.structured import Matrix, Structured, beside, structured
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.terms import Order
from pm_mle.inference.covariance.scores import Scorer, scored_rows
from pm_mle.likelihoods.gram import curvature_of, reweighted
from pm_mle.likelihoods.predictors import Linear, Shared
from pm_mle.likelihoods.products import by_row
from pm_mle.likelihoods.regression import Regression
from pm_mle.likelihoods.rows import added

# Each block of rows makes its own sums for all the clusters, so it is long.
_LEAST_ROWS, _ROWS_PER_CLUSTER = 125_000, 10


def eliminated_rows(estimate: Estimate) -> Regression | None:
    """The fit's rows, if its information holds a factor's levels apart."""
    found = estimate.information
    if found is None or not isinstance(found.whitening, Structured):
        return None
    rows = scored_rows(estimate)
    return rows if isinstance(rows, Regression) and rows.elimination else None


def cluster_sums(scorer: Scorer, rows: Regression, clusters: Array, weighted: bool) -> Matrix:
    """Each cluster's score, as `Scorer.scores` gives a row's."""
    count = int(clusters.max()) + 1

    def work(part: Regression, block: slice) -> tuple[Matrix, Array]:
        terms, own = part.terms(scorer.point, Order.SLOPES), clusters[block]
        sums = [
            design.by_group(by_row(terms.slopes[j], part.rows), own, count)
            for j, design in part.designs(scorer.point).items()
        ]
        of_sigma = [np.bincount(own, v, count) for v in scorer.of_log_sigma(part, terms)]
        return added(sums), np.reshape(of_sigma, (len(of_sigma), count)).T

    sums, of_sigma = added(rows.in_blocks(work, max(_LEAST_ROWS, _ROWS_PER_CLUSTER * count)))
    if weighted and rows.weights is not None:
        # A cluster whose rows all have a weight of zero is not in the data.
        present = np.bincount(clusters, rows.weights, count) > 0
        sums, of_sigma = sums[present], of_sigma[present]
    return beside(
        [structured(-sums / np.sqrt(scorer.dispersion or 1)) @ scorer.whitening, of_sigma]
    )


def row_root(scorer: Scorer, rows: Regression, factors: Array) -> Matrix:
    """A few rows with the cross-products of the rows' scores, each multiplied by a factor."""
    terms, size = rows.terms(scorer.point, Order.SLOPES), rows.size
    slopes = [-each / np.sqrt(scorer.dispersion or 1) for each in terms.slopes]
    if of_sigma := scorer.of_log_sigma(rows, terms):
        # It is the slope of one more predictor, in one more coordinate.
        own = Shared(Linear(np.ones((1, 1)), np.array([size])))
        rows = replace(rows, predictors=[*rows.predictors, own], size=size + 1)
    slopes = [each * factors for each in (*slopes, *of_sigma)]
    root: Matrix = curvature_of(
        reweighted(rows, scorer.point, lambda j, m: slopes[j] * slopes[m])
    ).factor()
    return beside([root[:, :size] @ scorer.whitening, root[:, size:]])
