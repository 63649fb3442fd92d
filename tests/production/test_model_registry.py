import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app
from diwift_dist.errors import InputError
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.verdict import Verdict, read_log, this_user
from diwift_dist.runs.registry import DamagedStateError, current_run
from diwift_dist.storage import Location
from tests.flow_support import diwift

SAVED = Path(__file__).parents[1] / "released" / "saved"


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(Location.of(tmp_path / "home"), by="nightly")


def add_run(registry, outcome, key="f" * 16):
    """A run with a saved model, judged without training; killed before its verdict if there is no outcome."""
    name = registry.begin(key)
    shutil.copytree(SAVED / "binary", (registry.run(name) / "model").path)
    if outcome:
        registry.conclude(Verdict(outcome=outcome, run=name, compared_with=registry.state().run, reasons=["Because."]))
    return name


def outcomes(registry):
    lines = diwift("history", registry.home)[0].partition("\n\n")[0].splitlines()
    return [tuple(line[9:].split()[:2]) for line in lines]


def log_of(registry):
    return [(event.action, event.run) for event in read_log(registry.home)]


def test_runs_made_within_a_second_are_listed_in_order(registry):
    names = [add_run(registry, "promoted", key * 16) for key in "c1f0"]
    assert outcomes(registry) == [(name, "promoted") for name in names]


def test_runs_to_which_the_first_release_gave_one_time_are_listed_in_order(registry):
    names = [f"2027-01-01T000000Z-{key}" for key in "fa0"]
    for name, rival, outcome in zip(
        names, [None, names[0], names[0]], ["promoted", "rejected", "promoted"], strict=True
    ):
        Verdict(outcome=outcome, run=name, compared_with=rival, reasons=[]).write(registry.run(name))
    assert [*registry.verdicts()] == names


def test_a_held_run_waits_for_a_person_and_the_log_says_who_did_what_and_why(registry):
    log = Path(registry.home.path, "history.jsonl")
    first, declined = add_run(registry, "promoted"), add_run(registry, "held")
    assert current_run(registry.home).name == first
    before = log.read_bytes()
    diwift("decline", registry.home, "--reason", "reads\npostcode", "--by", "Risk")
    superseded, approved = add_run(registry, "held"), add_run(registry, "held")
    for stale in (declined, superseded):
        with pytest.raises(InputError, match="neither held"):
            registry.approve(stale, "anyway")
    diwift("approve", registry.home)
    assert (current_run(registry.home).name, registry.state().accepted) == (approved, [])
    diwift("rollback", registry.home, "--reason", "complaints")
    assert current_run(registry.home).name == first
    for command in (registry.approve, registry.decline):
        with pytest.raises(InputError, match="No run"):
            command()

    assert [outcome for _, outcome in outcomes(registry)] == ["promoted", "declined", "superseded", "approved"]
    assert log.read_bytes().startswith(before)
    lines, user = diwift("history", registry.home)[0].partition("Log:\n")[2].splitlines(), this_user()
    assert [line.partition(" UTC  ")[2] for line in lines] == [
        f"nightly  promoted {first}  Because.",
        f"nightly  held {declined}  Because.",
        f"Risk ({user})  declined {declined}  reads postcode",
        f"nightly  held {superseded}  Because.",
        f"nightly  held {approved}  Because.",
        f"{user}  approved {approved} in place of {first}",
        f"{user}  rolled back to {first} in place of {approved}  complaints",
    ]


def test_a_rollback_ends_the_hold_of_a_run_judged_against_another_model(registry):
    _, _, held = (add_run(registry, outcome) for outcome in ("promoted", "promoted", "held"))
    registry.roll_back()
    with pytest.raises(InputError, match="neither held"):
        registry.approve(held)


def test_a_rejected_run_is_approved_only_by_name_and_with_a_reason(registry):
    _, rejected = add_run(registry, "promoted"), add_run(registry, "rejected")
    for arguments, cause in [((), "No run"), ((rejected,), "--reason")]:
        with pytest.raises(InputError, match=cause):
            registry.approve(*arguments)
    diwift("approve", registry.home, rejected, "--reason", "now in cents")
    assert (registry.state().run, registry.state().accepted) == (rejected, [rejected])


def test_a_killed_run_is_never_made_current(registry):
    add_run(registry, "promoted")
    killed = add_run(registry, None)
    Verdict(outcome="promoted", run=killed, reasons=[]).write(registry.run(killed))
    for _ in ("while it is the latest", "after another"):
        for command in (registry.roll_back, registry.approve):
            with pytest.raises(InputError, match="no finished run"):
                command(killed, "why not")
        assert (killed, "unfinished") in outcomes(registry)
        add_run(registry, "rejected", "0" * 16)


@pytest.mark.parametrize("content", [None, "", '{"format": "diwift-ho', "[]", "\udcff", '{"run": 5}'])
def test_a_lost_or_damaged_state_is_refused_and_then_repaired(registry, content):
    first, second, rejected = (add_run(registry, outcome) for outcome in ("promoted", "promoted", "rejected"))
    before, file = registry.state(), Path(registry.home.path, "current.json")
    if content is None:
        file.unlink()
    else:
        file.write_text(content, errors="surrogateescape")
    for action in (registry.roll_back, lambda: current_run(registry.home), lambda: registry.begin("0")):
        with pytest.raises(DamagedStateError, match="rollback"):
            action()
    listed = CliRunner().invoke(app, ["history", str(registry.home)])
    assert rejected in listed.stdout
    assert isinstance(listed.exception, DamagedStateError)
    diwift("rollback", registry.home, "--to", second)
    assert (registry.state().run, registry.state().judged) == (second, before.judged)
    assert registry.roll_back() == first


def test_a_home_of_the_first_release_is_repaired_from_its_verdicts(tmp_path):
    registry = ModelRegistry(Location.of(shutil.copytree(SAVED / "home", tmp_path / "home")))
    before = registry.state()
    (registry.home / "current.json").write_bytes(b"{")
    registry.roll_back(before.run)
    assert (registry.state().run, registry.state().earlier) == (before.run, before.earlier)


def test_a_state_from_a_newer_release_is_not_repaired_away(registry):
    name = add_run(registry, "promoted")
    (registry.home / "current.json").write_json({"format": "diwift-home", "format_version": 9})
    with pytest.raises(InputError, match="newer"):
        registry.roll_back(name)


@pytest.mark.parametrize("content", [b'{"outcome": "prom', b"{}", b"\xff"])
def test_a_damaged_verdict_is_named_and_its_model_can_still_be_restored(registry, content):
    first, _ = add_run(registry, "promoted"), add_run(registry, "promoted")
    (registry.run(first) / "verdict.json").write_bytes(content)
    assert f"{first}  unknown  Its verdict.json is damaged." in diwift("history", registry.home)[0]
    assert registry.roll_back() == first


def test_an_entry_cut_by_a_kill_is_written_again_and_a_removed_one_shows(registry):
    names, log = [add_run(registry, "promoted") for _ in range(2)], Path(registry.home.path, "history.jsonl")
    log.write_bytes(log.read_bytes()[:-20])
    assert f"promoted {names[1]}" in diwift("history", registry.home)[0]
    registry.roll_back()
    assert log_of(registry) == [("promoted", names[0]), ("promoted", names[1]), ("rolled back", names[0])]
    assert json.loads(log.read_text().splitlines()[-1])["number"] == 3
    log.write_text(log.read_text().partition("\n")[2])
    assert "1 missing from history.jsonl" in diwift("history", registry.home)[0]
