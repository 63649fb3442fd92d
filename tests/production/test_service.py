"""The service over real HTTP, on loopback."""

import logging
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from diwift_dist.errors import InputError
from diwift_dist.production.model_registry import ModelRegistry
from diwift_dist.production.served_models import ServedModels
from diwift_dist.production.service import MAX_REQUEST_BYTES, listen, server
from diwift_dist.production.verdict import Verdict
from diwift_dist.storage import Location
from tests.model import built


@contextmanager
def serving(models):
    running, listener = server(models), listen("127.0.0.1", 0)
    thread = threading.Thread(target=running.run, args=([listener],))
    thread.start()
    try:
        with httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
        ) as client:
            yield client
    finally:
        running.should_exit = True
        thread.join()


def saved(folder, task="binary", seed=0):
    estimator = built.estimator(built.model(task, seed))
    estimator.save(folder)
    return estimator


def as_json(rows):
    rows = rows.assign(joined=rows["joined"].dt.strftime("%Y-%m-%d")).astype(object)
    return rows.where(rows.notna(), None).to_dict("records")


def decide(client, row, **question):
    """The last answer, and those that asked for cells."""
    known, asked = {}, []
    while not (answer := client.post("/decide", json={"known": known, **question}).json())["done"]:
        known |= {column: row[column] for column in answer["fetch"]}
        asked.append(answer)
    return answer, asked


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    saved(folder)
    with serving(ServedModels(Location.of(folder))) as client:
        yield client


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_it_gives_pythons_answers_and_asks_each_vendor_once(task, tmp_path):
    estimator, groups = saved(tmp_path, task), []
    with serving(ServedModels(Location.of(tmp_path))) as client:
        for row in as_json(built.rows(12)):
            answer, asked = decide(client, row)
            expected = estimator.predict_one({}, lambda columns, row=row: {name: row[name] for name in columns})
            for name in ("prediction", "columns", "cost", "fees", "route", "flags", "referred"):
                assert answer[name] == getattr(expected, name)
            assert answer["model"] == expected.model_id
            assert [tuple(reason.values()) for reason in answer["reasons"]] == expected.reasons
            assert answer["diwift_unfetched"] == expected.record["diwift_unfetched"]
            by_class = expected.probabilities and [(str(name), p) for name, p in expected.probabilities.items()]
            assert (answer["probabilities"] and list(answer["probabilities"].items())) == by_class
            groups.append([group for one in asked for group in one["groups"]])
    assert ["bureau"] in groups
    assert max(map(len, groups)) == 1


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b'{"known": ', 400, "Invalid JSON"),
        (b"\xff\xfe", 400, "Invalid JSON"),
        (b"[]", 422, "object"),
        (b"{}", 422, "known"),
        (b'{"known": []}', 422, "known"),
        (b'{"known": {"age": [41]}}', 422, "'age' must be a number"),
        (b'{"known": {}, "unavailable": "bureau"}', 422, "unavailable"),
        (b'{"known": {}, "unavailable": ["nobody"]}', 422, "nobody"),
        (b'{"known": {}, "keys": 1}', 422, "no field 'keys'"),
        (b'{"known": {}, "model": "gone"}', 409, "'gone' is not served"),
        pytest.param(b" " * (MAX_REQUEST_BYTES + 1), 413, "larger than", id="oversized"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, body, status, cause):
    response = client.post("/decide", content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]


@pytest.mark.parametrize("value", ["secret", 10**400, True])
def test_a_cell_that_cannot_be_read_is_named_and_not_logged(client, caplog, value):
    caplog.set_level(logging.DEBUG, "diwift_dist")
    rows = as_json(built.rows(30))
    row = next(row for row in rows if "joined" in decide(client, row)[0]["columns"])
    response = client.post("/decide", json={"known": row | {"joined": value}})
    assert response.status_code == 422
    assert "'joined'" in response.json()["error"]
    answers = [decide(client, row | {"plan": "secret"})[0] for row in rows[:8]]
    assert any(answer["flags"].get("plan") == "unseen" for answer in answers)
    assert "secret" not in caplog.text


def test_it_describes_itself(client):
    answer = decide(client, as_json(built.rows(1))[0], reasons=False)[0]
    assert answer["reasons"] is None
    assert client.get("/health").json()["model"] == answer["model"]
    assert f'diwift_answers_total{{kind="decision",model="{answer["model"]}"}}' in client.get("/metrics").text
    assert set(client.get("/openapi.json").json()["components"]["schemas"]["Decision"]["required"]) == set(answer)
    assert client.get("/decide").status_code == 405


def test_an_explored_row_buys_everything_and_is_decided_alike(client, tmp_path):
    saved(tmp_path)
    row = as_json(built.rows(1))[0]
    with serving(ServedModels(Location.of(tmp_path), explore=1.0)) as exploring:
        answer, asked = decide(exploring, row, key="A-1041")
    assert [one["fetch"] for one in asked] == [built.NAMES]
    assert (answer["diwift_explored"], answer["diwift_unfetched"]) == (1.0, "")
    assert answer["probabilities"] == decide(client, row)[0]["probabilities"]


def promote(registry, seed, outcome="promoted"):
    name = registry.begin(f"{seed}" * 16)
    saved(Path(registry.run(name).path, "model"), seed=seed)
    registry.conclude(Verdict(outcome=outcome, run=name, compared_with=registry.state().run, reasons=[]))
    return ServedModels(registry.run(name)).current.model_id


def test_it_follows_a_registry_and_a_row_finishes_on_its_own_model(tmp_path):
    registry, row = ModelRegistry(Location.of(tmp_path / "home")), as_json(built.rows(1))[0]
    first = promote(registry, 1)
    with serving(models := ServedModels(registry.home)) as client:
        before = decide(client, row)[0]
        second, rejected = promote(registry, 2), promote(registry, 3, "rejected")
        assert decide(client, row, model=second)[0]["model"] == second != first
        assert decide(client, row)[0]["model"] == second
        assert decide(client, row, model=first)[0] == before
        assert client.post("/decide", json={"known": {}, "model": rejected}).status_code == 409
        registry.roll_back(None, "")
        models.refresh()
        assert decide(client, row)[0] == before
        assert ServedModels(registry.home).look_up(second).model_id == second  # as after a restart
        Path(registry.home.path, "current.json").write_text("{")
        models.refresh()
        assert decide(client, row)[0] == before


def test_a_port_that_is_taken_is_named():
    with listen("127.0.0.1", 0) as taken, pytest.raises(InputError, match=f"port {taken.getsockname()[1]}"):
        listen("127.0.0.1", taken.getsockname()[1])
