"""Options that say how to read a table, shared by the commands. Use them as `drop: Drop = None`."""

from typing import Annotated, Any

import typer

from diwift_dist.errors import InputError

Tables = Annotated[
    list[str],
    typer.Argument(metavar="TABLE...", help="Parquet (file or folder), CSV, TSV, JSON Lines or xlsx; a path or URI."),
]
Target = Annotated[str | None, typer.Option(metavar="COL", help="The column of labels: a name, a number, or 'last'.")]
Task = Annotated[
    str | None,
    typer.Option(metavar="classification|regression", help="Predict a class or a number. [default: classification]"),
]
Valid = Annotated[str | None, typer.Option(metavar="TABLE", help="Validation rows.")]
Test = Annotated[str | None, typer.Option(metavar="TABLE", help="Test rows.")]
SplitColumn = Annotated[str | None, typer.Option(metavar="COL", help="A column that says train, valid or test.")]
TimeColumn = Annotated[str | None, typer.Option(metavar="COL", help="Split by time: the latest rows are the test.")]
GroupColumn = Annotated[str | None, typer.Option(metavar="COL", help="Keep rows that share this value in one split.")]
IdColumn = Annotated[
    str | None, typer.Option(metavar="COL", help="Split by this id, so that no row changes split as the table grows.")
]
SegmentColumn = Annotated[str | None, typer.Option(metavar="COL", help="Report test metrics by this column's values.")]
WeightColumn = Annotated[str | None, typer.Option(metavar="COL", help="How much each row counts.")]
AuditColumns = Annotated[
    list[str] | None,
    typer.Option("--audit-column", metavar="COL", help="Report by this column, and never train on it. Repeatable."),
]
Drop = Annotated[list[str] | None, typer.Option(metavar="COL", help="Leave a column out. Repeatable.")]
Categorical = Annotated[list[str] | None, typer.Option(metavar="COL", help="Read as categories. Repeatable.")]
Numeric = Annotated[
    list[str] | None, typer.Option(metavar="COL", help="Read as numbers, even if it looks like an id. Repeatable.")
]
Dates = Annotated[list[str] | None, typer.Option("--date", metavar="COL", help="Read as dates. Repeatable.")]
Formats = Annotated[
    list[str] | None,
    typer.Option("--format", metavar="COL=FORMAT", help="Such as %d/%m/%Y, duration, excel or unix. Repeatable."),
]
Missing = Annotated[
    list[str] | None, typer.Option(metavar="[COL=]CODE", help="A code for a missing value, such as -999. Repeatable.")
]
NoHeader = Annotated[bool, typer.Option("--no-header", help="The first row is data; columns are c1, c2, ...")]
Names = Annotated[
    str | None, typer.Option(metavar="A,B,...", help="Column names for a file without a header, or a file of them.")
]
Decimal = Annotated[str | None, typer.Option(metavar=".|,", help="The decimal mark, where the file leaves it open.")]
DateOrder = Annotated[str | None, typer.Option(metavar="day|month", help="Which comes first in 01/02/2024.")]
Timezone = Annotated[str | None, typer.Option(metavar="ZONE", help="The zone of times that name none: Asia/Tokyo.")]
FirstYear = Annotated[int | None, typer.Option(metavar="YEAR", help="The earliest year that two digits can mean.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="A text encoding other than UTF or Windows-1252.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook that has several.")]


def data_changes(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that are data settings and were given, as keys for `Settings.updated`."""
    from diwift_dist.config.data import DataSettings

    options = {name: arguments.get(name) for name in DataSettings.model_fields}
    if arguments["no_header"]:
        options["header"] = False
    options["names"] = [name.strip() for name in arguments["names"].split(",")] if arguments["names"] else None
    options["formats"] = formats = dict(map(_of_column, options["formats"] or ()))
    if "*" in formats:
        raise InputError("--format takes a column and its format, as in --format born=%d/%m/%Y")
    codes = [*map(_of_column, options["missing"] or ())]
    options["missing"] = {column: [code for name, code in codes if name == column] for column, _ in codes}
    return {f"data.{key}": value for key, value in options.items() if value not in (None, [], (), {})}


def _of_column(argument: str) -> tuple[str, str]:
    """The two sides of COL=VALUE. A value alone is for every column, "*"."""
    column, _, value = argument.rpartition("=")
    return column or "*", value
