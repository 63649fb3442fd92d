"""Every flag that stands for a setting, declared once. `diwift --help` reads this, so it imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from diwift_dist.errors import InputError


@dataclass(frozen=True)
class Flag:
    """A command-line flag, and the dotted key of the setting that it gives.

    type: `bool` is a switch, and `list[str]` may be repeated.
    parse: from the flag's value to the setting's, where the two differ.
    """

    name: str
    key: str
    type: Any
    metavar: str | None
    help: str
    parse: Callable[[Any], Any] | None = None


def _of_column(argument: str) -> tuple[str, str]:
    """The two sides of COL=VALUE. A value alone is for every column, "*"."""
    column, _, value = argument.rpartition("=")
    return column or "*", value


def _formats(arguments: list[str]) -> dict[str, str]:
    formats = dict(map(_of_column, arguments))
    if "*" in formats:
        raise InputError("--format takes a column and its format, as in --format born=%d/%m/%Y")
    return formats


def _codes(arguments: list[str]) -> dict[str, list[str]]:
    codes = [*map(_of_column, arguments)]
    return {column: [code for name, code in codes if name == column] for column, _ in codes}


def _special_values(arguments: list[str]) -> dict[str, list[str]]:
    if "*" in (codes := _codes(arguments)):
        raise InputError("--special-values takes a column and its codes, as in --special-values months=-9,-8,-7")
    return {column: [code for each in lists for code in _names(each)] for column, lists in codes.items()}


def _names(argument: str) -> list[str]:
    return [name.strip() for name in argument.split(",")] if argument else []


def _direction(sign: int) -> Callable[[list[str]], dict[str, int]]:
    return lambda columns: dict.fromkeys(columns, sign)


# fmt: off
FILE_FLAGS = (
    Flag("--query", "data.query", str, "SQL", "The SELECT to read from a database."),
    Flag("--no-header", "data.header", bool, None, "The first row is data; columns are c1, c2, ...", lambda _: False),
    Flag("--names", "data.names", str, "A,B,...",
         "Column names for a file without a header, or a file of them.", _names),
    Flag("--decimal", "data.decimal", str, ".|,", "The decimal mark, where the file leaves it open."),
    Flag("--date-order", "data.date_order", str, "day|month", "Which comes first in 01/02/2024."),
    Flag("--format", "data.formats", list[str], "COL=FORMAT", "Such as %d/%m/%Y, duration, excel or unix.", _formats),
    Flag("--missing", "data.missing", list[str], "[COL=]CODE", "A code for a missing value, such as -999.", _codes),
    Flag("--timezone", "data.timezone", str, "ZONE", "The zone of times that name none: Asia/Tokyo."),
    Flag("--first-year", "data.first_year", int, "YEAR", "The earliest year that two digits can mean."),
    Flag("--encoding", "data.encoding", str, "NAME", "A text encoding other than UTF or Windows-1252."),
    Flag("--sheet", "data.sheet", str, "NAME", "The sheet of a workbook that has several."),
)
"""How a file is saved and its values are written. Every command that reads a table takes these."""

TABLE_FLAGS = (
    Flag("--target", "data.target", str, "COL", "The column of labels: a name, a number, or 'last'."),
    Flag("--task", "data.task", str, "classification|regression",
         "Predict a class or a number. [default: classification]"),
    Flag("--loss", "data.loss", str, "NAME",
         "For a number, such as poisson, gamma, tweedie or quantile. [default: squared_error]"),
    Flag("--quantile", "data.quantile", float, "SHARE", "What the quantile loss predicts. [default: 0.5]"),
    Flag("--tweedie-power", "data.tweedie_power", float, "P", "Between 1 and 2. [default: 1.5]"),
    Flag("--exposure-column", "data.exposure_column", str, "COL", "What a count or an amount is in proportion to."),
    Flag("--valid", "data.valid", str, "TABLE", "Validation rows."),
    Flag("--test", "data.test", str, "TABLE", "Test rows."),
    Flag("--valid-query", "data.valid_query", str, "SQL", "The SELECT that gives the validation rows."),
    Flag("--test-query", "data.test_query", str, "SQL", "The SELECT that gives the test rows."),
    Flag("--split-column", "data.split_column", str, "COL", "A column that says train, valid or test."),
    Flag("--time-column", "data.time_column", str, "COL", "Split by time: the latest rows are the test."),
    Flag("--group-column", "data.group_column", str, "COL", "Keep rows that share this value in one split."),
    Flag("--id-column", "data.id_column", str, "COL",
         "Split by this id, so that no row changes split as the table grows."),
    Flag("--random-split", "data.random_split", bool, None,
         "Split at random, even where an id repeats or the rows are in date order."),
    Flag("--seed", "seed", int, "N", "Seeds the split and the training. [default: 0]"),
    Flag("--weight-column", "data.weight_column", str, "COL", "How much each row counts."),
    Flag("--audit-column", "data.audit_columns", list[str], "COL", "Report by this column, and never train on it."),
    Flag("--drop", "data.drop", list[str], "COL", "Leave a column out."),
    Flag("--categorical", "data.categorical", list[str], "COL", "Read as categories."),
    Flag("--numeric", "data.numeric", list[str], "COL", "Read as numbers, even if it looks like an id."),
    Flag("--date", "data.dates", list[str], "COL", "Read as dates."),
    Flag("--text", "data.text", list[str], "COL", "Read the words of a column of free text."),
    Flag("--special-values", "data.special_values", list[str], "COL=CODE,...",
         "Codes among a column's numbers, each a category of its own.", _special_values),
    *FILE_FLAGS,
)
"""What a table's columns mean. `inspect` and every command that trains take these."""

