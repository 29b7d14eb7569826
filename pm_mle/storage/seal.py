"""Checks a file's bytes before the HDF5 library reads them, since damage can make that hang."""

import hashlib
import os
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO

_HDF5 = b"\x89HDF\r\n\x1a\n"
# HDF5 ignores what follows the end that its header states, and drops it if it edits the file.
_MARK = b"\npm_mle sha256 "
_LENGTH = len(_MARK) + 64
_BLOCK = 1 << 20


class Condition(Enum):
    """What a file's bytes show."""

    SEALED = auto()
    # Whole, but last written by another program.
    UNSEALED = auto()
    NOT_HDF5 = auto()
    CUT_SHORT = auto()
    ALTERED = auto()


def seal(content: BinaryIO) -> None:
    """Append the checksum of a finished file."""
    content.write(_checksum(content, content.seek(0, os.SEEK_END)))


def condition(path: Path) -> Condition:
    with path.open("rb") as file:
        size, header = os.fstat(file.fileno()).st_size, file.read(64)
        file.seek(max(size - _LENGTH, 0))
        if (ending := file.read()).startswith(_MARK) and len(ending) == _LENGTH:
            whole = ending == _checksum(file, size - _LENGTH)
            return Condition.SEALED if whole else Condition.ALTERED
    if not header.startswith(_HDF5):
        return Condition.CUT_SHORT if _HDF5.startswith(header) else Condition.NOT_HDF5
    if len(header) < 64:
        return Condition.CUT_SHORT
    # Where the header keeps the file's length depends on its version.
    first = {0: 40, 1: 44}.get(header[8], 28)
    stated = int.from_bytes(header[first : first + 8], "little")
    if size == stated:
        return Condition.UNSEALED
    return Condition.CUT_SHORT if size < stated + _LENGTH else Condition.ALTERED


def _checksum(file: BinaryIO, length: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for first in range(0, length, _BLOCK):
        digest.update(file.read(min(_BLOCK, length - first)))
    return _MARK + digest.hexdigest().encode()
