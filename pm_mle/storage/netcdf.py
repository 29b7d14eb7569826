"""The file: groups for xarray and ArviZ, and one group from which the fit is read back."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from pm_mle.core.arrays import Array
from pm_mle.core.atomic import PathLike, as_path, replacing
from pm_mle.core.errors import DataError, Error
from pm_mle.core.partitions import without_client
from pm_mle.storage.codec import decode, encode
from pm_mle.storage.portable import portable
from pm_mle.storage.seal import Condition, condition, seal

# Raise this only for a change that an earlier release would misread.
FORMAT_VERSION = 1

_VERSION = "pm_mle_format_version"
_OWN = "pm_mle"
_OF_THE_FIT = (_OWN, "estimate", "std_error", "covariance", "findings")
_FAULTS = {
    Condition.NOT_HDF5: "is not a fit that mle.save wrote: it is not a NetCDF-4 file",
    Condition.CUT_SHORT: "is truncated, as by an interrupted copy or download. Copy it again",
    Condition.ALTERED: "is damaged: its checksum does not match. Copy it again",
}


def posterior_part(idata: xr.DataTree) -> xr.DataTree:
    """A posterior without the groups of any fit that it was stored with."""
    part = idata.drop_nodes([name for name in _OF_THE_FIT if name in idata.children])
    if _VERSION in part.attrs:
        part.attrs = {}
    return part


def write(
    path: PathLike, contents: dict[str, object], fit: xr.DataTree, posterior: xr.DataTree | None
) -> None:
    text, pools = encode(contents)
    try:
        decode(text, pools)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise DataError(
            f"The fit has a row index or levels that could not be read back ({error}). Convert "
            "them to text or numbers, and fit again."
        ) from error
    own = {name: (f"{name}_place", pool) for name, pool in pools.items()}
    groups = fit.to_dict() | (posterior.to_dict() if posterior is not None else {})
    attrs = groups["/"].attrs | fit.attrs | {_VERSION: FORMAT_VERSION}
    groups["/"] = groups["/"].drop_attrs(deep=False).assign_attrs(attrs)
    groups = {name: portable(group) for name, group in groups.items()}
    groups[_OWN] = xr.Dataset(
        {"contents": ("contents_place", np.frombuffer(text, np.uint8)), **own},
        attrs={"sha256": _digest(text, pools)},
    )
    # HDF5 does not recover from a full disk, so it writes to memory.
    content = io.BytesIO()
    # With a client open, xarray would ask its scheduler for a lock on this buffer, and fail.
    with without_client():
        xr.DataTree.from_dict(groups).to_netcdf(content, engine="h5netcdf")
    seal(content)
    with replacing(path) as draft:
        draft.write_bytes(content.getvalue())


def read(path: PathLike) -> tuple[dict[str, Any], xr.DataTree | None]:
    """What `write` was given as contents and as posterior. The file is closed afterwards."""
    source = _existing(path)
    with reading(path):
        state = condition(source)
        if state in _FAULTS:
            raise DataError(f"{str(path)!r} {_FAULTS[state]}.")
        # Reading from a file object takes no lock, and leaves nothing in xarray's cache.
        with source.open("rb") as stream:
            with h5py.File(stream) as file:
                _require_known_version(path, file.attrs.get(_VERSION))
                pools = {name: file[_OWN][name][()] for name in file[_OWN] if "_place" not in name}
                text, digest = pools.pop("contents").tobytes(), file[_OWN].attrs["sha256"]
                sampled = "posterior" in file
            if state is not Condition.SEALED and _text(digest) != _digest(text, pools):
                raise DataError(f"{str(path)!r} {_FAULTS[Condition.ALTERED]}.")
            return decode(text, pools), _posterior(stream) if sampled else None


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """A context in which any failure is put down to the file."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except PermissionError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error.strerror}.") from error
    except Exception as error:
        raise DataError(
            f"{str(path)!r} is damaged, and cannot be read as a fit "
            f"({type(error).__name__}: {error})."
        ) from error


def _existing(path: PathLike) -> Path:
    source = as_path(path)
    with reading(path):
        if not source.is_file():
            reason = "it is not a file" if source.exists() else "there is no such file"
            raise DataError(f"Cannot read {str(path)!r}: {reason}.")
    return source


def _require_known_version(path: PathLike, stated: ArrayLike | None) -> None:
    if stated is None:
        raise DataError(
            f"{str(path)!r} is not a fit that mle.save wrote. If it holds only a posterior, open "
            "it with az.from_netcdf."
        )
    version = int(np.asarray(stated).item())
    if version > FORMAT_VERSION:
        raise DataError(
            f"{str(path)!r} is in format version {version}, which is newer than this release of "
            f"pm_mle reads (version {FORMAT_VERSION}). Upgrade pm-mle."
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")


def _posterior(stream: BinaryIO) -> xr.DataTree:
    with xr.open_datatree(stream, engine="h5netcdf") as tree:
        part = posterior_part(tree).load()
    return xr.DataTree.from_dict({k: group.drop_encoding() for k, group in part.to_dict().items()})


def _text(attribute: object) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute)


def _digest(text: bytes, pools: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(text)
    for _, pool in sorted(pools.items()):
        digest.update(np.ascontiguousarray(pool, pool.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
