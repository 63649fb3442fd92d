"""Stages: steps whose output is kept under a key made from their inputs, in memory or in a folder.

Object stores have no rename, so a stage is done when its manifest, written last, exists and its files match it.
"""

import hashlib
import json
import logging
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel

from diwift_dist.errors import StorageError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.storage import Location

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MANIFEST = "manifest.json"
_BYTES_WORTH_SPREADING = 64 << 20
_LAST_USE = "used.json"
_STAGE_FOLDER = re.compile(r"[\w-]+-[0-9a-f]{16}")


@dataclass(frozen=True)
class Artifact:
    """A stage's output as it is kept: what safetensors and JSON can hold. `fit/stage.py` gives it types."""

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


@dataclass(frozen=True)
class FolderStages:
    """Several processes may compute one key at once: each file is written whole, and named by its content."""

    folder: Location
    generation: int = 0
    """Stamped on every stage that is used, so that `prune` can tell which no longer are."""

    def place(self, name: str, key: str) -> Location:
        return self.folder / (re.sub(r"[^\w-]", "_", name) + f"-{key}")

    def run(self, name: str, inputs: Mapping[str, Any], compute: Callable[[], Artifact]) -> Artifact:
        def write(place: Location) -> dict[str, Any]:
            artifact = compute()
            return {"files": _write_tensors(artifact, place), "facts": artifact.facts}

        return self._finish(name, stage_key(name, inputs), write)

    def files(
        self,
        name: str,
        inputs: Mapping[str, Any],
        produce: Callable[[Location], None],
        executor: Executor | None = None,
    ) -> Artifact:
        """A stage that fills its own folder, `place(name, artifact.key)`. It must have one writer at a time.

        The executor's workers take the files' checksums.
        """

        def write(place: Location) -> dict[str, Any]:
            place.remove()
            place.make_folder()
            produce(place)
            sizes = place.file_sizes()
            checksums = _checksums(place, sizes, executor)
            return {"files": {file: [size, checksums[file]] for file, size in sizes.items()}, "facts": {}}

        return self._finish(name, stage_key(name, inputs), write, executor)

    def load(self, name: str, key: str, any_version: bool = False, executor: Executor | None = None) -> Artifact | None:
        """The kept output, or None if it is absent, damaged or from another version, which may compute otherwise."""
        place = self.place(name, key)
        if not (place / _MANIFEST).exists():
            return None
        try:
            sealed = (place / _MANIFEST).read_json()
            manifest = sealed["stage"]
            if sealed["checksum"] != _json_checksum(manifest):
                raise ValueError(f"{_MANIFEST} was altered")
            if not any_version and manifest["made_by"] != _code_version():
                return None
            _verify(place, manifest["files"], executor)
        except (ValueError, KeyError, TypeError) as error:
            log.warning("The kept %s stage is damaged (%s), so it cannot be reused", name, error)
            return None
        return _artifact(place, key, manifest)

    def prune(self, before: int) -> None:
        """Delete the stages last used before a generation. Anything that is not a stage stays."""
        for place in self.folder.children():
            if _STAGE_FOLDER.fullmatch(place.name) and _last_use(place) < before:
                (place / _MANIFEST).remove()  # first, so that a half-deleted stage never counts as done
                place.remove()

    def _finish(
        self, name: str, key: str, write: Callable[[Location], dict[str, Any]], executor: Executor | None = None
    ) -> Artifact:
        place = self.place(name, key)
        artifact = self.load(name, key, executor=executor)
        if artifact is None:
            start = time.perf_counter()
            written = write(place) | {"seconds": time.perf_counter() - start, "made_by": _code_version()}
            manifest = json.loads(json.dumps(written))  # a fresh output must look exactly like a resumed one
            sealed = {"format_version": FORMAT_VERSION, "checksum": _json_checksum(manifest), "stage": manifest}
            (place / _MANIFEST).write_bytes(json.dumps(sealed).encode())
            artifact = _artifact(place, key, manifest)
        if _last_use(place) != self.generation:
            (place / _LAST_USE).write_json(self.generation)
        return artifact

    def require(self, name: str, key: str) -> Artifact:
        """A finished run's stage, whichever release saved it."""
        artifact = self.load(name, key, any_version=True)
        if artifact is None:
            raise StorageError(f"{self.place(name, key)} is missing or damaged; repeat the run to rebuild it")
        return artifact


@cache
def _code_version() -> list[str]:
    return [str(FORMAT_VERSION), version("diwift-dist")]


def _json_checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def _checksums(place: Location, sizes: Mapping[str, int], executor: Executor | None) -> dict[str, str]:
    if executor is None or sum(sizes.values()) < _BYTES_WORTH_SPREADING:
        executor = SerialExecutor()
    return dict(zip(sizes, executor.map(Location.checksum, [place / file for file in sizes]), strict=True))


def _verify(place: Location, files: Mapping[str, list], executor: Executor | None) -> None:
    sizes = {file: size for file, size in place.file_sizes().items() if file in files}
    checksums = _checksums(place, sizes, executor)
    for file, (size, checksum) in files.items():
        if sizes.get(file) != size or checksums[file] != checksum:
            raise ValueError(f"{file} is missing, truncated or altered")


def _last_use(place: Location) -> int:
    try:
        return int((place / _LAST_USE).read_json())
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return -1


def _write_tensors(artifact: Artifact, place: Location) -> dict[str, list]:
    if not artifact.tensors:
        return {}
    from safetensors.torch import save  # here, because locking a folder must not wait for torch

    # Cloned because safetensors refuses views of one buffer.
    data = save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in artifact.tensors.items()})
    checksum = hashlib.sha256(data).hexdigest()
    file = f"tensors-{checksum[:16]}.safetensors"
    (place / file).write_bytes(data)
    return {file: [len(data), checksum]}


def _artifact(place: Location, key: str, manifest: Mapping[str, Any]) -> Artifact:
    tensors = {}
    for file in manifest["files"]:
        if file.startswith("tensors-"):
            from safetensors.torch import load

            tensors = dict(sorted(load((place / file).read_bytes()).items()))
    return Artifact(tensors, manifest["facts"], key, manifest["seconds"])
