"""Commands that start from a table: inspect it, train on it or on the demo's, or submit that as a Ray job."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import (
    TABLES,
    Config,
    Given,
    Out,
    Set,
    Tables,
    Verbose,
    build_settings,
    open_settings,
    with_flags,
)
from diwift_dist.errors import InputError
from diwift_dist.flags import RUN_FLAGS, TABLE_FLAGS, named

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.runs.run import RunMetrics
    from diwift_dist.storage import Location

app = typer.Typer()
_ROWS, _FULL_ROWS = 30_000, 10_000
_FULL = {
    "workers": 2,
    "selection.body": "mlp",  # a tree has no temperature to sweep
    "tuning.trials": 6,
    "tuning.finalists": 1,
    "stability.bootstraps": 5,
}


class _RunCommand(TyperCommand):
    """Typer has no option whose value may be left out, so a bare --tune is given its default here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for index, argument in enumerate(args):
            if argument == "--tune" and not "".join(args[index + 1 : index + 2]).lstrip("-").isdigit():
                from diwift_dist.config.method import DEFAULT_TRIALS

                args[index] = f"--tune={DEFAULT_TRIALS}"
        return super().parse_args(ctx, args)


@app.command()
@with_flags(*TABLE_FLAGS)
def inspect(tables: Tables, given: Given) -> None:
    """Show how each column of a table will be read, without training."""
    from diwift_dist.cli.tables import describe
    from diwift_dist.tables.ingest.from_files import preview
    from diwift_dist.tables.ingest.plan import make_plan

    with open_settings(given | {"data.tables": tables}) as settings:
        print(printable(describe(preview(make_plan(settings.data), settings.seed))))


@app.command(cls=_RunCommand)
@with_flags(*RUN_FLAGS)
def run(
    out: Out,
    given: Given,
    tables: Annotated[list[str] | None, TABLES] = None,
    config: Config = None,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Train a selector and classifier, and write a run folder. The same command again resumes."""
    from diwift_dist.storage import Location

    folder = Location.of(out)
    with open_settings(given | {"data.tables": tables}, config, assignments, out) as settings:
        metrics = execute(settings, folder, verbose)
    show_run(metrics, folder)


def execute(settings: "Settings", out: "Location", verbose: bool = False) -> "RunMetrics":
    """Refuse bad input and a busy folder first, and only then load an engine."""
    from diwift_dist.runs.checks import check_run
    from diwift_dist.runs.folder import RunFolder

    check_run(settings, out)
    with RunFolder.open(out) as folder, console_log(out, verbose):
        if settings.engine.kind == "local":
            from diwift_dist.executor import SerialExecutor
            from diwift_dist.runs.run import run_stages

            return run_stages(settings, folder, SerialExecutor())
        from diwift_dist.workflow.flow import run_flow, train_in_tasks

        record = {"settings": settings.model_dump(mode="json"), "out": str(out)}
        return run_flow("diwift-run", settings, out, partial(train_in_tasks, settings, folder), record)


def show_run(metrics: "RunMetrics", out: "Location") -> None:
    from diwift_dist.report.summary import summary_lines
    from diwift_dist.runs.folder import METRICS, MODEL, REPORT

    places = [f"Model:   {out / MODEL}", f"Metrics: {out / METRICS}", f"Report:  {out / REPORT}"]
    print(printable("\n".join([*summary_lines(metrics), *places])))


@app.command()
@with_flags(*named("--seed", "--engine", "--workers"))
def demo(
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the run here. [default: a new folder]")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Also shard the pretraining, sweep the settings and run bootstraps.")
    ] = False,
    rows: Annotated[
        int | None,
        typer.Option(metavar="N", min=500, help=f"Rows to generate. [default: {_ROWS}, or {_FULL_ROWS} with --full]"),
    ] = None,
    *,
    given: Given,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Run the whole flow on a generated table, and score it against the known truth."""
    from diwift_dist.cli.demo_table import describe_workflow, score_demo, write_demo_table
    from diwift_dist.storage import Location

    if full and given.get("engine.kind") == "local":
        raise InputError("--full shows the work on Ray, so it cannot be used with --engine local")
    settings = build_settings((_FULL if full else {}) | given, None, assignments)
    folder = Location.of(out or tempfile.mkdtemp(prefix="diwift-demo-"))
    known, settings = write_demo_table(settings, rows or (_FULL_ROWS if full else _ROWS), folder)
    show_run(execute(settings, folder, verbose), folder)
    if full:
        print("\nWhat ran:", *describe_workflow(settings, folder), sep="\n  ")
    score = score_demo(known, folder)
    print(
        f"\nOn syn3, whose true columns are known for every row:\n  AUC {score.auc:.4f} (ceiling {score.ceiling:.4f})"
    )
    print(f"  TPR {score.tpr:.1f}% of the true columns were read\n  FDR {score.fdr:.1f}% of those read were not true")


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
    from diwift_dist.config.data import refuse_passwords

    refuse_passwords(arguments, "Ray stores and shows a job's command")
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
