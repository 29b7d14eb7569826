"""A posterior's draws as points of the solver, and the summary of any quantity at them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_mle.autodiff.batches import run_many
from pm_mle.autodiff.expressions import placeholder, substitute
from pm_mle.autodiff.program import Program
from pm_mle.core.arrays import Array
from pm_mle.core.findings import Finding, Kind, warn
from pm_mle.inference.posterior.draws import parameter_draws
from pm_mle.inference.posterior.provenance import model_at_draws, require_same_density
from pm_mle.inference.posterior.trust import (
    as_sentence,
    distrust,
    remedy,
    statistics,
)
from pm_mle.model.problem import Problem

POSTERIOR = ["mean", "sd", "cred_low", "cred_high"]


class Points(NamedTuple):
    """A row for each draw, and a sentence if the draws cannot be trusted."""

    values: Array
    doubt: str = ""


def posterior_points(problem: Problem, idata: Any) -> Points:
    """Refuse a posterior of another model or other data, and warn of one that is doubtful."""
    draws, free = parameter_draws(problem, idata), np.isnan(problem.coordinates.fixed)
    require_same_density(model_at_draws(problem, idata), idata)
    summary = statistics(draws[..., free], 0.95)
    doubts = pd.Series(distrust(summary, idata), problem.parameters.named(free))
    if doubt := as_sentence(doubts := doubts[doubts != ""]):
        message = f"{doubt} The posterior's columns may be wrong. {remedy(doubts.iloc[0])}"
        warn(Finding(Kind.NOT_CONVERGED, tuple(doubts.index), message))
    return Points(_as_points(problem, draws.reshape(-1, draws.shape[-1])), doubt)


def _as_points(problem: Problem, draws: Array) -> Array:
    coordinates = problem.coordinates
    if coordinates.direct:
        return np.asarray(draws[:, coordinates.positions])
    spans = problem.parameters.spans
    values = [draws[:, spans[v.name]].reshape(-1, *v.shape) for v in problem.parameters.variables]
    symbols = {rv: placeholder(rv) for rv in coordinates.naturals}
    examples = dict(zip(symbols.values(), (each[0, ...] for each in values), strict=True))
    inverses = Program(examples, substitute(coordinates.inverses, symbols), coordinates.data)
    return np.hstack([part.reshape(len(draws), -1) for part in run_many(inverses, values)])


def summarised(draws: Array, ci_prob: float) -> Array:
    """`POSTERIOR` along a new first axis, for draws along the last. Intervals have equal tails."""
    with np.errstate(all="ignore"):
        ends = np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=-1)
        return np.array([draws.mean(axis=-1), draws.std(axis=-1, ddof=1), *ends])


def with_posterior(table: pd.DataFrame, draws: Array, ci_prob: float) -> pd.DataFrame:
    """A table with the posterior's columns, from each row's draws; as it was if there are none."""
    if not draws.shape[-1]:
        return table
    return table.assign(**dict(zip(POSTERIOR, summarised(draws, ci_prob), strict=True)))
