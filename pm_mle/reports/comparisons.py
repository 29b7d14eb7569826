"""Chooses what to compare for each column, and asks the fit for the numbers."""

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.errors import ModelError
from pm_mle.core.recipe import Term
from pm_mle.inference.posterior.points import Points, posterior_points
from pm_mle.inference.prediction.columns import Columns, Covariate
from pm_mle.reports.evidence import LEVEL, Evidence
from pm_mle.result import estimate_of

# A low, a middle and a high value of a number.
_QUANTILES = (0.1, 0.5, 0.9)
# Of the columns that an effect depends on, the most combinations in which it is given.
_MAX_CONDITIONS = 12
_MAX_COLUMNS, _MAX_LEVELS = 12, 300
# The rows that take tens of seconds to predict: with their gradients, and at a posterior's draws.
_MAX_PREDICTIONS, _MAX_AT_DRAWS = 1e8, 1e9
# With fewer, the ends of a credible interval would err by over an eighth of an SD.
_MIN_DRAWS = 500
_SCANNED = 10_000

# A value and the one that it is set against; None for a slope.
type Pair = tuple[Any, Any] | None


@dataclass(frozen=True)
class Comparison:
    """How the mean differs between two values of a column, or its slope in that column."""

    # The values of the columns on which the effect depends.
    condition: dict[str, Any]
    values: Pair
    # The mean at each of those.
    means: tuple[float, float] | None
    # For a response with levels, the one whose probability this is.
    outcome: Hashable
    # A row of `Fit.contrasts` or of `Fit.marginal_effects`.
    row: Any


@dataclass(frozen=True)
class Effect:
    """All that is compared for one column."""

    column: str
    comparisons: list[Comparison]
    # A formula's terms that hold the column, and the labels of their coefficients.
    terms: dict[str, Term]
    labels: list[str]
    # Its levels; None for a number.
    levels: list[Any] | None
    # The change for which a slope is given, or the gap between a number's only two values.
    step: float
    # The columns that it interacts with, those in which it is given apart, and all the others.
    partners: list[str]
    within: list[str]
    held: list[str]


