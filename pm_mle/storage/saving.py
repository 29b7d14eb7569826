"""`save`: from a fit to a file."""

from dataclasses import asdict, replace

import pandas as pd
import xarray as xr

from pm_mle.bayes.comparison import compare_posterior
from pm_mle.core.atomic import NETCDF, PathLike, require_ending, require_writable
from pm_mle.core.progress import staged
from pm_mle.display.record import Saved, record_of
from pm_mle.inference.posterior.draws import divergences, parameter_draws
from pm_mle.inference.posterior.provenance import model_at_draws, require_same_density
from pm_mle.result import Fit, estimate_of, has_model, options_of, saved_of, source_of
from pm_mle.storage.netcdf import posterior_part, write
from pm_mle.storage.pointwise import GROUP, is_recomputable
from pm_mle.storage.setup import setup_of


@staged("saving")
def save(fit: Fit, path: PathLike, *, idata: xr.DataTree | None = None) -> None:
    """Write a fit to one NetCDF file, which `load`, xarray and ArviZ can open.

    The file holds the responses, and for a formula or ``fit(data=...)`` the other columns that the
    model uses and the row index. If saving fails or is interrupted, an existing file stays whole.
    Of a Dask frame it holds only totals, and the few rows from which the model is rebuilt.

    Parameters
    ----------
    fit
        From `fit` or `load`.
    path
        The file to write or replace, usually ending in ``.nc``. The ending of another format,
        such as ``.pkl``, is refused.
    idata
        A posterior of the same model and data, to store as well. By default a loaded fit keeps the
        one that it was saved with. Its ``log_likelihood`` is left out if the file's formula gives
        it, and `load` puts it back.

    Raises
    ------
    Error
        If the file cannot be written, or the posterior is of another model or other data.
    """
    options, saved = options_of(fit), saved_of(fit)
    require_writable(path)
    require_ending(path, NETCDF)
    if saved is None:
        found = estimate_of(fit)
        saved = Saved(record_of(found), setup_of(found, options), None, None)
    if idata is not None:
        known = saved.holds(idata) and not has_model(fit)
        comparison = saved.comparison if known else _compared(fit, idata)
        recomputed = saved.recomputed and saved.holds(idata) and GROUP not in idata.children
        saved = replace(
            saved, posterior=posterior_part(idata), comparison=comparison, recomputed=recomputed
        )
    posterior, recomputed = saved.posterior, saved.recomputed
    # Only a formula's model is in the file.
    if posterior is not None and has_model(fit) and saved.setup.formula is not None:
        recomputed = recomputed or is_recomputable(estimate_of(fit).problem, posterior)
        posterior = posterior.drop_nodes(GROUP, errors="ignore") if recomputed else posterior
    contents = {
        "findings": fit.findings,
        "options": options,
        "record": saved.record,
        "setup": saved.setup,
        "comparison": saved.comparison,
        "recomputed": recomputed,
        "source": asdict(source_of(fit)),
    }
    write(path, contents, fit.to_datatree(), posterior)


def _compared(fit: Fit, idata: xr.DataTree) -> pd.DataFrame | None:
    """The comparison with a posterior, which has to be of this fit's model and data."""
    found = estimate_of(fit)
    parameter_draws(found.problem, idata)
    # Where chains diverge, rounding a draw can move its density too far for this check.
    if not divergences(idata):
        require_same_density(model_at_draws(found.problem, idata), idata)
    is_mle = found.target.penalty is None and not options_of(fit)["reml"]
    return compare_posterior(fit, idata) if is_mle else None
