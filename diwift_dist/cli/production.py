"""Scheduled retraining and rollback."""

from typing import Annotated

import typer

from diwift_dist.cli.console import printable

app = typer.Typer()

Home = Annotated[str, typer.Argument(metavar="HOME", help="The folder that a schedule retrains into.")]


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
    """List a schedule's runs, why each was promoted or not, and which is current."""
    from diwift_dist.production.home import describe_runs
    from diwift_dist.storage import Location

    print(printable("\n".join(describe_runs(Location.of(home)))))


@app.command()
def rollback(
    home: Home,
    to: Annotated[str | None, typer.Option(metavar="RUN", help="A run from `diwift history`, promoted or not.")] = None,
) -> None:
    """Make the previous model current again."""
    from diwift_dist.production.home import roll_back
    from diwift_dist.storage import Location

    print(f"The current model is now {roll_back(Location.of(home), to)}")
