import re
from pathlib import Path

from typer.main import get_command

from diwift_dist.cli import app

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()


def test_the_page_names_every_command_and_flag_and_no_other():
    commands, listed = get_command(app).commands, set(re.findall(r"--[a-z][a-z-]*", PAGE))
    assert set(re.findall(r"^\| `diwift ([a-z]+)", PAGE, re.MULTILINE)) == set(commands)
    options = [{*option.opts, *option.secondary_opts} for command in commands.values() for option in command.params]
    assert [names for names in options if min(names).startswith("--") and not names & listed] == []
    assert listed - set().union(*options) == {"--help", "--version"}
