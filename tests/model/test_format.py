"""tests/runs/format-1/ holds models as version 0.1 saved them, and what they predicted then. Never rewrite them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.influence.table import InfluenceTable
from diwift_dist.model import Model
from diwift_dist.model.format import load_model, save_model
from diwift_dist.runs.folder import read_config
from diwift_dist.storage import Location
from tests.model import built

SAVED = Path(__file__).parents[1] / "runs" / "format-1"
KINDS = {"run": "tree", "mlp": "gated", "attention": "gated", "published": "published"}


@pytest.mark.parametrize(("name", "kind"), KINDS.items())
def test_saved_models_still_predict_what_they_did(name, kind):
    model, rows, expected = load(SAVED / name), pd.read_csv(SAVED / "rows.csv"), pd.read_csv(SAVED / f"{name}.csv")
    assert model.model_.selector.to_saved()["kind"] == kind
    assert model.predict(rows).tolist() == expected["prediction"].tolist()
    assert np.array_equal(model.select(rows), expected[rows.columns])
    np.testing.assert_allclose(model.predict_proba(rows), expected[["p_leaves", "p_stays"]], atol=1e-5)


def test_a_saved_run_folders_settings_still_open(quick_settings):
    settings = quick_settings.updated(read_config(Location.of(SAVED / "run"))["settings"])
    assert (settings.selection.price, settings.decision.alert_budget) == (0.02, 0.3)


def test_a_saved_run_folder_still_gives_its_influence(tmp_path):
    InfluenceTable(Location.of(SAVED / "run"), Location.of(tmp_path / "influence.csv")).write(SerialExecutor())
    found, expected = pd.read_csv(tmp_path / "influence.csv"), pd.read_csv(SAVED / "influence.csv")
    found = found.head(len(expected))
    assert found["row"].tolist() == expected["row"].tolist()
    # The solve is stochastic, and a later release may improve it.
    assert np.corrcoef(found.iloc[:, 1:].to_numpy().ravel(), expected.iloc[:, 1:].to_numpy().ravel())[0, 1] > 0.95


def test_saving_over_a_model_leaves_only_the_new_one(tmp_path):
    folder = Location.of(tmp_path)
    for name in KINDS:
        model = load_model(Location.of(SAVED / name))
        save_model(model, folder)
        assert load_model(folder).digest == model.digest
        assert len(list(tmp_path.iterdir())) == 2


def truncate(pattern):
    def damage(folder):
        (file,) = folder.glob(pattern)
        file.write_bytes(file.read_bytes()[:100])

    return damage


def from_the_future(folder):
    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | {"format_version": 999}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate("*.safetensors"), "checksum does not match"),
        (truncate("model.json"), "damaged or incomplete"),
        (lambda folder: (folder / "model.json").unlink(), "no finished model"),
        (from_the_future, "upgrade"),
    ],
)
def test_a_model_that_cannot_be_opened_says_why(tmp_path, damage, cause):
    folder = shutil.copytree(SAVED / "mlp", tmp_path / "model")
    damage(folder)
    with pytest.raises(InputError, match=cause):
        load(folder)


def test_a_changed_digit_is_refused_or_changes_nothing(tmp_path):
    save_model(model := built.model(depth=1), folder := Location.of(tmp_path))
    text = (tmp_path / "model.json").read_text()
    places = [match.start() for match in re.finditer(r"\d", text)]
    refused = 0
    for place in places[:3] + places[:: len(places) // 60]:
        (tmp_path / "model.json").write_text(f"{text[:place]}{(int(text[place]) + 9) % 10}{text[place + 1 :]}")
        try:
            assert load_model(folder).digest == model.digest  # such as the seventeenth digit of a number
        except InputError as error:
            refused += str(tmp_path) in str(error)
    assert refused >= 60


def test_a_part_of_an_unknown_kind_asks_for_an_upgrade():
    model = built.model()
    description = model.description()
    description["predictor"]["heads"][0]["kind"] = "oracle"
    with pytest.raises(InputError, match=r"'oracle'.*upgrade"):
        Model.restore(description, model.tensors())


def test_a_saved_model_holds_no_value_of_a_column_that_it_cannot_read(tmp_path):
    model, rows = built.estimator(built.model()), built.rows(30)
    model.save(tmp_path)
    saved = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (b"basic" in saved, b"example.com" in saved) == (True, False)
    pd.testing.assert_frame_equal(load(tmp_path).explain(rows), model.explain(rows), check_exact=True)


@pytest.mark.parametrize("place", ["run", "run/model", "home", "foreign", "foreign/model.json"])
def test_saving_is_refused_where_it_would_be_hidden_or_destroy_something(tmp_path, place):
    shutil.copytree(SAVED / "run", tmp_path / "run")
    shutil.copytree(SAVED.parents[1] / "released" / "saved" / "home", tmp_path / "home")
    (tmp_path / "foreign").mkdir()
    (tmp_path / "foreign" / "model.json").write_text('{"format": "layers-model", "weights": []}')

    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = files()
    with pytest.raises(InputError, match=r"another folder|needs a folder"):
        built.estimator(built.model()).save(tmp_path / place)
    assert files() == before


def test_saving_over_format_1_leaves_none_of_it(tmp_path):
    folder = shutil.copytree(SAVED / "mlp", tmp_path / "model")
    built.estimator(built.model()).save(folder)
    assert (len(list(folder.iterdir())), load(folder).price) == (2, "auto")


def test_parameters_that_do_not_belong_to_a_format_1_model_are_dropped_aloud(tmp_path, caplog):
    folder = shutil.copytree(SAVED / "mlp", tmp_path / "model")
    shutil.copy(SAVED / "attention" / "estimator.json", folder)
    assert load(folder).price == "auto"
    assert "estimator.json" in caplog.text
