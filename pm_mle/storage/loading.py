"""`load`: from a file to a fit."""

from dataclasses import fields, replace

import pymc as pm

from pm_mle.builders.bambi import from_bambi
from pm_mle.core.atomic import PathLike, as_path
from pm_mle.core.errors import Error, ModelError
from pm_mle.core.progress import staged
from pm_mle.core.source import Source
from pm_mle.display.record import Saved
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.latent import no_latent
from pm_mle.model.roles import current_model
from pm_mle.result import Fit
from pm_mle.storage.netcdf import read, reading
from pm_mle.storage.pointwise import with_log_likelihood
from pm_mle.storage.setup import restore


@staged("loading")
def load(path: PathLike, *, model: pm.Model | None = None) -> Fit:
    """Read a fit that `save` wrote. No code in the file is run.

    Any loaded fit gives its tables, Wald tests and report. Predictions, profiles and the like need
    the model. A formula's is rebuilt from the file; any other has to be passed.

    Parameters
    ----------
    path
        The file.
    model
        The model that was fitted. Its data, log-likelihood and priors are checked against the file.

    Returns
    -------
    Fit
        With the stored estimates. Its ``idata`` is the posterior, if one was saved.

    Raises
    ------
    Error
        If the file is missing, damaged, foreign or from a newer format, or the model is another.
    """
    contents, posterior = read(path)
    with reading(path):
        # The first files of version 1 were written before there were random effects.
        contents["options"].setdefault("quadrature_points", 1)
        contents["options"].setdefault("reml", False)
        contents["record"].facts.setdefault("latent", no_latent())
        findings, options, setup = contents["findings"], contents["options"], contents["setup"]
        saved = Saved(
            contents["record"],
            setup,
            posterior,
            contents["comparison"],
            recomputed=bool(contents.get("recomputed")),
            name=as_path(path).name,
        )
        stated = contents.get("source", {})
        source = Source(**{f.name: stated[f.name] for f in fields(Source) if f.name in stated})
        # A record that cannot make its own table should fail now, not at first use.
        saved.record.overview(findings)
        formula, obstacle = setup.formula, setup.obstacle

    def attached(found: Estimate) -> Fit:
        whole = saved
        if posterior is not None and saved.recomputed:
            whole = replace(saved, posterior=with_log_likelihood(found.problem, posterior))
        return Fit(found, findings, options, whole, source)

    if model is not None:
        model = current_model(from_bambi(model))
        try:
            return attached(restore(setup, model, options))
        except Error as error:
            raise ModelError(
                f"model= is not the model of the fit in {str(path)!r}. {error}"
            ) from error
    if formula is not None:
        try:
            return attached(restore(setup, None, options))
        except (Error, TypeError, ValueError) as error:
            obstacle = f"Its formula does not give the model that was fitted. {error}"
    return Fit(None, findings, options, replace(saved, obstacle=obstacle), source)
