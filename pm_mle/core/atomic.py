"""Writes a file so that an interruption leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pm_mle.core.errors import ArgumentError

type PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """A user's path, with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not str(path):
        raise ArgumentError(f"path must be the name of a file, not {path!r}.")
    return Path(os.path.expanduser(path))


def require_writable(path: PathLike) -> Path:
    """Raise unless a file can be written here, and return where a link to it leads."""
    try:
        destination = Path(os.path.realpath(as_path(path)))
        obstacle = _obstacle(destination, named_as_folder=str(path).endswith(("/", os.sep)))
    except OSError as error:
        raise _unwritable(path, error.strerror) from error
    if obstacle:
        raise _unwritable(path, obstacle)
    return destination


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield an empty file beside ``path``, which takes its place if the block succeeds."""
    destination = require_writable(path)
    # The suffix stays, for writers that choose a format by it.
    draft = destination.with_name(f".pm-mle-{secrets.token_hex(6)}{destination.suffix[:16]}")
    try:
        # Unlike mkstemp, this follows the umask.
        draft.touch(exist_ok=False)
        if destination.exists():
            shutil.copymode(destination, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(draft, destination)
    except OSError as error:
        raise _unwritable(path, error.strerror or error) from error
    finally:
        draft.unlink(missing_ok=True)


def _obstacle(destination: Path, *, named_as_folder: bool) -> str | None:
    folder = destination.parent
    if destination.is_dir() or named_as_folder:
        return "it names a folder, not a file"
    if not folder.is_dir():
        return f"there is no folder {str(folder)!r}"
    if destination.exists() and not destination.is_file():
        return "it is not an ordinary file"
    if destination.exists() and not os.access(destination, os.W_OK):
        return "it is read-only"
    return None if os.access(folder, os.W_OK | os.X_OK) else "its folder is read-only"


def _unwritable(path: PathLike, reason: object) -> ArgumentError:
    return ArgumentError(f"Cannot write {str(path)!r}: {reason}.")
