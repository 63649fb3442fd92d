"""A finished run's cell influence, as a table in the order of the input's rows."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from diwift_dist.config import Settings
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.pipeline.fit import Pretrained
from diwift_dist.pipeline.influence import CellInfluence, cell_influence
from diwift_dist.runs.folder import STAGES, read_config
from diwift_dist.runs.outputs import check_output_file
from diwift_dist.runs.registry import resolve_run
from diwift_dist.runs.stage_store import FolderStages
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.from_files import open_dataset
from diwift_dist.tables.io.writer import check_output, table_writer

log = logging.getLogger(__name__)

_BLOCK_CELLS = 4_000_000


class InfluenceTable:
    """A row for each training row: its position in the input, from 0, then each column's influence.

    Making one refuses a bad output or an incomplete run folder, so that no engine need start for them.
    """

    def __init__(self, run: Location, out: Location) -> None:
        check_output(out)
        check_output_file(out, model=run)
        run = resolve_run(run)
        config, stages = read_config(run), FolderStages(run / STAGES)
        self.out, keys = out, config["stages"]
        self.settings = Settings().updated(config.get("tuned_settings", config["settings"]))
        stages.require("ingest", keys["ingest"])
        self._pretrained = Pretrained.from_tensors(stages.require("evaluate", keys["evaluate"]).tensors)
        self._shards = stages.place("ingest", keys["ingest"])

    def write(self, executor: Executor) -> int:
        """Returns the number of rows, which are the same on any executor."""
        data = open_dataset(self._shards)
        names, position = data.encoder.names, "row"
        while position in names:
            position += "_"
        workers_read = executor.sees(self._shards)
        if not workers_read:
            log.info("Not every node can see the run folder, so the driver reads the shards and sends them")
        shards = cell_influence(self._pretrained, data, self.settings, executor, workers_read=workers_read)
        with storage_errors(f"write {self.out}"), table_writer(self.out) as writer:
            for ids, values in in_row_order(shards, _BLOCK_CELLS // len(names)):
                block = pd.DataFrame(values, columns=names)
                block.insert(0, position, ids)
                writer.write(block)
        return len(data.train)


def write_influence(run: Location, out: Location) -> int:
    """An `InfluenceTable`, written by this process."""
    return InfluenceTable(run, out).write(SerialExecutor())


def in_row_order(shards: Iterable[CellInfluence], block_rows: int) -> Iterator[CellInfluence]:
    """Shards are shuffled, so each is sorted into a scratch file, and those are merged a block of ids at a time."""
    with tempfile.TemporaryDirectory(prefix="diwift-influence-") as scratch:
        files, end = [], 0
        for number, (ids, values) in enumerate(shards):
            order = np.argsort(ids)
            files.append((Path(scratch, f"ids-{number}.npy"), Path(scratch, f"values-{number}.npy")))
            np.save(files[-1][0], ids[order])
            np.save(files[-1][1], values[order])
            end = max(end, int(ids.max(initial=-1)) + 1)
        for start in range(0, end, block_rows):
            parts = [_slice(*pair, start, start + block_rows) for pair in files]
            ids, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
            order = np.argsort(ids)
            yield ids[order], values[order]


def _slice(ids_file: Path, values_file: Path, start: int, stop: int) -> CellInfluence:
    ids, values = np.load(ids_file, mmap_mode="r"), np.load(values_file, mmap_mode="r")
    span = slice(*np.searchsorted(ids, [start, stop]))
    return np.array(ids[span]), np.array(values[span])
