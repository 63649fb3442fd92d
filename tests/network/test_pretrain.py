from dataclasses import replace

import pytest
import torch

from diwift_dist.executor import SerialExecutor, SerialGroup
from diwift_dist.network.pretrain import Pretraining
from diwift_dist.network.runtime import seeded
from tests.support import context_for, synthetic_data


@pytest.fixture(scope="module")
def job(quick_settings):
    context = context_for(synthetic_data("syn2", 2000)[1], quick_settings.updated({"network.l2": 0}))
    with seeded(0):
        return Pretraining(context, context.new_predictor(), context.every_column, steps=1, seed=0, shards=3)


def test_a_sharded_step_equals_one_process_stepping_on_the_same_rows(job):
    batches, masks = zip(*(next(job.masked_batches(shard, 0)) for shard in range(3)), strict=True)
    view = job.context.features.apply_mask(torch.cat([batch.inputs for batch in batches]), torch.cat(masks))
    weights = job.start.weights.clone().requires_grad_()
    job.context.loss.value(
        replace(job.start, weights=weights)(view), torch.cat([batch.labels for batch in batches])
    ).mean().backward()

    stepped, running_mean, _ = job(SerialGroup(3))["state"].chunk(3)
    torch.testing.assert_close(running_mean, 0.1 * weights.grad, rtol=1e-4, atol=1e-9)
    adams_first_step = job.context.settings.network.learning_rate * weights.grad / (weights.grad.abs() + 1e-8)
    torch.testing.assert_close(stepped, weights.detach() - adams_first_step, rtol=0, atol=1e-4)


class Interrupted(SerialGroup):
    saved = None

    def restore(self):
        return self.saved

    def checkpoint(self, state):
        self.saved = state
        raise KeyboardInterrupt


@pytest.mark.parametrize("sync_every", [1, 8])
def test_a_job_resumed_from_its_checkpoint_ends_in_the_same_state(job, sync_every):
    job, group = replace(job, steps=230, shards=2, sync_every=sync_every), Interrupted(2)
    with pytest.raises(KeyboardInterrupt):
        job(group)
    assert torch.equal(job(group)["state"], job(SerialGroup(2))["state"])


def test_averaging_weights_now_and_then_learns_as_well_as_averaging_gradients(job):
    valid = job.context.valid_sample
    each_step, rarely = (replace(job, steps=128, sync_every=every).run_on(SerialExecutor()) for every in (1, 32))
    loss = [
        valid.mean(job.context.loss.value(predictor(valid.inputs), valid.labels)) for predictor in (each_step, rarely)
    ]
    assert loss[1] < loss[0] + 0.02 < 0.5
