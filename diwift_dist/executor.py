"""The seam between the algorithms and where they run.

Chains and shards are logical: each is seeded by its index, is handed its state, and is reduced in index order.
An executor therefore changes how long a stage takes, never what it computes.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

    from diwift_dist.storage import Location

Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = TypeVar("Shared")


class ShardGroup(Protocol):
    """One process's view of a sharded training job."""

    @property
    def shards(self) -> Sequence[int]:
        """The logical shards that this process computes."""

    def gather(self, parts: Sequence["Tensor"]) -> list["Tensor"]:
        """Take one flat vector of a common length for each local shard; return every shard's, in index order."""

    def restore(self) -> dict[str, "Tensor"] | None:
        """The last checkpoint, if the job was interrupted."""

    def checkpoint(self, state: dict[str, "Tensor"]) -> None:
        """Every process calls this at the same steps, with the same state."""


ShardedJob = Callable[[ShardGroup], dict[str, "Tensor"]]


class Executor(Protocol):
    """Functions and their arguments must pickle. Each runs on one thread."""

    @property
    def parallelism(self) -> int:
        """How many jobs can run at once. It may size a batch of jobs, but no result may depend on it."""

    def sees(self, location: "Location") -> bool:
        """Whether every worker can read this existing file or folder itself."""

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, uses_device: bool = False
    ) -> list[Result]:
        """Independent jobs, results in order. A job that needs an executor itself uses the serial one.

        uses_device: the jobs train on `Settings.device`, so each needs its share of a GPU if that is one.
        """

    def train(self, job: ShardedJob, shards: int) -> dict[str, "Tensor"]:
        """Run a sharded training job and return its final state, which is the same in every process.

        A job with a `key` attribute, naming all that it depends on, may resume the checkpoints of an interrupted run.
        """

    def chains(self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        """Short, often repeated jobs on warm workers: one LiSSA chain for each item."""


class SerialGroup:
    """Computes every shard in turn, and keeps no checkpoints."""

    def __init__(self, shards: int) -> None:
        self.shards = range(shards)

    def gather(self, parts: Sequence["Tensor"]) -> list["Tensor"]:
        return list(parts)

    def restore(self) -> dict[str, "Tensor"] | None:
        return None

    def checkpoint(self, state: dict[str, "Tensor"]) -> None:
        pass


class SerialExecutor:
    """Runs everything in this process."""

    parallelism = 1

    def sees(self, location: "Location") -> bool:
        return True

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], *, uses_device: bool = False
    ) -> list[Result]:
        return [function(item) for item in items]

    def train(self, job: ShardedJob, shards: int) -> dict[str, "Tensor"]:
        return job(SerialGroup(shards))

    def chains(self, function: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        return [function(shared, item) for item in items]
