"""A hash of a table's content alone, so that one that is moved or touched keeps it. Workers share the hashing."""

import hashlib
import json
from dataclasses import dataclass

from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Fingerprint
from diwift_dist.tables.ingest.stamps import Stamp, map_where_readable
from diwift_dist.tables.io.files import list_files, reading

CHUNK_BYTES = 64 << 20
_READ_BYTES = 8 << 20


@dataclass(frozen=True)
class _Chunk:
    stamp: Stamp
    start: int
    end: int
    partition: dict[str, str | None]


def fingerprint_table(path: str | Location, executor: Executor | None = None) -> Fingerprint:
    """The SHA-256 of a file of one chunk; of a larger file or a folder, that of the list of its chunks' hashes."""
    files = [(Stamp.of(location), partition) for location, partition in list_files(path)]
    size = sum(stamp.size for stamp, _ in files)
    chunks = [
        _Chunk(stamp, start, min(start + CHUNK_BYTES, stamp.size), partition)
        for stamp, partition in files
        for start in range(0, max(stamp.size, 1), CHUNK_BYTES)
    ]
    found = map_where_readable(executor if executor and size > CHUNK_BYTES else SerialExecutor(), _hash, chunks)
    hashes = [digest or _hash(chunk) for digest, chunk in zip(found, chunks, strict=True)]
    if len(chunks) == 1 and not chunks[0].partition:
        return Fingerprint(sha256=hashes[0], bytes=size)
    listing = json.dumps([[chunk.start, chunk.partition, digest] for chunk, digest in zip(chunks, hashes, strict=True)])
    return Fingerprint(sha256=hashlib.sha256(listing.encode()).hexdigest(), bytes=size)


def _hash(chunk: _Chunk) -> str:
    location, digest = chunk.stamp.location, hashlib.sha256()
    with reading(location), location.filesystem.open_input_file(location.path) as source:
        for start in range(chunk.start, chunk.end, _READ_BYTES):
            digest.update(source.read_at(min(_READ_BYTES, chunk.end - start), start))
    return digest.hexdigest()
