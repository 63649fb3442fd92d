"""One run of the suite: a method at a setting, on one split of one table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.results import FOLDER, Record, Results
from benchmarks.suite import ours, peers, prices, tables
from benchmarks.suite.cases import CASES, NOISE_CATEGORY
from benchmarks.suite.peers import Outcome
from benchmarks.suite.prices import Prices
from benchmarks.suite.tables import Split
from diwift_dist.runs.stages import Artifact
from diwift_dist.synthetic import recovery

OURS = "diwift"
AGREEMENT = 0.99
# Each method's settings. "none" is no selection: every column is read. "double" is twice the budget.
SETTINGS = {
    OURS: ("budget", "default", "none", "cost", "agreement", "double"),
    "lightgbm_all": ("none",),
    "lightgbm_fixed": ("budget", "cost"),
    "cegb": ("budget", "cost"),
    "catboost": ("none",),
}


@dataclass(frozen=True)
class Run:
    """`label` names a variant of our method, which `overrides` define; see `ours.fit`."""

    table: str
    split: int
    method: str
    setting: str
    label: str = ""
    overrides: Mapping[str, object] = field(default_factory=dict)

    @property
    def applies(self) -> bool:
        if self.table in CASES:
            return (self.method, self.setting) in CASES[self.table].runs
        if self.setting not in SETTINGS[self.method] or (self.setting == "cost" and self.table not in prices.PRICED):
            return False
        if self.setting == "double":
            return self.table in tables.NOISY
        classes_only = self.method == "catboost" or self.setting == "agreement"
        return not classes_only or tables.TABLES[self.table].task != "regression"

    @property
    def place(self) -> Record:
        """The fields that no two kept records share."""
        place = {"table": self.table, "split": self.split, "method": self.method, "setting": self.setting}
        return place | ({"label": self.label} if self.method == OURS else {})


class Store:
    """The peers' results lie apart from ours, since they outlast any change to the method."""

    def __init__(self, folder: Path = FOLDER) -> None:
        self.ours, self.peers = Results("suite", folder), Results("peers", folder)

    def frame(self) -> pd.DataFrame:
        """A row for each kept run."""
        return pd.DataFrame([{"label": ""} | record for record in self.ours.records() + self.peers.records()])

    def run(self, run: Run) -> Record | None:
        """The kept record, or else a new one; None while another process has it. Changed overrides make it new."""
        if run.method != OURS:
            return self.peers.run(run.place, lambda: self._measure(run))
        key = run.place | {"overrides": dict(run.overrides)}
        if self.ours.records(**run.place) and not self.ours.records(**key):
            self.discard([run])
        return self.ours.run(key, lambda: self._measure(run))

    def discard(self, runs: list[Run]) -> None:
        for results, own in ((self.ours, True), (self.peers, False)):
            if places := [run.place.items() for run in runs if (run.method == OURS) == own]:
                results.discard(lambda record, places=places: any(place <= record.items() for place in places))

    def _measure(self, run: Run) -> Record:
        split = CASES[run.table].draw(run.split) if run.table in CASES else tables.load(run.table, run.split)
        priced, limit = Prices.unit(split.train.X.columns), split.budget
        if run.setting == "cost":
            priced = prices.load(run.table, split.train.X.columns, run.split)
            limit = prices.COST_SHARE * priced.full
        outcome = self._outcome(run, split, priced, limit)
        spent = {"limit": limit, "cost": priced.of_masks(outcome.masks).mean()}
        return figures(split, outcome) | (spent if run.setting in ("budget", "cost") else {})

    def _outcome(self, run: Run, split: Split, priced: Prices, limit: float) -> Outcome:
        if run.method == OURS:
            parameters = {
                "budget": {"max_columns": limit},
                "double": {"max_columns": 2 * limit},
                "default": {},
                "none": {"objective": "none"},
                "cost": {"costs": priced.table, "max_cost": limit, "selection.fallbacks": 0},
                "agreement": {"agreement": AGREEMENT},
            }
            done = {} if run.overrides else _stages_of(run.table, run.split)  # a stage's key knows no constant
            return ours.outcome(split, run.split, parameters[run.setting] | dict(run.overrides), done)
        if run.method == "cegb":
            earlier = self.peers.records(table=run.table, method="cegb", setting=run.setting)
            return peers.cegb(split, priced, limit, earlier[0]["penalty"] if earlier else None)
        if run.method == "lightgbm_fixed":
            return peers.lightgbm_fixed(split, priced, limit)
        return peers.catboost_all(split) if run.method == "catboost" else peers.lightgbm_all(split)


@lru_cache(maxsize=1)
def _stages_of(table: str, split: int) -> dict[str, Artifact]:
    """What the settings share, for as long as the runs stay with this split."""
    return {}


def figures(split: Split, outcome: Outcome) -> Record:
    """`columns` is the mean read per row, of `width`, and `sets` counts the distinct masks."""
    masks = pd.DataFrame(outcome.masks, split.test.X.index, split.test.X.columns)
    record = {
        "points": split.points(outcome.prediction),
        "columns": outcome.masks.sum(1).mean(),
        "width": split.width,
        "sets": len(np.unique(np.packbits(outcome.masks, axis=1), axis=0)),
    }
    if split.task != "regression":
        record["accuracy"] = 100 * np.mean(outcome.prediction.argmax(1) == split.test.y)
    if split.task == "binary":
        record["auc"] = roc_auc_score(split.test.y, outcome.prediction[:, 1])
    if split.known is not None:
        record["tpr"], record["fdr"] = recovery(masks, split.known)
        record["ceiling"] = split.points(split.known.probabilities[masks.index])
    if NOISE_CATEGORY in masks:
        record["noise_read"] = masks[NOISE_CATEGORY].mean()
    return record | outcome.facts
