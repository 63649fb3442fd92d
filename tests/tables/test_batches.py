from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from diwift_dist.tables.rows import BootstrapSource, Focused, MemorySource, Rows, batches, in_memory, sample
from tests.fit.large import Sharded


def source(rows, positives):
    labels = (np.arange(rows) < positives).astype(np.int64)
    cells = np.random.default_rng(0).normal(size=(rows, 1)).astype(np.float32)
    return MemorySource(Rows(cells, labels, np.ones(rows, np.float32), np.arange(rows)), 2)


def drawn(stream, count):
    return Rows.concatenate(list(islice(stream, count)))


def test_an_epoch_serves_every_row_once():
    assert sorted(drawn(batches(source(120, 60), 30, seed=0), 4).ids) == list(range(120))


def test_fewer_rows_than_a_batch_still_fill_it():
    assert len(next(batches(source(7, 3), 64, seed=0))) == 64


def test_parts_share_no_row():
    first, second = (set(drawn(batches(source(100, 50), 25, 0, part, 2), 4).ids) for part in (0, 1))
    assert not first & second
    assert len(first | second) == 100


DRAWS = [lambda rows: drawn(batches(rows, 500, 0), 20), lambda rows: sample(rows, 1000, 0)]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_rare_class_is_drawn_more_often_and_weighted_back(draw):
    rows = draw(source(10_000, 50))
    assert rows.labels.mean() > 0.04
    assert np.average(rows.labels, weights=rows.weights) == pytest.approx(0.005, rel=0.05)
    assert rows.weights.mean() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("draw", DRAWS)
def test_rows_in_focus_are_drawn_more_often_and_weighted_back(draw):
    plain = source(10_000, 50)
    rows = draw(Focused(plain, lambda cells: np.where(cells[:, 0] > 2, 8.0, 0.0)))
    share = (plain.rows.cells[:, 0] > 2).mean()
    assert (rows.cells[:, 0] > 2).mean() > 4 * share
    assert np.average(rows.cells[:, 0] > 2, weights=rows.weights) == pytest.approx(share, rel=0.15)
    assert np.average(rows.labels, weights=rows.weights) == pytest.approx(0.005, rel=0.1)


def test_a_bootstrap_is_stratified_and_never_serves_rows_out_of_the_bag():
    bootstrap = BootstrapSource(source(200, 3), seed=1)
    rows = bootstrap.shard(0)
    assert np.bincount(rows.labels, rows.weights).tolist() == [197, 3]
    in_bag = set(rows.ids[rows.weights > 0])
    assert len(in_bag) < 160
    assert set(drawn(batches(bootstrap, 100, 0), 10).ids) == in_bag == set(sample(bootstrap, 1000, 0).ids)


def test_a_bootstrap_draws_a_group_as_a_whole_in_every_shard_and_keeps_each_class():
    rows = source(2000, 2).shard(0)
    rows = replace(rows, groups=rows.ids // 10)
    for seed in range(10):
        bag = in_memory(BootstrapSource(Sharded(MemorySource(rows, 2), 3), seed))
        common = bag.take(bag.labels == 0)
        assert set(common.groups[common.weights > 0]).isdisjoint(common.groups[common.weights == 0])
        assert 0.25 < np.mean(common.weights == 0) < 0.5
        assert np.bincount(bag.labels, bag.weights) == pytest.approx([1998, 2], rel=1e-4)
