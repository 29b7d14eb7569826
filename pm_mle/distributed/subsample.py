"""A few rows from all over a Dask frame, which show its columns' types and levels."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pm_mle.core.arrays import Array
from pm_mle.core.limits import MAX_COEFFICIENTS
from pm_mle.core.partitions import over_partitions
from pm_mle.tables.table import Table

if TYPE_CHECKING:
    import dask.dataframe as dd

SAMPLE_ROWS = 4_000
_MAX_DERIVED_VALUES = 200


def projected(frame: "dd.DataFrame", columns: Collection[str]) -> "dd.DataFrame":
    """The frame with only these columns, so that a file's others are never read."""
    header = Table(pd.DataFrame(columns=frame.columns))
    for name in columns:
        header.column(name)
    return frame[[name for name in frame.columns if name in columns]]


def draw_subsample(
    frame: "dd.DataFrame",
    columns: Sequence[str],
    levels: Collection[str],
    derived: Collection[str] = (),
) -> pd.DataFrame:
    """Complete rows from every partition, as a pandas table.

    They include each value of the columns in ``levels``, and of any that is not numeric. Of
    columns from which levels are ``derived``, as in ``C(x > 0)``, they include the extremes if
    there are many values.
    """
    from dask.dataframe.dispatch import concat

    frame = projected(frame, columns)
    quota = -(-SAMPLE_ROWS // frame.npartitions)
    showing = partial(_showing_levels, levels, derived)
    spread, rare, incomplete = zip(
        *over_partitions(frame, partial(_drawn, quota, showing)), strict=True
    )
    if not any(map(len, spread)):
        # Reading these says that there are no rows, or which columns leave none.
        return concat(list(incomplete))
    # Unlike pandas, Dask joins the partitions' categories, in the order that compute() gives.
    rows = concat([*spread, *rare])
    count = sum(map(len, spread))
    return rows[(np.arange(len(rows)) < count) | showing(rows)]


def _drawn(
    quota: int, showing: Callable[[pd.DataFrame], Array], partition: pd.DataFrame, place: int
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    complete = np.ones(len(partition), dtype=bool)
    for _, column in partition.items():
        # In a nullable column, NaN is not always missing to pandas.
        floats = column.dtype.kind == "f"
        complete &= ~(
            np.isnan(column.to_numpy(float, na_value=np.nan)) if floats else column.isna()
        )
    rows = partition if complete.all() else partition[np.asarray(complete)]
    # Evenly spaced rows could fall in step with a table that repeats.
    picks = np.random.default_rng(place).choice(len(rows), min(quota, len(rows)), replace=False)
    rare = showing(rows)
    rare[picks] = False
    return rows.iloc[np.sort(picks)], rows[rare], partition.iloc[: 0 if len(rows) else 1]


def _showing_levels(levels: Collection[str], derived: Collection[str], rows: pd.DataFrame) -> Array:
    """Two rows of each level, so that a factor is not taken for a name of each row."""
    chosen = np.zeros(len(rows), dtype=bool)
    for name, column in rows.items():
        is_factor = name in levels or column.dtype.kind not in "fiumM"
        if not (is_factor or name in derived):
            continue
        (codes, values), left = pd.factorize(column), np.arange(len(rows))
        if not is_factor and len(values) > _MAX_DERIVED_VALUES:
            chosen[[column.argmin(), column.argmax()]] = True
            continue
        for _ in range(2):
            first = ~pd.Series(codes[left]).duplicated().to_numpy()
            chosen[left[first][: MAX_COEFFICIENTS + 1]] = True
            left = left[~first]
    return chosen
