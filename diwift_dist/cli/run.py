"""Train from a table."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from diwift_dist.cli import options as data
from diwift_dist.cli import settings as given
from diwift_dist.cli.console import console_log, printable

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.pipeline.run import RunMetrics
    from diwift_dist.storage import Location

app = typer.Typer()

Tables = Annotated[
    list[str] | None,
    typer.Argument(metavar="TABLE...", help="Parquet (file or folder), CSV, TSV, JSON Lines or xlsx; a path or URI."),
]
Tune = Annotated[int | None, typer.Option(metavar="[TRIALS]", help="Tune the settings with Ray Tune. [default: 20]")]


class _RunCommand(TyperCommand):
    """Typer has no option whose value may be left out, so a bare --tune is given its default here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for index, argument in enumerate(args):
            if argument == "--tune" and not "".join(args[index + 1 : index + 2]).lstrip("-").isdigit():
                from diwift_dist.config.tuning import DEFAULT_TRIALS

                args[index] = f"--tune={DEFAULT_TRIALS}"
        return super().parse_args(ctx, args)


@app.command(cls=_RunCommand)
def run(
    out: given.Out,
    tables: Tables = None,
    target: data.Target = None,
    task: data.Task = None,
    valid: data.Valid = None,
    test: data.Test = None,
    split_column: data.SplitColumn = None,
    time_column: data.TimeColumn = None,
    group_column: data.GroupColumn = None,
    id_column: data.IdColumn = None,
    segment_column: data.SegmentColumn = None,
    weight_column: data.WeightColumn = None,
    audit_columns: data.AuditColumns = None,
    drop: data.Drop = None,
    categorical: data.Categorical = None,
    numeric: data.Numeric = None,
    dates: data.Dates = None,
    no_header: data.NoHeader = False,
    names: data.Names = None,
    decimal: data.Decimal = None,
    date_order: data.DateOrder = None,
    formats: data.Formats = None,
    missing: data.Missing = None,
    timezone: data.Timezone = None,
    first_year: data.FirstYear = None,
    encoding: data.Encoding = None,
    sheet: data.Sheet = None,
    always: given.Always = None,
    price: given.Price = None,
    max_columns: given.MaxColumns = None,
    costs: given.Costs = None,
    max_cost: given.MaxCost = None,
    cost_cap: given.CostCap = None,
    agreement: given.Agreement = None,
    increasing: given.Increasing = None,
    decreasing: given.Decreasing = None,
    objective: given.Objective = None,
    positive: given.Positive = None,
    false_positive_cost: given.FalsePositiveCost = None,
    false_negative_cost: given.FalseNegativeCost = None,
    alert_budget: given.AlertBudget = None,
    false_positive_rate: given.FalsePositiveRate = None,
    on_suspect_input: given.OnSuspectInput = None,
    reason_codes: given.ReasonCodes = None,
    tune: Tune = None,
    bootstraps: given.Bootstraps = None,
    alpha: given.Alpha = None,
    previous: given.Previous = None,
    seed: given.Seed = None,
    engine: given.Engine = None,
    address: given.Address = None,
    workers: given.Workers = None,
    device: given.Device = None,
    config: given.Config = None,
    assignments: given.Set = None,
) -> None:
    """Train a selector and classifier, and write a run folder. The same command again resumes."""
    from diwift_dist.storage import Location

    flags = data.data_changes(locals()) | {
        "selection.always": always,
        "selection.price": price,
        "selection.max_columns": max_columns,
        "selection.costs": costs,
        "selection.max_cost": max_cost,
        "selection.cost_cap": cost_cap,
        "selection.agreement": agreement,
        "selection.monotone": given.directions(increasing, decreasing),
        "selection.objective": objective,
        "decision.positive": positive,
        "decision.false_positive_cost": false_positive_cost,
        "decision.false_negative_cost": false_negative_cost,
        "decision.alert_budget": alert_budget,
        "decision.false_positive_rate": false_positive_rate,
        "review.on_suspect_input": on_suspect_input,
        "review.reason_codes": reason_codes,
        "tuning.trials": tune,
        "stability.bootstraps": bootstraps,
        "stability.alpha": alpha,
        "stability.previous": previous,
        "seed": seed,
        "engine.kind": engine,
        "engine.address": address,
        "workers": workers,
        "device": device,
    }
    folder = Location.of(out)
    show_run(execute(given.build_settings(flags, config, assignments), folder), folder)


def execute(settings: "Settings", out: "Location") -> "RunMetrics":
    """Refuse bad input and a busy folder first, and only then load an engine."""
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.runs.folder import RunFolder

    check_run(settings, out)
    with RunFolder.open(out) as folder, console_log(out):
        if settings.engine.kind == "local":
            from diwift_dist.executor import SerialExecutor
            from diwift_dist.pipeline.run import run_stages

            return run_stages(settings, folder, SerialExecutor())
        from diwift_dist.workflow.flow import run_flow, train_in_tasks

        record = {"settings": settings.model_dump(mode="json"), "out": str(out)}
        return run_flow("diwift-run", settings, out, partial(train_in_tasks, settings, folder), record)


def show_run(metrics: "RunMetrics", out: "Location") -> None:
    from diwift_dist.report.summary import summary_lines
    from diwift_dist.runs.folder import METRICS, MODEL, REPORT

    places = [f"Model:   {out / MODEL}", f"Metrics: {out / METRICS}", f"Report:  {out / REPORT}"]
    print(printable("\n".join([*summary_lines(metrics), *places])))
