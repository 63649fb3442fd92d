"""What a cluster can give, and whether a run fits it."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray._private.state import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from diwift_dist.distributed.calls import result_of
from diwift_dist.errors import EngineError
from diwift_dist.storage import Location


@dataclass(frozen=True)
class Capacity:
    """The most that the cluster can ever give, counting nodes that its autoscaler may add."""

    cpus: int
    gpus: int
    can_grow: bool

    @classmethod
    def of_cluster(cls) -> "Capacity":
        now, limit = ray.cluster_resources(), state.get_max_resources_from_cluster_config() or {}
        cpus, gpus = (int(max(now.get(name, 0), limit.get(name, 0))) for name in ("CPU", "GPU"))
        return cls(cpus, gpus, can_grow=cpus > now.get("CPU", 0))

    def require(self, workers: int) -> None:
        if workers > self.cpus:
            growth = "even at its largest" if self.can_grow else "and no autoscaler that could add more"
            raise EngineError(
                f"{workers} workers need {workers} CPUs, but the Ray cluster has {self.cpus} {growth}. "
                "Lower --workers, or use --engine local, which gives the same model on one CPU."
            )

    def gpu_share(self, device: str, workers: int) -> float:
        """How much of a GPU each of `workers` asks for. They share GPUs where there are too few."""
        if device == "cuda" and not self.gpus:
            raise EngineError("The device is cuda, but the Ray cluster has no GPU. Set device=cpu or device=auto.")
        if device == "cpu" or not self.gpus:
            return 0
        return math.floor(100 / math.ceil(workers / self.gpus)) / 100


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_loopback() -> bool:
    """Whether the whole cluster is confined to this machine."""
    return all(node["NodeManagerAddress"].startswith(("127.", "::1", "localhost")) for node in _live_nodes())


def _missing(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not Path(path).exists()]


def require_shared_storage(out: Location, inputs: Sequence[Location], *, more_nodes_to_come: bool) -> None:
    """Refuse local paths that some node cannot see: stages hand over files, so every node reads and writes them."""
    local = [location for location in (out, *inputs) if location.is_local]
    advice = "Use an object store (s3://...) or a folder that is mounted on every node"
    if local and more_nodes_to_come:
        raise EngineError(
            f"{local[0]} is a local path, and this cluster starts more nodes, which may not see it. "
            f"{advice}; for such a folder, set engine.shared_folder=true."
        )
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in _live_nodes() if node["NodeID"] != here]
    if not local or not others:
        return
    # A folder of the same name on another disk proves nothing; a file written just now does.
    marker = out / f".seen-{uuid.uuid4().hex}"
    paths = {marker.path if location == out else location.path: location for location in local}
    look = ray.remote(num_cpus=0)(_missing)
    try:
        if out.is_local:
            marker.write_bytes(b"")
        places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others]
        replies = [look.options(scheduling_strategy=place).remote(list(paths)) for place in places]
        for node, reply in zip(others, replies, strict=True):
            if missing := result_of(reply):
                raise EngineError(
                    f"A run on several nodes needs shared storage, but the node at {node['NodeManagerAddress']} "
                    f"cannot see {paths[missing[0]]}. {advice}."
                )
    finally:
        if out.is_local:
            Path(marker.path).unlink(missing_ok=True)
