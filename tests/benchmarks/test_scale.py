from dataclasses import asdict

import pandas as pd

from benchmarks.scale import ingest, runs
from benchmarks.scale.tables import Case, write_table
from diwift_dist.tables import limits


def test_a_table_is_drawn_in_pieces_that_differ_and_hold_every_level(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    write_table(Case(1000, levels=400, format="csv"), tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert table.shape == (1000, 32)
    assert not table.duplicated(["x1", "x2"]).any()
    assert table["shop"].nunique() == 400


def test_the_whole_is_the_sum_of_times_and_the_peak_of_memory():
    stages = {
        "ingest": {"seconds": 3, "driver_cpu": 0.4, "driver": 500, "largest": 600},
        "predict": {"seconds": 4, "driver_cpu": 1, "driver": 400, "largest": 900},
    }
    record = {"case": asdict(Case(285_000)), "stages": stages, "auc": 0.8, "ceiling": 0.81, "tpr": 99, "fdr": 1}
    text = runs.page_block([record | {"commit": "abc", "machine": "2 cores", "engine": "ray", "workers": 2}])
    assert "| **all** | 7 s, 500 / 900 MB |" in text
    assert "| Share in the driver | 20% |" in text


def test_ingest_is_compared_with_a_tenth_of_the_rows_and_with_one_worker():
    common = {"driver_seconds": 2, "driver": 300, "largest": 400, "machine": "2 cores"}
    times = [(100, 2, 2.5), (1000, 1, 36), (1000, 2, 20)]
    text = ingest.page_block([{"rows": rows, "workers": n, "seconds": seconds, **common} for rows, n, seconds in times])
    assert "| 1,000 | 2 | 20.0 | 8.00 | 1.80 | 10% | 300 / 400 |" in text
    assert "| 1,000 | 1 | 36.0 |  |  | 6% |" in text
