"""The array type, and work over rows in cache-sized blocks."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

type Array = NDArray[Any]

EPS = float(np.finfo(float).eps)

# Small enough to stay in cache, large enough that threads seldom wait for the interpreter.
_BLOCK_CELLS = 350_000
_MAX_BLOCK_ROWS = 32_768
_MIN_BLOCK_ROWS = 2_048
# Light work on fewer numbers is over before threads would have started.
THREADED_CELLS = 1_000_000
# Memory bandwidth, not arithmetic, limits more threads than this.
_MAX_THREADS = 8
_LIMITING = threading.Lock()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """A context in which BLAS uses one thread, which is faster for small products."""
    # The limit is global. Only the first of overlapping users sets it, and so restores it.
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _LIMITING.release()


def row_blocks(rows: int, width: int) -> list[slice]:
    """Consecutive blocks. They depend on the shape alone, so sums do not depend on the threads."""
    size = min(max(_BLOCK_CELLS // max(width, 1), _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
    if rows <= size:
        return [slice(0, rows)]
    # An even number of equal blocks keeps two threads equally busy.
    size = -(-rows // (2 * -(-rows // (2 * size))))
    return [slice(first, min(first + size, rows)) for first in range(0, rows, size)]


def slices(rows: int, length: int) -> list[slice]:
    """Consecutive blocks of about equal size, as many as can have ``length`` rows each."""
    size = max(-(-rows // max(rows // length, 1)), 1)
    return [slice(first, first + size) for first in range(0, rows, size)]


def map_blocks[T](
    work: Callable[[slice], T], rows: int, width: int, *, light: bool = False
) -> list[T]:
    """Apply ``work`` to consecutive blocks of rows, on threads if there are several.

    ``light`` work, such as a copy, needs many more rows to be worth starting threads for.
    """
    run = quietly if light and rows * width < THREADED_CELLS else in_threads
    return run(work, row_blocks(rows, width))


def cores() -> int:
    """How many processors this process may use."""
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1


def is_all(mask: Array) -> bool:
    """``mask.all()``, in half its time on the few elements of a point."""
    return int(np.count_nonzero(mask)) == mask.size


def norm(vector: Array) -> float:
    """``np.linalg.norm``, without its checks."""
    return math.sqrt(vector.dot(vector))


def broadcast(value: ArrayLike, shape: tuple[int, ...]) -> Array:
    """``np.broadcast_to``, without its cost when there is nothing to do."""
    array = np.asarray(value)
    return array if array.shape == shape else np.broadcast_to(array, shape)


def numbered(shape: tuple[int, ...], onto: tuple[int, ...] | None = None) -> Array:
    """Each element's flat place in an array of some shape, broadcast ``onto`` any other."""
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return numbers if onto is None else np.broadcast_to(numbers, onto)


def sum_by(labels: Array, values: Array, count: int) -> Array:
    """The sum of the values that have each label. It takes 60% of the time of ``np.bincount``."""
    totals = np.zeros(count)
    np.add.at(totals, labels, values)
    return totals


def span(places: Array) -> Array | slice:
    """Some rising places, as a slice if they have no gap. That indexes far faster."""
    first, last = int(places[0]), int(places[-1])
    return slice(first, last + 1) if last - first == len(places) - 1 else places


def quietly[S, T](work: Callable[[S], T], tasks: Sequence[S]) -> list[T]:
    """Apply NumPy work to each task, without float warnings."""
    with np.errstate(all="ignore"):
        return [work(task) for task in tasks]


def in_threads[S, T](work: Callable[[S], T], tasks: Sequence[S]) -> list[T]:
    """The same, on threads if there are several tasks."""
    run = partial(quietly, work)
    if (threads := min(len(tasks) // 2, cores(), _MAX_THREADS)) < 2:
        return run(tasks)
    per_thread = -(-len(tasks) // threads)
    shares = [tasks[first : first + per_thread] for first in range(0, len(tasks), per_thread)]
    with single_threaded_blas(), ThreadPoolExecutor(len(shares) - 1) as pool:
        others = pool.map(run, shares[1:])
        return [result for share in (run(shares[0]), *others) for result in share]


def stack_columns(columns: Sequence[Array], rows: int) -> Array:
    """A column-major float matrix, filled in blocks because the columns may be strided."""
    matrix = np.empty((rows, len(columns)), order="F")

    def fill(block: slice) -> None:
        for index, column in enumerate(columns):
            matrix[block, index] = column[block]

    map_blocks(fill, rows, len(columns), light=True)
    return matrix


def widened(matrix: Array, columns: Array, size: int) -> Array:
    """A matrix over some coordinates, with zeros for the others."""
    whole = np.zeros((len(matrix), size))
    whole[:, columns] = matrix
    return whole
