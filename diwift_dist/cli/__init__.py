"""The `diwift` command. Command modules import heavy libraries only inside their functions."""

import sys

import typer

from diwift_dist.cli import compare, production, run, stability, submit, tables
from diwift_dist.errors import DiwiftError

app = typer.Typer(
    help="Per-row feature selection for tables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (run, tables, compare, stability, submit, production):
    app.add_typer(module.app)


def main() -> None:
    try:
        app(prog_name="diwift")
    except DiwiftError as error:
        print(f"diwift: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
