"""Which runs each study needs. A run that several studies name is fitted once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

REAL_TABLES = ("coat", "adult", "bank", "credit")
KNOWN_TABLES = ("syn1", "syn2", "syn3")
PAPER_TABLES = (*KNOWN_TABLES, *REAL_TABLES)
SHIFTED_TABLES = ("coat_shift", "bank_time", "syn3-spurious")
FAITHFULNESS_TABLES = ("syn3", "adult", "bank")
CHECKPOINTS = (25, 50, 75)  # percent of the pretraining

BASELINES = ("lightgbm", "lasso", "tree", "l2x", "cl2x", "invase", "tabnet")
MASKING_METHODS = ("routed", *BASELINES[1:], "paper-hard")
EVERY_METHOD = ("routed", "paper-no-selection", *BASELINES, "paper-hard", "paper")
CONTROLS = ("paper", "paper-untrained", "paper-no-selection", "paper-hard")
PICTURED_METHODS = ("routed", "paper-hard", "invase", "tabnet")


@dataclass(frozen=True)
class Run:
    table: str
    method: str
    seed: int
    columns: int | None = None  # the number that a baseline must read; otherwise it chooses on validation rows


def _grid(tables: Iterable[str], methods: Sequence[str], seeds: int = 3) -> list[Run]:
    return [Run(table, method, seed) for table in tables for method in methods for seed in range(seeds)]


STUDIES = {
    "controls": _grid(REAL_TABLES, CONTROLS),
    "table4": _grid(PAPER_TABLES, EVERY_METHOD),
    "replication": [Run("syn1", "l2x", seed, 2) for seed in range(3)],
    "shift": _grid(SHIFTED_TABLES, EVERY_METHOD),
    "checkpoint": _grid(("coat",), ("paper", *(f"paper-checkpoint-{percent}" for percent in CHECKPOINTS))),
    "grids": _grid(REAL_TABLES, ("paper", "paper-tuned")),
}


def plan(studies: Sequence[str], tables: Sequence[str], methods: Sequence[str], seeds: int) -> list[Run]:
    """Seed by seed, so that an interrupted run leaves every table equally full; an empty filter lets all pass.

    Runs on one table stay together, because they share its encoding and its pretraining.
    """
    named = dict.fromkeys(run for study in studies or STUDIES for run in STUDIES[study])
    runs = [
        run
        for run in named
        if (not tables or run.table in tables) and (not methods or run.method in methods) and run.seed < seeds
    ]
    order = list(dict.fromkeys(run.table for run in runs))
    return sorted(runs, key=lambda run: (run.seed, order.index(run.table)))
