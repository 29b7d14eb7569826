"""Writes a file under a name that suits it, so that an interruption leaves the old one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pm_mle.core.errors import ArgumentError, listing

type PathLike = str | os.PathLike[str]

HTML = (".html", ".htm")
# A NetCDF-4 file is an HDF5 file too.
NETCDF = (".nc", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5", ".hdf")
FIGURE = (".png", ".svg", ".pdf")
# The endings that promise a format. A name such as fit or fit.v2 promises none.
_FORMATS = (
    "csv tsv tab psv txt text log json jsonl ndjson xml yaml yml toml sql "
    "xls xlsx xlsm xlsb ods numbers parquet pq feather arrow ipc orc avro db sqlite sqlite3 duckdb "
    "dta sav zsav por sas7bdat xpt rds rda rdata mat npy npz pkl pickle joblib zarr "
    "pdf ps doc docx odt rtf ppt pptx odp epub tex typ md markdown rmd qmd rst xhtml mht mhtml "
    "py r ipynb png jpg jpeg gif svg eps tif tiff bmp webp gz tgz bz2 xz zst lz4 zip 7z rar tar"
)
_PROMISING = {*HTML, *NETCDF, *(f".{ending}" for ending in _FORMATS.split())}


def as_path(path: PathLike) -> Path:
    """A user's path, with ``~`` expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path) or not str(path):
        raise ArgumentError(f"path must be the name of a file, not {path!r}.")
    return Path(os.path.expanduser(path))


def require_ending(path: PathLike, endings: Sequence[str]) -> str:
    """The ending that a name has of these, or "". Raises if it promises some other format."""
    name = as_path(path).name.lower()
    ending = max((each for each in endings if name.endswith(each)), key=len, default="")
    if not ending and (promised := Path(name).suffix) in _PROMISING:
        raise _unwritable(
            path,
            f"it would not be a {promised} file. The endings that suit are {listing(endings, 20)}",
        )
    return ending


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
