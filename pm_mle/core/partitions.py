"""Runs work on the partitions of a Dask frame. Dask is imported only once there is such a frame."""

import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from pm_mle.core.errors import DataError, Error, ModelError

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.delayed import Delayed

# Given a partition and its number.
type Loader[T] = Callable[[pd.DataFrame, int], T]


def is_dask_frame(data: object) -> bool:
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


def without_client() -> AbstractContextManager[object]:
    """A context in which other libraries do not see any Dask client."""
    dask = sys.modules.get("dask")
    return nullcontext() if dask is None else dask.config.set(scheduler="synchronous")


def needs_all_rows(what: str = "This") -> ModelError:
    return ModelError(
        f"{what} needs all the rows in memory, and they are in the partitions of a Dask frame. "
        "Fit a table that memory can hold, such as frame.sample(frac=0.01).compute()."
    )


def with_row_labels(message: str, index: "pd.Index") -> str:
    """A message about a few of a frame's rows, with their labels in place of their positions."""

    def labelled(found: re.Match[str]) -> str:
        labels = index[int(found[2]) :][:1].tolist()
        return f"{found[1]} {labels[0]!r}{found[3]}" if labels else found[0]

    return re.sub(r"([Rr]ow) (\d+)((?: of '[^']*')?) \(counting from 0\)", labelled, message)


def over_partitions[T](frame: "dd.DataFrame", work: Loader[T]) -> list[T]:
    """One result for each partition, in their order."""
    import dask

    with _explaining_failures():
        return list(dask.compute(*_tasks(frame, work), scheduler=_scheduler(frame)))


def _scheduler(frame: "dd.DataFrame") -> Any:
    import dask.base

    return dask.base.get_scheduler(collections=[frame])


def _tasks(frame: "dd.DataFrame", work: Loader[object]) -> list["Delayed"]:
    import dask

    # Merging small partitions would change the numbers by which errors name them.
    with dask.config.set({"optimization.tune.active": False}):
        partitions = frame.to_delayed()
    # As a value in the graph, the function is sent once and not with each task.
    shared = dask.delayed([work], traverse=False)
    return [dask.delayed(_apply)(shared, part, place) for place, part in enumerate(partitions)]


def _apply[T](shared: list[Loader[T]], partition: "pd.DataFrame", place: int) -> T:
    return shared[0](partition, place)


class Resident:
    """What was made of each partition, kept where it was made.

    A cluster keeps the recipe too, and makes again whatever a lost worker held.
    """

    def __init__(self, frame: "dd.DataFrame", load: Loader[object]) -> None:
        import dask.multiprocessing
        import dask.threaded

        self.passes = 0
        scheduler = _scheduler(frame)
        owner = getattr(scheduler, "__self__", None)
        self._client: Any = owner if hasattr(owner, "gather") else None
        # A pool of processes keeps nothing, so each pass would send it all the rows again.
        self._scheduler = dask.threaded.get if scheduler is dask.multiprocessing.get else scheduler
        self._held = (
            over_partitions(frame, load)
            if self._client is None
            else self._client.compute(_tasks(frame, load))
        )

    def map[T](self, work: Callable[[Any], T]) -> list[T]:
        """One result for each partition, in their order."""
        self.passes += 1
        client = self._client
        if client is None:
            tasks = {
                f"pm-mle-{place}": (partial(work, held),) for place, held in enumerate(self._held)
            }
            return list(self._scheduler(tasks, list(tasks)))
        if client.status != "running":
            raise _gone()
        with _explaining_failures():
            return list(client.gather(client.map(work, self._held, pure=False)))


def _gone() -> ModelError:
    return ModelError(
        "This needs another pass over the rows, and the Dask client that held them has been closed "
        "or restarted. Fit again, and ask while the client is open."
    )


@contextmanager
def _explaining_failures() -> Iterator[None]:
    import pyarrow

    try:
        yield
    except Error:
        raise
    except CancelledError as error:
        raise _gone() from error
    except (OSError, pyarrow.ArrowException) as error:
        raise DataError(f"A partition cannot be read: {error}") from error
    except KeyError as error:
        # These are pandas' words for a selection of columns that fails.
        if not re.search(r"not in index|in the \[columns\]", str(error)):
            raise
        raise DataError(f"A partition lacks a column that the frame declares: {error}") from error
    except getattr(sys.modules.get("distributed"), "KilledWorker", ()) as error:
        raise DataError(
            "Workers died again and again on one partition, most likely for want of memory. Use "
            'smaller partitions, as with frame.repartition(partition_size="100MB").'
        ) from error
