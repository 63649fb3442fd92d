"""Export a model to another runtime."""

from typing import Annotated

import typer

from diwift_dist.cli.console import printable

app = typer.Typer()


@app.command()
def export(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder or a saved model.")],
    format: Annotated[str, typer.Option(metavar="onnx|sql|json", help="A graph, a query, or the routing rules.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The file to write.")],
    table: Annotated[str, typer.Option(metavar="NAME", help="SQL: the table or view that the query reads.")] = "input",
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="SQL: copy a column, such as an id. Repeatable.")
    ] = None,
    prediction: Annotated[bool, typer.Option(help="SQL: predict, or give only each row's route and columns.")] = True,
) -> None:
    """Write a model as an ONNX graph, a SQL query for DuckDB and SQLite, or JSON rules."""
    from diwift_dist.runs.outputs import check_output_file
    from diwift_dist.storage import Location

    check_output_file(Location.of(out), model=Location.of(folder))

    from diwift_dist.estimator import load

    load(folder).export(out, format, table, keep or (), prediction)
    print(printable(f"Wrote {out}"))
