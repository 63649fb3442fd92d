import os
import shutil

import pytest

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.runs.folder import RunFolder
from diwift_dist.runs.outputs import check_output_file, check_output_folder
from diwift_dist.runs.registry import RegistryState
from diwift_dist.storage import Location

at = Location.of


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Two tables and a run trained on them by relative paths, and a registry that holds a copy of the run."""
    root = tmp_path / "project"
    (root / "parts").mkdir(parents=True)
    monkeypatch.chdir(root)
    for name in ("table.csv", "parts/0.csv"):
        (root / name).write_text(name)
    (root / "link.csv").symlink_to("table.csv")
    (root / "linked").symlink_to("parts")
    os.link("parts/0.csv", "twin.csv")
    settings = Settings().updated({"data.tables": ["table.csv"], "data.valid": "parts"}).model_dump(mode="json")
    inputs = {"tables": [{"bytes": 9, "sha256": at("table.csv").checksum()}]}
    with RunFolder.open(at("run")) as run:
        run.publish(
            lambda model: (model / "model.json").write_json({}), {}, "", {"settings": settings, "inputs": inputs}
        )
    shutil.copytree("run", "home/runs/first")
    RegistryState(run="first").write(at("home"))
    return root


@pytest.mark.parametrize(
    "out", ["table.csv", "run/../table.csv", "link.csv", "parts/new.csv", "linked/0.csv", "twin.csv"]
)
def test_an_input_is_spared_however_it_is_spelled_and_wherever_the_command_starts(project, monkeypatch, out):
    with pytest.raises(InputError, match="overwrite or join the input"):
        check_output_file(at(out), ["table.csv", "parts"])
    moved = project.rename(project.with_name("moved"))
    monkeypatch.chdir(moved / "run")
    for model in (".", "model", "../home"):
        with pytest.raises(InputError, match="input tables"):
            check_output_file(at(f"../{out}"), model=at(model))


def test_a_training_table_that_was_renamed_is_known_by_its_content(project):
    (project / "table.csv").rename("renamed.csv")
    with pytest.raises(InputError, match="input tables"):
        check_output_file(at("renamed.csv"), model=at("run"))


@pytest.mark.parametrize(
    "out", ["run/model/model.json", "run/metrics.json", "run/stages/a.parquet", "home/current.json"]
)
def test_the_files_of_a_run_or_registry_are_spared(project, out):
    with pytest.raises(InputError, match="the files of"):
        check_output_file(at(out))


@pytest.mark.parametrize("out", ["new.csv", "run/scores.csv", "home/scores/today.csv", "parts.csv", "parts/../b.csv"])
def test_any_other_file_may_be_written_again_and_again(project, out):
    for _ in range(2):
        check_output_file(at(out), ["table.csv", "parts", None], at("home"))
        at(out).write_bytes(b"the last")


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("home", "home of a schedule"),
        ("home/runs/first", "among the files"),
        ("run/model", "saved model"),
        ("run/stages/new", "among the files"),
        ("linked/run", "inside the table"),
        (".", "overwrite the input"),
    ],
)
def test_a_folder_that_would_hide_a_model_or_replace_an_input_is_refused(project, out, cause):
    (project / "compare.csv").write_text("mine")
    check_output_folder(at("run"), ["compare.csv", "parts"])
    with pytest.raises(InputError, match=cause):
        check_output_folder(at(out), ["compare.csv", "parts"])
