"""Accuracy against cost."""

from typing import Annotated

import typer

from diwift_dist.cli import options
from diwift_dist.cli import settings as flags
from diwift_dist.cli.console import printable
from diwift_dist.cli.study import ONE_PLAIN_FIT, open_study
from diwift_dist.errors import InputError

app = typer.Typer()


@app.command()
def tradeoff(
    tables: options.Tables,
    out: flags.Out,
    target: options.Target = None,
    task: options.Task = None,
    costs: flags.Costs = None,
    budgets: Annotated[
        list[float] | None,
        typer.Option(
            "--budget",
            metavar="X",
            help="A mean cost to try; without --costs, a number of columns. Repeatable. [default: 5% to 75% of a row]",
        ),
    ] = None,
    cost_cap: flags.CostCap = None,
    workers: flags.Workers = None,
    valid: options.Valid = None,
    test: options.Test = None,
    split_column: options.SplitColumn = None,
    time_column: options.TimeColumn = None,
    group_column: options.GroupColumn = None,
    id_column: options.IdColumn = None,
    segment_column: options.SegmentColumn = None,
    weight_column: options.WeightColumn = None,
    audit_columns: options.AuditColumns = None,
    drop: options.Drop = None,
    always: flags.Always = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    names: options.Names = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    formats: options.Formats = None,
    missing: options.Missing = None,
    timezone: options.Timezone = None,
    first_year: options.FirstYear = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: flags.Seed = None,
    engine: flags.Engine = None,
    address: flags.Address = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
) -> None:
    """Show accuracy against cost over a range of budgets, beside the best fixed set of columns at each."""
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.storage import Location

    data = options.data_changes(locals())
    given = {
        "seed": seed,
        "workers": workers,
        "selection.costs": costs,
        "selection.cost_cap": cost_cap,
        "selection.always": always,
        "engine.kind": engine,
        "engine.address": address,
    }
    unbounded = {"selection": {"price": "auto", "max_columns": None, "max_cost": None}}  # the budgets take their place
    settings = flags.build_settings(data | given, config, assignments).updated(ONE_PLAIN_FIT | unbounded)
    if settings.selection.objective != "routed":
        raise InputError(f"The {settings.selection.objective!r} objective takes no budget")
    for budget in budgets or ():
        if not 0 < budget < float("inf"):
            raise InputError(f"--budget {budget:g}: it must be a number above zero")
    folder = Location.of(out)
    check_run(settings, folder)
    with open_study(settings, folder) as (dataset, executor, stages):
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
