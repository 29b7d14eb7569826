"""Reads any supported table as columns of numbers or of categories."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals.typing import IntoFrame

from pm_mle.core.arrays import Array, map_blocks
from pm_mle.core.errors import DataError, listing, suggestion
from pm_mle.core.partitions import is_dask_frame
from pm_mle.core.recipe import Rows
from pm_mle.tables.conversion import converted, unwrapped
from pm_mle.tables.snapshot import snapshot
from pm_mle.tables.spelling import first_stray, is_mostly_numbers

# Numbers and booleans are arrays, with NaN where missing; anything else is a pd.Categorical.
type Column = Any
# Whatever `Table` reads. IntoFrame covers the Polars and Arrow tables.
type TableLike = pd.DataFrame | IntoFrame | pa.RecordBatch | Mapping[str, object] | Cells


class Cells(ABC):
    """A table with no types, such as a CSV file, in which a column's use decides how it is read."""

    names: list[str]
    # The numbers by which the user finds the rows.
    index: pd.Index

    @abstractmethod
    def __getitem__(self, name: str) -> Column:
        """Numbers if every cell is beyond doubt one, and otherwise categories."""

    @abstractmethod
    def levels(self, name: str, fitted: Sequence[Hashable] | None) -> Column | None:
        """A column for use as levels, spelt like any fitted ones; None if it has its own type."""

    @abstractmethod
    def doubt(self, name: str) -> str | None:
        """Why a column that looks like numbers was not read as such, and what settles it."""


