"""Compare with the baselines."""

from typing import TYPE_CHECKING, Annotated

import typer

from diwift_dist.baselines import NAMES, TRIALS
from diwift_dist.cli.console import printable
from diwift_dist.cli.settings import Config, Given, Out, Set, Tables, Verbose, build_settings, with_flags
from diwift_dist.cli.study import ONE_PLAIN_FIT, open_study
from diwift_dist.errors import InputError
from diwift_dist.flags import TABLE_FLAGS, named

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.storage import Location

app = typer.Typer()


@app.command()
@with_flags(*TABLE_FLAGS, *named("--max-columns", "--price", "--costs", "--max-cost", "--cost-cap"))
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
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.storage import Location

    for name in methods or ():
        if name not in NAMES:
            raise InputError(f"--method {name!r}: choose from {', '.join(NAMES)}")
    settings = build_settings(given | {"data.tables": tables}, config, assignments).updated(ONE_PLAIN_FIT)
    folder = Location.of(out)
    check_run(settings, folder)
    _compare(settings, folder, methods or list(NAMES), trials, verbose)


def _compare(settings: "Settings", out: "Location", methods: list[str], trials: int, verbose: bool) -> None:
    local = settings.updated({"engine": {"kind": "local", "address": None}})
    with open_study(local, out, verbose) as (data, _, stages):
        from diwift_dist.baselines import comparison, summary  # after ingest, so that a bad table is refused sooner
        from diwift_dist.baselines.data import BenchmarkData
        from diwift_dist.tables.cost_table import with_cost_rows

        results = comparison.compare(BenchmarkData(data, with_cost_rows(settings), stages), methods, trials)
        summary.save(results, out)
    print(printable(summary.as_text(results)))
    print(printable(f"\nTable: {out / summary.TABLE}\nPlot: {out / summary.PLOT}"))
