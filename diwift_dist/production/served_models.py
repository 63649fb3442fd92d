"""The models that a service answers with: the current one, and those that rows in progress began on."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from diwift_dist.errors import DiwiftError
from diwift_dist.estimator import load
from diwift_dist.predict.outages import Fetcher
from diwift_dist.production.verdict import read_log
from diwift_dist.runs.registry import RUNS, is_registry, resolve_run
from diwift_dist.storage import Location

log = logging.getLogger(__name__)

_EARLIER_RUNS = 8  # of a registry, that a row may still be on


@dataclass
class ServedModels:
    """`source` is a saved model, a run folder or a registry. Only a registry's model changes while it is served.

    explore: the share of rows that buy every cell; None keeps each model's own.
    """

    source: Location
    explore: float | None = None
    current: Fetcher = field(init=False)

    def __post_init__(self) -> None:
        self._by_run: dict[str, Fetcher] = {}
        self._lock, self._fault = threading.Lock(), ""
        self.current = self._loaded(resolve_run(self.source))

    def refresh(self) -> None:
        """Follow a promotion or a rollback. If the registry or its model cannot be read, the last model stays."""
        with self._lock:
            try:
                found = self._loaded(resolve_run(self.source))
            except (DiwiftError, OSError) as error:
                if self._fault != str(error):
                    log.warning("Still serving model %s: %s", self.current.model_id, error)
                self._fault = str(error)
                return
            if found is not self.current:
                log.info("Now serving model %s", found.model_id)
            self.current, self._fault = found, ""

    def in_memory(self, model_id: str) -> Fetcher | None:
        return next((one for one in (self.current, *self._by_run.values()) if one.model_id == model_id), None)

    def look_up(self, model_id: str) -> Fetcher | None:
        """Also among the runs that were current lately, since a row may have begun in another process."""
        self.refresh()
        with self._lock, suppress(DiwiftError, OSError):
            events = read_log(self.source) if is_registry(self.source) else []
            runs = dict.fromkeys(event.current_before for event in reversed(events) if event.current_before)
            for run in list(runs)[:_EARLIER_RUNS]:
                if self.in_memory(model_id):
                    break
                with suppress(DiwiftError):  # an old run's folder may have been cleared away
                    self._loaded(self.source / RUNS / run)
        return self.in_memory(model_id)

    def _loaded(self, run: Location) -> Fetcher:
        if (scorer := self._by_run.get(str(run))) is None:
            whole = load(str(run)).scorer()
            whole = whole if self.explore is None else whole.exploring(self.explore)
            scorer = Fetcher(whole.model, whole.names, logs_unseen=False)  # the answer's flags say so
            kept = list(self._by_run.items())[-2 * _EARLIER_RUNS :]
            self._by_run = dict([*kept, (str(run), scorer)])  # replaced whole, as requests read it without the lock
        return scorer
