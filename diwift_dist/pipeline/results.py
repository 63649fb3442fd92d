"""What each stage of a fit returns, and how it is kept as an `Artifact`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired, Self, TypedDict

from torch import Tensor

from diwift_dist.influence.solvers import SolverReport
from diwift_dist.model import Model
from diwift_dist.networks.arrays import as_tensors
from diwift_dist.networks.features import Features
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.restore import restore_selector, selector_tensors
from diwift_dist.networks.selector import Selector
from diwift_dist.selection.filters.regions import Region
from diwift_dist.stages import Artifact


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


class FitFacts(TypedDict, total=False):
    """What a fit found out. Each stage adds its keys, and they end in `metrics.json` and `facts_`."""

    pretrain_steps: int
    null_loss: float
    label_entropy: float  # the null loss, for classes only
    influence: SolverReport
    influence_skipped: bool  # no shift was left to mend, so selection left the influence term out
    withheld_in_part: list[PartlyWithheldColumn]
    withheld: list[WithheldColumn]
    price: float  # of a cell of average cost, as a share of the null loss
    candidate: str  # how the chosen tree was grown: "fixed", "backward", "forward", "hybrid" or "previous"
    prior_held: bool  # with a stability prior: whether the previous model's tree still suits the rows
    agreement: AgreementReached
    valid: ValidationScore


@dataclass(frozen=True)
class Pretrained:
    """A predictor that is valid under any mask, and its features."""

    features: Features
    predictor: Predictor

    def to_tensors(self) -> dict[str, Tensor]:
        return self.features.to_tensors() | self.predictor.to_tensors()

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        return cls(Features.from_tensors(tensors), Predictor.from_tensors(tensors))


@dataclass(frozen=True)
class Surrogate:
    """The result of pretraining or screening: the network that selection works with.

    allowed: bool [columns], those that the screen did not withhold. direction, regions: as in `Screened`.
    """

    network: Pretrained
    allowed: Tensor
    facts: FitFacts
    direction: Tensor | None = None
    regions: Sequence[Region] = ()
    key: str = ""

    def to_artifact(self) -> Artifact:
        found = {"allowed": self.allowed.cpu()} | (
            {} if self.direction is None else {"direction": self.direction.cpu()}
        )
        regions = [region.to_saved() for region in self.regions]
        return Artifact(self.network.to_tensors() | found, {"facts": self.facts, "regions": regions})

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        network, direction = Pretrained.from_tensors(kept.tensors), kept.tensors.get("direction")
        regions = [Region.from_saved(saved) for saved in kept.facts["regions"]]
        return cls(network, kept.tensors["allowed"], kept.facts["facts"], direction, regions, kept.key)


@dataclass(frozen=True)
class Selected:
    """The result of selection: a frozen selector, and the network on the columns that it can read."""

    network: Pretrained
    selector: Selector
    facts: FitFacts
    key: str = ""

    def to_artifact(self) -> Artifact:
        return Artifact(
            self.network.to_tensors() | selector_tensors(self.selector),
            {"selector": self.selector.describe(), "facts": self.facts},
        )

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        network = Pretrained.from_tensors(kept.tensors)
        selector = restore_selector(network.features, kept.facts["selector"], kept.tensors)
        return cls(network, selector, kept.facts["facts"], kept.key)


@dataclass(frozen=True)
class Retrained:
    """The result of retraining: the finished model."""

    model: Model
    facts: FitFacts
    key: str = ""

    def to_artifact(self) -> Artifact:
        return Artifact(as_tensors(self.model.tensors()), {"model": self.model.description(), "facts": self.facts})

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        return cls(Model.restore(kept.facts["model"], kept.tensors), kept.facts["facts"], kept.key)


@dataclass(frozen=True)
class Fitted:
    """The result of a whole fit. `key` changes whenever the data or a setting that shaped the model does."""

    model: Model
    key: str
    facts: FitFacts
    pretrained: Pretrained
