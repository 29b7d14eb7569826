"""Comparisons between fits of the same data."""

from collections.abc import Mapping

import pandas as pd

from pm_mle.core.errors import ArgumentError
from pm_mle.inference.fit_comparisons import criteria_table, lr_table, score_table
from pm_mle.result import Fit, estimate_of


def lr_test(restricted: Fit, full: Fit, *, nested: bool = False) -> pd.DataFrame:
    """Test a model against a larger one that contains it, by their likelihood ratio.

    Parameters
    ----------
    restricted, full
        Fits to the same rows. Penalised fits are compared under the full one's penalty.
    nested
        Vouch that the models are nested, where that can be neither confirmed nor ruled out.

    Returns
    -------
    pandas.DataFrame
        One row: ``statistic``, ``df``, ``df_resid`` and ``p_value``. Between two least-squares fits
        the statistic is F, as in R's ``anova``; otherwise it is χ², and ``df_resid`` is infinite.
    """
    return lr_table(estimate_of(restricted), estimate_of(full), nested)


def score_test(restricted: Fit, full: Fit) -> pd.DataFrame:
    """Test a model against a larger one by the larger one's slope at the smaller one's fit.

    Parameters
    ----------
    restricted, full
        Fits to the same rows, of which the first is a special case of the second.

    Returns
    -------
    pandas.DataFrame
        As from `lr_test`.
    """
    return score_table(estimate_of(restricted), estimate_of(full))


def compare_fits(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Rank fits to the same rows by their information criteria.

    Parameters
    ----------
    fits
        Fits by name. They need not be nested.

    Returns
    -------
    pandas.DataFrame
        ``loglik``, ``n_params``, ``aic``, ``aicc``, ``bic``, ``delta_aic`` and the Akaike
        ``weight``, best first. A fit with no AIC has NaN there, and no share of the weight.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ArgumentError('fits must map names to fits, as in {"line": fit_a, "curve": fit_b}.')
    return criteria_table({name: estimate_of(fit) for name, fit in fits.items()})
