"""Cell influence on real Ray workers."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist.fit.fit import pretrain_network
from diwift_dist.influence.table import cell_influence
from diwift_dist.synthetic import generate
from diwift_dist.tables.rows import in_memory

pytestmark = [pytest.mark.engine, pytest.mark.slow]


@dataclass(frozen=True)
class Watched:
    """Rows in three shards, each read of which leaves the reader's process id in `notes`."""

    source: object
    notes: object
    shard_count = 3

    def __len__(self):
        return len(self.source)

    @property
    def stratum_counts(self):
        return self.source.stratum_counts

    def shard(self, index):
        (self.notes / str(os.getpid())).touch()
        return in_memory(self.source).take(slice(index, None, self.shard_count))


def test_workers_read_their_own_shards_if_they_can_and_give_the_serial_bits(ray_executor, quick_settings, tmp_path):
    data = dataset_from_table(generate("syn1", rows=600).table)
    pretrained, data = pretrain_network(data, quick_settings), replace(data, train=Watched(data.train, tmp_path))

    def influence(*executor, **options):
        shards = cell_influence(pretrained, data, quick_settings, *executor, **options)
        return np.concatenate([values for _, values in shards])

    serial = influence()
    np.testing.assert_array_equal(influence(ray_executor, workers_read=False), serial)
    assert os.listdir(tmp_path) == [str(os.getpid())]
    np.testing.assert_array_equal(influence(ray_executor), serial)
    assert len(os.listdir(tmp_path)) > 1
