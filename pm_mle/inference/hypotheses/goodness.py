"""Tests of whether a model fits at all."""

import numpy as np
import pandas as pd
import scipy.stats

from pm_mle.autodiff.expressions import distribution
from pm_mle.core.errors import ModelError
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.hypotheses.tests import Outcome, outcome, tests_table
from pm_mle.inference.prediction.means import fitted_means
from pm_mle.inference.prediction.residuals import residual_values
from pm_mle.likelihoods.families import Binomial, Squares

_GROUPS = 10
# Below this mean count or number of trials, the χ² approximation to a sum over rows fails.
_ENOUGH = 5


def goodness_of_fit(estimate: Estimate) -> pd.DataFrame:
    """The tests that are valid for this kind of model."""
    if (information := estimate.information) is None or not np.isfinite(estimate.loglik):
        raise ModelError(
            "The fit reached no maximum, so it has no goodness of fit. See its findings."
        )
    estimate.problem.require_independent_rows()
    observations, roles = estimate.problem.observations, estimate.problem.roles
    family = observations.regression.family if observations.regression else None

    def summed(*kinds: str) -> dict[str, Outcome]:
        df = observations.count - estimate.rank
        if estimate.optimum.trouble is not None and not isinstance(family, Squares):
            # Rows that a limit makes certain test nothing, and use up the runaway parameters.
            means = fitted_means(estimate)
            certain = (means < 1e-6) | ((means > 1 - 1e-6) & isinstance(family, Binomial))
            df = int((~certain).sum()) - len(information.whitening.T)
        return {
            kind: outcome(float(np.square(residual_values(estimate, kind)).sum()), df)
            for kind in kinds
        }

    with np.errstate(all="ignore"):
        if isinstance(family, Squares):
            return tests_table(summed("pearson"))
        if estimate.residual is not None:
            return tests_table({"pure_error": _pure_error(estimate)})
        if isinstance(family, Binomial):
            grouped = np.median(family.counts) >= _ENOUGH
            return tests_table(
                summed("deviance", "pearson")
                if grouped
                else {"hosmer_lemeshow": _hosmer_lemeshow(estimate, family)}
            )
        if [distribution(rv)[0].name for rv in roles.observed] == ["poisson"]:
            large = np.median(fitted_means(estimate)) >= _ENOUGH
            return tests_table(summed("deviance", "pearson") if large else summed("pearson"))
        found = scipy.stats.kstest(residual_values(estimate, "quantile"), "norm")
    return tests_table({"kolmogorov_smirnov": (found.statistic, np.nan, np.nan, found.pvalue)})


def _pure_error(estimate: Estimate) -> Outcome:
    """Compare the misfit between groups of replicates with the scatter within them."""
    scale, residual = estimate.target.one_scale, estimate.residual
    assert scale is not None
    assert residual is not None
    (predictor,), family = scale.squares.predictors, scale.squares.family
    assert isinstance(family, Squares)
    means = predictor(estimate.point)
    groups = np.unique(predictor.jacobian(estimate.point), axis=0, return_inverse=True)[1]
    weights = np.ones(len(means)) if family.precision is None else family.precision
    excess = family.response - means
    centres = np.bincount(groups, weights * excess) / np.bincount(groups, weights)
    within, within_df = weights @ (excess - centres[groups]) ** 2, len(means) - len(centres)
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


def _hosmer_lemeshow(estimate: Estimate, family: Binomial) -> Outcome:
    """Pearson's statistic over tenths of the fitted probability. Equal ones share a group."""
    p = fitted_means(estimate)
    distinct = np.unique(p)
    few = len(distinct) <= _GROUPS
    edges = distinct if few else np.unique(np.quantile(p, np.arange(1, _GROUPS + 1) / _GROUPS))
    groups = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
    seen, expected, trials = (
        np.bincount(groups, w) for w in (family.response, family.counts * p, family.counts)
    )
    terms = np.nan_to_num((seen - expected) ** 2 / (expected * (1 - expected / trials)))
    return outcome(float(terms.sum()), len(trials) - (estimate.rank if few else 2))
