import re
from pathlib import Path

from typer.main import get_command

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor
from diwift_dist.cli import app
from diwift_dist.config import Settings

PAGE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()


def test_the_page_names_every_command_and_flag_and_no_other():
    commands, listed = get_command(app).commands, set(re.findall(r"--[a-z][a-z-]*", PAGE))
    assert set(re.findall(r"^\| `diwift ([a-z]+)", PAGE, re.MULTILINE)) == set(commands)
    options = [{*option.opts, *option.secondary_opts} for command in commands.values() for option in command.params]
    assert [names for names in options if min(names).startswith("--") and not names & listed] == []
    assert listed - set().union(*options) == {"--help", "--version"}


def test_the_page_names_every_setting_and_no_other():
    defaults = Settings().model_dump()
    sections = {name: keys for name, keys in defaults.items() if isinstance(keys, dict)}
    settings = {f"{name}.{key}" for name, keys in sections.items() for key in keys} | (set(defaults) - set(sections))
    tables = PAGE.partition("\n## Settings\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| ([^|]*)", tables, re.MULTILINE))
    assert set(re.findall(r"`([^`]+)`", first_cells)) == settings


def test_the_page_names_every_parameter_of_the_estimators():
    parameters = {*DIWIFTClassifier().get_params(), *DIWIFTRegressor().get_params()}
    assert {name for name in parameters if f"`{name}`" not in PAGE} == set()
