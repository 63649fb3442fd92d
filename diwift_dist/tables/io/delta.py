"""Delta tables. deltalake reads the log, and the files that it lists are read as any Parquet files are.

deltalake's own scan keeps no order of rows, which the splits and the gates depend on.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.layout import Piece
from diwift_dist.tables.io.reader import TableFile
from diwift_dist.tables.text import quoted

LOG = "_delta_log"
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_REWRITES = ("OPTIMIZE", "DELETE", "UPDATE")  # operations whose files hold no new row
_BEFORE_THE_LOG = -1  # the place of a file whose commit has been cleaned away


@dataclass(frozen=True)
class View:
    """What the log makes of one file.

    schema: the table's. stored: for each of its columns, the name or the field id that it has in files.
    partition: the columns that have one value in this file. kept: a bit for each row, if any is deleted.
    """

    schema: pa.Schema
    stored: tuple[str | int, ...]
    partition: dict[str, pa.Scalar] = field(default_factory=dict)
    kept: bytes | None = None

    @property
    def digest(self) -> str:
        text = json.dumps([self.schema.names, self.stored, self.partition], default=str)
        return hashlib.sha256(text.encode() + (self.kept or b"")).hexdigest()

    def of(self, file: TableFile) -> TableFile:
        places: dict[str | int, int] = {name: at for at, name in enumerate(file.names)}
        if any(isinstance(key, int) for key in self.stored):
            places = {number: places[name] for number, name in _field_ids(file.location).items()}
        sources = [
            self.partition.get(column.name, places.get(key, pa.scalar(None, column.type)))
            for column, key in zip(self.schema, self.stored, strict=True)
        ]
        pieces = partial(_read_pieces, file.pieces, sources, self.kept)
        row_groups = file.row_groups if self.kept is None else ()  # spans count the stored rows
        return TableFile(file.location, self.schema.names, pieces, "row", typed=True, row_groups=row_groups)


def _field_ids(location: Location) -> dict[int, str]:
    schema = pq.read_schema(location.path, filesystem=location.filesystem)
    if not all(b"PARQUET:field_id" in (column.metadata or {}) for column in schema):
        raise InputError(f"{location} lacks the field ids by which its Delta table's column mapping finds columns")
    return {int(column.metadata[b"PARQUET:field_id"]): column.name for column in schema}


def _read_pieces(
    read: Callable[..., Iterable[Piece]],
    sources: Sequence[int | pa.Scalar],
    kept: bytes | None,
    positions: Sequence[int],
    span: range | None = None,
) -> Iterator[Piece]:
    """sources: for each column of the table, its position in the file or the value of all its rows."""
    wanted = [sources[position] for position in positions]
    stored = [source for source in wanted if isinstance(source, int)]
    live = None if kept is None else np.unpackbits(np.frombuffer(kept, np.uint8)).astype(bool)
    for table, lines in read(stored or [0], span):
        found = iter(table.columns)
        columns = [next(found) if isinstance(source, int) else pa.repeat(source, len(lines)) for source in wanted]
        table = pa.table(columns, list(map(str, positions)))
        if live is not None:
            rows = live.take(lines - 1, mode="clip")
            table, lines = table.filter(rows), lines[rows]
        yield table, lines


def live_files(folder: Location) -> list[tuple[Location, View]]:
    """Those of the table's latest version, in the order in which their rows were added."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(f"{folder} is a Delta table; to read it, install the package's `delta` extra") from None

    table = DeltaTable(folder.uri)
    if unknown := {*(table.protocol().reader_features or ())} - _READER_FEATURES:
        raise InputError(f"{folder} needs the Delta features {quoted(sorted(unknown))}; export its rows to Parquet")
    files = pa.table(table.get_add_actions())
    if not len(files):
        raise InputError(f"{folder} has no rows")
    schema = pa.schema(table.schema().to_arrow())
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    stored = tuple(_stored_as(column, mode) for column in table.schema().fields)
    kept = _kept_rows(pa.RecordBatchReader.from_stream(table.deletion_vectors()), table.table_uri)
    paths, times = files["path"].to_pylist(), files["modification_time"].to_pylist()
    commits = (folder / LOG).file_times().items()
    places = _places(folder, tuple(sorted(each for each in commits if re.fullmatch(r"\d+\.json", each[0]))))
    listed = []
    for at in sorted(range(len(paths)), key=lambda at: (places.get(paths[at], _BEFORE_THE_LOG), times[at], paths[at])):
        path = unquote(paths[at])
        location = Location.of(paths[at]) if "://" in path else folder / path  # a shallow clone's files lie elsewhere
        partition = dict(files["partition"][at].items()) if table.metadata().partition_columns else {}
        listed.append((location, View(schema, stored, partition, kept.pop(path, None))))
    if kept:
        raise InputError(f"{folder} has deleted rows in {min(kept)}, which it does not list; export it to Parquet")
    return listed


def _stored_as(column: Any, mode: str) -> str | int:
    if mode == "none":
        return column.name
    return column.metadata["delta.columnMapping.id" if mode == "id" else "delta.columnMapping.physicalName"]


def _kept_rows(vectors: pa.RecordBatchReader, root: str) -> dict[str, bytes]:
    """By the file's path in the log. A vector may end at its last deleted row, so set bits follow each."""
    kept = {}
    for batch in vectors:
        for uri, rows in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            bits = np.r_[rows.values.to_numpy(zero_copy_only=False), np.ones(8 - len(rows) % 8, bool)]
            kept[unquote(uri).removeprefix(unquote(root).rstrip("/") + "/")] = np.packbits(bits).tobytes()
    return kept


@lru_cache(maxsize=4)
def _places(folder: Location, commits: tuple[tuple[str, float], ...]) -> dict[str, int]:
    """For each file, the number of the commit that brought its newest rows. commits: their names and times."""
    places: dict[str, int] = {}
    with ThreadPoolExecutor(16) as pool:
        for number, (added, rewritten) in enumerate(pool.map(_changes, (folder / LOG / name for name, _ in commits))):
            place = max((places.get(path, _BEFORE_THE_LOG) for path in rewritten or ()), default=number)
            for path, again in added.items():
                places.setdefault(path, _BEFORE_THE_LOG if again else place)
    return places


def _changes(commit: Location) -> tuple[dict[str, bool], set[str] | None]:
    """The files that a commit adds, with whether it only replaces their entry; and those that it rewrites, if any."""
    actions = [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
    added = [action["add"] for action in actions if action.get("add")]
    removed = {action["remove"]["path"] for action in actions if action.get("remove")}
    rewrite = any((action.get("commitInfo") or {}).get("operation") in _REWRITES for action in actions)
    rewrite |= not any(file["dataChange"] for file in added)
    return {file["path"]: file["path"] in removed for file in added}, removed if rewrite else None
