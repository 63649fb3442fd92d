"""format-1/ holds models as version 0.1 saved them, and what they predicted then. Never rewrite those files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load
from diwift_dist.errors import InputError
from diwift_dist.pipeline.influence_table import write_influence
from diwift_dist.runs.folder import read_config
from diwift_dist.runs.model_format import load_model, save_model
from diwift_dist.storage import Location

SAVED = Path(__file__).with_name("format-1")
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
    write_influence(Location.of(SAVED / "run"), Location.of(tmp_path / "influence.csv"))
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
