"""Commands that fit many models into one folder: against the baselines, and against cost."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from diwift_dist.amounts import amount
from diwift_dist.baselines import NAMES, TRIALS
from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import Config, Given, Out, Set, Tables, Verbose, open_settings, with_flags
from diwift_dist.errors import InputError
from diwift_dist.flags import TABLE_FLAGS, named

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.executor import Executor
    from diwift_dist.runs.stages import Stages
    from diwift_dist.storage import Location
    from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)

ONE_PLAIN_FIT = {"tuning.trials": 0, "stability.bootstraps": 0, "stability.previous": None}
"""An earlier run's config.json may ask for more than the plain fits that are compared."""
app = typer.Typer()


@contextmanager
def open_study(
    settings: "Settings", out: "Location", verbose: bool
) -> Iterator[tuple["Dataset", "Executor", "Stages"]]:
    """The table, the engine and the stages of a run folder, so that a later run into it finds its fits done."""
    from diwift_dist.boosting.booster import require_lightgbm
    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.network.runtime import one_thread
    from diwift_dist.runs.folder import RunFolder
    from diwift_dist.runs.tracking import ingested
    from diwift_dist.tables.scorable import require_whole

    require_lightgbm()
    with (
        RunFolder.open(out) as folder,
        console_log(out, verbose),
        one_thread(),
        open_executor(settings, out) as executor,
    ):
        data = ingested(settings, folder.stages, executor)
        for notice in data.notices:
            logger.info("%s", notice)
        yield require_whole(data, "A comparison of methods"), executor, folder.stages


@app.command()
@with_flags(
    *TABLE_FLAGS,
    *named("--max-columns", "--price", "--costs", "--max-cost", "--cost-cap", "--max-rounds", "--max-routes"),
    *named("--objective", "--positive", "--false-positive-cost", "--false-negative-cost"),
)
def compare(
    tables: Tables,
    out: Out,
    given: Given,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="NAME", help=f"Only these: {', '.join(NAMES)}. Repeatable.")
    ] = None,
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, max=3, help="Settings that each baseline tries on validation rows.")
    ] = TRIALS,
    config: Config = None,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Set this method beside every baseline, on your table."""
    from diwift_dist.runs.checks import check_run
    from diwift_dist.storage import Location

    for name in methods or ():
        if name not in NAMES:
            raise InputError(f"--method {name!r}: choose from {', '.join(NAMES)}")
    with open_settings(given | {"data.tables": tables}, config, assignments, out) as stated:
        settings = stated.updated(ONE_PLAIN_FIT)
        folder = Location.of(out)
        check_run(settings, folder)
        local = settings.updated({"engine": {"kind": "local", "address": None}})
        with open_study(local, folder, verbose) as (data, _, stages):
            from diwift_dist.baselines import comparison as study
            from diwift_dist.baselines.data import BenchmarkData
            from diwift_dist.costs.cost_table import with_cost_rows
            from diwift_dist.tables.exposure import per_exposure

            table = BenchmarkData(*per_exposure(data, with_cost_rows(settings)), stages)
            results = study.compare(table, methods or NAMES, trials)
            study.save(results, folder)
    print(printable(f"{study.as_text(results)}\n\nTable: {folder / study.TABLE}\nPlot: {folder / study.PLOT}"))


@app.command()
@with_flags(
    *TABLE_FLAGS,
    *named("--segment-column", "--always", "--costs", "--cost-cap", "--max-rounds", "--max-routes"),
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
    """Show accuracy against cost over a range of budgets, beside the best fixed set and, with costs, a waterfall."""
    from diwift_dist.runs.checks import check_run
    from diwift_dist.storage import Location

    for budget in budgets or ():
        if not 0 < budget < float("inf"):
            raise InputError(f"--budget {amount(budget)}: it must be a number above zero")
    unbounded = {"selection": {"price": "auto", "max_columns": None, "max_cost": None}}  # the budgets take their place
    with open_settings(given | {"data.tables": tables}, config, assignments, out) as stated:
        settings = stated.updated(ONE_PLAIN_FIT | unbounded)
        if settings.selection.objective != "routed":
            raise InputError(f"The {settings.selection.objective!r} objective takes no budget")
        folder = Location.of(out)
        check_run(settings, folder)
        with open_study(settings, folder, verbose) as (dataset, executor, stages):
            from diwift_dist.baselines import tradeoff as study
            from diwift_dist.config.flags import command_line

            result = study.tradeoff(dataset, settings, executor, stages, budgets or ())
            for point in result["points"]:
                point["command"] = command_line(
                    "run", study.with_budget(settings, point["budget"]), ["--out", str(folder)]
                )
            study.save(result, folder)
    commands = (point["command"] for point in result["points"])
    files = [f"Plot: {folder / study.PLOT}", f"Fixed sets and all metrics: {folder / study.JSON}"]
    print(printable("\n".join([study.as_text(result), *files, "", "To make a budget's model:", *commands])))
