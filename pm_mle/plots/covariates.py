"""The columns that a model's mean depends on, and tables in which some are varied or held."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from pm_mle.core.arrays import Array
from pm_mle.core.errors import Error
from pm_mle.estimation.estimate import Estimate
from pm_mle.inference.groupings import find_groupings
from pm_mle.inference.prediction.columns import fitted_columns
from pm_mle.model.binding import row_counts
from pm_mle.model.prediction import Expressions, kept_rows

_PROBED_ROWS = 40


@dataclass(frozen=True, eq=False)
class Covariate:
    """One column of the fitted table, or one column of a matrix in it."""

    name: str
    # Where it lies: the table's column, and the place along any further axes.
    column: str
    place: tuple[int, ...]
    # Numbers, or a category's codes.
    values: Array
    levelled: bool
    categories: Any = None
    # How much each row counts towards the typical value; None if all count alike.
    weights: Array | None = None
    # If other fits share the axis, the same covariate with all their rows.
    among: "Covariate | None" = None

    @cached_property
    def distinct(self) -> Array:
        return self.among.distinct if self.among else np.sort(np.asarray(pd.unique(self.values)))

    @cached_property
    def discrete(self) -> bool:
        """Whether values between the observed ones would mean nothing."""
        if self.levelled:
            return True
        return len(pd.unique(self.values[:1000])) <= 2 and len(self.distinct) <= 2

    @cached_property
    def typical(self) -> Any:
        """The commonest level, or the median."""
        if self.discrete:
            places = np.searchsorted(self.distinct, self.values)
            return self.distinct[np.bincount(places, self.weights).argmax()]
        if self.weights is not None:
            return np.quantile(self.values, 0.5, method="inverted_cdf", weights=self.weights)
        return np.quantile(self.values, 0.5, method="lower")

    def spelt(self, value: Any) -> str:
        if self.categories is not None:
            return str(self.categories[int(value)])
        return str(value) if self.values.dtype == bool else f"{value:.4g}"


class Design:
    """The fitted table. The groups of random effects are not among its covariates."""

    def __init__(self, estimate: Estimate, parts: Expressions) -> None:
        self._estimate, self._parts = estimate, parts
        self._columns: dict[str, Any] = {}
        # One graph that changes with whatever the means do.
        first, *others = parts.of_means
        self._predictor = sum((graph * (2 + k) for k, graph in enumerate(others)), first)
        self.covariates: list[Covariate] = []
        # Whether the model can predict at other values.
        self.can_vary = False
        self.groupings = find_groupings(estimate.problem, self._predictor)
        # The row whose groups a table's rows are in by default.
        self.anchor = 0
        try:
            self._columns, levelled = fitted_columns(estimate, parts)
            self._read(levelled)
        except Error:
            self.covariates = []

    def _read(self, levelled: dict[str, bool]) -> None:
        count = self._estimate.problem.observations.count
        probe = np.random.default_rng(0).integers(
            count, size=_PROBED_ROWS + (count == _PROBED_ROWS)
        )
        (fitted,) = self._parts.on_rows([self._predictor]).functions
        # With any random effects at zero.
        point = np.zeros(len(fitted.inputs.example))
        point[: len(self._estimate.point)] = self._estimate.point
        wanted = fitted(point)[probe]

        def reproduces(changes: Mapping[str, Any]) -> bool:
            table = {name: column[probe] for name, column in self._columns.items()} | dict(changes)
            try:
                (function,) = self._parts.on_rows([self._predictor], table).functions
            except Error:
                return False
            gaps = np.abs(function(point) - wanted)
            return bool((gaps <= 1e-9 * np.abs(wanted).max()).all())

        if not self._columns:
            return
        # A row's mean may also depend on its place among the rows, as in a time series.
        self.can_vary = reproduces({})
        # An offset moves the mean too, unlike the response or the weights.
        others = [name for name in self._columns if name not in levelled]
        moving = [n for n in others if not reproduces({n: self._columns[n][np.roll(probe, 1)]})]
        indices = {name for grouping in self.groupings for name in grouping.columns}
        self.covariates = [
            covariate
            for name in (*levelled, *moving * self.can_vary)
            if name not in indices
            for covariate in self._split(name, levelled.get(name, False))
            if covariate.values.min() != covariate.values.max()
        ]

    def _split(self, name: str, levelled: bool) -> list[Covariate]:
        column, given = self._columns[name], self._estimate.problem.observations.weights
        weights = None if given is None else given.values
        if isinstance(column, pd.Categorical):
            return [Covariate(name, name, (), column.codes, True, column.categories, weights)]
        model = self._estimate.problem.roles.model
        dims = list(model.named_vars_to_dims.get(name) or ())[1:]
        labels = model.coords.get(dims[0]) if len(dims) == 1 else None
        covariates = []
        for place in np.ndindex(column.shape[1:]):
            inside = labels[place[0]] if labels else ", ".join(map(str, place))
            whole = f"{name}[{inside}]" if place else name
            values = column[:, *place]
            covariates.append(Covariate(whole, name, place, values, levelled, weights=weights))
        return covariates

    def table(
        self, settings: Mapping[Covariate, Any], length: int, members: Array | None = None
    ) -> dict[str, Any]:
        """Rows in which some covariates have the values given, and the rest are typical.

        Any other columns are those of the fitted rows ``members``.
        """
        members = np.full(length, self.anchor) if members is None else members
        table = {name: column[members] for name, column in self._columns.items()}
        for covariate in self.covariates:
            values = np.broadcast_to(settings.get(covariate, covariate.typical), length)
            name = covariate.column
            if covariate.categories is not None:
                table[name] = pd.Categorical.from_codes(values, dtype=table[name].dtype)
            else:
                table[name] = table[name].astype(np.result_type(table[name], values), copy=False)
                table[name][:, *covariate.place] = values
        return table

    @cached_property
    def constants(self) -> list[Array]:
        """The arrays with a value for each row that were written into the mean without pm.Data."""
        problem = self._estimate.problem
        counts, kept = row_counts(problem.roles, problem.data), kept_rows(problem)
        found: list[Array] = []
        indices = [grouping.codes for grouping in self.groupings]
        for source in ancestors([self._predictor]):
            values = source.data if isinstance(source, Constant) else None
            if isinstance(values, np.ndarray) and counts & {*values.shape} and values is not kept:
                values = values.squeeze()
                values = values[kept] if kept is not None and len(values) == len(kept) else values
                fresh = not any(np.array_equal(values, other) for other in (*found, *indices))
                found += [values] * bool(fresh and values.min() != values.max())
        return found
