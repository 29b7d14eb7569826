"""A one-entry cache for functions of a point, which solvers often ask for twice in a row."""

from collections.abc import Callable

from pm_mle.core.arrays import Array


class LastCall[T]:
    """Wraps a function of one array, and remembers its latest result."""

    def __init__(self, function: Callable[[Array], T]) -> None:
        self._function = function
        self._last: tuple[bytes, T] | None = None

    def __call__(self, point: Array) -> T:
        key, last = point.tobytes(), self._last
        if last is None or last[0] != key:
            last = self._last = (key, self._function(point))
        return last[1]