RUN_FLAGS = (
    *TABLE_FLAGS,
    Flag("--segment-column", "data.segment_column", str, "COL", "Report test metrics by this column's values."),
    Flag("--always", "selection.always", list[str], "COL", "A column to read for every row."),
    Flag("--price", "selection.price", str, "X", "What reading one cell costs. [default: auto]"),
    Flag("--max-columns", "selection.max_columns", float, "K", "Bounds the mean number of columns read per row."),
    Flag("--costs", "selection.costs", str, "FILE", "A table of column, cost, group and group_cost."),
    Flag("--max-cost", "selection.max_cost", float, "X", "Bounds the mean cost of a row."),
    Flag("--cost-cap", "selection.cost_cap", float, "X", "Bounds the cost of every row."),
    Flag("--max-rounds", "selection.max_rounds", int, "N", "Bounds every row's rounds of calls to vendors."),
    Flag("--max-routes", "selection.max_routes", int, "N", "Bounds the number of routes. [default: 24 with --costs]"),
    Flag("--agreement", "selection.agreement", float, "SHARE",
         "Stop reading once the decision is this likely to be settled."),
    Flag("--increasing", "selection.monotone", list[str], "COL",
         "The target, or the positive class's probability, may only rise with this column.", _direction(1)),
    Flag("--decreasing", "selection.monotone", list[str], "COL",
         "The target, or the positive class's probability, may only fall with this column.", _direction(-1)),
    Flag("--confirm-direction", "selection.confirmed_directions", list[str], "COL",
         "Keep this column's direction although the training rows contradict it."),
    Flag("--objective", "selection.objective", str, "routed|profit|paper|none", "How to select. [default: routed]"),
    Flag("--positive", "decision.positive", str, "LABEL", "Of two classes, the one to be found: the adverse one."),
    Flag("--false-positive-cost", "decision.false_positive_cost", str, "COST",
         "What a false alert costs: a number, a column, or NUMBER*COLUMN."),
    Flag("--false-negative-cost", "decision.false_negative_cost", str, "COST", "What a miss costs, in the same forms."),
    Flag("--alert-budget", "decision.alert_budget", float, "SHARE", "The largest share of rows to call positive."),
    Flag("--false-positive-rate", "decision.false_positive_rate", float, "RATE",
         "Where recall is reported. [default: 0.01]"),
    Flag("--on-suspect-input", "review.on_suspect_input", str, "flag|refer|refuse",
         "For rows that read a missing, unseen or out-of-range cell."),
    Flag("--allow-changed", "review.allow_changed", list[str], "COL",
         "Score a batch though this column has changed since training; '*' for all."),
    Flag("--explore", "review.explore", float, "SHARE", "In use, fetch every cell for this share of the rows."),
    Flag("--reason-codes", "review.reason_codes", str, "FILE", "A table of column, code and reason, for letters."),
    Flag("--tune", "tuning.trials", int, "[TRIALS]", "Tune the settings with Ray Tune. [default: 20]"),
    Flag("--bootstraps", "stability.bootstraps", int, "B", "Bootstrap runs that measure and steady the selection."),
    Flag("--alpha", "stability.alpha", float, "A", "The stability penalty. [default: 1]"),
    Flag("--previous", "stability.previous", str, "DIR", "An earlier run to start from and stay close to."),
    Flag("--engine", "engine.kind", str, "ray|local", "Prefect and Ray, or this process alone. [default: ray]"),
    Flag("--address", "engine.address", str, "HOST:PORT", "A running Ray cluster. [default: an embedded one]"),
    Flag("--workers", "workers", int, "N", "Shards, and so workers, in pretraining. [default: 1]"),
    Flag("--device", "device", str, "cpu|cuda|auto", "Where the networks train. [default: cpu]"),
)
"""All that `diwift run` takes. The other commands pick theirs with `named`."""
# fmt: on


def named(*names: str) -> list[Flag]:
    by_name = {flag.name: flag for flag in RUN_FLAGS}
    return [by_name[name] for name in names]
