"""Inspect and score tables."""

from typing import Annotated

import typer

from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import Given, Tables, build_settings, with_flags
from diwift_dist.flags import FILE_FLAGS, TABLE_FLAGS, named

app = typer.Typer()


@app.command()
@with_flags(*FILE_FLAGS, *named("--on-suspect-input", "--allow-changed", "--address"))
def predict(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder or a saved model.")],
    table: Annotated[str, typer.Argument(metavar="TABLE", help="It needs only the columns that the model can read.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The file to write: .csv, .tsv, .csv.gz or .parquet.")],
    given: Given,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy a column, such as an id. Repeatable.")
    ] = None,
    reasons: Annotated[bool, typer.Option(help="Rank each row's cells by their contribution; much slower.")] = True,
    interval: Annotated[
        float | None, typer.Option(metavar="COVERAGE", help="In regression, add an interval's ends; 0.9, say.")
    ] = None,
    engine: Annotated[str, typer.Option(metavar="local|ray", help="Score in this process, or on Ray.")] = "local",
) -> None:
    """Write a prediction, its probabilities, the columns read and the reasons for each row of a table."""
    from diwift_dist.runs.outputs import check_output_file, input_files
    from diwift_dist.storage import Location
    from diwift_dist.tables.io.files import list_files
    from diwift_dist.tables.io.writer import check_output

    settings = build_settings(given | {"engine.kind": "ray" if given.get("engine.address") else engine})
    target = Location.of(out)
    check_output(target)
    check_output_file(target, [table, *input_files(settings)], model=Location.of(folder))
    list_files(table)  # before the seconds that torch takes to load

    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.pipeline.scoring import Scoring
    from diwift_dist.predict.scorer import Scorer

    policy, allowed = given.get("review.on_suspect_input"), settings.review.allow_changed or None
    scorer = Scorer.load(Location.of(folder), settings.data, on_suspect_input=policy, allow_changed=allowed)
    scoring = Scoring(scorer, table, target, keep=keep or (), reasons=reasons, interval=interval)
    with console_log(None), open_executor(settings) as executor:
        summary = scoring.run(executor)
    read = f", reading {summary.reads.total() / summary.rows:.1f} columns a row" if summary.rows else ""
    print(printable(f"Wrote {summary.rows:,} predictions to {out}{read}"))


@app.command()
@with_flags(*TABLE_FLAGS)
def inspect(tables: Tables, given: Given) -> None:
    """Show how each column of a table will be read, without training."""
    from diwift_dist.cli.inspection import describe
    from diwift_dist.tables.ingest.plan import make_plan
    from diwift_dist.tables.ingest.preview import preview

    settings = build_settings(given | {"data.tables": tables})
    print(printable(describe(preview(make_plan(settings.data), settings.seed))))
