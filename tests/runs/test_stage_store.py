import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from diwift_dist.runs.stages import Artifact, FolderStages
from diwift_dist.storage import Location


class Counted:
    def __init__(self):
        self.calls = 0

    def __call__(self):
        self.calls += 1
        weights = torch.arange(6.0).reshape(2, 3)
        return Artifact({"weights": weights, "view": weights.T}, {"loss": 0.25, "sizes": (2, 3)})


@pytest.fixture
def stages(tmp_path):
    return FolderStages(Location.of(tmp_path))


def test_a_kept_stage_is_exactly_the_fresh_one(stages):
    compute = Counted()
    fresh = stages.run("pretrain", {"seed": 0}, compute)
    kept = pickle.loads(pickle.dumps(stages)).run("pretrain", {"seed": 0}, compute)
    assert compute.calls == 1
    assert (kept.facts, kept.key, kept.seconds) == (fresh.facts, fresh.key, fresh.seconds)
    assert torch.equal(kept.tensors["view"], torch.arange(6.0).reshape(2, 3).T)


def test_another_releases_stage_can_be_read_but_is_not_resumed(stages, monkeypatch):
    compute = Counted()
    key = stages.run("pretrain", {}, compute).key
    monkeypatch.setattr("diwift_dist.runs.stages._code_version", lambda: ["1", "99.0"])
    assert stages.require("pretrain", key).facts["loss"] == 0.25
    stages.run("pretrain", {}, compute)
    assert compute.calls == 2


def test_other_inputs_are_another_stage(stages):
    compute = Counted()
    assert stages.run("pretrain", {"seed": 0}, compute).key != stages.run("pretrain", {"seed": 1}, compute).key
    assert compute.calls == 2


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.safetensors", lambda file: file.write_bytes(file.read_bytes()[:-4])),
        ("*.safetensors", lambda file: file.write_bytes(file.read_bytes()[:-1] + b"\x01")),
        ("*.safetensors", lambda file: file.unlink()),
        ("manifest.json", lambda file: file.write_bytes(file.read_bytes()[:30])),
        ("manifest.json", lambda file: file.write_text(file.read_text().replace("0.25", "0.75"))),
        ("manifest.json", lambda file: file.write_text("[]")),
        ("manifest.json", lambda file: file.unlink()),
    ],
)
def test_a_damaged_stage_is_rebuilt_once(stages, tmp_path, pattern, damage):
    compute = Counted()
    stages.run("pretrain", {}, compute)
    damage(next(tmp_path.rglob(pattern)))
    for _ in range(2):
        artifact = stages.run("pretrain", {}, compute)
    assert (compute.calls, artifact.facts["loss"], artifact.tensors["weights"].sum()) == (2, 0.25, 15)


def test_an_interrupted_stage_of_files_starts_from_an_empty_folder(stages):
    def interrupted(folder):
        (folder / "train/7.parquet").write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stages.files("ingest", {}, interrupted)
    key = stages.files("ingest", {}, lambda folder: (folder / "train/0.parquet").write_bytes(b"whole")).key
    assert list((stages.place("ingest", key) / "train").file_sizes()) == ["0.parquet"]


def test_writers_of_one_key_do_not_collide(stages):
    def compute():
        return Artifact({"noise": torch.rand(1000)})

    with ThreadPoolExecutor(4) as pool:
        keys = set(pool.map(lambda _: stages.run("pretrain", {}, compute).key, range(8)))
    assert stages.load("pretrain", *keys).tensors["noise"].shape == (1000,)
