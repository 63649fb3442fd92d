"""A registry's runs and its log, as `diwift history` prints them."""

from collections.abc import Iterator

from diwift_dist.production.audit_log import read_log
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.verdict import Verdict
from diwift_dist.runs.registry import LOG, VERDICT, DamagedStateError, Event, RegistryState

_VERBS = {"overrode": "overrode the gates for", "rolled back": "rolled back to", "restored": "rolled back to"}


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
