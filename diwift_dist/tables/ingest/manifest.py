"""The file that lists a dataset's shards. It is written last, so its presence means that they are whole."""

import hashlib
import json
from typing import Any, TypedDict

from diwift_dist.errors import StorageError
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, DatasetFacts
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.shards import ParquetSource, Shard
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, VALID

FORMAT_VERSION = 2
MANIFEST = "dataset.json"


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
