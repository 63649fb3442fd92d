"""Serve the schedules, and see or change which model is current."""

from typing import TYPE_CHECKING, Annotated

import typer

from diwift_dist.cli.console import printable

if TYPE_CHECKING:
    from diwift_dist.production.model_registry import ModelRegistry

app = typer.Typer()

Home = Annotated[str, typer.Argument(metavar="HOME", help="The folder that a schedule retrains into.")]
Run = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="A run from `diwift history`. [default: the held one]")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the log.", show_default=False)]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided, for the log, beside this account's name.")]


@app.command()
def serve(
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="The deployments.")] = "prefect.yaml",
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Flow runs at a time.")] = 2,
) -> None:
    """Serve the deployments in prefect.yaml on this machine, until stopped."""
    from diwift_dist.workflow.serve import serve_deployments

    serve_deployments(file, limit)


@app.command()
def history(home: Home) -> None:
    """List a schedule's runs and which is current, then who promoted or rolled back what, when and why."""
    from diwift_dist.production.history import history_lines

    for line in history_lines(_registry(home)):
        print(printable(line))


@app.command()
def approve(home: Home, run: Run = None, reason: Reason = "", by: By = None) -> None:
    """Promote the run that is held for approval; or a rejected one, by name and with a reason."""
    print(f"The current model is now {_registry(home, by).approve(run, reason)}")


@app.command()
def decline(home: Home, run: Run = None, reason: Reason = "", by: By = None) -> None:
    """Turn down the run that is held for approval."""
    print(f"Declined {_registry(home, by).decline(run, reason)}; the current model stays")


@app.command()
def rollback(
    home: Home,
    to: Annotated[str | None, typer.Option(metavar="RUN", help="A run from `diwift history`, promoted or not.")] = None,
    reason: Reason = "",
    by: By = None,
) -> None:
    """Make the previous model current again."""
    print(f"The current model is now {_registry(home, by).roll_back(to, reason)}")


def _registry(home: str, by: str | None = None) -> "ModelRegistry":
    from diwift_dist.production.audit_log import this_user
    from diwift_dist.production.model_registry import ModelRegistry
    from diwift_dist.storage import Location

    return ModelRegistry(Location.of(home), by and f"{by} ({this_user()})")
