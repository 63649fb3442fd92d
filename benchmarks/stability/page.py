"""The measured tables and the picture of the page on stability and tuning."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.pages import markdown_table, mean_and_deviation, write_block
from benchmarks.results import Record, Results
from diwift_dist.stability.front import front_png


def _over_seeds(values: Sequence[float | None], digits: int) -> str:
    known = [value for value in values if value is not None]
    return mean_and_deviation(known, digits) if known else "undefined"


def _grouped(records: list[Record], name: Callable[[Record], str]) -> dict[tuple[str, str], list[Record]]:
    """Each seed's figures, by the record's name and the row's."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        for row, figures in record["rows"].items():
            groups.setdefault((name(record), row), []).append(figures)
    return groups


def _agreement(records: list[Record], measure: str = "auc", title: str = "AUC", digits: int = 4) -> str:
    """A row for each table and setting, then each setting's mean."""
    alphas = list(records[0]["rows"])
    first, last = alphas[0], alphas[-1]
    others = ", ".join(alphas[1:])

    def row(names: tuple[str, str], runs: list[Record]) -> list[str]:
        def mean(alpha: str, figure: str) -> float:  # Phi is undefined only when every fit reads everything
            return float(np.mean([1 if (value := run["rows"][alpha][figure]) is None else value for run in runs]))

        return [
            *names,
            *(f"{mean(alpha, 'per_row'):.2f}" for alpha in alphas),
            f"{mean(last, 'per_row_without_routing'):.2f}",
            f"{mean(first, 'columns_per_row'):.1f}, {mean(last, 'columns_per_row'):.1f}",
            f"{mean(first, measure):.{digits}f}",
            ", ".join(f"{mean(alpha, measure) - mean(first, measure):+.{digits}f}" for alpha in alphas[1:]),
        ]

    groups: dict[tuple[str, str], list[Record]] = {}
    for record in sorted(records, key=lambda record: (record["setting"], record["table"])):
        groups.setdefault((record["setting"], record["table"]), []).append(record)
    for record in records:
        groups.setdefault((record["setting"], "**mean**"), []).append(record)
    header = ["Setting", "Table", f"Phi at alpha {alphas[0]}", *alphas[1:], f"At {alphas[-1]}, without routing"]
    header += [f"Columns at {alphas[0]}, {alphas[-1]}", f"{title} at {first}", f"Change at {others}"]
    table = markdown_table(header, [row(names, runs) for names, runs in groups.items()])
    return f"{table}\n\nSplits of each table: {len({record['seed'] for record in records})}."


def _previous(records: list[Record]) -> str:
    return (
        "## With a previous run\n\nThe training and validation rows are cut into quarters. One trains the previous "
        "model, and each of the others a successor. Phi is between the three successors.\n\n" + _agreement(records)
    )


def _change(records: list[Record]) -> str:
    groups = _grouped(records, lambda record: f"{record['before']} to {record['after']}")
    digits = {"tpr": 1, "fdr": 1, "auc": 4}
    rows = [
        [*key, *(_over_seeds([seed[name] for seed in seeds], places) for name, places in digits.items())]
        for key, seeds in groups.items()
    ]
    return (
        "## When the true columns change\n\nThe previous model was trained on one synthetic table, and the new rows "
        "come from another. TPR and FDR compare the cells read with the new table's true ones, in percent.\n\n"
        + markdown_table(["change", "", "TPR", "FDR", "AUC"], rows)
    )


def _rfe_front(records: list[Record]) -> str:
    rows = [
        [same[0]["label"], *(_over_seeds([p[name]["mean"] for p in same], 3) for name in ("stability", "accuracy"))]
        for same in zip(*(record["front"]["points"] for record in records), strict=True)
    ]
    return markdown_table(["", "Phi", "out-of-bag accuracy"], rows)


def _rfe_transfer(records: list[Record]) -> str:
    digits = {"shared": 1, "phi": 2, "accuracy": 3}
    rows = [
        [row, *(_over_seeds([seed[name] for seed in seeds], places) for name, places in digits.items())]
        for (_, row), seeds in _grouped(records, lambda record: "").items()
    ]
    return markdown_table(["", "genes shared, of 20", "Phi given the prior", "out-of-bag accuracy"], rows)


def _rfe_timing(records: list[Record]) -> str:
    seconds = records[0]["seconds"]
    return f"One fit takes {np.median(seconds):.2f} CPU seconds (median of {len(seconds)})."


def _sweep(records: list[Record]) -> str:
    (record,) = records
    tuning, test = record["tuning"], record["test"]
    rows = [
        [
            trial["number"] or "0 (defaults)",
            *(_figure(trial[name], digits) for name, digits in _TRIAL_DIGITS.items()),
        ]
        for trial in tuning["trials"]
        if trial["status"] == "finalist"
    ]
    return (
        f"## Tuning\n\nThe whole command took {record['wall_seconds'] / 60:.1f} minutes. Of "
        f"{len(tuning['trials'])} trials {tuning['failed']} failed, and trial {tuning['best']} won, with a test AUC of "
        f"{test['auc']:.4f} on {test['columns_per_row']:.1f} columns per row.\n\n"
        + markdown_table(["finalist", "validation log loss", "columns per row", "Phi", "final score"], rows)
    )


_TRIAL_DIGITS = {"log_loss": 4, "columns_per_row": 1, "per_row": 2, "final_score": 4}


def _figure(value: float | None, digits: int) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"


_in_points = partial(_agreement, measure="points", title="Points", digits=1)
_BLOCKS = (
    ("previous", _previous, {"part": "previous"}),
    ("change", _change, {"part": "change"}),
    ("halves", _in_points, {"part": "halves"}),
    ("front", _in_points, {"part": "front"}),
    ("rfe-front", _rfe_front, {"study": "front"}),
    ("rfe-transfer", _rfe_transfer, {"study": "transfer"}),
    ("rfe-timing", _rfe_timing, {"study": "timing"}),
    ("sweep", _sweep, {"part": "sweep"}),
)


def blocks(results: Results) -> dict[str, str]:
    """By name; empty where nothing is kept."""
    return {name: render(records) if (records := results.records(**wanted)) else "" for name, render, wanted in _BLOCKS}


def redraw(results: Results, page: Path) -> None:
    """A part that the page lacks is added at its end."""
    for name, text in blocks(results).items():
        if text:
            if f"<!-- {name} -->" not in page.read_text():
                page.write_text(f"{page.read_text()}\n<!-- {name} -->\n<!-- /{name} -->\n")
            write_block(page, name, text)
    for record in results.records(study="front", seed=0):
        page.with_name("rfe-front.png").write_bytes(front_png(record["front"]))
