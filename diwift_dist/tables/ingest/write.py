"""A plan's files into a folder of shards. No process holds more than a few blocks of the table."""

from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import FileRows
from diwift_dist.tables.ingest.audit import audit
from diwift_dist.tables.ingest.manifest import FORMAT_VERSION, MANIFEST, Manifest, dataset_of
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.plan import Plan
from diwift_dist.tables.ingest.roles import Roles
from diwift_dist.tables.ingest.sequence import prepare
from diwift_dist.tables.ingest.shuffle import write_shards
from diwift_dist.tables.ingest.splits import TEST, VALID
from diwift_dist.tables.ingest.spool import BLOCKS_WORTH_SPREADING, spool
from diwift_dist.tables.schema.target import classes_from_text
from diwift_dist.tables.text import as_array, is_text


@dataclass(frozen=True)
class _Files:
    """A plan's files, as a `Table`."""

    plan: Plan
    parts: list[Part]
    held_out = (VALID, TEST)

    @property
    def roles(self) -> Roles:
        return self.plan.roles

    @property
    def delimiters(self) -> list[str | None]:
        return [source.file.delimiter for source in self.plan.inputs]

    def classes(self, groups: list[list[str]]) -> NDArray:
        first, target = self.plan.first, str(self.plan.data.target)
        keep_text = first.typed and is_text(as_array(self.parts[0].stored.read([target]).table[target]).type)
        return classes_from_text(groups, keep_text and target not in first.partition)

    def file_rows(self) -> list[FileRows]:
        inputs = self.plan.inputs
        rows = np.bincount([part.source for part in self.parts], [part.rows for part in self.parts], len(inputs))
        return [
            FileRows(name=source.file.location.name, first_row=int(first), rows=int(count))
            for source, first, count in zip(inputs, np.cumsum(rows) - rows, rows, strict=True)
        ]


def write_dataset(plan: Plan, seed: int, folder: Location, executor: Executor) -> None:
    """The shards and, last, the manifest."""
    scratch = folder / "scratch"
    try:
        files = _Files(plan, spool(plan, scratch / "input", executor))
        if len(files.parts) <= BLOCKS_WORTH_SPREADING:
            executor = SerialExecutor()
        prepared = prepare(files, seed, executor)
        shards = write_shards(prepared, prepared.parts, scratch, folder, executor)
    finally:
        with suppress(OSError):
            scratch.remove()
    of_files = dict.fromkeys(notice for source in plan.inputs for notice in source.file.notices)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        encoder=prepared.encode.encoder.to_json(),
        shards={split: list(map(asdict, written)) for split, written in shards.items()},
        notices=[*of_files, *prepared.notices],
        segment_names=prepared.segment_names,
        facts={**prepared.facts, "files": files.file_rows()},
    )
    manifest["notices"] += audit(dataset_of(folder, manifest), prepared.encode.splitter, executor)
    (folder / MANIFEST).write_json(manifest)
