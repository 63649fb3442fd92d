"""Commands on finished models: predict, export, influence, the service, the schedules, and which model is current."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import Given, build_settings, with_flags
from diwift_dist.flags import FILE_FLAGS, named
from diwift_dist.tables.io.formats import OUTPUT_ENDINGS

if TYPE_CHECKING:
    from diwift_dist.production.model_registry import ModelRegistry

app = typer.Typer()
Home = Annotated[str, typer.Argument(metavar="HOME", help="The folder that a schedule retrains into.")]
Run = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="A run from `diwift history`. [default: the held one]")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the log.", show_default=False)]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decided, for the log, beside this account's name.")]


@app.command()
@with_flags(*FILE_FLAGS, *named("--on-suspect-input", "--allow-changed", "--address"))
def predict(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder or a saved model.")],
    table: Annotated[str, typer.Argument(metavar="TABLE", help="It needs only the columns that the model can read.")],
    out: Annotated[str, typer.Option(metavar="FILE", help=f"The file to write: {OUTPUT_ENDINGS}.")],
    given: Given,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy a column, such as an id. Repeatable.")
    ] = None,
    reasons: Annotated[bool, typer.Option(help="Rank each row's cells by their contribution; much slower.")] = True,
    interval: Annotated[
        float | None, typer.Option(metavar="COVERAGE", help="In regression, add an interval's ends; 0.9, say.")
    ] = None,
    fees: Annotated[bool, typer.Option("--fees", help="Add each row's bill, with a column for each vendor.")] = False,
    unavailable: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Decide without this group or column. Repeatable.")
    ] = None,
    engine: Annotated[str, typer.Option(metavar="local|ray", help="Score in this process, or on Ray.")] = "local",
) -> None:
    """Write a prediction, its probabilities, the columns read and the reasons for each row of a table."""
    from diwift_dist.runs.outputs import check_output_file, input_files
    from diwift_dist.runs.queries import queried
    from diwift_dist.storage import Location
    from diwift_dist.tables.io.files import check_output, list_files
    from diwift_dist.tables.io.sql import Sources

    kind = "ray" if given.get("engine.address") else engine
    stated = build_settings(given | {"data.tables": [table], "engine.kind": kind})
    target = Location.of(out)
    check_output(target)
    check_output_file(target, input_files(stated), model=Location.of(folder))
    with queried(stated) as settings:
        (source,) = Sources.of(settings.data).tables
        list_files(source)  # before the seconds that torch takes to load

        from diwift_dist.distributed.factory import open_executor
        from diwift_dist.predict.scorer import Scorer
        from diwift_dist.predict.table import Scoring

        policy, allowed = given.get("review.on_suspect_input"), settings.review.allow_changed or None
        scorer = Scorer.load(Location.of(folder), settings.data, on_suspect_input=policy, allow_changed=allowed)
        scorer = scorer.without(unavailable)
        scoring = Scoring(scorer, source, target, keep=keep or (), reasons=reasons, interval=interval, fees=fees)
        with console_log(None), open_executor(settings) as executor:
            summary = scoring.run(executor)
    read = f", reading {summary.reads.total() / summary.rows:.1f} columns a row" if summary.rows else ""
    print(printable(f"Wrote {summary.rows:,} predictions to {out}{read}"))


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
    dialect: Annotated[
        str | None,
        typer.Option(metavar="duckdb|sqlite|postgresql", help="SQL: the engine. Without it, both DuckDB and SQLite."),
    ] = None,
) -> None:
    """Write a model as an ONNX graph, a SQL query, or JSON rules."""
    from diwift_dist.runs.outputs import check_output_file
    from diwift_dist.storage import Location

    check_output_file(Location.of(out), model=Location.of(folder))

    from diwift_dist.estimator import load

    load(folder).export(out, format, table, keep or (), prediction, dialect)
    print(printable(f"Wrote {out}"))


@app.command()
@with_flags(*named("--address"))
def influence(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run folder, with its stages.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="CSV or Parquet: a row for each training row.")],
    given: Given,
    engine: Annotated[
        str | None, typer.Option(metavar="ray|local", help="Prefect and Ray, or this process. [default: the run's]")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="engine.KEY=VALUE", help="An engine setting. Repeatable.")
    ] = None,
) -> None:
    """Write each training cell's influence. Positive means that the cell raises the validation loss."""
    from diwift_dist.config import Settings
    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.errors import InputError
    from diwift_dist.influence.table import InfluenceTable
    from diwift_dist.storage import Location

    table = InfluenceTable(Location.of(folder), Location.of(out))
    # Only the kind of engine carries over: the run's cluster, with its workers and GPUs, may be long gone.
    kind = engine or ("ray" if given.get("engine.address") else table.settings.engine.kind)
    settings = build_settings(given | {"engine.kind": kind}, None, assignments)
    if settings != Settings(engine=settings.engine):
        raise InputError("--set takes only engine settings here; the influence follows the run's own settings")
    with console_log(None):
        if settings.engine.kind == "local":
            with open_executor(settings) as executor:
                rows = table.write(executor)
        else:
            from diwift_dist.workflow.flow import as_task, run_flow

            rows = run_flow(
                "diwift-influence",
                settings,
                None,
                lambda executor: as_task("influence", partial(table.write, executor)),
                {"run": folder, "out": out},
            )
    print(printable(f"Wrote the influence of {rows:,} training rows to {out}"))


