"""Tests of whether a model fits at all."""

import numpy as np
import pandas as pd
import scipy.stats

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family
from pm_mle.inference.bootstrap.resampling import repeated_rows
from pm_mle.inference.hypotheses.tests import Outcome, outcome, tests_table
from pm_mle.inference.prediction.linked import fitted_family, fitted_means
from pm_mle.inference.prediction.residuals import residual_values

_GROUPS = 10


def goodness_of_fit(estimate: Estimate) -> pd.DataFrame:
    """The tests that are valid for this kind of model."""
    if (information := estimate.information) is None or not np.isfinite(estimate.loglik):
        raise ModelError(
            "The fit reached no maximum, so it has no goodness of fit. See its findings."
        )
    estimate.problem.require_independent_rows()
    observations = estimate.problem.observations
    if observations.weights is not None and not observations.weights.are_frequencies:
        raise ModelError(
            "Tests of fit assume that every row was as likely to be drawn, which sampling weights "
            "deny. Look at residuals() instead."
        )
    with np.errstate(all="ignore"):
        if estimate.residual is not None:
            return tests_table({"pure_error": _pure_error(estimate)})
        fitted = fitted_family(estimate)
        tests: tuple[str, ...] = ("kolmogorov_smirnov",)
        if fitted is not None:
            known_sigma = observations.squares and not observations.one_scale
            tests = ("pearson",) if known_sigma else fitted[0].tests_of_fit(fitted[1])
        if tests == ("kolmogorov_smirnov",):
            rows = repeated_rows(estimate)
            scores = residual_values(
                estimate, "quantile", rows=slice(None) if rows is None else rows
            )
            found = scipy.stats.kstest(scores, "norm")
            return tests_table({tests[0]: (found.statistic, np.nan, np.nan, found.pvalue)})
        assert fitted is not None
        family, df = fitted[0], observations.weighted_count - estimate.rank
        if tests == ("hosmer_lemeshow",):
            return tests_table({tests[0]: _hosmer_lemeshow(estimate, family)})
        if estimate.optimum.trouble is not None and family.discrete:
            # Rows that a limit makes certain test nothing, and use up the runaway parameters.
            df = round(family.total(~(family.excess(fitted[1])[1] < 1e-6 / _trials(family))))
            df -= len(information.whitening.T)
        sums = {test: family.total(np.square(residual_values(estimate, test))) for test in tests}
    return tests_table({test: outcome(total, df) for test, total in sums.items()})


def _trials(family: Family) -> Array | float:
    return 1.0 if family.counts is None else family.counts


def _pure_error(estimate: Estimate) -> Outcome:
    """Compare the misfit between groups of replicates with the scatter within them."""
    scale, residual = estimate.target.one_scale, estimate.residual
    assert scale is not None
    assert residual is not None
    (predictor,), family = scale.squares.predictors, scale.squares.family
    means = predictor(estimate.point)
    groups = np.unique(predictor.jacobian(estimate.point), axis=0, return_inverse=True)[1]
    assert family.sizes is not None
    weights = family.sizes if family.weights is None else family.sizes * family.weights
    excess, totals = family.response - means, np.bincount(groups, weights)
    centres = np.nan_to_num(np.bincount(groups, weights * excess) / totals)
    within = weights @ (excess - centres[groups]) ** 2
    within_df = round(scale.squares.count) - int(np.count_nonzero(totals))
    if not within_df:
        raise ModelError(
            "An estimated σ absorbs any misfit, so this test needs a known sigma=, or rows that "
            "repeat the same covariates. Look at residuals() instead."
        )
    return outcome(
        (residual.sum_of_squares - within) / (within / within_df),
        residual.df - within_df,
        within_df,
    )


def _hosmer_lemeshow(estimate: Estimate, family: Family) -> Outcome:
    """Pearson's statistic over tenths of the fitted probability. Equal ones share a group."""
    rows = repeated_rows(estimate)
    p, family = fitted_means(estimate), family if rows is None else family.take(rows)
    p = p if rows is None else p[rows]
    assert family.counts is not None
    distinct = np.unique(p)
    few = len(distinct) <= _GROUPS
    edges = distinct if few else np.unique(np.quantile(p, np.arange(1, _GROUPS + 1) / _GROUPS))
    groups = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
    seen, expected, trials = (
        np.bincount(groups, w) for w in (family.response, family.counts * p, family.counts)
    )
    terms = np.nan_to_num((seen - expected) ** 2 / (expected * (1 - expected / trials)))
    return outcome(float(terms.sum()), len(trials) - (estimate.rank if few else 2))
