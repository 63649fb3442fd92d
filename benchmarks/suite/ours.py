"""Our method, fitted and scored through the public estimators as a user would."""

import time
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np

import diwift_dist
from benchmarks.suite.peers import Outcome
from benchmarks.suite.tables import Split
from diwift_dist.fit.select import GROWTH
from diwift_dist.runs.stages import Artifact, stage_key

COVERAGE = 0.9


@cache
def warm_up() -> None:
    """A tiny fit, so that no timed one pays for imports."""
    X = np.random.default_rng(0).standard_normal((200, 3))
    diwift_dist.DIWIFTClassifier(settings={"effort": 0.01}).fit(X, np.arange(len(X)) % 2)


@dataclass
class SharedStages:
    """One fit's stages, of which an earlier fit may have computed some, such as pretraining under another setting.

    done: each stage's output by its key, with the CPU seconds that it took. used: the keys of this fit.
    saved: the CPU seconds that it would have spent on the earlier fits' stages.
    """

    done: MutableMapping[str, Artifact]
    used: set[str] = field(default_factory=set)
    saved: float = 0.0

    def run(self, name: str, inputs: Mapping[str, object], compute: Callable[[], Artifact]) -> Artifact:
        key = stage_key(name, inputs)
        if key not in self.done:
            start = time.process_time()
            self.done[key] = replace(compute(), key=key, seconds=time.process_time() - start)
        elif key not in self.used:
            self.saved += self.done[key].seconds
        self.used.add(key)
        return self.done[key]


def fit(split: Split, seed: int, overrides: Mapping[str, Any]) -> Any:
    """An override's name says what it changes.

    `max_columns` is a parameter of the estimator, `selection.depth` and `effort` are settings,
    `growth.backward_depth` is a field of `Growth`, and `package.module:NAME` is any other constant. The last two are
    replaced during the fit.
    """
    estimator = diwift_dist.DIWIFTRegressor() if split.task == "regression" else diwift_dist.DIWIFTClassifier()
    constants = {name: value for name, value in overrides.items() if ":" in name}
    parameters = {name: value for name, value in overrides.items() if name in estimator.get_params()}
    growth = {name: value for name, value in overrides.items() if name.startswith("growth.")}
    settings = {name: value for name, value in overrides.items() if name not in constants | parameters | growth}
    fields = {name.removeprefix("growth."): value for name, value in growth.items()}
    constants["diwift_dist.fit.select:GROWTH"] = replace(GROWTH, **fields)
    estimator.set_params(**{"random_state": seed, "settings": settings} | parameters)
    with ExitStack() as replaced:
        for name, value in constants.items():
            replaced.enter_context(patch(name.replace(":", "."), value))
        return estimator.fit(*split.train, *split.valid)


def outcome(split: Split, seed: int, overrides: Mapping[str, Any], done: MutableMapping[str, Artifact]) -> Outcome:
    """`done` holds the stages of earlier fits, and gets this one's. Its seconds are those of a fit from nothing."""
    warm_up()
    start, (X, y), stages = time.process_time(), split.test, SharedStages(done)
    with patch("diwift_dist.runs.stages.MemoryStages", return_value=stages):
        model = fit(split, seed, overrides)
    seconds = time.process_time() - start + stages.saved
    facts = {"fit_seconds": round(seconds, 2), "withheld": list(model.model_.withheld_columns)}
    facts["withheld_in_part"] = [entry["column"] for entry in model.facts_.get("withheld_in_part", [])]
    facts["candidate"] = model.facts_.get("candidate")
    masks = model.select(X).to_numpy()
    if split.task != "regression":
        return Outcome(model.predict_proba(X), masks, facts)
    low, high = np.asarray(model.predict_interval(X, coverage=COVERAGE)).T
    return Outcome(model.predict(X), masks, facts | {"coverage": np.mean((low <= y) & (y <= high)), "rows": len(y)})
