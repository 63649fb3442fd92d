"""Stability control, tuning time and biased RFE: `python -m benchmarks.stability [PART...]`.

Kept results are skipped, and the tables in docs/stability.md and docs/tuning.md are redrawn from all of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import stability_pages, stability_rfe
from benchmarks.datasets import load
from benchmarks.results import Record, Results
from diwift_dist import synthetic
from diwift_dist.config import Settings
from diwift_dist.config.tuning import DEFAULT_TRIALS
from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.executor import SerialExecutor
from diwift_dist.model import Model
from diwift_dist.pipeline.train import train
from diwift_dist.runs.model_format import save_model
from diwift_dist.stability.summary import agreement
from diwift_dist.stages import MemoryStages, Stages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.frames import dataset_from_table

BUDGETS = {"bank": 5, "adult": 6}
PARTS = 5
ALPHAS = (0, 0.3, 1)
HALVES_ALPHAS = (0, 1)
BOOTSTRAPS = 5
CHANGES = (("syn1", "syn2"), ("syn3", "invase4"), ("syn2", "syn3"), ("syn3", "syn1"))


def disjoint_parts(frame: pd.DataFrame, parts: int, seed: int) -> list[Dataset]:
    """They share no training row and no validation row, and each fits an encoder of its own."""
    shuffled = frame[frame["split"] != "test"].sample(frac=1, random_state=seed)
    turns = shuffled.groupby(["split", "label"]).cumcount() % parts
    return [dataset_from_table(shuffled[turns == part].reset_index(drop=True), seed=seed) for part in range(parts)]


def fitted_model(data: Dataset, stages: Stages, changes: dict[str, Any]) -> Model:
    return train(data, Settings().updated(changes), SerialExecutor(), stages).fitted.model


def scored(model: Model, rows: pd.DataFrame) -> tuple[float, pd.DataFrame]:
    probabilities, masks = model.score(model.encoder.encode(rows).cells)
    auc = classification_metrics(model.encoder.encode_labels(rows["label"]), probabilities)["auc"]
    return auc, pd.DataFrame(masks, rows.index, model.encoder.names)


def judged(models: Sequence[Model], frame: pd.DataFrame) -> Record:
    """On validation rows, for choosing; and on test rows, for the docs."""
    names, routing = list(frame.columns.drop(["label", "split"])), {n for m in models for n in m.routing_columns}
    figures = {}
    for split in ("valid", "test"):
        aucs, masks = zip(*(scored(model, frame[frame["split"] == split]) for model in models), strict=True)
        facts = agreement(np.stack([mask.reindex(columns=names, fill_value=False) for mask in masks]), names, routing)
        wanted = ("per_row", "per_row_without_routing", "columns_per_row")
        figures[split] = {"auc": np.mean(aucs), **{name: facts[name] for name in wanted}}
    return figures


def with_previous(table: str, seed: int) -> Record:
    """One part trains the previous model, and each of the others a successor."""
    frame, stages = load(table, seed).frame, MemoryStages()
    first, *parts = disjoint_parts(frame, PARTS, seed)
    budget = {"selection.max_columns": BUDGETS[table]}

    def successors(changes: dict[str, Any]) -> Record:
        seeds = range(PARTS * seed + 1, PARTS * (seed + 1))
        each = zip(parts, seeds, strict=True)
        return judged([fitted_model(part, stages, budget | changes | {"seed": own}) for part, own in each], frame)

    previous = fitted_model(first, stages, budget | {"seed": PARTS * seed})
    with tempfile.TemporaryDirectory() as folder:
        save_model(previous, Location.of(folder))
        rows = {f"alpha {a}": successors({"stability.previous": folder, "stability.alpha": a}) for a in ALPHAS}
    return {"rows": {"no previous": successors({}), **rows}}


def after_a_change(before: str, after: str, seed: int) -> Record:
    """The true columns change between the previous model's table and the new one."""
    old, new, stages = load(before, seed), load(after, seed + 1000), MemoryStages()
    assert new.known is not None
    data, previous = new.dataset(seed), fitted_model(old.dataset(seed), stages, {"seed": seed})

    def recovered(model: Model) -> Record:
        figures = {}
        for split in ("valid", "test"):
            auc, masks = scored(model, new.frame[new.frame["split"] == split])
            tpr, fdr = synthetic.recovery(masks, new.known)
            figures[split] = {"auc": auc, "tpr": tpr, "fdr": fdr}
        return figures

    rows = {"the old model": recovered(previous), "no previous": recovered(fitted_model(data, stages, {"seed": seed}))}
    with tempfile.TemporaryDirectory() as folder:
        save_model(previous, Location.of(folder))
        rows["default alpha"] = recovered(fitted_model(data, stages, {"seed": seed, "stability.previous": folder}))
    return {"rows": rows}


def on_halves(table: str, seed: int) -> Record:
    frame, stages = load(table, seed).frame, MemoryStages()
    halves = disjoint_parts(frame, 2, seed)

    def pipelines(alpha: float) -> Record:
        changes = {
            "selection.max_columns": BUDGETS[table],
            "stability.bootstraps": BOOTSTRAPS,
            "stability.alpha": alpha,
        }
        return judged(
            [fitted_model(half, stages, changes | {"seed": 2 * seed + i}) for i, half in enumerate(halves)], frame
        )

    return {"rows": {f"alpha {alpha}": pipelines(alpha) for alpha in HALVES_ALPHAS}}


def sweep(table: str, seed: int) -> Record:
    """The whole command, engines included. Its wall time means something only on an idle machine."""
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "table.parquet"), Path(folder, "run")
        load(table, seed).frame.to_parquet(file)
        command = [sys.executable, "-m", "diwift_dist", "run", file, "--target", "label", "--split-column", "split"]
        start = time.perf_counter()
        subprocess.run([*command, "--tune", str(DEFAULT_TRIALS), "--seed", str(seed), "--out", out], check=True)
        seconds, metrics = time.perf_counter() - start, json.loads((out / "metrics.json").read_text())
    return {"wall_seconds": seconds, "test": metrics["test"], "tuning": metrics["tuning"]}


def jobs(part: str, seeds: int) -> Iterator[tuple[Record, Callable[..., Record]]]:
    """Each run's key, which is also its arguments, and its function."""
    if part == "sweep":
        yield {"table": "bank", "seed": 0}, sweep
    elif part == "rfe":
        yield from stability_rfe.jobs(seeds)
    elif part == "change":
        yield from (({"before": a, "after": b, "seed": s}, after_a_change) for s in range(seeds) for a, b in CHANGES)
    else:
        function = with_previous if part == "previous" else on_halves
        yield from (({"table": table, "seed": seed}, function) for seed in range(seeds) for table in BUDGETS)


def main() -> None:
    names = ("previous", "change", "halves", "sweep", "rfe")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(names)}; or pages, to run nothing")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--redo", action="store_true", help="discard these parts' kept results first")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*names, "pages"}:
        parser.error(f"there is no part {unknown.pop()}")
    results = Results("stability")
    for part in (name for name in names if name in (arguments.parts or names)):
        if arguments.redo:
            results.discard(lambda record, part=part: record["part"] == part)
        for key, function in jobs(part, arguments.seeds):
            if record := results.run({"part": part, **key}, partial(function, **key)):
                print(part, key, f"{record['cpu_seconds']} CPU s", flush=True)
    stability_pages.write(results)


if __name__ == "__main__":
    main()
