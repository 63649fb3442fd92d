"""The Executor protocol on Ray: tasks, Ray Train and warm actors."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import ray

from diwift_dist.config import Settings
from diwift_dist.distributed.calls import Reply, call, result_of
from diwift_dist.distributed.capacity import Capacity, nodes_without
from diwift_dist.executor import Item, Result, ShardedJob, Shared
from diwift_dist.storage import Location

if TYPE_CHECKING:
    from torch import Tensor

CHECKPOINTS = ".diwift-checkpoints"  # emptied after training, so its name must be nobody else's

_task = ray.remote(call)


class ChainActor:
    """Keeps nothing between calls, so a restarted one is as good as the one that died."""

    def warm_up(self) -> None:
        import diwift_dist.influence.solvers  # noqa: F401

    def chain(self, function: Callable[[Shared, Item], Result], shared: Shared, item: Item) -> Reply[Result]:
        return call(function, shared, item)


class RayExecutor:
    """Made by `ray_engine`. Its methods are called one at a time."""

    def __init__(self, settings: Settings, out: Location) -> None:
        self.settings = settings
        self.out = out
        self.capacity = Capacity.of_cluster(settings.engine.cpus)
        self._actors: list[Any] = []

    @property
    def parallelism(self) -> int:
        return self.capacity.cpus

    @property
    def device_slots(self) -> int:
        """How many jobs that train can run at once."""
        return self.capacity.device_slots(self.settings.device)

    @property
    def expects_unchecked_nodes(self) -> bool:
        """Whether the autoscaler may start nodes, and nobody has vouched that they will see the same local paths."""
        return self.capacity.can_grow and not self.settings.engine.shared_folder

    def sees(self, location: Location) -> bool:
        return not location.is_local or not (self.expects_unchecked_nodes or nodes_without(location))

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, uses_device: bool = False
    ) -> list[Result]:
        gpus = self.claim_gpus(len(items)) if uses_device else 0
        if len(items) < 2 and not gpus:  # nothing to run side by side, and a new worker takes seconds
            return [function(item) for item in items]
        task = _task.options(num_cpus=1, num_gpus=gpus, max_retries=self.settings.engine.retries)
        stored = ray.put(function)
        return self._collect([task.remote(stored, item) for item in items])

    def train(self, job: ShardedJob, shards: int) -> dict[str, "Tensor"]:
        from diwift_dist.distributed.train import run_sharded  # Ray Train and torch are slow to import

        self.capacity.require(shards, self.settings.device)
        if not self._gpu_share(shards):  # chains come next, and Ray Train leaves CPUs idle while it starts
            self._keep_actors(self.settings.influence.chain_count(self.settings.workers))
            for actor in self._actors:
                actor.warm_up.remote()
        return run_sharded(job, shards, self.claim_gpus(shards), self.settings.engine, self.out / CHECKPOINTS)

    def chains(self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        self._keep_actors(len(items))
        stored, actors = ray.put(shared), self._actors
        return self._collect(
            [actors[i % len(actors)].chain.remote(function, stored, item) for i, item in enumerate(items)]
        )

    def claim_gpus(self, workers: int) -> float:
        """Each worker's share of a GPU. Idle chain actors give theirs up, or the workers could never start."""
        share = self._gpu_share(workers)
        if share:
            self.close()
        return share

    def close(self) -> None:
        """End the chain actors. Later calls start new ones."""
        while self._actors:
            ray.kill(self._actors.pop())

    def _gpu_share(self, workers: int) -> float:
        return self.capacity.gpu_share(self.settings.device, workers)

    def _keep_actors(self, chains: int) -> None:
        count = min(chains, self.device_slots)
        if count <= len(self._actors):
            return
        actor = ray.remote(ChainActor).options(
            num_cpus=0,  # they work only while nothing else does, and a held CPU would starve Train and Tune
            num_gpus=self.claim_gpus(count),
            max_restarts=self.settings.engine.retries,
            max_task_retries=-1,  # calls fail at once, again and again, until Ray has noticed that a node is dead
            scheduling_strategy="SPREAD",
        )
        self._actors += [actor.remote() for _ in range(count - len(self._actors))]

    def _collect(self, references: list[ray.ObjectRef]) -> list[Any]:
        """Results in order. The first failure, or an interruption, cancels the rest."""
        results: list[Any] = []
        try:
            for reference in references:
                results.append(result_of(reference, while_waiting=self.capacity.require_a_cpu_left).unwrap())
        finally:
            for reference in references[len(results) :]:
                ray.cancel(reference)
        return results
