"""What every stage of a fit has in common, what each returns, and how that is kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import ClassVar, Generic, NotRequired, Protocol, Self, TypedDict, TypeVar

import torch
from torch import Tensor

from diwift_dist.config import TrainingSettings
from diwift_dist.executor import Executor
from diwift_dist.fit.retrain import Recipe
from diwift_dist.influence.screen import Region
from diwift_dist.influence.solvers import SolverReport
from diwift_dist.model import Model
from diwift_dist.model.flat_arrays import under
from diwift_dist.model.predictors import Blend
from diwift_dist.model.saved import by_kind, insert_arrays, separate_arrays
from diwift_dist.model.selectors import SELECTORS, Selector
from diwift_dist.network.context import TrainingContext, focused
from diwift_dist.network.features import Features, as_tensors
from diwift_dist.network.runtime import resolve_device, seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.runs.stages import Artifact, Stages
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset


class WithheldColumn(TypedDict):
    """A column that the shift screen withheld, and the validation loss that this saved."""

    column: str
    gain: float
    standard_error: float


class PartlyWithheldColumn(TypedDict):
    """A column that does harm in some rows, the one that marks them, and the validation loss saved there."""

    column: str
    by: str
    gain: float


class ValidationScore(TypedDict):
    """Means over the validation sample."""

    loss: float  # the task's own
    log_loss: NotRequired[float]  # the same, for classes only
    columns_per_row: float


class AgreementReached(TypedDict):
    """The share of validation rows decided as the all-columns model does, in the worst decision; its 95% interval."""

    target: float
    reached: float
    interval: list[float]
    rows: int


class RefitFacts(TypedDict):
    """The rows that the final predictor trained on, and the folds that chose its recipe anew."""

    rows: int
    folds: int


class RowsUsed(TypedDict, total=False):
    """How many rows each step of a fit saw. Those that choose and calibrate are validation rows."""

    pretrain: int
    grow: int
    choose: int
    widen: int
    boost: int
    calibrate: int


class BoostingStep(TypedDict):
    """Boosted trees on so many training rows of a large table.

    gain: by how much they lowered the loss of the predictor before them, as a share of the null loss.
    """

    rows: int
    parts: int
    shape: str
    gain: float


class FitFacts(TypedDict, total=False):
    """What a fit found out. Each stage adds its keys, and they end in `metrics.json` and `facts_`."""

    pretrain_steps: int
    null_loss: float
    label_entropy: float  # the null loss, for classes only
    rows_differ: bool  # whether training and validation rows do, by more than chance
    influence: SolverReport  # where the solve ran
    influence_skipped: bool  # no shift was left to mend, so selection left the influence term out
    withheld_in_part: list[PartlyWithheldColumn]
    withheld: list[WithheldColumn]
    price: float  # of a cell of average cost, as a share of the null loss
    candidate: (
        str  # the chosen tree: "fixed", "backward", "forward", "hybrid", "bands", "segments", "consensus" or "previous"
    )
    prior_held: bool  # with a stability prior: whether the previous model's tree still suits the rows
    agreement: AgreementReached
    valid: ValidationScore  # before any refit
    refit: RefitFacts
    rows_used: RowsUsed
    boosting: list[BoostingStep]


def with_rows_used(facts: FitFacts, rows: RowsUsed) -> FitFacts:
    """The fact of the rows used, for these steps and the earlier ones."""
    return FitFacts(rows_used=facts.get("rows_used", RowsUsed()) | rows)


@dataclass(frozen=True)
class TrainedSurrogate:
    """A predictor that is valid under any mask, and its features."""

    features: Features
    predictor: Surrogate

    def to_tensors(self) -> dict[str, Tensor]:
        return self.features.to_tensors() | self.predictor.to_tensors()

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(Features.from_tensors(tensors), Surrogate.from_tensors(tensors))


@dataclass(frozen=True)
class Screened:
    """The result of pretraining or screening: the network that selection works with.

    allowed: bool [columns], those that the screen did not withhold. direction, regions: from `influence/screen.py`.
    """

    network: TrainedSurrogate
    allowed: Tensor
    facts: FitFacts
    direction: Tensor | None = None
    regions: Sequence[Region] = ()
    key: str = ""

    def without(self, columns: Sequence[int]) -> "Screened":
        """With these columns withheld too. The key is that of a pretraining without them."""
        allowed = self.allowed.clone()
        allowed[list(columns)] = False
        return replace(self, allowed=allowed)

    def to_artifact(self) -> Artifact:
        found = {"allowed": self.allowed.cpu()} | (
            {} if self.direction is None else {"direction": self.direction.cpu()}
        )
        regions = [region.to_saved() for region in self.regions]
        return Artifact(self.network.to_tensors() | found, {"facts": self.facts, "regions": regions})

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        network, direction = TrainedSurrogate.from_tensors(kept.tensors), kept.tensors.get("direction")
        regions = [Region.from_saved(saved) for saved in kept.facts["regions"]]
        return cls(network, kept.tensors["allowed"], kept.facts["facts"], direction, regions, kept.key)


@dataclass(frozen=True)
class Selected:
    """The result of selection: a frozen selector, and the network on the columns that it can read."""

    network: TrainedSurrogate
    selector: Selector
    facts: FitFacts
    key: str = ""

    def to_artifact(self) -> Artifact:
        description, arrays = separate_arrays(self.selector.to_saved())
        tensors = as_tensors({f"selector.{name}": array for name, array in arrays.items()})
        return Artifact(self.network.to_tensors() | tensors, {"selector": description, "facts": self.facts})

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        selector = by_kind(SELECTORS, insert_arrays(kept.facts["selector"], under("selector", kept.tensors)))
        return cls(TrainedSurrogate.from_tensors(kept.tensors), selector, kept.facts["facts"], kept.key)


@dataclass(frozen=True)
class Retrained:
    """The result of retraining: the finished model, and its predictor's recipe unless there is none to replay."""

    model: Model
    facts: FitFacts
    recipe: Recipe | None = None
    key: str = ""

    def to_artifact(self) -> Artifact:
        facts = {"model": self.model.description(), "facts": self.facts, "recipe": self.recipe and asdict(self.recipe)}
        return Artifact(as_tensors(self.model.tensors()), facts)

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        model, recipe = Model.restore(kept.facts["model"], kept.tensors), kept.facts["recipe"]
        return cls(model, kept.facts["facts"], recipe and Recipe(**recipe), kept.key)


