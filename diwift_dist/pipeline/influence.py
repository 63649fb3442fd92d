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
from diwift_dist.networks.loss import Loss
from diwift_dist.networks.runtime import one_thread
from diwift_dist.pipeline.fit import Pretrained
from diwift_dist.selection.filters.shift_screen import solve_influence
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import RowSource
from diwift_dist.training.context import TrainingContext

CellInfluence = tuple[NDArray[np.int64], NDArray[np.float32]]

_BLOCK_ROWS = 1024
_SHARDS_PER_WORKER = 4
_CURVATURE_ROWS = 32_768
"""Ranking single cells takes a closer solve than judging whole columns does."""


@dataclass(frozen=True)
class _ShardInfluence:
    loss: Loss
    pretrained: Pretrained
    h: Tensor
    source: RowSource

    def __call__(self, index: int) -> CellInfluence:
        features, rows = self.pretrained.features, self.source.shard(index)
        everything, blocks = torch.ones(features.column_count, dtype=torch.bool), []
        with one_thread():
            for start in range(0, len(rows), _BLOCK_ROWS):
                batch = features.batch(rows.take(slice(start, start + _BLOCK_ROWS)))
                blocks.append(
                    removal_influence(self.loss, self.pretrained.predictor, features, self.h, batch, everything)
                )
        return rows.ids, torch.cat(blocks).numpy()


def cell_influence(
    pretrained: Pretrained, data: Dataset, settings: Settings, executor: Executor | None = None
) -> Iterator[CellInfluence]:
    """Row ids, and for each of their cells s_i with it shown minus s_i with it hidden.

    Positive means that the cell raises the validation loss. Shards are computed a few at a time, as they are asked for.
    """
    executor = executor or SerialExecutor()
    context = TrainingContext.of(data, pretrained.features, settings)
    with one_thread():
        train = context.sample(data.train, "cell influence", _CURVATURE_ROWS)
        h = solve_influence(
            context, settings.influence, pretrained.predictor, train, context.every_column, executor
        ).vector
    job, shards = _ShardInfluence(context.loss, pretrained, h, data.train), range(data.train.shard_count)
    wave = settings.workers * _SHARDS_PER_WORKER if settings.workers > 1 else 1
    for start in shards[::wave]:
        yield from executor.map(job, shards[start : start + wave])
