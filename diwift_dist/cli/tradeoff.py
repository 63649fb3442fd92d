"""Accuracy against cost."""

from typing import Annotated

import typer

from diwift_dist.amounts import amount
from diwift_dist.cli.console import printable
from diwift_dist.cli.settings import Config, Given, Out, Set, Tables, Verbose, build_settings, with_flags
from diwift_dist.cli.study import ONE_PLAIN_FIT, open_study
from diwift_dist.errors import InputError
from diwift_dist.flags import TABLE_FLAGS, named

app = typer.Typer()


@app.command()
@with_flags(
    *TABLE_FLAGS,
    *named("--segment-column", "--always", "--costs", "--cost-cap"),
    *named("--engine", "--address", "--workers"),
)
def tradeoff(
    tables: Tables,
    out: Out,
    given: Given,
    budgets: Annotated[
        list[float] | None,
        typer.Option(
            "--budget",
            metavar="X",
            help="A mean cost to try; without --costs, a number of columns. Repeatable. [default: 5% to 75% of a row]",
        ),
    ] = None,
    config: Config = None,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Show accuracy against cost over a range of budgets, beside the best fixed set of columns at each."""
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.storage import Location

    unbounded = {"selection": {"price": "auto", "max_columns": None, "max_cost": None}}  # the budgets take their place
    settings = build_settings(given | {"data.tables": tables}, config, assignments).updated(ONE_PLAIN_FIT | unbounded)
    if settings.selection.objective != "routed":
        raise InputError(f"The {settings.selection.objective!r} objective takes no budget")
    for budget in budgets or ():
        if not 0 < budget < float("inf"):
            raise InputError(f"--budget {amount(budget)}: it must be a number above zero")
    folder = Location.of(out)
    check_run(settings, folder)
    with open_study(settings, folder, verbose) as (dataset, executor, stages):
        from diwift_dist.baselines import tradeoff as study
        from diwift_dist.baselines import tradeoff_summary as summary
        from diwift_dist.cli.command_line import command_line

        result = study.tradeoff(dataset, settings, executor, stages, budgets or ())
        for point in result["points"]:
            point["command"] = command_line("run", study.with_budget(settings, point["budget"]), ["--out", str(folder)])
        summary.save(result, folder)
    commands = (point["command"] for point in result["points"])
    files = [f"Plot: {folder / summary.PLOT}", f"Fixed sets and all metrics: {folder / summary.JSON}"]
    print(printable("\n".join([summary.as_text(result), *files, "", "To make a budget's model:", *commands])))
