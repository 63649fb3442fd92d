import json
from dataclasses import replace

import numpy as np
import pytest

from diwift_dist.executor import SerialExecutor
from diwift_dist.runs.stages import FolderStages, MemoryStages
from diwift_dist.stability.bootstraps import describe_bootstraps, run_bootstraps
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import uniform_rows
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.rows import MemorySource, Rows
from tests.stability.tables import Unreadable, twins_dataset


@pytest.fixture(scope="module")
def settings(brief_settings):
    return brief_settings.updated({"stability.bootstraps": 3})


def digests(runs):
    return [run.model.digest for run in runs]


@pytest.mark.usefixtures("short_teacher")
def test_bootstraps_differ_and_are_described_without_the_test_rows(settings):
    data = replace(twins_dataset(), test=Unreadable())
    runs = run_bootstraps(data, settings, SerialExecutor(), MemoryStages())
    facts = json.loads(json.dumps(describe_bootstraps(runs, data, 0), allow_nan=False))
    assert len(set(digests(runs))) == facts["runs"] == 3
    assert facts["rows"] == len(data.valid)
    assert facts["out_of_bag"]["auc"]["mean"] > 0.85
    assert facts["columns"][0]["column"] in ("a", "twin")


def test_out_of_bag_rows_are_not_the_ones_that_were_trained_on(settings):
    """The labels are noise and the validation rows repeat the training rows, so only memory can score."""
    x, y = np.random.default_rng(0).standard_normal((120, 40)), np.arange(120) % 2
    data = dataset_from_frames(x, y, x, y)
    changes = {"selection.objective": "none", "network.l2": 0, "pretrain.steps": 100}
    runs = run_bootstraps(data, settings.updated(changes), SerialExecutor(), MemoryStages())
    assert np.mean([run.valid["auc"] for run in runs]) > 0.75
    assert np.mean([run.out_of_bag["auc"] for run in runs]) < 0.65


@pytest.mark.usefixtures("short_teacher")
def test_more_bootstraps_reuse_the_finished_ones(settings, tmp_path):
    data, stages = twins_dataset(), FolderStages(Location.of(tmp_path))
    two = run_bootstraps(data, settings.updated({"stability.bootstraps": 2}), SerialExecutor(), stages)
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*/manifest.json")}
    three = run_bootstraps(data, settings, SerialExecutor(), stages)
    assert digests(three)[:2] == digests(two)
    assert written == {file: file.stat().st_mtime_ns for file in written}
    assert len(list(tmp_path.glob("*/manifest.json"))) == len(written) * 3 // 2


@pytest.mark.engine
def test_ray_gives_the_same_bootstraps(settings, ray_executor, tmp_path):
    data = twins_dataset()
    on_ray = run_bootstraps(data, settings, ray_executor, FolderStages(Location.of(tmp_path)))
    assert digests(on_ray) == digests(run_bootstraps(data, settings, SerialExecutor(), MemoryStages()))


def test_measuring_reads_few_shards_and_does_not_favour_a_rare_class():
    class Endless(MemorySource):
        shard_count = 10**9

    labels = (np.arange(4000) % 100 == 0).astype(np.int64)
    source = Endless(Rows(np.zeros((4000, 1), np.float32), labels, np.ones(4000, np.float32), np.arange(4000)), 2)
    rows = uniform_rows(source, 5000, seed=0)
    assert len(rows) == 5000
    assert rows.labels.mean() == pytest.approx(0.01, abs=0.004)
