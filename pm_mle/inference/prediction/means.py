"""Predictions, with intervals for their means or for new observations."""

from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, require_choice
from pm_mle.estimation.estimate import Estimate
from pm_mle.families.base import Family, Predictors
from pm_mle.inference.posterior.points import POSTERIOR, summarised
from pm_mle.inference.posterior.predictors import Drawn, Posterior
from pm_mle.inference.prediction.linked import (
    Outputs,
    linked,
    linked_with_effects,
    unlinked,
)
from pm_mle.inference.prediction.new_observations import new_observations, predictive_ends
from pm_mle.inference.prediction.population import at_zero
from pm_mle.inference.wald import delta_degrees, quantiles, require_probability
from pm_mle.model.prediction import Expressions, OnRows
from pm_mle.tables.table import TableLike

_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


def predict(
    estimate: Estimate,
    data: TableLike | None,
    scale: str,
    interval: str | None,
    ci_prob: float,
    quantile: float | None = None,
    replicates: float = 1,
    random_effects: bool = True,
    idata: xr.DataTree | None = None,
    name: str | None = None,
) -> pd.DataFrame:
    """Each row's mean, predictor or quantile; NaN where the fit does not determine it.

    A prediction interval is for the mean of ``replicates`` new observations. Several observed
    variables follow one another, unless ``name`` picks one.
    """
    if name is None and len(names := list(estimate.problem.observations.responses)) > 1:
        options = scale, interval, ci_prob, quantile, replicates, random_effects, idata
        return _end_to_end({each: predict(estimate, data, *options, each) for each in names})
    require_choice("scale", scale, ["response", "link"])
    require_probability(ci_prob)
    if not isinstance(random_effects, bool | np.bool_):
        raise ArgumentError(f"random_effects must be True or False, not {random_effects!r}.")
    if interval is not None:
        require_choice("interval", interval, ["confidence", "prediction"])
    if data is None:
        estimate.problem.require_rows_in_memory("Without a table of new rows, predict")
    posterior = None if idata is None else Posterior(estimate.problem, idata)
    if posterior and interval is None:
        interval = "confidence"
    estimate = estimate.on_sample
    parts = Expressions(estimate.problem, with_effects=True, with_groups=random_effects, name=name)
    family, outputs, graphs = parts.family, parts.family.linked_means, parts.of_means
    if quantile is not None:
        _require_quantile(family, quantile, scale, interval)
        own = parts.match is not None
        graphs = parts.predictors if own else [parts.quantile(quantile)]
        outputs = partial(_linked_quantiles, family, quantile) if own else outputs
    elif scale == "link":
        outputs, graphs = family.linked_locations, parts.predictors[: family.locations]
    if interval == "prediction":
        _require_new_observations(parts, scale)
    further = [*parts.predictors[len(graphs) :], *parts.trials] if interval == "prediction" else []
    rows = parts.on_rows([*graphs, *further], data)
    levels = parts.levels or ()
    count = 1 if not levels or (scale == "link" and family.ordered) else len(levels)
    names = _COLUMNS[: 4 if interval else 2] + POSTERIOR * bool(posterior)
    table = np.full((len(names), count, len(rows.kept)), np.nan)
    if rows.functions:
        with np.errstate(all="ignore"):
            if random_effects or estimate.problem.hierarchy is None:
                values, errors = on_link_scale(
                    estimate, family, rows, outputs, len(graphs), data is None
                )
            else:
                held = at_zero(estimate, rows.functions[: len(graphs)])
                values, errors = linked(estimate, family, held, outputs, fitted=False)
            # The quantile of a count moves in steps, so its slope says nothing.
            stepped = quantile is not None and parts.is_discrete
            errors = np.where(stepped | ~np.isfinite(values), np.nan, errors)
            on_link = scale == "link" and not parts.f_is_the_mean
            critical = quantiles(estimate, ci_prob, _degrees(estimate, rows))
            found = confidence_rows(family, values, errors, critical, on_link)
            if stepped:
                found[0] = np.rint(found[0])
            if on_link and family.link is not None and estimate.optimum.approach:
                # A mean that tends to the edge of its range has a predictor that runs away.
                found[0, np.isnan(found[1]) & (family.link.slope(found[0]) < 1e-4)] *= np.inf
            if interval == "prediction":
                ends = new_observations(estimate, parts, rows, data, errors[0], ci_prob, replicates)
                if estimate.changes is not None:
                    # Those ends are by z.
                    stretch = critical / quantiles(estimate, ci_prob)
                    ends = list(found[0, 0] + (ends - found[0, 0]) * stretch)
                found[2:, 0] = np.where(np.isnan(found[1, 0]), np.nan, ends)
            if posterior is not None:
                size, found = found.shape[-1], np.vstack([found, np.empty_like(found)])
                for drawn in posterior.for_rows(size, rows.unseen, at_zero=not random_effects):
                    for some, draws in _at_draws(parts, drawn, graphs, data, outputs):
                        means = draws if on_link else unlinked(family, draws)
                        found[4:, :, some] = summarised(
                            np.rint(means) if stepped else means, ci_prob
                        )
            if posterior is not None and interval == "prediction":
                for drawn in posterior.for_rows(size, rows.unseen, at_zero=False):
                    found[6:, 0, drawn.rows] = predictive_ends(parts, drawn, data, ci_prob)
        table[:, :, rows.kept] = found[: len(table)]
    if count > 1 and interval is None:
        return pd.DataFrame(table[0].T, rows.index, levels)
    columns = pd.MultiIndex.from_product([names, levels]) if count > 1 else names
    result = pd.DataFrame(table.reshape(len(columns), len(rows.kept)).T, rows.index, columns)
    if posterior is not None:
        result.attrs = {"ci_prob": ci_prob, "doubt": posterior.doubt}
    return result


