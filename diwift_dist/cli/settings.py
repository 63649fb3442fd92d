"""From a config file, flags and --set to Settings, for every command that trains."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from diwift_dist.errors import InputError

if TYPE_CHECKING:
    from diwift_dist.config import Settings


def _option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


Out = Annotated[str, _option("--out", "DIR", "The folder to write: a path or a URI such as s3://bucket/run.")]
Config = Annotated[str | None, _option("--config", "FILE", "Settings in YAML, or an earlier run's config.json.")]
Set = Annotated[list[str] | None, _option("--set", "SECTION.KEY=VALUE", "Any setting; overrides all else. Repeatable.")]
Seed = Annotated[int | None, _option("--seed", "N", "Seeds the split and the training. [default: 0]")]
Price = Annotated[str | None, _option("--price", "X", "What reading one cell costs. [default: auto]")]
MaxColumns = Annotated[float | None, _option("--max-columns", "K", "Bounds the mean number of columns read per row.")]
Always = Annotated[list[str] | None, _option("--always", "COL", "A column to read for every row. Repeatable.")]
Costs = Annotated[str | None, _option("--costs", "FILE", "A table of column, cost, group and group_cost.")]
MaxCost = Annotated[float | None, _option("--max-cost", "X", "Bounds the mean cost of a row.")]
CostCap = Annotated[float | None, _option("--cost-cap", "X", "Bounds the cost of every row.")]
Agreement = Annotated[
    float | None, _option("--agreement", "SHARE", "Stop reading once the decision is this likely to be settled.")
]
Increasing = Annotated[
    list[str] | None, _option("--increasing", "COL", "The prediction may only rise with this column. Repeatable.")
]
Decreasing = Annotated[
    list[str] | None, _option("--decreasing", "COL", "The prediction may only fall with this column. Repeatable.")
]
Objective = Annotated[str | None, _option("--objective", "routed|paper|none", "How to select. [default: routed]")]
Engine = Annotated[
    str | None, _option("--engine", "ray|local", "Prefect and Ray, or this process alone. [default: ray]")
]
Address = Annotated[str | None, _option("--address", "HOST:PORT", "A running Ray cluster. [default: an embedded one]")]
Workers = Annotated[int | None, _option("--workers", "N", "Shards, and so workers, in pretraining. [default: 1]")]
Device = Annotated[str | None, _option("--device", "cpu|cuda|auto", "Where the networks train. [default: cpu]")]
Bootstraps = Annotated[
    int | None, _option("--bootstraps", "B", "Bootstrap runs that measure and steady the selection.")
]
Alpha = Annotated[float | None, _option("--alpha", "A", "The stability penalty. [default: 1]")]
Previous = Annotated[str | None, _option("--previous", "DIR", "An earlier run to start from and stay close to.")]
OnSuspectInput = Annotated[
    str | None,
    _option("--on-suspect-input", "flag|refer|refuse", "For rows that read a missing, unseen or out-of-range cell."),
]
ReasonCodes = Annotated[
    str | None, _option("--reason-codes", "FILE", "A table of column, code and reason, for letters.")
]
Positive = Annotated[str | None, _option("--positive", "LABEL", "Of two classes, the one to be found.")]
FalsePositiveCost = Annotated[float | None, _option("--false-positive-cost", "X", "What a false alert costs.")]
FalseNegativeCost = Annotated[float | None, _option("--false-negative-cost", "X", "What a missed positive costs.")]
AlertBudget = Annotated[float | None, _option("--alert-budget", "SHARE", "The largest share of rows to call positive.")]
FalsePositiveRate = Annotated[
    float | None, _option("--false-positive-rate", "RATE", "Where recall is reported. [default: 0.01]")
]


def build_settings(
    flags: Mapping[str, Any], config: str | None = None, assignments: Sequence[str] | None = None
) -> "Settings":
    """Defaults, then the config file, then flags (by dotted key; None or empty if not given), then --set."""
    from diwift_dist.runs.settings_file import load_settings

    given = {key: value for key, value in flags.items() if value is not None and value not in ([], ())}
    if "selection.price" in given and "selection.max_columns" in given:
        raise InputError("Give --price or --max-columns, not both: each decides how many columns are read")
    return load_settings(config, given | dict(map(_assignment, assignments or ())))


def directions(increasing: Sequence[str] | None, decreasing: Sequence[str] | None) -> dict[str, int] | None:
    """The setting `selection.monotone`, or None if neither flag was given."""
    for name in increasing or ():
        if name in (decreasing or ()):
            raise InputError(f"Column {name!r} is given as both --increasing and --decreasing")
    return dict.fromkeys(increasing or (), 1) | dict.fromkeys(decreasing or (), -1) or None


def _assignment(text: str) -> tuple[str, Any]:
    """Plain values stay text for the setting's own type to parse, so that a column called `no` or `007` survives."""
    from diwift_dist.runs.settings_file import parse_yaml

    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write it as section.key=value")
    structured = value.startswith(("[", "{")) or value == "null"
    return key.strip(), parse_yaml(value, f"--set {key}") if structured else value
