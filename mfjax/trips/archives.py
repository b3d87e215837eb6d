"""The files of trips behind a path: itself, or those inside a zip."""

import bz2
import contextlib
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import IO, Any

PARQUET = (".parquet", ".parq", ".pq")
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_CLUTTER = (".", "readme", "licence", "license")
"""How the names begin of what macOS adds to a zip, and of its notes."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@contextlib.contextmanager
def blaming(name: object) -> Iterator[None]:
    """Whatever goes wrong in reading becomes a `ValueError` that starts with the file's `name`."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{name}: cannot be unpacked, so it may be cut short or damaged: {error}") from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error


def unpacked(path: PurePath, file: IO[bytes]) -> Iterator[tuple[PurePath, IO[bytes]]]:
    """The path and the contents of each file in `file`, which is at `path`."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        with _UNPACKERS.get(suffix, contextlib.nullcontext)(file) as contents:
            yield path, contents
        return
    with blaming(path):
        archive = zipfile.ZipFile(file)
    with archive:
        for name in sorted(archive.namelist()):
            if name.endswith("/") or PurePath(name).name.lower().startswith(_CLUTTER):
                continue
            with blaming(path / name):
                member = archive.open(name)
            with member:
                yield from unpacked(path / name, member)
