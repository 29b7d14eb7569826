"""Comparisons between fits of the same data."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes import loo
from pm_mle.core.errors import ArgumentError, suggestion
from pm_mle.core.progress import staged
from pm_mle.inference.hypotheses.fit_comparisons import criteria_table, lr_table, score_table
from pm_mle.result import Fit, estimate_of


@staged("likelihood-ratio test")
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


@staged("score test")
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

    Raises
    ------
    ArgumentError
        If the restricted fit lies on a bound of the full model or at an infinite limit, as a
        Poisson fit does in a negative binomial or zero-inflated model. Use `lr_test` there.
    """
    return score_table(estimate_of(restricted), estimate_of(full))


@staged("comparing fits")
def compare_fits(
    fits: Mapping[str, Fit], idata: Mapping[str, xr.DataTree] | None = None
) -> pd.DataFrame:
    """Rank fits to the same rows by their information criteria.

    Parameters
    ----------
    fits
        Fits by name. They need not be nested.
    idata
        Posteriors of some or all of the fits, by the same names. They are not changed.

    Returns
    -------
    pandas.DataFrame
        ``loglik``, ``n_params``, ``aic``, ``aicc``, ``bic``, ``delta_aic`` and the Akaike
        ``weight``, best first. A fit with no AIC has NaN there, and no share of the weight. With
        ``idata``, also PSIS-LOO on AIC's scale: ``looic`` = -2 elpd, ``looic_se``, ``p_loo``, the
        largest ``pareto_k``, and ``delta_looic``.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ArgumentError('fits must map names to fits, as in {"line": fit_a, "curve": fit_b}.')
    estimates = {name: estimate_of(fit) for name, fit in fits.items()}
    table = criteria_table(estimates)
    if idata is None:
        return table
    if not isinstance(idata, Mapping) or isinstance(idata, xr.DataTree):
        raise ArgumentError('idata must map the fits\' names to posteriors, as in {"line": idata}.')
    for name in idata.keys() - fits.keys():
        raise ArgumentError(f"idata names {name!r}, not a fit. {suggestion(name, map(str, fits))}")
    table[loo.COLUMNS] = [
        loo.leave_one_out(name, estimates[name].problem, idata[name])
        if name in idata
        else [np.nan] * len(loo.COLUMNS)
        for name in table.index
    ]
    return table.assign(delta_looic=table["looic"] - table["looic"].min())
