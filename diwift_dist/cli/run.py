"""Train from a table."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import TABLES, Config, Given, Out, Set, Verbose, build_settings, with_flags
from diwift_dist.flags import RUN_FLAGS

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.pipeline.run import RunMetrics
    from diwift_dist.storage import Location

app = typer.Typer()


class _RunCommand(TyperCommand):
    """Typer has no option whose value may be left out, so a bare --tune is given its default here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for index, argument in enumerate(args):
            if argument == "--tune" and not "".join(args[index + 1 : index + 2]).lstrip("-").isdigit():
                from diwift_dist.config.tuning import DEFAULT_TRIALS

                args[index] = f"--tune={DEFAULT_TRIALS}"
        return super().parse_args(ctx, args)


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
    show_run(execute(build_settings(given | {"data.tables": tables}, config, assignments), folder, verbose), folder)


def execute(settings: "Settings", out: "Location", verbose: bool = False) -> "RunMetrics":
    """Refuse bad input and a busy folder first, and only then load an engine."""
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.runs.folder import RunFolder

    check_run(settings, out)
    with RunFolder.open(out) as folder, console_log(out, verbose):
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
