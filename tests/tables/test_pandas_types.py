"""A pandas column means the same as objects, and after a round trip through CSV or Parquet."""

import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.io.files import open_table
from diwift_dist.tables.kinds import CategoryColumn
from diwift_dist.tables.schema.target import label_codes
from diwift_dist.tables.text import as_array

STEPS = pd.Series(np.random.default_rng(0).permutation(48) % 4)
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(2500 * STEPS + 7, "h")
WAITS = pd.to_timedelta(20 * STEPS - 25, "h")
COLUMNS = {
    "cut": pd.cut(10 * STEPS, [-5, 5, 15, 40]),
    "cut at infinity": pd.cut(STEPS, [-np.inf, 0.5, 2, np.inf], right=False),
    "cut times": pd.cut(TIMES, 3),
    "intervals": pd.cut(10 * STEPS, [-5, 5, 15, 40]).astype("interval[int64, right]"),
    **{f"periods of {unit}": TIMES.dt.to_period(unit) for unit in ("h", "D", "W", "M", "Q")},
    "categories of numbers": STEPS.astype("category"),
    "categories of days": TIMES.dt.normalize().astype("category"),
    "categories of periods": TIMES.dt.to_period("M").astype("category"),
    "nullable": STEPS.astype("UInt8"),
    "truth": (STEPS > 1).astype("boolean"),
    "Arrow's truth": (STEPS > 1).astype("bool[pyarrow]"),
    "decimals": STEPS.map(Decimal).astype(pd.ArrowDtype(pa.decimal128(8, 2))),
    "durations": WAITS,
    "whole days": pd.to_timedelta(STEPS, "D"),
    "zoned times": TIMES.dt.tz_localize("Europe/Paris"),
    "dates": TIMES.dt.date,
}


def round_trips(frame, folder):
    def as_a_command_reads(path):
        return next(open_table(path, DataSettings())[0].blocks({"c": 0, "other": 1})).table

    frame.to_csv(folder / "t.csv", index=False)
    found = [frame, frame.astype({"c": object}), pd.read_csv(folder / "t.csv"), as_a_command_reads(folder / "t.csv")]
    try:
        frame.to_parquet(folder / "t.parquet")
    except pa.ArrowException:  # pandas cannot save categories of intervals or periods
        return found
    return [*found, pd.read_parquet(folder / "t.parquet"), as_a_command_reads(folder / "t.parquet")]


@pytest.mark.parametrize("name", COLUMNS)
def test_a_feature_and_a_target_mean_the_same_however_they_arrive(name, tmp_path):
    whole = pd.DataFrame({"c": COLUMNS[name], "other": np.sin(np.arange(48))})
    feature = dataset_from_frames(whole, np.arange(48) % 2).encoder
    target = dataset_from_frames(whole[["other"]], whole["c"]).encoder
    saved = Encoder.from_json(json.loads(json.dumps(target.to_json())))
    assert feature.names[0] == "c"
    for frame in (whole, whole.assign(c=whole["c"].where(whole.index > 2))):
        cells, labels = feature.encode(frame).cells[:, 0], label_codes(as_array(frame["c"]), target.classes)
        assert len(set(cells[3:])) == len(set(labels[3:])) == whole["c"].nunique()
        for rows in round_trips(frame, tmp_path):
            np.testing.assert_array_equal(feature.encode(rows).cells[:, 0], cells)
            for classes in (target.classes, saved.classes):
                np.testing.assert_array_equal(label_codes(as_array(rows["c"]), classes), labels)


@pytest.mark.parametrize("values", [10 * STEPS, STEPS / 7, TIMES, WAITS])
def test_the_bins_of_an_older_model_are_still_its_levels(values):
    bins = pd.cut(values, 3)
    levels = tuple(map(str, pa.array(bins).dictionary.storage.to_pylist()))
    assert levels[0].startswith("{'left': ")
    cells, _ = CategoryColumn("c", "category", levels).encode(as_array(bins))
    np.testing.assert_array_equal(cells, bins.cat.codes + 1)


@pytest.mark.slow
def test_periods_and_intervals_are_known_to_a_process_that_has_made_none(tmp_path):
    pd.DataFrame({"a": COLUMNS["periods of M"], "b": COLUMNS["intervals"]}).to_parquet(tmp_path / "t.parquet")
    command = [sys.executable, "-m", "diwift_dist", "inspect", tmp_path / "t.parquet"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "2024-01-01" in shown
    assert "(15, 40]" in shown