class Comparer:
    """The effects of a fit's columns.

    Partners are set by ``at`` and not split by ``by``, so that every mean is an average over the
    same rows. A cell of an interaction then has one mean, whichever column it is quoted under.
    """

    def __init__(self, found: Evidence) -> None:
        self._found, estimate = found, estimate_of(found.fit)
        self._columns = Columns(estimate)
        own = self._columns.covariates
        levels = zip(own, self._columns.levels(own, 2), strict=True)
        self._levels = {c: None if values is None else values.tolist() for c, values in levels}
        self.covariates = [c for c, values in self._levels.items() if values is None or values[1:]]
        self.chosen = self.covariates[:_MAX_COLUMNS]
        if (work := self._predictions()) > _MAX_PREDICTIONS:
            raise ModelError(
                "They are slow at this size; fit.contrasts and fit.marginal_effects give them."
            )
        self._options: dict[str, Any] = {"ci_prob": LEVEL, "idata": self._affordable(work)}

    def _predictions(self) -> float:
        """About how many rows are predicted for one value of the parameters."""
        table, count = self._columns.table, self._columns.estimate.problem.observations.count
        # Rows that are alike are predicted once.
        kinds = math.prod(len(pd.unique(table[n][:_SCANNED].ravel())) for n in self._columns.read)
        rows = count if kinds >= _SCANNED else min(count, kinds)
        scenarios = sum(
            (2 if self._has_slope(c) else len(self._values(c)))
            * math.prod(map(len, self._conditions(c).values()))
            for c in self.chosen
        )
        return float(rows * scenarios * len(self._columns.parts.levels or [None]))

    def _affordable(self, work: float) -> Points | None:
        """As many of the draws as a reader would wait for."""
        found = self._found
        if found.idata is None or not found.trusts_draws:
            return None
        points = posterior_points(self._columns.estimate.problem, found.idata)
        total = len(points.values)
        if (every := math.ceil(total * work / _MAX_AT_DRAWS)) <= 1:
            return points
        advice = "fit.contrasts and fit.marginal_effects take idata=."
        if total / every < _MIN_DRAWS:
            found.omissions["Credible intervals of the effects"] = (
                f"They are slow at this size; {advice}"
            )
            return None
        found.omissions["Some draws, for the effects"] = (
            f"Their credible intervals use one draw in {every}. For all, {advice}"
        )
        return Points(points.values[::every])

    def _has_slope(self, covariate: Covariate) -> bool:
        """One slope would misstate a term such as log(x) or poly(x, 2)."""
        return self._levels[covariate] is None and self._columns.is_bare(covariate)

    def _conditions(self, covariate: Covariate) -> dict[str, list[Any]]:
        at = {partner.label: self._values(partner) for partner in self._partners(covariate)}
        return at if math.prod(map(len, at.values())) <= _MAX_CONDITIONS else {}

    def effect(self, covariate: Covariate) -> Effect:
        name, levels, at = covariate.label, self._levels[covariate], self._conditions(covariate)
        if len(levels or ()) > _MAX_LEVELS:
            raise ModelError(f"It has over {_MAX_LEVELS} levels. fit.contrasts compares them.")
        comparisons = []
        if self._has_slope(covariate):
            # The mean may jump in it, through an auxiliary parameter's formula.
            with suppress(ModelError):
                comparisons = list(self._by_slope(name, at))
        others = [
            f"the rest of {n}" if n == covariate.name else n
            for n in self._columns.read
            if n != name and n not in at
        ]
        problem, terms = self._columns.estimate.problem, self._columns.terms_of(covariate)
        places = (problem.first_coefficient + p for term in terms.values() for p in term.places)
        return Effect(
            name,
            comparisons or list(self._by_contrast(covariate, at)),
            terms,
            [problem.parameters.labels[place] for place in places],
            levels,
            1.0
            if covariate.levelled
            else levels[1] - levels[0]
            if levels
            else self._step(covariate),
            [partner.label for partner in self._partners(covariate)],
            list(at),
            others,
        )

    def _partners(self, covariate: Covariate) -> list[Covariate]:
        terms = self._columns.terms_of(covariate)
        others = [other for other in self.covariates if other != covariate]
        if self._found.is_curve:
            # Levels give separate curves, which may differ anywhere along a number.
            return [c for c in others if self._levels[c] or self._levels[covariate]]
        return [c for c in others if any(c.name in term.columns for term in terms.values())]

    def _numbers(self, covariate: Covariate) -> Any:
        return np.asarray(covariate.of(self._columns.table), dtype=float)

    def _values(self, covariate: Covariate) -> list[Any]:
        """Its levels, or a few round numbers within its range."""
        if (levels := self._levels[covariate]) is not None:
            return list(levels)
        numbers = self._numbers(covariate)
        weights = self._columns.estimate.on_sample.problem.observations.weights
        if weights is None or weights.values.shape != numbers.shape:
            chosen = np.quantile(numbers, _QUANTILES, method="nearest")
        else:
            chosen = np.quantile(numbers, _QUANTILES, method="inverted_cdf", weights=weights.values)
            numbers = numbers[weights.values > 0]
        low, high, chosen = numbers.min(), numbers.max(), np.unique(chosen)
        chosen = chosen if len(chosen) > 1 else np.array([low, high])
        # Two digits of the gap to the nearest other one, or of the value if it is smaller.
        gaps = np.minimum(np.r_[np.inf, np.diff(chosen)], np.r_[np.diff(chosen), np.inf])
        sizes = np.minimum(gaps, np.where(chosen == 0, np.inf, np.abs(chosen)))
        return [
            float(np.clip(round(float(value), 1 - math.floor(math.log10(size))), low, high))
            for value, size in zip(chosen, sizes, strict=True)
        ]

    def _step(self, covariate: Covariate) -> float:
        """One, unless that is out of all proportion to the column; then a power of ten."""
        numbers = self._numbers(covariate)
        spread = float(numbers.std())
        # A slope that a link bends holds only for a change that is small beside the spread.
        least = 0.5 if self._columns.parts.link is None else 1
        least *= bool((numbers % 1).any())
        return 1.0 if least <= spread < 50 else 10.0 ** math.floor(math.log10(spread))

    def _cells(self, at: dict[str, list[Any]], items: int) -> Iterator[tuple[Any, ...]]:
        """The condition, the item and the outcome of each row of a table, in order."""
        conditions = [dict(zip(at, values, strict=True)) for values in product(*at.values())]
        return product(conditions, range(items), self._columns.parts.levels or [None])

    def _by_slope(self, name: str, at: dict[str, list[Any]]) -> Iterator[Comparison]:
        rows = self._found.fit.marginal_effects(name, at=at, **self._options).itertuples()
        for (condition, _, outcome), row in zip(self._cells(at, 1), rows, strict=True):
            yield Comparison(condition, None, None, outcome, row)

    def _by_contrast(self, covariate: Covariate, at: dict[str, list[Any]]) -> Iterator[Comparison]:
        """Each level against the reference, or each of a few numbers against the one below."""
        fit, name, values = self._found.fit, covariate.label, self._values(covariate)
        if self._levels[covariate] is None:
            runs = [values[k : k + 2] for k in range(len(values) - 1)]
        else:
            runs = [values]
        found = []
        for run in runs:
            table = fit.contrasts(name, at=at | {name: run}, **self._options)
            means = fit.means(name, at=at | {name: run})["estimate"].to_numpy()
            means = means.reshape(math.prod(map(len, at.values())), len(run), -1)
            pairs = np.stack(np.broadcast_arrays(means[:, 1:], means[:, :1]), -1).reshape(-1, 2)
            cells = zip(self._cells(at, len(run) - 1), pairs, table.itertuples(), strict=True)
            found += [
                Comparison(condition, (run[1 + item], run[0]), tuple(pair), outcome, row)
                for (condition, item, outcome), pair, row in cells
            ]
        order = [cell[0] for cell in self._cells(at, 1)]
        return iter(sorted(found, key=lambda each: order.index(each.condition)))
