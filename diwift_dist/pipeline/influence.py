"""The influence of every training cell, shard by shard."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.config import Settings
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.influence.cells import removal_influence
from diwift_dist.influence.estimate import InfluenceEstimator
from diwift_dist.networks.loss import Loss
from diwift_dist.networks.runtime import one_thread
from diwift_dist.pipeline.fit import Pretrained
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Rows, RowSource
from diwift_dist.training.context import TrainingContext

CellInfluence = tuple[NDArray[np.int64], NDArray[np.float32]]

_BLOCK_ROWS = 1024
_SHARDS_PER_WORKER = 4
_MOST_SHARDS_AT_ONCE = 128  # the driver holds their results, of up to 16 MB each
_CURVATURE_ROWS = 32_768
"""Ranking single cells takes a closer solve than judging whole columns does."""


@dataclass(frozen=True)
class _ShardInfluence:
    loss: Loss
    pretrained: Pretrained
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


def cell_influence(
    pretrained: Pretrained,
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
    executor, settings = executor or SerialExecutor(), settings.with_chain_count()
    context = TrainingContext.of(data, pretrained.features, settings)
    with one_thread():
        train = context.sample(data.train, "cell influence", _CURVATURE_ROWS)
        valid = context.valid_sample
        estimator = InfluenceEstimator(context.loss, settings.influence, executor, context.seed("influence"))
        h = estimator.solve(pretrained.predictor, train, train.inputs, valid, valid.inputs).vector
    job, shards = _ShardInfluence(context.loss, pretrained, h, data.train), range(data.train.shard_count)
    wave = min(executor.parallelism * _SHARDS_PER_WORKER, _MOST_SHARDS_AT_ONCE) if executor.parallelism > 1 else 1
    for start in shards[::wave]:
        indices = shards[start : start + wave]
        yield from executor.map(job, [index if workers_read else data.train.shard(index) for index in indices])