class Table:
    """A pandas, Polars or Arrow table, or a dict of arrays. Columns are converted on demand."""

    def __init__(self, data: TableLike) -> None:
        self._columns: dict[str, Column] = {}
        self.index: Any = None
        self._source: Any
        # The columns that were categories to begin with, rather than text.
        self._declared: set[str] = set()
        # Columns that are floats only for their gaps, and take their own type again without them.
        self._nullable: dict[str, pd.api.extensions.ExtensionArray] = {}
        # The table whose complete rows these are, and which rows they are.
        self._whole: tuple[Table, Array] | None = None
        if isinstance(data, Cells):
            self._source, names, self.index = data, data.names, data.index
        elif isinstance(data, pd.DataFrame):
            # Shallow copies keep the rows in order, even if the user then sorts the table in place.
            self._source, names, self.index = data.copy(deep=False), list(data.columns), data.index
        elif isinstance(data, Mapping):
            self._source, names = dict(data), list(data)
        elif is_dask_frame(data):
            raise DataError(
                "A Dask frame can be fitted, but this needs a table in memory. Pass "
                "frame.compute(), or one partition at a time."
            )
        else:
            self._source = _eager(data)
            names, self.index = self._source.columns, pd.RangeIndex(len(self._source))
        self.names = [name for name in names if isinstance(name, str)]

    def __len__(self) -> int:
        if self.index is None:
            if not self.names:
                raise DataError("The data have no columns.")
            self.column(self.names[0])
        return len(self.index)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            if name not in self.names:
                raise DataError(f"The data have no column {name!r}. {suggestion(name, self.names)}")
            if self.names.count(name) > 1:
                raise DataError(
                    f"The data have several columns named {name!r}. Rename or drop one."
                )
            values = unwrapped(self._source[name])
            if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
                self._declared.add(name)
            column = converted(values, name)
            if not isinstance(column, np.ndarray | pd.Categorical):
                self._nullable[name], column = column, column.to_numpy(float, na_value=np.nan)
            self._align(name, len(column))
            self._columns[name] = column
        return self._columns[name]

    def _align(self, name: str, length: int) -> None:
        own = (
            self._source[name].index
            if isinstance(self._source, Mapping) and isinstance(self._source[name], pd.Series)
            else None
        )
        if self.index is None:
            self.index = pd.RangeIndex(length) if own is None else own
        if length != len(self.index):
            raise DataError(
                f"Column {name!r} has {length} rows, but {listing(self._columns)} has "
                f"{len(self.index)}."
            )

    def numbers(self, name: str, *, ndim: int | None = 1) -> Array:
        """A column that has to be numeric."""
        column = self.column(name)
        if isinstance(column, pd.Categorical):
            if column.categories.dtype.kind not in "fiub":
                raise DataError(
                    self.doubt(name)
                    or f"Column {name!r} must hold numbers here, but it has "
                    f"{listing(column.categories, 4)}."
                )
            column = np.asarray(column, dtype=float)
        if ndim is not None and column.ndim != ndim:
            raise DataError(
                f"Column {name!r} must have {ndim} dimension(s), not shape {column.shape}."
            )
        return np.asarray(column)

    def doubt(self, name: str) -> str | None:
        """Sentences on a column that holds numbers as text; None for any other column."""
        if self._whole is not None:
            return self._whole[0].doubt(name)
        column = self.column(name)
        if isinstance(self._source, Cells):
            return self._source.doubt(name)
        if (
            not isinstance(column, pd.Categorical)
            or name in self._declared
            or not is_mostly_numbers(column)
        ):
            return None
        if (stray := first_stray(column)) is None:
            return (
                f"Column {name!r} holds numbers as text, such as "
                f"{listing(map(str, column.categories[:2]))}. Convert it, as with pd.to_numeric."
            )
        return (
            f"Column {name!r} is mostly numbers, but {self.row(stray)} has the text "
            f"{str(column[stray])!r}. Correct such cells or make them missing, and convert the "
            "column to numbers."
        )

    def levels(self, name: str, fitted: Sequence[Hashable] | None = None) -> Column:
        """A column that is used as levels, for which a file's ``01`` is not the number 1."""
        whole, kept = self._whole or (self, slice(None))
        column = self.column(name)
        spelt = whole._source.levels(name, fitted) if isinstance(whole._source, Cells) else None
        return column if spelt is None else converted(spelt[kept], name)

    def labels(self, name: str) -> Any:
        """A column whose values only have to be told apart, so that dates will do."""
        spelt = self._source.levels(name, None) if isinstance(self._source, Cells) else None
        return unwrapped(self._source[name]) if spelt is None else spelt

    @property
    def leaves_out_rows(self) -> bool:
        return self._whole is not None and len(self) < len(self._whole[0])

    def with_rows_left_out(self, names: Iterable[str]) -> tuple["Table", Array]:
        """All the rows that were complete in some columns, and which of them this table has."""
        whole, kept = self._whole or (self, np.ones(len(self), dtype=bool))
        wider, rows = whole.complete(names, allow_none=True)
        return wider, kept[rows.kept]

    def row(self, position: int) -> str:
        """A row as the user would look it up."""
        return f"row {self.index[position : position + 1].tolist()[0]!r}"

    def require(self, holds: Array, values: Column, demand: str) -> None:
        """Raise, naming the first row for which a demand on its value does not hold."""
        if not holds.all():
            where = np.unravel_index(np.argmin(holds), holds.shape)
            value = values[where]
            shown = repr(str(value)) if isinstance(value, str) else value
            raise DataError(f"{demand}, but {self.row(int(where[0]))} has {shown}.")

    def complete(self, names: Iterable[str], *, allow_none: bool = False) -> tuple["Table", Rows]:
        """These columns without the rows in which one is missing. Infinities are an error."""
        columns = {name: self.column(name) for name in dict.fromkeys(names)}
        if not len(self):
            raise DataError("The data have no rows.")
        floats = {
            n: c for n, c in columns.items() if isinstance(c, np.ndarray) and c.dtype.kind == "f"
        }
        # A sum shows whether a column has anything to look for, at a fraction of the cost.
        sums = map_blocks(
            lambda rows: [c[rows].sum() for c in floats.values()],
            len(self),
            len(floats),
            light=True,
        )
        gaps = {n: c.codes < 0 for n, c in columns.items() if isinstance(c, pd.Categorical)}
        for (name, column), clean in zip(
            floats.items(), np.isfinite(sums).all(axis=0), strict=True
        ):
            if not clean:
                self.require(~np.isinf(column), column, f"Column {name!r} must be finite")
                gaps[name] = np.isnan(column).reshape(len(column), -1).any(axis=1)
        missing = {
            name: int(gaps[name].sum()) for name in columns if name in gaps and gaps[name].any()
        }
        kept = np.ones(len(self), dtype=bool)
        for name in missing:
            kept &= ~gaps[name]
        if not kept.any() and not allow_none:
            raise DataError(
                f"There are no rows left: each has a missing value in {listing(missing)}."
            )
        table = Table({})
        table.names, table.index = list(columns), self.index[kept] if missing else self.index
        table._whole = self, kept
        table._columns = {n: c[kept] for n, c in columns.items()} if missing else columns
        for name in self._nullable.keys() & columns.keys():
            table._columns[name] = converted(self._nullable[name][kept], name)
        source = self if allow_none else self._snapshot()
        return table, Rows({}, source.index, kept, missing, source=source)

    def _snapshot(self) -> "Table":
        """The table as a fit keeps it, which the caller's later changes do not reach."""
        if self._whole is not None or isinstance(self._source, Cells):
            return self
        table = Table({})
        table._source, table.names = snapshot(self._source, len(self)), self.names
        table.index = self.index.copy(deep=True)
        return table


def _eager(data: IntoFrame | pa.RecordBatch) -> nw.DataFrame[Any]:
    if isinstance(data, pa.RecordBatch):
        data = pa.Table.from_batches([data])
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            "data must be a pandas, Polars or Arrow table, or a dict of arrays, not a "
            f"{type(data).__name__}."
        )
    return frame.clone()
