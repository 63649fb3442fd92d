"""Ingest, as a stage of a run folder."""

from dataclasses import replace

from diwift_dist.config import Settings
from diwift_dist.executor import Executor
from diwift_dist.pipeline.tracking import TrackedStages
from diwift_dist.runs.stage_store import FolderStages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.from_files import fingerprint, ingest, open_dataset, shaping_settings, watch


def ingested(settings: Settings, stages: FolderStages | TrackedStages, executor: Executor) -> Dataset:
    """The encoded shards of the settings' tables. Its facts gain "fingerprints" and "ingest_key"."""
    files = watch(settings.data)
    with files.unchanged():
        inputs, shaping = fingerprint(settings.data, executor), shaping_settings(settings.data)

    def produce(folder: Location) -> None:
        with files.unchanged():  # or the shards would be filed under content that they do not hold
            ingest(settings.data, settings.seed, folder, executor)

    key = stages.files("ingest", {"data": shaping, "seed": settings.seed, "inputs": inputs}, produce).key
    data = open_dataset(stages.place("ingest", key))
    return replace(data, facts={**data.facts, "fingerprints": inputs, "ingest_key": key})
