"""What `means`, `contrasts` and `marginal_effects` share: ``by``, ``at``, and their tables."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.builders.formula.factors import whole_if_possible
from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, listing
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.hypotheses.multiplicity import adjusted
from pm_mle.inference.posterior.points import Points, posterior_points, with_posterior
from pm_mle.inference.prediction.averages import Averages, Averaging, Scenarios, Step, averages
from pm_mle.inference.prediction.columns import MAX_VALUES, Column, Columns, Covariate
from pm_mle.inference.prediction.linked import DIFFERENCE_ERROR
from pm_mle.inference.wald import (
    delta_degrees,
    delta_errors,
    delta_table,
    exponentiated,
    require_probability,
)

type By = str | Iterable[str] | None
type At = Mapping[str, Any] | None

# The most numbers in the gradients and draws of the comparisons that are made at once.
_CELLS = 2_000_000
# A mean of probabilities that are all 1 is this near to it.
_ROUNDING = 1e-13


class Question:
    """Its averages go by condition (a stratum, then a choice of ``at``), item and output.

    ``column`` is one whose levels are the items, so that ``at`` may choose them. ``idata`` is a
    posterior, or `Points` that were taken from one.
    """

    def __init__(
        self, estimate: Estimate, column: str | None, by: By, at: At, ci_prob: float, idata: Any
    ) -> None:
        require_probability(ci_prob)
        self.estimate, self.ci_prob = estimate, ci_prob
        self.columns = columns = Columns(estimate)
        self.family = columns.parts.family
        self._at, names = columns.settings(at), as_names("by", by)
        if column in names:
            raise ArgumentError(f"{column!r} is both the column and in by. Leave it out of by.")
        self._chosen = {c: self._at.pop(c) for c in list(self._at) if c.label == column}
        # A single value is the same in every row of the table, so it needs no place in the index.
        self._shown = [
            c
            for c in self._at
            if c.label in names or pd.api.types.is_list_like((at or {})[c.label])
        ]
        fixed = {covariate.label for covariate in self._at}
        self._strata = columns.strata([name for name in names if name not in fixed])
        self._shape = tuple(map(len, self._at.values()))
        if idata is None:
            idata = Points(np.zeros((0, len(estimate.point))))
        self._points, self._doubt = (
            idata if isinstance(idata, Points) else posterior_points(estimate.problem, idata)
        )

    def levels(self, column: str) -> tuple[Covariate, Column]:
        """A column, and the values that it is set to."""
        covariate = self.columns.covariate(column)
        if covariate in self._chosen:
            return covariate, self._chosen[covariate]
        if (levels := self.columns.levels([covariate], MAX_VALUES)[0]) is None:
            raise ArgumentError(
                f"{column!r} has more than {MAX_VALUES} different numbers. Choose some with "
                f"at={{{column!r}: [...]}}, or get its slope from marginal_effects."
            )
        return covariate, levels

    def _settings(self, items: int) -> dict[Covariate, Column]:
        places = np.indices((*self._shape, items)).reshape(len(self._shape) + 1, -1)
        return {c: values[own] for (c, values), own in zip(self._at.items(), places, strict=False)}

    def varying(self, covariate: Covariate, levels: Column) -> Scenarios:
        own = np.tile(np.arange(len(levels)), math.prod(self._shape))
        return Scenarios(len(own), self._settings(len(levels)) | {covariate: levels[own]})

    def stepping(self, step: Step) -> Scenarios:
        return Scenarios(2 * math.prod(self._shape), self._settings(2), step)

    def averages(
        self, scenarios: Sequence[Scenarios], *, on_link: bool = False, drawn: bool = True
    ) -> Averages:
        """The averages, with the items of each set of scenarios in turn."""
        choices = math.prod(self._shape)

        def arranged(part: Array) -> Array:
            count, strata, *others = part.shape
            part = np.moveaxis(part, 1, 0)
            return part.reshape(strata * choices, count // choices, *others)

        points = self._points if drawn else self._points[:0]
        found = averages(self.estimate, Averaging(scenarios, self._strata, on_link, points))
        fields = (np.concatenate([*map(arranged, each)], 1) for each in zip(*found, strict=True))
        joined = Averages(*fields)
        if self.family.predicts_probabilities and not on_link:
            joined.values[np.abs(joined.values - 1) < _ROUNDING] = 1
        return joined

    def wald(self, values: Array, gradients: Array, unsure: Array) -> pd.DataFrame:
        """`summary`'s columns; NaN for a value that the fit does not determine.

        One that is ``unsure`` rests on predictions that a separation has taken to their limits.
        Those have no slope, but are not known exactly, so it has no error.
        """
        estimate = self.estimate
        with np.errstate(all="ignore"):
            # Differences carry more rounding error than the flat directions do.
            known = estimate.determines(gradients, DIFFERENCE_ERROR) | (unsure & np.isinf(values))
            values = np.where(known, values, np.nan)
            errors = delta_errors(estimate, gradients, DIFFERENCE_ERROR)
            errors[unsure | ~np.isfinite(values)] = np.nan
            df = delta_degrees(estimate, gradients)
        return delta_table(estimate, values, errors, [""] * len(values), self.ci_prob, df=df)

    def compared(
        self,
        found: Averages,
        pairs: Array,
        kind: str,
        slopes: Array | bool = False,
        adjust: str | None = None,
    ) -> pd.DataFrame:
        """Each pair's first item against its second. A ratio is tested on the log scale.

        ``slopes`` says which pairs are the two sides of a step.
        """
        conditions, _, outputs = found.values.shape
        condition, pair, output = np.indices((conditions, len(pairs), outputs)).reshape(3, -1)
        slopes = np.broadcast_to(slopes, len(pairs))[pair]
        size, tables = max(_CELLS // (len(self.estimate.point) + len(self._points)), 1), []
        for start in range(0, len(pair), size):
            some = slice(start, start + size)
            first, second = (
                Averages(*(field[condition[some], items, output[some]] for field in found))
                for items in pairs[pair[some]].T
            )
            with np.errstate(all="ignore"):
                tables.append(self._compared(first, second, kind, slopes[some]))
        table = pd.concat(tables, ignore_index=True)
        if adjust is not None:
            sets = np.arange(len(table)).reshape(conditions, -1, outputs).swapaxes(1, 2)
            table = adjusted(self.estimate, table, np.vstack([*sets]), pairs, adjust, self.ci_prob)
        if kind != "difference":
            signs, table = table.pop("sign"), exponentiated(table)
            return table.assign(estimate=signs * table["estimate"])
        limits = np.where(~slopes & self.family.predicts_probabilities, 1, np.inf)
        for end in ("conf_low", "conf_high"):
            table[end] = table[end].to_numpy().clip(-limits, limits)
        return table

    def _compared(
        self, first: Averages, second: Averages, kind: str, slopes: Array
    ) -> pd.DataFrame:
        drift, noise = (first.drifts + second.drifts * [-1, 1]).T
        unsure = np.abs(drift) > noise
        if self.estimate.optimum.approach:
            # Far out on a runaway, a mean that saturates has lost its slope, not its doubt.
            for each in (first, second):
                unsure |= ~self.estimate.determines(each.gradients, DIFFERENCE_ERROR)
        # An infinite coefficient leaves a difference of means, but no slope.
        endless = unsure & slopes
        # Means whose rows are all at one limit are equal there, but are not known to be.
        unsure |= (noise > 0) & ~first.gradients.any(axis=1) & ~second.gradients.any(axis=1)
        if kind == "difference":
            values = np.where(endless, np.nan, first.values - second.values)
            table = self.wald(values, first.gradients - second.gradients, unsure)
            return with_posterior(table, first.draws - second.draws, self.ci_prob)

        def sized(means: Array) -> Array:
            if kind == "ratio":
                return means
            return np.where((means >= 0) & (means <= 1), means / (1 - means), np.nan)

        def log_slopes(each: Averages) -> Array:
            widths = each.values * (1 if kind == "ratio" else 1 - each.values)
            return np.where(each.gradients == 0, 0, each.gradients / widths[:, None])

        ratios = sized(first.values) / sized(second.values)
        gradients = log_slopes(first) - log_slopes(second)
        for each in (first, second) if self.family.link is None else ():
            # The ratio of a mean that may have either sign has no logarithm.
            own = self.wald(each.values, each.gradients, unsure)
            unsure = unsure | (own["conf_low"] * own["conf_high"] <= 0).to_numpy()
        table = self.wald(np.log(np.abs(ratios)), gradients, unsure | (ratios < 0))
        table["sign"] = np.where(ratios < 0, -1, 1)
        return with_posterior(table, sized(first.draws) / sized(second.draws), self.ci_prob)

    def labelled(
        self, table: pd.DataFrame, items: pd.Index, quantity: str, null: float | None
    ) -> pd.DataFrame:
        """A table with its index, and with what `plot_estimates` needs to know in its attrs."""
        strata = [] if self._strata is None else [self._strata]
        chosen = [pd.Index(np.asarray(values), name=c.label) for c, values in self._at.items()]
        axes = [*strata, *(i for i, c in zip(chosen, self._at, strict=True) if c in self._shown)]
        axes.append(items)
        (response,) = self.estimate.problem.roles.observed
        if len(table) > math.prod(map(len, axes)):
            outcomes: list[Hashable] = self.columns.parts.levels or []
            axes.append(pd.Index(outcomes, name=response.name))
        places = np.indices([*map(len, axes)]).reshape(len(axes), -1)
        levels = [
            _plain(axis.get_level_values(k))[own]
            for axis, own in zip(axes, places, strict=True)
            for k in range(axis.nlevels)
        ]
        table = table.set_axis(levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels))
        table.attrs = {
            "quantity": quantity,
            "response": response.name,
            "null": null,
            "ci_prob": self.ci_prob,
            "doubt": self._doubt,
        }
        return table


def _plain(labels: pd.Index) -> pd.Index:
    """Whole numbers without a decimal point."""
    if labels.dtype != float:
        return labels
    return pd.Index(whole_if_possible(labels.to_numpy()), name=labels.name)


def as_names(argument: str, by: By) -> list[str]:
    names = [] if by is None else list(by) if isinstance(by, list | tuple | pd.Index) else [by]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{argument} must be a column's name or a list of names, not {by!r}.")
    if len(set(names)) < len(names):
        raise ArgumentError(f"{argument} has a name twice: {listing(names)}.")
    return list(map(str, names))
