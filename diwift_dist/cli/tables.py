"""Inspect and score tables."""

from typing import Annotated

import typer

from diwift_dist.cli import options as data
from diwift_dist.cli import settings as given
from diwift_dist.cli.console import console_log, printable

app = typer.Typer()


@app.command()
def predict(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder or a saved model.")],
    table: Annotated[str, typer.Argument(metavar="TABLE", help="It needs only the columns that the model can read.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The file to write: .csv, .tsv, .csv.gz or .parquet.")],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy a column, such as an id. Repeatable.")
    ] = None,
    reasons: Annotated[bool, typer.Option(help="Rank each row's cells by their contribution; much slower.")] = True,
    on_suspect_input: given.OnSuspectInput = None,
    interval: Annotated[
        float | None, typer.Option(metavar="COVERAGE", help="In regression, add an interval's ends; 0.9, say.")
    ] = None,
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
    engine: Annotated[str, typer.Option(metavar="local|ray", help="Score in this process, or on Ray.")] = "local",
    address: given.Address = None,
) -> None:
    """Write a prediction, its probabilities, the columns read and the reasons for each row of a table."""
    from diwift_dist.runs.outputs import check_output_file, input_files
    from diwift_dist.storage import Location
    from diwift_dist.tables.io.files import list_files
    from diwift_dist.tables.io.writer import check_output

    flags = data.data_changes(locals()) | {"review.on_suspect_input": on_suspect_input}
    settings = given.build_settings(flags | {"engine.kind": "ray" if address else engine, "engine.address": address})
    target = Location.of(out)
    check_output(target)
    check_output_file(target, [table, *input_files(settings)], model=Location.of(folder))
    list_files(table)  # before the seconds that torch takes to load

    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.model.suspect_cells import with_policy
    from diwift_dist.pipeline.scoring import Scoring
    from diwift_dist.runs.model_format import load_model

    model = with_policy(load_model(Location.of(folder)), settings.review.on_suspect_input if on_suspect_input else None)
    scoring = Scoring(model, table, target, keep=keep or (), reasons=reasons, interval=interval, data=settings.data)
    with console_log(None), open_executor(settings) as executor:
        summary = scoring.run(executor)
    read = f", reading {summary.reads.total() / summary.rows:.1f} columns a row" if summary.rows else ""
    print(printable(f"Wrote {summary.rows:,} predictions to {out}{read}"))


@app.command()
def inspect(
    tables: data.Tables,
    target: data.Target = None,
    task: data.Task = None,
    valid: data.Valid = None,
    test: data.Test = None,
    split_column: data.SplitColumn = None,
    time_column: data.TimeColumn = None,
    group_column: data.GroupColumn = None,
    id_column: data.IdColumn = None,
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
    seed: given.Seed = None,
) -> None:
    """Show how each column of a table will be read, without training."""
    from diwift_dist.cli.inspection import describe
    from diwift_dist.tables.ingest.plan import make_plan
    from diwift_dist.tables.ingest.preview import preview

    flags = data.data_changes(locals())
    settings = given.build_settings(flags | {"seed": seed})
    print(printable(describe(preview(make_plan(settings.data), settings.seed))))
