"""Fit one run, and measure everything that any study wants from it."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache, partial

import pandas as pd

from benchmarks.datasets import load
from benchmarks.paper import grids
from benchmarks.paper.studies import CHECKPOINTS, FAITHFULNESS_TABLES, MASKING_METHODS, Run
from benchmarks.results import Record, Results
from diwift_dist.baselines import TRIALS
from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor, Trial
from diwift_dist.baselines.methods import METHODS, Method, measure, tune
from diwift_dist.baselines.network import judge
from diwift_dist.config import Settings
from diwift_dist.fit.fit import fit_model
from diwift_dist.synthetic import Synthetic, recovery
from diwift_dist.tables.rows import in_memory

PICTURED_ROWS = 12


def _fit_published(task: BenchmarkData, **changes: object) -> MaskedPredictor:
    settings = task.settings.updated({"selection.objective": "paper", **changes})
    return fit_model(task.data, settings, stages=task.stages).model


def _fit_without_gates(task: BenchmarkData) -> MaskedPredictor:
    return _fit_published(task, **{"paper.steps": 0, "selection.always": task.data.encoder.names})


def _published(title: str, changes: Mapping[str, object]) -> Method:
    return Method(title, partial(_fit_published, **changes), is_diwift=True)


BENCHMARKED = {
    **{name: METHODS[name] for name in ("lightgbm", *MASKING_METHODS[:-1])},
    "paper": _published("Published, soft gates", {}),
    "paper-hard": _published("Published, hard gates", {"paper.gates": "hard"}),
    "paper-untrained": _published("An untrained soft selector", {"paper.steps": 0}),
    "paper-no-selection": Method("No selection", _fit_without_gates, is_diwift=True),
    "paper-tuned": _published("Published, after the sweep", {}),
    **{f"paper-checkpoint-{p}": _published(f"{p}%", {"paper.checkpoint": p / 100}) for p in CHECKPOINTS},
}


def _pictured(known: Synthetic, masks: pd.DataFrame) -> dict[str, list[str]]:
    """The first test rows, whatever the method made of them; one digit for each column."""
    first = masks.sort_index().head(PICTURED_ROWS)
    parts = {"read": first, "truth": known.truth.loc[first.index]}
    return {name: ["".join(map(str, row)) for row in part.to_numpy(int)] for name, part in parts.items()}


@lru_cache(maxsize=1)
def _prepared(table: str, seed: int) -> tuple[BenchmarkData, Synthetic | None]:
    loaded = load(table, seed)
    return BenchmarkData(loaded.dataset(seed), Settings(seed=seed)), loaded.known


def _compute(run: Run, trials: list[Trial] | None, base: Settings) -> Record:
    task, known = _prepared(run.table, run.seed)
    task = replace(task, settings=base.updated({"seed": run.seed, "selection.max_columns": run.columns}))
    assert task.data.test is not None
    method, test = BENCHMARKED[run.method], in_memory(task.data.test)
    tuned = tune(method, task, trials or method.trials(task)[:TRIALS])
    judged = run.table in FAITHFULNESS_TABLES and run.method in MASKING_METHODS
    figures = measure(tuned, test, judge(task) if judged else None, run.seed)
    if known is not None:
        masks = pd.DataFrame(
            tuned.scorer.predict_with_mask(test.cells)[1], index=test.ids, columns=task.data.encoder.names
        )
        figures["tpr"], figures["fdr"] = recovery(masks, known)
        if (run.table, run.seed) == ("syn3", 0):
            figures["picture"] = _pictured(known, masks)
    return figures


def complete(run: Run, results: Results, base: Settings) -> Record | None:
    """The run's record, or None if it must wait for another process.

    A baseline's trials and the sweep run on seed 0, and later seeds repeat the settings that won there.
    """
    trials = None
    if run.method == "paper-tuned":
        key = asdict(replace(run, method="sweep", seed=0))
        if (sweep := results.run(key, lambda: grids.search(_prepared(run.table, 0)[0].data, base))) is None:
            return None
        trials = [sweep["changes"]]
    elif run.seed and not BENCHMARKED[run.method].is_diwift:
        if (first := complete(replace(run, seed=0), results, base)) is None:
            return None
        trials = [first["trial"]]
    return results.run(asdict(run), lambda: _compute(run, trials, base))
