"""Results as Prefect artifacts. Users' column names and labels appear as text, never as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact

from diwift_dist.report.summary import headline
from diwift_dist.storage import Location

_MOST_ROWS = 50
_SCOPES = ("per_row", "global")
_FIGURES = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "columns_per_row": "Columns per row",
}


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


def post_metrics(metrics: Mapping[str, Any], out: Location) -> None:
    ours, theirs = metrics[metrics["evaluated_on"]], metrics["no_selection"]
    figures = [(title, ours[name], theirs[name]) for name, title in _FIGURES.items()]
    if "stability" in metrics:
        figures += [(f"Stability, {name.replace('_', ' ')}", metrics["stability"][name], None) for name in _SCOPES]
    shares = sorted(metrics["column_shares"].items(), key=lambda item: -item[1])
    post(
        "diwift-metrics",
        as_text(headline(dict(metrics))),
        table(("Figure", "This model", "No selection"), figures),
        table(("Column", "Share of rows that read it"), [item for item in shares if item[1]]),
        table(("Stage", "Seconds"), [(name, round(seconds)) for name, seconds in metrics["seconds"].items()]),
        as_text(f"Run folder: {out}"),
    )
