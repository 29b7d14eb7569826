"""What a fit can say without its model, as data that a file can hold."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.core.errors import Error, ModelError
from pm_mle.core.findings import Finding
from pm_mle.display.datatree import observed_data
from pm_mle.display.description import describe
from pm_mle.display.overview import Overview, estimates_table, overview
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference import criteria
from pm_mle.inference.approximation import Approximation, approximate
from pm_mle.inference.hypotheses.tests import term_tests
from pm_mle.inference.latent import latent_table
from pm_mle.inference.sigma import ModelledSigma
from pm_mle.inference.tangent import Tangent, tangent
from pm_mle.model.weights import FREQUENCY, SAMPLING

_NO_FINGERPRINT = "not taken, because the rows are in the partitions of a Dask frame"


def _description(found: Estimate) -> dict[str, Any]:
    try:
        described = describe(found.on_sample)
    except Exception as error:
        # It reads any graph at all, and no fit should go unsaved for want of its equations.
        raise ModelError(f"The model cannot be written as equations ({error}).") from error
    if (partitioning := found.problem.partitioning) is None:
        return asdict(described)
    sample = partitioning.sample
    assert sample.rows is not None
    by_row = {*sample.rows.arrays, *sample.observations.responses, FREQUENCY, SAMPLING}
    shapes = {
        name: [partitioning.tally.rows, *shape[1:]] if name in by_row else shape
        for name, shape in described.data.items()
    }
    return asdict(replace(described, data=shapes, fingerprint=_NO_FINGERPRINT))


# Numbers, arrays and tables that take no argument. Saving stores each one that applies to the fit.
FACTS: dict[str, Callable[[Estimate], Any]] = {
    "point": lambda found: found.problem.coordinates.natural(found.point).copy(),
    "loglik": lambda found: found.loglik,
    "nobs": criteria.observation_count,
    "n_params": lambda found: found.rank,
    "aic": criteria.aic,
    "aicc": criteria.corrected_aic,
    "bic": criteria.bic,
    "loss": criteria.loss,
    "r_squared": criteria.r_squared,
    "chi_squared": criteria.chi_squared,
    "chi_squared_df": criteria.chi_squared_df,
    "reduced_chi_squared": criteria.reduced_chi_squared,
    "penalty": lambda found: found.target.penalty,
    "latent": latent_table,
    "observed": observed_data,
    "description": _description,
    "wald_term_tests": lambda found: term_tests(found, "wald"),
}


@dataclass(frozen=True)
class Record:
    """A fit's answers."""

    approximation: Approximation
    tangent: Tangent
    facts: dict[str, Any]
    # Why each of the other facts does not apply to this fit.
    refusals: dict[str, str]
    # As in Overview.
    title: str
    statistics: dict[str, str]
    notes: list[str]

    def overview(self, findings: tuple[Finding, ...]) -> Overview:
        table = estimates_table(self.approximation)
        return Overview(self.title, findings, table, dict(self.statistics), list(self.notes))


def record_of(estimate: Estimate) -> Record:
    approximation, shown = approximate(estimate), overview(estimate, ())
    if isinstance(approximation.sigma, ModelledSigma):
        approximation = replace(approximation, sigma=approximation.sigma.tabulated())
    facts, refusals = {}, {}
    for name, compute in FACTS.items():
        try:
            facts[name] = compute(estimate)
        except Error as error:
            refusals[name] = str(error)
    return Record(
        approximation,
        tangent(estimate),
        facts,
        refusals,
        shown.title,
        shown.statistics,
        shown.notes,
    )


@dataclass(frozen=True)
class Saved:
    """What a loaded fit keeps of its file."""

    record: Record
    # What storage needs to attach a model, kept so that the fit can be saved again.
    setup: Any
    posterior: xr.DataTree | None
    # What compare_posterior gave for that posterior.
    comparison: pd.DataFrame | None
    # Why the model was not rebuilt, if it was not, as a sentence.
    obstacle: str = ""
    # Whether the posterior's log-likelihood is left to the model, and not stored.
    recomputed: bool = False
    # The file's name, without its folder.
    name: str = ""

    def needs_model(self, what: str) -> ModelError:
        return ModelError(
            f"{what} needs the model, and the fit was loaded without it. {self.obstacle} "
            "Pass the model, as in mle.load(path, model=model)."
        )

    def holds(self, idata: Any) -> bool:
        """Whether some draws are the ones that were saved."""
        if self.posterior is None or "posterior" not in getattr(idata, "children", ()):
            return False
        own, given = self.posterior["posterior"], idata["posterior"]
        return all(
            v.name in own
            and v.name in given
            and np.array_equal(own[v.name], given[v.name], equal_nan=True)
            for v in self.record.approximation.parameters.variables
        )
