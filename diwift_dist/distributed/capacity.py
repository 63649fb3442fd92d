"""What a cluster can give, and whether a run fits it."""

import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from diwift_dist.distributed.calls import result_of
from diwift_dist.distributed.isolation import LAUNCH_FILE
from diwift_dist.errors import EngineError
from diwift_dist.storage import Location, storage_errors

_MOST_WORKERS_PER_GPU = 100  # shares are whole hundredths


@dataclass(frozen=True)
class NodeGroup:
    """`count` like nodes, with the CPUs and GPUs of each."""

    cpus: int
    gpus: int = 0
    count: int = 1

    @classmethod
    def of(cls, resources: Mapping[str, float], count: int = 1) -> "NodeGroup":
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)

    def slots(self, per_gpu: int | None) -> int:
        """The one-CPU workers that a node holds if `per_gpu` of them share each GPU; None if they need no GPU."""
        return self.cpus if per_gpu is None else min(self.cpus, self.gpus * per_gpu)


@dataclass(frozen=True)
class AutoscalingLimits:
    """A head, and worker groups at their largest, of which `max_workers` nodes may run at once."""

    head: NodeGroup = NodeGroup(0)
    groups: tuple[NodeGroup, ...] = ()
    max_workers: int = 0

    @classmethod
    def of_launch_file(cls, text: str) -> "AutoscalingLimits":
        config = yaml.safe_load(text) or {}
        kinds = config.get("available_node_types", {})
        return cls(
            NodeGroup.of(kinds.get(config.get("head_node_type"), {}).get("resources", {})),
            tuple(NodeGroup.of(kind.get("resources", {}), kind.get("max_workers", 0)) for kind in kinds.values()),
            config.get("max_workers", 0),
        )

    def slots(self, per_gpu: int | None) -> int:
        total, room = self.head.slots(per_gpu), self.max_workers
        for group in sorted(self.groups, key=lambda group: group.slots(per_gpu), reverse=True):
            nodes = min(room, group.count)
            total, room = total + nodes * group.slots(per_gpu), room - nodes
        return total


@dataclass(frozen=True)
class Capacity:
    """The most that the cluster can ever give: its nodes now, or those that its autoscaler may start."""

    nodes: tuple[NodeGroup, ...]
    limits: AutoscalingLimits = AutoscalingLimits()
    stated_cpus: int = 0

    @classmethod
    def of_cluster(cls, stated_cpus: int | None = None) -> "Capacity":
        """Ray does not tell how far a cluster may grow, so this reads the launch file, if the driver's node has one."""
        launch_file = result_of(_on_node(ray.get_runtime_context().get_node_id(), _launch_file))
        nodes = tuple(NodeGroup.of(node["Resources"]) for node in _live_nodes())
        return cls(nodes, AutoscalingLimits.of_launch_file(launch_file), stated_cpus or 0)

    @property
    def cpus(self) -> int:
        return max(self._slots(None), self.stated_cpus)

    @property
    def can_grow(self) -> bool:
        return self.cpus > sum(node.cpus * node.count for node in self.nodes)

    def device_slots(self, device: str) -> int:
        """How many workers can train at once. One on a GPU takes a CPU of that GPU's own node."""
        return self._slots(_MOST_WORKERS_PER_GPU) if self._uses_gpus(device) else self.cpus

    def require(self, workers: int, device: str = "cpu") -> None:
        """Refuse workers that could never all run at once."""
        slots, largest = self.device_slots(device), " at its largest" if self.can_grow else ""
        if device == "cuda" and not self._uses_gpus(device):
            raise EngineError("The device is cuda, but the Ray cluster has no GPU. Set device=cpu or device=auto.")
        if workers > slots and self._uses_gpus(device):
            raise EngineError(
                f"Each of the run's {workers} workers needs a CPU on a node with a GPU, but the Ray cluster has "
                f"{slots} such CPUs{largest}. Lower --workers, add GPU nodes, or use --device cpu."
            )
        if workers > slots:
            raise EngineError(
                f"The run needs a CPU for each of its {workers} workers, but the Ray cluster has {slots}{largest}. "
                "Lower --workers, or use --engine local, which gives the same model. If the cluster can grow further, "
                "set engine.cpus to its limit."
            )

    def require_a_cpu_left(self) -> None:
        """Tasks would wait for ever on a cluster that has lost its last CPU."""
        if not self.can_grow and not ray.cluster_resources().get("CPU"):
            raise EngineError("The Ray cluster has lost every node that had a CPU. The same command resumes the run.")

    def gpu_share(self, device: str, workers: int) -> float:
        """The largest share of a GPU with which `workers` can all be placed, or as many of them as ever can."""
        if not self._uses_gpus(device):
            return 0
        wanted = min(workers, self.device_slots(device))
        per_gpu = next(count for count in range(1, _MOST_WORKERS_PER_GPU + 1) if self._slots(count) >= wanted)
        return math.floor(100 / per_gpu) / 100

    def _uses_gpus(self, device: str) -> bool:
        return device != "cpu" and self._slots(1) > 0

    def _slots(self, per_gpu: int | None) -> int:
        return max(sum(node.slots(per_gpu) * node.count for node in self.nodes), self.limits.slots(per_gpu))


def _launch_file() -> str:
    file = Path.home() / LAUNCH_FILE
    return file.read_text() if file.exists() else ""


def _on_node(node_id: str, function: Callable[..., object], *arguments: object) -> ray.ObjectRef:
    here = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=here).remote(*arguments)


def _live_nodes() -> list[Mapping[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def on_loopback() -> bool:
    """Whether the whole cluster is confined to this machine."""
    return all(node["NodeManagerAddress"].startswith(("127.", "::1", "localhost")) for node in _live_nodes())


def nodes_without(path: Location) -> list[str]:
    """The addresses of the nodes where a local file or folder is absent, or is not the one that this process sees."""
    others = [node for node in _live_nodes() if node["NodeID"] != ray.get_runtime_context().get_node_id()]
    replies = [_on_node(node["NodeID"], _file_stamps, path.path) for node in others]
    here = _file_stamps(path.path) if others else None
    return [node["NodeManagerAddress"] for node, reply in zip(others, replies, strict=True) if result_of(reply) != here]


def _file_stamps(path: str) -> dict[str, tuple[int, int]] | None:
    """The size and time of a file, or of each file in a folder: the same name on another disk proves nothing."""
    root = Path(path)
    try:
        stats = {str(file): file.stat() for file in (root.rglob("*") if root.is_dir() else [root]) if not file.is_dir()}
    except OSError:
        return None
    return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}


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
    marker = out / f".seen-{uuid.uuid4().hex}"
    with storage_errors(f"write to {out}"):
        marker.write_bytes(b"")
    try:
        blind = nodes_without(marker)
    finally:
        marker.remove()
    if blind:
        raise EngineError(
            f"A run on several nodes needs shared storage, but the node at {blind[0]} cannot see {out}. {advice}."
        )
