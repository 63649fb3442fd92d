"""Find a table's files and open them as bytes or text."""

import hashlib
import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import charset_normalizer
import pyarrow as pa
from pyarrow import fs

from diwift_dist.errors import InputError
from diwift_dist.storage import Location, describe_failure

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh91": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_PIECE = 1 << 20
_PIECES_TO_JUDGE_ENCODING = 256


@contextmanager
def reading(location: Location | str) -> Iterator[None]:
    """Turn a library's complaint about a file into a message that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(f"{location} is not in one text encoding ({error}); name it with --encoding") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{location} cannot be read: {describe_failure(error)}") from None


def list_files(path: str | Location) -> list[tuple[Location, dict[str, str | None]]]:
    """A file, or a folder's files in order, each with the columns that its `key=value` folders stand for."""
    location = Location.of(path)
    with reading(path):
        kind = location.filesystem.get_file_info(location.path).type
        if kind == fs.FileType.NotFound:
            raise InputError(f"{path} does not exist")
        if kind != fs.FileType.Directory:
            if location.is_local and not Path(location.path).is_file():
                raise InputError(f"{path} is a pipe or a device; a table is read more than once, so save it to a file")
            return [(location, {})]
        entries = location.filesystem.get_file_info(fs.FileSelector(location.path, recursive=True))
    files: list[tuple[Location, dict[str, str | None]]] = []
    for name in sorted(posixpath.relpath(entry.path, location.path) for entry in entries if entry.is_file):
        if not any(part.startswith((".", "_", "~$")) for part in name.split("/")):
            pairs = [unquote(part).split("=", 1) for part in name.split("/")[:-1] if "=" in part]
            partition = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
            files.append((location / name, partition))
    if not files:
        raise InputError(f"The folder {path} has no files")
    return files


def size_of(location: Location) -> int:
    return location.filesystem.get_file_info(location.path).size


def open_bytes(location: Location) -> io.BufferedReader:
    """Decompressed, whatever the file is called."""
    with location.filesystem.open_input_stream(location.path, compression=None) as stream:
        start = stream.read(8)
    compression = next((name for magic, name in _COMPRESSIONS.items() if start.startswith(magic)), None)
    return io.BufferedReader(location.filesystem.open_input_stream(location.path, compression=compression), _PIECE)


def encoding_of(location: Location) -> str:
    with open_bytes(location) as stream:
        pieces = islice(iter(lambda: stream.read(_PIECE), b""), _PIECES_TO_JUDGE_ENCODING)
        sample = next((piece for piece in pieces if not piece.isascii()), b"")
        while sample[-1:] >= b"\x80" and (more := stream.read(4)):  # do not cut a character in two
            sample += more
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    possible = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in _ENCODINGS if name in possible), "utf_8")


def open_text(location: Location, encoding: str) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(open_bytes(location), "utf_8_sig" if encoding == "utf_8" else encoding)
    except LookupError:
        raise InputError(f"There is no text encoding called {encoding!r}") from None


def fingerprint_table(path: str | Location) -> dict[str, Any]:
    """Of the content alone, so a table that is moved or touched keeps its fingerprint."""
    digest, size = hashlib.sha256(), 0
    for location, partition in list_files(path):
        with reading(location), location.filesystem.open_input_stream(location.path, compression=None) as stream:
            digest.update(f"{size} {partition}".encode() if size or partition else b"")
            while piece := stream.read(_PIECE):
                digest.update(piece)
                size += len(piece)
    return {"sha256": digest.hexdigest(), "bytes": size}
