"""A folder of Parquet files as a Dask frame, and the scheduler that works on it."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pm_mle.core.errors import ArgumentError, DataError, listing
from pm_mle.tables.files.reading import Reading

if TYPE_CHECKING:
    import pandas as pd

PARQUET = (".parquet", ".pq")
_LOCAL = ("threads", "synchronous", "processes")
_CONNECTION_SECONDS = 10


def _dask(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise ArgumentError(
            "A folder of Parquet files, or --scheduler, needs Dask. In the project's folder, run: "
            "pip install '.[dask]'"
        ) from None


def read_folder(path: Path) -> Any:
    """The Parquet files in a folder and below it, or one such file. Nothing is read yet."""
    import pyarrow

    frames = _dask("dask.dataframe")
    if path.is_dir() and not any(each.suffix in PARQUET for each in path.rglob("*")):
        raise DataError(f"{str(path)!r} is a folder with no files ending in .parquet or .pq.")
    try:
        # An absolute path is never taken for a URL, and means the same to every worker.
        return frames.read_parquet(os.path.abspath(path), parquet_file_extension=PARQUET).copy()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{str(path)!r} cannot be read as Parquet: {error}") from None


def without_codes(frame: Any, reading: Reading) -> Any:
    """The frame with the codes from ``--missing`` made missing, still unread."""
    if not reading.missing:
        return frame
    # Column by column, so that Dask still reads only those that the model uses.
    return frame.assign(
        **{
            name: column.map_partitions(_masked, reading, meta=_masked(column._meta, reading))
            for name, column in frame.items()
        }
    )


def with_order(frame: Any, name: str, levels: Sequence[str]) -> Any:
    """The frame with a column as these levels, in this order, still unread."""
    column = frame[name]
    meta = _ordered(column._meta, levels)
    return frame.assign(**{name: column.map_partitions(_ordered, list(levels), meta=meta)})


def _ordered(column: "pd.Series", levels: Sequence[str]) -> "pd.Series":
    import pandas as pd

    from pm_mle.tables.ordering import in_order

    return pd.Series(in_order(column, str(column.name), levels), column.index, name=column.name)


def notes_on_codes(frame: Any, columns: Collection[str], reading: Reading) -> list[str]:
    """A note on any code that is in none of these columns. It takes a pass over them."""
    from pm_mle.core.partitions import over_partitions
    from pm_mle.tables.files.missing import unmatched_note

    def held(partition: Any, _: int) -> set[str]:
        return {code for _, column in partition.items() for code in _coded(column, reading)}

    found = over_partitions(frame[list(columns)], held) if reading.missing else []
    return unmatched_note(reading, set().union(*found))


def _coded(column: Any, reading: Reading) -> dict[str, Any]:
    import pyarrow

    from pm_mle.tables.files.missing import coded_cells

    return coded_cells(pyarrow.array(column), reading) if len(column) else {}


def _masked(column: Any, reading: Reading) -> Any:
    # Every partition must have the same type, whether or not it holds a code.
    column = column.convert_dtypes() if column.dtype.kind in "iu" else column
    for cells in _coded(column, reading).values():
        column = column.mask(cells)
    return column


@contextmanager
def scheduling(scheduler: str | None) -> Iterator[None]:
    """A context in which Dask uses a kind of local scheduler, or the one at an address."""
    with ExitStack() as stack:
        if scheduler in ("threads", "synchronous"):
            stack.enter_context(_dask("dask").config.set(scheduler=scheduler))
        elif scheduler is not None:
            stack.enter_context(_client(scheduler, stack))
        yield


def _client(scheduler: str, stack: ExitStack) -> Any:
    if scheduler != "processes" and not scheduler.rpartition(":")[2].isdigit():
        raise ArgumentError(
            f"--scheduler takes one of {listing(_LOCAL)}, or an address with a port such as "
            f"tcp://host:8786, but not {scheduler!r}."
        )
    distributed = _dask("distributed")
    if scheduler == "processes":
        cluster = distributed.LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard, the scheduler has a web server, whose usual port may be taken.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        return distributed.Client(stack.enter_context(cluster))
    try:
        return distributed.Client(scheduler, timeout=_CONNECTION_SECONDS)
    except (OSError, ValueError, TypeError) as error:
        raise ArgumentError(f"There is no Dask scheduler at {scheduler!r}: {error}") from None
