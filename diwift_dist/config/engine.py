"""Where a run executes. Nothing here changes the model."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from diwift_dist.config.section import Section


class EngineSettings(Section):
    kind: Literal["ray", "local"] = "ray"
    address: str | None = None
    """A running Ray cluster, as host:port or "auto"; by default RAY_ADDRESS, or else an embedded one."""
    cpus: PositiveInt | None = None
    """How many CPUs the embedded cluster uses (by default all), or how many a KubeRay cluster can grow to."""
    retries: NonNegativeInt = 3
    """How often work starts again after its worker or node has died."""
    wait_minutes: PositiveInt = 10
    """How long training waits for a busy or growing cluster to supply its workers."""
    shared_folder: bool = False
    """Vouch that nodes which the autoscaler has yet to start will see the same local paths."""
