"""requirements-scoring.txt is all that scoring needs. `.ci/check-install` also tries it in a clean environment."""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
LISTED = [line for line in (ROOT / "requirements-scoring.txt").read_text().splitlines() if not line.startswith("#")]
PROGRAM = """
import sys
saved, out, *absent = sys.argv[1:]
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in absent else super().find_spec(name, path, target)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without

import pandas, diwift_dist
from diwift_dist.cli import app

model, rows = diwift_dist.load(f"{saved}/parameters"), pandas.read_csv(f"{saved}/rows.csv")
model.predict(rows), model.explain(rows), model.cost(rows), model.rules(), model.reasons(rows)
model.predict_one(rows.iloc[5]).reasons, model.collect(rows[[]], lambda index, columns: rows.loc[index, columns])
model.save(f"{out}/model")
app(["predict", f"{saved}/home", f"{saved}/rows.csv", "--out", f"{out}/predictions.csv"], standalone_mode=False)
app(["export", f"{out}/model", "--format", "sql", "--out", f"{out}/model.sql"], standalone_mode=False)
"""


def installed_with(lines):
    wanted = [found for found in map(Requirement, lines) if not found.marker or found.marker.evaluate({"extra": ""})]
    names = {canonicalize_name(requirement.name) for requirement in wanted}
    return names.union(*(installed_with(requires(name) or []) for name in names))


def test_each_requirement_is_one_of_the_packages_own():
    assert set(LISTED) <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


@pytest.mark.slow
def test_scoring_works_with_every_other_library_hidden(tmp_path):
    light = installed_with(LISTED) | {"diwift-dist"}
    absent = [
        name for name, owners in packages_distributions().items() if light.isdisjoint(map(canonicalize_name, owners))
    ]
    assert {"torch", "ray", "prefect", "lightgbm"} <= set(absent)
    subprocess.run(
        [sys.executable, "-c", PROGRAM, ROOT / "tests" / "released" / "saved", tmp_path, *absent], check=True
    )
    assert {file.name for file in tmp_path.iterdir()} == {"model", "predictions.csv", "model.sql"}
