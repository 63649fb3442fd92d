"""Retrains on disjoint rows: how much their masks agree at each alpha, and what that costs in accuracy."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.datasets import load
from benchmarks.results import Record
from benchmarks.suite import prices, tables
from benchmarks.suite.tables import Part, Split
from diwift_dist.config import Settings
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.train import train
from diwift_dist.model import Model
from diwift_dist.model.format import save_model
from diwift_dist.runs.stages import MemoryStages, Stages
from diwift_dist.stability.summary import agreement
from diwift_dist.storage import Location
from diwift_dist.synthetic import recovery
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tasks.metrics import classification_metrics

TABLES = ("adult", "bank", "magic", "spambase", "taiwan_default", "telco_churn")
HALVES_TABLES = (*TABLES, "german_credit", "heloc", "leads", "mortgage_denial", "support2")
FRONT_TABLES = ("bank", "taiwan_default", "telco_churn", "heloc", "leads", "support2")
SETTINGS = ("budget", "default", "cost")
CHANGES = (("syn1", "syn2"), ("syn3", "invase4"), ("syn2", "syn3"), ("syn3", "syn1"))
ALPHAS = (0, 0.5, 1, 2)
HALVES_ALPHAS = (0, 1)
FRONT_ALPHAS = (0, 0.3, 1, 3)
PARTS = 4
BOOTSTRAPS = 4
Changes = dict[str, object]


def dealt(part: Part, count: int) -> list[Part]:
    """The rows of each class in turn, like cards."""
    by_class = np.argsort(part.y, kind="stable")
    return [Part(part.X.iloc[rows], part.y[rows]) for rows in (np.sort(by_class[n::count]) for n in range(count))]


def disjoint_parts(split: Split, count: int, seed: int) -> list[Dataset]:
    """They share no training row and no validation row, and each fits an encoder of its own."""
    pairs = zip(dealt(split.train, count), dealt(split.valid, count), strict=True)
    return [dataset_from_frames(*fitting, *valid, seed=seed) for fitting, valid in pairs]


def _fit(data: Dataset, stages: Stages, changes: Changes) -> Model:
    return train(data, Settings().updated(changes), SerialExecutor(), stages).fitted.model


def _scored(model: Model, rows: Part) -> tuple[NDArray, pd.DataFrame]:
    probabilities, masks = model.predict_with_mask(model.encoder.encode(rows.X).cells)
    read = pd.DataFrame(masks, rows.X.index, model.encoder.names).reindex(columns=rows.X.columns, fill_value=False)
    return probabilities, read


def _auc(rows: Part, probabilities: NDArray) -> float:
    return classification_metrics(rows.y, probabilities)["auc"]


def _judged(models: Sequence[Model], split: Split) -> Record:
    test = split.test
    predictions, masks = zip(*(_scored(model, test) for model in models), strict=True)
    facts = agreement(np.stack(masks), list(test.X), {name for model in models for name in model.routing_columns})
    return {
        "auc": np.mean([_auc(test, one) for one in predictions]),
        "points": np.mean([split.points(one) for one in predictions]),
        **{key: facts[key] for key in ("per_row", "per_row_without_routing", "columns_per_row")},
    }


def _limit(table: str, setting: str, split: Split, seed: int, folder: Path) -> Changes:
    if setting != "cost":
        return {"selection.max_columns": split.budget} if setting == "budget" else {}
    priced = prices.load(table, split.train.X.columns, seed)
    priced.table.to_csv(folder / "costs.csv", index=False)
    return {"selection.costs": str(folder / "costs.csv"), "selection.max_cost": prices.COST_SHARE * priced.full}


def with_previous(changes: Changes, table: str, setting: str, seed: int) -> Record:
    """One part trains the previous model, and each of the others a successor."""
    split, stages = tables.load(table, seed), MemoryStages()
    first, *others = disjoint_parts(split, PARTS, seed)
    with tempfile.TemporaryDirectory() as scratch:
        common, previous = _limit(table, setting, split, seed, Path(scratch)) | changes, f"{scratch}/previous"
        save_model(_fit(first, stages, common | {"seed": PARTS * seed}), Location.of(previous))

        def successors(alpha: float) -> Record:
            steady = common | {"stability.previous": previous, "stability.alpha": alpha}
            each = enumerate(others, PARTS * seed + 1)
            return _judged([_fit(part, stages, steady | {"seed": own}) for own, part in each], split)

        return {"rows": {str(alpha): successors(alpha) for alpha in ALPHAS}}


@lru_cache(maxsize=1)
def _halves(table: str, seed: int) -> tuple[Split, list[Dataset], Stages]:
    """The next setting reuses their pretraining. Split 0 is left out, since the suite is measured on it."""
    split = tables.load(table, seed + 1)
    return split, disjoint_parts(split, 2, seed), MemoryStages()


def on_halves(changes: Changes, alphas: Sequence[float], table: str, setting: str, seed: int) -> Record:
    """Each half fits its own bootstraps, and then a model with them as its prior."""
    split, halves, stages = _halves(table, seed)
    with tempfile.TemporaryDirectory() as scratch:
        common = _limit(table, setting, split, seed, Path(scratch)) | {"stability.bootstraps": BOOTSTRAPS} | changes

        def pair(alpha: float) -> Record:
            steady, each = common | {"stability.alpha": alpha}, enumerate(halves, 2 * seed)
            return _judged([_fit(half, stages, steady | {"seed": own}) for own, half in each], split)

        return {"rows": {str(alpha): pair(alpha) for alpha in alphas}}


def after_a_change(changes: Changes, before: str, after: str, seed: int) -> Record:
    """The true columns change between the previous model's table and the new one."""
    new, stages, common = load(after, seed + 1000), MemoryStages(), changes | {"seed": seed}
    rows, data = new.frame[new.frame["split"] == "test"], new.dataset(seed)
    test = Part(rows.drop(columns=["label", "split"]), rows["label"].to_numpy())
    models = {"the old model": _fit(load(before, seed).dataset(seed), stages, common)}
    with tempfile.TemporaryDirectory() as folder:
        save_model(models["the old model"], Location.of(folder))
        for alpha in (0, max(ALPHAS)):
            steady = common | {"stability.previous": folder, "stability.alpha": alpha}
            models[f"alpha {alpha}"] = _fit(data, stages, steady)

    def recovered(model: Model) -> Record:
        probabilities, masks = _scored(model, test)
        return dict(zip(("auc", "tpr", "fdr"), (_auc(test, probabilities), *recovery(masks, new.known)), strict=True))

    return {"rows": {name: recovered(model) for name, model in models.items()}}
