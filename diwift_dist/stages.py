"""Stages: steps whose output is kept under a key made from their inputs."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Artifact:
    """A stage's output as it is kept: what safetensors and JSON can hold. `pipeline/results.py` gives it types."""

    tensors: dict[str, "Tensor"] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    key: str = ""
    seconds: float = 0.0


def stage_key(name: str, inputs: Mapping[str, object]) -> str:
    """Inputs are JSON values and settings; an earlier stage is named by its key."""
    text = json.dumps([name, inputs], sort_keys=True, default=lambda value: BaseModel.model_dump(value, mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class Stages(Protocol):
    def run(self, name: str, inputs: Mapping[str, object], compute: Callable[[], Artifact]) -> Artifact:
        """The kept output for these inputs, or else a newly computed one; its key and seconds are filled in."""


class MemoryStages:
    """Keeps outputs for as long as it lives."""

    def __init__(self) -> None:
        self._done: dict[str, Artifact] = {}

    def run(self, name: str, inputs: Mapping[str, object], compute: Callable[[], Artifact]) -> Artifact:
        key = stage_key(name, inputs)
        if key not in self._done:
            start = time.perf_counter()
            artifact = compute()
            self._done[key] = replace(artifact, key=key, seconds=time.perf_counter() - start)
        return self._done[key]
