"""What every stage of a fit has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import ClassVar, Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor

from diwift_dist.config import TrainingSettings
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.runtime import resolve_device, seeded
from diwift_dist.pipeline.results import Pretrained
from diwift_dist.seeds import derive_seed
from diwift_dist.stages import Artifact, Stages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.importance_sampling import focused


class StageResult(Protocol):
    def to_artifact(self) -> Artifact: ...

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self: ...


Result = TypeVar("Result", bound=StageResult)


@dataclass(frozen=True)
class Stage(ABC, Generic[Result]):
    """One cached step. It can read only its own fields, and all of them make its key, so none can be forgotten.

    A field is a section of the settings, a JSON value, a model, or something with a `key`, such as an earlier result.
    """

    data: Dataset
    settings: TrainingSettings

    result_type: ClassVar[type[StageResult]]

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def stream(self) -> str:
        """The name of its random stream."""
        return self.name

    @abstractmethod
    def compute(self, executor: Executor) -> Result: ...

    @property
    def inputs(self) -> dict[str, object]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value.digest if isinstance(value, Model) else getattr(value, "key", value)
            for name, value in values.items()
        }

    def run(self, executor: Executor, stages: Stages) -> Result:
        """The result as it was kept, so that a resumed fit goes on from exactly what a fresh one does."""

        def compute() -> Artifact:
            with seeded(derive_seed(self.settings.seed, self.stream), resolve_device(self.settings.device)):
                return self.compute(executor).to_artifact()

        return self.result_type.from_artifact(stages.run(self.name, self.inputs, compute))  # type: ignore[return-value]

    def open(self, network: Pretrained, focus_on: Tensor | None = None) -> tuple[TrainingContext, Predictor]:
        """A context and a copy of the predictor, on the device. With a column mask, rows are importance-sampled."""
        device = resolve_device(self.settings.device)
        context = TrainingContext.of(self.data, network.features.to(device), self.settings)
        predictor = network.predictor.copy(device)
        return (context if focus_on is None else focused(context, predictor, focus_on.to(device))), predictor

    def column_mask(self, names: tuple[str, ...]) -> Tensor:
        """bool [columns], on the device."""
        marked = [name in names for name in self.data.encoder.names]
        return torch.tensor(marked, device=resolve_device(self.settings.device))
