import json
import os
from dataclasses import replace

import pytest
import ray
import torch

from benchmarks.datasets import dataset_from_table
from diwift_dist.distributed.executor import CHECKPOINTS
from diwift_dist.errors import DivergenceError, EngineError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_reference
from diwift_dist.synthetic import generate
from tests.distributed.sharded_jobs import Counting, Sabotaged
from tests.distributed.support import Cancelled, is_loopback, wait_until

pytestmark = [pytest.mark.engine, pytest.mark.slow]


class Recording(SerialExecutor):
    def train(self, job, shards):
        self.job, self.state = job, super().train(job, shards)
        return self.state


def starts(file):
    return [int(line) for line in file.read_text().split()]


@pytest.fixture(scope="module")
def pretrained_twice(ray_executor, quick_settings, tmp_path_factory):
    """The product's own pretraining on two shards: in this process, and on Ray with a worker killed."""
    serial, notes = Recording(), tmp_path_factory.mktemp("notes")
    settings = quick_settings.updated({"workers": 2, "pretrain.steps": 260, "pretrain.sync_every": 1})
    fit_reference(dataset_from_table(generate("syn3", rows=1500).table), settings, serial)
    return serial.state, ray_executor.train(Sabotaged(serial.job, notes, os.getpid()), 2), notes


def test_sharded_steps_on_ray_equal_the_serial_ones_bit_for_bit(pretrained_twice):
    serial, on_ray, _ = pretrained_twice
    torch.testing.assert_close(on_ray, serial, rtol=0, atol=0)


def test_a_killed_worker_resumes_from_the_checkpoint(pretrained_twice):
    *_, notes = pretrained_twice
    assert (notes / "died").exists()
    first, second = starts(notes / "starts-1")
    assert first == 0 < second


def test_during_training_every_socket_is_on_loopback(pretrained_twice):
    *_, notes = pretrained_twice
    seen = json.loads((notes / "sockets").read_text())
    listening = [pid for pid, _, peer in seen["all"] if peer is None]
    assert listening.count(seen["worker"]) >= 2  # Ray's port and gloo's
    assert len(set(listening)) >= 6
    assert [link for link in seen["all"] if not all(is_loopback(end) for end in link[1:] if end)] == []


def test_a_cancelled_job_frees_its_cpus_and_only_that_job_resumes_it(ray_executor, tmp_path, sigterm_cancels):
    job = Counting("same", tmp_path)
    with pytest.raises(Cancelled):
        ray_executor.train(replace(job, cancel_driver=os.getpid()), 1)
    wait_until(lambda: ray.available_resources().get("CPU") == 2)

    # Another job, whose own list of checkpoints is damaged, starts from nothing. Its error is not worth a retry.
    other = ray_executor.out / CHECKPOINTS / "train-other-1"
    (other / "checkpoint_manager_snapshot.json").write_bytes(b'{"checkpoint_res')
    with pytest.raises(DivergenceError, match=r"^the loss is not finite$"):
        ray_executor.train(replace(job, key="other", fail=True), 1)

    assert int(ray_executor.train(job, 1)["step"]) == 6
    cancelled, failed, resumed = starts(tmp_path / "starts")
    assert cancelled == failed == 0 < resumed
    assert not (ray_executor.out / CHECKPOINTS).exists()


def test_more_shards_than_cpus_are_refused(ray_executor, tmp_path):
    with pytest.raises(EngineError, match="each of its 3 workers, but the Ray cluster has 2"):
        ray_executor.train(Counting("many", tmp_path), 3)
