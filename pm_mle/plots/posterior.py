"""Draws for a plot, once they are known to be of the fit's model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.bayes.verdicts import checked
from pm_mle.core.arrays import Array
from pm_mle.inference.posterior.draws import group_of, parameter_draws, posterior_of
from pm_mle.inference.posterior.provenance import model_at_draws
from pm_mle.inference.posterior.trust import as_sentence, distrust, statistics
from pm_mle.model.problem import Problem


@dataclass(frozen=True)
class Draws:
    """The chains, laid end to end."""

    # By draw and label.
    values: Array
    diverging: Array
    # ArviZ's statistics of the estimated parameters, with a verdict on any that are doubtful.
    summary: pd.DataFrame
    # All the variables, latent ones included.
    posterior: xr.Dataset

    @property
    def warning(self) -> str:
        """A sentence if the sampler's diagnostics are bad, or else empty."""
        return as_sentence(self.summary["verdict"])

    def thinned(self, most: int) -> Array:
        return self.values[self._every(most)]

    def holds(self, name: str, shape: tuple[int, ...]) -> bool:
        return name in self.posterior and self._variable(name).shape[2:] == shape

    def thinned_variable(self, name: str, most: int) -> Array:
        """Any variable by draw and element, at the draws that `thinned` takes."""
        return self._variable(name).reshape(len(self.values), -1)[self._every(most)]

    def _variable(self, name: str) -> Array:
        return np.asarray(self.posterior[name].transpose("chain", "draw", ...))

    def _every(self, most: int) -> slice:
        return slice(None, None, -(-len(self.values) // most))


def checked_draws(problem: Problem, idata: xr.DataTree, ci_prob: float) -> Draws:
    draws = parameter_draws(problem, idata)
    free = np.isnan(problem.coordinates.fixed)
    summary = statistics(draws[..., free], ci_prob).set_axis(problem.parameters.named(free))
    idata = checked(problem, model_at_draws(problem, idata), idata, draws, summary)
    summary["verdict"] = distrust(summary, idata)
    values = draws.reshape(-1, draws.shape[-1])
    flags = np.ravel(group_of(idata, "sample_stats").get("diverging", [])).astype(bool)
    return Draws(
        values,
        flags if len(flags) == len(values) else np.zeros(len(values), dtype=bool),
        summary,
        posterior_of(problem, idata),
    )
