import json
import subprocess
import sys

import pytest

from diwift_dist.errors import FolderBusyError, InputError
from diwift_dist.runs.folder import RunFolder, check_writable
from diwift_dist.runs.stages import Artifact
from diwift_dist.storage import Location


def publish(out, name, stage=None):
    def save_model(folder):
        (folder / f"weights-{name}.safetensors").write_bytes(name.encode())
        (folder / "model.json").write_json({"name": name})

    with RunFolder.open(Location.of(out)) as folder:
        if stage:
            folder.stages.run(stage, {}, Artifact)
        folder.publish(save_model, {"name": name}, json.dumps({"name": name}), {"name": name})


def names_in(out):
    files = [out / name for name in ("model/model.json", "metrics.json", "report.html", "config.json")]
    return [json.loads(file.read_text())["name"] for file in files if file.exists()]


def test_a_publication_cut_at_any_write_leaves_one_whole_model_and_nothing_that_describes_another(
    tmp_path, monkeypatch
):
    writes_left = None

    def cut(method):
        def counted(*arguments):
            nonlocal writes_left
            if writes_left is not None and (writes_left := writes_left - 1) < 0:
                raise KeyboardInterrupt
            return method(*arguments)

        return counted

    for method in ("write_bytes", "move_to", "remove"):
        monkeypatch.setattr(Location, method, cut(getattr(Location, method)))
    survivors = []
    for allowed in range(20):
        out, writes_left = tmp_path / str(allowed), None
        publish(out, "old")
        writes_left = allowed
        try:
            publish(out, "new")
        except KeyboardInterrupt:
            (name,) = set(names_in(out))
            assert (out / "model/model.json").exists()
            assert (out / f"model/weights-{name}.safetensors").read_text() == name
            survivors.append(name)
        writes_left = None
        publish(out, "new")
        assert names_in(out) == ["new"] * 4
        assert len(list((out / "model").iterdir())) == 2
    assert set(survivors) == {"old", "new"}
    assert len(survivors) < 20  # so every write was a cutting point


def test_stages_unused_for_two_runs_go_and_a_users_files_stay(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, "first", stage="a")
    for folder in ("stages", "model"):
        (tmp_path / folder / "notes.txt").write_text("mine")
    for stage in ("b", "a", "c"):
        publish(tmp_path, stage, stage=stage)
    assert sorted(entry.name.split("-")[0] for entry in (tmp_path / "stages").iterdir()) == ["a", "c", "notes.txt"]
    assert len(list(tmp_path.rglob("notes.txt"))) == 3


@pytest.mark.parametrize("name", ["config.json", "metrics.json", "report.html", "model", "stages"])
def test_a_folder_with_someone_elses_file_of_our_name_is_refused_untouched(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        publish(tmp_path, "new")
    assert [entry.name for entry in tmp_path.iterdir()] == [name]


def test_a_folder_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format": "diwift-run", "format_version": 99}')
    with pytest.raises(InputError, match="newer"):
        check_writable(Location.of(tmp_path))


@pytest.mark.slow
def test_a_live_run_keeps_out_a_second_and_a_killed_one_does_not(tmp_path):
    holder = (
        "import sys; from diwift_dist.runs.folder import RunFolder, Location\n"
        "with RunFolder.open(Location.of(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", holder, tmp_path], stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        with pytest.raises(FolderBusyError, match="Another run"):
            publish(tmp_path, "second")
        process.kill()
    publish(tmp_path, "third")
    assert names_in(tmp_path) == ["third"] * 4
