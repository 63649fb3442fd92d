"""Which runs each study needs. A run that several studies name is fitted once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.datasets import SMALL

PAPER_TABLES = ("syn1", "syn2", "syn3", "coat", "adult", "bank", "credit")
KNOWN_TABLES = ("syn1", "syn2", "syn3", "invase4", "invase6")
OWN_GENERATORS = ("categorical", "nested", "skewed", "duplicated", "multiclass")
SMALL_TABLES = (*SMALL, "breast_cancer")
SHIFTED_TABLES = ("coat_shift", "bank_time", "syn3-spurious")
ABLATION_TABLES = ("syn3", "coat", "adult", "bank", "credit", *SHIFTED_TABLES)
FAITHFULNESS_TABLES = ("syn3", "adult", "bank")
CHECKPOINT_TABLES = ("coat", "syn3")
CHECKPOINTS = (25, 50, 75)  # percent of the usual pretraining

PEERS = ("lightgbm", "lightgbm-fixed", "lasso", "tree", "l2x", "cl2x", "invase", "tabnet", "paper")
EVERY_METHOD = ("routed", "none", *PEERS)
SHIFT_METHODS = tuple(method for method in EVERY_METHOD if method != "lightgbm-fixed")
PICTURED_METHODS = ("routed", "paper", "invase", "tabnet")

# The only setting that differs between tables. Small tables may read half of their columns.
COLUMN_BOUNDS = {"adult": 6, "bank": 5, "credit": 6, "breast_cancer": 15}
COLUMN_BOUNDS |= {name: 7 if name.startswith("adult") else 8 for name in SMALL}


@dataclass(frozen=True)
class Run:
    table: str
    method: str
    seed: int
    columns: int | None

    @property
    def is_ours(self) -> bool:
        """Whether a change to the default method or to its network makes this result stale."""
        return self.method == "none" or self.method.startswith("routed")

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Run":
        return cls(record["table"], record["method"], record["seed"], record["columns"])


def usual_bound(table: str, method: str) -> int | None:
    """The paper's baselines choose their number of columns on validation, as they do there."""
    return COLUMN_BOUNDS.get(table) if method == "lightgbm-fixed" or method.startswith("routed") else None


def _grid(tables: Iterable[str], methods: Sequence[str], seeds: int) -> list[Run]:
    return [
        Run(table, method, seed, usual_bound(table, method))
        for table in tables
        for method in methods
        for seed in range(seeds)
    ]


STUDIES: dict[str, list[Run]] = {
    "targets": [
        *_grid(("adult", "bank"), ("routed", "lightgbm", "lightgbm-fixed"), 10),
        *_grid(("credit", "coat", "coat_shift"), ("routed", "lightgbm"), 10),
        *_grid((*KNOWN_TABLES, "syn3-wide", "syn3-spurious", *OWN_GENERATORS), ("routed",), 5),
        *_grid((*SMALL_TABLES, "bank_time"), ("routed", "none"), 5),
    ],
    "table4": [*_grid(PAPER_TABLES, ("routed",), 10), *_grid(PAPER_TABLES, EVERY_METHOD, 3)],
    "masks": _grid(("syn3",), PICTURED_METHODS, 1),
    "faithfulness": _grid(FAITHFULNESS_TABLES, EVERY_METHOD, 3),
    "recovery": [Run("syn1", "l2x", seed, 2) for seed in range(3)] + _grid(("syn1", "syn2", "syn3"), EVERY_METHOD, 3),
    "shift": _grid(SHIFTED_TABLES, SHIFT_METHODS, 3),
    "ablation": _grid(ABLATION_TABLES, ("routed", "routed-no-influence", "none"), 3),
    "checkpoint": _grid(CHECKPOINT_TABLES, ("routed", "none", *(f"routed-pretrain-{p}" for p in CHECKPOINTS)), 3),
}


def plan(studies: Sequence[str], tables: Sequence[str], methods: Sequence[str], seeds: int | None) -> list[Run]:
    """Seed by seed, so that an interrupted run leaves every table equally full; an empty filter lets all pass.

    Runs on one table stay together, because they share its encoding and its pretraining.
    """
    named = dict.fromkeys(run for study in studies or STUDIES for run in STUDIES[study])
    runs = [
        run
        for run in named
        if (not tables or run.table in tables)
        and (not methods or run.method in methods or ("ours" if run.is_ours else "peers") in methods)
        and (seeds is None or run.seed < seeds)
    ]
    order = list(dict.fromkeys(run.table for run in runs))
    return sorted(runs, key=lambda run: (run.seed, order.index(run.table)))
