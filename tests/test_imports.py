"""The rules for imports. Those inside functions count too, and so do those under TYPE_CHECKING within the package."""

import ast
import re
import sys
import tomllib
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.metadata import packages_distributions
from operator import attrgetter
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent
PACKAGE = "diwift_dist"
DOCUMENTED = {
    "": "DIWIFTClassifier DIWIFTRegressor BiasedRFE load",
    ".errors": "InputError FetchError",
    ".stability": "nogueira compare per_row_stability global_stability Stability",
    ".synthetic": "generate",
    ".config.data": "DataSettings",
    ".tables.frames": "dataset_from_frames",
    ".distributed.ray_data": "fit_dataset score_dataset BatchScorer.of BatchScorer.score",
    ".workflow.schedules": "Gates DriftLimits load_settings scheduled_retrain scheduled_score",
}


def module_name(path):
    return ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__")


def imported_names(node, for_types=False):
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "a relative import"
        names = [f"{node.module}.{alias.name}" for alias in node.names]
    else:
        for_types |= isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        children = (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
        return {name for child in children for name in imported_names(child, for_types)}
    return {name for name in names if not for_types or name.startswith(PACKAGE)}


IMPORTS = {
    module_name(path): imported_names(ast.parse(path.read_text("utf-8")))
    for path in (REPOSITORY / PACKAGE).rglob("*.py")
}
OWN = {
    module: {name if name in IMPORTS else name.rpartition(".")[0] for name in names if name.startswith(f"{PACKAGE}.")}
    for module, names in IMPORTS.items()
}
FOREIGN = [(module, name) for module, names in IMPORTS.items() for name in names if name.split(".")[0] != PACKAGE]


def part_of(module):
    """The folder or file directly under the package."""
    return (*module.split("."), "__init__")[1]


def importers_of(library):
    return {module for module, name in FOREIGN if name.split(".")[0] == library}


@cache
def reached_from(module):
    return frozenset({module}).union(*map(reached_from, OWN[module]))


@pytest.mark.parametrize("folder", ["config", "tasks", "tables", "costs", "model", "predict", "review", "selection"])
def test_the_numpy_folders_reach_neither_torch_nor_lightgbm(folder):
    heavy = importers_of("torch") | importers_of("lightgbm")
    reached = {module: reached_from(module) & heavy for module in IMPORTS if part_of(module) == folder}
    assert reached
    assert {module: found for module, found in reached.items() if found} == {}


@pytest.mark.parametrize(
    ("library", "home", "users"), [("ray", "distributed", {"cli", "workflow"}), ("prefect", "workflow", {"cli"})]
)
def test_each_engine_lives_in_one_folder_that_the_core_never_imports(library, home, users):
    assert set(map(part_of, importers_of(library))) == {home}
    assert {part_of(module) for module, others in OWN.items() if home in map(part_of, others)} <= {home, *users}


def test_only_boosting_calls_lightgbm():
    assert set(map(part_of, importers_of("lightgbm"))) == {"boosting"}


def test_no_modules_import_each_other_in_a_cycle():
    assert set(TopologicalSorter(OWN).static_order()) == set(IMPORTS)


@pytest.mark.parametrize("module", DOCUMENTED)
def test_the_documented_names_keep_their_paths(module):
    assert all(callable(attrgetter(name)(import_module(PACKAGE + module))) for name in DOCUMENTED[module].split())


def test_private_names_of_other_libraries_are_imported_in_one_file_at_most():
    private = {module for module, name in FOREIGN if re.search(r"\._(?!_)", name)}
    assert private <= {f"{PACKAGE}.distributed.isolation"}


def test_every_library_that_is_imported_is_declared():
    def canonical(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text("utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared, providers = {canonical(line) for group in groups for line in group}, packages_distributions()
    libraries = {name.split(".")[0] for _, name in FOREIGN} - sys.stdlib_module_names
    assert not " ".join(name for name in libraries if declared.isdisjoint(map(canonical, providers.get(name, [name]))))
