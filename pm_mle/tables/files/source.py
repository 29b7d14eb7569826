"""The bytes of a data file, which may be compressed or come down a pipe."""

import gzip
import io
import re
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pm_mle.core.errors import DataError

STANDARD_INPUT = Path("-")
MAX_UNPACKED_BYTES = 1_000_000_000
_BYTES_AT_ONCE = 2**20
_UNPACK = "Unpack it first; of compressed files, only gzip is read."
_EXPORT = "Export the table as CSV or Parquet."
_RENAME = "Pass it as a file whose name ends in {}."
# How files that are not text begin, what they are, and what to do with them.
_SIGNATURES = {
    rb"PK\x03\x04": (
        "a zip archive or a workbook",
        "Unpack an archive; a workbook needs a name that ends in .xlsx or .ods.",
    ),
    rb"\x1f\x8b": ("compressed twice with gzip", "Unpack it first."),
    rb"BZh\d1AY&SY": ("compressed with bzip2", _UNPACK),
    rb"\xfd7zXZ": ("compressed with xz", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar *\0": ("an archive of files", "Unpack it first."),
    rb"\xd0\xcf\x11\xe0": ("an Office file", _RENAME.format(".xls")),
    rb"PAR1\x15": ("a Parquet file", _RENAME.format(".parquet")),
    rb"<stata_dta>|[n-s][\x01\x02]\x01\0": ("a Stata file", _RENAME.format(".dta")),
    rb"\$FL[23]@": ("an SPSS file", _RENAME.format(".sav")),
    rb"\0{12}\xc2\xea\x81\x60": ("a SAS file", _RENAME.format(".sas7bdat")),
    rb"HEADER RECORD\*{7}": ("a SAS transport file", _RENAME.format(".xpt")),
    rb"(RDX\d\n)?X\n\0\0": ("an R data file", _EXPORT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _EXPORT),
    rb"ARROW1\0": ("an Arrow or Feather file", _EXPORT),
    rb"\x89HDF|CDF[\x01\x02]": ("a NetCDF or HDF5 file", _EXPORT),
    rb"SQLite format 3\0": ("an SQLite database", _EXPORT),
    rb"%PDF-": ("a PDF document", _EXPORT),
}


@dataclass(frozen=True)
class Source:
    """A file that can be opened any number of times."""

    # As messages call it.
    name: str
    # In lower case, and without any .gz.
    ending: str
    content: Path | bytes

    def open(self) -> BinaryIO:
        content = self.content
        return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")

    def first_bytes(self) -> bytes:
        with self.open() as file:
            return file.read(512)


def source_of(path: Path) -> Source:
    ending = Path(path.name.lower().removesuffix(".gz")).suffix
    if path != STANDARD_INPUT:
        # A pipe can be read only once.
        source = Source(repr(str(path)), ending, path if path.is_file() else path.read_bytes())
    else:
        source = Source("Standard input", ending, sys.stdin.buffer.read() if sys.stdin else b"")
    return _unpacked(source) if source.first_bytes().startswith(b"\x1f\x8b") else source


def _unpacked(source: Source) -> Source:
    try:
        with source.open() as packed, gzip.open(packed) as file:
            # The size that gzip records wraps round at 4 GB, so the bytes are counted, unkept.
            while file.read(_BYTES_AT_ONCE):
                require_unpacked_size(source, file.tell())
            file.seek(0)
            return Source(source.name, source.ending, file.read())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{source.name} is a damaged gzip file: {error}.") from None


def require_unpacked_size(source: Source, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{source.name} unpacks to more than {MAX_UNPACKED_BYTES:,} bytes, which is the limit "
            "for a compressed file. Pass the table as plain CSV, or as Parquet."
        )


def refuse_other_formats(source: Source) -> None:
    """Raise if a file that is about to be read as text is known to be something else."""
    start = source.first_bytes()
    for signature, (kind, remedy) in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{source.name} is {kind}, not text. {remedy}")
