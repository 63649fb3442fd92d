"""Settings of the method itself."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from diwift_dist.config.costs import CostRow
from diwift_dist.config.section import Section


class NetworkSettings(Section):
    hidden: PositiveInt = 64
    """Units in each of the predictor's two hidden layers."""
    learning_rate: PositiveFloat = 1e-2
    l2: NonNegativeFloat | Literal["auto"] = "auto"
    """Weight decay as a share of the null loss; "auto" follows the table's size."""
    batch_size: PositiveInt = 256


class PretrainSettings(Section):
    steps: PositiveInt | Literal["auto"] = "auto"
    sync_every: PositiveInt | Literal["auto"] = "auto"
    """Steps between exchanges of shards: 1 averages gradients, more averages weights."""


class InfluenceSettings(Section):
    damping: PositiveFloat = 0.01
    chains: PositiveInt | Literal["auto"] = "auto"
    """Independent LiSSA chains, which are averaged; "auto" is one for each worker, and at least two."""
    steps: PositiveInt = 60
    curvature: Literal["gauss_newton", "hessian"] = "gauss_newton"
    preconditioner: Literal["ekfac", "none"] = "ekfac"
    screen: bool = True
    """Withhold columns whose meaning shifts between the training and validation rows."""

    def chain_count(self, workers: int = 1) -> int:
        return max(2, workers) if self.chains == "auto" else self.chains


class SelectionSettings(Section):
    objective: Literal["routed", "paper", "none"] = "routed"
    body: Literal["tree", "mlp", "attention"] = "tree"
    depth: NonNegativeInt = 16
    """The most splits on a row's route. At 0, every row reads the same columns."""
    price: NonNegativeFloat | Literal["auto"] = "auto"
    """What reading a cell of average cost must gain, as a share of the null loss."""
    max_columns: PositiveFloat | None = None
    """A bound on the mean number of columns read per row."""
    always: tuple[str, ...] = ()
    costs: str | tuple[CostRow, ...] | None = None
    """The cost table: its path, its rows, or a mapping of column to cost. Without one, each cell costs 1."""
    max_cost: NonNegativeFloat | None = None
    """A bound on the mean cost of a row."""
    cost_cap: NonNegativeFloat | None = None
    """A bound on the cost of every row, whatever its values."""
    agreement: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of rows whose decision must match that of a model on all columns. A row stops reading early."""
    monotone: dict[str, Literal[-1, 0, 1]] = Field(default_factory=dict)
    """By column: 1 if the target, or the positive class's probability, may only rise with it; -1 if only fall."""
    confirmed_directions: tuple[str, ...] = ()
    """Columns whose direction is to hold although the training rows clearly contradict it."""
    temperature: PositiveFloat = 0.3
    """Where the temperature of a neural body's gates ends; it starts at 1."""
    influence_weight: NonNegativeFloat = 1.0
    steps: PositiveInt | Literal["auto"] = "auto"

    @field_validator("costs", mode="before")
    @classmethod
    def _costs_as_rows(cls, costs: object) -> object:
        return [{"column": name, "cost": cost} for name, cost in costs.items()] if isinstance(costs, dict) else costs

    @field_validator("monotone", mode="before")
    @classmethod
    def _names_as_text(cls, directions: object) -> object:
        return {str(name): sign for name, sign in directions.items()} if isinstance(directions, dict) else directions


class RetrainSettings(Section):
    steps: PositiveInt | Literal["auto"] = "auto"
