"""Results as Prefect artifacts. Users' column names and labels appear as text, never as Markdown."""

import re
from collections.abc import Iterable, Sequence

from prefect.artifacts import create_markdown_artifact

from diwift_dist.amounts import amount
from diwift_dist.report.summary import own_metrics, rivals, summary_lines
from diwift_dist.runs.run import RunMetrics
from diwift_dist.storage import Location
from diwift_dist.tasks.metrics import TITLES

_MOST_ROWS = 50
_SCOPES = ("per_row", "global")


def as_text(value: object) -> str:
    """Markdown that shows exactly this value, on one line."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4f}"
    return re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", " ".join(str(value).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[as_text(value) for value in row] for row in rows]
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *cells[:_MOST_ROWS])]
    if len(cells) > _MOST_ROWS:
        lines.append(f"\nThe first {_MOST_ROWS} of {len(cells)}.")
    return "\n".join(lines)


def post(key: str, *blocks: str) -> None:
    create_markdown_artifact("\n\n".join(blocks), key=key)


def figure(name: str, value: object) -> object:
    """A metric as a table shows it: those in money or in the target's units are amounts."""
    return amount(value) if isinstance(value, float) and name.endswith(("rmse", "mae", "cost_per_row")) else value


def post_metrics(metrics: RunMetrics, out: Location) -> None:
    others = rivals(metrics)
    figures: list[Sequence[object]] = [
        (TITLES[name], *(figure(name, each) for each in (value, *(other["metrics"].get(name) for other in others))))
        for name, value in own_metrics(metrics).items()
    ]
    if stability := metrics.get("stability"):
        figures += [
            (f"Stability, {name.replace('_', ' ')}", stability[name], *[None] * len(others)) for name in _SCOPES
        ]
    shares = sorted(metrics["column_shares"].items(), key=lambda item: -item[1])
    post(
        "diwift-metrics",
        *(as_text(f"Warning: {warning}") for warning in metrics["warnings"]),
        *map(as_text, summary_lines(metrics)),
        table(("Figure", "This model", *(other["name"] for other in others)), figures),
        table(("Column", "Share of rows that read it"), [item for item in shares if item[1]]),
        table(("Stage", "Seconds"), [(name, round(seconds)) for name, seconds in metrics["seconds"].items()]),
        as_text(f"Run folder: {out}"),
    )
