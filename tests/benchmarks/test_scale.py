import numpy as np
import pandas as pd
import pytest

from benchmarks.scale import accuracy, ingest, runs, worlds


@pytest.mark.parametrize("world", ["segments", "levels"])
def test_blocks_differ_and_their_labels_follow_their_chances(world):
    first, second = (worlds.generate_block(world, 0, "train", block, 4000) for block in range(2))
    assert first.table.shape == (4000, worlds.COLUMNS)
    assert not first.table["x20"].equals(second.table["x20"])
    assert accuracy.points(first.chances, first.labels) == pytest.approx(accuracy.points(*[first.chances] * 2), abs=3)


def test_the_peer_sees_no_training_label_in_its_own_rate():
    table = pd.DataFrame({"shop": pd.Categorical(np.arange(80))})
    rows = worlds.Generated(table, np.arange(80) % 2, np.full(80, 0.5))
    train, valid, _ = accuracy.with_label_rates(accuracy.Splits(rows, rows, rows))
    assert (train == 0.5).all()
    np.testing.assert_allclose(valid[:2, 0], [5 / 11, 6 / 11])


def test_a_run_is_summed_over_its_stages_and_only_the_workers_time_divides():
    stages = {
        "select": {"seconds": 20, "driver_cpu": 20, "workers_cpu": 0, "driver": 500, "largest": 600},
        "boost": {"seconds": 80, "driver_cpu": 0, "workers_cpu": 160, "driver": 400, "largest": 900},
    }
    record = {"table": "rules", "rows": 10**7, "workers": 2, "stages": stages, "points": 30, "cells": 0.4}
    record |= {"boosting": [{"rows": 8 * 10**6, "parts": 4}], "quiet": True, "machine": "2 cores"}
    text = runs.page_block([record])
    assert "| **All** | 20 + 160 |\n| Share in the driver | 20% |\n| Wall seconds | 100 |" in text
    assert "| 500; 900 |" in text
    assert [runs.estimated_seconds(record, 10**7, workers) for workers in (2, 8, 64)] == [100, 40, 40]


def test_ingest_is_compared_with_a_tenth_of_the_rows_and_with_one_worker():
    common = {"driver_seconds": 2, "driver": 300, "largest": 400, "machine": "2 cores"}
    times = [(100, 2, 2.5), (1000, 1, 36), (1000, 2, 20)]
    text = ingest.page_block([{"rows": rows, "workers": n, "seconds": seconds, **common} for rows, n, seconds in times])
    assert "| 1,000 | 2 | 20.0 | 8.00 | 1.80 | 10% | 300 / 400 |" in text
    assert "| 1,000 | 1 | 36.0 |  |  | 6% |" in text
