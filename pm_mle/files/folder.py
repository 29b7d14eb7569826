"""A folder of Parquet files as a Dask frame, and the scheduler that works on it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from pm_mle.core.errors import ArgumentError, DataError, listing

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
