"""The influence of every training cell: shard by shard, at its largest, and as a table in the input's order."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.evaluation.schema import Influential
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.fit.fit import TrainedSurrogate
from diwift_dist.influence.cells import removal_influence
from diwift_dist.influence.solvers import InfluenceEstimator
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.runtime import one_thread
from diwift_dist.runs.folder import STAGES, read_config
from diwift_dist.runs.outputs import check_output_file
from diwift_dist.runs.registry import resolve_run
from diwift_dist.runs.stages import FolderStages
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.dataset import Dataset, per_exposure
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.from_files import open_dataset
from diwift_dist.tables.io.files import check_output, table_writer
from diwift_dist.tables.rows import Rows, RowSource
from diwift_dist.tasks import Loss, Task

log = logging.getLogger(__name__)

CellInfluence = tuple[NDArray[np.int64], NDArray[np.float32]]

ENOUGH_CELLS = 1_000_000
_BLOCK_ROWS = 1024
_SHARDS_PER_WORKER = 4
_MOST_SHARDS_AT_ONCE = 128  # the driver holds their results, of up to 16 MB each
_CURVATURE_ROWS = 32_768
"""Ranking single cells takes a closer solve than judging whole columns does."""
_BLOCK_CELLS = 4_000_000


def most_influential(encoder: Encoder, shards: Iterable[tuple[Rows, NDArray[np.float32]]]) -> Influential:
    """Reads shards only until it has enough cells. Positive influence raises the validation loss."""
    width, rows_seen = len(encoder.names), 0
    total, magnitude = np.zeros(width), np.zeros(width)
    for rows, influence in shards:
        total += influence.sum(axis=0, dtype=np.float64)
        magnitude += np.abs(influence).sum(axis=0, dtype=np.float64)
        rows_seen += len(rows)
        if rows_seen * width >= ENOUGH_CELLS:
            break
    return {
        "rows": rows_seen,
        "columns": [
            {"column": encoder.names[at], "mean": total[at] / rows_seen, "magnitude": magnitude[at] / rows_seen}
            for at in np.argsort(-magnitude, kind="stable")
        ],
    }


@dataclass(frozen=True)
class _ShardInfluence:
    loss: Loss
    pretrained: TrainedSurrogate
    h: Tensor
    source: RowSource

    def __call__(self, shard: int | Rows) -> CellInfluence:
        """`shard` is an index, for the worker to read, or rows that the driver has read for it."""
        features, rows = self.pretrained.features, self.source.shard(shard) if isinstance(shard, int) else shard
        everything, blocks = torch.ones(features.column_count, dtype=torch.bool), []
        with one_thread():
            for start in range(0, len(rows), _BLOCK_ROWS):
                batch = features.batch(rows.take(slice(start, start + _BLOCK_ROWS)))
                blocks.append(
                    removal_influence(self.loss, self.pretrained.predictor, features, self.h, batch, everything)
                )
        return rows.ids, torch.cat(blocks).numpy()


def require_curvature(task: Task) -> None:
    if not task.loss.curved:
        raise InputError(
            "Influence is worked out from the curvature of the loss, and the quantile loss has none; "
            "fit with another loss to measure it"
        )


def cell_influence(
    pretrained: TrainedSurrogate,
    data: Dataset,
    settings: Settings,
    executor: Executor | None = None,
    *,
    workers_read: bool = True,
) -> Iterator[CellInfluence]:
    """Row ids, and for each of their cells s_i with it shown minus s_i with it hidden.

    Positive means that the cell raises the validation loss. Shards are computed a few at a time, as they are asked for.
    Each worker reads its own shard, unless `workers_read` is false because only the driver can see them.
    """
    require_curvature(data.encoder.task)
    executor, (data, settings) = executor or SerialExecutor(), per_exposure(data, settings.with_chain_count())
    context = TrainingContext.of(data, pretrained.features, settings)
    with one_thread():
        train = context.sample(data.train, "cell influence", _CURVATURE_ROWS)
        valid = context.valid_sample
        estimator = InfluenceEstimator(context.loss, settings.influence, executor, context.seed("influence"))
        h = estimator.solve(pretrained.predictor, train, train.inputs, valid, valid.inputs).vector
    job, shards = _ShardInfluence(context.loss, pretrained, h, data.train), range(data.train.shard_count)
    wave = min(executor.parallelism * _SHARDS_PER_WORKER, _MOST_SHARDS_AT_ONCE) if executor.parallelism > 1 else 1
    for start, stop in pairwise(
        [0, *shards[1::wave], len(shards)]
    ):  # the first alone, which is all that a report reads
        indices = shards[start:stop]
        yield from executor.map(job, [index if workers_read else data.train.shard(index) for index in indices])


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
        self._pretrained = TrainedSurrogate.from_tensors(stages.require("evaluate", keys["evaluate"]).tensors)
        self._shards = stages.place("ingest", keys["ingest"])
        require_curvature(open_dataset(self._shards).encoder.task)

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
