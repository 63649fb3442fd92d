"""Redraw the tables and the picture of the page from the kept results."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.pages import NO_FIGURE, markdown_table, mean_and_deviation, write_block
from benchmarks.paper import pictures, studies, table_4
from benchmarks.paper.kept import Kept
from benchmarks.paper.runner import BENCHMARKED

Cell = Callable[[str, str], str]
Row = Sequence[object]


def _table(header: Row, rows: Sequence[Row], labels: int = 1, quoted: Sequence[Row] = ()) -> str:
    """The rows and columns with a result after the first `labels` cells, below any rows `quoted` from the paper."""
    measured = [row for row in rows if any(cell != NO_FIGURE for cell in row[labels:])]
    shown = [at for at in range(len(header)) if any(row[at] != NO_FIGURE for row in measured)]
    titles, *lines = ([row[at] for at in shown] for row in (header, *quoted, *measured))
    return markdown_table(titles, lines) if measured else ""


def _by_method(tables: Sequence[str], cell: Cell, methods: Sequence[str] = studies.EVERY_METHOD) -> str:
    rows = [(BENCHMARKED[method].title, *(cell(table, method) for table in tables)) for method in methods]
    return _table(["Method", *tables], rows)


def _means(kept: Kept, table: str, method: str, style: str, *figures: str) -> str:
    values = [kept.values(table, method, figure) for figure in figures]
    return f"{style.format(*map(np.mean, values))} ({len(values[0])})" if all(values) else NO_FIGURE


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
    return _table(["Test AUC", *studies.REAL_TABLES], cells, quoted=[published])


def _table_4(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        beside = f"<br>*{table_4.AUC[method][table]:.4f}*" if method in table_4.AUC else ""
        own = _means(kept, table, method, "{:.4f} on {:.1f}", "auc", "columns_per_row")
        return own if own == NO_FIGURE else own + beside

    return _by_method(studies.PAPER_TABLES, cell)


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
    return _table(["Table", "Trials", "Failed", "Winner", "Test AUC over the defaults'"], rows)


def _checkpoint(kept: Kept) -> str:
    gaps = [kept.difference("coat", f"paper-checkpoint-{percent}", "paper") for percent in studies.CHECKPOINTS]
    return _table([f"After {percent}% of the steps" for percent in studies.CHECKPOINTS], [gaps], labels=0)


def _recovery(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        return _means(kept, table, method, "{:.0f} / {:.0f}", "tpr", "fdr")

    return _by_method(studies.KNOWN_TABLES, cell, studies.MASKING_METHODS)


def _replication(kept: Kept) -> str:
    runs = {"L2X, told to read two columns": kept.runs("syn1", "l2x", 2), "INVASE": kept.runs("syn1", "invase")}
    rows = [
        (title, table_4.SYN1_TPR, *(mean_and_deviation([run[name] for run in found], 1) for name in ("tpr", "fdr")))
        for title, found in runs.items()
    ]
    return _table(["On syn1", "Published TPR", "TPR here", "FDR here"], rows, labels=2)


def _faithfulness(kept: Kept) -> str:
    def cell(table: str, method: str) -> str:
        return _means(kept, table, method, "{:.1%} / {:.4f}", "flip_rate", "judged_auc")

    return _by_method(studies.FAITHFULNESS_TABLES, cell, studies.MASKING_METHODS)


def _shift(kept: Kept) -> str:
    return _by_method(studies.SHIFTED_TABLES, lambda *key: mean_and_deviation(kept.values(*key)))


# Each table, under its title and caption. One without a result is left out whole.
_SECTIONS: tuple[tuple[str, str, Callable[[Kept], str]], ...] = (
    ("Controls", "The controls have the same inputs, pretraining and retraining as the soft gates.", _controls),
    ("Beside the paper's Table 4", "Test AUC, on so many columns per row.", _table_4),
    ("The paper's grids", "The winner on the first seed's validation rows is fitted on each seed.", _grids),
    ("An earlier checkpoint", "The change in test AUC on Coat, from weights taken during pretraining.", _checkpoint),
    ("Finding the true columns", "TPR / FDR, in percent.", _recovery),
    ("Replication", "These versions of L2X and INVASE, against their own papers.", _replication),
    ("Faithfulness", "Flipped decisions / judged AUC, as `diwift compare` gives them.", _faithfulness),
    ("Distribution shift", "Test AUC. coat_shift is the table of the paper's section 5.7.", _shift),
)


def redraw(kept: Kept, page: Path) -> None:
    sections = [(title, caption, tabulate(kept)) for title, caption, tabulate in _SECTIONS]
    if figure := pictures.masks(kept):
        figure.savefig(page.with_name("syn3-masks.png"), dpi=110, metadata={"Software": None})
        caption = "Twelve test rows of syn3. Blue cells decide the label, and dots are the cells that a method read."
        sections.append(("Masks", caption, "![The cells that each method read](syn3-masks.png)"))
    shown = (f"## {title}\n\n{caption}\n\n{body}" for title, caption, body in sections if body)
    write_block(page, "results", "\n\n".join(shown))
