"""Runs tasks that share one large object, here or on a ``concurrent.futures`` executor."""

import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import fields
from typing import Any

import cloudpickle

from pm_mle.core.errors import ArgumentError
from pm_mle.core.progress import Stage

_unpacked = threading.local()


def require_executor(executor: Executor | None) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise ArgumentError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or a "
            "Dask client's get_executor()."
        )


def run_tasks[S, T, R](
    work: Callable[[S, T], R],
    shared: S,
    tasks: Sequence[T],
    executor: Executor | None,
    title: str,
    sizes: Sequence[int] | None = None,
) -> list[R]:
    """The result of each task, in their order. ``sizes`` says how many items each counts for."""
    sizes = sizes or [1] * len(tasks)

    def counted(results: Iterable[R]) -> list[R]:
        found = []
        with Stage(title, sum(sizes)) as stage:
            for result, size in zip(results, sizes, strict=True):
                found.append(result)
                stage.done += size
        return found

    if executor is None:
        return counted(work(shared, task) for task in tasks)
    packed = cloudpickle.dumps(shared)
    futures = [executor.submit(_run_packed, work, packed, task) for task in tasks]
    try:
        return counted(each.result() for each in futures)
    finally:
        for future in futures:
            if not future.done():
                future.cancel()


def _run_packed[S, T, R](work: Callable[[S, T], R], packed: bytes, task: T) -> R:
    """One task in a worker, which unpacks its own copy of the shared object once."""
    if getattr(_unpacked, "source", None) != packed:
        _unpacked.shared, _unpacked.source = pickle.loads(packed), packed
    with Stage("", show=False):
        return work(_unpacked.shared, task)


def pickled_fields(instance: Any) -> tuple[object, ...]:
    """``__reduce__`` for a dataclass that holds a PyMC model. What it has cached is left behind.

    A model holds local functions, which only cloudpickle can write.
    """
    state = {field.name: getattr(instance, field.name) for field in fields(instance)}
    return _unpickled, (type(instance), cloudpickle.dumps(state))


def _unpickled(kind: Callable[..., object], state: bytes) -> object:
    return kind(**cloudpickle.loads(state))
