"""Progress is drawn only for long calls that someone watches, and changes no result."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import pm_mle as mle
from pm_mle.core import progress
from pm_mle.core.progress import Stage, iterated, paused

ROWS = {"x": [1, 2, 3, 4, 5, 6], "y": [2, 1, 4, 6, 5, 9]}
ERASED = "\x1b[2K"


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.written = threading.Condition()

    def isatty(self):
        return True

    def write(self, text):
        with self.written:
            self.written.notify_all()
            return super().write(text)

    def shows(self, text):
        with self.written:
            return self.written.wait_for(lambda: text in self.getvalue(), timeout=20)


@pytest.fixture
def watch(monkeypatch):
    """Call it in the test itself, since pytest sets standard error after the fixtures."""

    def begin(delay=0.0):
        monkeypatch.setattr(progress, "DELAY", delay)
        monkeypatch.setattr(progress, "PERIOD", 0.002)
        for name in ("TTY_INTERACTIVE", "TTY_COMPATIBLE", "FORCE_COLOR"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys, "stderr", terminal := Terminal())
        return terminal

    return begin


def test_nested_stages_share_a_line_that_is_erased_even_by_an_error(watch):
    terminal = watch()

    def work():
        with Stage("report"), Stage("profiles") as stage:
            for label in stage.each(["a", "b", "c\x1b", "d"]):
                with Stage(label):
                    iterated()
                    if label > "c":
                        assert terminal.shows(
                            "Report > profiles [#####.....] 2/4 > c\\x1b, iteration 1  0:"
                        )
                        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert terminal.getvalue().endswith(ERASED)
    assert "\n" not in terminal.getvalue()


def test_a_long_line_keeps_its_first_and_last_stages_and_never_wraps(watch):
    terminal = watch()
    with Stage("first"), Stage("second"), Stage("middle " * 20), Stage("長い"):
        assert terminal.shows("First > second > 長い")
    assert max(map(len, terminal.getvalue().split("\r"))) < 80


def test_other_output_has_the_line_to_itself(watch):
    terminal = watch()
    with Stage("fitting"):
        assert terminal.shows("Fitting")
        with paused() as watched:
            print("A warning.", file=sys.stderr)
    assert watched
    assert f"{ERASED}A warning.\n" in terminal.getvalue()


def test_a_quick_call_shows_nothing(watch):
    terminal = watch(delay=1e6)
    mle.fit(mle.regression("y ~ x", ROWS, family="poisson")).confint()
    assert not terminal.getvalue()


def is_watched(**options):
    with Stage("outer", **options), Stage("inner"), paused() as watched:
        return watched


def test_only_a_watched_call_on_the_main_thread_is_drawn(watch, monkeypatch):
    assert not is_watched()
    watch()
    assert is_watched()
    assert not is_watched(show=False)
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(is_watched).result()
    monkeypatch.setenv("TTY_INTERACTIVE", "0")
    assert not is_watched()
    monkeypatch.setattr(sys, "stderr", None)
    assert not is_watched()


def test_a_notebook_has_one_output_that_ends_empty(watch, monkeypatch):
    terminal, created = watch(), []

    def update(bundle, **_):
        terminal.write(f"<{bundle['text/plain']}>")

    def display(bundle, **_):
        created.append(bundle)
        return SimpleNamespace(update=update)

    shell = SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    with Stage("bootstrap"):
        assert terminal.shows("<Bootstrap  0:")
    assert len(created) == 1
    assert terminal.getvalue().endswith("<>")


def test_a_fit_names_its_stage_and_obeys_progressbar(watch):
    terminal, seen = watch(), []

    def line(x, a, b):
        a, b = float(a), float(b)
        with paused() as watched:
            seen.append(watched)
        if watched and progress._open[0].title == "fitting":
            assert terminal.shows("Fitting")
        return a + b * np.asarray(x)

    model = mle.gaussian(line, ROWS, response="y", params={"a": 1, "b": 1})
    shown = mle.fit(model)
    assert terminal.shows("Fitting")
    seen.clear()
    assert mle.fit(model, progressbar=False).params.equals(shown.params)
    assert seen
    assert not any(seen)