@dataclass(frozen=True)
class Fitted:
    """The result of a whole fit. `key` changes whenever the data or a setting that shaped the model does.

    refit: the stage that trains the predictor on more rows, if that is still to come: on the validation rows too, or on
    all the training rows of a large table. first_predictor: the one that it replaced, if it took validation rows.
    is_draft: whether it is the latter that is still to come.
    """

    model: Model
    key: str
    facts: FitFacts
    pretrained: TrainedSurrogate
    refit: Callable[[Executor, Stages], Retrained] | None = None
    first_predictor: Blend | None = None
    is_draft: bool = False

    def refitted(self, executor: Executor, stages: Stages) -> "Fitted":
        """Only a fit that is to be used needs this. Those that are compared on validation rows do without."""
        if self.refit is None:
            return self
        final = self.refit(executor, stages)
        model, facts = replace(self.model, predictor=final.model.predictor), self.facts | final.facts
        first = self.model.predictor if "refit" in final.facts else None
        return Fitted(model, f"{self.key}-{final.key}", facts, self.pretrained, None, first)

    def on_training_rows(self, executor: Executor, stages: Stages) -> "Fitted":
        """The best that it gets without training on a validation row."""
        return self.refitted(executor, stages) if self.is_draft else self

    @property
    def before_refit(self) -> Model:
        """The model to measure on validation rows, since it never trained on them."""
        return replace(self.model, predictor=self.first_predictor or self.model.predictor)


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
        return self.keep(partial(self.compute, executor), stages)

    def keep(self, work: Callable[[], Result], stages: Stages) -> Result:
        """The result as it was kept, so that a resumed fit goes on from exactly what a fresh one does."""

        def compute() -> Artifact:
            with seeded(derive_seed(self.settings.seed, self.stream), resolve_device(self.settings.device)):
                return work().to_artifact()

        return self.result_type.from_artifact(stages.run(self.name, self.inputs, compute))  # type: ignore[return-value]

    def open(self, network: TrainedSurrogate, focus_on: Tensor | None = None) -> tuple[TrainingContext, Surrogate]:
        """A context and a copy of the predictor, on the device. With a column mask, rows are importance-sampled."""
        device = resolve_device(self.settings.device)
        context = TrainingContext.of(self.data, network.features.to(device), self.settings)
        predictor = network.predictor.copy(device)
        return (context if focus_on is None else focused(context, predictor, focus_on.to(device))), predictor

    def column_mask(self, names: tuple[str, ...]) -> Tensor:
        """bool [columns], on the device."""
        marked = [name in names for name in self.data.encoder.names]
        return torch.tensor(marked, device=resolve_device(self.settings.device))
