"""Redraw the tables and the picture of docs/paper.md from the kept results."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.pages import markdown_table, mean_and_deviation, write_block
from benchmarks.paper import pictures, studies, table_4
from benchmarks.paper.kept import Kept
from benchmarks.paper.runner import BENCHMARKED

Cell = Callable[[str, str], str]
Row = Sequence[object]


def _command(study: str) -> str:
    return f"`python -m benchmarks.paper --studies {study}`"


def _table(study: str, header: Row, rows: Sequence[Row], labels: int = 1, quoted: Sequence[Row] = ()) -> str:
    """Only the rows that have a result after their first `labels` cells, below any that are `quoted` from the paper."""
    measured = [row for row in rows if not all(str(cell).startswith("not run") for cell in row[labels:])]
    if not measured:
        return f"{_command(study)} measures this."
    rest = f"\n\n{_command(study)} adds the rows that have no result yet." if len(measured) < len(rows) else ""
    return markdown_table(header, [*quoted, *measured]) + rest


def _by_method(study: str, tables: Sequence[str], cell: Cell, methods: Sequence[str] = studies.EVERY_METHOD) -> str:
    rows = [(BENCHMARKED[method].title, *(cell(table, method) for table in tables)) for method in methods]
    return _table(study, ["Method", *tables], rows)


def _means(kept: Kept, table: str, method: str, style: str, *figures: str) -> str:
    values = [kept.values(table, method, figure) for figure in figures]
    return f"{style.format(*map(np.mean, values))} ({len(values[0])})" if all(values) else "not run"


def _controls(kept: Kept) -> str:
    def gain_over(other: str) -> Callable[[str], str]:
        return lambda table: kept.difference(table, "paper", other)

    rows: dict[str, Callable[[str], str]] = {
        "Soft gates": lambda table: mean_and_deviation(kept.values(table, "paper")),
        "Their gain over an untrained selector": gain_over("paper-untrained"),
        "Their gain over no selection": gain_over("paper-no-selection"),
        "Their gain over hard gates": gain_over("paper-hard"),
    }
    cells = [[title, *map(cell, studies.REAL_TABLES)] for title, cell in rows.items()]
    published = ["The paper's Table 4", *(f"*{table_4.AUC['paper'][table]:.4f}*" for table in studies.REAL_TABLES)]
    return _table("controls", ["Test AUC", *studies.REAL_TABLES], cells, quoted=[published])


def _table_4(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        beside = f"<br>*{table_4.AUC[method][table]:.4f}*" if method in table_4.AUC else ""
        return _means(kept, table, method, "{:.4f} on {:.1f}", "auc", "columns_per_row") + beside

    return _by_method("table4", studies.PAPER_TABLES, cell)


def _grids(kept: Kept) -> str:
    def shown(changes: dict[str, object]) -> str:
        parts = (
            f"`{key}` {value:.3g}" if isinstance(value, float) else f"`{key}` {value}" for key, value in changes.items()
        )
        return ", ".join(parts) or "the defaults"

    rows = [
        [
            table,
            sweep["trials"],
            sweep["failed"],
            shown(sweep["changes"]),
            kept.difference(table, "paper-tuned", "paper"),
        ]
        for table in studies.REAL_TABLES
        for sweep in kept.runs(table, "sweep")
    ]
    return _table("grids", ["Table", "Trials", "Failed", "Winner", "Test AUC over the defaults'"], rows)


def _checkpoint(kept: Kept) -> str:
    gaps = [kept.difference("coat", f"paper-checkpoint-{percent}", "paper") for percent in studies.CHECKPOINTS]
    return _table("checkpoint", [f"After {percent}% of the steps" for percent in studies.CHECKPOINTS], [gaps], labels=0)


def _recovery(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        return _means(kept, table, method, "{:.0f} / {:.0f}", "tpr", "fdr")

    return _by_method("table4", studies.KNOWN_TABLES, cell, studies.MASKING_METHODS)


def _replication(kept: Kept) -> str:
    runs = {"L2X, told to read two columns": kept.runs("syn1", "l2x", 2), "INVASE": kept.runs("syn1", "invase")}
    rows = [
        (title, table_4.SYN1_TPR, *(mean_and_deviation([run[name] for run in found], 1) for name in ("tpr", "fdr")))
        for title, found in runs.items()
    ]
    return _table("replication table4", ["On syn1", "Published TPR", "TPR here", "FDR here"], rows, labels=2)


def _faithfulness(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        return _means(kept, table, method, "{:.1%} / {:.4f}", "flip_rate", "judged_auc")

    return _by_method("table4", studies.FAITHFULNESS_TABLES, cell, studies.MASKING_METHODS)


def _shift(kept: Kept) -> str:
    return _by_method("shift", studies.SHIFTED_TABLES, lambda *key: mean_and_deviation(kept.values(*key)))


_TABLES: dict[str, Callable[[Kept], str]] = {
    "controls": _controls,
    "table4": _table_4,
    "grids": _grids,
    "checkpoint": _checkpoint,
    "recovery": _recovery,
    "replication": _replication,
    "faithfulness": _faithfulness,
    "shift": _shift,
}


def redraw(kept: Kept, docs: Path) -> None:
    blocks = {name: tabulate(kept) for name, tabulate in _TABLES.items()}
    blocks["syn3-masks"] = f"{_command('table4')} draws this."
    if figure := pictures.masks(kept):
        (docs / "images").mkdir(exist_ok=True)
        figure.savefig(docs / "images" / "syn3-masks.png", dpi=110, metadata={"Software": None})
        caption = "Cells read on twelve rows of syn3, over the cells that the label depends on"
        blocks["syn3-masks"] = f"![{caption}](images/syn3-masks.png)"
    for name, text in blocks.items():
        write_block(docs / "paper.md", name, text)
