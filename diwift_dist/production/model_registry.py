"""Every change to a registry, and its history. Each is one atomic write of its state, under a lock."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from diwift_dist.errors import FolderBusyError, InputError
from diwift_dist.model.format import load_model
from diwift_dist.production.verdict import Verdict, append, read_log, this_user
from diwift_dist.runs.folder import STAGES, holds_model
from diwift_dist.runs.lock import hold
from diwift_dist.runs.registry import LOG, RUNS, STATE, VERDICT, Action, DamagedStateError, Event, RegistryState
from diwift_dist.storage import Location, storage_errors

_FORMAT = "%Y-%m-%dT%H%M%SZ"
_LOCK_PATIENCE_SECONDS = 10
_VERBS = {"overrode": "overrode the gates for", "rolled back": "rolled back to", "restored": "rolled back to"}


def dated_folders(parent: Location) -> list[Location]:
    """Oldest first."""
    return [entry for entry in parent.children() if re.fullmatch(r"\d{4}-\d\d-\d\dT\d{6}Z-[0-9a-f]+", entry.name)]


def time_of(name: str) -> datetime:
    return datetime.strptime(name.rpartition("-")[0], _FORMAT).replace(tzinfo=UTC)


def next_name(parent: Location, key: str) -> str:
    """A name that sorts after all others in `parent`, even within one second or after the clock is put back."""
    after = [time_of(folder.name) + timedelta(seconds=1) for folder in dated_folders(parent)[-1:]]
    return f"{max([datetime.now(UTC), *after]):{_FORMAT}}-{key}"


@dataclass(frozen=True)
class ModelRegistry:
    """by: whom the log names for these changes; by default, this process's user and host."""

    home: Location
    by: str | None = None

    def run(self, name: str) -> Location:
        return self.home / RUNS / name

    def state(self) -> RegistryState:
        return RegistryState.read(self.home)

    def require_existing(self) -> None:
        with storage_errors(f"read {self.home}"):
            if not self.home.is_folder() or not ((self.home / STATE).exists() or dated_folders(self.home / RUNS)):
                raise InputError(f"{self.home} has no {STATE}, so no schedule has retrained into it")

    def begin(self, key: str) -> str:
        """The name of the run to train: the unfinished one if it has this key, or else a new one."""
        with self._locked():
            state = self.state()
            if state.unfinished and state.unfinished.endswith(key):
                return state.unfinished
            if state.unfinished:  # it may have been killed between its verdict and the state
                (self.run(state.unfinished) / VERDICT).remove()
            name = next_name(self.home / RUNS, key)
            state.model_copy(update={"unfinished": name}).write(self.home)
        return name

    def conclude(self, verdict: Verdict) -> Verdict:
        """Act on a verdict. It becomes a rejection if the model that it was compared with is no longer current."""
        with self._locked():
            state = self.state()
            if state.run != verdict.compared_with:
                failures = verdict.reasons if verdict.outcome == "rejected" else []
                reasons = ["The current model was changed by hand during training.", *failures]
                verdict = verdict.model_copy(update={"outcome": "rejected", "reasons": reasons})
            assert verdict.outcome != "unchanged"
            verdict.write(self.run(verdict.run))
            self._commit(state, verdict.outcome, verdict.run, " ".join(verdict.reasons))
        return verdict

    def approve(self, run: str | None = None, reason: str = "") -> str:
        """Promote the run that is held; or, by name and with a reason, one that the gates rejected."""
        self.require_existing()
        with self._locked():
            state = self.state()
            name = run or self._held(state)
            self._require_usable(state, name)
            if name == state.held:
                self._commit(state, "approved", name, reason)
                return name
            verdict = Verdict.read(self.run(name))
            if name == state.run:
                raise InputError(f"{name} is the current model already")
            if verdict.outcome != "rejected" or verdict.compared_with != state.run:
                raise InputError(
                    f"{name} is neither held nor a rejected rival of the current model; "
                    "`diwift rollback --to` makes any finished run current"
                )
            if not reason.strip():
                raise InputError(f"The gates rejected {name}; to promote it all the same, say why with --reason")
            self._commit(state, "overrode", name, reason)
        return name

    def decline(self, run: str | None = None, reason: str = "") -> str:
        """Turn down the run that is held."""
        self.require_existing()
        with self._locked():
            state = self.state()
            name = self._held(state)
            if run not in (None, name):
                raise InputError(f"{run} is not held for approval; {name} is")
            self._commit(state, "declined", name, reason)
        return name

    def roll_back(self, to: str | None = None, reason: str = "") -> str:
        """Make the model before the current one current again; or any finished run, which also repairs the state."""
        self.require_existing()
        with self._locked():
            try:
                state = self.state()
            except DamagedStateError:
                if to is None:
                    raise
                state = self._replayed()
            if to is None and not state.earlier:
                raise InputError(f"{self.home} has no earlier model to go back to")
            name = state.earlier[-1] if to is None else to
            self._require_usable(state, name)
            self._commit(state, "rolled back" if to is None else "restored", name, reason)
        return name

    def free_space(self, newest: str) -> None:
        """Each run's stages hold a copy of the table. Older runs keep their model, metrics and report."""
        state = self.state()
        for run in dated_folders(self.home / RUNS):
            if run.name not in (newest, state.run, state.held):
                (run / STAGES).remove()

    def verdicts(self) -> dict[str, Verdict | None]:
        """Every run in the order in which they were made; None where the verdict is absent or damaged."""
        verdicts: dict[str, Verdict | None] = dict.fromkeys(run.name for run in dated_folders(self.home / RUNS))
        for name in verdicts:
            with suppress(InputError):
                verdicts[name] = Verdict.read(self.run(name)) if (self.run(name) / VERDICT).exists() else None

        def rank(name: str) -> tuple[datetime, int, bool]:
            """The first release could give two runs one time. A run comes after the one that it was compared with."""
            chain = [name]
            while (verdict := verdicts.get(chain[-1])) and (rival := verdict.compared_with) and rival not in chain:
                if rival not in verdicts or time_of(rival) != time_of(name):
                    break
                chain.append(rival)
            own = verdicts[name]
            return time_of(name), len(chain), own is None or own.outcome == "promoted"

        return {name: verdicts[name] for name in sorted(verdicts, key=rank)}

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Another change takes a moment, so it is waited for: hours of training may depend on this one."""
        deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
        with storage_errors(f"update {self.home}"), ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(hold(self.home))
                    break
                except FolderBusyError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.1)
            yield

    def _commit(self, state: RegistryState, action: Action, run: str, reason: str) -> None:
        """The state carries its latest event, so a kill before the log is written loses nothing."""
        if state.last_event:
            append(self.home, state.last_event)
        event = Event(
            number=max((event.number for event in read_log(self.home)), default=0) + 1,
            time=datetime.now(UTC).replace(microsecond=0),
            by=self.by or this_user(),
            action=action,
            run=run,
            current_before=state.run,
            reason=reason,
        )
        state.after(action, run).model_copy(update={"last_event": event}).write(self.home)
        append(self.home, event)

    def _replayed(self) -> RegistryState:
        """The state as the log gives it, after the verdicts of any runs that are older than the log."""
        state, events = RegistryState(), read_log(self.home)
        logged = {event.run for event in events if event.action in ("promoted", "held", "rejected")}
        for name, verdict in self.verdicts().items():
            if name not in logged and verdict and verdict.outcome != "unchanged":
                state = state.after(verdict.outcome, name)
        for event in events:
            state = state.after(event.action, event.run)
        return state

    def _held(self, state: RegistryState) -> str:
        if state.held is None:
            raise InputError(f"No run in {self.home} is held for approval; `diwift history` lists the runs")
        return state.held

    def _require_usable(self, state: RegistryState, name: str) -> None:
        run = self.run(name)
        if name not in [entry.name for entry in dated_folders(self.home / RUNS)]:
            raise InputError(f"{self.home / RUNS} has no finished run called {name!r}")
        judged = name in (state.run, *state.earlier) or (name != state.unfinished and (run / VERDICT).exists())
        if not judged or not holds_model(run):
            raise InputError(f"{self.home / RUNS} has no finished run called {name!r}: it stopped before its verdict")
        load_model(run)


def history_lines(registry: ModelRegistry) -> Iterator[str]:
    """A line for each run, then one for each event. A damaged state is raised last: its repair needs a run's name."""
    registry.require_existing()
    damage = None
    try:
        state = registry.state()
    except DamagedStateError as error:
        state, damage = RegistryState(), error
    events = read_log(registry.home)
    if state.last_event and state.last_event not in events:
        events.append(state.last_event)

    decided = {event.run: event.action for event in events if event.action in ("approved", "declined", "overrode")}
    for name, verdict in registry.verdicts().items():
        mark = "current" if name == state.run else ""
        yield f"{mark:7}  {name}  {_outcome(registry, state, name, verdict, decided.get(name))}"
    if events:
        yield "\nLog:"
    expected = 1
    for event in events:
        if event.number > expected:
            yield f"  ({event.number - expected} missing from {LOG} or damaged)"
        expected = event.number + 1
        yield f"  {_line(event)}"
    if damage:
        raise damage


def _outcome(registry: ModelRegistry, state: RegistryState, name: str, verdict: Verdict | None, act: str | None) -> str:
    if name == state.unfinished or not (registry.run(name) / VERDICT).exists():
        return "unfinished"
    if verdict is None:
        return f"unknown  Its {VERDICT} is damaged."
    if act:
        return "declined" if act == "declined" else "approved"
    if verdict.outcome == "held" and name != state.held:
        return "superseded"
    return _one_line(verdict.outcome, " ".join(verdict.reasons))


def _line(event: Event) -> str:
    moved = event.action not in ("held", "rejected", "declined") and event.current_before not in (None, event.run)
    what = f"{_VERBS.get(event.action, event.action)} {event.run}" + moved * f" in place of {event.current_before}"
    return _one_line(f"{event.time:%Y-%m-%d %H:%M:%S} UTC", event.by, what, event.reason)


def _one_line(*parts: str) -> str:
    """A line break in a reason must not pass for another entry."""
    return "  ".join(" ".join(part.split()) for part in parts).rstrip()