def _at_draws(
    parts: Expressions, drawn: Drawn, graphs: list[Any], data: TableLike | None, outputs: Outputs
) -> Iterator[tuple[Array, Array]]:
    """Some of the rows at a time, with their values by output, row and draw."""
    for some, values in drawn.blocks(parts.on_rows(drawn.changed(graphs), data).functions):
        found = np.array(outputs([each.T.ravel() for each in values]))
        yield some, found.reshape(len(found), len(some), -1)


def _degrees(estimate: Estimate, rows: OnRows) -> Array | None:
    """For a linear mixed model, a row of a new group has the degrees of freedom of its mean.

    A fitted group's own rows say most about it, so its intervals keep z.
    """
    if estimate.changes is None or not rows.unseen:
        return None
    (mean,) = at_zero(estimate, rows.functions[:1])
    df = delta_degrees(estimate, mean.full_jacobian(estimate.point))
    assert df is not None
    new = np.any([np.repeat(e.rows.ravel(), len(df) // e.rows.size) for e in rows.unseen], axis=0)
    return np.where(new & ~np.isnan(df), df, np.inf)


def on_link_scale(
    estimate: Estimate, family: Family, rows: OnRows, outputs: Outputs, count: int, fitted: bool
) -> tuple[Array, Array]:
    """Some outputs of the first ``count`` functions, and their errors, by output and row."""
    functions = rows.functions[:count]
    if estimate.problem.hierarchy is None:
        return linked(estimate, family, functions, outputs, fitted=fitted)
    return linked_with_effects(estimate, family, functions, outputs, rows.unseen)


def confidence_rows(
    family: Family, values: Array, errors: Array, critical: Array | float, on_link: bool = False
) -> Array:
    """Estimates, errors and ends along a new first axis. Intervals are symmetric on the link's."""
    ends, link = np.array([values - critical * errors, values + critical * errors]), family.link
    if link is None or on_link:
        return np.array([values, errors, *ends])
    means, ends = unlinked(family, values), link.probability(ends)
    ends = ends.clip(0, 1) if family.predicts_probabilities else ends
    return np.where(np.isnan(means), np.nan, [means, errors * link.slope(values), *ends])


def _end_to_end(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """One table, indexed by variable and row as the residuals are."""
    whole = pd.concat([table.reset_index(drop=True) for table in tables.values()])
    labels = [(name, label) for name, table in tables.items() for label in table.index]
    return whole.set_axis(pd.MultiIndex.from_tuples(labels))


def _require_quantile(family: Family, level: object, scale: str, interval: str | None) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ArgumentError(f"quantile must lie between 0 and 1, as 0.5 does, not {level!r}.")
    if family.has_levels or family.counts is not None:
        raise ArgumentError(
            "This response is one of a few outcomes, and predict gives the probability of each. "
            "Leave out quantile=."
        )
    if scale == "link" or interval == "prediction":
        raise ArgumentError('quantile= goes with scale="response" and interval="confidence".')


def _linked_quantiles(family: Family, level: float, predictors: Predictors) -> list[Array]:
    # SciPy gives NaN for a scale of zero or infinity, where the limit is plain.
    own = family.law(predictors).ppf(level)
    found = own if family.link is None else family.link.inverse(own)
    return [np.where(np.isinf(predictors[0]), predictors[0], found)]


def _require_new_observations(parts: Expressions, scale: str) -> None:
    if parts.family.has_levels:
        raise ArgumentError(
            "A new response is one of some levels, which no interval describes. The predicted "
            'probabilities are its distribution, and interval="confidence" gives their errors.'
        )
    if scale == "link" and parts.link is not None:
        raise ArgumentError('A prediction interval is for the response. Use scale="response".')
