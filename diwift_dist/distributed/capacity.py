"""What a cluster can give, and whether a run fits it."""

import math
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from diwift_dist.distributed.calls import result_of
from diwift_dist.distributed.offline import CLUSTER_FILE
from diwift_dist.errors import EngineError
from diwift_dist.storage import Location, storage_errors


@dataclass(frozen=True)
class Capacity:
    """The most that the cluster can ever give, counting nodes that its autoscaler may add."""

    cpus: int
    gpus: int
    can_grow: bool

    @classmethod
    def of_cluster(cls, stated_cpus: int | None = None) -> "Capacity":
        """Ray does not tell how far a cluster may grow, so we read the file that `ray up` leaves on the head."""
        on_head = ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})(_launch_file)
        config, now = yaml.safe_load(result_of(on_head.remote())) or {}, ray.cluster_resources()
        cpus = int(max(now.get("CPU", 0), autoscaling_limit(config, "CPU"), stated_cpus or 0))
        gpus = int(max(now.get("GPU", 0), autoscaling_limit(config, "GPU")))
        return cls(cpus, gpus, can_grow=cpus > now.get("CPU", 0))

    def require(self, workers: int) -> None:
        if workers > self.cpus:
            raise EngineError(
                f"The run needs a CPU for each of its {workers} workers, but the Ray cluster has {self.cpus}"
                f"{' at its largest' if self.can_grow else ''}. Lower --workers, or use --engine local, which gives "
                "the same model. If the cluster can grow further, set engine.cpus to its limit."
            )

    def require_a_cpu_left(self) -> None:
        """Tasks would wait for ever on a cluster that has lost its last CPU."""
        if not self.can_grow and not ray.cluster_resources().get("CPU"):
            raise EngineError("The Ray cluster has lost every node that had a CPU. The same command resumes the run.")

    def gpu_share(self, device: str, workers: int) -> float:
        """How much of a GPU each of `workers` asks for. They share GPUs where there are too few."""
        if device == "cuda" and not self.gpus:
            raise EngineError("The device is cuda, but the Ray cluster has no GPU. Set device=cpu or device=auto.")
        if device == "cpu" or not self.gpus:
            return 0
        return math.floor(100 / math.ceil(workers / self.gpus)) / 100


def _launch_file() -> str:
    file = Path.home() / CLUSTER_FILE
    return file.read_text() if file.exists() else ""


def autoscaling_limit(config: dict[str, Any], resource: str) -> float:
    """The head's share, and that of as many of the largest nodes as a cluster file allows."""
    kinds = config.get("available_node_types", {})
    amounts = {name: kind.get("resources", {}).get(resource, 0) for name, kind in kinds.items()}
    total, room = amounts.get(config.get("head_node_type"), 0), config.get("max_workers", 0)
    for name in sorted(amounts, key=amounts.__getitem__, reverse=True):
        nodes = min(room, kinds[name].get("max_workers", 0))
        total, room = total + nodes * amounts[name], room - nodes
    return total


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_loopback() -> bool:
    """Whether the whole cluster is confined to this machine."""
    return all(node["NodeManagerAddress"].startswith(("127.", "::1", "localhost")) for node in _live_nodes())


def require_shared_storage(out: Location, *, more_nodes_to_come: bool) -> None:
    """Refuse a local run folder that some node cannot see: stages hand over files, which every node reads."""
    if not out.is_local:
        return
    advice = "Use an object store (s3://...) or a folder that is mounted on every node"
    if more_nodes_to_come:
        raise EngineError(
            f"A run on several nodes needs shared storage, but {out} is a local path and this cluster starts more "
            f"nodes. {advice}; for such a folder, set engine.shared_folder=true."
        )
    others = [node for node in _live_nodes() if node["NodeID"] != ray.get_runtime_context().get_node_id()]
    if not others:
        return
    # A folder of the same name on another disk proves nothing; a file written just now does.
    marker = out / f".seen-{uuid.uuid4().hex}"
    look = ray.remote(num_cpus=0)(_exists)
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in others]
    with storage_errors(f"write to {out}"):
        marker.write_bytes(b"")
    try:
        replies = [look.options(scheduling_strategy=place).remote(marker.path) for place in places]
        for node, reply in zip(others, replies, strict=True):
            if not result_of(reply):
                raise EngineError(
                    f"A run on several nodes needs shared storage, but the node at {node['NodeManagerAddress']} "
                    f"cannot see {out}. {advice}."
                )
    finally:
        marker.remove()


def _exists(path: str) -> bool:
    return Path(path).exists()
