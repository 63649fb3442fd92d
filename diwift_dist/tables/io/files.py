"""Find a table's files and open them as bytes or text. The libraries for that are imported only when they are used."""

import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from pyarrow import fs

from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.storage import Location, describe_failure

Partition = dict[str, str | None]  # the columns that a file's `key=value` folders stand for

_PIECE = 1 << 20
_OTHER_LAKES = {
    r"(^|/)metadata/[^/]*\.metadata\.json": "an Iceberg",
    r"(^|/)\.hoodie/": "a Hudi",
    "/_delta_log/": "a Delta",
}
_HIDDEN = re.compile(r"(^|/)([._]|~\$)|_\$folder\$$")
_ENDINGS = re.compile(r"(?i)(\.(parquet|csv|tsv|txt|jsonl?|xlsx|gz|bz2|xz|zst|bak)|~)+$")


class EmptyFileError(InputError):
    """A file with neither rows nor columns. In a folder, it is skipped."""


@contextmanager
def reading(location: Location | str) -> Iterator[None]:
    """Turn a library's complaint about a file into a message that names the file."""
    try:
        yield
    except DiwiftError:
        raise
    except UnicodeError as error:
        raise InputError(f"{location} is not in one text encoding ({error}); name it with --encoding") from None
    except Exception as error:  # a damaged archive surfaces as almost any type
        raise InputError(f"{location} cannot be read: {describe_failure(error)}") from error


def list_files(path: str | Location) -> list[tuple[Location, Partition]]:
    """A file, or a folder's files in order."""
    location = Location.of(path)
    with reading(path):
        kind = location.filesystem.get_file_info(location.path).type
        if kind == fs.FileType.NotFound:
            raise InputError(f"{path} does not exist")
        if kind != fs.FileType.Directory:
            if location.is_local and not Path(location.path).is_file():
                raise InputError(f"{path} is a pipe or a device; a table is read more than once, so save it to a file")
            return [(location, {})]
        names = list(location.file_sizes())
        if any(name.startswith("_delta_log/") for name in names):
            return _live_files(location)
    for pattern, lake in _OTHER_LAKES.items():
        if any(re.search(pattern, name) for name in names):
            raise InputError(
                f"{path} holds {lake} table, whose files include rows that were replaced or deleted; "
                + ("name that table's own folder" if "Delta" in lake else "export its current rows to Parquet")
            )
    stems: dict[str, str] = {}
    for name in (name for name in names if not _HIDDEN.search(name)):
        if (twin := stems.setdefault(_ENDINGS.sub("", name), name)) != name:
            raise InputError(f"{path} holds both {twin} and {name}, which may be the same rows; move or rename one")
    if not stems:
        raise InputError(f"The folder {path} has no files")
    return [(location / name, _partition(name)) for name in stems.values()]


def _partition(name: str) -> Partition:
    pairs = [unquote(part).split("=", 1) for part in name.split("/")[:-1] if "=" in part]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _live_files(folder: Location) -> list[tuple[Location, Partition]]:
    """Those of a Delta table's latest version. deltalake refuses features that a plain file would not show."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(f"{folder} is a Delta table; to read it, run: pip install 'diwift-dist[delta]'") from None
    from pyarrow.dataset import get_partition_keys

    table = DeltaTable(folder.uri)
    files = {
        part.path: get_partition_keys(part.partition_expression) for part in table.to_pyarrow_dataset().get_fragments()
    }
    if not files:
        raise InputError(f"{folder} has no rows")
    keys = table.metadata().partition_columns
    return [
        (folder / posixpath.normpath(name), {key: None if found.get(key) is None else str(found[key]) for key in keys})
        for name, found in sorted(files.items())
    ]


@contextmanager
def open_bytes(location: Location) -> Iterator[IO[bytes]]:
    """Decompressed, whatever the file is called."""
    from xopen import xopen

    raw = io.BufferedReader(location.filesystem.open_input_stream(location.path, compression=None))
    with raw, xopen(raw, "rb", threads=0) as stream:
        yield stream


def encoding_of(location: Location) -> str:
    """Judged by the first megabyte that is not ASCII, among the first 256."""
    from charset_normalizer import from_bytes

    with open_bytes(location) as stream:
        sample = next((piece for _ in range(256) if not (piece := stream.read(_PIECE)).isascii()), b"")
    if len(sample) == _PIECE:  # end on a whole character, of one byte or of two
        sample = sample[: 2 * len(sample[1::2].rstrip(bytes(range(128, 256))))]
    found = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1)
    best_first = [match.encoding for match in found]
    return "utf_8" if "utf_8" in best_first or not best_first else best_first[0]  # other text is seldom valid UTF-8


@contextmanager
def open_text(location: Location, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(location) as stream:
        yield io.TextIOWrapper(stream, "utf_8_sig" if encoding.lower() in ("utf_8", "utf-8", "utf8") else encoding)
