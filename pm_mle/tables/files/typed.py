"""Columns whose file declares their type, and perhaps labels for their values."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pm_mle.core.arrays import Array
from pm_mle.core.errors import listing
from pm_mle.tables.files.grid import tidy
from pm_mle.tables.files.missing import any_code, coded_cells
from pm_mle.tables.files.reading import Reading
from pm_mle.tables.table import Column


@dataclass(frozen=True)
class TypedFile:
    """The names of a file's columns, its length, and a way to get the Arrow column at a place."""

    names: list[str]
    length: int
    column: Callable[[int], Any]
    # For the column at each place, the labels of its values.
    labels: Mapping[int, Mapping[float, str]] = field(default_factory=dict)


class TypedColumn:
    """An Arrow column as it is, but for the codes of missing values."""

    def __init__(self, cells: Any, reading: Reading) -> None:
        coded = coded_cells(cells, reading)
        self.matched, self.notes = set(coded), list[str]()
        self.doubt: str | None = None
        if coded:
            cells = cells.take(pa.array(np.arange(len(cells)), mask=any_code(coded, len(cells))))
        self.values: Column = cells

    def levels(self, fitted: Sequence[Any] | None) -> Column | None:
        return None

    def copy(self, *, typed: bool) -> Any:
        return self.values.to_pandas()


class LabelledColumn(TypedColumn):
    """Numbers with value labels: a factor if each has one, and in doubt if only some do."""

    def __init__(
        self, name: str, cells: Any, labels: Mapping[float, str], rows: Array, reading: Reading
    ) -> None:
        super().__init__(cells, reading)
        codes = self.values.to_numpy().astype(float)
        for code, label in labels.items():
            if label in reading.missing and (codes == code).any():
                codes[codes == code] = np.nan
                self.matched.add(label)
        self.values = self._codes = codes
        factor = pd.Categorical(codes)
        labelled = factor.categories.isin(list(labels))
        if name in reading.codes or not labelled.any():
            return
        self.values = factor.rename_categories(_level_names(factor.categories, labels))
        if labelled.all():
            shown = listing(self.values.categories, 4)
            self.notes = [
                f"Column {name!r} is read as its value labels, {shown}. For its numbers, pass "
                f"--codes {name!r}."
            ]
            return
        first = int(np.isin(codes, list(labels)).argmax())
        self.doubt = (
            f"Column {name!r} has {codes[first]:.15g} in row {rows[first]}, labelled "
            f"{labels[codes[first]]!r}, but {factor.categories[~labelled][0]:.15g} has no label. "
            f"Pass --missing {codes[first]:.15g} if that marks a missing value, or --codes "
            f"{name!r} to use the numbers as they are."
        )

    @property
    def label_of_one(self) -> str | None:
        """The label of 1, if the labels stand for zeros and ones."""
        if not isinstance(self.values, pd.Categorical):
            return None
        binary = np.array_equal(np.unique(self._codes[~np.isnan(self._codes)]), [0, 1])
        return str(self.values.categories[1]) if binary else None

    def levels(self, fitted: Sequence[Any] | None) -> Column | None:
        by_code = fitted is not None and not all(isinstance(level, str) for level in fitted)
        return self._codes if by_code else self.values

    def copy(self, *, typed: bool) -> Any:
        return self._codes if self.doubt else self.values


def _level_names(codes: Sequence[float], labels: Mapping[float, str]) -> list[str]:
    """The labels. Codes that share one stay apart, as they do in the program that wrote them."""
    names = {code: tidy(labels.get(code, "")) or f"{code:.15g}" for code in codes}
    uses = Counter(names.values())
    return [name if uses[name] == 1 else f"{name} ({code:.15g})" for code, name in names.items()]
