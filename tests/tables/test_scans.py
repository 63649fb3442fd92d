"""Parts of a source, and the label rates that are added up over them."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist.executor import SerialExecutor
from diwift_dist.network.label_rates import TableTotals, level_statistics
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import MemorySource, Rows
from diwift_dist.tables.scans import divide, scan_parts
from tests.fit.large import Sharded


def source_of(labels, shards):
    rows = Rows(
        np.zeros((len(labels), 1), np.float32), labels, np.ones(len(labels), np.float32), np.arange(len(labels))
    )
    return Sharded(MemorySource(rows, 2), shards)


@pytest.mark.parametrize(("shards", "count"), [(1, 1), (1, 3), (5, 2), (6, 3), (13, 3)])
def test_parts_hold_every_row_once(shards, count):
    parts = [part.rows() for part in divide(source_of(np.arange(3000) // 1000 % 2, shards), 3000, count, seed=1)]
    rows = Rows.concatenate(parts)
    assert sorted(rows.ids) == list(range(3000))
    assert (rows.weights == 1).all()
    for part in parts:  # even, and fair samples of rows that came sorted by label
        assert len(part) == pytest.approx(3000 / count, rel=0.2)
        assert part.labels.mean() == pytest.approx(1 / 3, abs=0.06)


@pytest.mark.parametrize("shards", [1, 20])
def test_a_sample_keeps_every_row_of_a_rare_class_and_weighs_it_truly(shards):
    labels = (np.random.default_rng(0).random(40_000) < 0.002).astype(np.int64)
    rows = Rows.concatenate([part.rows() for part in divide(source_of(labels, shards), 2000, 2, seed=0)])
    assert set(np.flatnonzero(labels)) <= set(rows.ids)
    assert len(rows) == pytest.approx(2000, rel=0.1)
    assert rows.weights.mean() == pytest.approx(1, rel=0.01)
    assert np.average(rows.labels, weights=rows.weights) == pytest.approx(labels.mean(), rel=0.1)


def test_a_small_sample_of_even_classes_opens_few_shards():
    (part,) = divide(source_of(np.arange(40_000) // 20 % 2, 20), 3000, 1, seed=0)
    assert len(part.shards) == 2
    assert len(part.rows()) == pytest.approx(3000, rel=0.1)


@pytest.mark.parametrize(("shards", "scanned"), [(30, 30), (31, 31), (32, 32), (40, 23)])
def test_a_scan_reads_each_shard_once(shards, scanned):
    source = source_of(np.arange(100 * shards) // shards % 2, shards)
    opened = [at for own in scan_parts(lambda part: part.shards, source, SerialExecutor(), 100 * scanned) for at in own]
    assert len(opened) == len(set(opened)) == scanned


def test_a_sample_shows_how_alike_a_groups_rows_are_in_the_whole_table():
    rng, groups = np.random.default_rng(0), np.arange(20_000) // 20
    shops = rng.integers(0, 40, 1000)
    labels = (rng.normal(size=40)[shops] / 3 > rng.logistic(size=1000))[groups]
    data = dataset_from_frames(pd.DataFrame({"shop": [f"s{code}" for code in shops[groups]]}), labels, groups=groups)
    rows, task = data.train.shard(0), data.encoder.task
    totals, few = TableTotals.of(data.encoder, data.train, SerialExecutor()), rng.random(len(rows)) < 0.15
    found, whole = (level_statistics(task, one, 0, 41, False, totals)[0].std() for one in (rows.take(few), rows))
    assert found == pytest.approx(whole, rel=0.2)


@pytest.mark.parametrize("classes", [2, 3])
def test_label_rates_from_parts_are_those_of_all_the_rows(classes):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, 1500)
    labels = np.where(rng.random(1500) < 0.5, codes % classes, rng.integers(0, classes, 1500))
    data = dataset_from_frames(pd.DataFrame({"shop": [f"s{code}" for code in codes]}), labels)
    rows, task = data.train.shard(0), data.encoder.task
    totals = TableTotals.of(data.encoder, Sharded(data.train, 9), SerialExecutor())
    found = level_statistics(task, rows.take(slice(100)), 0, 41, True, totals)
    np.testing.assert_allclose(found, level_statistics(task, rows, 0, 41, True), atol=1e-9)
