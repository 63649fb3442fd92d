"""Progress and timing of a run's outermost stages, and ingest as the first of them."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from diwift_dist.config import Settings
from diwift_dist.executor import Executor
from diwift_dist.logs import progress_logger
from diwift_dist.runs.stages import Artifact, FolderStages, stage_key
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.ingest.from_files import fingerprint, ingest, open_dataset, shaping_settings, watch
from diwift_dist.tables.ingest.shortlist import data_to_ingest

Result = TypeVar("Result")

_ACTIVITIES = {
    "ingest": "Reading the table",
    "tuning": "Tuning",
    "bootstraps": "Fitting bootstraps",
    "pretrain": "Pretraining",
    "influence": "Looking for shifted columns",
    "select": "Selecting columns",
    "select_stably": "Selecting columns",
    "settle": "Selecting columns",
    "retrain": "Training the predictor",
    "refit": "Training on the validation rows too",
    "boost": "Boosting on more of the rows",
    "fallbacks": "Fitting without each vendor",
    "rivals": "Training the challenger, and with every column",
    "no_selection": "Training with every column",
    "challenger": "Training the challenger",
    "evaluate": "Evaluating",
    "publish": "Writing the results",
}


class StepRunner(Protocol):
    """Runs one named step in the calling thread. An orchestrator makes a task of it."""

    def __call__(self, name: str, work: Callable[[], Result]) -> Result: ...


def run_directly(name: str, work: Callable[[], Result]) -> Result:
    return work()


class TrackedStages:
    """Stages that report each outermost stage once. Those inside another are part of its time."""

    def __init__(self, store: FolderStages, run_step: StepRunner = run_directly) -> None:
        self.store, self._run_step = store, run_step
        self.seconds: dict[str, float] = {}
        self._seen: set[str] = set()
        self._inside_a_stage = False

    def __reduce__(self) -> tuple[type, tuple]:
        """A worker gets the plain store."""
        return FolderStages, (self.store.folder, self.store.generation)

    def run(self, name: str, inputs: Mapping[str, Any], compute: Callable[[], Artifact]) -> Artifact:
        return self._track(self.store.run, name, inputs, compute)

    def files(
        self,
        name: str,
        inputs: Mapping[str, Any],
        produce: Callable[[Location], None],
        executor: Executor | None = None,
    ) -> Artifact:
        return self._track(partial(self.store.files, executor=executor), name, inputs, produce)

    def place(self, name: str, key: str) -> Location:
        return self.store.place(name, key)

    def step(self, name: str, work: Callable[[], Result]) -> Result:
        """Many stages under one name, such as all the bootstraps. Its seconds are those spent in this run."""

        def timed() -> Result:
            start = _announce(name)
            result = work()
            self.seconds[name] = time.perf_counter() - start
            _conclude(name, start)
            return result

        return self._outermost(name, timed)

    def ahead(self, name: str, work: Callable[[], object]) -> None:
        """A step that only fills the store. Its stages count their own seconds when they are asked for."""
        self.step(name, work)
        del self.seconds[name]

    def _track(
        self, keep: Callable[..., Artifact], name: str, inputs: Mapping[str, Any], compute: Callable[..., Result]
    ) -> Artifact:
        key = stage_key(name, inputs)
        if self._inside_a_stage or key in self._seen:
            return keep(name, inputs, compute)
        start = None

        def announced(*arguments: Location) -> Result:
            nonlocal start
            start = _announce(name)
            return compute(*arguments)

        def kept() -> Artifact:
            artifact = keep(name, inputs, announced)
            _conclude(name, start)
            return artifact

        artifact = self._outermost(name, kept)
        self._seen.add(key)
        self.seconds[name] = self.seconds.get(name, 0.0) + artifact.seconds
        return artifact

    def _outermost(self, name: str, work: Callable[[], Result]) -> Result:
        self._inside_a_stage = True
        try:
            return self._run_step(name, work)
        finally:
            self._inside_a_stage = False


def _announce(name: str) -> float:
    progress_logger.info("%s: started", name, extra={"activity": _ACTIVITIES.get(name, f"At the stage {name}")})
    return time.perf_counter()


def _conclude(name: str, start: float | None) -> None:
    outcome = "reused" if start is None else f"done in {time.perf_counter() - start:.1f} s"
    progress_logger.info("%s: %s", name, outcome, extra={"activity": "Working"})


def ingested(settings: Settings, stages: FolderStages | TrackedStages, executor: Executor) -> Dataset:
    """The encoded shards of the settings' tables. Its facts gain "fingerprints" and "ingest_key"."""
    table = data_to_ingest(settings)
    files = watch(table)
    with files.unchanged():
        inputs, shaping = fingerprint(table, executor), shaping_settings(table)

    def produce(folder: Location) -> None:
        with files.unchanged():  # or the shards would be filed under content that they do not hold
            ingest(table, settings.seed, folder, executor)

    shaped_by = {"data": shaping, "directed": table.directed, "seed": settings.seed, "inputs": inputs}
    key = stages.files("ingest", shaped_by, produce, executor).key
    data = open_dataset(stages.place("ingest", key))
    return replace(data, facts={**data.facts, "fingerprints": inputs, "ingest_key": key})
