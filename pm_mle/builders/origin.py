"""Whether a builder was called by the user, or to rebuild the model of a saved fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from pm_mle.core.recipe import Origin

_REBUILT: ContextVar[Origin | None] = ContextVar("rebuilt", default=None)


@contextmanager
def rebuilding(origin: Origin) -> Iterator[None]:
    """A context in which a builder reads its formula as a file's."""
    token = _REBUILT.set(replace(origin, from_file=True))
    try:
        yield
    finally:
        _REBUILT.reset(token)


def current_origin() -> Origin:
    return _REBUILT.get() or Origin()
