"""Inspect and score tables."""

from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray

from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import Given, Tables, build_settings, with_flags
from diwift_dist.flags import FILE_FLAGS, TABLE_FLAGS, named
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.ingest.preview import Preview
from diwift_dist.tables.text import quoted

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_HOW_TO_CHANGE = (
    "To read a column another way, add --categorical COL, --numeric COL, --date COL, --format COL=FORMAT, "
    "--missing COL=CODE or --drop COL."
)
app = typer.Typer()


def describe(found: Preview) -> str:
    plan, encoder = found.plan, found.encoder
    columns = {column.name: _row(column, found.cells[:, at]) for at, column in enumerate(encoder.columns)}
    rows = [("column", "read as", "missing", "values")]
    for name in plan.first.names:
        if name == plan.data.target:
            rows.append((name, "target", "", _target(found)))
        elif name in plan.data.audit_columns:
            rows.append((name, "audit", "", "the report's figures are broken down by it; no model is given it"))
        else:
            rows.append(columns.get(name) or (name, "set aside", "", encoder.set_aside[name]))
    widths = [min(40, max(len(row[at]) for row in rows)) for at in range(3)]
    table = [
        f"{name:<{widths[0]}}  {kind:<{widths[1]}}  {missing:>{widths[2]}}  {values}"
        for name, kind, missing, values in rows
    ]
    parts = ([_opening(found)], table, _splits(found), found.notices, [_HOW_TO_CHANGE])
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _opening(found: Preview) -> str:
    file = found.plan.first
    separated = f" separated by {_DELIMITERS[file.delimiter]}" if file.delimiter else ""
    judged = f"{len(found.cells):,} training rows" if found.counts else f"the first {len(found.cells):,} rows"
    return f"{found.plan.data.tables[0]}: {len(file.names):,} columns{separated}. The figures are from {judged}."


def _row(column: Column, cells: NDArray) -> tuple[str, str, str, str]:
    values, gaps = column.summary(cells), np.isnan(cells)
    if written := column.notation_facts():
        values += f" ({'; '.join(written)})"
    return column.name, column.kind, f"{gaps.mean():.1%}" if gaps.any() else "", values


def _target(found: Preview) -> str:
    if found.targets is None or not len(found.targets):
        return quoted(found.encoder.classes)
    low, middle, high = np.quantile(found.targets, [0, 0.5, 1], method="lower")
    return f"{low:.10g} to {high:.10g}, median {middle:.10g}"


def _splits(found: Preview) -> list[str]:
    if found.plan.data.target is None:
        return ["Add --target COL to see the classes, the splits and any sign of a leak."]
    if found.targets is not None:
        return [found.split_reason, *(f"{split}: {sum(counts):,} rows" for split, counts in found.counts.items())]
    return [found.split_reason] + [
        f"{split}: {sum(counts):,} rows ("
        + ", ".join(f"{count:,} of {str(label)!r}" for label, count in zip(found.encoder.classes, counts, strict=True))
        + ")"
        for split, counts in found.counts.items()
    ]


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
    from diwift_dist.predict.scorer import Scorer
    from diwift_dist.predict.table import Scoring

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
    from diwift_dist.tables.ingest.plan import make_plan
    from diwift_dist.tables.ingest.preview import preview

    settings = build_settings(given | {"data.tables": tables})
    print(printable(describe(preview(make_plan(settings.data), settings.seed))))
