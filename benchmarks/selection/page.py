"""Redraw docs/benchmarks.md from the kept results."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.pages import markdown_table, mean_and_deviation, write_block
from benchmarks.selection import pictures, published, studies, targets
from benchmarks.selection.kept import Kept
from benchmarks.sources import SOURCES
from diwift_dist.baselines.methods import METHODS

Cell = Callable[[str, str], str]


def _by_method(tables: Sequence[str], cell: Cell, methods: Sequence[str] = studies.EVERY_METHOD) -> str:
    rows = [(METHODS[method].title, *(cell(table, method) for table in tables)) for method in methods]
    return markdown_table(["Method", *tables], rows)


def _means(kept: Kept, table: str, method: str, style: str, *figures: str) -> str:
    values = [kept.values(table, method, figure) for figure in figures]
    return f"{style.format(*map(np.mean, values))} ({len(values[0])})" if all(values) else "not run"


def _table_4(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        beside = f"<br>*{published.AUC[method][table]:.4f}*" if method in published.AUC else ""
        return mean_and_deviation(kept.values(table, method)) + beside

    return _by_method(studies.PAPER_TABLES, cell)


def _columns(kept: Kept) -> str:
    return _by_method(studies.PAPER_TABLES, lambda *key: _means(kept, *key, "{:.1f}", "columns_per_row"))


def _recovery(kept: Kept) -> str:
    return _by_method(("syn1", "syn2", "syn3"), lambda *key: _means(kept, *key, "{:.0f} / {:.0f}", "tpr", "fdr"))


def _replication(kept: Kept) -> str:
    runs = {"L2X, told to read two columns": kept.runs("syn1", "l2x", 2), "INVASE": kept.runs("syn1", "invase")}
    rows = [
        (title, published.SYN1_TPR, *(mean_and_deviation([run[name] for run in found], 1) for name in ("tpr", "fdr")))
        for title, found in runs.items()
    ]
    return markdown_table(["On syn1", "Published TPR", "TPR here", "FDR here"], rows)


def _faithfulness(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        judged = Kept([run for run in kept.runs(table, method) if "flip_rate" in run])
        return _means(judged, table, method, "{:.1%} / {:.4f} / {:.4f}", "flip_rate", "judged_auc", "auc")

    return _by_method(studies.FAITHFULNESS_TABLES, cell)


def _shift(kept: Kept) -> str:
    return _by_method(studies.SHIFTED_TABLES, lambda *key: mean_and_deviation(kept.values(*key)), studies.SHIFT_METHODS)


def _ablation(kept: Kept) -> str:
    header = ["Table", "Routed", "Gain over routed without influence", "Gain over No-selection"]
    rows = [
        (
            table,
            mean_and_deviation(kept.values(table, "routed")),
            *(kept.difference(table, "routed", other) for other in ("routed-no-influence", "none")),
        )
        for table in studies.ABLATION_TABLES
    ]
    return markdown_table(header, rows)


def _checkpoint(kept: Kept) -> str:
    rows = [
        (table, *(kept.difference(table, f"routed-pretrain-{percent}", "routed") for percent in studies.CHECKPOINTS))
        for table in studies.CHECKPOINT_TABLES
    ]
    return markdown_table(["Table", *(f"{percent}% of the pretraining" for percent in studies.CHECKPOINTS)], rows)


def _sources(kept: Kept) -> str:
    rows = [(f"[{name}]({source.page})", source.credit, source.licence) for name, source in SOURCES.items()]
    return markdown_table(["Table", "Made by", "Licence, as reported"], rows)


_TABLES: dict[str, Callable[[Kept], str]] = {
    "targets": targets.table,
    "table4": _table_4,
    "columns": _columns,
    "recovery": _recovery,
    "replication": _replication,
    "faithfulness": _faithfulness,
    "shift": _shift,
    "ablation": _ablation,
    "checkpoint": _checkpoint,
    "sources": _sources,
}
_PICTURES: dict[str, tuple[Callable[[Kept], Figure | None], str]] = {
    "syn3-masks": (pictures.masks, "Cells read on twelve rows of syn3, over the cells that the label depends on"),
    "auc-against-columns": (pictures.auc_against_columns, "Mean test AUC against columns per row"),
}


def redraw(kept: Kept, docs: Path) -> None:
    page = docs / "benchmarks.md"
    for name, tabulate in _TABLES.items():
        write_block(page, name, tabulate(kept))
    (docs / "images").mkdir(exist_ok=True)
    for name, (plot, caption) in _PICTURES.items():
        figure, path = plot(kept), docs / "images" / f"{name}.png"
        if figure is None:
            path.unlink(missing_ok=True)
        else:
            figure.savefig(path, dpi=110, metadata={"Software": None})
        write_block(page, name, f"![{caption}](images/{path.name})" if figure else "Not run.")
