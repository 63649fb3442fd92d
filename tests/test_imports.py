"""Imports point one way: cli, workflow, distributed, pipeline, then the numerical core."""

import ast
from pathlib import Path

import pytest

import diwift_dist

ROOT = Path(diwift_dist.__file__).parent
LAYERS = {"__main__": 6, "cli": 5, "workflow": 4, "distributed": 3, "pipeline": 1}
LAYERS |= dict.fromkeys(["production", "baselines", "estimator", "__init__"], 2)
HOMES = {"ray": "distributed", "prefect": "workflow"}


def imports():
    for path in ROOT.rglob("*.py"):
        owner = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, owner, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((path, owner, [*node.module.split("."), alias.name]) for alias in node.names)


def test_no_module_imports_from_a_layer_above_it():
    upward = [
        f"{path.relative_to(ROOT)} imports {'.'.join(name)}"
        for path, owner, name in imports()
        if name[0] == "diwift_dist" and len(name) > 1 and LAYERS.get(name[1], 0) > LAYERS.get(owner, 0)
    ]
    assert upward == []


@pytest.mark.parametrize(("library", "home"), HOMES.items())
def test_each_engine_is_imported_in_one_folder(library, home):
    assert {owner for _, owner, name in imports() if name[0] == library} == {home}
