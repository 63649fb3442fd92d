"""The `diwift` command. Command modules import heavy libraries only inside their functions."""

import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from diwift_dist.cli import models, run, study
from diwift_dist.cli.console import printable, show_messages
from diwift_dist.errors import DiwiftError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (run, models, study):
    app.add_typer(module.app)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"diwift-dist {version('diwift-dist')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Per-row feature selection for tables."""


def main() -> None:
    show_messages()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app(prog_name="diwift")
    except DiwiftError as error:
        print(printable(f"diwift: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
