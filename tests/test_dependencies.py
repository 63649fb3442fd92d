"""pyproject.toml and constraints.txt agree."""

import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.engine_fixtures import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines]
DECLARED = {
    canonicalize_name(each.name): each.specifier
    for each in map(Requirement, [*PROJECT["dependencies"], *EXTRAS])
    if each.name != PROJECT["name"]
}


def test_every_dependency_has_a_floor_and_a_pin_that_meets_it():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): version for name, _, version in (line.partition("==") for line in lines)}
    for name, specifier in DECLARED.items():
        assert any(clause.operator == ">=" for clause in specifier), name
        assert name in pins
        assert pins[name] in specifier, name
