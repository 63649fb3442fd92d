"""Ingest, as a stage of a run folder."""

from dataclasses import replace

from diwift_dist.config import Settings
from diwift_dist.executor import Executor
from diwift_dist.pipeline.tracking import TrackedStages
from diwift_dist.runs.stage_store import FolderStages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.from_files import fingerprint, ingest, open_dataset, shaping_settings, watch
from diwift_dist.tables.ingest.shortlist import data_to_ingest


def ingested(settings: Settings, stages: FolderStages | TrackedStages, executor: Executor) -> Dataset:
    """The encoded shards of the settings' tables. Its facts gain "fingerprints" and "ingest_key"."""
    table = data_to_ingest(settings)
    files = watch(table)
    with files.unchanged():
        inputs, shaping = fingerprint(table, executor), shaping_settings(table)

    def produce(folder: Location) -> None:
        with files.unchanged():  # or the shards would be filed under content that they do not hold
            ingest(table, settings.seed, folder, executor)

    key = stages.files("ingest", {"data": shaping, "seed": settings.seed, "inputs": inputs}, produce, executor).key
    data = open_dataset(stages.place("ingest", key))
    return replace(data, facts={**data.facts, "fingerprints": inputs, "ingest_key": key})
