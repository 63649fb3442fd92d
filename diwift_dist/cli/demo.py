"""The whole flow on a generated table."""

import tempfile
from typing import Annotated

import typer

from diwift_dist.cli.run import execute, show_run
from diwift_dist.cli.settings import Given, Set, Verbose, build_settings, with_flags
from diwift_dist.flags import named

app = typer.Typer()

_ROWS, _FULL_ROWS = 30_000, 10_000
_FULL = {
    "workers": 2,
    "selection.body": "mlp",  # a tree has no temperature to sweep
    "tuning.trials": 6,
    "tuning.finalists": 1,
    "stability.bootstraps": 5,
}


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
    from diwift_dist.errors import InputError
    from diwift_dist.pipeline.demo import describe_workflow, score_demo, write_demo_table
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
