"""The measured tables and the picture in docs/stability.md and docs/tuning.md."""

from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.pages import DOCS, markdown_table, mean_and_deviation, write_block
from benchmarks.results import Record, Results
from diwift_dist.stability.front_plot import front_png
from diwift_dist.storage import Location


def _over_seeds(values: Sequence[float | None], digits: int) -> str:
    known = [value for value in values if value is not None]
    return mean_and_deviation(known, digits) if known else "undefined"


def _grouped(records: list[Record], name: Callable[[Record], str]) -> dict[tuple[str, str], list[Record]]:
    """Each seed's figures, by the record's name and the row's."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        for row, figures in record["rows"].items():
            groups.setdefault((name(record), row), []).append(figures.get("test", figures))
    return groups


def _agreement(records: list[Record]) -> str:
    groups, rows = _grouped(records, lambda record: record["table"]), []
    for (table, row), seeds in groups.items():
        gains = [own["auc"] - base["auc"] for own, base in zip(seeds, groups[table, "alpha 0"], strict=True)]
        digits = {"per_row": 2, "per_row_without_routing": 2, "columns_per_row": 1, "auc": 4}
        figures = [_over_seeds([seed[name] for seed in seeds], places) for name, places in digits.items()]
        rows.append([table, row, *figures, f"{np.mean(gains):+.4f}"])
    return markdown_table(["table", "", "Phi", "without routing", "columns per row", "AUC", "against alpha 0"], rows)


def _change(records: list[Record]) -> str:
    groups = _grouped(records, lambda record: f"{record['before']} to {record['after']}")
    digits = {"tpr": 1, "fdr": 1, "auc": 4}
    rows = [
        [*key, *(_over_seeds([seed[name] for seed in seeds], places) for name, places in digits.items())]
        for key, seeds in groups.items()
    ]
    return markdown_table(["change", "", "TPR", "FDR", "AUC"], rows)


def _rfe_front(records: list[Record]) -> str:
    (Location.of(DOCS) / "images" / "rfe-front.png").write_bytes(front_png(records[0]["front"]))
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
    return f"One fit takes {np.median(seconds):.2f} CPU seconds (median of {len(seconds)}; the target is 0.3)."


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
        f"The whole command took {record['wall_seconds'] / 60:.1f} minutes (the target is 15). Of "
        f"{len(tuning['trials'])} trials {tuning['failed']} failed, and trial {tuning['best']} won, with a test AUC of "
        f"{test['auc']:.4f} on {test['columns_per_row']:.1f} columns per row.\n\n"
        + markdown_table(["finalist", "validation log loss", "columns per row", "Phi", "final score"], rows)
    )


_TRIAL_DIGITS = {"log_loss": 4, "columns_per_row": 1, "per_row": 2, "final_score": 4}


def _figure(value: float | None, digits: int) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"


def write(results: Results) -> None:
    blocks = (
        ("stability.md", "previous", _agreement, {"part": "previous"}),
        ("stability.md", "change", _change, {"part": "change"}),
        ("stability.md", "halves", _agreement, {"part": "halves"}),
        ("stability.md", "rfe-front", _rfe_front, {"study": "front"}),
        ("stability.md", "rfe-transfer", _rfe_transfer, {"study": "transfer"}),
        ("stability.md", "rfe-timing", _rfe_timing, {"study": "timing"}),
        ("tuning.md", "sweep", _sweep, {"part": "sweep"}),
    )
    for page, name, render, wanted in blocks:
        records = results.records(**wanted)
        write_block(DOCS / page, name, render(records) if records else "Not measured yet.")
