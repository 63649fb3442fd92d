"""Encoded rows in Parquet shards, and the manifest that lists them. It is written last, so it marks a whole dataset."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from diwift_dist.errors import StorageError
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, DatasetFacts
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, VALID
from diwift_dist.tables.rows import Rows

_CACHED_SHARDS = 6  # at most 16 MB each
_COLUMNS = {
    "labels": "label",
    "weights": "weight",
    "ids": "id",
    "segments": "segment",
    "bins": "bin",
    "targets": "target",
    "groups": "group",
    "periods": "period",
    "explored": "explored",
}
FORMAT_VERSION = 2
MANIFEST = "dataset.json"


@dataclass(frozen=True)
class Shard:
    name: str
    stratum_counts: tuple[int, ...]
    size: int
    checksum: int


@dataclass(frozen=True)
class ParquetSource:
    folder: Location
    shards: tuple[Shard, ...]

    @property
    def shard_count(self) -> int:
        return len(self.shards)

    @cached_property
    def stratum_counts(self) -> NDArray[np.int64]:
        return np.sum([shard.stratum_counts for shard in self.shards], axis=0)

    def __len__(self) -> int:
        return int(self.stratum_counts.sum())

    def shard(self, index: int) -> Rows:
        return _read(self.folder, self.shards[index])

    def verify(self) -> None:
        """Quick: only the sizes. Reading a shard checks its content."""
        found = self.folder.filesystem.get_file_info([(self.folder / shard.name).path for shard in self.shards])
        for shard, info in zip(self.shards, found, strict=True):
            if info.size != shard.size:
                raise StorageError(f"The shard {self.folder / shard.name} is missing or truncated")


@lru_cache(_CACHED_SHARDS)
def _read(folder: Location, shard: Shard) -> Rows:
    try:
        content = (folder / shard.name).read_bytes()
    except OSError as error:
        raise StorageError(f"The shard {folder / shard.name} cannot be read: {error}") from None
    if zlib.crc32(content) != shard.checksum:
        raise StorageError(f"The shard {folder / shard.name} is damaged; delete its folder and run again")
    return rows_from_batch(
        pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False).combine_chunks().to_batches()[0]
    )


def write_shard(rows: Rows, folder: Location, name: str, n_strata: int) -> Shard:
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table(batch_from_rows(rows)), sink, compression="lz4", use_dictionary=False, write_statistics=False
    )
    content = sink.getvalue().to_pybytes()
    (folder / name).write_bytes(content)
    return Shard(name, tuple(np.bincount(rows.strata, minlength=n_strata).tolist()), len(content), zlib.crc32(content))


def batch_from_rows(rows: Rows) -> pa.RecordBatch:
    """A row's cells are one value of fixed width, which is as quick to read for 10,000 columns as for ten."""
    cells = np.ascontiguousarray(rows.cells, "<f4")
    packed = pa.Array.from_buffers(pa.binary(4 * cells.shape[1]), len(rows), [None, pa.py_buffer(cells.reshape(-1))])
    others = {_COLUMNS[field]: array for field, array in rows.arrays().items() if field != "cells"}
    return pa.record_batch({"cells": packed, **others})


def rows_from_batch(batch: pa.RecordBatch) -> Rows:
    packed = batch["cells"]
    width = packed.type.byte_width // 4
    cells = np.frombuffer(packed.buffers()[1] or b"", "<f4", len(batch) * width, 4 * packed.offset * width)
    # Copies, because torch warns about arrays that cannot be written to.
    stored = batch.schema.names
    others = {field: batch[name].to_numpy().copy() for field, name in _COLUMNS.items() if name in stored}
    return Rows(cells.reshape(-1, width).copy(), **others)


class Manifest(TypedDict):
    format_version: int
    encoder: Any  # `Encoder.to_json`
    shards: dict[str, list[Any]]  # by split, the fields of each `Shard`; version 1 has "class_counts"
    notices: list[str]
    segment_names: list[str]
    facts: DatasetFacts


def open_dataset(folder: Location) -> Dataset:
    try:
        manifest = (folder / MANIFEST).read_json()
    except (OSError, ValueError) as error:
        raise StorageError(f"{folder / MANIFEST} cannot be read: {error}") from None
    if manifest["format_version"] > FORMAT_VERSION:
        raise StorageError(f"{folder} was written by a newer version of diwift-dist")
    return dataset_of(folder, manifest)


def dataset_of(folder: Location, manifest: Manifest) -> Dataset:
    sources = []
    for split in SPLITS:
        counts = "class_counts" if manifest["format_version"] == 1 else "stratum_counts"
        shards = (
            Shard(shard["name"], tuple(shard[counts]), shard["size"], shard["checksum"])
            for shard in manifest["shards"][split]
        )
        sources.append(ParquetSource(folder, tuple(shards)))
        sources[-1].verify()
    key = hashlib.sha256(json.dumps([manifest["encoder"], manifest["shards"]], sort_keys=True).encode()).hexdigest()
    return Dataset(
        Encoder.from_json(manifest["encoder"]),
        sources[TRAIN],
        sources[VALID],
        sources[TEST],
        key[:32],
        tuple(manifest["notices"]),
        tuple(manifest["segment_names"]),
        manifest["facts"],
    )
