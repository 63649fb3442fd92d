"""Write a finished run's cell influence."""

from functools import partial
from typing import Annotated

import typer

from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import Given, build_settings, with_flags
from diwift_dist.flags import named

app = typer.Typer()


@app.command()
@with_flags(*named("--address"))
def influence(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder, with its stages.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="CSV or Parquet: a row for each training row.")],
    given: Given,
    engine: Annotated[
        str | None, typer.Option(metavar="ray|local", help="Prefect and Ray, or this process. [default: the run's]")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="engine.KEY=VALUE", help="An engine setting. Repeatable.")
    ] = None,
) -> None:
    """Write each training cell's influence. Positive means that the cell raises the validation loss."""
    from diwift_dist.config import Settings
    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.errors import InputError
    from diwift_dist.pipeline.influence_table import InfluenceTable
    from diwift_dist.storage import Location

    table = InfluenceTable(Location.of(folder), Location.of(out))
    # Only the kind of engine carries over: the run's cluster, with its workers and GPUs, may be long gone.
    kind = engine or ("ray" if given.get("engine.address") else table.settings.engine.kind)
    settings = build_settings(given | {"engine.kind": kind}, None, assignments)
    if settings != Settings(engine=settings.engine):
        raise InputError("--set takes only engine settings here; the influence follows the run's own settings")
    with console_log(None):
        if settings.engine.kind == "local":
            with open_executor(settings) as executor:
                rows = table.write(executor)
        else:
            from diwift_dist.workflow.flow import as_task, run_flow

            rows = run_flow(
                "diwift-influence",
                settings,
                None,
                lambda executor: as_task("influence", partial(table.write, executor)),
                {"run": folder, "out": out},
            )
    print(printable(f"Wrote the influence of {rows:,} training rows to {out}"))
