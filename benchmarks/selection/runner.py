"""Fit one run, and measure everything that any study wants from it."""

from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.datasets import load
from benchmarks.results import Record, Results
from benchmarks.selection.studies import CHECKPOINTS, FAITHFULNESS_TABLES, Run
from diwift_dist.baselines import TRIALS
from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor, Trial
from diwift_dist.baselines.methods import METHODS, Method, measure, tune
from diwift_dist.baselines.network import judge
from diwift_dist.config import Settings
from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.model import Model
from diwift_dist.pipeline.fit import fit_model, fit_reference
from diwift_dist.synthetic import Synthetic, recovery
from diwift_dist.tables.rows import in_memory

PICTURED_ROWS = 12


def _fit_changed(changes: dict[str, Any], task: BenchmarkData) -> MaskedPredictor:
    return fit_model(task.data, task.settings.updated(changes), stages=task.stages).model


def _fit_pretrained_less(percent: int, task: BenchmarkData) -> MaskedPredictor:
    usual = fit_reference(task.data, task.settings, stages=task.stages).facts["pretrain_steps"]
    return _fit_changed({"pretrain.steps": max(1, round(usual * percent / 100 / task.settings.effort))}, task)


_NO_INFLUENCE = {"selection.influence_weight": 0, "influence.screen": False}
BENCHMARKED = {
    **METHODS,
    "routed-no-influence": Method("Routed, without influence", partial(_fit_changed, _NO_INFLUENCE)),
    **{f"routed-pretrain-{p}": Method(f"{p}%", partial(_fit_pretrained_less, p)) for p in CHECKPOINTS},
}


def _against_truth(known: Synthetic, masks: pd.DataFrame) -> dict[str, Any]:
    labels = known.table["label"][masks.index]
    tpr, fdr = recovery(masks, known)
    figures = {
        "ceiling": classification_metrics(labels, known.probabilities[masks.index])["auc"],
        "tpr": tpr,
        "fdr": fdr,
    }
    if known.copies:
        read = masks.reindex(columns=known.truth.columns, fill_value=False)
        both = [read[copy] & read[original] for copy, original in known.copies.items()]
        figures["rows_reading_both_copies"] = np.any(both, axis=0).mean()
    return figures


def _pictured(known: Synthetic, masks: pd.DataFrame) -> dict[str, list[str]]:
    """The first test rows, whatever the method made of them; one digit for each column."""
    first = masks.sort_index().head(PICTURED_ROWS)
    parts = {"read": first, "truth": known.truth.loc[first.index]}
    return {name: ["".join(map(str, row)) for row in part.to_numpy(int)] for name, part in parts.items()}


@lru_cache(maxsize=1)
def _prepared(table: str, seed: int) -> tuple[BenchmarkData, Synthetic | None]:
    loaded = load(table, seed)
    return BenchmarkData(loaded.dataset(seed), Settings(seed=seed)), loaded.known


def _compute(run: Run, trials: list[Trial] | None, base: Settings) -> dict[str, Any]:
    task, known = _prepared(run.table, run.seed)
    task = replace(task, settings=base.updated({"seed": run.seed, "selection.max_columns": run.columns}))
    assert task.data.test is not None
    method, test = BENCHMARKED[run.method], in_memory(task.data.test)
    tuned = tune(method, task, trials or method.trials(task)[:TRIALS])
    judged = run.table in FAITHFULNESS_TABLES and run.seed < 3 and run.method in METHODS
    figures = measure(tuned, test, judge(task) if judged else None, run.seed)
    probabilities, read = tuned.scorer.predict_with_mask(test.cells)
    if task.class_count == 2:
        figures["calibration_gap"] = probabilities[:, 1].mean() - test.labels.mean()
    if isinstance(tuned.scorer, Model):
        figures["withheld"] = tuned.scorer.withheld_columns
    if known is not None:
        masks = pd.DataFrame(read, index=test.ids, columns=task.data.encoder.names)
        figures |= _against_truth(known, masks)
        if (run.table, run.seed) == ("syn3", 0):
            figures["picture"] = _pictured(known, masks)
    return figures


def complete(run: Run, results: Results, base: Settings) -> Record | None:
    """The run's record, or None if it must wait for another process.

    A method with trials is tuned on seed 0, and later seeds repeat the trial that won there.
    """
    trials = None
    if run.seed and not run.is_ours:
        first = complete(replace(run, seed=0), results, base)
        if first is None:
            return None
        trials = [first["trial"]]
    return results.run(asdict(run), lambda: _compute(run, trials, base))
