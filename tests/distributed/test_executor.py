import logging
import os
import signal
from dataclasses import replace
from functools import partial

import pytest
import ray

from diwift_dist.distributed.capacity import Capacity, NodeGroup
from diwift_dist.distributed.executor import RayExecutor
from diwift_dist.errors import EngineError, InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.runs.stages import MemoryStages
from tests.distributed.support import die_once, wait_until
from tests.fit import large
from tests.fit.large import Sharded

pytestmark = pytest.mark.engine


def square_and_pid(number):
    return number**2, os.getpid()


def refuse(*arguments):
    raise InputError("column 'age' is empty")


def warn(number):
    logging.getLogger("diwift_dist.somewhere").warning("job %d is worried", number)


def survive(marker, number):
    if number == 1:
        die_once(marker)
    return -number


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def add_and_pid(shared, number):
    return shared + number, os.getpid()


def test_map_runs_elsewhere_and_keeps_the_order(ray_executor):
    squares, pids = zip(*ray_executor.map(square_and_pid, range(7)), strict=True)
    assert squares == (0, 1, 4, 9, 16, 25, 36)
    assert os.getpid() not in pids


def test_a_single_item_is_not_worth_a_worker(ray_executor):
    assert ray_executor.map(square_and_pid, [3]) == [(9, os.getpid())]


def test_no_items_give_no_results(ray_executor):
    assert ray_executor.map(square_and_pid, []) == []
    assert ray_executor.chains(add_and_pid, 0, []) == []


def test_our_errors_arrive_as_themselves(ray_executor):
    for run in (partial(ray_executor.map, refuse), partial(ray_executor.chains, refuse, None)):
        with pytest.raises(InputError) as raised:
            run([1, 2, 3])
        assert type(raised.value) is InputError
        assert str(raised.value) == "column 'age' is empty"


def test_workers_log_lines_reach_the_driver(ray_executor, caplog):
    ray_executor.map(warn, [1, 2])
    ours = [record for record in caplog.records if record.name.startswith("diwift_dist")]  # Ray logs at any time
    assert [record.getMessage() for record in ours] == ["job 1 is worried", "job 2 is worried"]


@pytest.mark.slow
def test_a_killed_task_runs_again(ray_executor, tmp_path):
    assert ray_executor.map(partial(survive, tmp_path / "died"), [0, 1, 2]) == [0, -1, -2]
    assert (tmp_path / "died").exists()


@pytest.mark.slow
def test_work_that_always_dies_ends_the_run(ray_executor):
    impatient = RayExecutor(ray_executor.settings.updated({"engine.retries": 0}), ray_executor.out)
    with pytest.raises(EngineError, match="lost a worker"):
        impatient.map(die, [0, 1])
    with pytest.raises(EngineError, match="lost a worker"):
        impatient.chains(die, None, [0])


def test_chains_stay_on_the_same_actors_and_hold_no_cpu(ray_executor):
    first, second = (ray_executor.chains(add_and_pid, shared, [1, 2, 3]) for shared in (10, 20))
    assert [value for value, _ in first + second] == [11, 12, 13, 21, 22, 23]
    assert len({pid for _, pid in first + second}) == 2
    wait_until(lambda: ray.available_resources().get("CPU") == 2)


@pytest.mark.slow
def test_a_killed_chain_actor_is_replaced(ray_executor, tmp_path):
    assert ray_executor.chains(survive, tmp_path / "died", [0, 1, 2, 3]) == [0, -1, -2, -3]
    assert (tmp_path / "died").exists()


def test_only_jobs_that_train_ask_for_a_gpu(ray_executor, monkeypatch):
    """This cluster has no GPU, so a task that asked for one would never run."""
    executor = RayExecutor(ray_executor.settings.updated({"device": "cuda"}), ray_executor.out)
    executor.capacity = Capacity((NodeGroup(cpus=2, gpus=1),))
    assert executor.map(abs, [-1, -2]) == [1, 2]
    asked = []
    monkeypatch.setattr(executor, "claim_gpus", lambda workers: asked.append(workers) or 0)
    executor.map(abs, [-1, -2], uses_device=True)
    assert asked == [2]


def first_dies(marker, function, item):
    die_once(marker)
    return function(item)


@pytest.mark.slow
def test_a_large_table_gives_the_local_model_although_workers_die(ray_executor, tmp_path, monkeypatch):
    class Deadly(SerialExecutor):
        parallelism = 2

        def map(self, function, items, *, uses_device=False):
            name = getattr(function, "func", function).__name__
            if len(items) > 1 and name in ("_trees", "residuals"):
                function = partial(first_dies, tmp_path / name, function)
            return ray_executor.map(function, items)

    large.as_if_large(monkeypatch)
    data = large.dataset()
    data = replace(data, train=Sharded(data.train, 4), valid=Sharded(data.valid, 2))
    local, on_ray = (
        fit_model(data, large.SETTINGS, executor).refitted(executor, MemoryStages()).model
        for executor in (SerialExecutor(), Deadly())
    )
    assert {marker.name for marker in tmp_path.iterdir()} >= {"_trees", "residuals"}
    assert on_ray.digest == local.digest
