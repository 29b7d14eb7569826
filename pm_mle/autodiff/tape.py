"""Straight-line arithmetic, written down once so that running it takes no decisions."""

from collections.abc import Collection
from operator import itemgetter
from typing import Any

from pm_mle.autodiff.performers import Kernel

# A function, what picks its operands, the slot of its result, and the slots to free after it.
type Call = tuple[Kernel, Kernel, int, list[int]]


class Tape:
    """Calls that read and write numbered slots. The first ``given`` slots are the caller's."""

    def __init__(self, given: int) -> None:
        self._given = given
        # The first values of its own slots: a number, or None for a result to come.
        self._own: list[Any] = []
        self._calls: list[Call] = []
        self._known: dict[tuple[Any, ...], int] = {}
        self._last_read: dict[int, Call] = {}

    def number(self, value: Any) -> int:
        """A new slot that holds a value."""
        self._own.append(value)
        return self._given + len(self._own) - 1

    def call(self, run: Kernel, *reads: int, into: int | None = None) -> int:
        """The slot of a function's result. The same call is made only once."""
        if (key := (run, into, *reads)) not in self._known:
            self._known[key] = slot = self.number(None) if into is None else into
            # With a single index, itemgetter would give no sequence.
            picks = itemgetter(*reads) if reads[1:] else itemgetter(slice(reads[0], reads[0] + 1))
            self._calls.append(call := (run, picks, slot, list[int]()))
            self._last_read.update(dict.fromkeys(reads, call))
        return self._known[key]

    def finish(self, kept: Collection[int]) -> None:
        """Free its own slots but these after their last use, so that long rows stay in cache."""
        for slot, call in self._last_read.items():
            if slot >= self._given and slot not in kept:
                call[3].append(slot)

    def __call__(self, values: list[Any]) -> list[Any]:
        """The value of every slot, from those of the caller's."""
        values = values[: self._given] + self._own
        for run, picks, slot, spent in self._calls:
            values[slot] = run(*picks(values))
            for each in spent:
                values[each] = None
        return values
