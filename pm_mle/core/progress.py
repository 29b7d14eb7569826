"""A progress bar that appears only where a person is watching."""

from collections.abc import Iterable

from rich.console import Console
from rich.progress import track


def progress[T](items: Iterable[T], total: int, description: str, *, show: bool) -> Iterable[T]:
    """Iterate with a bar on standard error, which is removed afterwards."""
    if show and ((console := Console(stderr=True)).is_terminal or console.is_jupyter):
        return track(items, description, total=total, console=console, transient=True)
    return items
