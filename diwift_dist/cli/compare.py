"""Compare with the baselines."""

from typing import TYPE_CHECKING, Annotated

import typer

from diwift_dist.baselines import NAMES, TRIALS
from diwift_dist.cli import options
from diwift_dist.cli import settings as flags
from diwift_dist.cli.console import printable
from diwift_dist.cli.study import ONE_PLAIN_FIT, open_study
from diwift_dist.errors import InputError

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.storage import Location

app = typer.Typer()


@app.command()
def compare(
    tables: options.Tables,
    out: flags.Out,
    target: options.Target = None,
    task: options.Task = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="NAME", help=f"Only these: {', '.join(NAMES)}. Repeatable.")
    ] = None,
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, max=3, help="Settings that each baseline tries on validation rows.")
    ] = TRIALS,
    max_columns: flags.MaxColumns = None,
    price: flags.Price = None,
    costs: flags.Costs = None,
    max_cost: flags.MaxCost = None,
    cost_cap: flags.CostCap = None,
    valid: options.Valid = None,
    test: options.Test = None,
    split_column: options.SplitColumn = None,
    time_column: options.TimeColumn = None,
    group_column: options.GroupColumn = None,
    id_column: options.IdColumn = None,
    weight_column: options.WeightColumn = None,
    audit_columns: options.AuditColumns = None,
    drop: options.Drop = None,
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
    config: flags.Config = None,
    assignments: flags.Set = None,
) -> None:
    """Set this method beside every baseline, on your table."""
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.storage import Location

    for name in methods or ():
        if name not in NAMES:
            raise InputError(f"--method {name!r}: choose from {', '.join(NAMES)}")
    data = options.data_changes(locals())
    given = {"seed": seed, "selection.price": price, "selection.max_columns": max_columns}
    given |= {"selection.costs": costs, "selection.max_cost": max_cost, "selection.cost_cap": cost_cap}
    settings = flags.build_settings(data | given, config, assignments).updated(ONE_PLAIN_FIT)
    folder = Location.of(out)
    check_run(settings, folder)
    _compare(settings, folder, methods or list(NAMES), trials)


def _compare(settings: "Settings", out: "Location", methods: list[str], trials: int) -> None:
    with open_study(settings.updated({"engine": {"kind": "local", "address": None}}), out) as (data, _, stages):
        from diwift_dist.baselines import comparison, summary  # after ingest, so that a bad table is refused sooner
        from diwift_dist.baselines.data import BenchmarkData
        from diwift_dist.tables.cost_table import with_cost_rows

        results = comparison.compare(BenchmarkData(data, with_cost_rows(settings), stages), methods, trials)
        summary.save(results, out)
    print(printable(summary.as_text(results)))
    print(printable(f"\nTable: {out / summary.TABLE}\nPlot: {out / summary.PLOT}"))