@app.command()
def api(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model, a run folder or a registry.")],
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen. There is no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = 8000,
    explore: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Of rows that fetch every cell. [default: the model's]")
    ] = None,
) -> None:
    """Answer over HTTP which cells to fetch for a row, and then its decision. It follows a registry's promotions."""
    from diwift_dist.errors import InputError
    from diwift_dist.storage import Location

    try:
        from diwift_dist.production.served_models import ServedModels
        from diwift_dist.production.service import listen, server
    except ModuleNotFoundError as error:
        raise InputError(f"The service needs {error.name}: install the extra `api` (docs/live.md)") from None

    models = ServedModels(Location.of(model), explore)
    with listen(host, port) as listener:
        address = f"[{host}]" if ":" in host else host
        print(f"Serving model {models.current.model_id} at http://{address}:{listener.getsockname()[1]}", flush=True)
        server(models).run([listener])


@app.command()
def serve(
    file: Annotated[str, typer.Argument(metavar="[FILE]", help="The deployments.")] = "prefect.yaml",
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Flow runs at a time.")] = 2,
) -> None:
    """Serve the deployments in prefect.yaml on this machine, until stopped."""
    from diwift_dist.workflow.serve import serve_deployments

    serve_deployments(file, limit)


@app.command()
def history(home: Home) -> None:
    """List a schedule's runs and which is current, then who promoted or rolled back what, when and why."""
    from diwift_dist.production.model_registry import history_lines

    for line in history_lines(_registry(home)):
        print(printable(line))


@app.command()
def approve(home: Home, run: Run = None, reason: Reason = "", by: By = None) -> None:
    """Promote the run that is held for approval; or a rejected one, by name and with a reason."""
    print(f"The current model is now {_registry(home, by).approve(run, reason)}")


@app.command()
def decline(home: Home, run: Run = None, reason: Reason = "", by: By = None) -> None:
    """Turn down the run that is held for approval."""
    print(f"Declined {_registry(home, by).decline(run, reason)}; the current model stays")


@app.command()
def rollback(
    home: Home,
    to: Annotated[str | None, typer.Option(metavar="RUN", help="A run from `diwift history`, promoted or not.")] = None,
    reason: Reason = "",
    by: By = None,
) -> None:
    """Make the previous model current again."""
    print(f"The current model is now {_registry(home, by).roll_back(to, reason)}")


def _registry(home: str, by: str | None = None) -> "ModelRegistry":
    from diwift_dist.production.model_registry import ModelRegistry
    from diwift_dist.production.verdict import this_user
    from diwift_dist.storage import Location

    return ModelRegistry(Location.of(home), by and f"{by} ({this_user()})")
