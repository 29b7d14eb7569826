"""Small caches: of a function's last call, which solvers often repeat, and of graphs by name."""

from collections.abc import Callable
from typing import Any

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

    def forget(self) -> None:
        self._last = None


class Memo(dict[str, Any]):
    """Results that do not depend on the data, so that a fit to other rows can reuse them."""

    def __call__[T](self, name: str, make: Callable[[], T]) -> T:
        if name not in self:
            self[name] = make()
        result: T = self[name]
        return result
