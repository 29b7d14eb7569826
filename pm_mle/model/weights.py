"""Frequency and sampling weights: how many times each row's log-likelihood counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.errors import ArgumentError, DataError, ModelError, suggestion
from pm_mle.core.recipe import Rows
from pm_mle.tables.table import Table

FREQUENCY, SAMPLING = "freq_weights", "sampling_weights"


@dataclass(frozen=True)
class Weights:
    """A weight for each fitted row. Sampling weights are scaled so that their mean is one."""

    # The argument of ``fit`` that gave them.
    kind: str
    values: Array

    @property
    def are_frequencies(self) -> bool:
        return self.kind == FREQUENCY

    def by_element(self, name: str, shape: tuple[int, ...]) -> Array:
        """The weight of each element, or term, of an observed variable of some shape."""
        if shape[:1] != self.values.shape:
            raise ModelError(
                f"{self.kind} has {len(self.values):,} values, which needs as many independent "
                f"rows, but {name!r} has {f'{shape[0]:,}' if shape else 'one joint density'}."
            )
        return np.repeat(self.values, np.prod(shape[1:], dtype=int))


@dataclass(frozen=True)
class Weighting:
    """Where a fit's weights come from: a column's name, or a value for each row."""

    kind: str
    source: Any
    # What sampling weights are divided by, if the rows at hand are only some of the data.
    mean: float | None = None

    @classmethod
    def of(cls, freq_weights: Any, sampling_weights: Any) -> "Weighting | None":
        if freq_weights is not None and sampling_weights is not None:
            raise ArgumentError(f"Give {FREQUENCY} or {SAMPLING}, not both.")
        source = sampling_weights if freq_weights is None else freq_weights
        return (
            None if source is None else cls(SAMPLING if freq_weights is None else FREQUENCY, source)
        )

    def read(self, rows: Rows | None, kept: Array | None, held: Mapping[str, Array]) -> Weights:
        """The weights of the rows that were ``kept``. ``held`` has the model's own ``pm.Data``."""
        values = self._values(rows, held)
        places = rows.index if rows and len(rows.index) == len(values) else np.arange(len(values))
        if kept is not None and len(values) == len(kept):
            values, places = values[kept], places[kept]
        self._require(
            np.isfinite(values) & (values >= 0), values, places, "finite and not negative"
        )
        if self.kind == FREQUENCY:
            advice = f"whole numbers (others are {SAMPLING}, or the weights= of mle.gaussian)"
            self._require(values == np.rint(values), values, places, advice)
        if self.mean is None and not values.any():
            raise DataError(f"{self.kind} are all zero, so there is nothing to fit.")
        if self.kind == SAMPLING:
            values = values / (self.mean or values[values > 0].mean())
        return Weights(self.kind, values)

    def _values(self, rows: Rows | None, held: Mapping[str, Array]) -> Array:
        source, table = self.source, rows.source if rows else None
        if not isinstance(source, str):
            if np.ndim(source) != 1:
                raise ArgumentError(
                    f"{self.kind} must be a column's name, or a value for each row."
                )
            table, source = Table({self.kind: source}), self.kind
        elif table is None or source not in table.names:
            if source not in held or (rows is not None and source not in rows.arrays):
                hint = suggestion(source, held if table is None else table.names)
                raise DataError(f"{self.kind}={source!r} is neither a column nor a pm.Data. {hint}")
            table = Table({source: held[source]})
        return np.array(table.numbers(source), dtype=float)

    def _require(self, holds: Array, values: Array, places: Array | pd.Index, demand: str) -> None:
        if not holds.all():
            first = int(np.argmin(holds))
            name = f" ({self.source!r})" if isinstance(self.source, str) else ""
            found = "a missing value" if np.isnan(values[first]) else f"{values[first]:g}"
            row = repr(places[first : first + 1].tolist()[0])
            row += " (counting from 0)" * isinstance(places, np.ndarray)
            raise DataError(f"{self.kind}{name} must be {demand}, but row {row} has {found}.")
