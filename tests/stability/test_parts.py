import numpy as np

from diwift_dist.stability.summary import PartSource
from diwift_dist.tables.rows import MemorySource, Rows


def test_parts_are_disjoint_stratified_and_complete():
    labels = (np.arange(101) < 6).astype(np.int64)
    source = MemorySource(Rows(np.zeros((101, 1), np.float32), labels, np.ones(101, np.float32), np.arange(101)), 2)
    parts = [PartSource(source, part, 3, seed=0) for part in range(3)]
    assert sorted(np.concatenate([part.shard(0).ids for part in parts])) == list(range(101))
    assert [part.stratum_counts[1] for part in parts] == [2, 2, 2]
    assert [len(part) for part in parts] == [34, 34, 33]
