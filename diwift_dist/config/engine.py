"""Where a run executes. Nothing here changes the model."""

from typing import Literal

from diwift_dist.config.section import Section


class EngineSettings(Section):
    kind: Literal["ray", "local"] = "ray"
    address: str | None = None
    """A running Ray cluster; by default RAY_ADDRESS, or else an embedded one."""
