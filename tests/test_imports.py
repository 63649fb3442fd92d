"""Imports keep to the layers in docs/architecture.md. Those inside functions and under TYPE_CHECKING count too."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parent.parent
PACKAGE = "diwift_dist"


def module_name(path):
    return ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__")


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {module_name(path): set(imported_names(path)) for path in (REPOSITORY / PACKAGE).rglob("*.py")}
OWN = {
    module: {name if name in IMPORTS else name.rpartition(".")[0] for name in names if name.startswith(f"{PACKAGE}.")}
    for module, names in IMPORTS.items()
}
FOREIGN = [(module, name) for module, names in IMPORTS.items() for name in names if name.split(".")[0] != PACKAGE]


def part_of(module):
    """The folder or file directly under the package."""
    return (*module.split("."), "__init__")[1]


def layers():
    """Each part's row in the page's first table, from the top."""
    table = re.search(r"^\| Layer .*?\n\n", (REPOSITORY / "docs/architecture.md").read_text("utf-8"), re.M | re.S)[0]
    rows = [row.split("|")[1:3] for row in table.strip().splitlines()[2:]]
    return {part: int(layer) for layer, parts in rows for part in re.findall(r"`(\w+)(?:/|\.py)`", parts)}


def test_the_page_lists_every_part_of_the_package_and_no_other():
    assert set(layers()) == {part_of(module) for module in IMPORTS}


def test_a_part_imports_only_from_lower_layers():
    layer = layers()
    wrong = [
        f"{module} imports {other}"
        for module, others in OWN.items()
        for other in others
        if part_of(other) != part_of(module) and layer[part_of(other)] >= layer[part_of(module)]
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_cycle():
    assert set(TopologicalSorter(OWN).static_order()) == set(IMPORTS)


@pytest.mark.parametrize(("library", "home"), [("ray", "distributed"), ("prefect", "workflow")])
def test_each_engine_is_imported_in_one_folder(library, home):
    assert {part_of(module) for module, name in FOREIGN if name.split(".")[0] == library} == {home}


def test_what_scores_a_table_imports_no_training_library():
    heavy = {part_of(module) for module, name in FOREIGN if name.split(".")[0] in ("torch", "lightgbm")}
    assert heavy.isdisjoint(["model", "tables", "config", "estimator", "tasks", "costs"])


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
