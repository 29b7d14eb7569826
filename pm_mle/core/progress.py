"""Says what a long call is doing, on one line, where a person is watching.

Work is marked by nested stages, which cost a microsecond or two and draw nothing themselves. If the
outermost has lasted two seconds, a thread draws them all, until it ends:

    Report > profile intervals [####......] 5/12 > beta[3], iteration 41  0:07

The clock decides only what is drawn. Nothing that is computed may depend on this module.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import wraps
from typing import Any, Self

from pm_mle.core.text import printable

# In seconds: how long a call goes unremarked, and the time between drawings.
DELAY, PERIOD = 2.0, 0.2
# In characters.
_BAR, _CELL_WIDTH = 10, 110
# Work on other threads, such as a Dask worker's, is part of some stage of the main one.
_MAIN = threading.main_thread().ident


class Stage:
    """A part of the work, for a ``with`` block. ``done`` of its ``total`` items are finished.

    The outermost stage's ``show`` holds for all those inside it.
    """

    __slots__ = ("done", "iterations", "show", "title", "total")

    def __init__(self, title: str, total: int = 0, *, show: bool = True) -> None:
        self.title, self.total, self.show = title, total, show
        self.done = self.iterations = 0

    def __enter__(self) -> Self:
        if threading.get_ident() == _MAIN:
            if not _open and self.show and (kind := _audience()) is not None:
                _painter.begin(kind)
            _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        if self in _open:
            # An interrupt may have left stages inside this one open.
            del _open[_open.index(self) :]
            if not _open and _painter.screen is not None:
                _painter.end()

    def each[T](self, items: Collection[T]) -> Iterator[T]:
        """The items, each counted as done when the next is asked for."""
        self.total, self.done = len(items), 0
        for item in items:
            yield item
            self.done += 1


_open: list[Stage] = []


def staged[**P, R](title: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make each call of a function a stage."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def run(*arguments: P.args, **options: P.kwargs) -> R:
            with Stage(title):
                return function(*arguments, **options)

        return run

    return decorate


def iterated() -> None:
    """Count one iteration of a solver, towards the innermost stage."""
    if _painter.screen is not None and threading.get_ident() == _MAIN and _open:
        _open[-1].iterations += 1


@contextmanager
def paused() -> Iterator[bool]:
    """Leave the screen to other output. Yields whether progress is wanted there."""
    with _painter.lock:
        _painter.pauses += 1
        _painter.erase()
    try:
        yield _painter.screen is not None
    finally:
        with _painter.lock:
            _painter.pauses -= 1


def _line(stages: list[Stage], seconds: float, width: int) -> str:
    """The stages in words. If they are too long, those after the first two go, outermost first."""
    stages = [stage for stage in stages if stage.title]
    barred = next((stage for stage in stages if stage.total > 1), None)
    parts: list[str] = []
    for stage in stages:
        part = printable(stage.title)
        if stage is barred:
            part += f" [{'#' * (_BAR * stage.done // stage.total):.<{_BAR}}]"
        if stage.total > 1:
            part += f" {stage.done:,}/{stage.total:,}"
        elif stage is stages[-1] and stage.iterations:
            part += f", iteration {stage.iterations:,}"
        if part not in parts:
            parts.append(part)
    clock = f"  {int(seconds) // 60}:{int(seconds) % 60:02}"
    while len(text := " > ".join(parts) or "working") + len(clock) > width and len(parts) > 3:
        del parts[2]
    return (text[:1].upper() + text[1:])[: max(width - len(clock), 0)] + clock


class _Terminal:
    """Standard error. The cursor rests at the line's start, where any other output would begin."""

    def __init__(self) -> None:
        self._console: Any = None

    def draw(self, stages: list[Stage], seconds: float) -> None:
        from rich.cells import set_cell_size
        from rich.console import Console

        console = self._console = self._console or Console(stderr=True, force_jupyter=False)
        if console.is_interactive:
            # Writing in the last column would wrap the line.
            width = console.width - 1
            console.file.write(set_cell_size(_line(stages, seconds, width), width) + "\r")
            console.file.flush()

    def erase(self) -> None:
        from rich.control import Control
        from rich.segment import ControlType

        if self._console is not None and self._console.is_interactive:
            self._console.control(Control((ControlType.ERASE_IN_LINE, 2)))


class _Notebook:
    """An output of the running cell, which is updated in place. It needs no widgets."""

    def __init__(self) -> None:
        self._handle: Any = None
        # The kernel tells from the context which cell an output belongs to.
        self._context = copy_context()

    def draw(self, stages: list[Stage], seconds: float) -> None:
        self._context.run(self._publish, {"text/plain": _line(stages, seconds, _CELL_WIDTH)})

    def erase(self) -> None:
        self._context.run(self._publish, {"text/plain": ""})

    def _publish(self, bundle: dict[str, str]) -> None:
        if self._handle is None:
            display = sys.modules["IPython.display"].display
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


type _Screen = _Terminal | _Notebook


def _audience() -> type[_Screen] | None:
    """Where a person is watching. A worker process leaves the screen to its parent."""
    kind: type[_Screen] | None = None
    if "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        kind = _Notebook
    else:
        # Standard error may be None, closed, or any object that can be written to.
        with suppress(AttributeError, ValueError):
            kind = _Terminal if sys.stderr.isatty() else None
    if kind is None or multiprocessing.parent_process() is not None:
        return None
    # This is the variable by which Rich, and so PyMC, is told not to animate.
    return None if os.environ.get("TTY_INTERACTIVE") == "0" else kind


class _Painter:
    """The thread that draws. It outlives a call a little, so a loop of fits starts only one."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.screen: _Screen | None = None
        self.pauses, self._began = 0, 0.0
        self._running = self._drawn = False

    def begin(self, kind: type[_Screen]) -> None:
        with self.lock:
            self.screen, self._began = kind(), time.monotonic()
            if not self._running:
                # A process that can have no more threads goes without.
                with suppress(RuntimeError):
                    threading.Thread(target=self._run, name="pm_mle progress", daemon=True).start()
                    self._running = True

    def end(self) -> None:
        with self.lock:
            self.erase()
            self.screen = None

    def erase(self) -> None:
        if self._drawn and self.screen is not None:
            self._drawn = False
            with suppress(OSError, ValueError):
                self.screen.erase()

    def _run(self) -> None:
        while True:
            time.sleep(PERIOD)
            with self.lock:
                seconds = time.monotonic() - self._began
                if self.screen is None and seconds > DELAY:
                    self._running = False
                    return
                if self.screen is not None and seconds >= DELAY and not self.pauses:
                    self._drawn = True
                    # A terminal that has gone away is no reason to stop the work.
                    with suppress(OSError, ValueError):
                        self.screen.draw(_open.copy(), seconds)


_painter = _Painter()
if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads, and the lock may have been held by one.
    os.register_at_fork(after_in_child=_painter.reset)
