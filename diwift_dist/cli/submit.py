"""Send a run to a Ray cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from diwift_dist.errors import InputError

app = typer.Typer()


@app.command()
def submit(
    arguments: Annotated[list[str], typer.Argument(metavar="-- run ...", help="The diwift command to run there.")],
    dashboard: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard, as http://HOST:PORT.")],
    working_dir: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="Upload this folder, and run in the uploaded copy."),
    ] = None,
) -> None:
    """Run a diwift command as a Ray job: show its log, and exit with its status. Paths are the cluster's."""
    if working_dir:
        _refuse_output_in_copy(arguments)
    from diwift_dist.distributed.jobs import run_job

    raise typer.Exit(run_job(dashboard, arguments, working_dir, lambda text: print(text, end="", flush=True)))


def _refuse_output_in_copy(arguments: Sequence[str]) -> None:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        option, equals, value = argument.partition("=")
        out = value if equals else following
        if option == "--out" and not out.startswith(("/", "~")) and "://" not in out:
            raise InputError(
                f"--out {out} would lie in the uploaded copy, which Ray deletes. Give an absolute path or a URI."
            )
